"""Every kernel, under every weight prior, observed in every way.

Each has SciPy's likelihood and gives back its prior, or is in the manual's table of refusals.
"""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy_truth as truth
from monte_carlo import assert_shares
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import calibration, kernels, weights
from pymix_stan.inference import starting
from pymix_stan.inference.programs import program_for

pytestmark = pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")

EXAMPLES = calibration._examples()
SCHEMES = ["exact", "counts", "labels", "subject", "truncate", "Intervals", "se"]
KINDS = [
    "normal",
    "point_mass",
    "multivariate_normal",
    "latent_class",
    "normal_regression",
    "bivariate_beta",
]
"""One kernel for each way that the samplers treat them."""

N = 20
PLACE = np.repeat([0, 1, 2, 3], [8, 6, 4, 2])
SUBJECT = np.arange(N) // 2
Z = SUBJECT % 3


def refusals():
    """The manual's rows: the names in each of three cells, and whether those are the exceptions."""
    manual = (Path(__file__).parents[1] / "docs" / "models.md").read_text()
    table = manual.partition("## What does not combine")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:4] for line in table.splitlines() if line.startswith("|")][2:]
    return [
        [(set(re.findall(r"`(\w+)", cell)), cell.strip().startswith("any")) for cell in row]
        for row in rows
    ]


def rows_that_refuse(name, prior, scheme):
    kernel = EXAMPLES[name][0]
    names = "list" if isinstance(kernel, list) else type(kernel).__name__, prior, scheme
    return [
        number
        for number, row in enumerate(REFUSALS)
        if all((x in named) != but for x, (named, but) in zip(names, row, strict=True))
    ]


REFUSALS = refusals()
GRID = list(itertools.product(EXAMPLES, weights.REGISTRY, SCHEMES))


def case(name, prior, scheme="exact"):
    """The model, its data and their arguments, and the values as the likelihood sees them."""
    kernel, data, given = EXAMPLES[name]
    prior = calibration._weight_priors(len(kernel) if isinstance(kernel, list) else 3)[prior]
    is_regression = isinstance(kernel, mx.Regression)
    if isinstance(data, pd.DataFrame):
        data = data.drop(columns="z", errors="ignore")
    if name == "point_mass":
        data = np.where(np.arange(N) < 4, 0, data)
    y = data.y.to_numpy() if is_regression else np.asarray(data)
    is_wide = np.arange(N) % 4 == 3
    given = given | {
        "counts": {"counts": 1 + np.arange(N) % 3},
        "labels": {"labels": [0, *[None] * (N - 2), 1]},
        "subject": {"subject": SUBJECT},
        "truncate": {"truncate": (0, 19) if np.nanmax(y) > 1 else (0.05, 0.95)},
        "se": {"se": np.linspace(0.05, 0.3, N)},
    }.get(scheme, {})
    if scheme == "Intervals":
        step = 1 if np.nanmax(y) > 1 else 0.04
        y = mx.Intervals((y.T - step * is_wide).T, y)
        data = y
    elif hasattr(prior, "formula"):
        data = (data if isinstance(data, pd.DataFrame) else pd.DataFrame({"y": data})).assign(z=Z)
    if prior.argument:
        given |= {prior.argument: PLACE}
    return mx.Mixture(kernel, prior), data, given, y


def weights_by_row(prior, draws):
    """Shaped (draw, component, row), from the equations in the manual."""
    own, common = draws.parameters, draws.common
    sticks, part = (own.get(name, draws.weight)[..., None] for name in ("stick_weight", "part"))
    match prior:
        case "LogitWeights":
            return special.softmax(own["logit_coef"] @ [np.ones(N), Z], axis=1)
        case "ProbitSticks":
            stops = stats.norm.cdf(own["probit_coef"] @ [np.ones(N), Z])
            stops[:, -1] = 1
            passed = np.cumprod(stats.norm.sf(own["probit_coef"] @ [np.ones(N), Z]), axis=1)
            return stops * np.concatenate([np.ones_like(stops[:, :1]), passed[:, :-1]], axis=1)
        case "HierarchicalDP":
            return own["group_weight"][..., PLACE]
        case "CommonPlusGroupDP":
            share = common["share"][:, None, None]
            return sticks * (share * (part == 0) + (1 - share) * (part == PLACE + 1))
        case "NestedDP":
            return sticks * (part == common["distribution"][:, None, PLACE])
        case "LatentSticks":
            height, top = stats.norm.cdf(common["field"][:, None, PLACE]), sticks.cumsum(axis=1)
            return 1.0 * ((top - sticks < height) & (height <= top))
    return draws.weight


def normal_rows(y, mu, cov):
    cov = np.diag(cov) if cov.ndim == 1 else cov
    return [
        stats.multivariate_normal.logpdf(row[at], mu[at], cov[np.ix_(at, at)])
        for row, at in zip(y, np.isfinite(y), strict=True)
    ]


def class_rows(y, p):
    return np.log(p[y + np.cumsum([0, *y.max(axis=0)[:-1] + 1])]).sum(axis=1)


def sarmanov_rows(y, a, b, dependence):
    mean = a / (a + b)
    corners = np.outer([-mean[0], 1 - mean[0]], [-mean[1], 1 - mean[1]])
    omega = dependence / (-corners.min() if dependence > 0 else corners.max())
    return stats.beta.logpdf(y, a, b).sum(axis=1) + np.log1p(omega * (y - mean).prod(axis=1))


