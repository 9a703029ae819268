"""The resolution that is inferred, stated and printed. Nothing here runs Stan."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymix_stan as mx
from pymix_stan.data import heaps, resolution
from pymix_stan.data.rows import Rows


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def steps_of(y):
    return resolution.infer(resolution.tally(Rows.of(np.asarray(y, float))), heaps=True).at(y)


def widths(kernel, data, k=2, **given):
    problem = mx.Mixture(kernel, k)._problem(data, given, None)
    y = problem.observed.rows.y
    return np.zeros(y.shape) if problem.resolution is None else problem.resolution.at(y)


@pytest.mark.parametrize(("sd", "n"), [(1, 5000), (2, 1000), (20, 300), (20, 100_000)])
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (2.54e-6, 0), (0.1, 1e9), (1 / 3, -7.2)])
def test_a_grid_has_its_step_in_any_units(rng, sd, n, unit, origin):
    y = rng.normal(0, sd, n).round() * unit + origin
    np.testing.assert_allclose(steps_of(y), unit, rtol=1e-5)


def test_single_precision_and_arithmetic_noise_leave_the_grid(rng):
    y = rng.normal(50, 2, 500).round(1)
    np.testing.assert_allclose(steps_of(y.astype(np.float32)), 0.1, rtol=1e-4)
    other = rng.normal(50, 2, 500).round(1)
    np.testing.assert_allclose(steps_of((y + other) - other), 0.1, rtol=1e-9)


def test_rows_with_more_digits_are_finer(rng):
    steps = steps_of(np.r_[rng.normal(50, 5, 900).round(), rng.normal(80, 0.02, 60).round(4)])
    assert np.median(steps[:900]) == pytest.approx(1)
    assert np.median(steps[900:]) < 0.001


def test_heaps_are_as_coarse_as_their_spacing_and_leave_no_holes(rng):
    y = rng.normal(100, 20, 20_000).round()
    y[::2] = 5 * (y[::2] / 5).round()
    steps, central = steps_of(y), np.abs(y - 100) < 30
    np.testing.assert_array_equal(steps[central], np.where(y % 5, 1, 5)[central])
    rows = heaps.laid_out(Rows.of(y, resolution=steps).distinct())
    assert rows.count.sum() == len(y)
    # Half the rows were rounded to fives; counting the fine ones beside them errs by about 0.004.
    assert np.average(rows.extras["resolution"] > 1, weights=rows.count) == pytest.approx(
        0.5, abs=0.02
    )


def test_cells_of_uneven_heaps_meet_halfway_and_a_wider_one_is_cut_up():
    y, count = np.array([0.5, 10, 14, 20, 50, 53]), np.array([1, 40, 40, 40, 16, 3.0])
    rows = heaps.laid_out(Rows(y, count, {"resolution": np.r_[0.1, 5, 5, 5, 8, 3]}))
    assert rows.count.sum() == count.sum()
    ends = rows.y + np.outer([-0.5, 0.5], rows.extras["resolution"])
    np.testing.assert_allclose(ends[:, 1:4].T, [[7.5, 12], [12, 17], [17, 22.5]])
    np.testing.assert_allclose(rows.y[rows.count == 2], np.arange(46.5, 54))


def test_tight_clusters_are_not_heaps(rng):
    np.testing.assert_array_equal(
        steps_of(rng.normal(np.repeat(range(8), 400) * 100, 0.35).round()), 1
    )


def test_untied_values_and_a_handful_are_exact(rng):
    assert not widths("normal", rng.normal(size=500)).any()
    assert not widths("gamma", rng.gamma(0.05, size=500)).any()
    assert not widths("normal", np.repeat([0.0, 1, 2], 50)).any()


def test_a_response_is_no_coarser_for_being_repeated(rng):
    x = np.tile(np.arange(100.0), 3)
    table = pd.DataFrame({"x": x, "y": rng.normal(10 * x, 0.1).round(1)})
    np.testing.assert_allclose(widths(mx.Regression("y ~ x"), table), 0.1, rtol=1e-9)
    table = pd.DataFrame(rng.normal(size=(100, 2)), columns=["x", "y"])
    again = table.sample(200, replace=True, random_state=rng)
    assert not widths(mx.Regression("y ~ x"), again).any()
    assert not widths("multivariate_normal", again).any()


def test_a_column_that_sets_another_is_exact(rng):
    dose = rng.integers(1, 30, 500)
    table = pd.DataFrame(
        {"dose": dose, "y": rng.normal(10 * dose, 0.5), "age": rng.poisson(40, 500)}
    )
    assert widths("multivariate_normal", table).max(axis=0).tolist() == [0, 0, 1]


def test_a_stated_resolution_replaces_the_inferred_one(rng):
    table = pd.DataFrame(rng.normal(0, 3, (200, 2)).round(), columns=["a", "b"])
    assert widths("multivariate_normal", table, resolution={"b": 0.5})[0].tolist() == [1, 0.5]
    assert not widths("multivariate_normal", table, resolution=0).any()
    assert (widths("normal", table.a, resolution={"a": 2}) == 2).all()
    by_row = pd.Series(rng.uniform(1, 2, 200))
    drawn = mx.Mixture("normal", 2).sample_prior(table.a, resolution=by_row[::-1], draws=1)
    np.testing.assert_array_equal(drawn.idata.observed_data["resolution"], by_row)


@pytest.mark.parametrize(
    ("kernel", "given", "message"),
    [
        ("normal", -1, "resolution cannot be negative"),
        ("normal", [1, 2], "resolution has 2 values"),
        ("normal", np.nan, "resolution has missing values"),
        ("normal", {"z": 1}, r"resolution names \['z'\]"),
        ("poisson", 1, "does not take resolution="),
    ],
)
def test_a_bad_resolution_is_named(kernel, given, message):
    with pytest.raises(ValueError, match=message):
        mx.Mixture(kernel, 2).fit(np.arange(10), resolution=given)


@pytest.mark.parametrize("levels", [[0, 1], [True, False], [4, 6, 8]])
def test_a_column_of_codes_is_refused_in_a_mixture_of_normals(rng, levels):
    table = pd.DataFrame({"size": rng.normal(size=100), "kind": rng.choice(levels, 100)})
    for weights in (2, mx.DirichletProcess()):
        with pytest.raises(ValueError, match="column 'kind' takes only the values"):
            mx.Mixture("multivariate_normal", weights).fit(table)
    assert not widths("multivariate_normal", table, k=1).any()
    assert widths("multivariate_normal", table, resolution={"kind": 1})[0].tolist() == [0, 1]


@pytest.mark.parametrize("fill", [1e20, -9.96921e36])
def test_a_fill_value_is_named(rng, fill):
    y = np.append(rng.normal(size=99), fill)
    table = pd.DataFrame({"x": rng.normal(size=100), "y": y})
    for kernel, data in (
        ("normal", y),
        ("multivariate_normal", table),
        (mx.Regression("y ~ x"), table),
    ):
        with pytest.raises(ValueError, match=f"the value {fill:g}".replace("+", r"\+")):
            mx.Mixture(kernel, 2).fit(data)


def test_the_slope_of_a_density_is_no_sign_of_heaps(rng):
    values = np.arange(-200.0, 201)
    # The tails are ragged, as sparse counts are, and the middle is steep for its many rows.
    count = np.round(1e7 * stats.norm.pdf(values, 0, 15)) + rng.poisson(1.5, len(values))
    tallied = Rows(values, count).take(count > 0)
    assert resolution.infer(tallied, heaps=True).steps.tolist() == [1]


def test_heaps_with_cells_leave_sigma_its_usual_prior(rng):
    y = rng.lognormal(4.6, 0.3, 3000)
    y[:2400] = 5 * (y[:2400] / 5).round()
    # A stray value beside each heap must not make it pass for a cluster of width 0.001.
    y[-10:] = np.arange(80, 130, 5) + 0.001
    (kernel,) = mx.Mixture("normal", 2)._problem(y, {}, None).components.kernels
    assert kernel.sigma.prior.quantile(0.5) > 0.5
