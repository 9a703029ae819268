// A Metropolis-within-Gibbs sampler for the model of pk_mixture.stan.
//
// A subject with few samples may fit several clusters, with a gap between them that NUTS seldom
// crosses. Here each subject's parameters are proposed afresh from all the components. Other moves
// change the population together with its subjects, for when the samples say little.
// The chain is a loop in `generated quantities`, as in gibbs_mixture.stan.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--include-paths=DIR" DIR/pk_gibbs
//   DIR/pk_gibbs sample algorithm=fixed_param num_samples=1 data file=DIR/data/pk_gibbs.json
functions {
  #include options.stanfunctions
  #include math/arrays.stanfunctions
  #include math/tails.stanfunctions
  #include math/priors.stanfunctions
  #include math/random.stanfunctions
  #include observations/units.stanfunctions
  #include sampler/allocation.stanfunctions
  #include weights/sticks.stanfunctions
  #include weights/stick_updates.stanfunctions
  #include weights/label_swaps.stanfunctions
  #include kernels/pk/likelihood.stanfunctions
  #include kernels/pk/updates.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // STICK_SHAPES, ALPHA_BOUNDS, BOUNDS or INTERVALS
  #include declarations/pk_data.stanpart
  #include declarations/sticks_data.stanpart
  #include declarations/chain_data.stanpart
}
transformed data {
  check_options(options, {INTERVALS(), BOUNDS(), ALPHA_BOUNDS(), STICK_SHAPES()});
  #include declarations/pk.stanpart
  #include declarations/sticks.stanpart
  int swaps = swaps_for(shapes);
  array[K] int pinned = zeros_int_array(K);
  vector[0] no_k_prior;
  int n_sigmas = size(sd_prior) - d;
  array[n_pairs] int pair_sample = pairs[ : , 1];
  matrix[N, P] theta_base = rep_matrix(mu_mean[1 : P]', N);
  if (n_bands > 0) {
    theta_base = theta_anchor;
  }
  matrix[N, d] anchors = theta_base * first_columns + other_columns;
  vector[d] mu_precision = inv_square(mu_sd);
}
parameters {
  // Where the chain starts: theta less its anchor, and the rest as in pk_mixture.stan.
  matrix[N, P] start_away;
  vector[K * d] raw_mu;
  vector[size(sd_prior)] raw_scale;
  vector[choose(d, 2)] raw_correlation;
  vector[learn_alpha] raw_alpha;
  vector[K] start_log_weight;
}
generated quantities {
  matrix[n_draws, K] weight;
  vector[n_draws * learn_alpha] alpha;
  array[n_draws] int n_clusters;
  vector[n_draws] total_log_lik;
  array[n_draws] matrix[K, d] mu;
  array[n_draws] matrix[d, d] cov;
  array[n_draws] vector[n_sigmas] sigma;
  array[n_draws] matrix[N, P] theta;
  {
    vector[K] log_weight = log_softmax(start_log_weight);
    real concentration = constrain(sum(raw_alpha), concentration_prior);
    matrix[K, d] centres = diag_post_multiply(to_matrix(raw_mu, K, d), mu_sd);
    for (k in 1 : K * size(flip_flop)) {
      centres[k, 3] = centres[k, 2] + mu_mean[2] - mu_mean[3]
                      + (1 - 2 * flip_flop[1]) * log1p_exp(4 * centres[k, 3]) / 4;
    }
    vector[size(sd_prior)] scales;
    for (j in 1 : size(sd_prior)) {
      scales[j] = constrain(raw_scale[j], scale_prior[j]);
    }
    matrix[d, d] within = tcrossprod(
                                     diag_pre_multiply(scales[1 : d],
                                       correlation_root(raw_correlation, d)));
    vector[n_sigmas] noise = scales[d + 1 : ];
    matrix[N, P] away = start_away;
    vector[M] level = sample_levels(error,
                                    dose_response(route, theta_base + away, who, input, elapsed,
                                                  since_end),
                                    pair_sample, M);
    vector[N] log_lik = sum_by(sample_log_lik(error, level, noise, response, below), subject, N);
    array[N] int moves;
    
    for (sweep in 1 : n_warmup + n_draws * thin) {
      matrix[d, d] whitener = whitening(within);
      matrix[d, d] precision = tcrossprod(whitener);
      matrix[N, P * (P + 1)] sums = guide_sums(band_level, band_sums, noise, N, P);
      
      // Each subject afresh. A weakened guide reaches the tails that the true one misses.
      {
        matrix[N, P * (P + 1)] guide = (sweep % 8 ? 1 : 0.3) * sums;
        matrix[N, P] proposed = guided_rng(guide, anchors, centres, whitener, log_weight, P);
        #include declarations/pk_proposal.stanpart
        vector[N] log_ratio = new_log_lik - guide_log_lik(guide, proposed) - log_lik
                              + guide_log_lik(guide, away);
        for (i in 1 : N) {
          moves[i] = accept_rng(log_ratio[i]);
        }
        (away, log_lik, level) = accepted(moves, subject, (away, log_lik, level),
                                          (proposed, new_log_lik, new_level));
      }
      
      matrix[N, K] terms = normal_terms(anchors + away * first_columns, centres, whitener,
                                        log_weight);
      vector[N] shift = row_maxima(terms);
      matrix[N, K] odds = scaled_odds(terms, shift);
      matrix[N, K] unit_taken = allocate_rng(odds, ones_int_array(N));
      vector[K] sizes = (ones_row_vector(N) * unit_taken)';
      int draw = draw_number(sweep, n_warmup, thin);
      if (draw) {
        weight[draw] = exp(log_weight');
        n_clusters[draw] = count_positive(sizes);
        if (learn_alpha) {
          alpha[draw] = concentration;
        }
        total_log_lik[draw] = odds_log_lik(odds, shift, ones_vector(N), zeros_int_array(0))
                              + sum(log_lik) + N * sum(log(diagonal(whitener)));
        mu[draw] = centres + rep_matrix(mu_mean', K);
        cov[draw] = within;
        sigma[draw] = noise;
        theta[draw] = theta_base + away;
      }
      array[N] int component = to_int(to_array_1d(unit_taken * linspaced_vector(K, 1, K) + 0.5));
      real pace = exp(uniform_rng(-0.7, 0.9));
      
      // The guide is poorest for absorption, whose likelihood flattens out as it quickens.
      int walks = route == ORAL() || sweep % 4 == 1;
      if (walks) {
        // A random walk of each subject, which does not rely on the guide's centre.
        matrix[N, P] step = normal_step(sums, precision, -sums[ : , P * P + 1 : ],
                                        pace * normals_rng(N * P))[ : , 1 : P];
        matrix[N, P] proposed = away + step;
        #include declarations/pk_proposal.stanpart
        matrix[N, d] white = (anchors + away * first_columns - centres[component]) * whitener;
        vector[N] farther = rows_dot_self(white + step * whitener[1 : P]) - rows_dot_self(white);
        for (i in 1 : N) {
          moves[i] = accept_rng(new_log_lik[i] - log_lik[i] - 0.5 * farther[i]);
        }
        (away, log_lik, level) = accepted(moves, subject, (away, log_lik, level),
                                          (proposed, new_log_lik, new_level));
      }
      
      // Shift each cluster together with its subjects: by a random walk, then as the guide says.
      for (guided in 1 - walks : 1) {
        matrix[K, P * P] held = unit_taken' * sums[ : , 1 : P * P];
        matrix[K, P] slope = unit_taken' * guide_gradient(sums, away)
                             - diag_post_multiply(centres[ : , 1 : P], mu_precision[1 : P]);
        matrix[K, d] step = rep_matrix(0, K, d);
        for (k in 1 : K) {
          if (sizes[k] > 0) {
            matrix[P, P] root = whitening(add_diag(to_matrix(held[k], P, P), mu_precision[1 : P]));
            step[k, 1 : P] = (guided * slope[k] * root + (guided ? 1 : pace) * normals_rng(P)')
                             * root';
          }
        }
        matrix[N, P] proposed = away + step[component, 1 : P];
        #include declarations/pk_proposal.stanpart
        vector[K] log_ratio = sum_by(new_log_lik - log_lik, component, K);
        if (guided) {
          log_ratio -= sum_by(guide_log_lik(sums, proposed) - guide_log_lik(sums, away), component,
                              K);
        } else {
          log_ratio -= (step .* (centres + 0.5 * step)) * mu_precision;
        }
        array[K] int shifted = zeros_int_array(K);
        for (k in 1 : K) {
          if (sizes[k] > 0 && rates_in_order(centres[k] + step[k], mu_mean, flip_flop)
              && accept_rng(log_ratio[k])) {
            shifted[k] = 1;
            centres[k] += step[k];
          }
        }
        moves = shifted[component];
        (away, log_lik, level) = accepted(moves, subject, (away, log_lik, level),
                                          (proposed, new_log_lik, new_level));
      }
      
      // Change cov or a sigma while each subject keeps its place in its approximate posterior,
      // which is nearly the same as integrating the subjects out.
      {
        matrix[N, d] to_centre = centres[component] - anchors;
        vector[N * P + 1] place = normal_place(sums, precision, to_centre * precision[ : , 1 : P],
                                               away);
        vector[N * P] z = head(place, N * P);
        real log_det = place[N * P + 1];
        real current = sum(log_lik) + normal_log_lik(away * first_columns - to_centre, whitener)
                       + log_cov_prior(within, scale_prior, LKJ) - log_det;
        vector[n_sigmas] kept_noise = noise;
        for (attempt in 1 : P + 1) {
          int turn = (sweep * (P + 1) + attempt) % (P * d + n_sigmas);
          real step = normal_rng(0, 2.5 * pace / sqrt(N));
          matrix[d, d] tried = within;
          matrix[N, P * (P + 1)] new_sums = sums;
          real log_ratio = 0;
          if (turn < P * d) {
            tried = deformed(within, 1 + turn % P, 1 + turn %/% P, step);
          } else {
            int s = 1 + turn - P * d;
            noise[s] *= exp(step);
            log_ratio = log_scale_prior(noise[s], scale_prior[d + s])
                        - log_scale_prior(kept_noise[s], scale_prior[d + s]);
            new_sums = guide_sums(band_level, band_sums, noise, N, P);
          }
          matrix[d, d] new_whitener = whitening(tried);
          matrix[d, P] new_precision = new_whitener * new_whitener[1 : P]';
          matrix[N, P + 1] landed = normal_step(new_sums, new_precision, 
                                                to_centre * new_precision, z);
          matrix[N, P] proposed = landed[ : , 1 : P];
          #include declarations/pk_proposal.stanpart
          real new_log_det = sum(log(col(landed, P + 1)));
          real candidate = sum(new_log_lik)
                           + normal_log_lik(proposed * first_columns - to_centre, new_whitener)
                           + log_cov_prior(tried, scale_prior, LKJ) - new_log_det;
          if (accept_rng(log_ratio + candidate - current)) {
            current = candidate;
            within = tried;
            kept_noise = noise;
            sums = new_sums;
            away = proposed;
            level = new_level;
            log_lik = new_log_lik;
          }
          noise = kept_noise;
        }
      }
      
      // The population given the subjects.
      matrix[N, d] points = anchors + away * first_columns;
      within = cov_rng(within, crossprod(points - centres[component]), N, scale_prior, LKJ,
                       sweep % 5 == 0);
      precision = tcrossprod(whitening(within));
      matrix[K, d] pulls = unit_taken' * points * precision;
      matrix[K, d] drawn = to_matrix(normals_rng(K * d), K, d);
      for (k in 1 : K) {
        row_vector[d] centre = drawn[k] .* mu_sd';
        if (sizes[k] > 0) {
          matrix[d, d] root = whitening(add_diag(sizes[k] * precision, mu_precision));
          centre = (pulls[k] * root + drawn[k]) * root';
        }
        if (rates_in_order(centre, mu_mean, flip_flop)) {
          centres[k] = centre;
        }
      }
      
      // The error. Either part of a combined one may be barely determined, and need long steps.
      real current = sum(log_lik);
      for (attempt in 1 : 2 * n_sigmas) {
        int s = 1 + attempt % n_sigmas;
        real step = 1.7 / sqrt(M) * (n_sigmas > 1 ? pow(M, 0.5 * square(uniform_rng(0, 1))) : 1);
        vector[n_sigmas] tried = noise;
        tried[s] *= exp(normal_rng(0, step));
        real candidate = sum(sample_log_lik(error, level, tried, response, below));
        if (accept_rng(
                       candidate - current + log_scale_prior(tried[s], scale_prior[d + s])
                       - log_scale_prior(noise[s], scale_prior[d + s]))) {
          noise = tried;
          current = candidate;
        }
      }
      log_lik = sum_by(sample_log_lik(error, level, noise, response, below), subject, N);
      
      array[K] int source = move_labels_rng(sizes, shapes, concentration, swaps, pinned,
                                            no_k_prior).1;
      centres = centres[source];
      sizes = sizes[source];
      (log_weight, concentration) = update_sticks_rng(sweep, sizes, K, shapes, concentration,
                                      concentration_prior);
    }
  }
}

