"""Steps with the parameters summed out, against a sum over all the partitions of 8 rows."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from monte_carlo import assert_mean, assert_shares
from partitions import (
    IN_SUBSET,
    N_CLUSTERS,
    WEIGHTS,
    N,
    dirichlet,
    evidence,
    partitions,
    pitman_yor,
)
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import backend, priors
from pymix_stan.inference.programs.base import Collapsed, Program

# The comparison with the exact answer is the verdict here.
pytestmark = pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")

POINTS = np.array(
    [
        [-1.5, -1.2],
        [-1.1, -0.7],
        [-0.9, -1.3],
        [0.1, 0.6],
        [0.1, 0.6],
        [1.4, 0.2],
        [1.9, 0.9],
        [2, -1],
    ]
)
WITH_GAPS = np.where(np.isin(np.arange(16).reshape(8, 2), [1, 7, 9, 12]), np.nan, POINTS)
ANSWERS = np.array(
    [[0, 0, 0], [0, 0, 0], [0, 1, 0], [1, 1, 1], [1, 1, 2], [1, np.nan, 2], [1, 0, 1], [0, 1, 2]]
)
MARKS = np.hstack([ANSWERS[:, [j]] == np.arange(n) for j, n in enumerate([2, 2, 3])])
DF, SCALE, MU_SD, ALPHA = 5, 1.5, 1.5, 0.4


def of_answers():
    """Each partition's likelihood under Dirichlet(ALPHA) priors, by Polya's urn."""
    each = np.ones(2**N)
    for counts in np.split(IN_SUBSET @ MARKS, [2, 4], axis=1):
        each *= special.poch(ALPHA, counts).prod(axis=1)
        each /= special.poch(ALPHA * counts.shape[1], counts.sum(axis=1))
    return each[partitions()].prod(axis=1)


def of_flat_mean():
    """The same for normals whose mean has the constant density 1 / (2 pi), row by row."""
    each = np.ones(2**N)
    for subset, chosen in enumerate(IN_SUBSET[1:] > 0, start=1):
        *earlier, last = np.flatnonzero(chosen)
        each[subset] = 1 / (2 * np.pi)
        if n := len(earlier):
            y, df = POINTS[earlier], DF + n - 2
            scatter = SCALE * np.eye(2) + (y - y.mean(axis=0)).T @ (y - y.mean(axis=0))
            law = stats.multivariate_t(y.mean(axis=0), scatter * (n + 1) / (n * df), df)
            each[subset] = each[subset - (1 << last)] * law.pdf(POINTS[last])
    return each[partitions()].prod(axis=1)


@cache
def of_normals(covariance, has_gaps):
    """The same under the true prior, as an average over draws from it."""
    rng, n = np.random.default_rng(0), 200_000
    mu = rng.normal(0, MU_SD, (n, 1, 2))
    if covariance == "full":
        cov = stats.invwishart(DF, SCALE * np.eye(2)).rvs(n, random_state=rng)
    else:
        cov = SCALE / rng.chisquare(DF, (n, 2, 1)) * np.eye(2)
    y = WITH_GAPS if has_gaps else POINTS
    alone = stats.norm.logpdf(y, mu, np.sqrt(np.diagonal(cov, axis1=1, axis2=2))[:, None])
    squares = np.einsum("nri,nij,nrj->nr", y - mu, np.linalg.inv(cov), y - mu)
    both = -(squares + np.linalg.slogdet(2 * np.pi * cov)[1][:, None]) / 2
    return evidence(np.where(np.isnan(both), np.nansum(alone, axis=2), both), np.full(n, 1 / n))


def normal(covariance):
    prior = priors.InverseWishart(DF, SCALE)
    return mx.MultivariateNormal(covariance, priors.Normal(0, MU_SD), prior)


KERNELS = {
    "full": (normal("full"), POINTS, lambda: of_normals("full", False)),
    "full-gaps": (normal("full"), WITH_GAPS, lambda: of_normals("full", True)),
    "diagonal-gaps": (normal("diagonal"), WITH_GAPS, lambda: of_normals("diagonal", True)),
    "categorical": (mx.LatentClass(ALPHA), ANSWERS, of_answers),
}
PRIORS = WEIGHTS | {"three": (mx.Dirichlet(3, 0.7), lambda: dirichlet(3, 0.7))}


def assert_clusters(drawn, mass, slack=0.0):
    exact = np.bincount(N_CLUSTERS, mass)[1:] / mass.sum()
    assert_shares(drawn[:, None] == np.arange(1, N + 1), exact, resolves=0.06, slack=slack)
    assert_mean(drawn, exact @ np.arange(1, N + 1), resolves=0.2, slack=2 * slack)


@pytest.mark.parametrize(
    ("kernel", "weights"),
    [("categorical", weights) for weights in PRIORS]
    + [("full", weights) for weights in ("dp-alpha", "pitman-yor", "random-k", "three")]
    + [("full-gaps", "dp"), ("diagonal-gaps", "dp"), ("diagonal-gaps", "random-k")],
)
def test_number_of_clusters(kernel, weights, monkeypatch):
    monkeypatch.setattr(Program, "collapsed", Collapsed(1, 2, 6))
    kernel, data, likelihood = KERNELS[kernel]
    fit = mx.Mixture(kernel, PRIORS[weights][0]).fit(
        pd.DataFrame(data),
        seed=1,
        sampler="gibbs",
        resolution=None if data is ANSWERS else 0,
        chains=2,
        draws=3000,
        progress=False,
    )
    # The average over the prior errs by about this much.
    slack = 0.003 * (data is not ANSWERS)
    assert_clusters(fit._described._cluster_counts, likelihood() * PRIORS[weights][1](), slack)


def test_a_truncation_that_binds_is_respected(monkeypatch):
    counts = []
    for amounts in (Collapsed(), Collapsed(1, 2, 6)):
        monkeypatch.setattr(Program, "collapsed", amounts)
        model = mx.Mixture(mx.LatentClass(ALPHA), mx.PitmanYor(0.3, 2, truncation=3))
        fit = model.fit(pd.DataFrame(ANSWERS), seed=1, chains=2, draws=4000, progress=False)
        counts.append(fit._described.sampled.draws.weight)
    assert_mean(counts[0] - counts[1], 0, resolves=0.05)


def steps_alone(kernel, n_scans, n_moves, error=0.0):
    """Check how often each two rows share a cluster, and how many clusters there are."""
    if kernel == "categorical":
        points, prior, likelihood = np.c_[np.ones(N), MARKS], [0, ALPHA, 2, 2, 3], of_answers()
    else:
        padded = np.c_[np.ones(N), POINTS]
        points = (padded[:, :, None] * padded[:, None])[:, *np.triu_indices(3)]
        prior, likelihood = [1, DF, SCALE / 2, SCALE / 2, 0, 0], of_flat_mean()
    data = {"N": N, "S": points.shape[1], "P": len(prior), "points": points.T, "prior": prior}
    data |= {"n_scans": n_scans, "n_moves": n_moves, "error": error}
    data["known"] = [np.arange(N) // 4, np.arange(N) // 3, np.arange(N) % 2]
    program = Path(__file__).with_name("collapsed_steps.stan")
    seed = int(np.random.default_rng(1).integers(2**30))
    label = backend.generate(program, data, [{}], seed=seed).values["label"][0, 0]
    mass = likelihood * pitman_yor(1)
    assert_clusters(np.array([len(set(each)) for each in label]), mass)
    members = IN_SUBSET[partitions()]
    together = np.einsum("p,pci,pcj->ij", mass / mass.sum(), members, members)
    assert_mean(label[:, :, None] == label[:, None], together, resolves=0.06, slack=1e-9, errors=5)


@pytest.mark.parametrize("kernel", ["full", "categorical"])
@pytest.mark.parametrize(("n_scans", "n_moves"), [(2, 0), (0, 30)], ids=["scans", "moves"])
def test_each_step_alone(kernel, n_scans, n_moves):
    steps_alone(kernel, n_scans, n_moves)


def test_a_wrong_ratio_fails():
    with pytest.raises(AssertionError, match="is not"):
        steps_alone("categorical", 1, 30, error=0.3)
