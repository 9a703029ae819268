# Run by bayesm.py, in a folder that holds settings.dcf and y.bin. Each chain is written as doubles:
# for every draw its weights, then its means, then its sds. `warmup` and `draws` count kept draws.
library(bayesm)
library(parallel)

job <- lapply(as.data.frame(read.dcf("settings.dcf")), as.numeric)
y <- readBin("y.bin", "double", file.size("y.bin") / 8)
n <- length(y) / job$columns
mcmc <- list(R = (job$warmup + job$draws) * job$thin, keep = job$thin, nprint = 0)
shape <- 2 # of the precision: with a fixed rate, our heavier tail is not needed
kept <- job$warmup + seq_len(job$draws)

sample_finite <- function() {
  # rnmixGibbs takes no starts, but deals the rows to the components in turn. So the rows' order can
  # start each component on its own slice of the sorted data, which suits clusters of like size.
  if (job$sliced_start) y[order(rep_len(seq_len(job$k), n))] <- sort(y)
  b <- shape * (mad(y) / (2 * job$k))^2
  prior <- list(
    ncomp = job$k, a = rep(job$dirichlet, job$k), Mubar = job$mu_mean,
    A = matrix(b / shape / job$mu_sd^2),
    nu = 2 * shape, V = matrix(2 * b)
  )
  rnmixGibbs(list(y = matrix(y)), prior, mcmc)
}

sample_multivariate <- function() {
  d <- job$columns
  rows <- matrix(y, n, d, byrow = TRUE)
  rows[order(rep_len(seq_len(job$k), n)), ] <- rows[order(prcomp(rows)$x[, 1]), ]
  prior <- list(
    ncomp = job$k, a = rep(job$dirichlet, job$k), Mubar = matrix(0, 1, d), A = matrix(0.2),
    nu = d + 3, V = diag(d)
  )
  rnmixGibbs(list(y = rows), prior, mcmc)
}

multivariate_parameters <- function(out) {
  atoms <- unlist(out$nmix$compdraw[kept], use.names = FALSE)
  rbind(t(out$nmix$probdraw[kept, ]), matrix(atoms, ncol = job$draws))
}

finite_parameters <- function(out) {
  atoms <- array(unlist(out$nmix$compdraw[kept], use.names = FALSE), c(2, job$k, job$draws))
  rbind(t(out$nmix$probdraw[kept, ]), atoms[1, , ], 1 / atoms[2, , ])
}

sample_dp <- function() {
  # With power 1 alpha's prior is a triangle, and bayesm states its ends as numbers of clusters.
  per_alpha <- log(n) - digamma(1)
  alpha_max <- 3 * job$alpha_shape / job$alpha_rate - 2 * exp(digamma(1)) / per_alpha
  alpha <- list(Istarmin = 1, Istarmax = alpha_max * per_alpha + 0.5, power = 1)
  # Grids on the standardised scale. On the default ones, chains disagree about the galaxies.
  base <- list(
    alim = c(0.005, 0.05), nulim = log(2 * shape) + c(-0.01, 0.01),
    vlim = c(0.005, 0.2)
  )
  rDPGibbs(list(Prioralpha = alpha, lambda_hyper = base), list(y = matrix(y)), mcmc)
}

# rDPGibbs keeps the partition but only one atom of each draw, whose density is mostly noise. Draw
# the whole mixing measure given the partition, so that its density is the one the others report.
dp_parameters <- function(out) {
  x <- (y - mean(y)) / sd(y)
  powers <- cbind(1, x, x^2)
  width <- max(out$nmix$zdraw[kept, ]) + job$truncation
  vapply(kept, function(i) {
    sums <- rowsum(powers, out$nmix$zdraw[i, ])
    empty <- width - nrow(sums)
    stick <- c(rbeta(empty - 1, 1, out$alphadraw[i]), 1)
    mass <- c(
      rgamma(nrow(sums), sums[, 1]),
      rgamma(1, out$alphadraw[i]) * stick * cumprod(c(1, 1 - stick[-empty]))
    )
    sums <- rbind(sums, matrix(0, empty, 3))
    strength <- out$adraw[i] + sums[, 1]
    squares <- out$nudraw[i] * out$vdraw[i] + sums[, 3] - sums[, 2]^2 / strength
    sigma <- sqrt(squares / rchisq(width, out$nudraw[i] + sums[, 1]))
    mu <- rnorm(width, sums[, 2] / strength, sigma / sqrt(strength))
    c(mass / sum(mass), mean(y) + sd(y) * mu, sd(y) * sigma)
  }, numeric(3 * width))
}

model <- if (job$columns > 1) {
  c(sample_multivariate, multivariate_parameters)
} else if (job$k > 0) {
  c(sample_finite, finite_parameters)
} else {
  c(sample_dp, dp_parameters)
}

run_chain <- function(chain) {
  set.seed(job$chains * job$seed + chain)
  time <- system.time(out <- model[[1]](), gcFirst = FALSE)
  peak <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
  parameters <- model[[2]](out)
  writeBin(as.vector(parameters), sprintf("chain%d.bin", chain))
  c(time[["user.self"]] + time[["sys.self"]], as.numeric(gsub("\\D", "", peak)) * 1024 / 1e6)
}

wall <- system.time(
  chains <- mclapply(seq_len(job$chains), run_chain, mc.cores = length(mcaffinity()))
)
for (chain in chains) if (inherits(chain, "try-error")) stop(chain)
costs <- simplify2array(chains)
writeBin(c(sum(costs[1, ]), wall[["elapsed"]], max(costs[2, ])), "figures.bin")
