// Players fall into K groups with ordered batting rates; the group labels are summed out.
//
//   p(hits[i]) = sum_k weight[k] binomial(hits[i] | at_bats[i], p[k])
//   logit p[k] = beta[k],  beta[k + 1] = beta[k] + delta[k]
//   beta[1]    ~ normal(first_logit_mean, first_logit_sd)
//   delta[k]   ~ half-normal(0, gap_sd)
//   weight     ~ Dirichlet(dirichlet_shape)
//
// The priors are on the first logit and the gaps, so the ordering is part of the model.
//
// From a CmdStan folder, with this folder at DIR:
//   make STANCFLAGS="--O1 --include-paths=DIR" DIR/batting_mixture
//   DIR/batting_mixture sample data file=DIR/data/batting_mixture.json
functions {
  #include options.stanfunctions
  #include observations/units.stanfunctions
  
  matrix batting_terms(matrix outcomes, vector log_ways, vector weight, vector beta) {
    return outcomes * append_col(log_inv_logit(beta), log1m_inv_logit(beta))'
           + rep_matrix(log_ways, rows(beta)) + rep_matrix(log(weight)', rows(outcomes));
  }
}
data {
  int<lower=0> n_options;
  array[n_options] int options; // POINTWISE or COUNTS, from options.stanfunctions
  
  int<lower=0> N;
  array[N] int<lower=0> at_bats;
  array[N] int<lower=0, upper=at_bats> hits;
  vector<lower=0>[uses(options, COUNTS()) * N] count; // how many players have each record
  
  int<lower=1> K;
  real first_logit_mean;
  real<lower=0> first_logit_sd;
  real<lower=0> gap_sd;
  vector<lower=0>[K] dirichlet_shape;
}
transformed data {
  check_options(options, {POINTWISE(), COUNTS(), RAW_ONLY()});
  vector[N] players = size(count) > 0 ? count : rep_vector(1, N);
  matrix[N, 2] outcomes = append_col(to_vector(hits), to_vector(at_bats) - to_vector(hits));
  vector[N] log_ways = lchoose(to_vector(at_bats), to_vector(hits));
}
parameters {
  simplex[K] weight;
  // The data pin this even when a group is empty; in terms of beta[1] that is a thin, curved ridge.
  real mean_logit;
  vector<lower=0>[K - 1] delta;
}
transformed parameters {
  vector[K] beta = cumulative_sum(append_row(0, delta));
  beta += mean_logit - dot_product(weight, beta); // a shift, so its Jacobian is 1
  real total_log_lik = dot_product(players,
                                   sum_out_label(batting_terms(outcomes, log_ways, weight, beta)));
}
model {
  weight ~ dirichlet(dirichlet_shape);
  beta[1] ~ normal(first_logit_mean, first_logit_sd);
  delta ~ normal(0, gap_sd);
  target += total_log_lik;
}
generated quantities {
  vector[K] p = inv_logit(beta);
  // By player, with the option POINTWISE.
  vector[uses(options, POINTWISE()) * N] log_lik;
  matrix[uses(options, POINTWISE()) * N, K] membership;
  if (rows(log_lik) > 0) {
    matrix[N, K] terms = batting_terms(outcomes, log_ways, weight, beta);
    log_lik = sum_out_label(terms);
    membership = memberships(terms);
  }
}

