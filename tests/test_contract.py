"""What every registered kernel and weight prior must do. Each needs a case here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
import scipy_truth as truth
import xarray as xr
from monte_carlo import assert_shares
from scipy import integrate

import pymix_stan as mx
from pymix_stan import kernels, priors, weights
from pymix_stan.inference import starting
from pymix_stan.inference.nuts import Nuts
from pymix_stan.inference.programs.scalar import ScalarProgram
from pymix_stan.inference.samplers import Gibbs
from pymix_stan.kernels.scalar.kernel import ScalarKernel
from pymix_stan.posterior.likelihood import log_terms
from pymix_stan.weights.covariates import CovariateWeights

# tests/tables holds the other kernels, and the weights that need them, to the contract, and
# tests/groups the weights for groups and sites.
KERNELS = [name for name, kind in kernels.REGISTRY.items() if issubclass(kind, ScalarKernel)]
WEIGHTS = [n for n, kind in weights.REGISTRY.items() if not issubclass(kind, CovariateWeights)]
WEIGHTS = [name for name in WEIGHTS if not weights.REGISTRY[name].argument]


def scalar_likelihood(case, draws):
    families = [kernel.family() for kernel in case.model.components.kernels]
    laws = truth.scalar_laws(families, draws.parameters, case.given)
    return truth.likelihood(laws, draws.weight, case.data, **case.given)


def along(points, slope=None):
    """Sum a fit's probabilities at `points`, or integrate its density over a smooth grid."""

    def total(fit):
        density = np.exp(fit.log_density(points))
        return density.sum() if slope is None else integrate.trapezoid(density * slope)

    return total


GRID = np.linspace(-1, 1, 1501)
STEP = GRID[1] - GRID[0]
ON_REALS = along(np.sinh(12 * GRID), 12 * STEP * np.cosh(12 * GRID))
ON_POSITIVES = along(np.exp(20 * GRID), 20 * STEP * np.exp(20 * GRID))
ON_UNIT = along((1 + np.tanh(12 * GRID)) / 2, 6 * STEP / np.cosh(12 * GRID) ** 2)
ON_COUNTS = along(np.arange(1500))


@dataclass(frozen=True)
class Case:
    """A model with every prior stated, and data for it.

    `likelihood(case, draws)` gives, without our own code, the log terms (draw, component, unit)
    and the total log-likelihood. `total_mass(fit)` sums or integrates the fitted density.
    """

    model: mx.Mixture
    data: object
    total_mass: Callable
    given: dict = field(default_factory=dict)
    likelihood: Callable = scalar_likelihood

    @property
    def program(self):
        return truth.program_of(self.model, self.data, self.given)

    @property
    def samplers(self):
        problem = self.program.problem
        return [kind for kind in (Gibbs, Nuts) if not starting.refusal(problem, kind.name)]


REALS = [-2.3, -1.9, -1.2, -0.8, 0.1, 1.7, 2.2, 2.4, 3.1, 4.0]
POSITIVES = [0.2, 0.35, 0.5, 0.8, 1.1, 2.9, 3.4, 4.2, 5.0, 7.5]
SHARES = [0.03, 0.08, 0.15, 0.2, 0.31, 0.6, 0.72, 0.8, 0.88, 0.95]
COUNTS = [0, 0, 0, 1, 2, 3, 7, 9, 10, 14]
MU, SHAPE, RATE = priors.Normal(0.5, 2), priors.LogNormal(1, 0.4), priors.Gamma(3, 1)
FLOORED = priors.Truncated(priors.HierarchicalPrecision(2, priors.Gamma(3, 3)), low=0.6)
# NUTS can stay in an endless Cauchy tail for any time, so no number of draws would be enough.
CAUCHY = priors.Truncated(priors.Cauchy(0, 1), -20, 30)
NORMAL, BETA = mx.Normal(MU, FLOORED), mx.Beta(SHAPE, priors.Uniform(1, 6))


def of_kernel(kernel, data, total_mass, **given):
    size = len(kernel) if isinstance(kernel, list) else 3
    return Case(mx.Mixture(kernel, mx.Dirichlet(size, 2)), data, total_mass, given)


def of_weights(prior):
    return Case(mx.Mixture(mx.Poisson(priors.Gamma(2, 0.4)), prior), COUNTS, ON_COUNTS)


