"""Default priors give way to the data, so a fit lies close to the maximum of the likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import pymix_stan as mx

QUIET = {"seed": 1, "progress": False}
COVARIATES = {
    "skewed": lambda rng: rng.lognormal(0, 2, 1000),
    "one far row": lambda rng: np.append(rng.normal(1, 1, 999), 99_999),
    "steep": lambda rng: rng.normal(1, 4, 1000),
}


@pytest.fixture(params=COVARIATES)
def x(request):
    return COVARIATES[request.param](np.random.default_rng(0))


def best_line(x, log_lik):
    """The likeliest intercept and slope, and their standard errors; `log_lik` is by row."""
    design = np.column_stack([np.ones(len(x)), x])
    coef = optimize.minimize(lambda c: -log_lik(design @ c).sum(), [0, 0], method="Nelder-Mead").x
    eta = design @ coef
    bend = (log_lik(eta + 1e-3) - 2 * log_lik(eta) + log_lik(eta - 1e-3)) / 1e-6
    return coef, np.sqrt(np.diag(np.linalg.inv(-design.T * bend @ design)))


def assert_near(found, best):
    assert (abs(found - best[0]) < 0.6 * best[1]).all(), (found, best)


@pytest.mark.parametrize("sampler", ["nuts", "gibbs"])
def test_logistic_regression(x, sampler):
    y = 1 * (np.random.default_rng(1).random(len(x)) < special.expit(2 * x - 2))
    model = mx.Mixture(mx.Regression("y ~ x", "binomial"), 1)
    fit = model.fit({"x": x, "y": y}, trials=1, sampler=sampler, **QUIET)
    assert fit.diagnostics.ok
    found = fit.summary().filter(like="coef", axis=0)["mean"]
    assert_near(found, best_line(x, lambda eta: special.log_expit((2 * y - 1) * eta)))


def test_poisson_regression():
    rng = np.random.default_rng(2)
    x = COVARIATES["skewed"](rng)
    y = rng.poisson(np.exp(1 - 2 * x))
    fit = mx.Mixture(mx.Regression("y ~ x", "poisson"), 1).fit({"x": x, "y": y}, **QUIET)
    found = fit.summary().filter(like="coef", axis=0)["mean"]
    assert_near(found, best_line(x, lambda eta: y * eta - np.exp(eta)))


@pytest.mark.parametrize("shape", ["skewed", "one far row"])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_weights_that_depend_on_a_covariate(shape, link):
    rng = np.random.default_rng(3)
    x, law = COVARIATES[shape](rng), stats.logistic if link == "logit" else stats.norm
    high = rng.random(len(x)) < law.cdf(1.5 * x - 1.5)
    table = pd.DataFrame({"x": x, "y": rng.normal(20 * high)})
    weights = mx.LogitWeights(2, "~ x") if link == "logit" else mx.ProbitSticks("~ x", 2)
    with (
        pytest.warns(mx.ConvergenceWarning, match="truncation")
        if link == "probit"
        else np.errstate()
    ):
        fit = mx.Mixture(mx.Regression("y ~ 1"), weights).fit(table, **QUIET)
    at_0, at_1 = law.ppf(fit.weights({"x": [0, 1]})[1])
    assert_near([at_0, at_1 - at_0], best_line(x, lambda eta: law.logcdf((2 * high - 1) * eta)))


@pytest.mark.parametrize(
    ("family", "law"),
    [
        ("gamma", stats.gamma(1e8, scale=1e-6)),
        ("weibull", stats.weibull_min(1e4, scale=50)),
        ("beta", stats.beta(3e6, 7e6)),
    ],
)
@pytest.mark.parametrize("k", [1, 2])
def test_very_narrow_clusters_keep_their_width(family, law, k):
    y = law.ppf((np.arange(15) + 0.5) / 15)
    fit = mx.Mixture(family, k).fit(np.append(y, 2 * y)[: 15 * k], **QUIET)
    drawn = fit.simulate(20_000, seed=1)
    # With 15 rows the predictive distribution is about a tenth wider than they are.
    assert 1 < stats.iqr(drawn[drawn < 1.5 * y.mean()]) / stats.iqr(y) < 1.35


def test_one_very_precise_parameter():
    y = np.random.default_rng(4).poisson(2e5, 1000)
    row = mx.Mixture("poisson", 1).fit(y, **QUIET).summary().loc["rate[0]"]
    assert abs(row["mean"] - y.mean()) < 4.5 * row["mcse_mean"]
    assert row["sd"] == pytest.approx((y.mean() / 1000) ** 0.5, rel=0.1)
