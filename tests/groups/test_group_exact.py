"""Posteriors for groups and sites against enumeration, quadrature and importance sampling."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from monte_carlo import assert_mean, flat
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.inference import starting
from pymix_stan.inference.programs.base import Collapsed
from pymix_stan.inference.programs.scalar import ScalarProgram

# A fixed number of draws need not pass the diagnostics, and one component always fills its part.
pytestmark = pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")

POISSON = mx.Poisson(priors.Gamma(2, 0.4))
COUNTS, GROUP = np.array([0, 1, 9, 1, 8, 14]), np.array([0, 0, 0, 1, 1, 2])


def fitted(kernel, prior, data, draws=4000, **placed):
    return mx.Mixture(kernel, prior).fit(
        data, seed=1, chains=2, draws=draws, progress=False, **placed
    )


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [(items[0],), *rest]
        for i, block in enumerate(rest):
            yield [*rest[:i], (items[0], *block), *rest[i + 1 :]]


def ewens(blocks, alpha):
    sizes = np.array([len(block) for block in blocks])
    return np.prod(alpha * special.gamma(sizes)) / special.poch(alpha, sizes.sum())


@cache
def one_component(rows):
    total = COUNTS[list(rows)].sum()
    return 0.4**2 * special.poch(2, total) / (0.4 + len(rows)) ** (2 + total)


@cache
def one_process(rows, alpha):
    return sum(ewens(p, alpha) * np.prod(list(map(one_component, p))) for p in partitions(rows))


def rows_of(groups):
    return tuple(np.flatnonzero(np.isin(GROUP, groups)))


@pytest.mark.parametrize("collapsed", [Collapsed(), Collapsed(2, 2, 6)], ids=["plain", "collapsed"])
def test_nested_groups_share_as_enumeration_says(collapsed, monkeypatch):
    monkeypatch.setattr(ScalarProgram, "collapsed", collapsed)
    monkeypatch.setattr(ScalarProgram, "moves", 12)
    mass = np.zeros((3, 3))
    for blocks in partitions((0, 1, 2)):
        each = ewens(blocks, 1.5) * np.prod([one_process(rows_of(b), 0.7) for b in blocks])
        for block in blocks:
            mass[np.ix_(block, block)] += each
    fit = fitted(POISSON, mx.NestedDP(1.5, 0.7, 12), COUNTS, groups=GROUP)
    chosen = flat(fit.idata.posterior["distribution"])
    same = chosen[:, None] == chosen[..., None]
    assert_mean(same, mass / mass[0, 0], resolves=0.06, slack=1e-12)
    np.testing.assert_allclose(fit.group_similarity(), same.mean(axis=0))


def test_merged_groups_keep_their_weight_in_the_restaurant(monkeypatch):
    monkeypatch.setattr(ScalarProgram, "moves", 12)
    begin, leader = starting.begin, np.array([0, 0, 2, 3])

    def merged(*arguments):
        sampler = begin(*arguments)
        rows = sampler.program.rows
        rows = replace(rows, extras={"group": leader[rows.extras["group"]]})
        sampler.program, sampler.leader = replace(sampler.program, rows=rows), leader
        return sampler

    monkeypatch.setattr(starting, "begin", merged)
    together, apart = (
        ewens(blocks, 1.5) * np.prod([one_process(rows_of(b), 0.7) for b in blocks])
        for blocks in ([(0, 1, 2)], [(0, 1), (2,)])
    )
    fit = fitted(POISSON, mx.NestedDP(1.5, 0.7, 12), COUNTS, groups=GROUP)
    chosen = flat(fit.idata.posterior["distribution"])
    assert (chosen[:, 0] == chosen[:, 1]).all()
    assert_mean(chosen[:, 0] == chosen[:, 2], together / (together + apart), resolves=0.05)


@pytest.mark.parametrize("collapsed", [Collapsed(), Collapsed(2, 2, 6)], ids=["plain", "collapsed"])
def test_common_share_is_as_enumeration_says(collapsed, monkeypatch):
    monkeypatch.setattr(ScalarProgram, "collapsed", collapsed)
    monkeypatch.setattr(ScalarProgram, "moves", 12)
    mass = mean = 0
    for is_common in map(np.array, product([False, True], repeat=len(COUNTS))):
        parts = [is_common, *(~is_common & (j == GROUP) for j in range(3))]
        each = np.prod([one_process(tuple(np.flatnonzero(part)), 0.7) for part in parts])
        each *= special.beta(1 + is_common.sum(), 1 + np.sum(~is_common))
        mass, mean = mass + each, mean + each * (1 + is_common.sum()) / (2 + len(COUNTS))
    fit = fitted(POISSON, mx.CommonPlusGroupDP(0.7, truncation=12), COUNTS, groups=GROUP)
    assert_mean(flat(fit.idata.posterior["share"]), mean / mass, resolves=0.04)


def test_hierarchical_clusters_are_as_enumeration_says():
    mass = np.zeros(len(COUNTS) + 1)
    for seating in product(*(list(partitions(rows_of([j]))) for j in range(3))):
        seated = np.prod([ewens(tables, 2) for tables in seating])
        for dishes in partitions(sum(map(tuple, seating), ())):
            fits = [one_component(tuple(sorted(sum(tables, ())))) for tables in dishes]
            mass[len(dishes)] += seated * ewens(dishes, 0.8) * np.prod(fits)
    fit = fitted(POISSON, mx.HierarchicalDP(2, 0.8, 15), COUNTS, groups=GROUP)
    found = flat(fit.idata.sample_stats["n_clusters"])
    assert_mean(found[:, None] == [2, 3, 4], mass[2:5] / mass.sum(), resolves=0.07)


def log_evidence(y, df, scale, mu_sd):
    """Of normal rows: the covariance is integrated exactly, and the mean on a grid."""
    n, d = y.shape
    steps = np.linspace(-8, 8, 81) / n**0.5
    mu = y.mean(axis=0) + np.array(list(product(steps, repeat=d)))
    gap = mu - y.mean(axis=0)
    scatter = n * (np.atleast_2d(np.cov(y.T, bias=True)) + gap[:, None] * gap[..., None])
    given_mu = (
        d * df / 2 * np.log(scale)
        - (df + n) / 2 * np.linalg.slogdet(scatter + scale * np.eye(d))[1]
    )
    given_mu += special.multigammaln((df + n) / 2, d) - special.multigammaln(df / 2, d)
    prior = stats.norm(0, mu_sd).logpdf(mu).sum(axis=1) + d * np.log(steps[1] - steps[0])
    return special.logsumexp(given_mu + prior)


@pytest.mark.parametrize(
    ("kernel", "d", "shift"),
    [
        (mx.Normal(priors.Normal(0, 30), priors.Precision(priors.Gamma(2.5, 2))), 1, 0.27),
        (mx.MultivariateNormal(mu=priors.Normal(0, 30), cov=priors.InverseWishart(5, 4)), 2, 0.29),
    ],
    ids=["normal", "multivariate"],
)
def test_large_groups_split_and_merge_as_quadrature_says(kernel, d, shift):
    # No draw from so wide a prior fits 400 rows, so only splits and merges can cross.
    noise = np.random.default_rng(1).normal(size=(3, 400, d))
    # Each group has exactly its mean and a unit covariance, so that neither answer is certain.
    noise = 400**0.5 * np.linalg.qr(noise - noise.mean(axis=1, keepdims=True)).Q
    y = noise + np.array([0, 0.03, shift])[:, None, None]
    mass = np.zeros(4)
    together = log_evidence(y.reshape(-1, d), 5, 4, 30)
    for blocks in partitions((0, 1, 2)):
        log_mass = sum(log_evidence(y[list(b)].reshape(-1, d), 5, 4, 30) for b in blocks)
        mass[len(blocks)] += ewens(blocks, 1) * np.exp(log_mass - together)
    assert 0.1 < mass[1] / mass.sum() < 0.9
    fit = fitted(kernel, mx.NestedDP(1, 1, 1), y.reshape(-1, d), groups=np.repeat([0, 1, 2], 400))
    found = flat(fit.idata.posterior["n_distributions"]) == 1
    assert_mean(found, mass[1] / mass.sum(), resolves=0.08)


def test_latent_sticks_agree_with_weighted_draws_from_the_definition():
    y, x, n, k = np.array([-1.0, -0.7, 1.8, 1.5]), np.array([0, 1, 2, 2.5]), 200_000, 12
    rng = np.random.default_rng(1)
    reach, alpha = rng.lognormal(0.5, 1, n), rng.gamma(4, 1 / 4, n)
    # Along one coordinate this field is a Markov chain. The last site is a new one.
    z = [rng.normal(size=n)]
    for gap in [*np.diff(x), 0.5]:
        z.append(rng.normal(np.exp(-gap / reach) * z[-1], np.sqrt(-np.expm1(-2 * gap / reach))))
    left = np.cumprod(rng.beta(alpha, 1, (k - 1, n)), axis=0)
    label = np.array([np.sum(special.ndtr(-each) < left, axis=0) for each in z])
    mu = -1.5 * special.ndtri(np.cumprod(rng.random((k, n)), axis=0))[label, np.arange(n)]
    terms = stats.norm(mu[:4], 0.8).pdf(y[:, None])
    weight = terms.prod(axis=0) / terms.prod(axis=0).sum()
    values = np.array([np.log(reach), alpha, z[0], stats.norm(mu[4], 0.8).pdf(1)])
    error = np.sqrt((values - (values @ weight)[:, None]) ** 2 @ weight**2)

    prior = mx.LatentSticks(priors.Gamma(4, 4), priors.LogNormal(0.5, 1), k)
    fit = fitted(mx.Normal(priors.Normal(0, 1.5), 0.8), prior, y, draws=10_000, coords=x)
    drawn = fit.idata.posterior
    found = [np.log(flat(drawn["range"])), flat(drawn["alpha"]), flat(drawn["field"])[:, 0]]
    found.append(flat(fit.density_draws([1], coords=3)))
    assert_mean(np.column_stack(found), values @ weight, resolves=0.15, slack=error)
    exact = np.log(
        terms.prod(axis=0).sum() / [np.delete(terms, i, 0).prod(0).sum() for i in range(4)]
    )
    np.testing.assert_allclose(fit.loo().elpd_i, exact, atol=0.2)
