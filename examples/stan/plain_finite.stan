// A mixture of K normals, written to be read and changed.
//
// stan/finite_mixture.stan has the same posterior and a faster gradient. Both read
// stan/data/finite_mixture.json. The components are not ordered, so relabel the draws.
data {
  int<lower=0> N;
  vector[N] y;
  int<lower=1> K;
}
parameters {
  simplex[K] weight;
  vector[K] mu;
  vector<lower=0>[K] sigma;
}
model {
  weight ~ dirichlet(rep_vector(2, K));
  mu ~ normal(0, 3);
  sigma ~ lognormal(-0.5, 0.5);
  for (i in 1 : N) {
    vector[K] terms = log(weight);
    for (k in 1 : K) {
      terms[k] += normal_lpdf(y[i] | mu[k], sigma[k]);
    }
    target += log_sum_exp(terms); // sums the label out
  }
}

