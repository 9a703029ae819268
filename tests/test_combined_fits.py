"""Whole fits of kernels under weights that were written for other kernels: truth, then a file."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pymix_stan as mx

QUIET = {"seed": 1, "progress": False}
GROUP_PRIORS = [mx.HierarchicalDP(), mx.CommonPlusGroupDP(), mx.NestedDP()]


def assert_near(fit, truth):
    rows = fit.summary().loc[list(truth)]
    assert (abs(rows["mean"] - pd.Series(truth)) < 4.5 * rows["sd"]).all(), rows


def assert_usable(fit, folder):
    """It draws, and its saved copy says the same."""
    assert np.ravel(fit.plot())[0].has_data()
    fit.save(folder / "fit.nc")
    loaded = mx.load(folder / "fit.nc")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.membership(), fit.membership())
    return loaded


def counts_by_covariate():
    rng = np.random.default_rng(1)
    z = rng.uniform(-2, 2, 400)
    return pd.DataFrame({"z": z, "y": rng.poisson(np.where(rng.logistic(2 * z) > 0, 30, 3))})


def test_a_scalar_kernel_under_logit_weights(tmp_path):
    fit = mx.Mixture("poisson", mx.LogitWeights(2, "~ z")).fit(counts_by_covariate(), **QUIET)
    assert fit.diagnostics.ok
    assert_near(fit, {"rate[0]": 3, "rate[1]": 30, "weight_coef[1, z]": 2})
    new = pd.DataFrame({"z": [-2, 2], "y": 30})
    low, high = assert_usable(fit, tmp_path).density(new)["mean"]
    assert high > 5 * low


@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
def test_a_scalar_kernel_under_probit_sticks(tmp_path):
    model = mx.Mixture("poisson", mx.ProbitSticks("~ z"))
    fit = model.fit(counts_by_covariate(), draws=300, **QUIET)
    z = np.repeat([[-1], [1]], 15, axis=1)
    new = pd.DataFrame({"z": z.ravel(), "y": np.tile(range(15), 2)})
    low = assert_usable(fit, tmp_path).density(new)["mean"].to_numpy().reshape(2, -1).sum(axis=1)
    # About 150 rows inform each share, whose sd is then 0.03.
    assert low == pytest.approx(special.expit([2, -2]), abs=0.13)


def test_a_point_mass_beside_a_process(tmp_path):
    rng = np.random.default_rng(1)
    y = rng.poisson(np.repeat([0, 8, 40], [150, 200, 150]))
    model = mx.Mixture([mx.PointMass(0), mx.Poisson()], mx.DirichletProcess())
    fit = model.fit(y, **QUIET)
    assert_near(fit, {"weight[0]": 0.3})
    clusters = assert_usable(fit, tmp_path).membership([0, 8, 40]).to_numpy().argmax(axis=1)
    assert clusters[0] == 0
    assert len(set(clusters)) == 3


def classes(rng, is_high):
    items = rng.random((len(is_high), 6)) < np.where(is_high, 0.9, 0.1)[:, None]
    return "latent_class", pd.DataFrame(items, columns=list("abcdef")), {}


def lines(rng, is_high):
    x = rng.uniform(1, 2, len(is_high))
    y = rng.normal(np.where(is_high, 5, -5) * x)
    return mx.Regression("y ~ x"), pd.DataFrame({"x": x, "y": y}), {}


def rectangle(rng, is_high):
    a = np.where(is_high, 16, 4)[:, None]
    return "bivariate_beta", pd.DataFrame(rng.beta(a, 20 - a, (len(a), 2)), columns=["u", "v"]), {}


def subjects(rng, is_high):
    return "normal", rng.normal(8 * is_high), {"subject": np.arange(len(is_high)) // 2}


def truncated(rng, is_high):
    return "normal", np.abs(rng.normal(8 * is_high)), {"truncate": (0, None)}


@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
@pytest.mark.parametrize(
    ("draw", "weights"),
    list(zip([classes, lines, rectangle, subjects, truncated], 2 * GROUP_PRIORS, strict=False)),
)
def test_groups_under_other_kernels_and_schemes(draw, weights, tmp_path):
    is_high = np.repeat([False, True, False, True], [54, 6, 6, 54])
    kernel, data, given = draw(np.random.default_rng(1), is_high)
    groups = np.repeat(["low", "high"], 60)
    fit = mx.Mixture(kernel, weights).fit(data, groups=groups, draws=300, **given, **QUIET)
    loaded, high_rows = assert_usable(fit, tmp_path), data[-20:]
    own, other = (loaded.log_density(high_rows, group=name).mean() for name in ("high", "low"))
    # The true shares are 9 to 1.
    assert own - other > np.log(2.5)
