"""The posterior of the number of clusters, against a sum over all 4,140 partitions of 8 rows."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_shares
from partitions import N_CLUSTERS, WEIGHTS, N, dirichlet, evidence, nodes
from scipy import stats

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.inference.programs.base import Collapsed
from pymix_stan.inference.programs.scalar import ScalarProgram

COUNTS = np.array([0, 1, 1, 4, 5, 9, 14, 15])
VALUES = np.array([0.2, 0.5, 0.6, 1.9, 2.3, 2.4, 4.8, 6.0])


def one_parameter(log_density, prior):
    x, weight = nodes(prior, 300)
    return evidence(log_density(x[:, None]), weight)


def floored_hierarchy():
    """Normal kernels whose precisions are Gamma(2, b) below 1 / 0.5^2, with b ~ Gamma(2, 2)."""
    mu, mu_weight = nodes(stats.norm(2, 2), 100)
    level, level_weight = nodes(stats.uniform(), 24)
    total = 0
    for b, b_weight in zip(*nodes(stats.gamma(2, scale=0.5), 24), strict=True):
        precision = stats.gamma(2, scale=1 / b)
        sigma = precision.ppf(level * precision.cdf(4)) ** -0.5
        log_lik = stats.norm.logpdf(VALUES, mu[:, None, None], sigma[:, None]).reshape(-1, N)
        total += b_weight * evidence(log_lik, np.outer(mu_weight, level_weight).ravel())
    return total


def gammas():
    shape, shape_weight = nodes(stats.lognorm(0.5, scale=np.e), 60)
    rate, rate_weight = nodes(stats.gamma(2), 100)
    log_lik = stats.gamma.logpdf(VALUES, shape[:, None, None], scale=1 / rate[:, None])
    return evidence(log_lik.reshape(-1, N), np.outer(shape_weight, rate_weight).ravel())


def poissons(prior):
    return lambda: one_parameter(lambda rate: stats.poisson.logpmf(COUNTS, rate), prior)


FLOORED = priors.Truncated(priors.HierarchicalPrecision(2, priors.Gamma(2, 2)), low=0.5)
KERNELS = {
    "poisson": (mx.Poisson(priors.Gamma(1, 0.2)), COUNTS, poissons(stats.gamma(1, scale=5))),
    # Most draws from the untruncated prior miss, so empty components take slice steps.
    "poisson-slice": (
        mx.Poisson(priors.Truncated(priors.Normal(-10, 10), low=0)),
        COUNTS,
        poissons(stats.truncnorm(1, np.inf, -10, 10)),
    ),
    "exponential": (
        mx.Exponential(priors.Gamma(2, 2)),
        VALUES,
        lambda: one_parameter(
            lambda rate: stats.expon.logpdf(VALUES, scale=1 / rate), stats.gamma(2, scale=0.5)
        ),
    ),
    "normal": (mx.Normal(priors.Normal(2, 2), FLOORED), VALUES, floored_hierarchy),
    "gamma": (mx.Gamma(priors.LogNormal(1, 0.5), priors.Gamma(2, 1)), VALUES, gammas),
}


def sample(kernel, weights, how, monkeypatch, draws=2500):
    monkeypatch.setattr(ScalarProgram, "moves", 4 * (how == "moves"))
    monkeypatch.setattr(ScalarProgram, "jumps", 60 * (how == "jumps"))
    if how == "collapsed":
        monkeypatch.setattr(ScalarProgram, "collapsed", Collapsed(1, 2, 6))
    model = mx.Mixture(KERNELS[kernel][0], WEIGHTS[weights][0])
    return model.fit(
        KERNELS[kernel][1],
        seed=1,
        sampler="nuts" if how == "nuts" else "gibbs",
        chains=2,
        draws=draws,
        budget=1e-3,
        progress=False,
    )


# The comparison with the exact answer is the verdict here; NUTS has a few divergences on sticks.
@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kernel", "weights", "how"),
    [("poisson", weights, how) for weights in WEIGHTS for how in ("gibbs", "moves")]
    + [("poisson", weights, "nuts") for weights in ("dp", "dp-alpha", "pitman-yor", "sparse")]
    + [
        ("poisson-slice", "dp", "gibbs"),
        ("poisson-slice", "random-k", "gibbs"),
        ("exponential", "dp", "gibbs"),
        ("normal", "dp", "gibbs"),
        ("normal", "dp-alpha", "moves"),
        ("poisson", "pitman-yor", "collapsed"),
        ("normal", "dp-alpha", "collapsed"),
        ("normal", "random-k", "collapsed"),
        ("normal", "dp", "jumps"),
        ("normal", "dp-alpha", "jumps"),
        ("normal", "random-k", "moves"),
        ("normal", "dp", "nuts"),
        ("gamma", "pitman-yor", "moves"),
    ],
)
def test_number_of_clusters(kernel, weights, how, monkeypatch):
    mass = KERNELS[kernel][2]() * WEIGHTS[weights][1]()
    exact = np.bincount(N_CLUSTERS, mass)[1:] / mass.sum()
    drawn = sample(kernel, weights, how, monkeypatch)._described._cluster_counts
    assert_shares(drawn[:, None] == np.arange(1, N + 1), exact, resolves=0.07)
    assert_mean(drawn, exact @ np.arange(1, N + 1), resolves=0.25)


@pytest.mark.parametrize("how", ["gibbs", "moves"])
def test_number_of_components(how, monkeypatch):
    likelihood = KERNELS["poisson"][2]()
    mass = np.array([likelihood @ dirichlet(k, 1) for k in range(1, 9)])
    fit = sample("poisson", "random-k", how, monkeypatch, draws=5000)
    drawn = fit._described.sampled.draws.common["n_components"]
    assert_shares(drawn[:, None] == np.arange(1, 9), mass / mass.sum(), resolves=0.04)
