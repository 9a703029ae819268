// The collapsed steps alone, under a Dirichlet process with alpha 1. Splits and merges are told
// that alpha is exp(error), and scans are not.
functions {
  #include math/arrays.stanfunctions
  #include math/random.stanfunctions
  #include math/predictors.stanfunctions
  #include observations/units.stanfunctions
  #include observations/packing.stanfunctions
  #include math/layout.stanfunctions
  #include kernels/gaussian/likelihood.stanfunctions
  #include kernels/gaussian/updates.stanfunctions
  #include kernels/gaussian/evidence.stanfunctions
  #include kernels/table_evidence.stanfunctions
  #include sampler/collapsed_steps.stanfunctions
}
data {
  int N;
  int S;
  int P;
  matrix[S, N] points;
  vector[P] prior;
  int n_scans;
  int n_moves;
  real error;
  array[3, N] int known;
}
generated quantities {
  array[8000, N] int label;
  {
    vector[N + 1] log_opening = append_row(zeros_vector(N), negative_infinity());
    vector[N] alone;
    for (i in 1 : N) {
      alone[i] = log_evidence(points[ : , i], prior);
    }
    array[N] int now = ones_int_array(N);
    for (draw in 1 : size(label)) {
      now = scan_labels_rng(n_scans, now, points, alone, 0, log_opening, prior);
      now = split_and_merge_rng(n_moves, now, points, known, 0, log_opening + error, prior);
      label[draw] = now;
    }
  }
}

