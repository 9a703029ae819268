// A blocked Gibbs sampler for the mixtures of table_mixture.stan, and of bivariate betas.
//
// It takes every prior on the weights that gibbs_mixture.stan does. With ROUNDED, the values behind
// y are drawn within their cells. The chain is a loop in `generated quantities`, as it is there.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/table_gibbs
//   DIR/table_gibbs sample algorithm=fixed_param num_samples=1 data file=DIR/data/table_gibbs.json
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
  #include kernels/scalar/updates.stanfunctions
  #include kernels/gaussian/likelihood.stanfunctions
  #include kernels/categorical.stanfunctions
  #include kernels/regression/likelihood.stanfunctions
  #include kernels/bivariate_beta.stanfunctions
  #include kernels/tables.stanfunctions
  #include kernels/gaussian/updates.stanfunctions
  #include kernels/gaussian/evidence.stanfunctions
  #include math/predictors.stanfunctions
  #include kernels/table_evidence.stanfunctions
  #include kernels/regression/updates.stanfunctions
  #include math/random.stanfunctions
  #include observations/packing.stanfunctions
  #include sampler/allocation.stanfunctions
  #include weights/sticks.stanfunctions
  #include weights/stick_updates.stanfunctions
  #include weights/label_swaps.stanfunctions
  #include weights/covariates.stanfunctions
  #include weights/groups.stanfunctions
  #include weights/group_updates.stanfunctions
  #include sampler/regrouping.stanfunctions
  #include sampler/collapsed_steps.stanfunctions
  #include sampler/collapsing.stanfunctions
  #include weights/checks.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from options.stanfunctions
  #include declarations/table_data.stanpart
  matrix<lower=0>[uses(options, ROUNDED()) * N, D] resolution; // the width of each cell
  #include declarations/sticks_data.stanpart
  #include declarations/weights_data.stanpart
  #include declarations/covariate_data.stanpart
  #include declarations/chain_data.stanpart
  #include declarations/collapsing_data.stanpart
}
transformed data {
  check_options(options,
                append_array(append_array(table_options(kernel, 1), weight_options()), {TUNING()}));
  #include declarations/table.stanpart
  #include declarations/sticks.stanpart
  #include declarations/weights.stanpart
  check_weights(options, grouped_by, J, K, sum(n_parts), pinned,
                size(unseen) > 0 && size(subject) > 0);
  if (size(unseen) > 0) {
    fatal_error("the counts cannot be negative");
  }
  int imputes = rows(resolution) > 0;
  if (imputes && (max(row_count) > 1 || n_counted > 0)) {
    fatal_error("ROUNDED needs continuous values, and a row for each copy in place of counts");
  }
  matrix[rows(resolution), G] reach = diag_post_multiply(resolution[ : , 1 : G], 0.5 ./ mu_sd);
  matrix[rows(rate_prior), 2] standard_rate_prior = rate_prior;
  standard_rate_prior[ : , 2] = rate_prior[ : , 2] .* head(rate_unit, rows(rate_prior));
  array[n_free] int is_shared = shared_slots(slot);
  int n_betas = kernel == BIVARIATE_BETA() ? K : 0;
  int regroups = grouped_by == NESTED_DP() && form == FULL() && has_stats && size(subject) == 0;
  #include declarations/collapsing.stanpart
  int collapses = may_collapse && (L > 0 || form == FULL() || form == DIAGONAL());
  int fills_gaps = form == FULL() && sum(seen) < N * G;
  int n_point_stats = form == FULL() ? choose(G + 2, 2) : n_stats;
  vector[2 + size(n_levels)] level_priors = append_row([0, sum(level_prior)]', to_vector(n_levels));
}
parameters {
  #include declarations/table_parameters.stanpart
  vector[n_betas * 4] log_shape;
  vector<lower=-1, upper=1>[n_betas] start_dependence;
  #include declarations/weights_start.stanpart
}
generated quantities {
  #include declarations/weights_results.stanpart
  array[n_draws] matrix[K, G] mu;
  array[n_draws, n_whiteners] vector[n_packed] root; // each covariance's Cholesky factor, packed
  array[n_draws] matrix[K, L] p; // the levels of all columns lie end to end
  array[n_draws] matrix[n_lines, R] coef;
  array[n_draws] matrix[n_lines + n_betas, n_betas > 0 ? 5 : P] theta;
  array[n_draws] vector[rows(rate_prior)] precision_rate;
  {
    #include declarations/weights_state.stanpart
    matrix[K, G] centres = to_matrix(raw_mu, K, G, 0);
    array[n_whiteners] matrix[G, width] whitener = fill_whiteners(raw_whitener, n_whiteners, G,
                                                                  width);
    matrix[L, K] log_p = log_probabilities(raw_p, n_levels, K);
    matrix[R, n_lines] white = to_matrix(raw_coef, R, n_lines);
    matrix[n_lines + n_betas, n_betas > 0 ? 5 : P] atoms;
    if (n_betas > 0) {
      atoms = append_col(exp(to_matrix(log_shape, K, 4, 0)), start_dependence);
    } else {
      atoms = fill_theta(raw, slot, slot_prior, fixed);
    }
    vector[rows(rate_prior) + rows(fixed_rate)] rate = rows(fixed_rate) > 0
                                                       ? fixed_rate ./ rate_unit
                                                       : exp(log_precision_rate);
    matrix[N, G] values = standard;
    matrix[N, n_stats] row_stats = stats;
    array[U] int last_label;
    matrix[n_point_stats, collapses * n_copies] points;
    vector[cols(points)] alone = zeros_vector(cols(points)); // a normal's log evidence for one row
    if (collapses) {
      points = row_statistics(kernel, y, n_levels, standard, seen, form, 1, design)[copy_row]';
      alone = L > 0 ? log_evidences(points, level_priors) : alone;
    }
    for (sweep in 1 : n_warmup + n_draws * thin) {
      // The log-likelihood of each unit under the components that its group can join.
      int n_columns = J > 0 ? n_group_columns : active;
      array[max(J, 1), n_columns] int components;
      matrix[U, n_columns] terms;
      int in_use = min(active, n_whiteners);
      row_vector[active] offsets = log_weight[1 : active]';
      int is_linear = L > 0 || (has_stats && statistics_suffice(whitener[1 : in_use]));
      matrix[n_stats * is_linear, active] natural;
      if (G > 0) {
        offsets -= rounding_penalty(whitener[1 : in_use], rounding, active)';
      }
      if (is_linear) {
        natural = L > 0 ? append_row(zeros_row_vector(active), log_p[ : , 1 : active])
                  : natural_parameters(centres[1 : active], whitener[1 : in_use], form, n_stats);
        natural[1] += offsets;
      }
      for (j in 1 : max(J, 1)) {
        int first = row_start[j];
        int last = row_start[j + 1] - 1;
        int low = unit_start[j];
        int high = unit_start[j + 1] - 1;
        int tries = tries_parts_rng(grouped_by, has_free_parts(sweep, n_warmup, thin),
                                    last - first + 1);
        array[tries ? K : n_columns] int own = tries ? linspaced_int_array(K, 1, K)
                                               : components_of(grouped_by, chosen[j], n_columns);
        matrix[last - first + 1, size(own)] by_row;
        if (is_linear) {
          by_row = linear_terms(row_stats[first : last], natural[ : , own]);
        } else {
          by_row = rep_matrix(offsets[own], last - first + 1);
          if (kernel == GAUSSIAN()) {
            by_row += residual_log_densities(values[first : last], seen[first : last],
                        J > 0 ? sort_indices_asc(pattern[first : last]) : in_order,
                        run_starts(pattern[first : last], n_patterns), centres[own],
                        whitener[n_whiteners > 1 ? own : {1}]);
          } else if (kernel == REGRESSION()) {
            array[size(which(line_of[own]))] int at = which(line_of[own]);
            int counted = min(last, n_counted);
            by_row += constant_terms[first : last, own];
            int n = size(at);
            by_row[ : , at] += regression_terms(family[1], row_stats[first : last],
                                                responses[first : counted, 1 : n],
                                                all_trials[first : counted, 1 : n],
                                                white[ : , line_of[own[at]]],
                                                atoms[line_of[own[at]]]);
          } else {
            by_row += bivariate_beta_terms(row_stats[first : last], atoms[own]);
          }
        }
        if (!tries && size(subject) + size(label) == 0) {
          components[j] = own;
          terms[first : last] = by_row;
          continue;
        }
        matrix[high - low + 1, size(own)] by_unit = group_terms(j, by_row, log_weight[own],
                                                                row_start, unit_start, own_subject,
                                                                row_count, label);
        if (tries) {
          chosen[j] = choose_part_rng(j, chosen, stands_for, group_value, by_unit, stick_weight,
                                      part_size, copies[low : high]);
        }
        components[j] = components_of(grouped_by, chosen[j], n_columns);
        int skipped = tries ? components[j, 1] - 1 : 0;
        terms[low : high] = by_unit[ : , skipped + 1 : skipped + n_columns];
      }
      if (Q > 0) {
        log_weight_by_unit = log_covariate_weights(is_logit, white_z, gamma);
        terms += log_weight_by_unit;
      }
      matrix[U, n_columns] odds = to_odds(terms);
      int shifts = needs_shift(odds, unseen);
      vector[U * shifts] shift;
      if (shifts) {
        (odds, shift) = shifted_odds(terms, unseen);
      }
      if (J > 0) {
        (odds, weight_by_group, group_value) = weigh_groups_rng(grouped_by, odds, weight_by_group,
                                                                stick_weight, group_value,
                                                                group_prior[1], unit_group,
                                                                (unit_start, components), copies);
      }
      
      // The labels.
      if (kernel == GAUSSIAN() && J == 0 && sweep > 1) {
        odds = metropolised_odds(odds, last_label, copies);
      }
      matrix[U, n_columns] unit_taken = allocate_rng(odds, copies);
      matrix[max(J, 1), K] group_taken = taken_by_group(unit_taken, (unit_start, components), K);
      vector[K] sizes = group_taken' * ones_vector(max(J, 1));
      matrix[N, n_columns] taken = size(subject) > 0
                                   ? diag_pre_multiply(row_count, unit_taken[subject]) : unit_taken;
      
      int draw = draw_number(sweep, n_warmup, thin);
      if (draw) {
        weight[draw] = Q > 0 ? seen_share' * exp(log_weight_by_unit)
                       : J > 0 ? stick_weight' : exp(log_weight');
        n_clusters[draw] = count_clusters(sizes, unit_taken, unseen, (unit_start, components));
        total_log_lik[draw] = odds_log_lik(odds, shift, unit_count, unseen) + log_jacobian;
        if (learn_alpha) {
          alpha[draw] = concentration;
        }
        if (random_k) {
          n_components[draw] = active;
        } else if (Q > 0) {
          weight_coef[draw] = (z_root * gamma)';
        } else if (J > 0) {
          group_parameter[draw] = group_value;
        }
        if (grouped_by == HIERARCHICAL_DP()) {
          group_weight[draw] = weight_by_group';
        } else if (grouped_by == NESTED_DP()) {
          group_part[draw] = chosen;
        }
        mu[draw] = rep_matrix(mu_mean', K) + diag_post_multiply(centres, mu_sd);
        for (c in 1 : n_whiteners) {
          root[draw, c] = packed_cholesky(whitener[c], mu_sd);
        }
        p[draw] = exp(log_p)';
        coef[draw] = (rep_matrix(coef_mean, n_lines) + coef_root * white)';
        theta[draw] = atoms;
        if (rows(rate_prior) > 0) {
          precision_rate[draw] = rate .* rate_unit;
        }
      }
      
      // The components that hold rows. The others are summed out while the labels move.
      array[count_positive(sizes)] int held = where_positive(sizes);
      if (kernel == GAUSSIAN() && imputes) {
        for (k in held) {
          values = unrounded_rng(values, standard, reach, seen, in_order, starts,
                                 taken_by(k, taken, (row_start, components)), centres[k],
                                 whitener[kernel_of(k, n_whiteners)]);
        }
        row_stats = row_statistics(kernel, y, n_levels, values, seen, form, has_stats, design);
      }
      int n_sums = is_linear || regroups ? n_stats : 0;
      array[max(J, 1)] matrix[n_sums, n_columns] group_sums = sums_by_group(
                                                                    row_stats[ : , 1 : n_sums],
                                                                    taken, (row_start, components),
                                                                    group_taken);
      matrix[n_sums * is_linear, K] sums;
      if (is_linear) {
        sums = sums_by_component(group_sums, components, K);
      }
      if (kernel == GAUSSIAN()) {
        (centres, whitener, rate) = gaussian_update_rng(form, centres, whitener, rate, df[1],
                                      standard_rate_prior, rounding, sizes, sums, values, seen,
                                      in_order, starts, taken, (row_start, components));
      } else if (kernel == REGRESSION()) {
        array[count_positive(sizes[lines])] int held_lines = where_positive(sizes[lines]);
        matrix[N, min(active, n_lines)] line_taken = rep_matrix(0, N, min(active, n_lines));
        for (k in held_lines) {
          line_taken[ : , k] = taken_by(lines[k], taken, (row_start, components));
          if (imputes) {
            array[count_positive(line_taken[ : , k])] int at = where_positive(line_taken[ : , k]);
            row_stats[at, R + 2] = unrounded_response_rng(family[1], row_stats[at],
                                     design[at, R + 2], resolution[at, 1], white[ : , k], atoms[k]);
          }
        }
        (white, atoms) = regression_update_rng(family[1], white, atoms, coef_df, kernel_prior,
                           slot, sum(rate), held_lines, row_stats, trials, line_taken);
        if (rows(rate) > 0) {
          rate[1] = precision_rate_rng(rate[1], sigma_rate_prior, kernel_prior, slot_source, slot,
                      is_shared, atoms, sizes[lines]);
        }
      } else if (kernel == BIVARIATE_BETA()) {
        for (k in held) {
          vector[N] own = taken_by(k, taken, (row_start, components));
          array[count_positive(own)] int at = where_positive(own);
          atoms[k] = bivariate_beta_rng(atoms[k], stats[at], own[at], shape_prior);
        }
      }
      
      // Moves with the parameters summed out. Sums of squares cannot resolve components that are
      // very much narrower than the data.
      int can_sum_out = G == 0 || min(rate) > 1e-10;
      int is_collapsed = collapses && sweep % collapsed[1] == 0 && can_sum_out;
      array[is_collapsed * n_copies] int copy_label;
      if (is_collapsed || (regroups && can_sum_out)) {
        matrix[K, G * (1 + width)] packed = G > 0 ? as_atoms(centres, whitener)
                                            : rep_matrix(0, K, 0);
        vector[2 + 2 * G] normal_prior = append_row([form, sum(df)]', append_row(rate, rounding));
        vector[2 + max(2 * G, D)] atom_prior = G > 0 ? normal_prior : level_priors;
        if (is_collapsed) {
          copy_label = label_of_copies_rng(unit_taken, copies, (unit_start, components));
          if (imputes || fills_gaps) {
            matrix[n_copies, G] filled = fills_gaps
                                         ? gaps_drawn_rng(values[copy_row], seen[copy_row],
                                                          copy_label, centres, whitener)
                                         : values[copy_row];
            points = quadratic_statistics(filled, seen[copy_row], form)';
          }
          (copy_label, packed, group_taken) = collapsed_parts_rng(collapsed[2 : 3], copy_label,
                                                packed, points, known, alone, copy_group, J,
                                                part_size, sticks, concentration, log_k_prior,
                                                atom_prior);
        } else {
          (chosen, packed, group_taken) = regroup_rng(2, chosen, stands_for, packed, group_sums, 1,
                                                      group_value, concentration, atom_prior);
        }
        sizes = group_taken' * ones_vector(max(J, 1));
        if (G > 0) {
          (centres, whitener) = from_atoms(packed, G);
        } else {
          sums = cluster_sums(points, copy_label, K);
        }
      }
      
      // The weights.
      array[K] int source;
      if (J > 0) {
        (source, active, stick_weight, concentration, weight_by_group, chosen, group_value) = update_groups_rng(
                                                                    grouped_by, group_taken,
                                                                    stick_weight, concentration,
                                                                    concentration_prior,
                                                                    weight_by_group, chosen,
                                                                    group_value, group_prior[1],
                                                                    stands_for, n_parts[1],
                                                                    has_free_parts(sweep + 1,
                                                                    n_warmup, thin), pinned);
      } else if (Q > 0) {
        (source, gamma) = update_covariate_weights_rng(is_logit, white_z, gamma, unit_taken,
                            pinned);
      } else {
        (source, active) = move_labels_rng(sizes, sticks, concentration, swaps, pinned,
                                           log_k_prior);
      }
      sizes = (group_taken' * ones_vector(max(J, 1)))[source];
      if (Q + J == 0) {
        (log_weight, concentration) = update_sticks_rng(sweep, sizes, active, sticks,
                                        concentration, concentration_prior);
      }
      
      // The components follow their labels, and the empty ones are drawn from their prior.
      if (kernel == GAUSSIAN()) {
        array[K] int new_label = sort_indices_asc(source);
        last_label = to_int(to_array_1d(unit_taken * to_vector(new_label[1 : n_columns]) + 0.5));
        if (is_collapsed) {
          last_label[copy_row] = new_label[copy_label];
        }
        centres = centres[source];
        whitener = whitener[n_whiteners > 1 ? source : {1}];
      } else if (kernel == REGRESSION()) {
        white = white[ : , line_of[source[lines]]];
        atoms = atoms[line_of[source[lines]]];
      } else if (kernel == BIVARIATE_BETA()) {
        atoms = atoms[source];
      }
      for (k in 1 : active) {
        if (kernel == CATEGORICAL()) {
          log_p[ : , k] = log_probabilities_rng(level_prior[1] + sums[2 : , source[k]], n_levels);
        } else if (sizes[k] > 0) {
          continue;
        } else if (kernel == GAUSSIAN()) {
          (centres[k], whitener[kernel_of(k, n_whiteners)]) = gaussian_prior_rng(form, whitener[1],
                                                                df[1], rate);
        } else if (kernel == BIVARIATE_BETA()) {
          atoms[k] = bivariate_beta_prior_rng(shape_prior);
        } else if (line_of[k] > 0) {
          (white[ : , line_of[k]], atoms[line_of[k]]) = regression_prior_rng(line_of[k], family[1],
                                                          white, atoms, coef_df, kernel_prior,
                                                          slot, sum(rate), row_stats, trials);
        }
      }
    }
  }
}

