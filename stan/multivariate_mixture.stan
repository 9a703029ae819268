// A mixture of multivariate normals with its labels summed out.
//
//   y[i]           ~ sum_k weight[k] multi_normal(mu[k], cov[k]), missing cells summed out
//   mu[k, j]       ~ normal(mu_mean[j], mu_sd[j])
//   inverse cov[k] ~ wishart(df, inverse(2 * diag(rate))), rate[j] fixed or ~ gamma
//
// The covariance is full, shared by all components, or diagonal with a gamma(df / 2, rate[j])
// prior on each precision.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/multivariate_mixture
//   DIR/multivariate_mixture sample data file=DIR/data/multivariate_mixture.json
functions {
  #include functions/options.stanfunctions
  #include functions/tails.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/parameters.stanfunctions
  #include functions/labels.stanfunctions
  #include functions/sticks.stanfunctions
  #include functions/dense.stanfunctions
  #include functions/multivariate.stanfunctions
  #include functions/quick_labels.stanfunctions
  #include functions/no_inlining.stanfunctions
  void natural_parameters() {
    
  }
  void residual_log_densities() {
    
  }
  void rounding_penalty() {
    
  }
  void fill_whiteners() {
    
  }
  void log_wishart_prior() {
    
  }
  void packed_cholesky() {
    
  }
  void where_equal() {
    
  }
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  #include blocks/multivariate_data.stanpart
  #include blocks/unit_data.stanpart
  #include blocks/nuts_data.stanpart
  #include blocks/covariate_data.stanpart
}
transformed data {
  check_options(options,
                {COUNTS(), LABELS(), SUBJECTS(), HIERARCHY(), ALPHA_BOUNDS
                 (), STICK_SHAPES(), CENTRED(), RAW_ONLY(), COVARIATE_WEIGHTS()});
  #include blocks/prepare_units.stanpart
  #include blocks/multivariate_prepare.stanpart
  matrix[U, cols(stats)] unit_stats = sum_by_subject(stats, subject, row_count);
  #include blocks/nuts_prepare.stanpart
}
parameters {
  vector[K * D] raw_mu;
  vector[n_whiteners * n_packed] raw_whitener;
  vector[D * has_hierarchy] log_rate; // of the standardised columns
  #include blocks/nuts_parameters.stanpart
}
transformed parameters {
  real alpha = size(raw_alpha) > 0 ? constrain(raw_alpha[1], learned_alpha_prior[1])
               : alpha_prior[2];
  real total_log_lik;
  real log_weight_prior;
  real log_kernel_prior;
  {
    matrix[K, D] centres = to_matrix(raw_mu, K, D, 0);
    array[n_whiteners] matrix[D, width] whitener = fill_whiteners(raw_whitener, n_whiteners, D,
                                                                  width);
    vector[K] penalty = rounding_penalty(whitener, rounding, K);
    matrix[has_stats ? n_stats : U, K] factor;
    if (has_stats) {
      factor = natural_parameters(centres, whitener, covariance, n_stats);
      factor[1] -= penalty';
    } else {
      matrix[N, K] by_row = residual_log_densities(standard, seen, in_order, starts, centres,
                              whitener);
      factor = sum_by_subject(by_row - rep_matrix(penalty', N), subject, row_count);
    }
    matrix[U, K] by_unit;
    if (has_stats) {
      by_unit = unit_stats * dense(factor);
    } else {
      by_unit = dense(factor);
    }
    #include blocks/nuts_likelihood.stanpart
    total_log_lik += log_jacobian;
    vector[D] rate = has_hierarchy ? exp(log_rate) : fixed_rate ./ square(mu_sd);
    log_kernel_prior = log_wishart_prior(whitener, df, rate) - 0.5 * dot_self(raw_mu);
    if (has_hierarchy) {
      log_kernel_prior += dot_product(rate_prior[ : , 1], log_rate)
                          - dot_product(rate_prior[ : , 2], rate .* square(mu_sd));
    }
  }
}
model {
  target += log_kernel_prior + log_weight_prior + total_log_lik;
}
generated quantities {
  #include blocks/nuts_results.stanpart
  matrix[K, D] mu = rep_matrix(mu_mean', K) + diag_post_multiply(to_matrix(raw_mu, K, D, 0), mu_sd);
  array[n_whiteners] vector[n_packed] root; // each covariance's Cholesky factor, packed
  vector[D * has_hierarchy] precision_rate = exp(log_rate) .* square(mu_sd[1 : D * has_hierarchy]);
  {
    array[n_whiteners] matrix[D, width] whitener = fill_whiteners(raw_whitener, n_whiteners, D,
                                                                  width);
    for (c in 1 : n_whiteners) {
      root[c] = packed_cholesky(whitener[c], mu_sd);
    }
  }
}

