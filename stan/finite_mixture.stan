// A finite mixture with its labels summed out.
//
//   p(y[i])     = sum_k weight[k] f_k(y[i] | theta[k])
//   weight      ~ Dirichlet(alpha * dirichlet_shape), alpha = 1 unless it is learned
//   theta[k, j] ~ prior[j]
//
// The components are not ordered: relabel the draws, or use only what does not depend on labels.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/finite_mixture
//   DIR/finite_mixture sample data file=DIR/data/finite_mixture.json
functions {
  #include options.stanfunctions
  #include math/arrays.stanfunctions
  #include math/tails.stanfunctions
  #include math/priors.stanfunctions
  #include math/layout.stanfunctions
  #include observations/units.stanfunctions
  #include kernels/scalar/families.stanfunctions
  #include kernels/scalar/parameters.stanfunctions
  #include kernels/scalar/intervals.stanfunctions
  #include kernels/scalar/likelihood.stanfunctions
  #include kernels/scalar/rows.stanfunctions
  #include weights/sticks.stanfunctions
  #include math/no_inlining.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from options.stanfunctions
  #include declarations/scalar_data.stanpart
  
  vector<lower=0>[K] dirichlet_shape;
  // With LEARNED_ALPHA, [kind, a, b] of the prior on alpha.
  array[uses(options, LEARNED_ALPHA())] vector[3] alpha_prior;
  array[uses(options, ALPHA_BOUNDS())] vector[2] alpha_bounds;
  // With CENTRED, how many of the first components are known to hold many rows.
  array[uses(options, CENTRED())] int<lower=0> centred;
}
transformed data {
  check_options(options,
                append_array(scalar_options(),
                             {POINTWISE(), LEARNED_ALPHA(), ALPHA_BOUNDS(), CENTRED(), RAW_ONLY()}));
  #include declarations/scalar.stanpart
  #include declarations/plain_rows.stanpart
  matrix[K - 1, 4] shapes = dirichlet_sticks(dirichlet_shape);
  int learn_alpha = size(alpha_prior);
  vector[5] concentration_prior = positive_prior(learn_alpha ? alpha_prior[1] : [FIXED(), 1, 0]',
                                                 alpha_bounds);
  int n_centred = size(centred) > 0 ? centred[1] : K;
}
parameters {
  vector[n_free] raw;
  vector[has_hierarchy] log_precision_rate;
  vector[learn_alpha] raw_alpha;
  vector[K - 1] raw_stick;
}
transformed parameters {
  matrix[K, P] theta = fill_theta(raw, slot, slot_prior, fixed);
  real alpha = constrain(sum(raw_alpha), concentration_prior);
}
model {
  target += log_raw_prior(raw_alpha, {concentration_prior}, 0);
  vector[K] log_weight = sticks_lp(raw_stick, shapes, alpha, n_centred);
  target += log_theta_prior(raw, slot_prior, log_precision_rate, rate_prior, kernel_prior,
                            n_hierarchical);
  
  // YOUR OWN PRIOR on theta, log_weight or alpha goes here, and needs no Jacobian. It multiplies
  // the one in the data, so make that uniform to replace it. For example:
  //   target += student_t_lpdf(theta[ : , 1] | 3, 0, 5);
  
  target += mixture_log_lik(theta, log_weight, kernel, centre, plain_stats, plain_count, special,
                            stats, intervals, is_interval, subject, row_count, unit_label,
                            unit_count);
}
generated quantities {
  #include declarations/scalar_results.stanpart
  if (rows(log_lik) > 0) {
    matrix[U, K] terms = all_terms(kernel, stats, centre, intervals, is_interval, subject,
                                   row_count, unit_label, theta, log(weight + 1e-300));
    log_lik = sum_out_label(terms);
    membership = memberships(terms);
  }
}

