"""Results against the same sums written plainly, and every method on every kind of fit."""

from dataclasses import replace

import arviz_stats
import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import integrate, stats
from scipy.special import logsumexp

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.posterior import report
from pymix_stan.results.described import Described

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore:Leave-one-out is unreliable"
)
DP = mx.DirichletProcess()


def fit(kernel, weights, y, **options):
    return mx.Mixture(kernel, weights).fit(y, seed=1, progress=False, **options)


@pytest.fixture(scope="module", params=[3, DP], ids=["finite", "dp"])
def case(request):
    """A fit, its data, and weight times density shaped (draw, component, row)."""
    y = np.random.default_rng(0).normal(np.repeat([0, 5, 10], 25))
    result = fit("normal", request.param, y)
    prefix = "raw_" if request.param is DP else ""
    weight, mu, sigma = (
        result.idata.posterior[prefix + name].values.reshape(4000, -1, 1)
        for name in ("weight", "mu", "sigma")
    )
    return result, y, weight * stats.norm.pdf(y, mu, sigma)


def test_densities_are_averaged_over_draws(case):
    result, y, terms = case
    density = terms.sum(axis=1)
    np.testing.assert_allclose(result.density_draws(y).values.reshape(density.shape), density)
    np.testing.assert_allclose(result.log_density(y), np.log(density.mean(axis=0)))
    expected = [density.mean(axis=0), *np.quantile(density, [0.1, 0.9], axis=0)]
    np.testing.assert_allclose(result.density(y, prob=0.8).T, expected)


def test_density_integrates_to_the_cdf_and_to_one(case):
    x = 5 + 3 * np.sinh(np.linspace(-9, 9, 1001))
    area = integrate.cumulative_simpson(case[0].density(x)["mean"], x=x, initial=0)
    np.testing.assert_allclose(area[::50], case[0].cdf(x[::50])["mean"], atol=1e-4)
    assert area[-1] == pytest.approx(1, abs=1e-4)


def test_similarity(case):
    result, _, terms = case
    shares = (terms / terms.sum(axis=1, keepdims=True)).reshape(-1, terms.shape[2])
    expected = shares.T @ shares / len(terms)
    np.fill_diagonal(expected, 1)
    np.testing.assert_allclose(result.similarity(), expected, atol=1e-5)


def test_partition_membership_and_summary_agree(case):
    result, y, _ = case
    partition, membership = result.partition(), result.membership()
    main = np.sort(partition.value_counts().index[:3])
    assert (partition == np.repeat(main, 25)).mean() > 0.95
    assert (membership.idxmax(axis=1) == partition).mean() > 0.95
    np.testing.assert_allclose(membership.sum(axis=1), 1)
    mu = result.summary().loc[[f"mu[{k}]" for k in main]]
    assert (abs(mu["mean"] - [y[partition == k].mean() for k in main]) < mu["sd"]).all()


def test_loo_equals_arviz_on_the_full_array(case):
    result, _, terms = case
    tree = result.idata.copy()
    log_lik = np.log(terms.sum(axis=1)).reshape(4, 1000, -1)
    tree["log_likelihood"] = xr.Dataset({"y": (["chain", "draw", "row"], log_lik)})
    expected, ours = arviz_stats.loo(tree, pointwise=True, reff=1.0), result.loo()
    np.testing.assert_allclose(ours.elpd_i, expected.elpd_i)
    np.testing.assert_allclose(ours.pareto_k, expected.pareto_k)
    np.testing.assert_allclose([ours.se, ours.p], [expected.se, expected.p])


def test_loo_equals_leaving_each_row_out():
    y = np.random.default_rng(0).poisson(3, 40) * (np.arange(40) % 3 > 0)
    result = fit([mx.PointMass(0), mx.Poisson(priors.Gamma(2, 1))], None, y)
    weight, rate = np.linspace(0.001, 0.999, 200)[:, None, None], np.linspace(0.5, 7, 200)[:, None]
    log_lik = np.log(weight * (y == 0) + (1 - weight) * stats.poisson.pmf(y, rate))
    joint = log_lik.sum(axis=2, keepdims=True) + stats.gamma.logpdf(rate, 2)
    exact = logsumexp(joint) - logsumexp(joint - log_lik, axis=(0, 1))
    # Four standard errors of a mean of log-likelihoods.
    error = (
        result.density_draws(y).pipe(np.log).std(["chain", "draw"]) / result.diagnostics.ess**0.5
    )
    assert (abs(result.loo().elpd_i.values - exact) < 4 * error.values).all()


