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
  #include functions/options.stanfunctions
  #include functions/tails.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/parameters.stanfunctions
  #include functions/dense.stanfunctions
  #include functions/families.stanfunctions
  #include functions/intervals.stanfunctions
  #include functions/labels.stanfunctions
  #include functions/mixture.stanfunctions
  #include functions/sticks.stanfunctions
  #include functions/no_inlining.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  
  int<lower=0> N;
  vector[N] y;
  
  int<lower=1> K; // components
  // One family for all components, or with KERNEL_LIST one for each.
  array[uses(options, KERNEL_LIST()) ? K : 1] int<lower=NORMAL(), upper=UNIFORM()> family;
  // [kind, a, b] for each parameter of each family, in the units of y.
  array[size(family), n_parameters(family)] vector[3] prior;
  
  vector<lower=0>[K] dirichlet_shape;
  // With LEARNED_ALPHA, [kind, a, b] of the prior on alpha.
  array[uses(options, LEARNED_ALPHA())] vector[3] alpha_prior;
  array[uses(options, ALPHA_BOUNDS())] vector[2] alpha_bounds;
  // With CENTRED, how many of the first components are known to hold many rows.
  array[uses(options, CENTRED())] int<lower=0> centred;
  
  #include blocks/optional_data.stanpart
}
transformed data {
  check_options(options,
                {POINTWISE(), COUNTS(), LABELS(), SUBJECTS(), SIZES(), KERNEL_LIST
                 (), SHARED(), BOUNDS(), HIERARCHY(), INTERVALS(), ROUNDED
                 (), ERRORS(), LEARNED_ALPHA(), ALPHA_BOUNDS(), CENTRED
                 (), RAW_ONLY()});
  #include blocks/prepare_kernels.stanpart
  #include blocks/prepare_rows.stanpart
  matrix[K - 1, 4] shapes = dirichlet_sticks(dirichlet_shape);
  int n_centred = size(centred) > 0 ? centred[1] : K;
  array[size(alpha_prior)] vector[5] learned_alpha_prior;
  if (size(alpha_prior) > 0) {
    learned_alpha_prior[1] = positive_prior(alpha_prior[1], alpha_bounds);
  }
}
parameters {
  vector[n_free] raw;
  vector[has_hierarchy] log_precision_rate;
  vector[size(learned_alpha_prior)] raw_alpha;
  vector[K - 1] raw_stick;
}
transformed parameters {
  matrix[K, P] theta = fill_theta(raw, slot, slot_prior, fixed);
  real alpha = size(raw_alpha) > 0 ? constrain(raw_alpha[1], learned_alpha_prior[1]) : 1;
}
model {
  #include blocks/log_posterior.stanpart
}
generated quantities {
  #include blocks/results.stanpart
}

