// A Dirichlet process mixture of normals as it is usually written: K sticks and a loop over rows.
//   y[n] ~ sum_k weight[k] Normal(mu[k], sigma[k]),  stick[k] ~ Beta(1, alpha)
// The means are unordered, as ordering them would change the model.
// The priors are those of default_prior in workloads.py.
data {
  int<lower=1> N;
  int<lower=2> K;
  vector[N] y;
}
transformed data {
  real centre = mean(y);
  real range = max(y) - min(y);
  real reach = fmax(sd(y), fmax(max(y) - centre, centre - min(y)) / 3);
}
parameters {
  real<lower=0> alpha;
  vector<lower=0, upper=1>[K - 1] stick;
  vector[K] mu;
  vector<lower=0>[K] sigma;
  real<lower=0> b;
}
transformed parameters {
  vector[K] weight = append_row(stick, 1)
                     .* exp(append_row(0, cumulative_sum(log1m(stick))));
}
model {
  vector[K] log_weight = log(weight);
  alpha ~ gamma(4, 4);
  stick ~ beta(1, alpha);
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
