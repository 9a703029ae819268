"""Compressed rows give the likelihood and the posterior of the rows that they stand for."""

from dataclasses import replace

import numpy as np
import pytest
from monte_carlo import assert_same_mean, flat
from scipy import special, stats

import pymix_stan as mx
from pymix_stan.data.draws import Draws
from pymix_stan.posterior import compress, problem
from pymix_stan.posterior.likelihood import total_log_lik


def two_normals(n, seed=1):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(n) < 0.4, rng.normal(-2, 1, n), rng.normal(2, 0.6, n))


SHAPES = {
    "normal": two_normals(20_000),
    "heavy": np.random.default_rng(2).standard_cauchy(20_000),
    "clumped": np.r_[np.random.default_rng(3).normal(0, 1e-9, 9000), two_normals(900), 1e9],
}


@pytest.mark.parametrize("name", SHAPES)
def test_nodes_have_whole_weights_and_keep_the_moments(name):
    values = np.unique(SHAPES[name])
    count = 1.0 + np.arange(len(values)) % 3
    nodes, weights = compress.quadrature(values, count, 32)
    assert len(nodes) < 600
    assert (weights >= 1).all() and (weights == weights.round()).all()
    assert values[0] <= nodes.min() and nodes.max() <= values[-1]
    for power in range(compress.POINTS + 1):
        scale = count @ np.abs(values) ** power
        assert abs(weights @ nodes**power - count @ values**power) < 1e-8 * scale


def test_few_rows_are_left_alone():
    problem = mx.Mixture("normal", 2)._problem(two_normals(300), {}, None)
    assert problem.compressed is problem.rows


def test_censored_and_exact_rows_keep_their_likelihood():
    rng = np.random.default_rng(1)
    time, limit = rng.gamma(rng.choice([2, 12], 20_000)), rng.uniform(3, 25, 20_000)
    data = mx.Intervals(np.minimum(time, limit), np.where(time > limit, np.inf, time))
    problem = mx.Mixture("gamma", 2)._problem(data, {}, None)
    shape, rate = np.exp(rng.normal(0, 0.02, (2, 6, 2))) * [[[2, 12]], [[1, 1]]]
    laws = stats.gamma(shape[..., None], scale=1 / rate[..., None])
    terms = np.where(time > limit, laws.logsf(limit), laws.logpdf(time))
    exact = special.logsumexp(terms, b=0.5, axis=1).sum(axis=1)
    draws = Draws(np.full((6, 2), np.log(0.5)), {"shape": shape, "rate": rate})
    assert len(problem.compressed) < 1000
    assert total_log_lik(problem.components, draws, problem.compressed) == pytest.approx(
        exact, abs=compress.TOLERANCE
    )


def test_the_check_sees_a_chain_that_ends_on_a_node():
    problem = mx.Mixture("normal", 2)._problem(two_normals(5000), {}, None)
    nodes, (mu, sigma) = problem.compressed, np.tile([[[-2.0, 2]], [[1, 0.6]]], (1, 400, 1))
    draws = Draws(np.log(np.tile([0.4, 0.6], (400, 1))), {"mu": mu, "sigma": sigma}, chains=4)
    assert compress.error(problem.components, draws, problem.rows, nodes) < compress.TOLERANCE
    mu[199, 1], sigma[199, 1] = nodes.y[nodes.count.argmax()], 1e-6
    assert compress.error(problem.components, draws, problem.rows, nodes) > 1


def test_twelve_million_rows_have_one_mode():
    y = two_normals(300)
    fit = mx.Mixture("normal", 2).fit(y, counts=40_000, seed=1, progress=False)
    assert (fit.sampling.sampler, fit.diagnostics.ok) == ("nuts", True)


def fitted(y, sampler):
    return mx.Mixture("normal", 2).fit(y, seed=1, sampler=sampler, draws=2500, progress=False)


def unknowns(fit):
    return np.hstack([flat(fit.idata.posterior[name]) for name in ("weight", "mu", "sigma")])


@pytest.fixture(scope="module")
def uncompressed():
    with pytest.MonkeyPatch.context() as patch:
        for module in (compress, problem):
            patch.setattr(module, "compress", lambda components, rows, bins: rows)
        fit = fitted(two_normals(2000), "nuts")
    assert fit.sampling.rows == 2000
    return unknowns(fit)


@pytest.mark.parametrize("sampler", ["nuts", "gibbs"])
def test_compressed_and_uncompressed_fits_agree(uncompressed, sampler):
    fit = fitted(two_normals(2000), sampler)
    assert fit.sampling.rows < 400
    assert 0 < fit.sampling.compression_error < compress.TOLERANCE
    ours, sd = unknowns(fit), uncompressed.std(axis=0)
    assert_same_mean(ours, uncompressed, resolves=0.2 * sd)
    centre = uncompressed.mean(axis=0)
    assert_same_mean((ours - centre) ** 2, (uncompressed - centre) ** 2, resolves=0.3 * sd**2)


def test_a_fit_refines_a_compression_that_is_too_coarse(uncompressed, monkeypatch):
    make = mx.Mixture._problem
    monkeypatch.setattr(mx.Mixture, "_problem", lambda *given: replace(make(*given), bins=2))
    fit = fitted(two_normals(2000), "nuts")
    assert any("refined the compression" in repair for repair in fit.sampling.repairs)
    assert fit.diagnostics.ok
    assert fit.sampling.compression_error < compress.TOLERANCE
    assert_same_mean(unknowns(fit), uncompressed, resolves=0.2 * uncompressed.std(axis=0))


@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
def test_a_narrow_cluster_inside_a_broad_one_is_not_blurred():
    rng = np.random.default_rng(0)
    for _ in range(5):
        y = np.append(rng.normal(size=2000), rng.normal(0.5, 0.001, 40))
        fit = mx.Mixture("normal", 2).fit(y, seed=1, draws=100, progress=False)
        assert fit.summary().filter(like="sigma[", axis=0)["mean"].min() < 0.002
