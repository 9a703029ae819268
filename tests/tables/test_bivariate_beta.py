import numpy as np
import pandas as pd
import pytest

import pymix_stan as mx

QUIET = {"seed": 1, "progress": False}
BOUNDS = ((0, 10), (-1, 1))


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(9)
    first = rng.beta(2, 2, (4000, 2))
    first = first[rng.random(4000) < (1 + 3.6 * (first - 0.5).prod(axis=1)) / 2][:1200]
    x = np.vstack([first, rng.beta([90, 10], [10, 60], (400, 2))])
    points = pd.DataFrame(x * [10, 2] - [0, 1], columns=["east", "north"])
    return mx.Mixture(mx.BivariateBeta(BOUNDS), 2).fit(points, **QUIET)


def test_the_truth_is_recovered(fit):
    assert fit.diagnostics.ok
    truth = {"weight[0]": 0.75, "a[0, east]": 2, "mean[1, east]": 9, "dependence[0]": 0.9}
    rows = fit.summary().loc[list(truth)]
    assert (abs(rows["mean"] - pd.Series(truth)) < 3.5 * rows["sd"]).all()
    assert rows.loc["dependence[0]", "lower"] > 0


def test_the_density_integrates_to_one_and_matches_simulation(fit):
    nodes, weights = np.polynomial.legendre.leggauss(50)
    grid = np.stack(np.meshgrid(5 + 5 * nodes, nodes), axis=-1).reshape(-1, 2)
    mass = np.exp(fit.log_density(grid)) * 5 * np.outer(weights, weights).ravel()
    assert mass.sum() == pytest.approx(1, abs=1e-4)
    product = (fit.simulate(100_000, seed=1) - [5, 0]).prod(axis=1)
    assert abs(product.mean() - mass @ (grid - [5, 0]).prod(axis=1)) < 4 * product.sem()
    assert fit.density([[11, 0]])["mean"].item() == 0


def test_points_outside_are_named():
    with pytest.raises(ValueError, match=r"row 1 .*strictly inside"):
        mx.Mixture("bivariate_beta", 1).fit([[0.5, 0.5], [0.2, 1.0], [0.1, 0.3]])
