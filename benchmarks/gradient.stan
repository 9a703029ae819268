// The textbook mixture likelihood, a loop over rows and components, for gradient.py.
functions {
  #include options.stanfunctions
  #include math/arrays.stanfunctions
  #include math/tails.stanfunctions
  #include math/layout.stanfunctions
  #include observations/units.stanfunctions
  #include kernels/scalar/families.stanfunctions
}
data {
  int N;
  int K;
  int family;
  vector[N] y;
  int trials;
}
transformed data {
  array[N] int n = to_int(to_array_1d(y));
}
parameters {
  simplex[K] weight;
  matrix[K, n_parameters({family})] theta;
}
model {
  vector[K] log_weight = log(weight);
  for (i in 1 : N) {
    vector[K] terms = log_weight;
    for (k in 1 : K) {
      if (family == NORMAL()) {
        terms[k] += normal_lpdf(y[i] | theta[k, 1], theta[k, 2]);
      } else if (family == POISSON()) {
        terms[k] += poisson_lpmf(n[i] | theta[k, 1]);
      } else if (family == BINOMIAL()) {
        terms[k] += binomial_lpmf(n[i] | trials, theta[k, 1]);
      } else if (family == STUDENT_T()) {
        terms[k] += student_t_lpdf(y[i] | theta[k, 3], theta[k, 1], theta[k, 2]);
      } else if (family == LOGNORMAL()) {
        terms[k] += lognormal_lpdf(y[i] | theta[k, 1], theta[k, 2]);
      } else if (family == GAMMA()) {
        terms[k] += gamma_lpdf(y[i] | theta[k, 1], theta[k, 2]);
      } else if (family == WEIBULL()) {
        terms[k] += weibull_lpdf(y[i] | theta[k, 1], theta[k, 2]);
      } else if (family == EXPONENTIAL()) {
        terms[k] += exponential_lpdf(y[i] | theta[k, 1]);
      } else if (family == BETA()) {
        terms[k] += beta_lpdf(y[i] | theta[k, 1], theta[k, 2]);
      } else {
        terms[k] += neg_binomial_2_lpmf(n[i] | theta[k, 1], theta[k, 2]);
      }
    }
    target += log_sum_exp(terms);
  }
}
