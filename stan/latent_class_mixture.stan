// A latent class model with its labels summed out.
//
//   p(y[i])       = sum_k weight[k] prod_j p[k, j, y[i, j]], over the items that were answered
//   p[k, j, ...]  ~ dirichlet(level_prior)
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/latent_class_mixture
//   DIR/latent_class_mixture sample data file=DIR/data/latent_class_mixture.json
functions {
  #include functions/options.stanfunctions
  #include functions/tails.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/parameters.stanfunctions
  #include functions/labels.stanfunctions
  #include functions/sticks.stanfunctions
  #include functions/dense.stanfunctions
  #include functions/latent_class.stanfunctions
  #include functions/contingency.stanfunctions
  #include functions/quick_labels.stanfunctions
  #include functions/no_inlining.stanfunctions
  void answers_given() {
    
  }
  void all_patterns() {
    
  }
  void cell_counts() {
    
  }
  void indicators() {
    
  }
  void log_probabilities() {
    
  }
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  
  int<lower=0> N;
  int<lower=1> J;
  array[J] int<lower=2> n_levels;
  array[N, J] int<lower=0> y; // levels count from 1; 0 is a missing answer
  
  int<lower=1> K;
  real<lower=0> level_prior;
  
  #include blocks/unit_data.stanpart
  #include blocks/nuts_data.stanpart
  #include blocks/covariate_data.stanpart
}
transformed data {
  check_options(options,
                {COUNTS(), LABELS(), SUBJECTS(), ALPHA_BOUNDS(), STICK_SHAPES
                 (), CENTRED(), RAW_ONLY(), COVARIATE_WEIGHTS()});
  #include blocks/prepare_units.stanpart
  int L = sum(n_levels);
  #include blocks/nuts_prepare.stanpart
  // Where the rows fill much of the items' contingency table, the table is quicker than the rows.
  array[J] int n_answers = answers_given(y, n_levels);
  int is_tabled = size(subject) + size(label) + Q == 0 && J > 1
                  && prod(to_vector(n_answers)) <= 5 * N;
  int half = J %/% 2;
  int n_left = is_tabled ? prod(n_answers[1 : half]) : 0;
  int n_right = is_tabled ? prod(n_answers[half + 1 : J]) : 0;
  matrix[n_left, sum(n_levels[1 : half])] left_marks;
  matrix[n_right, L - cols(left_marks)] right_marks;
  matrix[n_left, n_right] table;
  matrix[U * !is_tabled, L] marks;
  if (is_tabled) {
    left_marks = all_patterns(n_answers[1 : half], n_levels[1 : half]);
    right_marks = all_patterns(n_answers[half + 1 : J], n_levels[half + 1 : J]);
    table = to_matrix(cell_counts(y, row_count, n_answers, n_levels), n_left, n_right);
  } else {
    marks = sum_by_subject(indicators(y, n_levels), subject, row_count);
  }
}
parameters {
  vector[K * (L - J)] raw;
  #include blocks/nuts_parameters.stanpart
}
transformed parameters {
  real alpha = size(raw_alpha) > 0 ? constrain(raw_alpha[1], learned_alpha_prior[1])
               : alpha_prior[2];
  real total_log_lik;
  real log_weight_prior;
  real log_kernel_prior;
  {
    matrix[L, K] log_p = log_probabilities(raw, n_levels, K);
    matrix[rows(marks), K] by_unit;
    if (!is_tabled) {
      by_unit = marks * dense(log_p);
    }
    #include blocks/nuts_likelihood.stanpart
    if (is_tabled) {
      total_log_lik = table_log_lik(table, left_marks, right_marks, log_p, log_weight);
    }
    log_kernel_prior = level_prior * sum(log_p);
  }
}
model {
  target += log_kernel_prior + log_weight_prior + total_log_lik;
}
generated quantities {
  #include blocks/nuts_results.stanpart
  // The levels of all items lie end to end. Writing them is slow, so RAW_ONLY leaves them out.
  matrix[K * !uses(options, RAW_ONLY()), L] p;
  if (rows(p) > 0) {
    p = exp(log_probabilities(raw, n_levels, K))';
  }
}

