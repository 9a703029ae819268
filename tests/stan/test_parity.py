"""Stan's likelihood and our Python one equal SciPy's however rows were seen."""

import numpy as np
import pytest
import scipy_truth as truth
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.data.draws import Draws
from pymix_stan.inference.samplers import Gibbs
from pymix_stan.posterior.likelihood import total_log_lik

INF = np.inf
MU, SIGMA, SHAPE = priors.Normal(1, 2), priors.LogNormal(0, 0.3), priors.LogNormal(0.8, 0.3)
RATE = priors.Gamma(4, 1)
NORMAL, GAMMA, POISSON = mx.Normal(MU, SIGMA), mx.Gamma(SHAPE, SIGMA), mx.Poisson(RATE)
Y, COUNTS = [0.3, 2.5, 1.1, 4.2, 0.7, 3.3], [2, 6, 3, 2, 5, 4]
TIMES = mx.Intervals([0.4, 1.0, 2.5, -INF, 0.2, 4.0], [0.4, 1.8, INF, 0.7, 3.0, 4.1])
SHARES = mx.Intervals([0.3, 0.1, 0.7, -INF, 0.45, 0.9], [0.3, 0.2, INF, 0.25, 0.55, 1.0])
BINS = mx.Intervals([3, 0, 6, -INF, 1.5, 2], [3, 2, INF, 4, 4.5, 9])
SE, SUBJECT = np.linspace(0, 1, 6), [0, 1, 0, 2, 1, 0]
LABELS, REPEATS = [0, None, 1, None, None, 1], np.array([1, 3, 2, 1, 5, 2])

WITH_INTERVALS = [
    (NORMAL, TIMES, {}),
    (mx.StudentT(MU, SIGMA, RATE), TIMES, {}),
    (mx.LogNormal(MU, SIGMA), TIMES, {}),
    (GAMMA, TIMES, {}),
    (mx.Weibull(SHAPE, RATE), TIMES, {}),
    (mx.Exponential(SIGMA), TIMES, {}),
    (mx.Beta(SHAPE, RATE), SHARES, {}),
    (POISSON, BINS, {"exposure": 1 + SE}),
    (mx.NegativeBinomial(RATE, SHAPE), BINS, {}),
    (mx.Binomial(priors.Beta(4, 4)), BINS, {"trials": np.arange(9, 15)}),
]
CASES = {f"intervals-{case[0].family()}": case for case in WITH_INTERVALS} | {
    "counts": (NORMAL, Y, {"counts": REPEATS}),
    "se": (NORMAL, Y, {"se": SE}),
    "se-intervals": (NORMAL, TIMES, {"se": SE}),
    "labels": (NORMAL, Y, {"labels": LABELS}),
    "subject": (GAMMA, Y, {"subject": SUBJECT, "counts": REPEATS}),
    "subject-labels": (NORMAL, TIMES, {"subject": SUBJECT, "labels": [1, *[None] * 5]}),
    "truncate": (NORMAL, Y, {"truncate": (0, INF), "counts": REPEATS}),
    "truncate-se-labels": (NORMAL, Y, {"truncate": (0, 5), "se": SE, "labels": LABELS}),
    "truncate-counts": (POISSON, COUNTS, {"truncate": (2, 6), "exposure": 1 + SE}),
    "truncate-subject": (GAMMA, Y, {"truncate": (0.1, 5), "subject": SUBJECT}),
    "shared": (mx.Normal(MU, SIGMA, shared="sigma"), Y, {}),
    "fixed": (mx.StudentT(MU, 0.8, RATE), Y, {}),
    "list": ([NORMAL, mx.StudentT(MU, SIGMA, 4), GAMMA], [-1.0, *Y], {}),
    "list-intervals": ([mx.Uniform(0, 3), mx.Weibull(SHAPE, RATE), NORMAL], TIMES, {}),
    "zero-inflated": ([mx.PointMass(0), POISSON], [0, *COUNTS], {}),
    "zero-inflated-intervals": ([mx.PointMass(0), POISSON], BINS, {}),
    "hurdle": ([mx.PointMass(0), mx.Exponential(SIGMA), NORMAL], [0.0, *Y], {}),
}


def setting(name, weights=None):
    kernel, data, given = CASES[name]
    model = mx.Mixture(kernel, None if isinstance(kernel, list) else weights or 2)
    families = [each.family() for each in model.components.kernels]

    def reference(draws):
        laws = truth.scalar_laws(families, draws.parameters, given)
        return truth.likelihood(laws, draws.weight, data, **given)

    return truth.program_of(model, data, given), reference


@pytest.mark.parametrize(
    ("name", "weights"),
    [(name, None) for name in CASES]
    + [(name, mx.DirichletProcess(truncation=4)) for name in ("truncate-se-labels", "subject")],
    ids=str,
)
def test_nuts_program_and_python_equal_scipy(name, weights):
    program, reference = setting(name, weights)
    states, problem = truth.prior_draws(program, 2), program.problem
    terms, total = reference(states)
    truth.assert_same_likelihood(truth.stan_pointwise(program, states), terms, total)
    truth.assert_right_gradient(program, states)
    in_python = total_log_lik(problem.components, states, problem.rows, problem.observed.truncate)
    np.testing.assert_allclose(in_python, total, rtol=1e-8)


