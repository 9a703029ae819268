"""The two samplers against each other, and against the published figures for the galaxies."""

import numpy as np
import pytest
from monte_carlo import assert_same_mean, assert_shares, flat

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.inference.programs.scalar import ScalarProgram

ERUPTIONS = mx.datasets.faithful().eruptions
GALAXIES = mx.datasets.galaxies()
ATOMS = mx.Normal(**priors.richardson_green(GALAXIES))


def assert_samplers_agree(weights, y, **options):
    fits = [
        mx.Mixture("normal", weights).fit(y, seed=1, sampler=sampler, progress=False, **options)
        for sampler in ("gibbs", "nuts")
    ]
    gibbs, nuts = (flat(fit.density_draws([1.8, 2.2, 3, 4, 4.5])) for fit in fits)
    assert_same_mean(gibbs, nuts, resolves=0.25 * gibbs.std(axis=0))
    assert_same_mean(*(fit._described._cluster_counts for fit in fits), resolves=0.5)


def test_finite_mixture_under_default_priors():
    assert_samplers_agree(2, ERUPTIONS)


# The fit rightly calls this truncation short; both samplers still have the same target.
@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
def test_dirichlet_process_under_default_priors():
    assert_samplers_agree(
        mx.DirichletProcess(truncation=6), ERUPTIONS[:20], draws=1500, budget=1e-3
    )


@pytest.mark.parametrize(
    ("kernel", "weights"),
    [("normal", mx.DirichletProcess()), ("log_normal", mx.DirichletProcess(2, truncation=12))],
    ids=["default", "short"],
)
@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
def test_jumps_leave_the_posterior_as_it_is(kernel, weights, monkeypatch):
    def label_free(jumps):
        monkeypatch.setattr(ScalarProgram, "jumps", jumps)
        fit = mx.Mixture(kernel, weights).fit(GALAXIES, seed=1, draws=4000, progress=False)
        draws = fit._described.sampled.draws
        width = np.sum(draws.weight * np.log(draws.parameters["sigma"]), axis=1)
        largest, first = draws.weight.max(axis=1), draws.weight[:, 0]
        return np.column_stack([width, largest, first, *draws.stats.values()])

    plain, jumped = label_free(0), label_free(80)
    assert not np.array_equal(plain, jumped)
    assert_same_mean(plain, jumped, resolves=0.2 * plain.std(axis=0))


def test_richardson_and_greens_number_of_components():
    model = mx.Mixture(ATOMS, mx.RandomK(range(1, 31)))
    fit = model.fit(GALAXIES, seed=1, draws=12_000, progress=False)
    published = np.array([0.061, 0.128, 0.182, 0.199, 0.160, 0.109, 0.071, 0.040])
    drawn = flat(fit.idata.posterior["n_components"])[:, None]
    # The published figures come from one chain of 100,000 sweeps, with errors of their own.
    assert_shares(drawn == np.arange(3, 11), published, resolves=0.05, slack=0.004)


def test_galaxy_clusters_under_a_dirichlet_process():
    model = mx.Mixture(ATOMS, mx.DirichletProcess(1))
    fit = model.fit(GALAXIES, seed=1, draws=6000, progress=False)
    # From an independent sampler, good to 0.03.
    computed = np.array([0.12, 0.22, 0.28, 0.23, 0.11, 0.04])
    assert_shares(
        fit._described._cluster_counts[:, None] == np.arange(3, 9),
        computed,
        resolves=0.07,
        slack=0.007,
    )
