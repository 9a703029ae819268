"""Each draw's log-likelihood, as Stan reports it and as Python scores it, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import priors

pytestmark = pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")

N = 40
SAMPLERS = ["gibbs", "nuts"]
RNG = np.random.default_rng(3)
OBSERVED = {
    "plain": {},
    "counts and labels": {
        "counts": RNG.integers(1, 4, N),
        "labels": np.where(np.arange(N) < 4, np.arange(N) % 2, np.nan),
    },
    "subjects": {"subject": RNG.integers(12, size=N), "counts": RNG.integers(1, 3, N)},
}


def check(model, data, sampler, log_terms, observed, log_weights=None):
    """`log_terms(draw)` gives the log density by component and row."""
    fit = model.fit(data, sampler=sampler, seed=1, chains=1, draws=10, progress=False, **observed)
    counts = observed.get("counts", np.ones(len(data)))
    given = {name: x for name, x in observed.items() if name in ("trials", "exposure")}
    densities = fit.density_draws(data, **given).to_numpy()[0]
    for d in (0, 9):
        draw = fit.idata.posterior.dataset.isel(chain=0, draw=d)
        by_row = log_terms(draw)
        log_weight = log_weights(draw) if log_weights else np.log(draw.weight.to_numpy())[:, None]
        plain = special.logsumexp(by_row + log_weight, axis=0)
        np.testing.assert_allclose(densities[d], np.exp(plain), rtol=1e-8)
        if "subject" in observed:
            sums = pd.DataFrame((by_row * counts).T).groupby(observed["subject"]).sum()
            expected = special.logsumexp(sums.to_numpy().T + log_weight, axis=0).sum()
        else:
            labels = observed.get("labels", np.full(len(data), np.nan))
            ruled_out = np.isfinite(labels) & (labels != np.arange(len(by_row))[:, None])
            expected = (
                special.logsumexp(np.where(ruled_out, -np.inf, by_row + log_weight), 0) @ counts
            )
        # Draws are written with about seven figures.
        assert float(fit.idata.sample_stats.log_lik[0, d]) == pytest.approx(expected, abs=2e-3)
    return fit


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("covariance", ["full", "shared", "diagonal"])
@pytest.mark.parametrize(
    ("gaps", "observed"),
    [(0, "plain"), (0, "subjects"), (0.2, "counts and labels"), (0.2, "subjects")],
)
def test_multivariate_normal(sampler, covariance, gaps, observed):
    rng = np.random.default_rng(1)
    y = (rng.normal(size=(N, 3)) + 3 * rng.integers(2, size=(N, 1))) * [1, 100, 0.01] + [0, 50, 0]
    y[rng.random(y.shape) < gaps] = np.nan

    def log_terms(draw):
        cov = draw["cov"].to_numpy()
        cov = {"full": cov, "shared": [cov, cov], "diagonal": cov[..., None] * np.eye(3)}[
            covariance
        ]
        result = np.zeros((2, N))
        for k, i in np.ndindex(result.shape):
            if (at := np.flatnonzero(np.isfinite(y[i]))).size:
                root = stats.Covariance.from_cholesky(np.linalg.cholesky(cov[k][np.ix_(at, at)]))
                result[k, i] = stats.multivariate_normal(draw.mu.to_numpy()[k, at], root).logpdf(
                    y[i, at]
                )
        return result

    check(
        mx.Mixture(mx.MultivariateNormal(covariance), 2), y, sampler, log_terms, OBSERVED[observed]
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("observed", OBSERVED)
def test_latent_class(sampler, observed):
    rng = np.random.default_rng(2)
    items = pd.DataFrame(
        {"a": rng.choice([*"xy"], N), "b": rng.choice([*"pqr"], N), "c": rng.integers(5, size=N)}
    )
    items = items.mask(rng.random(items.shape) < 0.1)

    def log_terms(draw):
        names = [
            [f"{j}={x if j != 'c' else int(x)}" for j, x in row.dropna().items()]
            for _, row in items.iterrows()
        ]
        return np.array([np.log(draw.p.sel(answer=answers)).sum("answer") for answers in names]).T

    check(mx.Mixture("latent_class", 2), items, sampler, log_terms, OBSERVED[observed])


@pytest.mark.parametrize("observed", OBSERVED)
def test_bivariate_beta(observed):
    x = np.random.default_rng(3).beta(2, 3, (N, 2))

    def log_terms(draw):
        a, b, dependence = (draw[name].to_numpy() for name in ("a", "b", "dependence"))
        result = []
        for k, m in enumerate(a / (a + b)):
            corners = np.outer([-m[0], 1 - m[0]], [-m[1], 1 - m[1]])
            omega = dependence[k] / (-corners.min() if dependence[k] > 0 else corners.max())
            margins = stats.beta.logpdf(x, a[k], b[k]).sum(axis=1) - np.log(10 * 2)
            result.append(margins + np.log1p(omega * (x - m).prod(axis=1)))
        return np.array(result)

    model = mx.Mixture(mx.BivariateBeta([(0, 10), (-1, 1)]), 2)
    check(model, x * [10, 2] - [0, 1], "gibbs", log_terms, OBSERVED[observed])


def regression_case(family):
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"x": rng.normal(5, 2, N), "g": rng.choice([*"uv"], N)})
    table["y"] = rng.normal(size=N) if family in ("normal", "student_t") else rng.poisson(2, N)
    design = np.array([np.ones(N), table.x, table.g == "v"])
    size = table.y.clip(0).to_numpy() + rng.integers(1, 5, N)

    def log_terms(draw):
        eta, y = np.nan_to_num(draw.coef.to_numpy()) @ design, table.y.to_numpy()
        own = {
            name: draw[name].to_numpy().reshape(-1, 1)
            for name in ("sigma", "nu", "phi")
            if name in draw
        }
        match family:
            case "normal":
                return stats.norm.logpdf(y, eta, own["sigma"])
            case "student_t":
                return stats.t.logpdf(y, own["nu"], eta, own["sigma"])
            case "poisson":
                return stats.poisson.logpmf(y, size * np.exp(eta))
            case "binomial":
                return stats.binom.logpmf(y, size, special.expit(eta))
        return stats.nbinom.logpmf(y, own["phi"], own["phi"] / (own["phi"] + np.exp(eta)))

    given = {"poisson": {"exposure": size}, "binomial": {"trials": size}}.get(family, {})
    return table, design, log_terms, given


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    "family", ["normal", "student_t", "poisson", "negative_binomial", "binomial"]
)
@pytest.mark.parametrize("observed", ["counts and labels", "subjects"])
def test_regression(sampler, family, observed):
    table, _, log_terms, given = regression_case(family)
    shared = (
        {"normal": "sigma", "student_t": "nu"}.get(family, ()) if observed == "subjects" else ()
    )
    model = mx.Mixture(mx.Regression("y ~ x + g", family, shared=shared), 2)
    check(model, table, sampler, log_terms, OBSERVED[observed] | given)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("family", ["normal", "negative_binomial"])
def test_point_mass_beside_a_regression(sampler, family):
    table, _, log_terms, given = regression_case(family)
    table.loc[:9, "y"] = 0
    zero = (table.y == 0).to_numpy()

    def with_zeros(draw):
        line = np.where(zero & (family == "normal"), -np.inf, log_terms(draw)[1])
        return np.array([np.where(zero, 0, -np.inf), line])

    model = mx.Mixture(
        [mx.PointMass(0), mx.Regression("y ~ x + g", family, coef=priors.Normal(0, 1))]
    )
    check(model, table, sampler, with_zeros, given)


def test_logit_weights():
    table, design, log_terms, _ = regression_case("normal")

    def log_weights(draw):
        return special.log_softmax(draw.weight_coef.to_numpy() @ design[:2], axis=0)

    model = mx.Mixture(mx.Regression("y ~ x + g"), mx.LogitWeights(3, "~ x"))
    check(model, table, "nuts", log_terms, {}, log_weights)


def test_probit_sticks():
    table, design, _, _ = regression_case("normal")
    model = mx.Mixture(mx.Regression("y ~ x + g"), mx.ProbitSticks("~ x", truncation=4))
    fit = model.fit(table, seed=1, chains=1, draws=10, progress=False)
    draws = fit._described.sampled.draws
    own = {name: values[-1] for name, values in draws.parameters.items()}
    sticks = np.vstack([stats.norm.cdf(own["probit_coef"][:-1] @ design[:2]), np.ones(N)])
    weight = sticks * np.vstack([np.ones(N), np.cumprod(1 - sticks[:-1], axis=0)])
    density = np.sum(
        weight * stats.norm.pdf(table.y, own["coef"] @ design, own["sigma"][:, None]), 0
    )
    np.testing.assert_allclose(fit.density_draws(table)[0, -1], density, rtol=1e-8)
    np.testing.assert_allclose(draws.weight[-1], weight.mean(axis=1), atol=1e-5)
    assert draws.stats["log_lik"][-1] == pytest.approx(np.log(density).sum(), abs=2e-3)
