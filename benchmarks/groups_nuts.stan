// The three priors for groups with normal kernels and every label summed out, to measure NUTS
// against the package's Gibbs sampler. Every concentration is 1 but the hierarchical DP's `alpha`.
functions {
  #include options.stanfunctions
  #include math/arrays.stanfunctions
  #include math/tails.stanfunctions
  #include math/priors.stanfunctions
  #include weights/sticks.stanfunctions
  
  // The density of each value under each component of one part.
  matrix densities(vector y, vector mu, vector precision) {
    matrix[rows(y), 3] stats = append_col(append_col(ones_vector(rows(y)), y), square(y));
    vector[rows(mu)] constant = 0.5 * (log(precision / (2 * pi())) - precision .* square(mu));
    return exp(stats * append_col(append_col(constant, precision .* mu), -0.5 * precision)');
  }
}
data {
  int<lower=1, upper=3> grouping; // hierarchical, common plus group, nested
  int J;
  int n;
  array[J] vector[n] y;
  int K; // in each part
  int n_parts;
  real alpha;
  vector[2] mu_prior;
  vector[2] precision_prior;
  int n_points;
  vector[n_points] points;
}
parameters {
  array[n_parts] vector[K] standard_mu;
  array[n_parts] vector<lower=0>[K] precision;
  array[n_parts] vector[K - 1] raw_stick;
  // A gamma(a) variable is gamma(a + 1) times exp(-exponential / a), which suits a tiny a.
  array[J * (grouping == 1)] vector<lower=0>[K] lifted;
  array[J * (grouping == 1)] vector<lower=0>[K] drop;
  array[grouping == 2] real<lower=0, upper=1> share;
  vector[(n_parts - 1) * (grouping == 3)] raw_choice;
}
transformed parameters {
  real log_joint = 0;
  vector[n_points] first_density; // of the first group
  {
    array[n_parts] vector[K] mu;
    array[n_parts] vector[K] weight;
    for (p in 1 : n_parts) {
      vector[K + 1] sticks = break_sticks(raw_stick[p], rep_matrix([1, 0, 0, 1], K - 1), 1, 0);
      mu[p] = mu_prior[1] + mu_prior[2] * standard_mu[p];
      weight[p] = exp(sticks[1 : K]);
      log_joint += sticks[K + 1] + std_normal_lpdf(standard_mu[p])
                   + gamma_lpdf(precision[p] | precision_prior[1], precision_prior[2]);
    }
    vector[rows(raw_choice) + 2] choice = break_sticks(raw_choice,
                                            rep_matrix([1, 0, 0, 1], rows(raw_choice)), 1, 0);
    log_joint += choice[rows(choice)];
    for (j in 1 : J) {
      vector[n + n_points * (j == 1)] x = j == 1 ? append_row(y[j], points) : y[j];
      vector[rows(x)] density;
      if (grouping == 1) {
        vector[K] shape = alpha * weight[1] + 1e-100;
        log_joint += gamma_lpdf(lifted[j] | shape + 1, 1) - sum(drop[j]);
        density = densities(x, mu[1], precision[1]) * softmax(log(lifted[j]) - drop[j] ./ shape);
      } else if (grouping == 2) {
        density = share[1] * densities(x, mu[1], precision[1]) * weight[1]
                  + (1 - share[1]) * densities(x, mu[j + 1], precision[j + 1]) * weight[j + 1];
      } else {
        matrix[rows(x), n_parts] by_part;
        for (p in 1 : n_parts) {
          by_part[ : , p] = densities(x, mu[p], precision[p]) * weight[p] + 1e-200;
        }
        vector[n_parts] terms = choice[1 : n_parts] + (ones_row_vector(n) * log(by_part[1 : n]))';
        log_joint += log_sum_exp(terms);
        density = by_part * softmax(terms);
      }
      if (grouping < 3) {
        log_joint += sum(log(density[1 : n] + 1e-200));
      }
      if (j == 1) {
        first_density = density[n + 1 : ];
      }
    }
  }
}
model {
  target += log_joint;
}
