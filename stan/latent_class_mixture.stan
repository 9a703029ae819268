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
  #include functions/quick_labels.stanfunctions
  #include functions/no_inlining.stanfunctions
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
  #include blocks/prepare_units.stanpart
  int L = sum(n_levels);
  matrix[U, L] marks = sum_by_subject(indicators(y, n_levels), subject, row_count);
  #include blocks/nuts_prepare.stanpart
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
    matrix[U, K] by_unit = marks * dense(log_p);
    #include blocks/nuts_likelihood.stanpart
    log_kernel_prior = level_prior * sum(log_p);
  }
}
model {
  target += log_kernel_prior + log_weight_prior + total_log_lik;
}
generated quantities {
  #include blocks/nuts_results.stanpart
  // The levels of all items lie end to end.
  matrix[K, L] p = exp(log_probabilities(raw, n_levels, K))';
}

