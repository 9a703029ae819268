// A blocked Gibbs sampler for finite and stick-breaking mixtures of scalar kernels.
//
//   z[i]        ~ categorical(weight),  y[i] ~ f(theta[z[i]])
//   weight[k]   = V[k] prod_{j < k} (1 - V[j]), V[k] ~ beta(1, alpha), V[K] = 1
//   alpha       ~ alpha_prior, or fixed
//   theta[k, j] ~ prior[j]
//
// This is the model of dp_mixture.stan, and takes its data. STICK_SHAPES gives other sticks,
// among them Dirichlet weights. With RANDOM_K the number of components has a prior, and the
// weights are Dirichlet(alpha). With GROUPS they differ between groups of rows. Conjugate
// parameters are drawn exactly and others by slice steps. Normal values that are known only to
// lie in cells are drawn within them, which keeps those parameters conjugate.
//
// The chain is a loop in `generated quantities` that starts from the initial values of
// `parameters`, so one iteration of fixed_param holds all its draws.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/gibbs_mixture
//   DIR/gibbs_mixture sample algorithm=fixed_param num_samples=1 \
//     data file=DIR/data/gibbs_mixture.json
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
  #include functions/stick_updates.stanfunctions
  #include functions/allocation.stanfunctions
  #include functions/moments.stanfunctions
  #include functions/pair_moves.stanfunctions
  #include functions/tail_moves.stanfunctions
  #include functions/packing.stanfunctions
  #include functions/parameter_updates.stanfunctions
  #include functions/label_swaps.stanfunctions
  #include functions/groups.stanfunctions
  #include functions/scalar_evidence.stanfunctions
  #include functions/regrouping.stanfunctions
  #include functions/truncated_normal.stanfunctions
  #include functions/normal_cells.stanfunctions
  #include functions/jump_proposals.stanfunctions
  #include functions/jump_moves.stanfunctions
  #include functions/jumps_among_sticks.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // codes from functions/options.stanfunctions
  
  int<lower=0> N;
  vector[N] y;
  
  int<lower=1> K; // the number of components, or the most that there may be
  // One family for all components, or with KERNEL_LIST one for each.
  array[uses(options, KERNEL_LIST()) ? K : 1] int<lower=NORMAL(), upper=UNIFORM()> family;
  // [kind, a, b] for each parameter of each family, in the units of y.
  array[size(family), n_parameters(family)] vector[3] prior;
  
  #include blocks/gibbs_data.stanpart
  int<lower=0> n_moves; // Metropolis moves per sweep, for large or overlapping clusters
  int<lower=0> n_jumps; // moves per sweep that add and remove a Dirichlet process's normal clusters
  
  #include blocks/optional_data.stanpart
  #include blocks/groups_data.stanpart
}
transformed data {
  check_options(options,
                {COUNTS(), LABELS(), SUBJECTS(), SIZES(), KERNEL_LIST
                 (), SHARED(), BOUNDS(), HIERARCHY(), INTERVALS(), ROUNDED
                 (), ERRORS(), ALPHA_BOUNDS(), STICK_SHAPES(), RANDOM_K
                 (), GROUPS(), MERGED_GROUPS()});
  #include blocks/prepare_kernels.stanpart
  #include blocks/prepare_rows.stanpart
  #include blocks/gibbs_prepare.stanpart
  if (size(unseen) > 0 && size(subject) > 0) {
    fatal_error("the Gibbs sampler cannot truncate subjects");
  }
  is_interval[unseen] = rep_array(-1, size(unseen));
  int n_flags = size(which(is_interval)) > 0 ? N : 0;
  array[n_flags] int interval_flags = is_interval[1 : n_flags];
  
  int imputes = n_flags > 0 && uses(options, ROUNDED()) && n_kernels == 1
                && (kernel[1] == NORMAL() || kernel[1] == LOGNORMAL());
  if (imputes && slot[1, 1] > 0) {
    // A slice step for the mean would leave the imputed values stale for sigma's step.
    imputes = slot_prior[1, 1] == NORMAL_PRIOR() && is_inf(slot_prior[1, 4])
              && is_inf(slot_prior[1, 5]);
  }
  for (flag in interval_flags) {
    imputes = imputes && (flag == 0 || flag == CELL());
  }
  matrix[N, 2] cells = append_col(stats[1,  : , 3],
                                  imputes ? intervals[1,  : , 5] : zeros_vector(N));
  
  array[n_free] int slot_column;
  array[n_free] int slot_owner = rep_array(0, n_free);
  array[n_free] int is_shared = rep_array(0, n_free);
  array[n_free] int rule;
  for (k in 1 : K) {
    for (j in 1 : P) {
      int s = slot[k, j];
      if (s > 0) {
        is_shared[s] = slot_owner[s] > 0;
        slot_column[s] = j;
        if (slot_owner[s] == 0) {
          slot_owner[s] = k;
          rule[s] = update_rule(kernel[kernel_of(k, n_kernels)], j, slot_prior[s, 1]);
        }
        if ((n_flags > 0 && !imputes)
            || kernel[kernel_of(k, n_kernels)] != kernel[kernel_of(slot_owner[s], n_kernels)]) {
          rule[s] = SLICE();
        }
      }
    }
  }
  array[n_free] int is_hierarchical;
  for (s in 1 : n_free) {
    is_hierarchical[s] = slot_prior[s, 1] == HIERARCHICAL_PRIOR();
  }
  array[sum(is_hierarchical)] int hierarchical_slots = which(is_hierarchical);
  array[K] int swap_class = swap_classes(kernel, slot, is_shared, fixed, pinned);
  array[P] int is_own;
  for (j in 1 : P) {
    is_own[j] = slot[1, j] > 0 && !is_shared[slot[1, j]];
  }
  int n_moments = n_free_moments(kernel[1], is_own);
  int moves_pairs = n_moves > 0 && n_kernels == 1 && size(label) + size(group) == 0 && n_free > 0;
  int is_one_process = K > 1 && rows(stick_shapes) + size(group) == 0 && !random_k;
  int moves_tail = n_moves > 1 && is_one_process;
  int is_conjugate = n_kernels == 1 && has_evidence(slot[1], is_shared, rule, slot_prior);
  int jumps = n_jumps > 0 && is_one_process && is_conjugate && rule[slot[1, 1]] == NORMAL_MEAN()
              && size(subject) + size(label) == 0;
  array[N] int by_value = sort_indices_asc(cells[ : , 1]);
  array[n_free] int by_slices = rep_array(SLICE(), n_free);
  real usual_size = size(row_size) > 0 ? mean(row_size) : 1;
  #include blocks/groups_prepare.stanpart
  int moves_parts = J > 0 && grouped_by != HIERARCHICAL_DP() && n_moves > 0 && n_free > 0
                    && part_size > 1;
  int regroups = grouped_by == NESTED_DP() && is_conjugate;
}
parameters {
  vector[n_free] raw;
  vector[has_hierarchy] log_precision_rate;
  vector[learn_alpha] raw_alpha;
  vector[K] start_log_weight;
  #include blocks/groups_parameters.stanpart
}
generated quantities {
  #include blocks/gibbs_results.stanpart
  #include blocks/groups_results.stanpart
  array[n_draws] matrix[K, P] theta;
  vector[n_draws * has_hierarchy] precision_rate;
  {
    #include blocks/gibbs_start.stanpart
    #include blocks/groups_start.stanpart
    matrix[K, P] atoms = fill_theta(raw, slot, slot_prior, fixed);
    real rate = exp(sum(log_precision_rate));
    for (sweep in 1 : n_warmup + n_draws * thin) {
      matrix[U, J > 0 ? n_group_columns : active] terms;
      if (J == 0) {
        terms = all_terms(kernel, stats, centre, intervals, interval_flags, subject, row_count,
                          label, atoms[1 : active], log_weight[1 : active]);
      }
      for (j in 1 : J) {
        #include blocks/groups_terms_start.stanpart
        int last_flag = n_flags > 0 ? last : first - 1;
        group_terms = all_terms(kernel, {stats[1, first : last]}, centre,
                                {intervals[1, first : last_flag]},
                                interval_flags[first : last_flag], subject, row_count, label,
                                atoms[own], log_weight[1 : size(own)]);
        #include blocks/groups_terms_end.stanpart
      }
      #include blocks/gibbs_odds.stanpart
      if (moves_pairs && active > 1) {
        matrix[active, P] moved = atoms[1 : active];
        vector[active] share = exp(log_weight[1 : active]);
        matrix[active - 1, 4] sticks = shapes[K - active + 1 : K - 1];
        (moved, share, odds) = pair_moves_rng(n_moves, n_moments, neighbour_swaps, moved, share,
                                              odds, shift, sticks, concentration, kernel_prior,
                                              rate, usual_size, kernel, centre, stats, intervals,
                                              interval_flags, subject, row_count, unit_count,
                                              unseen);
        atoms[1 : active] = moved;
        log_weight[1 : active] = log(share);
      }
      if (moves_tail) {
        matrix[K, 1] factor;
        (factor, free_alpha) = tail_moves_rng(n_moves %/% 2, to_matrix
                                              (exp(log_weight)), odds, {
                                              1, U + 1}, {1}, free_alpha, learned_alpha_prior,
                                              unit_count, unseen);
        concentration = learn_alpha ? constrain(free_alpha, learned_alpha_prior) : concentration;
        log_weight += log(factor[ : , 1]);
        odds = diag_post_multiply(odds, factor[ : , 1]);
      }
      #include blocks/groups_odds.stanpart
      #include blocks/groups_moves.stanpart
      #include blocks/gibbs_allocate.stanpart
      #include blocks/groups_count.stanpart
      if (draw) {
        theta[draw] = atoms;
        if (has_hierarchy) {
          precision_rate[draw] = rate;
        }
      }
      
      // Parameters with rows come first. The others are summed out while the precision rate, the
      // labels and the number of components move, and are then drawn from their prior.
      matrix[N, cols(odds)] taken = size(subject) > 0
                                    ? diag_pre_multiply(row_count, unit_taken[subject])
                                    : unit_taken;
      array[J] matrix[4, n_group_columns] group_sums = sums_by_group(stats[1], taken, group_start);
      for (j in 1 : J * imputes) {
        int last = group_start[j + 1] - 1;
        group_sums[j] = unrounded_sums_rng(cells[group_start[j] : last],
                          taken[group_start[j] : last], atoms[components[j]], centre[1]);
      }
      matrix[4, K] sums = J > 0 ? sums_by_component(group_sums, components, K)
                          : rep_matrix(0, 4, K);
      if (J == 0 && imputes) {
        sums[ : , 1 : active] = unrounded_sums_rng(cells, taken, atoms, centre[1]);
      }
      for (k in 1 : active * (J == 0 && !imputes)) {
        if (sizes[k] > 0) {
          sums[ : , k] = (taken[ : , k]' * stats[kernel_of(k, n_kernels)])';
        }
      }
      // Imputed values hold back a component that is narrower than a cell, and slice steps do not.
      int slices = imputes && sweep % 16 == 0;
      atoms = update_theta_rng(1, atoms, active, slot, slot_prior, slices ? by_slices : rule,
                               is_shared, rate, sums, taken, (group_start, components), kernel,
                               centre, stats, intervals, interval_flags);
      if (has_hierarchy) {
        array[n_kernels * P] int members = rep_array(0, n_kernels * P);
        real precision = 0;
        for (s in hierarchical_slots) {
          if (is_shared[s] || sizes[slot_owner[s]] > 0) {
            members[slot_source[s]] += 1;
            precision += inv_square(atoms[slot_owner[s], slot_column[s]]);
          }
        }
        rate = exp(log_precision_rate_rng(log(rate), rate_prior, kernel_prior, members, precision));
      }
      if (regroups && !slices) {
        vector[P == 2 ? 7 : 3] atom_prior = evidence_prior(rule[slot[1, 1]], slot_prior[slot[1]],
                                                           rate, centre[1]);
        // Sums of squares cannot resolve components that are very much narrower than the data.
        if (P == 1 || atom_prior[3] > 1e-10 * square(atom_prior[6])) {
          (chosen, atoms, group_taken) = regroup_rng(2, chosen, stands_for, atoms, group_sums, 2,
                                                     group_value, concentration, atom_prior);
        }
      }
      array[K] int old_label;
      if (J > 0) {
        #include blocks/groups_weights.stanpart
        atoms = atoms[moved];
        sums[2] = sizes';
      } else {
        #include blocks/gibbs_labels.stanpart
        atoms = atoms[source];
        sums = sums[ : , source];
        old_label = source;
      }
      atoms = update_theta_rng(0, atoms, active, slot, slot_prior, rule, is_shared, rate, sums,
                               taken, (group_start, components), kernel, centre, stats, intervals,
                               interval_flags);
      if (n_kernels > 1) {
        matrix[K, K] fit = log_prior_by_place(atoms, swap_class, slot, slot_prior, rate);
        array[K] int source = swap_pairs_rng(sizes, shapes, concentration, swap_class, fit);
        atoms = atoms[source];
        sizes = sizes[source];
      }
      // Jumps move the number of clusters further in a sweep than one step moves alpha.
      for (step in 1 : learn_alpha * jumps * (1 + n_jumps %/% 200)) {
        free_alpha = raw_alpha_rng(free_alpha, learned_alpha_prior, sizes, shapes, occupied);
        concentration = constrain(free_alpha, learned_alpha_prior);
      }
      if (J == 0) {
        #include blocks/gibbs_weights.stanpart
      }
      if (jumps) {
        vector[7] atom_prior = evidence_prior(NORMAL_MEAN(), slot_prior[slot[1]], rate, centre[1]);
        (atoms, log_weight) = jumps_among_sticks_rng(n_jumps, atoms, log_weight, taken, old_label,
                                cells, by_value, concentration, atom_prior);
      }
    }
  }
}

