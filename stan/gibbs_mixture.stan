// A blocked Gibbs sampler for finite and stick-breaking mixtures of scalar kernels.
//
//   z[i]        ~ categorical(weight),  y[i] ~ f(theta[z[i]])
//   weight[k]   = V[k] prod_{j < k} (1 - V[j]), V[k] ~ beta(1, alpha), V[K] = 1
//   alpha       ~ alpha_prior, or fixed
//   theta[k, j] ~ prior[j]
//
// This is the model of dp_mixture.stan, and takes its data. STICK_SHAPES gives other sticks,
// among them Dirichlet weights. With RANDOM_K the number of components has a prior, and the
// weights are Dirichlet(alpha). With GROUPS or COVARIATE_WEIGHTS they differ between rows.
// Conjugate parameters are drawn exactly and others by slice steps. Normal values that are known
// only to lie in cells are drawn within them, which keeps those parameters conjugate.
//
// The chain is a loop in `generated quantities` that starts from the initial values of
// `parameters`, so one iteration of fixed_param holds all its draws.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/gibbs_mixture
//   DIR/gibbs_mixture sample algorithm=fixed_param num_samples=1 \
//     data file=DIR/data/gibbs_mixture.json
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
  #include kernels/scalar/updates.stanfunctions
  #include kernels/scalar/swaps.stanfunctions
  #include kernels/scalar/moments.stanfunctions
  #include kernels/scalar/cells.stanfunctions
  #include math/predictors.stanfunctions
  #include kernels/scalar/evidence.stanfunctions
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
  #include sampler/pair_moves.stanfunctions
  #include sampler/tail_moves.stanfunctions
  #include sampler/jump_proposals.stanfunctions
  #include sampler/jump_moves.stanfunctions
  #include sampler/jumps_among_sticks.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from options.stanfunctions
  #include declarations/scalar_data.stanpart
  #include declarations/sticks_data.stanpart
  #include declarations/weights_data.stanpart
  #include declarations/covariate_data.stanpart
  #include declarations/chain_data.stanpart
  #include declarations/collapsing_data.stanpart
  // With TUNING, the moves and the jumps of each sweep. They change only how fast the chain mixes.
  array[uses(options, TUNING()) * 2] int<lower=0> tuning;
}
transformed data {
  check_options(options,
                append_array(append_array(scalar_options(), weight_options()), {TUNING()}));
  #include declarations/scalar.stanpart
  #include declarations/sticks.stanpart
  #include declarations/weights.stanpart
  check_weights(options, grouped_by, J, K, sum(n_parts), pinned,
                size(unseen) > 0 && size(subject) > 0);
  is_interval[unseen] = rep_array(-1, size(unseen));
  int n_flags = size(which(is_interval)) > 0 ? N : 0;
  array[n_flags] int interval_flags = is_interval[1 : n_flags];
  
  int imputes = n_flags > 0 && is_rounded && n_kernels == 1
                && (kernel[1] == NORMAL() || kernel[1] == LOGNORMAL());
  if (imputes && slot[1, 1] > 0) {
    // A slice step for the mean would leave the imputed values stale for sigma's step.
    imputes = slot_prior[1, KIND()] == NORMAL_PRIOR() && is_inf(slot_prior[1, LOW()])
              && is_inf(slot_prior[1, HIGH()]);
  }
  for (flag in interval_flags) {
    imputes = imputes && (flag == 0 || flag == CELL());
  }
  matrix[N, 2] cells = append_col(stats[1,  : , 3],
                                  imputes ? intervals[1,  : , 5] : zeros_vector(N));
  array[N] int by_value = sort_indices_asc(cells[ : , 1]);
  
  array[n_free] int is_shared = shared_slots(slot);
  array[n_free] int by_slices = rep_array(SLICE(), n_free);
  array[n_free] int rule = n_flags > 0 && !imputes ? by_slices
                           : update_rules(kernel, slot, slot_prior);
  int swaps_kernels = uses(options, KERNEL_LIST()) && Q == 0;
  array[K] int swap_class = swap_classes(kernel, slot, is_shared, fixed, pinned);
  array[P] int is_own;
  for (j in 1 : P) {
    is_own[j] = slot[1, j] > 0 && !is_shared[slot[1, j]];
  }
  int n_moments = n_free_moments(kernel[1], is_own);
  real usual_size = size(row_size) > 0 ? mean(row_size) : 1;
  
  // Moves reshape large or overlapping clusters, and jumps add and remove them. On few rows both cost
  // more than they give.
  real root_n = sum(fmax(unit_count, 0)) < 250 ? 0 : sqrt(sum(fmax(unit_count, 0)));
  int n_moves = size(tuning) > 0 ? tuning[1] : to_int(fmin(root_n / 2.5, 40));
  int n_jumps = size(tuning) > 0 ? tuning[2] : to_int(fmin(root_n / 2, 500));
  // Which of the moves with the labels summed out serve this model.
  int can_move = n_moves > 0 && n_kernels == 1 && size(label) + Q == 0 && n_free > 0;
  int moves_pairs = can_move && J == 0;
  int moves_parts = can_move && J > 0 && grouped_by != HIERARCHICAL_DP() && part_size > 1
                    && size(subject) + size(unseen) == 0;
  int is_one_process = K > 1 && rows(stick_shapes) + J + Q == 0 && !random_k;
  int moves_tail = n_moves > 1 && is_one_process;
  int is_conjugate = n_kernels == 1 && size(subject) + size(label) == 0
                     && has_evidence(slot[1], is_shared, rule, slot_prior);
  int jumps = n_jumps > 0 && is_one_process && is_conjugate && rule[slot[1, 1]] == NORMAL_MEAN();
  int regroups = grouped_by == NESTED_DP() && is_conjugate;
  #include declarations/collapsing.stanpart
  int collapses = may_collapse && is_conjugate && !imputes && !jumps;
  matrix[4, n_copies] points = stats[1, copy_row]';
}
parameters {
  vector[n_free] raw;
  vector[has_hierarchy] log_precision_rate;
  #include declarations/weights_start.stanpart
}
generated quantities {
  #include declarations/weights_results.stanpart
  array[n_draws] matrix[K, P] theta;
  vector[n_draws * has_hierarchy] precision_rate;
  {
    #include declarations/weights_state.stanpart
    matrix[K, P] atoms = fill_theta(raw, slot, slot_prior, fixed);
    real rate = exp(sum(log_precision_rate));
    for (sweep in 1 : n_warmup + n_draws * thin) {
      // The log-likelihood of each unit under the components that its group can join.
      int n_columns = J > 0 ? n_group_columns : active;
      array[max(J, 1), n_columns] int components;
      matrix[U, n_columns] terms;
      if (J == 0) {
        components[1] = components_of(grouped_by, 1, active);
        terms = all_terms(kernel, stats, centre, intervals, interval_flags, subject, row_count,
                          label, atoms[1 : active], log_weight[1 : active]);
      }
      for (j in 1 : J) {
        int first = row_start[j];
        int last = row_start[j + 1] - 1;
        int low = unit_start[j];
        int high = unit_start[j + 1] - 1;
        int tries = tries_parts_rng(grouped_by, has_free_parts(sweep, n_warmup, thin),
                                    last - first + 1);
        array[tries ? K : n_columns] int own = tries ? linspaced_int_array(K, 1, K)
                                               : components_of(grouped_by, chosen[j], n_columns);
        int last_flag = n_flags > 0 ? last : first - 1;
        matrix[last - first + 1, size(own)] by_row = row_terms(kernel, {
                                                               stats[1, first : last]}, centre,
                                                               {intervals[1, first : last_flag]},
                                                               interval_flags[first : last_flag],
                                                               atoms[own], log_weight[own]);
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
      
      // Moves with the labels summed out.
      if (moves_pairs && active > 1) {
        matrix[active, P] moved = atoms[1 : active];
        vector[active] share = exp(log_weight[1 : active]);
        matrix[active - 1, 4] in_use = sticks[K - active + 1 : K - 1];
        (moved, share, odds) = pair_moves_rng(n_moves, n_moments, swaps == NEIGHBOUR_SWAPS(),
                                              moved, share, odds, shift, in_use, concentration,
                                              kernel_prior, rate, usual_size, kernel, centre,
                                              stats, intervals, interval_flags, subject, row_count,
                                              unit_count, unseen);
        atoms[1 : active] = moved;
        log_weight[1 : active] = log(share);
      }
      if (moves_tail) {
        matrix[K, 1] factor;
        matrix[K, 1] share = to_matrix(exp(log_weight));
        (factor, concentration) = tail_moves_rng(n_moves %/% 2, share, odds, unit_start, chosen,
                                                 concentration, concentration_prior, unit_count,
                                                 unseen);
        log_weight += log(factor[ : , 1]);
        odds = diag_post_multiply(odds, factor[ : , 1]);
      }
      if (moves_parts) {
        // Under NESTED_DP each part is an ordinary mixture for the rows of its groups. So is the
        // common part of COMMON_PLUS_GROUP, for a share of every row.
        int is_nested = grouped_by == NESTED_DP();
        real share = is_nested ? 1 : group_value;
        array[U] int part_of = is_nested ? chosen[group] : ones_int_array(U);
        for (part in 1 : (is_nested ? active %/% part_size : 1)) {
          array[size(where_equal(part_of, part))] int at = where_equal(part_of, part);
          array[part_size] int own = components_of(NESTED_DP(), part, part_size);
          int n_own = to_int(n_moves * sqrt(size(at) / (U + 0.1)));
          if (n_own > 0) {
            (atoms[own], stick_weight[own], odds[at]) = part_moves_rng(n_own, n_moments, own, at,
                                                                    share, atoms, stick_weight,
                                                                    odds, shift, concentration,
                                                                    kernel_prior, rate, usual_size,
                                                                    kernel, centre, stats,
                                                                    intervals, interval_flags,
                                                                    unit_count);
            stick_weight[own] /= share;
          }
        }
        if (is_nested) {
          matrix[part_size, n_parts[1]] factor;
          (factor, concentration) = tail_moves_rng(n_moves %/% 2,
                                                   to_matrix(stick_weight, part_size, n_parts[1]),
                                                   odds, unit_start, chosen, concentration,
                                                   concentration_prior, unit_count, unseen);
          stick_weight .*= to_vector(factor);
          odds .*= factor[ : , part_of]';
        }
      }
      
      // The labels.
      for (u in unseen) {
        copies[u] = unseen_rng(unit_count[u], sum(odds[u]));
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
        total_log_lik[draw] = odds_log_lik(odds, shift, unit_count, unseen);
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
        theta[draw] = atoms;
        if (has_hierarchy) {
          precision_rate[draw] = rate;
        }
      }
      
      // Parameters with rows come first. The others are summed out while the precision rate, the
      // labels and the number of components move, and are then drawn from their prior.
      array[max(J, 1)] matrix[4, n_columns] group_sums = sums_by_group(stats[1], taken,
                                                                    (row_start, components),
                                                                    group_taken);
      if (imputes) {
        for (j in 1 : max(J, 1)) {
          int last = row_start[j + 1] - 1;
          group_sums[j] = unrounded_sums_rng(cells[row_start[j] : last],
                            taken[row_start[j] : last], atoms[components[j]], centre[1]);
        }
      }
      matrix[4, K] sums = sums_by_component(group_sums, components, K);
      for (k in 2 : (n_kernels > 1 ? active : 1)) {
        sums[ : , k] = (taken[ : , k]' * stats[kernel_of(k, n_kernels)])';
      }
      // Imputed values hold back a component that is narrower than a cell, and slice steps do not.
      int slices = imputes && sweep % 16 == 0;
      atoms = update_theta_rng(1, atoms, active, slot, slot_prior, slices ? by_slices : rule,
                               is_shared, rate, sums, taken, (row_start, components), kernel,
                               centre, stats, intervals, interval_flags);
      if (has_hierarchy) {
        rate = precision_rate_rng(rate, rate_prior, kernel_prior, slot_source, slot, is_shared,
                 atoms, sizes);
      }
      int is_collapsed = collapses && sweep % collapsed[1] == 0;
      if (is_collapsed || (regroups && !slices)) {
        vector[P == 2 ? 7 : 3] atom_prior = evidence_prior(rule[slot[1, 1]], slot_prior[slot[1]],
                                                           rate, centre[1]);
        // Sums of squares cannot resolve components that are very much narrower than the data.
        int can_sum_out = P == 1 || atom_prior[B()] > 1e-10 * square(atom_prior[MU_SD()]);
        if (can_sum_out && is_collapsed) {
          array[n_copies] int copy_label = label_of_copies_rng(unit_taken, copies,
                                             (unit_start, components));
          vector[n_copies] alone = P == 2
                                   ? rep_vector(log_evidence(points[ : , 1], atom_prior), n_copies)
                                   : log_evidences(points, atom_prior);
          (copy_label, atoms, group_taken) = collapsed_parts_rng(collapsed[2 : 3], copy_label,
                                               atoms, points, known, alone, copy_group, J,
                                               part_size, sticks, concentration, log_k_prior,
                                               atom_prior);
          sizes = group_taken' * ones_vector(max(J, 1));
        } else if (can_sum_out) {
          (chosen, atoms, group_taken) = regroup_rng(2, chosen, stands_for, atoms, group_sums, 2,
                                                     group_value, concentration, atom_prior);
        }
      }
      
      // The weights, and the empty components.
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
      atoms = atoms[source];
      sums[2] = sizes';
      atoms = update_theta_rng(0, atoms, active, slot, slot_prior, rule, is_shared, rate, sums,
                               taken, (row_start, components), kernel, centre, stats, intervals,
                               interval_flags);
      if (swaps_kernels) {
        source = swap_pairs_rng(sizes, sticks, concentration, swap_class,
                                log_prior_by_place(atoms, swap_class, slot, slot_prior, rate));
        atoms = atoms[source];
        sizes = sizes[source];
      }
      if (jumps && learn_alpha) {
        // Jumps move the number of clusters further in a sweep than one step moves alpha.
        for (step in 0 : n_jumps %/% 200) {
          concentration = alpha_rng(concentration, concentration_prior, sizes, sticks);
        }
      }
      if (Q + J == 0) {
        (log_weight, concentration) = update_sticks_rng(sweep, sizes, active, sticks,
                                        concentration, concentration_prior);
      }
      if (jumps) {
        vector[7] atom_prior = evidence_prior(NORMAL_MEAN(), slot_prior[slot[1]], rate, centre[1]);
        (atoms, log_weight) = jumps_among_sticks_rng(n_jumps, atoms, log_weight, taken, source,
                                cells, by_value, concentration, atom_prior);
      }
    }
  }
}