@pytest.mark.parametrize("name", [name for name in CASES if name != "truncate-subject"])
def test_gibbs_program_equals_scipy(name, monkeypatch):
    program, reference = setting(name)
    monkeypatch.setattr(type(program), "moves", 2)
    draws = Gibbs(program, truth.prior_draws(program, 1), np.random.default_rng(1)).run(10)
    np.testing.assert_allclose(draws.stats["log_lik"], reference(draws)[1], rtol=1e-4)


def at(kernel, data, given=None, **parameters):
    """Stan's and Python's log-likelihoods at equal weights, once the gradient has been checked."""
    values = {name: np.array(x, float, ndmin=2) for name, x in parameters.items()}
    k = next(iter(values.values())).shape[1]
    program = truth.program_of(mx.Mixture(kernel, k), data, given or {})
    state = Draws(np.full((1, k), -np.log(k)), values)
    truth.assert_right_gradient(program, state, rtol=1e-3)
    in_python = total_log_lik(program.problem.components, state, program.rows)
    return truth.stan_pointwise(program, state)["total_log_lik"][0], in_python[0]


def log_integral(log_density, low, high):
    """By Gauss-Legendre quadrature in logs, which holds where SciPy's tails underflow."""
    x, weight = special.roots_legendre(200)
    half = (high - low) / 2
    return special.logsumexp(log_density(low + half * (x + 1)), b=weight * half)


def log_sum(law, low, high):
    return special.logsumexp(law.logpmf(np.arange(low, high + 1)))


FAR = {
    "normal-bin": (NORMAL, (10, 10.1), {"mu": 0, "sigma": 1}, -53.68147),
    "normal-cdf": (NORMAL, (-INF, 0), {"mu": 40, "sigma": 1}, -804.60844),
    "student_t": (
        mx.StudentT(MU, SIGMA, RATE),
        (1e4, 2e4),
        {"mu": 0, "sigma": 1, "nu": 150},
        log_integral(stats.t(150).logpdf, 1e4, 2e4),
    ),
    "gamma-above": (
        GAMMA,
        (900, INF),
        {"shape": 3, "rate": 1},
        log_integral(stats.gamma(3).logpdf, 900, 960),
    ),
    "gamma-below": (
        GAMMA,
        (0, 1),
        {"shape": 300, "rate": 1},
        log_integral(stats.gamma(300).logpdf, 0, 1),
    ),
    "weibull": (mx.Weibull(SHAPE, RATE), (40, INF), {"shape": 2, "scale": 1}, -1600),
    "weibull-below": (
        mx.Weibull(SHAPE, RATE),
        (0, 1e-3),
        {"shape": 150, "scale": 1},
        150 * np.log(1e-3),
    ),
    "beta": (
        mx.Beta(SHAPE, RATE),
        (0.9, 1),
        {"a": 2, "b": 500},
        log_integral(stats.beta(2, 500).logpdf, 0.9, 1),
    ),
    "poisson": (POISSON, (400, INF), {"rate": 2}, log_sum(stats.poisson(2), 400, 500)),
    "poisson-below": (POISSON, (0, 3), {"rate": 900}, log_sum(stats.poisson(900), 0, 3)),
    "negative_binomial": (
        mx.NegativeBinomial(RATE, SHAPE),
        (2000, INF),
        {"mu": 2, "phi": 3},
        log_sum(stats.nbinom(3, 0.6), 2000, 2200),
    ),
}


@pytest.mark.parametrize("name", FAR)
def test_far_tails(name):
    kernel, (lower, upper), parameters, expected = FAR[name]
    in_stan, in_python = at(kernel, mx.Intervals([lower], [upper]), **parameters)
    assert in_stan == pytest.approx(expected, abs=1e-5)
    assert in_python == pytest.approx(expected, abs=1e-5)


def test_weibull_hazard_that_overflows_does_no_harm():
    y, shape, scale = np.array([0.9, 1.0, 50.0]), [400, 1], [1, 30]
    with np.errstate(over="ignore"):
        terms = stats.weibull_min(shape, scale=scale).logpdf(y[:, None])
    expected = special.logsumexp(terms, b=0.5, axis=1).sum()
    assert at(mx.Weibull(SHAPE, RATE), y, shape=shape, scale=scale) == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    ("y", "mu", "sigma"),
    [
        pytest.param([0.1, 2.0, 60.0, -1e3], [0, 2], [1, 0.5], id="rows whose density underflows"),
        pytest.param([0.1, 0.3, 1e4 + 0.02], [0, 1e4], [1, 0.01], id="a tight, distant component"),
    ],
)
def test_rows_that_leave_the_quick_path(y, mu, sigma):
    terms = stats.norm(mu, sigma).logpdf(np.array(y)[:, None])
    expected = special.logsumexp(terms, b=0.5, axis=1).sum()
    assert at(NORMAL, y, mu=mu, sigma=sigma) == pytest.approx((expected, expected), rel=1e-9)
