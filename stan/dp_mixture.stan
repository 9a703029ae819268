// A Dirichlet-process mixture, truncated at K components, with its labels summed out.
//
//   p(y[i])     = sum_k weight[k] f(y[i] | theta[k])
//   weight[k]   = V[k] prod_{j < k} (1 - V[j]), V[k] ~ beta(1, alpha), V[K] = 1
//   alpha       ~ alpha_prior, or fixed
//   theta[k, j] ~ prior[j]
//
// K is large enough when N * weight[K] is small. STICK_SHAPES gives other stick-breaking priors,
// such as Pitman-Yor. The sticks are non-centred; adapt delta=0.95 suits them.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/dp_mixture
//   DIR/dp_mixture sample data file=DIR/data/dp_mixture.json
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
  
  int<lower=1> K; // the truncation
  // One family for all components, or with KERNEL_LIST one for each.
  array[uses(options, KERNEL_LIST()) ? K : 1] int<lower=NORMAL(), upper=UNIFORM()> family;
  // [kind, a, b] for each parameter of each family, in the units of y.
  array[size(family), n_parameters(family)] vector[3] prior;
  
  vector[3] alpha_prior; // [kind, a, b]; [0, a, 0] fixes alpha at a
  array[uses(options, ALPHA_BOUNDS())] vector[2] alpha_bounds;
  // With STICK_SHAPES, V[k] ~ beta(a0 + a1 * alpha, b0 + b1 * alpha): a row [a0, a1, b0, b1].
  matrix[uses(options, STICK_SHAPES()) * (K - 1), 4] stick_shapes;
  // With CENTRED, how many of the first components are known to hold many rows.
  array[uses(options, CENTRED())] int<lower=0> centred;
  
  #include blocks/optional_data.stanpart
}
transformed data {
  check_options(options,
                {POINTWISE(), COUNTS(), LABELS(), SUBJECTS(), SIZES(), KERNEL_LIST
                 (), SHARED(), BOUNDS(), HIERARCHY(), INTERVALS(), ROUNDED
                 (), ERRORS(), ALPHA_BOUNDS(), STICK_SHAPES(), CENTRED
                 (), RAW_ONLY()});
  #include blocks/prepare_kernels.stanpart
  #include blocks/prepare_rows.stanpart
  matrix[K - 1, 4] shapes = rows(stick_shapes) > 0 ? stick_shapes : dirichlet_process_sticks(K);
  int n_centred = sum(centred);
  array[alpha_prior[1] != FIXED()] vector[5] learned_alpha_prior;
  if (size(learned_alpha_prior) > 0) {
    learned_alpha_prior[1] = positive_prior(alpha_prior, alpha_bounds);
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
  real alpha = size(raw_alpha) > 0 ? constrain(raw_alpha[1], learned_alpha_prior[1])
               : alpha_prior[2];
}
model {
  #include blocks/log_posterior.stanpart
}
generated quantities {
  #include blocks/results.stanpart
}

