"""Every way of fitting rounded values, against the posterior of their exact cells."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from monte_carlo import assert_mean, assert_same_mean, flat
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.data.rows import Rows
from pymix_stan.inference import rounding, starting
from pymix_stan.inference.programs.scalar import ScalarProgram
from pymix_stan.posterior.likelihood import total_log_lik

pytestmark = pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
QUIET = {"seed": 1, "progress": False}
CELLS = "read the rounded values as their exact cells"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_posterior(fit, name, values, log_density):
    """A parameter's draws have the mean and the variance that quadrature gives."""
    share = special.softmax(log_density)
    mean = np.sum(share * values)
    sd = np.sum(share * (values - mean) ** 2) ** 0.5
    z = (flat(fit.idata.posterior[name]).reshape(-1) - mean) / sd
    assert_mean(z, 0, resolves=0.2)
    assert_mean(z**2, 1, resolves=0.3)


def log_cells(law, y, count=1):
    upper, lower = law.cdf(y + 0.5) - law.cdf(y - 0.5), law.sf(y - 0.5) - law.sf(y + 0.5)
    return np.sum(count * np.log(np.maximum(upper, lower) + 1e-300), axis=-1)


def around(draws, n=61):
    return draws.mean().item() + draws.std().item() * np.linspace(-7, 7, n)


@pytest.mark.parametrize("sampler", ["nuts", "gibbs"])
@pytest.mark.parametrize(("sd", "n", "is_exact"), [(2, 20_000, False), (0.35, 3000, True)])
def test_one_normal(rng, sampler, sd, n, is_exact):
    y = rng.normal(0.2, sd, n).round()
    fit = mx.Mixture("normal", 1).fit(y, resolution=1, sampler=sampler, draws=2500, **QUIET)
    assert (CELLS in fit.sampling.repairs) == is_exact
    mu, sigma = np.meshgrid(*(around(fit.idata.posterior[name]) for name in ("mu", "sigma")))
    log = log_cells(stats.norm(mu[..., None], sigma[..., None]), *np.unique(y, return_counts=True))
    log += fit.model.kernel.mu.log_density(mu) + fit.model.kernel.sigma.log_density(sigma)
    assert_posterior(fit, "mu", mu, log)
    assert_posterior(fit, "sigma", sigma, log)


@pytest.mark.parametrize("sampler", ["nuts", "gibbs"])
@pytest.mark.parametrize("family", ["log_normal", "weibull"])
def test_one_positive_kernel(rng, sampler, family):
    y = rng.lognormal(1.2, 0.3, 2000).round().clip(1)
    fit = mx.Mixture(family, 1).fit(y, sampler=sampler, draws=2500, **QUIET)
    names = list(fit.model.kernel.domains)
    a, b = (x[..., None] for x in np.meshgrid(*(around(fit.idata.posterior[n]) for n in names)))
    law = (
        stats.lognorm(b, scale=np.exp(a))
        if family == "log_normal"
        else stats.weibull_min(a, scale=b)
    )
    log = log_cells(law, *np.unique(y, return_counts=True))
    for name, values in zip(names, (a, b), strict=True):
        log += getattr(fit.model.kernel, name).log_density(values[..., 0])
    assert_posterior(fit, names[0], a[..., 0], log)
    assert_posterior(fit, names[1], b[..., 0], log)


@pytest.mark.parametrize(("family", "sd"), [("normal", 1.5), ("normal", 0.25), ("student_t", 0.5)])
def test_one_regression(rng, family, sd):
    x = rng.choice(rng.uniform(0, 9, 25), 600)
    law = stats.norm if family == "normal" else stats.t(4).dist
    shape = () if family == "normal" else (4,)
    y = (x + sd * law.rvs(*shape, size=600, random_state=rng)).round()
    kernel = mx.Regression("y ~ x - 1", family, priors.Normal(1, 1), nu=4 if shape else None)
    fit = mx.Mixture(kernel, 1).fit({"x": x, "y": y}, draws=2500, **QUIET)
    assert (CELLS in fit.sampling.repairs) == (sd < 1)
    slope, sigma = np.meshgrid(*(around(fit.idata.posterior[n], 41) for n in ("coef", "sigma")))
    (x, y), count = np.unique([x, y], axis=1, return_counts=True)
    log = log_cells(law(*shape, slope[..., None] * x, sigma[..., None]), y, count)
    log += stats.norm.logpdf(slope, 1) + fit.model.kernel.sigma.log_density(sigma)
    assert_posterior(fit, "coef", slope, log)
    assert_posterior(fit, "sigma", sigma, log)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("sd", [0.5, 2])
