"""The batting model against its posterior by quadrature."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_shares, flat
from scipy import stats

import pymix_stan as mx

PLAYERS = mx.datasets.batting()
ROUNDING = 0.00005

# Mean, sd and median.
EXACT = {
    "p[0]": (0.2302, 0.0440, 0.241),
    "p[1]": (0.3124, 0.0726, 0.291),
    "delta": (0.4327, 0.3786, 0.355),
    "beta[0]": (-1.2337, 0.3223, -1.145),
    "beta[1]": (-0.8010, 0.3210, -0.89),
    "MSE": (0.0384, 0.0177, None),
}


@pytest.fixture(scope="module")
def fit():
    return mx.BattingMixture(2).fit(PLAYERS.hits, at_bats=45, seed=1, draws=8000, progress=False)


@pytest.fixture(scope="module")
def draws(fit):
    weight, p, beta, delta = (
        flat(fit.idata.posterior[n]) for n in ("weight", "p", "beta", "delta")
    )
    odds = weight[..., None] * stats.binom.pmf(PLAYERS.hits.to_numpy(), 45, p[..., None])
    second = np.random.default_rng(1).random(odds[:, 1].shape) < odds[:, 1] / odds.sum(axis=1)
    errors = np.where(second, p[:, [1]], p[:, [0]]) - PLAYERS.rest_of_season.to_numpy()
    columns = [*p.T, delta.ravel(), *beta.T, np.sum(errors**2, axis=1)]
    return dict(zip(EXACT, columns, strict=True)) | {"weight[0]": weight[:, 0]}


@pytest.mark.parametrize("name", EXACT)
def test_exact_column(draws, name):
    mean, sd, median = EXACT[name]
    assert_mean(draws[name], mean, resolves=0.1 * sd, slack=ROUNDING)
    assert_mean((draws[name] - mean) ** 2, sd**2, resolves=0.5 * sd**2, slack=2 * sd * ROUNDING)
    if median is not None:
        # The medians are known to about a hundredth of an sd.
        assert_shares(draws[name] < median, 0.5, resolves=0.05, slack=0.006)


def test_first_weight(draws):
    assert_mean(draws["weight[0]"], 0.513, resolves=0.03, slack=0.0003)


def test_pooled_rates_beat_the_raw_averages(fit):
    assert fit.diagnostics.ok
    error = np.sum((fit.rates()["mean"] - PLAYERS.rest_of_season) ** 2)
    assert error == pytest.approx(0.0212, abs=0.0002)


def test_prior_draws_are_ordered():
    prior = mx.BattingMixture(3).sample_prior(PLAYERS.hits, at_bats=45, seed=1)
    group = prior.idata["prior"]
    assert (np.diff(group["beta"]) > 0).all()
    assert (np.diff(group["p"]) >= 0).all()
