// Population pharmacokinetics in one compartment, with a mixture over the subjects.
//
//   theta[i]                = (log volume, log elimination rate, log absorption rate if ORAL)
//   theta[i], covariate[i]  ~ sum_k weight[k] normal(mu[k], cov), one cov for all components
//   y[m]                    ~ error around the sum of its subject's earlier doses' curves
//   weight                  ~ sticks: a Dirichlet process, or any other with STICK_SHAPES
//   mu[k, j] ~ normal(mu_mean[j], mu_sd[j]); cov has sds ~ sd_prior and correlations ~ LKJ(2)
//
// An oral curve is unchanged when its two rates swap (flip-flop), so the prior keeps each
// component's mean absorption on one side of its mean elimination.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/pk_mixture
//   DIR/pk_mixture sample data file=DIR/data/pk_mixture.json
functions {
  #include options.stanfunctions
  #include math/arrays.stanfunctions
  #include math/tails.stanfunctions
  #include math/priors.stanfunctions
  #include weights/sticks.stanfunctions
  #include kernels/pk/likelihood.stanfunctions
  #include math/no_inlining.stanfunctions
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // STICK_SHAPES, CENTRED, ALPHA_BOUNDS, BOUNDS or INTERVALS
  #include declarations/pk_data.stanpart
  #include declarations/sticks_data.stanpart
  array[uses(options, CENTRED())] int<lower=0> centred;
}
transformed data {
  check_options(options,
                {INTERVALS(), BOUNDS(), ALPHA_BOUNDS(), STICK_SHAPES(), CENTRED(), RAW_ONLY()});
  #include declarations/pk.stanpart
  #include declarations/sticks.stanpart
  int n_centred = sum(centred);
}
parameters {
  vector[N * P] raw_theta;
  vector[K * d] raw_mu;
  vector[size(sd_prior)] raw_scale;
  vector[choose(d, 2)] raw_correlation;
  vector[learn_alpha] raw_alpha;
  vector[K - 1] raw_stick;
}
transformed parameters {
  real alpha = constrain(sum(raw_alpha), concentration_prior);
  vector[K] weight;
  matrix[K, d] mu;
  matrix[d, d] cov;
  vector[size(sd_prior) - d] sigma;
  matrix[N, P] theta;
  real total_log_lik; // of the samples given theta and of theta given the mixture, less constants
  real log_rest; // the priors and Jacobians
  {
    vector[K + 1] sticks = break_sticks(raw_stick, shapes, alpha, n_centred);
    vector[K] log_weight = sticks[1 : K];
    weight = exp(log_weight);
    log_rest = sticks[K + 1] + log_raw_prior(raw_alpha, {concentration_prior}, 0)
               + log_raw_prior(raw_scale, scale_prior, 0);
    
    matrix[K, d] own_mu = diag_post_multiply(to_matrix(raw_mu, K, d), mu_sd);
    if (route == ORAL()) {
      real side = 1 - 2 * flip_flop[1];
      for (k in 1 : K) {
        log_rest += log_inv_logit(4 * own_mu[k, 3]);
        own_mu[k, 3] = own_mu[k, 2] + mu_mean[2] - mu_mean[3]
                       + side * log1p_exp(4 * own_mu[k, 3]) / 4;
      }
    }
    mu = own_mu + rep_matrix(mu_mean', K);
    log_rest += -0.5 * dot_product(columns_dot_self(own_mu), inv_square(mu_sd));
    
    vector[size(sd_prior)] scales;
    for (j in 1 : size(sd_prior)) {
      scales[j] = constrain(raw_scale[j], scale_prior[j]);
    }
    sigma = scales[d + 1 : ];
    matrix[d, d] root = correlation_root(raw_correlation, d);
    log_rest += (d + 2 * LKJ - 1) * sum(log(diagonal(root)));
    root = diag_pre_multiply(scales[1 : d], root);
    cov = multiply_lower_tri_self_transpose(root);
    matrix[d, d] whitener = whitening(cov);
    
    if (n_bands > 0) {
      // Given the population, a subject's posterior is close to a normal one Newton step from its
      // anchor. raw_theta is measured in that normal, so neither sigma nor cov makes a funnel.
      matrix[d, P] precision = whitener * whitener[1 : P]';
      matrix[N, d] anchors = rep_matrix(0, N, d);
      anchors = anchors + own_anchor; // a plain assignment would lose the fast layout
      matrix[N, K] share = exp(normal_terms(anchors, own_mu, whitening(cov + blur), log_weight));
      matrix[N, P] pull = (diag_pre_multiply(inv(share * rep_vector(1, K) + 1e-150),
                             share * own_mu)
                           - own_anchor)
                          * precision;
      vector[rows(sigma)] variance = rep_vector(0, rows(sigma));
      variance = variance + square(sigma);
      matrix[N, P * (P + 1)] sums = diag_pre_multiply(inv(band_level[1] * variance), band_sums[1]);
      for (b in 2 : n_bands) {
        sums = sums + diag_pre_multiply(inv(band_level[b] * variance), band_sums[b]);
      }
      matrix[N, P + 1] step = normal_step(sums, precision, pull, raw_theta);
      theta = theta_anchor + step[ : , 1 : P];
      log_rest -= sum(log(col(step, P + 1)));
    } else {
      theta = rep_matrix(0, N, P);
      for (j in 1 : P) {
        theta[ : , j] = mu_mean[j] + segment(raw_theta, (j - 1) * N + 1, N);
      }
    }
    
    matrix[N, d] points = theta * first_columns + other_columns;
    matrix[N, K] terms = normal_terms(points, own_mu, whitener, log_weight);
    total_log_lik = sum_out_labels(terms);
    for (j in 1 : d) {
      total_log_lik += N * log(whitener[j, j]);
    }
    
    vector[M] level;
    {
      vector[n_pairs] added = dose_response(route, theta, who, input, elapsed, since_end);
      if (n_pairs > M) {
        level = csr_matrix_times_vector(M, n_pairs, ones, each_pair, first_pair, added);
      } else {
        level = added;
      }
    }
    vector[M] z;
    if (error == COMBINED_ERROR()) {
      vector[M] spread = sqrt(square(sigma[1]) + square(sigma[2] * level));
      z = (response - level) ./ spread;
      total_log_lik -= dot_product(is_measured, log(spread));
    } else {
      if (error == LOGNORMAL_ERROR()) {
        level = log(level + 1e-300);
      }
      z = (response - level) * inv(sigma[1]);
      total_log_lik -= (M - size(below)) * log(sigma[1]);
    }
    real squares = dot_self(z);
    total_log_lik -= 0.5 * squares;
    if (size(below) > 0 && !is_nan(squares)) {
      total_log_lik += 0.5 * dot_self(z[below]) + std_normal_lcdf(z[below]);
    }
  }
}
model {
  target += total_log_lik + log_rest;
}

