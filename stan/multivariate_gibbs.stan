// A blocked Gibbs sampler for mixtures of multivariate normals.
//
//   y[i]           ~ sum_k weight[k] multi_normal(mu[k], cov[k]), missing cells summed out
//   mu[k, j]       ~ normal(mu_mean[j], mu_sd[j])
//   inverse cov[k] ~ wishart(df, inverse(2 * diag(rate))), rate[j] fixed or ~ gamma
//
// The covariance is full, shared by all components, or diagonal with a gamma(df / 2, rate[j])
// prior on each precision. With ROUNDED, the values behind y are drawn within their cells.
// The chain is a loop in `generated quantities`, as in gibbs_mixture.stan.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/multivariate_gibbs
//   DIR/multivariate_gibbs sample algorithm=fixed_param num_samples=1 \
//     data file=DIR/data/multivariate_gibbs.json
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
  #include functions/multivariate.stanfunctions
  #include functions/multivariate_updates.stanfunctions
  #include functions/packing.stanfunctions
  #include functions/groups.stanfunctions
  #include functions/multivariate_evidence.stanfunctions
  #include functions/regrouping.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  #include blocks/multivariate_data.stanpart
  matrix<lower=0>[uses(options, ROUNDED()) * N, D] resolution; // the width of each cell
  #include blocks/unit_data.stanpart
  #include blocks/gibbs_data.stanpart
  #include blocks/covariate_data.stanpart
  #include blocks/groups_data.stanpart
}
transformed data {
  check_options(options,
                {COUNTS(), LABELS(), SUBJECTS(), HIERARCHY(), ROUNDED
                 (), ALPHA_BOUNDS(), STICK_SHAPES(), RANDOM_K(), COVARIATE_WEIGHTS(), GROUPS
                 (), MERGED_GROUPS()});
  #include blocks/prepare_units.stanpart
  #include blocks/multivariate_prepare.stanpart
  #include blocks/gibbs_all_prepare.stanpart
  #include blocks/groups_prepare.stanpart
  if (J > 0 && Q > 0) {
    fatal_error("GROUPS does not go with COVARIATE_WEIGHTS");
  }
  if (rows(resolution) > 0 && max(row_count) > 1) {
    fatal_error("ROUNDED needs a row for each copy, in place of counts");
  }
  matrix[rows(resolution), D] reach = diag_post_multiply(resolution, 0.5 ./ mu_sd);
  int regroups = grouped_by == NESTED_DP() && covariance == FULL() && has_stats;
}
parameters {
  vector[K * D] raw_mu;
  vector[n_whiteners * n_packed] raw_whitener;
  vector[D * has_hierarchy] log_rate; // of the standardised columns
  #include blocks/gibbs_parameters.stanpart
  #include blocks/groups_parameters.stanpart
}
generated quantities {
  #include blocks/gibbs_results.stanpart
  #include blocks/groups_results.stanpart
  array[n_draws] matrix[K, Q] weight_coef;
  array[n_draws] matrix[K, D] mu;
  array[n_draws, n_whiteners] vector[n_packed] root; // each covariance's Cholesky factor, packed
  array[n_draws * has_hierarchy] vector[D] precision_rate;
  {
    #include blocks/gibbs_all_start.stanpart
    #include blocks/groups_start.stanpart
    matrix[K, D] centres = to_matrix(raw_mu, K, D, 0);
    array[n_whiteners] matrix[D, width] whitener = fill_whiteners(raw_whitener, n_whiteners, D,
                                                                  width);
    vector[D] rate = has_hierarchy ? exp(log_rate) : fixed_rate ./ square(mu_sd);
    matrix[N, D] values = standard;
    matrix[N, cols(stats)] row_stats = stats;
    array[U] int last_label;
    vector[N] taken;
    vector[cols(row_stats)] sums;
    for (sweep in 1 : n_warmup + n_draws * thin) {
      #include blocks/multivariate_terms.stanpart
      #include blocks/gibbs_unit_terms.stanpart
      #include blocks/gibbs_odds.stanpart
      #include blocks/groups_odds.stanpart
      if (J == 0 && sweep > 1) {
        odds = restless_odds(odds, last_label, copies);
      }
      #include blocks/gibbs_allocate.stanpart
      #include blocks/groups_count.stanpart
      #include blocks/gibbs_unit_results.stanpart
      if (draw) {
        total_log_lik[draw] += log_jacobian;
        mu[draw] = rep_matrix(mu_mean', K) + diag_post_multiply(centres, mu_sd);
        for (c in 1 : n_whiteners) {
          root[draw, c] = packed_cholesky(whitener[c], mu_sd);
        }
        if (has_hierarchy) {
          precision_rate[draw] = rate .* square(mu_sd);
        }
      }
      
      for (k in 1 : active * (rows(reach) > 0)) {
        if (sizes[k] > 0) {
          taken = size(subject) > 0 ? subject_taken[ : , k]
                  : taken_by(k, unit_taken, (group_start, components));
          values = unrounded_rng(values, standard, reach, seen, in_order, starts, taken,
                                 centres[k], whitener[kernel_of(k, n_whiteners)]);
        }
      }
      if (rows(reach) > 0 && has_stats) {
        row_stats = quadratic_statistics(values, seen, covariance);
      }
      matrix[D + 1, D + 1] pooled = rep_matrix(0, D + 1, D + 1);
      array[K * (covariance == SHARED_COVARIANCE())] matrix[D + 1, D + 1] kept;
      vector[D] total_precision = zeros_vector(D);
      array[J] matrix[cols(row_stats), n_group_columns] group_sums = sums_by_group(row_stats,
                                                                    unit_taken, group_start);
      matrix[cols(row_stats), K * (J > 0)] all_sums;
      if (J > 0) {
        all_sums = sums_by_component(group_sums, components, K);
      }
      for (k in 1 : active) {
        if (sizes[k] == 0) {
          continue;
        }
        if (J > 0 && by_stats) {
          sums = all_sums[ : , k];
        } else {
          taken = size(subject) > 0 ? subject_taken[ : , k]
                  : taken_by(k, unit_taken, (group_start, components));
          sums = (taken' * row_stats)';
        }
        int c = kernel_of(k, n_whiteners);
        if (covariance == DIAGONAL()) {
          matrix[D, 2] drawn = diagonal_given_rng(sums, centres[k], df, rate, rounding);
          centres[k] = drawn[ : , 1]';
          whitener[c] = drawn[ : , 2 : 2];
        } else {
          matrix[D + 1, D + 1] moments = by_stats ? moments_from_sums(sums, centres[k])
                                         : moments_from_rows_rng(values, seen, in_order, starts,
                                             taken, centres[k], whitener[c]);
          if (size(kept) > 0) {
            kept[k] = moments;
            pooled += moments;
            continue;
          }
          whitener[c] = whitener_given_rng(moments, whitener[c], df, rate, rounding);
          centres[k] = mean_given_rng(moments, centres[k], whitener[c]);
        }
        total_precision += precision_diagonal(whitener[c]);
      }
      if (size(kept) > 0) {
        whitener[1] = whitener_given_rng(pooled, whitener[1], df, rate, rounding);
        total_precision = precision_diagonal(whitener[1]);
        for (k in 1 : active) {
          if (sizes[k] > 0) {
            centres[k] = mean_given_rng(kept[k], centres[k], whitener[1]);
          }
        }
      }
      for (j in 1 : D * has_hierarchy) {
        real shape = rate_prior[j, 1] + (size(kept) > 0 ? 1 : occupied) * df / 2;
        rate[j] = any_gamma_rng(shape) / (rate_prior[j, 2] * square(mu_sd[j]) + total_precision[j])
                  + 1e-100;
      }
      // Sums of squares cannot resolve components that are very much narrower than the data.
      if (regroups && min(rate) > 1e-10) {
        matrix[K, D + D * D] atoms;
        for (k in 1 : K) {
          atoms[k] = append_col(centres[k], to_row_vector(whitener[k]));
        }
        vector[1 + 2 * D] atom_prior = append_row(df, append_row(rate, rounding));
        (chosen, atoms, group_taken) = regroup_rng(2, chosen, stands_for, atoms, group_sums, 1,
                                                   group_value, concentration, atom_prior);
        centres = atoms[ : , 1 : D];
        for (k in 1 : K) {
          whitener[k] = to_matrix(atoms[k, D + 1 : ], D, D);
        }
      }
      array[K] int old_label;
      if (J > 0) {
        #include blocks/groups_weights.stanpart
        old_label = moved;
      } else {
        #include blocks/gibbs_all_weights.stanpart
        old_label = moved;
        vector[K] new_label = to_vector(sort_indices_asc(moved));
        last_label = to_int(to_array_1d(unit_taken * new_label[1 : cols(odds)] + 0.5));
      }
      centres = centres[old_label];
      if (size(kept) == 0) {
        whitener = whitener[old_label];
      }
      for (k in 1 : active) {
        if (sizes[k] > 0) {
          continue;
        }
        for (j in 1 : D) {
          centres[k, j] = std_normal_rng();
        }
        if (covariance == DIAGONAL()) {
          whitener[k] = diagonal_given_rng(zeros_vector(n_stats), centres[k], df, rate, rounding)[ : , 2 : 2];
        } else if (covariance == FULL()) {
          whitener[k] = whitener_rng(df, diag_matrix(2 * rate));
        }
      }
    }
  }
}