# Between them the cases use every kind of prior.
CASES = {
    "normal": of_kernel(NORMAL, REALS, ON_REALS),
    "student_t": of_kernel(
        mx.StudentT(CAUCHY, priors.Variance(priors.InverseGamma(3, 2)), priors.Gamma(8, 1)),
        REALS,
        ON_REALS,
    ),
    "log_normal": of_kernel(
        mx.LogNormal(priors.Normal(0, 1), priors.Precision(priors.Gamma(4, 2))),
        POSITIVES,
        ON_POSITIVES,
    ),
    "gamma": of_kernel(mx.Gamma(SHAPE, priors.BetaPrime(4, 4)), POSITIVES, ON_POSITIVES),
    "weibull": of_kernel(mx.Weibull(SHAPE, priors.InverseGamma(4, 9)), POSITIVES, ON_POSITIVES),
    "exponential": of_kernel(mx.Exponential(RATE), POSITIVES, ON_POSITIVES),
    "beta": of_kernel(BETA, SHARES, ON_UNIT),
    "uniform": of_kernel([BETA, mx.Uniform(0, 1)], SHARES, ON_UNIT),
    "poisson": of_kernel(mx.Poisson(priors.HalfNormal(6)), COUNTS, ON_COUNTS, exposure=1.5),
    "negative_binomial": of_kernel(
        mx.NegativeBinomial(RATE, priors.Truncated(priors.HalfCauchy(3), low=1)), COUNTS, ON_COUNTS
    ),
    "binomial": of_kernel(mx.Binomial(priors.Beta(2, 3)), COUNTS, along(range(16)), trials=15),
    "point_mass": of_kernel([mx.Poisson(RATE), mx.PointMass(0)], COUNTS, ON_COUNTS),
    "Dirichlet": of_weights(mx.Dirichlet(3, priors.InverseGamma(4, 4))),
    "SparseDirichlet": of_weights(mx.SparseDirichlet(5, priors.Gamma(4, 2))),
    "StickBreaking": of_weights(mx.StickBreaking([0.7, 3], [2, 1.5])),
    "DirichletProcess": of_weights(mx.DirichletProcess(priors.BetaPrime(6, 6), truncation=6)),
    "PitmanYor": of_weights(mx.PitmanYor(0.3, priors.Gamma(3, 3), truncation=6)),
    "RandomK": of_weights(mx.RandomK(priors.Poisson(2, high=6), priors.Gamma(4, 3))),
}


@pytest.fixture(scope="module", params=KERNELS + WEIGHTS)
def case(request):
    assert request.param in CASES, f"{request.param} is registered; add a case for it to CASES"
    return CASES[request.param]


@pytest.fixture(scope="module")
def fit(case):
    with pytest.warns(mx.ConvergenceWarning):  # so few draws cannot pass
        return case.model.fit(case.data, seed=1, chains=2, draws=30, progress=False, **case.given)


def test_each_sampler_reports_scipys_likelihood(case):
    program = case.program
    for kind in case.samplers:
        sampler = kind(program, truth.prior_draws(program, 1), np.random.default_rng(1))
        sampler.windows = ()
        draws = sampler.run(20)
        # The draws are written with about six digits.
        assert draws.stats["log_lik"] == pytest.approx(case.likelihood(case, draws)[1], abs=1e-3)


def test_pointwise_output_and_gradient(case):
    program = case.program
    states = truth.prior_draws(program, 3)
    terms, total = case.likelihood(case, states)
    problem = program.problem
    np.testing.assert_allclose(log_terms(problem.components, states, program.rows), terms)
    if Nuts in case.samplers:
        truth.assert_same_likelihood(truth.stan_pointwise(program, states), terms, total)
        truth.assert_right_gradient(program, states)


def unknowns(draws):
    """The first component, the weights and what the components have in common, as columns."""
    own = [values[:, 0] for values in draws.parameters.values()]
    common = [draws.common[name] for name in sorted(draws.common)]
    mixed = np.nansum(draws.weight * own_first(draws), axis=1)
    columns = [*own, *common, draws.weight.max(axis=1), draws.weight[:, 0], mixed]
    return np.column_stack([column.reshape(len(draws), -1) for column in columns])


def own_first(draws):
    return next(iter(draws.parameters.values())).reshape(len(draws), draws.k, -1)[..., 0]


def test_no_data_gives_back_the_prior(case, monkeypatch):
    # A draw is recorded straight after the Metropolis moves, so a wrong Jacobian shows here.
    monkeypatch.setattr(ScalarProgram, "moves", 10)
    program = case.program
    program = replace(program, rows=program.rows.with_count(np.zeros(len(program.rows))))
    expected = unknowns(truth.prior_draws(program, 40_000))
    expected = expected[:, varies := np.nan_to_num(expected).std(axis=0) > 1e-9]
    cuts = np.quantile(expected, [0.1, 0.5, 0.9], axis=0)[:, None] * (1 + 1e-9)
    shares = (expected <= cuts).mean(axis=1)
    for kind in case.samplers:
        sampler = kind(program, truth.prior_draws(program, 1), np.random.default_rng(1))
        # Gibbs draws all else afresh, but moves alpha by a random walk.
        sampler.thin = 5 if kind is Gibbs and "alpha" in sampler.states.common else 1
        sampler.windows = (150,)
        below = unknowns(sampler.run(6000))[:, varies] <= cuts
        assert_shares(below.swapaxes(0, 1), shares, resolves=0.1, slack=0.5 / len(expected) ** 0.5)


def test_density_sums_to_one(case, fit):
    assert case.total_mass(fit) == pytest.approx(1, abs=1e-5)


def test_save_and_load_lose_nothing(case, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = mx.load(tmp_path / "fit.nc")
    assert (loaded.model, loaded.sampling) == (fit.model, fit.sampling)
    assert loaded.diagnostics.problems == fit.diagnostics.problems
    xr.testing.assert_equal(loaded.idata, fit.idata)
    pd.testing.assert_frame_equal(loaded.membership(), fit.membership())
    np.testing.assert_array_equal(*(f.log_density(case.data, **case.given) for f in (loaded, fit)))
