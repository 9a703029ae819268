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
  #include functions/options.stanfunctions
  #include functions/tails.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/parameters.stanfunctions
  #include functions/dense.stanfunctions
  #include functions/families.stanfunctions
  #include functions/intervals.stanfunctions
  #include functions/labels.stanfunctions
  #include functions/mixture.stanfunctions
  #include functions/stick_updates.stanfunctions
  #include functions/packing.stanfunctions
  #include functions/parameter_updates.stanfunctions
  #include functions/latent_field.stanfunctions
  #include functions/ordered_sticks.stanfunctions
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
  vector<lower=0>[2 * (sigma_prior[1] == HIERARCHICAL_PRIOR())] rate_prior;
  
  int<lower=0> n_warmup; // sweeps before the first draw
  int<lower=1> n_draws;
  int<lower=1> thin; // sweeps per draw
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
    if (sigma_prior[1] == FIXED() || shares_sigma) {
      atoms[ : , 3] = rep_vector(sigma_prior[1] == FIXED() ? sigma_prior[2] / unit : atoms[1, 3],
                                 K);
    }
    vector[S] z = start_field;
    real rate = exp(sum(log_precision_rate));
    real free_alpha = raw_alpha;
    real concentration = alpha_prior[1] == FIXED() ? alpha_prior[2]
                         : constrain(free_alpha, alpha_prior);
    vector[D] free_range = raw_range;
    vector[D] ranges;
    for (d in 1 : D) {
      ranges[d] = range_prior[d, 1] == FIXED() ? range_prior[d, 2]
                  : constrain(free_range[d], range_prior[d]);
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
          #include blocks/latent_sticks_results.stanpart
        }
        top = slice_of(max(z), all_edges);
        #include blocks/latent_sticks_atoms.stanpart
        if (pass == 3) {
          #include blocks/latent_sticks_field.stanpart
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