def test_a_rounded_column_beside_an_exact_one(rng, covariance, sd):
    """Given the exact column the other is normal, so its cells have a closed form."""
    x = rng.normal(size=1000)
    y = rng.normal(x * (covariance == "full"), sd).round()
    y[:50] = np.nan
    df, scale = 3, 0.5
    kernel = mx.MultivariateNormal(
        covariance, priors.Normal(0, 100), priors.InverseWishart(df, scale)
    )
    fit = mx.Mixture(kernel, 1).fit({"x": x, "y": y}, resolution={"y": 1}, draws=2500, **QUIET)
    assert (CELLS in fit.sampling.repairs) == (sd < 1)
    cov, x, y = flat(fit.idata.posterior["cov"])[:, 0], x[50:], y[50:]
    found = (
        cov[:, 1] if covariance == "diagonal" else cov[:, 1, 1] - cov[:, 0, 1] ** 2 / cov[:, 0, 0]
    )
    line, steps = np.polyfit(x, y, 1), np.linspace(-6, 6, 17) * (sd + 0.1) / len(x) ** 0.5
    slopes = line[0] + steps if covariance == "full" else np.zeros(1)
    variance, level, slope = np.meshgrid(around(found, 21), line[1] + steps, slopes)
    law = stats.norm(level[..., None] + slope[..., None] * x, np.sqrt(variance)[..., None])
    log = log_cells(law, y) + stats.invgamma.logpdf(variance, df / 2, scale=scale / 2)
    if covariance == "full":
        log += stats.norm.logpdf(slope, 0, np.sqrt(variance / scale))
    exact = np.sum(special.softmax(log) * variance)
    assert_mean(found, exact, resolves=0.2 * found.std())


def test_the_shortcut_for_a_table_agrees_with_drawing_within_the_cells(rng, monkeypatch):
    y = rng.multivariate_normal([0, 0], [[4, 3], [3, 5]], 400) + 9 * (np.arange(400) % 2)[:, None]
    model = mx.Mixture("multivariate_normal", 2)
    quick = model.fit(y.round(), draws=2500, **QUIET)
    monkeypatch.setattr(rounding, "TOLERANCE", 0)
    exact = model.fit(y.round(), draws=2500, **QUIET)
    assert [CELLS in fit.sampling.repairs for fit in (quick, exact)] == [False, True]
    # Left uncorrected, the log determinant would be 0.06 too large.
    sizes = (np.linalg.slogdet(flat(fit.idata.posterior["cov"]))[1] for fit in (quick, exact))
    assert_same_mean(*sizes, resolves=0.02)


@pytest.mark.parametrize("jumps", [0, 6])
def test_a_dirichlet_process_on_cells_matches_enumeration(jumps, monkeypatch):
    monkeypatch.setattr(ScalarProgram, "jumps", jumps)
    y, width = np.array([0.0, 0, 0, 1, 3, 3, 4]), np.array([1, 1, 1, 1, 2, 2, 0.2])
    kernel = mx.Normal(priors.Normal(1.5, 2), priors.Precision(priors.Gamma(1.5, 0.2)))
    mu = np.linspace(-7, 10, 851)[:, None, None]
    sigma = kernel.sigma.quantile((np.arange(200) + 0.5) / 200)[:, None]
    chance = stats.norm.cdf(y + width / 2, mu, sigma) - stats.norm.cdf(y - width / 2, mu, sigma)
    prior = special.softmax(kernel.mu.log_density(mu[..., 0]))
    evidence = {
        held: np.mean(np.sum(prior * chance[..., list(held)].prod(axis=-1), axis=0))
        for held in product([False, True], repeat=len(y))
    }
    mass = np.zeros(len(y) + 1)
    partitions = [[0]]
    for _ in y[1:]:
        partitions = [[*each, k] for each in partitions for k in range(max(each) + 2)]
    for labels in map(np.array, partitions):
        blocks = [labels == k for k in set(labels)]
        mass[len(blocks)] += np.prod([special.gamma(b.sum()) * evidence[tuple(b)] for b in blocks])
    model = mx.Mixture(kernel, mx.DirichletProcess(1, truncation=20))
    fit = model.fit(y, resolution=width, draws=5000, **QUIET)
    found = flat(fit.idata.sample_stats["n_clusters"])
    assert_mean(found[:, None] == [2, 3, 4], mass[2:5] / mass.sum(), resolves=0.03)


