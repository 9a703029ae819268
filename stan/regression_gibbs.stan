// A blocked Gibbs sampler for mixtures of regressions.
//
//   y[i]        ~ sum_k weight[k] family(link(x[i] * coef[k]), theta[k]), or a point mass
//   coef[k]     = coef_mean + coef_root * standard normal, or with HEAVY_TAILS Student-t(coef_df)
//   theta[k, j] ~ family_prior[j]
//
// With SUBJECTS this is a growth mixture, and with a point mass a zero-inflated regression.
// The chain is a loop in `generated quantities`, as in gibbs_mixture.stan.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/regression_gibbs
//   DIR/regression_gibbs sample algorithm=fixed_param num_samples=1 \
//     data file=DIR/data/regression_gibbs.json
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
  #include functions/dense.stanfunctions
  #include functions/families.stanfunctions
  #include functions/intervals.stanfunctions
  #include functions/mixture.stanfunctions
  #include functions/packing.stanfunctions
  #include functions/parameter_updates.stanfunctions
  #include functions/regression.stanfunctions
  #include functions/regression_updates.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  #include blocks/regression_data.stanpart
  // The width of the cell within which a normal or Student-t response is known.
  vector<lower=0>[uses(options, ROUNDED()) * N] resolution;
  #include blocks/unit_data.stanpart
  #include blocks/gibbs_data.stanpart
  #include blocks/covariate_data.stanpart
}
transformed data {
  check_options(options,
                {COUNTS(), LABELS(), SUBJECTS(), SIZES(), KERNEL_LIST
                 (), SHARED(), BOUNDS(), HIERARCHY(), HEAVY_TAILS(), ROUNDED
                 (), ALPHA_BOUNDS(), STICK_SHAPES(), RANDOM_K(), COVARIATE_WEIGHTS()});
  #include blocks/prepare_units.stanpart
  #include blocks/regression_prepare.stanpart
  #include blocks/gibbs_all_prepare.stanpart
  if (rows(resolution) > 0 && (max(row_count) > 1 || !has_location(family[1]))) {
    fatal_error("ROUNDED needs a continuous response, and a row for each copy in place of counts");
  }
}
parameters {
  vector[n_terms * n_lines] raw_coef;
  vector[n_free] raw;
  vector[has_hierarchy] log_precision_rate;
  #include blocks/gibbs_parameters.stanpart
}
generated quantities {
  #include blocks/gibbs_results.stanpart
  array[n_draws] matrix[K, Q] weight_coef;
  array[n_draws] matrix[n_lines, n_terms] coef;
  array[n_draws] matrix[n_lines, P] theta;
  vector[n_draws * has_hierarchy] precision_rate;
  {
    #include blocks/gibbs_all_start.stanpart
    matrix[n_terms, n_lines] white = to_matrix(raw_coef, n_terms, n_lines);
    matrix[n_lines, P] atoms = fill_theta(raw, slot, slot_prior, fixed);
    matrix[N, n_terms + 3] unrounded = design;
    real rate = exp(sum(log_precision_rate));
    for (sweep in 1 : n_warmup + n_draws * thin) {
      int in_use = min(active, n_lines);
      matrix[N, in_use] by_line = regression_terms(family[1], unrounded, response[ : , 1 : in_use],
                                                   all_trials[ : , 1 : in_use],
                                                   white[ : , 1 : in_use], atoms[1 : in_use]);
      matrix[N, active] by_row = rep_matrix(log_weight[1 : active]', N)
                                 + constant_terms[ : , 1 : active];
      by_row[ : , lines[1 : in_use]] += by_line;
      #include blocks/gibbs_terms.stanpart
      if (draw) {
        coef[draw] = (rep_matrix(coef_mean, n_lines) + coef_root * white)';
        theta[draw] = atoms;
        if (has_hierarchy) {
          precision_rate[draw] = rate;
        }
      }
      
      matrix[N, in_use] taken = size(subject) > 0 ? subject_taken[ : , lines[1 : in_use]]
                                : unit_taken[ : , lines[1 : in_use]];
      array[count_positive(sizes[lines])] int held = where_positive(sizes[lines]);
      for (k in held) {
        array[count_positive(taken[ : , k])] int at = where_positive(taken[ : , k]);
        if (rows(resolution) > 0) {
          unrounded[at, n_terms + 2] = unrounded_response_rng(family[1], unrounded[at],
                                         design[at, n_terms + 2], resolution[at], white[ : , k],
                                         atoms[k]);
        }
        real scale = prior_scale_rng(coef_df, white[ : , k]);
        matrix[size(at), n_terms + 3] own = unrounded[at];
        own[ : , 1 : n_terms] *= scale;
        white[ : , k] = scale
                        * coef_rng(family[1], own, trials[at], taken[at, k], 
                                   white[ : , k] / scale, atoms[k]);
      }
      for (j in 2 : P) {
        int is_shared = n_lines > 1 && slot[1, j] == slot[n_lines, j];
        for (m in 1 : (slot[1, j] > 0) * (is_shared ? 1 : size(held))) {
          real drawn = family_parameter_rng(j,
                         is_shared ? linspaced_int_array(n_lines, 1, n_lines) : held[m : m],
                         column_prior[j], rate, family[1], unrounded, trials, taken, white, atoms);
          if (is_shared) {
            atoms[ : , j] = rep_vector(drawn, n_lines);
          } else {
            atoms[held[m], j] = drawn;
          }
        }
      }
      if (has_hierarchy) {
        array[n_hierarchical[2] < n_lines ? 1 : size(held)] int owners = n_hierarchical[2]
                                                                    < n_lines ? {
                                                                    1} : held;
        rate = exp(
                   log_precision_rate_rng(log(rate), rate_prior, column_prior[2 : 2],
                     {size(owners)}, sum(inv_square(atoms[owners, 2]))));
      }
      #include blocks/gibbs_all_weights.stanpart
      if (n_kernels == 1) {
        white = white[ : , moved];
        atoms = atoms[moved];
      }
      for (k in 1 : min(active, n_lines)) {
        if (sizes[lines[k]] == 0) {
          white[ : , k] = to_vector(
                                    normal_rng(zeros_vector(n_terms),
                                               prior_scale_rng(coef_df, zeros_vector(0))));
          for (j in 2 : P) {
            if (slot[k, j] > 0 && (n_lines == 1 || slot[1, j] != slot[n_lines, j])) {
              atoms[k, j] = family_parameter_rng(j, {k}, column_prior[j], rate, family[1],
                              unrounded, trials, rep_matrix(0, N, 0), white, atoms);
            }
          }
        }
      }
    }
  }
}

