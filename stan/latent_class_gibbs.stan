// A blocked Gibbs sampler for latent class models.
//
//   p(y[i])       = sum_k weight[k] prod_j p[k, j, y[i, j]], over the items that were answered
//   p[k, j, ...]  ~ dirichlet(level_prior)
// The chain is a loop in `generated quantities`, as in gibbs_mixture.stan.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/latent_class_gibbs
//   DIR/latent_class_gibbs sample algorithm=fixed_param num_samples=1 \
//     data file=DIR/data/latent_class_gibbs.json
functions {
  #include functions/options.stanfunctions
  #include functions/tails.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/parameters.stanfunctions
  #include functions/labels.stanfunctions
  #include functions/sticks.stanfunctions
  #include functions/stick_updates.stanfunctions
  #include functions/allocation.stanfunctions
  #include functions/label_swaps.stanfunctions
  #include functions/truncated_normal.stanfunctions
  #include functions/probit_sticks.stanfunctions
  #include functions/latent_class.stanfunctions
  #include functions/latent_class_updates.stanfunctions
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
  #include blocks/gibbs_data.stanpart
  #include blocks/covariate_data.stanpart
}
transformed data {
  check_options(options,
                {COUNTS(), LABELS(), SUBJECTS(), ALPHA_BOUNDS(), STICK_SHAPES
                 (), RANDOM_K(), COVARIATE_WEIGHTS()});
  #include blocks/prepare_units.stanpart
  int n_kernels = 1;
  int L = sum(n_levels);
  matrix[N, L] marks = indicators(y, n_levels);
  #include blocks/gibbs_all_prepare.stanpart
}
parameters {
  vector[K * (L - J)] raw;
  #include blocks/gibbs_parameters.stanpart
}
generated quantities {
  #include blocks/gibbs_results.stanpart
  array[n_draws] matrix[K, Q] weight_coef;
  array[n_draws] matrix[K, L] p; // the levels of all items lie end to end
  {
    #include blocks/gibbs_all_start.stanpart
    matrix[L, K] log_p = log_probabilities(raw, n_levels, K);
    for (sweep in 1 : n_warmup + n_draws * thin) {
      matrix[N, active] by_row = marks * log_p[ : , 1 : active]
                                 + rep_matrix(log_weight[1 : active]', N);
      #include blocks/gibbs_terms.stanpart
      if (draw) {
        p[draw] = exp(log_p)';
      }
      matrix[L, K] answers = rep_matrix(0, L, K);
      answers[ : , 1 : active] = marks' * (size(subject) > 0 ? subject_taken : unit_taken);
      #include blocks/gibbs_all_weights.stanpart
      for (k in 1 : active) {
        log_p[ : , k] = log_probabilities_rng(level_prior + answers[ : , moved[k]], n_levels);
      }
    }
  }
}

