// Independent normals with known scales, and outputs whose values spell out their own indices.
data {
  int<lower=0> D;
  vector<lower=0>[D] scale;
  real limit;
  int<lower=0> A;
  array[0, 3] real nothing;
  int<lower=0, upper=1> refuse;
}
parameters {
  vector[D] x;
  real<lower=0> rate;
}
model {
  target += -0.5 * dot_self(x ./ scale) + 2 * log(rate) - rate;
}
generated quantities {
  real uniform_draw = uniform_rng(0, 1);
  real limit_copy = limit;
  array[A] matrix[12, 3] grid;
  for (a in 1 : A) {
    for (i in 1 : 12) {
      for (j in 1 : 3) {
        grid[a, i, j] = 1000 * a + 10 * i + j;
      }
    }
  }
  if (refuse) {
    reject("refused on request");
  }
}
