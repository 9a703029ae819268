// A mixture over the rows of a table, with its labels summed out.
//
//   p(y[i])   = sum_k weight[k] f(y[i] | parameters[k])
//   weight[k] = V[k] prod_{j < k} (1 - V[j]) as in dp_mixture.stan, or a logit of covariates
//
// `kernel` chooses f: a multivariate normal, independent categorical columns (latent classes) or a
// regression. Their equations open their files under kernels/. With SUBJECTS a regression is a
// growth mixture, and with a point mass it is zero-inflated.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/table_mixture
//   DIR/table_mixture sample data file=DIR/data/table_mixture.json
functions {
  #include options.stanfunctions
  #include math/arrays.stanfunctions
  #include math/tails.stanfunctions
  #include math/priors.stanfunctions
  #include math/layout.stanfunctions
  #include math/random.stanfunctions
  #include observations/units.stanfunctions
  #include kernels/scalar/families.stanfunctions
  #include kernels/scalar/parameters.stanfunctions
  #include kernels/gaussian/likelihood.stanfunctions
  #include kernels/categorical.stanfunctions
  #include kernels/regression/likelihood.stanfunctions
  #include kernels/bivariate_beta.stanfunctions
  #include kernels/tables.stanfunctions
  #include kernels/contingency.stanfunctions
  #include weights/sticks.stanfunctions
  #include sampler/marginal_likelihood.stanfunctions
  #include math/no_inlining.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from options.stanfunctions
  #include declarations/table_data.stanpart
  #include declarations/sticks_data.stanpart
  #include declarations/covariate_data.stanpart
  // With CENTRED, how many of the first components are known to hold many rows.
  array[uses(options, CENTRED())] int<lower=0> centred;
}
transformed data {
  array[3] int of_weights = {STICK_SHAPES(), ALPHA_BOUNDS(), COVARIATE_WEIGHTS()};
  array[2] int of_sampler = {CENTRED(), RAW_ONLY()};
  check_options(options,
                append_array(table_options(kernel, 0), append_array(of_weights, of_sampler)));
  if (kernel == BIVARIATE_BETA()) {
    fatal_error("only table_gibbs takes BIVARIATE_BETA");
  }
  #include declarations/table.stanpart
  #include declarations/sticks.stanpart
  int Q = sum(n_z);
  matrix[rows(z), Q] white_z = z * z_root;
  real largest_z = rows(z) > 0 ? max(abs(white_z) * ones_vector(Q)) : 0;
  matrix[size(label), K] excluded = rep_matrix(0, size(label), K);
  excluded = unit_terms(excluded, zeros_vector(K), zeros_int_array(0), row_count, label);
  
  // Where the rows fill much of the columns' contingency table, the table is quicker than the rows.
  int C = size(n_levels);
  array[N, C] int levels = to_int(to_array_2d(y[ : , 1 : C]));
  array[C] int n_answers = answers_given(levels, n_levels);
  int is_tabled = size(subject) + size(label) + Q == 0 && C > 1
                  && prod(to_vector(n_answers)) <= 5 * N;
  int half = C %/% 2;
  matrix[is_tabled ? prod(n_answers[1 : half]) : 0, sum(n_levels[1 : half])] left_marks;
  matrix[is_tabled ? prod(n_answers[half + 1 : C]) : 0, L - cols(left_marks)] right_marks;
  int height = rows(left_marks);
  int breadth = rows(right_marks);
  matrix[height, breadth] table;
  if (is_tabled) {
    left_marks = all_patterns(n_answers[1 : half], n_levels[1 : half]);
    right_marks = all_patterns(n_answers[half + 1 : C], n_levels[half + 1 : C]);
    table = to_matrix(cell_counts(levels, row_count, n_answers, n_levels), height, breadth);
  }
  
  // A normal regression on few terms is linear in their products.
  int has_products = sum(family) == NORMAL() && R <= 6;
  real largest_y = rows(x) > 0 ? max(abs(design[ : , R + 2])) : 0;
  matrix[n_lines, K] place_lines = identity_matrix(K)[lines];
  int has_constants = n_counted + rows(point_mass) > 0;
  matrix[U * has_constants, K] unit_constants;
  if (has_constants) {
    unit_constants = sum_by_subject(constant_terms, subject, row_count);
  }
  int n_linear = has_products ? 1 + choose(R + 2, 2) : R > 0 ? 0 : L > 0 ? L : n_stats;
  matrix[U * !is_tabled, n_linear] unit_stats;
  if (!is_tabled) {
    unit_stats = sum_by_subject(
                                has_products ? pair_products(design)
                                : stats[ : , n_stats - n_linear + 1 : n_stats], subject, row_count);
  }
}
parameters {
  #include declarations/table_parameters.stanpart
  vector[learn_alpha] raw_alpha;
  vector[(K - 1) * (Q == 0)] raw_stick;
  vector[Q * K] raw_gamma;
}
transformed parameters {
  real alpha = constrain(sum(raw_alpha), concentration_prior);
  matrix[n_lines, P] theta = fill_theta(raw, slot, slot_prior, fixed);
  real total_log_lik = log_jacobian;
  real log_kernel_prior;
  real log_weight_prior = log_raw_prior(raw_alpha, {concentration_prior}, 0)
                          - 0.5 * dot_self(raw_gamma);
  {
    matrix[K, 1] log_weight = rep_matrix(0, K, 1);
    if (Q == 0) {
      vector[K + 1] sticks = break_sticks(raw_stick, shapes, alpha, sum(centred));
      log_weight[ : , 1] = sticks[1 : K];
      log_weight_prior += sticks[K + 1];
    }
    
    // The log-likelihood of each unit under each component. Nothing may index it, or it would lose
    // its fast layout.
    matrix[rows(unit_stats), K] by_unit;
    if (kernel == GAUSSIAN()) {
      matrix[K, G] centres = to_matrix(raw_mu, K, G, 0);
      array[n_whiteners] matrix[G, width] whitener = fill_whiteners(raw_whitener, n_whiteners, G,
                                                                    width);
      vector[K] penalty = rounding_penalty(whitener, rounding, K);
      if (has_stats) {
        matrix[n_stats, K] natural = natural_parameters(centres, whitener, form, n_stats);
        natural[1] -= penalty';
        by_unit = unit_stats * dense(natural);
      } else {
        matrix[N, K] by_row = residual_log_densities(standard, seen, in_order, starts, centres,
                                whitener);
        matrix[U, K] summed = sum_by_subject(by_row - rep_matrix(penalty', N), subject, row_count);
        by_unit = dense(summed);
      }
      vector[G] rate = rows(rate_prior) > 0 ? exp(log_precision_rate) : fixed_rate ./ rate_unit;
      log_kernel_prior = log_wishart_prior(whitener, df[1], rate) - 0.5 * dot_self(raw_mu);
      if (rows(rate_prior) > 0) {
        log_kernel_prior += dot_product(rate_prior[ : , 1], log_precision_rate)
                            - dot_product(rate_prior[ : , 2], rate .* rate_unit);
      }
    } else if (kernel == CATEGORICAL()) {
      matrix[L, K] log_p = log_probabilities(raw_p, n_levels, K);
      if (is_tabled) {
        total_log_lik = table_log_lik(table, left_marks, right_marks, log_p, log_weight);
      } else {
        by_unit = unit_stats * dense(log_p);
      }
      log_kernel_prior = level_prior[1] * sum(log_p);
    } else {
      matrix[R, n_lines] white = to_matrix(raw_coef, R, n_lines);
      // Products lose twice the digits by which sigma is smaller than the spread of y.
      if (has_products && min(theta[ : , P]) > 1e-4 * largest_y) {
        matrix[n_linear, K] natural = rep_matrix(0, n_linear, K);
        natural[ : , lines] = pair_coefficients(white, theta);
        by_unit = unit_stats * dense(natural);
      } else if (size(subject) > 0) {
        matrix[U, n_lines] by_subject = subject_terms(family[1], design, responses, all_trials,
                                                      white, theta, subject, row_count);
        by_unit = dense(by_subject) * place_lines;
      } else {
        by_unit = regression_terms(family[1], design, responses, all_trials, white, theta)
                  * place_lines;
      }
      if (has_constants) {
        by_unit = by_unit + unit_constants;
      }
      log_kernel_prior = log_coef_prior(white, coef_df)
                         + log_theta_prior(raw, slot_prior, log_precision_rate, sigma_rate_prior,
                                           kernel_prior, n_hierarchical);
    }
    
    if (size(label) > 0) {
      by_unit = by_unit + excluded;
    }
    if (Q > 0) {
      matrix[Q, K] gamma = to_matrix(raw_gamma, Q, K);
      matrix[U, K] log_odds = white_z * dense(gamma);
      if (largest_z * max(abs(gamma)) > 500) {
        log_odds = below_zero(log_odds);
      }
      by_unit = by_unit + log_odds;
      total_log_lik -= dot_product(unit_count, log(exp(log_odds) * rep_vector(1, K)));
    }
    if (rows(by_unit) > 0) {
      total_log_lik += sum_out_labels(by_unit, log_weight, unit_count, size(subject) > 0);
    }
  }
}
model {
  target += log_kernel_prior + log_weight_prior + total_log_lik;
}
generated quantities {
  // Where covariates set the weights, `weight` is their mean over the units.
  matrix[K, Q] weight_coef = (z_root * to_matrix(raw_gamma, Q, K))';
  vector[K] weight;
  if (Q > 0) {
    weight = (unit_count' * memberships(z * weight_coef'))' / sum(unit_count);
  } else {
    weight = exp(break_sticks(raw_stick, shapes, alpha, sum(centred))[1 : K]);
  }
  matrix[K, G] mu = rep_matrix(mu_mean', K) + diag_post_multiply(to_matrix(raw_mu, K, G, 0), mu_sd);
  array[n_whiteners] vector[n_packed] root; // each covariance's Cholesky factor, packed
  {
    array[n_whiteners] matrix[G, width] whitener = fill_whiteners(raw_whitener, n_whiteners, G,
                                                                  width);
    for (c in 1 : n_whiteners) {
      root[c] = packed_cholesky(whitener[c], mu_sd);
    }
  }
  // The levels of all columns lie end to end. Writing them is slow, so RAW_ONLY leaves them out.
  matrix[K * !uses(options, RAW_ONLY()), L] p;
  if (rows(p) > 0) {
    p = exp(log_probabilities(raw_p, n_levels, K))';
  }
  matrix[n_lines, R] coef = (rep_matrix(coef_mean, n_lines)
                             + coef_root * to_matrix(raw_coef, R, n_lines))';
  vector[rows(rate_prior)] precision_rate = exp(log_precision_rate)
                                            .* rate_unit[1 : rows(rate_prior)];
}

