// A finite normal mixture as it is usually written: a loop over rows, and ordered means.
//   y[n] ~ sum_k weight[k] Normal(mu[k], sigma[k])
// The priors are those of default_prior in workloads.py.
data {
  int<lower=1> N;
  int<lower=1> K;
  vector[N] y;
}
transformed data {
  real centre = mean(y);
  real range = max(y) - min(y);
  real reach = fmax(sd(y), fmax(max(y) - centre, centre - min(y)) / 3);
}
parameters {
  simplex[K] weight;
  ordered[K] mu;
  vector<lower=0>[K] sigma;
  real<lower=0> b;
}
model {
  vector[K] log_weight = log(weight);
  mu ~ normal(centre, reach);
  b ~ gamma(0.2, 30 / square(range));
  // A gamma prior on the precision, with the Jacobian for sigma.
  target += gamma_lpdf(inv_square(sigma) | 0.6, b) - 3 * sum(log(sigma));
  for (n in 1 : N) {
    vector[K] terms = log_weight;
    for (k in 1 : K) {
      terms[k] += normal_lpdf(y[n] | mu[k], sigma[k]);
    }
    target += log_sum_exp(terms);
  }
}
