// Players in K groups with ordered batting rates, written to be read and changed.
//
// stan/batting_mixture.stan has the same posterior, in parameters that NUTS explores more easily.
// Both read stan/data/batting_mixture.json.
data {
  int<lower=0> N;
  array[N] int<lower=0> at_bats;
  array[N] int<lower=0, upper=at_bats> hits;
  int<lower=1> K;
  real first_logit_mean;
  real<lower=0> first_logit_sd;
  real<lower=0> gap_sd;
  vector<lower=0>[K] dirichlet_shape;
}
parameters {
  simplex[K] weight;
  real first_logit;
  vector<lower=0>[K - 1] delta; // positive gaps order the groups
}
transformed parameters {
  vector[K] beta = cumulative_sum(append_row(first_logit, delta));
}
model {
  weight ~ dirichlet(dirichlet_shape);
  first_logit ~ normal(first_logit_mean, first_logit_sd);
  delta ~ normal(0, gap_sd);
  for (i in 1 : N) {
    vector[K] terms = log(weight);
    for (k in 1 : K) {
      terms[k] += binomial_logit_lpmf(hits[i] | at_bats[i], beta[k]);
    }
    target += log_sum_exp(terms); // sums the label out
  }
}
generated quantities {
  vector[K] p = inv_logit(beta);
}