LAWS = {
    "normal": lambda p: stats.norm(p["mu"], p["sigma"]),
    "student_t": lambda p: stats.t(p["nu"], p["mu"], p["sigma"]),
    "log_normal": lambda p: stats.lognorm(p["sigma"], scale=np.exp(p["mu"])),
    "gamma": lambda p: stats.gamma(p["shape"], scale=1 / p["rate"]),
    "weibull": lambda p: stats.weibull_min(p["shape"], scale=p["scale"]),
    "exponential": lambda p: stats.expon(scale=1 / p["rate"]),
    "beta": lambda p: stats.beta(p["a"], p["b"]),
}


@pytest.mark.parametrize("family", LAWS)
def test_stan_and_python_give_scipys_probabilities_of_cells(rng, family):
    y = np.r_[rng.beta(2, 3, 40).round(2).clip(0.01, 0.99), [0.5] * 30]
    width = np.r_[0.02, 0.2, np.full(68, 0.01)]
    y[:2] = 0.01, 0.4
    problem = mx.Mixture(family, mx.DirichletProcess(1, 6))._problem(y, {"resolution": width}, None)
    draws = starting.begin(problem, "gibbs", 1, rng).run(50)
    law = LAWS[family]({name: x[..., None] for name, x in draws.parameters.items()})
    chance = law.cdf(y + width / 2) - law.cdf(y - width / 2)
    expected = np.log(np.einsum("sk,skn->sn", draws.weight, chance)).sum(axis=1)
    # Draws are written with about seven figures, and the rule is good to 1e-4 a row.
    np.testing.assert_allclose(draws.stats["log_lik"], expected, atol=0.01)
    in_python = total_log_lik(problem.components, draws, Rows.of(y, resolution=width))
    np.testing.assert_allclose(in_python + np.log(width).sum(), expected, atol=0.01)


def test_known_errors_leave_sigma_free_to_be_zero(rng):
    y = stats.norm.ppf((np.arange(3000) + 0.5) / 3000, 0, 1.5).round()
    summary = mx.Mixture("normal", 1).fit(y, se=1.5, **QUIET).summary()
    assert summary.loc["sigma[0]", "lower"] < 0.05


def test_a_narrow_cluster_with_more_digits_keeps_its_width(rng):
    fine = rng.normal(80, 0.02, 60).round(4)
    fit = mx.Mixture("normal", 2).fit(np.r_[rng.normal(50, 5, 900).round(), fine], **QUIET)
    row = fit.summary().loc["sigma[1]"]
    assert abs(row["mean"] - fine.std(ddof=1)) < row["sd"]


def test_exact_doses_give_their_line(rng):
    dose = rng.integers(1, 6, 500)
    table = pd.DataFrame({"dose": dose, "y": rng.normal(10 * dose, 0.5)})
    fit = mx.Mixture("multivariate_normal", 1).fit(table, **QUIET)
    line = np.polyval(np.polyfit(dose, table.y, 1), [1, 5])
    np.testing.assert_allclose(fit.conditional("y", {"dose": [1, 5]})["mean"], line, atol=0.02)


def test_a_shortcut_that_cannot_be_left_is_reported(rng):
    y = np.r_[rng.normal(0.3, 0.4, (300, 2)), rng.normal(6, 1, (300, 2))].round()
    fit = mx.Mixture("multivariate_normal", 2).fit(y, sampler="nuts", draws=100, **QUIET)
    assert "only the Gibbs sampler takes the cells" in str(fit.diagnostics)


def test_a_training_value_given_anew_has_its_training_membership(rng):
    y = np.r_[rng.normal(0, 0.4, 300), rng.normal(2, 1, 300)].round()
    fit = mx.Mixture("normal", 2).fit(y, resolution=1, **QUIET)
    assert CELLS in fit.sampling.repairs
    pd.testing.assert_frame_equal(fit.membership(y), fit.membership(), check_index_type=False)
    assert "Resolution: y 1\n" in str(fit)