TABLES = {
    mx.MultivariateNormal: (normal_rows, ["mu", "cov"]),
    mx.LatentClass: (class_rows, ["p"]),
    mx.BivariateBeta: (sarmanov_rows, ["a", "b", "dependence"]),
}


def regression_laws(family, own, x, given):
    eta = own["coef"] @ [np.ones(N), x]
    mean = {"normal": eta, "student_t": eta, "binomial": special.expit(eta)}.get(
        family, np.exp(eta)
    )
    others = {name: own[name] for name in own.keys() & {"sigma", "nu", "phi"}}
    return [
        truth.LAWS[family](
            **dict.fromkeys(["mu", "rate", "p"], mean[:, k]),
            **{name: values[:, [k]] for name, values in others.items()},
            **given,
        )
        for k in range(eta.shape[1])
    ]


def log_likelihood(model, prior, draws, data, given, y):
    weight, own, kernel = weights_by_row(prior, draws), draws.parameters, model.kernel
    if type(kernel) in TABLES:
        by_row, names = TABLES[type(kernel)]
        each = np.ndindex(draws.weight.shape)
        rows = [by_row(y, *(own[name][at] for name in names)) for at in each]
        return truth.mixed(np.reshape(rows, (len(draws), draws.k, N)), weight, **given)[1]
    if isinstance(kernel, mx.Regression):
        laws = regression_laws(kernel.family, own, data.x, given)
    else:
        families = [each.family() for each in model.components.kernels]
        laws = truth.scalar_laws(families, {n: x for n, x in own.items() if x.ndim == 2}, given)
    return truth.likelihood(laws, weight, y, **given)[1]


def test_the_grid_holds_every_kernel_and_needs_every_refusal():
    listed = [each if isinstance(each, list) else [each] for each, _, _ in EXAMPLES.values()]
    assert {type(kernel) for each in listed for kernel in each} == set(kernels.REGISTRY.values())
    used = {number for each in GRID for number in rows_that_refuse(*each)}
    assert used == set(range(len(REFUSALS)))


@pytest.mark.parametrize(("name", "prior", "scheme"), GRID)
def test_the_likelihood_is_scipys_unless_the_manual_refuses_it(name, prior, scheme):
    if rows_that_refuse(name, prior, scheme):
        with pytest.raises((TypeError, ValueError)):
            model, data, given, _ = case(name, prior, scheme)
            model.sample_prior(data, draws=1, **given)
            model.fit(data, draws=1, chains=1, progress=False, **given)
        return
    model, data, given, y = case(name, prior, scheme)
    problem, rng = model._problem(data, given | {"resolution": 0}, "auto"), np.random.default_rng(1)
    for kind in ("gibbs", "nuts"):
        if not starting.refusal(problem, kind):
            sampler = starting.begin(problem, kind, 1, rng, problem.rows)
            sampler.windows, sampler.thin = (), 1
            draws = sampler.run(3)
            expected = log_likelihood(model, prior, draws, data, given, y)
            # The draws are written with about six digits.
            assert draws.stats["log_lik"] == pytest.approx(expected, abs=2e-3)


def unknowns(prior, draws):
    """What does not depend on the order of the components, as columns."""
    names = sorted(draws.parameters.keys() - {"part", "lower_edge", "upper_edge"})
    firsts = [draws.parameters[name].reshape(len(draws), draws.k, -1)[..., 0] for name in names]
    weight = draws.parameters.get("stick_weight", draws.weight)
    if prior in ("LogitWeights", "ProbitSticks"):
        weight = weights_by_row(prior, draws)[..., -1]  # with no rows there is no mean over them
    columns = [np.nansum(weight * values, axis=1) for values in firsts]
    common = sorted(draws.common.keys() - {"distribution", "sites", "left_out_mean", "left_out_sd"})
    columns += [draws.common[name].reshape(len(draws), -1)[:, 0] for name in common]
    return np.column_stack([*columns, weight.max(axis=1)])


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        pair
        for pair in itertools.product(KINDS, weights.REGISTRY)
        if not rows_that_refuse(*pair, "exact")
    ],
)
def test_with_no_rows_counted_the_gibbs_sampler_gives_back_the_prior(name, prior):
    model, data, given, _ = case(name, prior)
    problem, rng = model._problem(data, given | {"resolution": 0}, None), np.random.default_rng(1)
    k = problem.weights.size
    expected = unknowns(prior, starting.prior_draws(problem, k, 30_000, rng))
    expected = expected[:, varies := expected.std(axis=0) > 1e-9]
    cuts = np.quantile(expected, [0.2, 0.5, 0.8], axis=0)[:, None] * (1 + 1e-9)
    start = starting.prior_draws(problem, k, 1, rng)
    program = program_for(problem.components)(problem, problem.rows, start.k)
    program = replace(program, rows=program.rows.with_count(np.zeros(len(program.rows))))
    sampler = starting.gibbs_for(problem.weights)(program, start, rng)
    sampler.thin = 5
    below = unknowns(prior, sampler.run(4800))[:, varies] <= cuts
    shares = (expected <= cuts).mean(axis=1)
    # The grid makes over a thousand comparisons, which pass 5.5 errors in one run of 300.
    assert_shares(below.swapaxes(0, 1), shares, resolves=0.12, slack=0.003, errors=5.5)
