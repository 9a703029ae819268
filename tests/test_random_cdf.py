import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from pymix_stan.models.random_cdf import RandomCDF

PRIOR = RandomCDF(stats.uniform(0, 10), mass=2)
POSTERIOR = PRIOR.fit([1, 2, 2, 8])


def test_the_posterior_adds_counts_to_the_measure():
    assert (PRIOR.mass, POSTERIOR.mass) == (2, 6)
    assert_allclose(POSTERIOR.mean([-1, 1.5, 2, 9, np.inf]), np.array([0, 1.3, 3.4, 5.8, 6]) / 6)
    assert PRIOR.mean(3) == pytest.approx(0.3)


def test_moments_are_those_of_the_dirichlet_increments():
    adding = np.tri(3, 4)
    expected = adding @ stats.dirichlet([1.3, 2.7, 1.8, 0.2]).cov() @ adding.T
    x = [1.5, 5, 9]
    assert_allclose(POSTERIOR.covariance(x), expected)
    assert_allclose(POSTERIOR.variance(x), np.diag(expected))
    assert_allclose(POSTERIOR.covariance([9, 1.5], x), expected[[2, 0]])
    assert_allclose(POSTERIOR.covariance(9, x), expected[2], strict=True)
    assert_allclose(POSTERIOR.covariance(9, 5), expected[2, 1], strict=True)


def test_bands_and_interval_probabilities_are_beta():
    assert_allclose(POSTERIOR.cdf(5, prob=0.8).iloc[0], [4 / 6, *stats.beta(4, 2).interval(0.8)])
    beta = stats.beta(3 + 1.4, 1 + 0.6)
    assert_allclose(POSTERIOR.probability(1, 8).iloc[0], [beta.mean(), *beta.interval(0.95)])


def test_the_band_closes_outside_the_support():
    assert_allclose(POSTERIOR.cdf([-np.inf, -1, 11]), [[0, 0, 0], [0, 0, 0], [1, 1, 1]])


def test_far_tails_keep_their_precision():
    process = RandomCDF(stats.norm(), 3)
    far = process.probability([10, -11], [11, -10])["mean"]
    assert_allclose(far, stats.norm.sf(10) - stats.norm.sf(11))
    band = process.cdf(np.linspace(-40, 40, 801))
    assert (band.diff().iloc[1:] >= 0).all(axis=None)


def test_draws_agree_with_stick_breaking():
    rng = np.random.default_rng(1)
    sticks = rng.beta(1, 2, (4000, 60))
    weights = sticks * np.cumprod(1 - sticks, axis=1) / (1 - sticks)
    atoms = rng.uniform(0, 10, sticks.shape)
    between = np.sum(weights * ((atoms > 3) & (atoms <= 7)), axis=1)
    ours = PRIOR.sample([7, 3], draws=4000, seed=rng)
    assert stats.ks_2samp(ours[:, 0] - ours[:, 1], between).pvalue > 1e-3


@pytest.mark.parametrize("mass", [1e-4, 1, 1e6])
def test_draws_are_distribution_functions(mass):
    draws = RandomCDF(stats.expon(), mass).sample([-1, 0.5, 0.5, 2, np.inf], 50, seed=1)
    assert (np.diff(draws) >= 0).all()
    assert (draws[:, 0] == 0).all()
    assert (draws[:, 1] == draws[:, 2]).all()
    assert (draws[:, -1] == 1).all()


def test_counts_and_fitting_in_steps_equal_the_expanded_rows():
    x = np.arange(11)
    by_label = pd.Series([1, 1, 2], index=[0, 2, 1])
    for same in (
        PRIOR.fit([1, 2, 8, 9], counts=[1, 2, 1, 0]),
        PRIOR.fit(pd.Series([1, 2, 8]), counts=by_label),
        PRIOR.fit([2, 8]).fit([2, 1]),
        pickle.loads(pickle.dumps(POSTERIOR)),
    ):
        pd.testing.assert_frame_equal(same.cdf(x), POSTERIOR.cdf(x))


def test_a_discrete_base_has_atoms():
    posterior = RandomCDF(stats.poisson(2), 3).fit([1])
    expected = (3 * stats.poisson.pmf(1, 2) + 1) / 4
    assert posterior.probability(0, 1)["mean"].item() == pytest.approx(expected)


def test_a_series_keeps_its_index():
    assert list(PRIOR.cdf(pd.Series([1, 2], index=["a", "b"])).index) == ["a", "b"]


def test_it_is_immutable_and_prints_its_state():
    with pytest.raises(AttributeError):
        PRIOR.mass = 3
    assert repr(POSTERIOR) == "RandomCDF(uniform(0, 10), mass=2) given n = 4"


def test_the_plot_shows_the_mean_across_the_data():
    ax = POSTERIOR.plot(draws=3, seed=1, ax=Figure().subplots())
    x, mean = ax.lines[0].get_data()
    assert len(ax.lines) == 4
    assert {1, 2, 8} <= set(x)
    assert_allclose(mean, POSTERIOR.mean(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: RandomCDF(stats.norm, 1), TypeError, "frozen"),
        (lambda: RandomCDF(stats.norm(0, -1), 1), ValueError, "valid value"),
        (lambda: RandomCDF(stats.norm([0, 1]), 1), ValueError, "one valid value"),
        (lambda: RandomCDF(stats.norm(), 0), ValueError, "mass must be positive"),
        (lambda: PRIOR.fit([1, np.nan]), ValueError, "row 1"),
        (lambda: PRIOR.fit([1, 2], counts=[1, 0.5]), ValueError, "counts"),
        (lambda: PRIOR.fit([1, 2], counts=[1, 1, 1]), ValueError, "counts has 3"),
        (lambda: PRIOR.cdf(1, prob=95), ValueError, "prob"),
        (lambda: PRIOR.probability(2, 1), ValueError, "above high"),
        (lambda: PRIOR.probability([1, 2], [3, 4, 5]), ValueError, "pairs"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
