"""Bad input is named before anything runs; good input in any container gives one result."""

import numpy as np
import pandas as pd
import pytest

import pymix_stan as mx

Y = [1.0, 2.0, 4.0, 7.0]
LATE = pd.Series([1, 2, np.nan], ["a", "b", "late"])


@pytest.mark.parametrize(
    ("kernel", "data", "given", "message"),
    [
        ("normal", LATE, {}, r"data has missing values \(NaN\): row late.*Remove"),
        ("normal", [1, np.inf, 2], {}, "data has infinite values: row 1"),
        ("normal", pd.array([1, 2, pd.NA]), {}, "missing values.*row 2"),
        ("normal", np.ma.masked_equal(Y, 4), {}, "missing values.*row 2"),
        ("normal", [1, "two", 3], {}, r"not numbers: row 1 \(two\)"),
        ("normal", "y", {}, "must be a list"),
        ("normal", [1j, 2j], {}, "complex"),
        ("normal", pd.date_range("2020", periods=3), {}, "datetime"),
        ("normal", [], {}, "data is empty"),
        ("normal", [1.0], {}, "only one row"),
        ("normal", [2.0] * 9, {}, "all values equal"),
        ("normal", [1.0, 2.0], {}, "3 components but data has only 2 rows"),
        ("normal", np.ones((4, 2)), {}, "one column"),
        ("normal", [[1, 2], [3]], {}, "data.*one column"),
        ("normal", [1e200, -1e200, 0, 1], {}, "Rescale"),
        ("normal", np.array(Y) * 1e-200, {}, "Rescale"),
        ("binomial", Y, {"trials": 5}, "row 3.*up to the trials"),
        ("binomial", Y, {}, "trials="),
        ("poisson", [1, 2.5, 3], {}, "row 1.*whole numbers"),
        ("poisson", Y, {"exposure": [1, 0, 1, 1]}, "exposure must be positive: row 1"),
        ("poisson", Y, {"se": 1}, "se= goes with Normal"),
        ("normal", Y, {"counts": [1, 2]}, "counts has 2 values"),
        ("normal", Y, {"counts": [1, 0.5, 1, 1]}, "counts must hold whole.*row 1"),
        ("normal", Y, {"counts": 0}, "all 0"),
        ("normal", Y, {"weights": 1}, "no argument weights="),
        ("normal", Y, {"se": -1}, "se cannot be negative"),
        ("normal", Y, {"labels": [0, 3, None, None]}, "beyond the 3 components: row 1"),
        ("normal", Y, {"labels": [0, 1, 0, 0], "subject": list("aabc")}, "different labels"),
        ("normal", Y, {"subject": ["a", None, "b", "c"]}, "subject has missing values: row 1"),
        ("normal", Y, {"subject": "id"}, "subject='id'.*DataFrame"),
        ("normal", pd.Series(Y), {"se": pd.Series(Y, [3, 2, 1, 9])}, "se.*index"),
        ("normal", Y, {"truncate": (2, 9)}, "outside truncate.*row 0"),
        ("normal", Y, {"truncate": (9, 2)}, "low below high"),
        ("normal", mx.Intervals(Y, [2, 1, 5, 8]), {}, "lower end above its upper end: row 1"),
        ("normal", mx.Intervals([1, 2, 9], [2, 3, 10]), {"truncate": (0, 9)}, "truncate.*row 2"),
        ("normal", mx.Intervals(Y, [9, 9, None, 9]), {}, "row 2.*use np.inf"),
        ("normal", Y, {"censored": Y}, "passed as Intervals"),
        ("normal", Y, {"seed": -1}, "seed"),
        ("normal", Y, {"chains": 0}, "chains"),
        ("normal", Y, {"budget": 0}, "budget"),
    ],
)
def test_bad_input_is_named(kernel, data, given, message, monkeypatch):
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    with pytest.raises((ValueError, TypeError), match=message):
        mx.Mixture(kernel, 3).fit(data, **given)


def test_containers_give_one_result():
    y = np.array([0, 1, 1, 3, 9, 12])
    model = mx.Mixture("poisson", 2)
    expected = model.sample_prior(y, seed=1, draws=10).membership().to_numpy()
    dtypes = ["Int64", "Float64", "int64[pyarrow]", "uint8", "float32", "category", object]
    held = [pd.Series(y, dtype=dtype) for dtype in dtypes]
    for data in [y.tolist(), tuple(y), y[:, None], pd.DataFrame({"n": y}), y * 1.0, *held]:
        assert np.array_equal(model.sample_prior(data, seed=1, draws=10).membership(), expected)


def test_a_series_beside_an_array_is_matched_by_position():
    y = pd.Series(Y)[::-1]
    prior = mx.Mixture("normal", 2).sample_prior(y.to_numpy(), se=y, seed=1, draws=10)
    assert prior.idata.observed_data["se"].values.tolist() == y.tolist()


def test_a_series_beside_the_data_is_matched_by_label():
    y = pd.Series(Y, list("abcd"))
    prior = mx.Mixture("normal", 2).sample_prior(y, se=y[::-1], seed=1, draws=10)
    assert prior.idata.observed_data["se"].values.tolist() == Y
