// A mixture of regressions with its labels summed out.
//
//   y[i]        ~ sum_k weight[k] family(link(x[i] * coef[k]), theta[k]), or a point mass
//   coef[k]     = coef_mean + coef_root * standard normal, or with HEAVY_TAILS Student-t(coef_df)
//   theta[k, j] ~ family_prior[j]
//
// With SUBJECTS this is a growth mixture, and with a point mass a zero-inflated regression.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/regression_mixture
//   DIR/regression_mixture sample data file=DIR/data/regression_mixture.json
functions {
  #include functions/options.stanfunctions
  #include functions/tails.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/parameters.stanfunctions
  #include functions/labels.stanfunctions
  #include functions/sticks.stanfunctions
  #include functions/dense.stanfunctions
  #include functions/families.stanfunctions
  #include functions/regression.stanfunctions
  #include functions/quick_labels.stanfunctions
  #include functions/no_inlining.stanfunctions
  
  // Apart from the model, where summing by subject would cost every fit the fast layout.
  matrix subject_terms(int family, matrix design, matrix response, matrix trials, matrix coef,
                       matrix theta, array[] int subject, vector count) {
    return sum_by_subject(regression_terms(family, design, response, trials, coef, theta), subject,
                          count);
  }
  void subject_terms() {
    
  }
  void pair_coefficients() {
    
  }
  void predictor_part() {
    
  }
  void constant_part() {
    
  }
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  #include blocks/regression_data.stanpart
  #include blocks/unit_data.stanpart
  #include blocks/nuts_data.stanpart
  #include blocks/covariate_data.stanpart
}
transformed data {
  check_options(options,
                {COUNTS(), LABELS(), SUBJECTS(), SIZES(), KERNEL_LIST
                 (), SHARED(), BOUNDS(), HIERARCHY(), HEAVY_TAILS(), ALPHA_BOUNDS
                 (), STICK_SHAPES(), CENTRED(), RAW_ONLY(), COVARIATE_WEIGHTS()});
  #include blocks/prepare_units.stanpart
  #include blocks/regression_prepare.stanpart
  matrix[U, K] unit_constants = sum_by_subject(constant_terms, subject, row_count);
  int has_products = family[1] == NORMAL() && n_terms <= 6;
  matrix[U, has_products ? 1 + choose(n_terms + 2, 2) : 1] products;
  products = has_products ? sum_by_subject(pair_products(design), subject, row_count)
             : rep_matrix(0, U, 1);
  real largest_y = N > 0 ? max(abs(design[ : , n_terms + 2])) : 0;
  #include blocks/nuts_prepare.stanpart
}
parameters {
  vector[n_terms * n_lines] raw_coef;
  vector[n_free] raw;
  vector[has_hierarchy] log_precision_rate;
  #include blocks/nuts_parameters.stanpart
}
transformed parameters {
  real alpha = size(raw_alpha) > 0 ? constrain(raw_alpha[1], learned_alpha_prior[1])
               : alpha_prior[2];
  real total_log_lik;
  real log_weight_prior;
  real log_kernel_prior;
  matrix[n_lines, P] theta = fill_theta(raw, slot, slot_prior, fixed);
  {
    matrix[n_terms, n_lines] white = to_matrix(raw_coef, n_terms, n_lines);
    // Products lose twice the digits by which sigma is smaller than the spread of y.
    int by_products = has_products && min(theta[ : , P]) > 1e-4 * largest_y;
    matrix[cols(products), K] natural = rep_matrix(0, cols(products), K);
    if (by_products) {
      natural[ : , lines] = pair_coefficients(white, theta);
    }
    matrix[U, K] by_unit = products * dense(natural);
    if (!by_products && size(subject) > 0) {
      matrix[U, n_lines] by_subject = subject_terms(family[1], design, response, all_trials, white,
                                                    theta, subject, row_count);
      by_unit = dense(by_subject) * place_lines;
    } else if (!by_products) {
      by_unit = regression_terms(family[1], design, response, all_trials, white, theta)
                * place_lines;
    }
    if (has_constants) {
      by_unit = by_unit + unit_constants;
    }
    #include blocks/nuts_likelihood.stanpart
    log_kernel_prior = log_raw_prior(raw, slot_prior, exp(sum(log_precision_rate)));
    if (size(coef_df) > 0) {
      log_kernel_prior -= (coef_df[1] + n_terms) / 2
                          * sum(log1p(columns_dot_self(white) / coef_df[1]));
    } else {
      log_kernel_prior -= 0.5 * dot_self(raw_coef);
    }
    if (has_hierarchy) {
      log_kernel_prior += log_hierarchy(log_precision_rate[1], rate_prior, column_prior,
                                        n_hierarchical);
    }
  }
}
model {
  target += log_kernel_prior + log_weight_prior + total_log_lik;
}
generated quantities {
  #include blocks/nuts_results.stanpart
  matrix[n_lines, n_terms] coef = (rep_matrix(coef_mean, n_lines)
                                   + coef_root * to_matrix(raw_coef, n_terms, n_lines))';
}

