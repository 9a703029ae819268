// A Dirichlet-process mixture of Poissons, cut off at K components, written to be read and changed.
//
// stan/dp_mixture.stan has the same posterior, with non-centred sticks and a faster gradient. Both
// read stan/data/dp_mixture.json. K is large enough when N * weight[K] is small.
data {
  int<lower=0> N;
  array[N] int<lower=0> y;
  int<lower=2> K;
}
parameters {
  real<lower=0> alpha;
  vector<lower=0, upper=1>[K - 1] stick; // the share that a component takes of what is left
  vector<lower=0>[K] rate;
}
transformed parameters {
  vector[K] log_weight = append_row(log(stick), 0) + append_row(0, cumulative_sum(log1m(stick)));
}
model {
  alpha ~ gamma(4, 4);
  stick ~ beta(1, alpha);
  rate ~ gamma(1, 0.1);
  for (i in 1 : N) {
    vector[K] terms = log_weight;
    for (k in 1 : K) {
      terms[k] += poisson_lpmf(y[i] | rate[k]);
    }
    target += log_sum_exp(terms); // sums the label out
  }
}
generated quantities {
  vector[K] weight = exp(log_weight);
}

