"""With no data, the priors for groups and sites have their known moments, in Python and in Stan."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from monte_carlo import assert_mean
from scipy import stats

import pymix_stan as mx
from pymix_stan import calibration, priors, weights
from pymix_stan.data.rows import Rows
from pymix_stan.inference import grouped, latent
from pymix_stan.inference.programs import program_for
from pymix_stan.inference.starting import prior_draws

KERNEL = mx.Normal(priors.Normal(1, 2), priors.HierarchicalPrecision(2, priors.Gamma(3, 3)))
GAMMA = priors.Gamma(4, 4)
ONE_OVER = stats.gamma(4, scale=1 / 4).expect(lambda alpha: 1 / (1 + alpha))
"""The chance that two draws from a Dirichlet process coincide, under GAMMA."""
EXAMPLES = [
    mx.HierarchicalDP(priors.Gamma(3, 1), GAMMA, truncation=6),
    mx.CommonPlusGroupDP(GAMMA, priors.Beta(2, 2), truncation=4),
    mx.NestedDP(GAMMA, GAMMA, truncation=4),
    mx.LatentSticks(GAMMA, priors.LogNormal(1, 0.7), truncation=6),
]


def from_prior(prior, source, **placed):
    problem = mx.Mixture(KERNEL, prior)._problem([0.0, 1, 2], placed, None)
    rng = np.random.default_rng(1)
    if source == "python":
        return prior_draws(problem, prior.size, 4000, rng)
    program = program_for(problem.components)
    start = prior_draws(problem, prior.size, 1, rng)
    kind = grouped.GroupedGibbs if "groups" in placed else latent.LatentGibbs
    sampler = kind(program(problem, problem.rows.with_count(np.zeros(3)), start.k), start, rng)
    sampler.thin = 2
    return sampler.run(4000)


def coincidences(draws, **placed):
    """The chance that two rows share a component: both at the first place, and one at each."""
    first, second = np.exp(draws.log_weights(Rows.of(np.zeros(2), **placed))).T
    return np.column_stack([np.sum(first**2, axis=0), np.sum(first * second, axis=0)])


def test_every_prior_for_related_samples_has_an_example():
    assert set(map(type, EXAMPLES)) == {kind for kind in weights.REGISTRY.values() if kind.argument}


@pytest.mark.parametrize("prior", [*EXAMPLES, *(type(each)() for each in EXAMPLES)], ids=repr)
def test_it_is_a_value(prior):
    printed = eval(repr(prior), vars(priors) | vars(weights))
    assert {replace(prior), pickle.loads(pickle.dumps(prior)), printed} == {prior}


@pytest.mark.parametrize("source", ["python", "stan"])
@pytest.mark.parametrize(
    ("prior", "within", "across"),
    [
        (mx.HierarchicalDP(3, GAMMA, 20), (1 + 3 * ONE_OVER) / 4, ONE_OVER),
        (
            mx.CommonPlusGroupDP(GAMMA, priors.Beta(2, 1), 15),
            (1 / 2 + 1 / 6) * ONE_OVER,
            ONE_OVER / 2,
        ),
        (mx.CommonPlusGroupDP(1, 0.4, 15), (0.16 + 0.36) / 2, 0.16 / 2),
        (mx.NestedDP(GAMMA, 0.5, 15), 1 / 1.5, ONE_OVER / 1.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_rows_of_groups_coincide_as_theory_says(prior, within, across, source):
    draws = from_prior(prior, source, groups=[0, 1, 2])
    for pair in ([0, 1], [3, 2]):  # group 3 is a new one
        found = coincidences(draws, group=np.array(pair))
        assert_mean(found, [within, across], resolves=0.05)


@pytest.mark.parametrize("source", ["python", "stan"])
def test_sites_coincide_as_theory_says(source):
    coords = [[0, 0], [0.3, 4], [1e4, 0]]
    draws = from_prior(mx.LatentSticks(GAMMA, [1, 10], 20), source, coords=coords)
    field, first = draws.common["field"], draws.parameters["stick_weight"][:, 0]
    near = np.exp(-np.hypot(0.3, 0.4))
    assert_mean(field * field[:, :1], [1, near, 0], resolves=0.2)
    assert_mean(coincidences(draws, site=np.array([0, 2]))[:, 1], ONE_OVER, resolves=0.06)
    assert_mean(first, ONE_OVER, resolves=0.05)
    # The first mean has the kernel's prior, and the second lies in what that leaves above it.
    above = stats.norm(1, 2).sf(draws.parameters["mu"][:, :2])
    assert_mean(above, [1 / 2, 1 / 4], resolves=0.05)
    # Two sites lie on one side of the median as Sheppard's formula says.
    alike = field[:, 0] * field[:, 1] > 0
    assert_mean(alike, 0.5 + np.arcsin(near) / np.pi, resolves=0.06)


@pytest.mark.parametrize("prior", EXAMPLES, ids=lambda prior: type(prior).__name__)
def test_calibration(prior):
    placed = {prior.argument: np.repeat([0, 1, 2, 4], [5, 3, 3, 1])}
    model, like = mx.Mixture(KERNEL, prior), np.arange(12.0)
    assert calibration.calibrate(model, like, sampler="gibbs", replications=30, seed=1, **placed).ok


@pytest.mark.parametrize("prior", ["CommonPlusGroupDP", "NestedDP"])
@pytest.mark.parametrize("kernel", ["student_t", "shared_normal"])
def test_calibration_of_steps_that_need_each_row(kernel, prior):
    seed = np.random.default_rng(1).integers(2**31)  # drawn, so that the seed shift reaches it
    words = f"--kernel {kernel} --weights {prior} --replications 15 --seed {seed}"
    assert calibration.main(words.split()) == 0
