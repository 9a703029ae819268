// A Gibbs sampler for latent stick-breaking: a Gaussian field picks each site's component.
//
//   y[i]      ~ normal(mu[k], sigma[k]), where k is the component of site[i]
//   site s    has component k if sum(weight[1 : k - 1]) < Phi(field[s]) <= sum(weight[1 : k])
//   field     ~ multi_normal(0, C), C[s, t] = exp(-norm2((coords[s] - coords[t]) ./ field_range))
//   weight[k] = V[k] prod_{j < k} (1 - V[j]), V[k] ~ beta(1, alpha), V[K] = 1
//   mu[k]     ~ normal(mu_prior[1], mu_prior[2]), cut off below mu[k - 1]
//
// It mixes best when the sites that differ most from their neighbours come first.
// The chain is a loop in `generated quantities`, as in gibbs_mixture.stan.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/latent_sticks_gibbs
//   DIR/latent_sticks_gibbs sample algorithm=fixed_param num_samples=1 \
//     data file=DIR/data/latent_sticks_gibbs.json
functions {
  #include options.stanfunctions
  #include math/arrays.stanfunctions
  #include math/tails.stanfunctions
  #include math/priors.stanfunctions
  #include math/random.stanfunctions
  #include math/layout.stanfunctions
  #include observations/units.stanfunctions
  #include kernels/scalar/families.stanfunctions
  #include kernels/scalar/parameters.stanfunctions
  #include kernels/scalar/intervals.stanfunctions
  #include kernels/scalar/likelihood.stanfunctions
  #include observations/packing.stanfunctions
  #include kernels/scalar/updates.stanfunctions
  #include weights/field.stanfunctions
  #include weights/ordered_sticks.stanfunctions
}
data {
  int<lower=1> S;
  int<lower=1> D;
  matrix[S, D] coords; // of distinct sites
  int<lower=0> N;
  vector[N] y;
  vector<lower=0>[N] count;
  array[N] int<lower=1, upper=S> site;
  
  int<lower=2> K;
  vector[2] mu_prior; // mean and sd
  // These priors are [kind, a, b, lower, upper]; [0, a, 0, 0, 0] fixes the value at a.
  vector[5] sigma_prior;
  vector[5] alpha_prior;
  array[D] vector[5] range_prior;
  int<lower=0, upper=1> shares_sigma;
  vector<lower=0>[2 * (sigma_prior[KIND()] == HIERARCHICAL_PRIOR())] rate_prior;
  
  #include declarations/chain_data.stanpart
}
transformed data {
  real unit = mu_prior[2];
  matrix[S, 3] site_sums = rep_matrix(0, S, 3);
  for (i in 1 : N) {
    real x = (y[i] - mu_prior[1]) / unit;
    site_sums[site[i]] += count[i] * [1, x, square(x)];
  }
  array[D] matrix[S, S] squared_gaps;
  for (d in 1 : D) {
    squared_gaps[d] = square(rep_matrix(coords[ : , d], S) - rep_matrix(coords[ : , d]', S));
  }
  int has_hierarchy = rows(rate_prior) > 0;
}
parameters {
  ordered[K - 1] start_edge;
  ordered[K] start_mu; // standardised by mu_prior, as start_sigma is
  vector<lower=0>[K] start_sigma;
  vector[S] start_field;
  vector[D] raw_range;
  real raw_alpha;
  vector[has_hierarchy] log_precision_rate;
}
generated quantities {
  matrix[n_draws, K] weight;
  array[n_draws] matrix[K, 2] theta;
  vector[n_draws] alpha;
  vector[n_draws * has_hierarchy] precision_rate;
  matrix[n_draws, D] field_range;
  matrix[n_draws, S] field;
  array[n_draws, S] int component;
  // The distribution of the field at each site, given the other sites.
  matrix[n_draws, S] left_out_mean;
  matrix[n_draws, S] left_out_sd;
  array[n_draws] int n_clusters;
  vector[n_draws] total_log_lik;
  {
    matrix[K, 3] atoms = append_col(append_row(negative_infinity(), start_edge),
                                    append_col(start_mu, start_sigma));
    if (sigma_prior[KIND()] == FIXED() || shares_sigma) {
      atoms[ : , 3] = rep_vector(
                                 sigma_prior[KIND()] == FIXED() ? sigma_prior[A()] / unit
                                 : atoms[1, 3], K);
    }
    vector[S] z = start_field;
    real rate = exp(sum(log_precision_rate));
    real free_alpha = raw_alpha;
    real concentration = constrain(free_alpha, alpha_prior);
    vector[D] free_range = raw_range;
    vector[D] ranges;
    for (d in 1 : D) {
      ranges[d] = constrain(free_range[d], range_prior[d]);
    }
    matrix[S, S] root = field_root(squared_gaps, ranges);
    matrix[S, S] precision;
    int is_stale = 1;
    array[S] int label;
    for (sweep in 1 : n_warmup + n_draws * thin) {
      if (is_stale) {
        precision = chol2inv(root');
        is_stale = 0;
      }
      int top;
      // These steps are cheap beside a Cholesky factor.
      for (pass in 1 : 3) {
        vector[K + 1] all_edges = edges_of(atoms, K);
        matrix[S, K] log_lik;
        for (k in 1 : K) {
          real scale = inv_square(atoms[k, 3]);
          log_lik[ : , k] = site_sums
                            * [-log(atoms[k, 3]) - 0.5 * scale * square(atoms[k, 2]),
                               scale * atoms[k, 2], -0.5 * scale]';
        }
        z = sweep_sites_rng(5, z, precision, all_edges, log_lik);
        if (pass == 1 && sweep > n_warmup && (sweep - n_warmup) % thin == 0) {
          // Reports a draw.
          int draw = (sweep - n_warmup) %/% thin;
          array[K] int is_held = rep_array(0, K);
          total_log_lik[draw] = -sum(count) * log(unit * sqrt(2 * pi()));
          for (s in 1 : S) {
            int k = slice_of(z[s], all_edges);
            component[draw, s] = k;
            is_held[k] = 1;
            total_log_lik[draw] += log_lik[s, k];
            left_out_mean[draw, s] = z[s] - dot_product(precision[ : , s], z) / precision[s, s];
            left_out_sd[draw, s] = inv_sqrt(precision[s, s]);
          }
          for (k in 1 : K) {
            weight[draw, k] = exp(-depth(all_edges[k])) - exp(-depth(all_edges[k + 1]));
            theta[draw, k] = [mu_prior[1] + unit * atoms[k, 2], unit * atoms[k, 3]];
          }
          n_clusters[draw] = sum(is_held);
          alpha[draw] = concentration;
          field_range[draw] = ranges';
          field[draw] = z';
          if (has_hierarchy) {
            precision_rate[draw] = rate;
          }
        }
        top = slice_of(max(z), all_edges);
        // Updates the first `top` components and alpha, given the field.
        for (move in 1 : 8) {
          real new_sigma = shares_sigma ? atoms[1, 3]
                           : sigma_rng(atoms[1, 3], 0, 0, sigma_prior, rate, unit);
          (atoms, top) = split_or_join_rng(atoms, top, new_sigma, concentration, z, site_sums);
        }
        for (move in 1 : 2) {
          atoms[ : , 1] = move_edges_rng(atoms, top, concentration, z, site_sums);
        }
        vector[top + 1] edges = edges_of(atoms, top);
        real all_squares = 0;
        for (k in 1 : top) {
          row_vector[3] sums = slice_sums(site_sums, z, edges[k], edges[k + 1]);
          atoms[k, 2] = ordered_mean_rng(atoms[k, 2], atoms[k, 3], sums,
                                         k > 1 ? atoms[k - 1, 2] : negative_infinity(),
                                         k < top ? atoms[k + 1, 2] : positive_infinity());
          real squares = squares_about(sums, atoms[k, 2]);
          all_squares += squares;
          if (!shares_sigma) {
            atoms[k, 3] = sigma_rng(atoms[k, 3], sums[1], squares, sigma_prior, rate, unit);
          }
        }
        if (shares_sigma) {
          real sigma = sigma_rng(atoms[1, 3], sum(count), all_squares, sigma_prior, rate, unit);
          atoms[ : , 3] = rep_vector(sigma, K);
        }
        if (has_hierarchy) {
          int members = shares_sigma ? 1 : top;
          rate = exp(
                     log_precision_rate_rng(log(rate), rate_prior, {sigma_prior}, {
                       members}, sum(inv_square(unit * atoms[1 : members, 3]))));
        }
        if (alpha_prior[KIND()] != FIXED()) {
          real proposal = free_alpha + 2 / sqrt(2.0 + top) * std_normal_rng();
          real proposed = constrain(proposal, alpha_prior);
          if (accept_rng(
                         log_prior(proposed, alpha_prior, 0)
                         - log_prior(concentration, alpha_prior, 0)
                         + log_stretch(proposal, alpha_prior)
                         - log_stretch(free_alpha, alpha_prior)
                         + (top - 1) * log(proposed / concentration)
                         - (proposed - concentration) * known_depth(edges, K, max(z)))) {
            free_alpha = proposal;
            concentration = proposed;
          }
        }
        if (pass == 3) {
          // Moves the edges, and then each range, together with the field: every site keeps its component
          // and its quantile. Given the field itself they could hardly move.
          for (s in 1 : S) {
            label[s] = slice_of(z[s], edges);
          }
          vector[S + 1] quantiles = convert_field(0, z, root, edges, label);
          real current = quantiles[S + 1] + log_edge_prior(edges, K, max(z), concentration);
          int n_edge_moves = top > 1 ? 12 : 0;
          for (move in 1 : (n_edge_moves + D) * !is_inf(current)) {
            int d = move - n_edge_moves;
            vector[top + 1] new_edges = edges;
            vector[D] new_ranges = ranges;
            matrix[S * (d > 0), S * (d > 0)] new_root;
            real step = exp(uniform_rng(-1.5, 0)) * std_normal_rng();
            real log_ratio = 0;
            if (d > 0) {
              if (range_prior[d, KIND()] == FIXED()) {
                continue;
              }
              new_ranges[d] = constrain(free_range[d] + step, range_prior[d]);
              log_ratio = log_raw_prior([free_range[d] + step]', range_prior[d : d], 0)
                          - log_raw_prior([free_range[d]]', range_prior[d : d], 0);
              new_root = field_root(squared_gaps, new_ranges);
            } else {
              // All the edges from one to another shift together.
              int first = move % 3 ? discrete_range_rng(2, top) : 2;
              int last = move % 3 == 1 ? first : top;
              new_edges[first : last] = edges[first : last] + step;
              if (new_edges[first] <= edges[first - 1] || new_edges[last] >= edges[last + 1]) {
                continue;
              }
            }
            vector[S + 1] moved;
            if (d > 0) {
              moved = convert_field(1, quantiles, new_root, new_edges, label);
            } else {
              moved = convert_field(1, quantiles, root, new_edges, label);
            }
            real proposed = moved[S + 1]
                            + log_edge_prior(new_edges, K, max(moved[1 : S]), concentration);
            if (!is_nan(proposed) && accept_rng(log_ratio + proposed - current)) {
              current = proposed;
              z = moved[1 : S];
              edges = new_edges;
              if (d > 0) {
                free_range[d] += step;
                ranges = new_ranges;
                root = new_root;
                is_stale = 1;
              }
            }
          }
          atoms[1 : top, 1] = edges[1 : top];
        }
        
        // The components above the highest site, which were summed out, are drawn afresh.
        real reached = depth(max(z));
        for (k in top + 1 : K) {
          reached += exponential_rng(concentration);
          atoms[k, 1] = from_depth(reached);
          atoms[k, 2] = from_depth(depth(atoms[k - 1, 2]) + exponential_rng(1));
          atoms[k, 3] = shares_sigma ? atoms[1, 3]
                        : sigma_rng(atoms[1, 3], 0, 0, sigma_prior, rate, unit);
        }
      }
    }
  }
}

