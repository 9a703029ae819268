"""Posterior means of small models, against quadrature with SciPy's likelihood."""

import numpy as np
import pytest
import scipy_truth as truth
from monte_carlo import assert_mean
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.inference.programs.scalar import ScalarProgram

INF = np.inf
RATE, RATE_LAW = priors.Gamma(4, 1), stats.gamma(4)
COUNTS = [2, 2, 3, 2, 6, 5, 6, 4, 2, 6]
BINS = mx.Intervals([0, 2, 1, 2, 5, 6, 5, 1, 3, 6], [2, 2, 1, 4, INF, INF, 9, 3, 3, 6])


def grid(n, *laws):
    """A product Gauss-Legendre rule on the priors' quantiles: a column for each, and weights."""
    x, weight = special.roots_legendre(n)
    columns = np.meshgrid(*(law.ppf((x + 1) / 2) for law in laws), indexing="ij")
    mass = np.prod(np.meshgrid(*[weight] * len(laws)), axis=0)
    return np.column_stack([column.ravel() for column in columns]), mass.ravel()


def compare(model, data, given, how, monkeypatch, *, first_weight, parameters, mass, describe):
    """Hold the posterior means of `describe(weight, parameters)` to their exact values."""
    weight = np.column_stack([first_weight, 1 - first_weight])
    families = [kernel.family() for kernel in model.components.kernels]
    laws = truth.scalar_laws(families, parameters, given)
    log_lik = truth.likelihood(laws, weight, data, **given)[1]
    mass = mass * np.exp(log_lik - log_lik.max())
    values = np.column_stack(describe(weight, parameters))
    exact = np.average(values, axis=0, weights=mass)
    sd = np.average((values - exact) ** 2, axis=0, weights=mass) ** 0.5

    monkeypatch.setattr(ScalarProgram, "moves", 4 * (how == "moves"))
    sampler = "nuts" if how == "nuts" else "gibbs"
    fit = model.fit(data, seed=1, sampler=sampler, chains=2, draws=8000, progress=False, **given)
    draws = fit._described.sampled.draws
    drawn = np.column_stack(describe(draws.weight, draws.parameters))
    assert_mean(drawn, exact, resolves=0.25 * sd)
    assert_mean((drawn - exact) ** 2, sd**2, resolves=0.4 * sd**2)


@pytest.mark.parametrize("how", ["gibbs", "nuts"])
def test_zero_inflated_poisson(how, monkeypatch):
    model = mx.Mixture([mx.PointMass(0), mx.Poisson(priors.Gamma(2, 0.5))])
    at, mass = grid(120, stats.uniform(), stats.gamma(2, scale=2))
    compare(
        model,
        np.arange(6),
        {"counts": np.array([21, 8, 9, 5, 3, 1])},
        how,
        monkeypatch,
        first_weight=at[:, 0],
        parameters={"value": np.zeros((len(at), 2)), "rate": at[:, [1, 1]]},
        mass=mass,
        describe=lambda weight, parameters: [weight[:, 0], parameters["rate"][:, 1]],
    )


OBSERVED = {
    "truncated": (COUNTS, {"truncate": (2, 6)}),
    "intervals": (BINS, {}),
    "labels": (COUNTS, {"labels": [1, None, None, 1, 0, *[None] * 5], "truncate": (1, INF)}),
    "subjects": (COUNTS, {"subject": [0, 0, 0, 1, 2, 2, 3, 3, 4, 2]}),
}


# These components overlap too much to be told apart, which the fit rightly says.
@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
@pytest.mark.parametrize("how", ["moves", "nuts"])
@pytest.mark.parametrize("name", OBSERVED)
def test_two_poissons_however_observed(name, how, monkeypatch):
    at, mass = grid(26, stats.beta(3, 1.5), RATE_LAW, RATE_LAW)
    compare(
        mx.Mixture(mx.Poisson(RATE), mx.Dirichlet(2, [3, 1.5])),
        *OBSERVED[name],
        how,
        monkeypatch,
        first_weight=at[:, 0],
        parameters={"rate": at[:, 1:]},
        mass=mass,
        describe=lambda weight, parameters: [weight[:, 0], *np.log(parameters["rate"].T)],
    )


@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
@pytest.mark.parametrize("how", ["gibbs", "nuts"])
@pytest.mark.parametrize("given", [{}, {"se": np.linspace(0, 1, 7)}], ids=["exact", "se"])
def test_own_priors_and_a_shared_sigma(given, how, monkeypatch):
    sigma = priors.Precision(priors.Gamma(4, 4))
    model = mx.Mixture([mx.Normal(priors.Normal(m, 1), sigma, shared="sigma") for m in (0, 1)])
    at, mass = grid(18, stats.uniform(), stats.norm(0), stats.norm(1), stats.invgamma(4, scale=4))
    compare(
        model,
        [-1.1, -0.7, -0.2, 0.4, 1.3, 1.8, 2.1],
        given,
        how,
        monkeypatch,
        first_weight=at[:, 0],
        parameters={"mu": at[:, 1:3], "sigma": at[:, [3, 3]] ** 0.5},
        mass=mass,
        describe=lambda weight, x: [weight[:, 0], *x["mu"].T, np.log(x["sigma"][:, 0])],
    )
