import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymix_stan as mx

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::pymix_stan.ConvergenceWarning"
)
RNG = np.random.default_rng(0)
Y = RNG.gamma(8, np.repeat([2, 10], 40) / 8)
ZEROS = np.arange(80) % 3 > 0


def fit(kernel, weights, y, **options):
    model = mx.Mixture(kernel, weights)
    return model.fit(y, seed=1, chains=2, draws=50, progress=False, **options)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "make",
    [
        lambda: fit("normal", mx.DirichletProcess(), pd.Series(Y, name=r"$\price$")),
        lambda: fit([mx.PointMass(0), mx.Gamma()], None, Y * ZEROS),
        lambda: fit([mx.PointMass(0), mx.Poisson()], None, Y.round() * ZEROS, exposure=1 + ZEROS),
        lambda: fit("normal", 2, mx.Intervals(Y // 1, Y // 1 + 1), truncate=(0, None)),
        lambda: mx.Mixture("weibull", 2).sample_prior(Y, seed=1, draws=25),
    ],
    ids=["dp", "point mass", "counts", "binned", "prior"],
)
def test_every_kind_is_drawn(make):
    result = make()
    for kind in ("density", "membership", "predictive", "similarity", "clusters", "trace"):
        ax = np.ravel(result.plot(kind))[0]
        assert ax.has_data()
        assert np.isfinite(ax.get_ylim()).all()
    result.plot().figure.savefig(io.BytesIO(), dpi=30)


def test_the_curve_is_the_density_and_outliers_do_not_squash_it():
    result = fit("normal", mx.DirichletProcess(), np.append(Y, 1e6))
    ax = result.plot()
    x, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, result.density(x)["mean"])
    assert x.max() < 2 * Y.max()
    assert ax.get_title("right") == "Far values off the plot: 1"


def test_the_histogram_allows_for_censoring():
    rng = np.random.default_rng(0)
    life, watched = rng.exponential(size=(2, 3000))
    data = mx.Intervals(np.minimum(life, watched), np.where(life > watched, np.inf, life))
    heights, edges, _ = fit("exponential", 1, data).plot().patches[0].get_data()
    early = edges[1:] < 1.5
    share = np.cumsum(heights * np.diff(edges))[early]
    np.testing.assert_allclose(share, stats.expon.cdf(edges[1:][early]), atol=0.08)


def test_follow_up_that_ends_piles_nothing_at_the_end():
    rng = np.random.default_rng(0)
    life, watched = (
        np.where(rng.random(300) < 0.4, rng.exponential(size=300), 99),
        rng.uniform(2, 9, 300),
    )
    died = life < watched
    data = mx.Intervals(np.minimum(life, watched), np.where(died, life, np.inf))
    result = fit("log_normal", 1, data)
    heights, edges, _ = result.plot().patches[0].get_data()
    assert heights[edges[:-1] > life[died].max()].max() < 1e-9
    x, curve = result.plot("predictive").lines[-1].get_data()
    sample = stats.CensoredData.right_censored(data.lower, ~died)
    seen = x <= watched[~died].max()
    np.testing.assert_allclose(curve[seen], stats.ecdf(sample).cdf.evaluate(x[seen]), atol=1e-4)
    assert np.isnan(curve[~seen]).all()


def test_a_regression_has_a_predictive_check():
    table = pd.DataFrame({"x": ZEROS, "y": Y.round()})
    x, curve = (
        fit(mx.Regression("y ~ x", "poisson"), 2, table).plot("predictive").lines[-1].get_data()
    )
    np.testing.assert_allclose(curve, stats.ecdf(table.y).cdf.evaluate(x), atol=1e-12)


def test_an_unknown_kind_lists_the_known_ones():
    with pytest.raises(ValueError, match="'density', 'membership'"):
        mx.Mixture("normal", 2).sample_prior(Y, draws=5).plot("histogram")
