// A blocked Gibbs sampler for mixtures of bivariate betas on the unit square.
//
//   f(x | k)           = beta(x1 | a1, b1) beta(x2 | a2, b2) (1 + omega (x1 - m1) (x2 - m2))
//   log a, log b       ~ normal(shape_prior[1], shape_prior[2])
//   dependence         ~ uniform(-1, 1)
//
// m is the mean of a margin, and omega is `dependence` times the most that keeps f positive.
// The chain is a loop in `generated quantities`, as in gibbs_mixture.stan.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/bivariate_beta_gibbs
//   DIR/bivariate_beta_gibbs sample algorithm=fixed_param num_samples=1 \
//     data file=DIR/data/bivariate_beta_gibbs.json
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
  #include functions/bivariate_beta.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  
  int<lower=0> N;
  matrix<lower=0, upper=1>[N, 2] y;
  
  int<lower=1> K;
  vector[2] shape_prior;
  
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
  matrix[N, 8] stats = beta_statistics(y);
  #include blocks/gibbs_all_prepare.stanpart
}
parameters {
  vector[K * 4] log_shape;
  vector<lower=-1, upper=1>[K] start_dependence;
  #include blocks/gibbs_parameters.stanpart
}
generated quantities {
  #include blocks/gibbs_results.stanpart
  array[n_draws] matrix[K, Q] weight_coef;
  array[n_draws] matrix[K, 5] theta; // a1, b1, a2, b2, dependence
  {
    #include blocks/gibbs_all_start.stanpart
    matrix[K, 5] atoms = append_col(exp(to_matrix(log_shape, K, 4, 0)), start_dependence);
    for (sweep in 1 : n_warmup + n_draws * thin) {
      matrix[N, active] by_row = bivariate_beta_terms(stats, atoms[1 : active])
                                 + rep_matrix(log_weight[1 : active]', N);
      #include blocks/gibbs_terms.stanpart
      if (draw) {
        theta[draw] = atoms;
      }
      for (k in 1 : active) {
        if (sizes[k] > 0) {
          vector[N] taken = size(subject) > 0 ? subject_taken[ : , k] : unit_taken[ : , k];
          array[count_positive(taken)] int at = where_positive(taken);
          atoms[k] = bivariate_beta_rng(atoms[k], stats[at], taken[at], shape_prior);
        }
      }
      #include blocks/gibbs_all_weights.stanpart
      atoms = atoms[moved];
      for (k in 1 : active) {
        if (sizes[k] == 0) {
          atoms[k, 1 : 4] = to_row_vector(
                                          lognormal_rng(rep_vector(shape_prior[1], 4),
                                                        shape_prior[2]));
          atoms[k, 5] = uniform_rng(-1, 1);
        }
      }
    }
  }
}

