"""With next to no data each program gives back its prior, and with data it is calibrated."""

from dataclasses import replace

import numpy as np
import pytest
from monte_carlo import assert_shares

import pymix_stan as mx
from pymix_stan import calibration
from pymix_stan.inference.nuts import Nuts
from pymix_stan.inference.programs import program_for
from pymix_stan.inference.samplers import Gibbs
from pymix_stan.inference.starting import prior_draws

EXAMPLES = calibration._examples()
WEIGHTS = calibration._weight_priors(3)
NAMES = [
    "multivariate_normal",
    "shared_normal",
    "diagonal_normal",
    "latent_class",
    "normal_regression",
    "student_t_regression",
]


def unknowns(draws):
    own = [values[:, 0] for values in draws.parameters.values()]
    columns = [*own, *(draws.common[name] for name in sorted(draws.common)), draws.weight[:, 0]]
    return np.column_stack([column.reshape(len(draws), -1) for column in columns])


@pytest.mark.parametrize(
    ("name", "kind"), [("bivariate_beta", Gibbs), *((n, k) for n in NAMES for k in (Gibbs, Nuts))]
)
def test_no_data_gives_back_the_prior(name, kind):
    kernel, like, given = EXAMPLES[name]
    problem = mx.Mixture(kernel, mx.Dirichlet(2, 2))._problem(like, given, None)
    rng = np.random.default_rng(1)
    program = program_for(problem.components)(problem, problem.rows, 2)
    program = replace(program, rows=program.rows.with_count(np.zeros(len(program.rows))))
    expected = unknowns(prior_draws(problem, 2, 40_000, rng))
    expected = expected[:, varies := expected.std(axis=0) > 1e-9]
    cuts = np.quantile(expected, [0.1, 0.5, 0.9], axis=0)[:, None]
    sampler = kind(program, prior_draws(problem, 2, 1, rng), rng)
    sampler.windows, sampler.thin = (150,), 8 if kind is Gibbs else 1
    below = unknowns(sampler.run(4000 if kind is Gibbs else 6000))[:, varies] <= cuts
    assert_shares(below.swapaxes(0, 1), (expected <= cuts).mean(axis=1), resolves=0.1, slack=0.0025)


@pytest.mark.parametrize(
    ("name", "weights", "sampler"),
    [
        ("shared_normal", "DirichletProcess", "gibbs"),
        ("poisson_regression", "ProbitSticks", "gibbs"),
        ("bivariate_beta", "RandomK", "gibbs"),
    ],
)
def test_a_slice_of_calibration(name, weights, sampler):
    kernel, like, given = EXAMPLES[name]
    model = mx.Mixture(kernel, WEIGHTS[weights])
    assert calibration.calibrate(model, like, sampler=sampler, replications=30, seed=1, **given).ok