def test_ess_and_r_hat_equal_arviz():
    walks = np.random.default_rng(0).normal(size=(3, 4, 301)).cumsum(axis=2) % 7
    walks[1], walks[2, 0] = walks[1].round(), 3 * walks[2, 0]
    expected = array_stats.ess(walks, method="bulk"), array_stats.rhat(walks, method="rank")
    np.testing.assert_allclose(report.mixing(walks), expected, rtol=1e-10)


def test_simulated_rows_follow_the_cdf(case):
    x = np.linspace(-3, 13, 9)
    seen = (case[0].simulate(20_000, seed=1)[:, None] <= x).mean(axis=0)
    np.testing.assert_allclose(seen, case[0].cdf(x)["mean"], atol=4 * 0.5 / 20_000**0.5)


def test_compare_ranks_and_refuses(case):
    result, y, _ = case
    one = fit("normal", 1, y)
    assert mx.compare({"one": one, "more": result}).index.tolist() == ["more", "one"]
    with pytest.raises(ValueError, match="different data"):
        mx.compare({"one": one, "other": fit("normal", 1, y + 1)})


def test_relabelling_undoes_any_permutation():
    result = fit("normal", 2, mx.datasets.faithful().waiting)
    order = np.random.default_rng(0).permuted(np.tile([0, 1], (4000, 1)), axis=1)
    draws = result._described.sampled.draws.permuted(order)
    switched = replace(
        result, _described=Described(replace(result._described.sampled, draws=draws))
    )
    for method in ("stephens", "ecr", "pivot", "order", "mu"):
        np.testing.assert_allclose(switched.relabel(method).summary(), result.summary())


def test_printing_shows_priors_and_escapes_names(case):
    text = str(case[0])
    assert all(part in text for part in ("mu[2]", "mu ~ Normal(", "Diagnostics: ok"))
    y = mx.datasets.galaxies().rename("<script>")
    assert "<script>" not in mx.Mixture("normal", 2).sample_prior(y, draws=10)._repr_html_()


def test_short_runs_are_not_ok():
    with pytest.warns(mx.ConvergenceWarning, match="too few effective draws.*Raise draws="):
        result = fit("normal", 2, mx.datasets.faithful().waiting, draws=5)
    with pytest.raises(ValueError, match="at least 100 draws"):
        result.loo()


RNG = np.random.default_rng(1)
GROUP = np.arange(60) % 2
Y, COUNTS = RNG.normal(4 + 5 * GROUP), RNG.poisson(1 + 7 * GROUP)
CENSORED = mx.Intervals(Y.clip(max=9), np.where(Y > 9, np.inf, Y))
EVERY_WAY = {"counts": np.arange(60) % 4, "se": 0.3, "labels": [0, 1] + [None] * 58}
BUGS = mx.Normal(priors.Normal(0, 1000), priors.Precision(priors.Gamma(0.001, 0.001)))
UNLIKE = [
    mx.Normal(4, shared="sigma"),
    mx.StudentT(priors.Normal(9, 1), nu=4, shared="sigma"),
    mx.Uniform(-5, 20),
]


@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kernel", "weights", "data", "options"),
    [
        ("normal", DP, CENSORED, EVERY_WAY | {"truncate": (0, None)}),
        ("normal", 1, Y, {"chains": 1}),
        ("gamma", mx.RandomK(), Y, {}),
        (UNLIKE, None, Y, {}),
        (BUGS, 3, Y, {}),
        ([mx.Normal(4, 1)], None, Y, {}),
        (mx.Poisson(priors.Gamma(0.001, 0.001)), DP, COUNTS, {"exposure": 2}),
        ("binomial", DP, COUNTS, {"trials": 20}),
    ],
)
def test_every_method_works(kernel, weights, data, options):
    result = fit(kernel, weights, data, draws=100, **options)
    np.testing.assert_allclose(result.membership().sum(axis=1), 1)
    assert result.n_clusters().sum() == pytest.approx(1)
    assert set(result.partition()) <= set(result.membership().columns)
    assert result.uncertainty().between(-1e-12, 1).all()
    assert result.cdf([1, 5, 9])["mean"].is_monotonic_increasing
    finite = [result.summary()["mean"], result.simulate(5), result.similarity(), result.loo().elpd]
    assert all(np.isfinite(np.asarray(each)).all() for each in finite)
    assert result.credible_ball().radius >= 0
    assert "Diagnostics" in str(result)
