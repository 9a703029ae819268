// A blocked Gibbs sampler for finite and stick-breaking mixtures of scalar kernels.
//
//   z[i]        ~ categorical(weight),  y[i] ~ f(theta[z[i]])
//   weight[k]   = V[k] prod_{j < k} (1 - V[j]), V[k] ~ beta(1, alpha), V[K] = 1
//   alpha       ~ alpha_prior, or fixed
//   theta[k, j] ~ prior[j]
//
// This is the model of dp_mixture.stan, and takes its data. STICK_SHAPES gives other sticks,
// among them Dirichlet weights. With RANDOM_K the number of components has a prior, and the
// weights are Dirichlet(alpha). Conjugate parameters are drawn exactly and others by slice steps.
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
  #include functions/parameter_updates.stanfunctions
  #include functions/label_swaps.stanfunctions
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
  
  vector[3] alpha_prior; // [kind, a, b]; [0, a, 0] fixes alpha at a
  // With STICK_SHAPES, V[k] ~ beta(a0 + a1 * alpha, b0 + b1 * alpha): a row [a0, a1, b0, b1].
  matrix[uses(options, STICK_SHAPES()) * (K - 1), 4] stick_shapes;
  // With RANDOM_K, the prior probability of 1 to K components.
  vector<lower=0>[uses(options, RANDOM_K()) * K] k_prior;
  
  int<lower=0> n_warmup; // sweeps before the first draw
  int<lower=1> n_draws;
  int<lower=1> thin; // sweeps per draw
  int<lower=0> n_moves; // Metropolis moves per sweep, for large or overlapping clusters
  
  #include blocks/optional_data.stanpart
}
transformed data {
  #include blocks/prepare_kernels.stanpart
  #include blocks/prepare_rows.stanpart
  int random_k = rows(k_prior) > 0;
  vector[rows(k_prior)] log_k_prior = log(k_prior);
  matrix[K - 1, 4] shapes = rows(stick_shapes) > 0 ? stick_shapes : dirichlet_process_sticks(K);
  if (random_k) {
    // Its last k - 1 rows are the sticks of k components.
    shapes = dirichlet_sticks(rep_vector(1, K));
  }
  int learn_alpha = alpha_prior[1] != FIXED();
  vector[5] learned_alpha_prior = positive_prior(alpha_prior, alpha_bounds);
  
  // A negative count truncates the mixture. The rows that fell outside are drawn in each sweep.
  array[U] int is_unseen;
  for (u in 1 : U) {
    is_unseen[u] = unit_count[u] < 0;
    if (unit_count[u] != floor(unit_count[u]) || (is_unseen[u] && size(subject) > 0)) {
      fatal_error("the Gibbs sampler needs whole counts, and cannot truncate subjects");
    }
    if (is_unseen[u]) {
      is_interval[u] = -1;
    }
  }
  array[sum(is_unseen)] int unseen = which(is_unseen);
  row_vector[U] is_seen = 1 - to_row_vector(is_unseen);
  array[size(which(is_interval)) > 0 ? N : 0] int interval_flags = is_interval[1 : size
                                                                    (which
                                                                    (is_interval)) > 0 ? N : 0];
  
  array[K] int pinned = rep_array(0, K);
  for (known in label) {
    if (known > 0) {
      pinned[known] = 1;
    }
  }
  if (random_k && (n_kernels > 1 || sum(pinned) > 0)) {
    fatal_error("RANDOM_K takes one kernel and no labels");
  }
  int neighbour_swaps = n_kernels == 1 && K > 2 && is_pitman_yor(shapes);
  int exchangeable = n_kernels == 1
                     && max(
                            append_row(0,
                                       to_vector(
                                                 abs(
                                                     shapes
                                                     - dirichlet_sticks
                                                     (rep_vector(K > 1 ? shapes[1, 2] : 0, K))))))
                        < 1e-9;
  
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
        if (size(interval_flags) > 0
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
  int moves_pairs = n_moves > 0 && n_kernels == 1 && size(label) == 0 && n_free > 0;
  int moves_tail = n_moves > 1 && K > 1 && rows(stick_shapes) == 0 && !random_k;
  real usual_size = size(row_size) > 0 ? mean(row_size) : 1;
  array[n_kernels] matrix[4, N] stats_by_column;
  for (b in 1 : n_kernels) {
    stats_by_column[b] = stats[b]';
  }
}
parameters {
  vector[n_free] raw;
  vector[has_hierarchy] log_precision_rate;
  vector[learn_alpha] raw_alpha;
  vector[K] start_log_weight;
}
generated quantities {
  matrix[n_draws, K] weight = rep_matrix(0, n_draws, K);
  array[n_draws] matrix[K, P] theta;
  vector[n_draws * learn_alpha] alpha;
  vector[n_draws * has_hierarchy] precision_rate;
  array[n_draws * random_k] int n_components;
  array[n_draws] int n_clusters;
  vector[n_draws] total_log_lik;
  {
    matrix[K, P] atoms = fill_theta(raw, slot, slot_prior, fixed);
    vector[K] log_weight = log_softmax(start_log_weight);
    real log_rate = sum(log_precision_rate);
    real free_alpha = sum(raw_alpha);
    real concentration = learn_alpha ? constrain(free_alpha, learned_alpha_prior) : alpha_prior[2];
    int active = K;
    array[U] int copies = to_int(to_array_1d(unit_count));
    for (sweep in 1 : n_warmup + n_draws * thin) {
      matrix[active - 1, 4] sticks = shapes[K - active + 1 : K - 1];
      matrix[U, active] terms = all_terms(kernel, stats, centre, intervals, interval_flags,
                                          subject, row_count, label, atoms[1 : active],
                                          log_weight[1 : active]);
      matrix[U, active] odds = exp(terms);
      int shifts = needs_shift(odds, unseen);
      vector[U * shifts] shift;
      if (shifts) {
        shift = sum_out_label(terms) .* is_seen';
        odds = scaled_odds(terms, shift);
      }
      if (moves_pairs && active > 1) {
        vector[active] moved_weight;
        (atoms[1 : active], moved_weight, odds) = pair_moves_rng(n_moves, n_moments,
                                                                 neighbour_swaps,
                                                                 atoms[1 : active],
                                                                 exp(log_weight[1 : active]), odds,
                                                                 shift, sticks, concentration,
                                                                 kernel_prior, exp
                                                                 (log_rate), usual_size, kernel,
                                                                 centre, stats, intervals,
                                                                 interval_flags, subject,
                                                                 row_count, unit_count, unseen);
        log_weight[1 : active] = log(moved_weight);
      }
      if (moves_tail) {
        vector[K] factor;
        (factor, free_alpha) = tail_moves_rng(n_moves %/% 2, exp(log_weight), odds, free_alpha,
                                              learned_alpha_prior, unit_count, unseen);
        concentration = learn_alpha ? constrain(free_alpha, learned_alpha_prior) : concentration;
        log_weight += log(factor);
        odds = diag_post_multiply(odds, factor);
      }
      for (u in unseen) {
        copies[u] = unseen_rng(unit_count[u], sum(odds[u]));
      }
      matrix[U, active] unit_taken = allocate_rng(odds, copies);
      vector[active] n = (rep_row_vector(1, U) * unit_taken)';
      int occupied = count_positive(n);
      
      if (sweep > n_warmup && (sweep - n_warmup) % thin == 0) {
        int draw = (sweep - n_warmup) %/% thin;
        weight[draw, 1 : active] = exp(log_weight[1 : active])';
        theta[draw] = atoms;
        n_clusters[draw] = count_positive((is_seen * unit_taken)');
        total_log_lik[draw] = scaled_log_lik(odds * rep_vector(1, active), unit_count, unseen)
                              + (shifts ? dot_product(unit_count, shift) : 0);
        if (learn_alpha) {
          alpha[draw] = concentration;
        }
        if (has_hierarchy) {
          precision_rate[draw] = exp(log_rate);
        }
        if (random_k) {
          n_components[draw] = active;
        }
      }
      
      // Parameters with rows come first. The others are summed out while the precision rate, the
      // labels and the number of components move, and are then drawn from their prior.
      matrix[N, active] taken = size(subject) > 0
                                ? diag_pre_multiply(row_count, unit_taken[subject]) : unit_taken;
      matrix[4, K] sums = rep_matrix(0, 4, K);
      for (k in 1 : active) {
        if (n[k] > 0) {
          sums[ : , k] = stats_by_column[kernel_of(k, n_kernels)] * taken[ : , k];
        }
      }
      atoms = update_theta_rng(1, atoms, active, slot, slot_prior, rule, is_shared, exp
                               (log_rate), sums, taken, kernel, centre, stats, intervals,
                               interval_flags);
      if (has_hierarchy) {
        array[n_kernels * P] int members = rep_array(0, n_kernels * P);
        real total_precision = 0;
        for (s in hierarchical_slots) {
          if (is_shared[s] || sums[2, slot_owner[s]] > 0) {
            members[slot_source[s]] += 1;
            total_precision += inv_square(atoms[slot_owner[s], slot_column[s]]);
          }
        }
        log_rate = log_precision_rate_rng(log_rate, rate_prior, kernel_prior, members,
                     total_precision);
      }
      
      vector[K] sizes = append_row(n, rep_vector(0, K - active));
      if (random_k) {
        array[K] int source = sort_indices_desc(sizes);
        atoms = atoms[source];
        sizes = sizes[source];
        sums = sums[ : , source];
        active = n_components_rng(occupied, sum(n), concentration, log_k_prior);
      }
      atoms = update_theta_rng(0, atoms, active, slot, slot_prior, rule, is_shared, exp
                               (log_rate), sums, taken, kernel, centre, stats, intervals,
                               interval_flags);
      if (!exchangeable) {
        array[K] int source = neighbour_swaps
                              ? swap_neighbours_rng(sizes, shapes, concentration, pinned)
                              : swap_pairs_rng(sizes, shapes, concentration, swap_class, atoms,
                                               slot, slot_prior, exp(log_rate));
        atoms = atoms[source];
        sizes = sizes[source];
      }
      
      // Its step is dear, and every other sweep is enough for alpha to keep up with the labels.
      if (learn_alpha && sweep % 2) {
        free_alpha = raw_alpha_rng(free_alpha, learned_alpha_prior, sizes[1 : active],
                                   shapes[K - active + 1 : K - 1], occupied);
        concentration = constrain(free_alpha, learned_alpha_prior);
      }
      log_weight[1 : active] = log_weights_rng(sizes[1 : active], shapes[
                                               K - active + 1 : K - 1], concentration);
    }
  }
}

