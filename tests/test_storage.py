import datetime
import json
import os
import pickle
import subprocess
import sys

import arviz_stats
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fixtures import make_format_1

import pymix_stan as mx
from pymix_stan import priors

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::pymix_stan.ConvergenceWarning"
)
Y = np.array([1.0, 2, 2, 3, 8, 9, 11, 12])
QUICK = {"seed": 1, "chains": 2, "draws": 50, "progress": False}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a fit é.nc"


@pytest.fixture(scope="module")
def fit():
    return mx.Mixture("normal", 2).fit(Y, **QUICK)


def assert_same(first, second):
    assert (first.model, first.sampling, str(first)) == (second.model, second.sampling, str(second))
    pd.testing.assert_frame_equal(first.membership(), second.membership(), check_freq=False)
    xr.testing.assert_equal(first.idata.posterior, second.idata.posterior)


@pytest.mark.parametrize(
    "make",
    [
        lambda: mx.Mixture("normal", 2).fit(Y, **QUICK).relabel("weight"),
        lambda: mx.Mixture("gamma", mx.PitmanYor(0.1)).fit(mx.Intervals(Y, Y + 1), **QUICK),
        lambda: mx.Mixture("poisson", mx.RandomK()).fit(Y, exposure=2, counts=Y, **QUICK),
        lambda: mx.Mixture([mx.PointMass(2), mx.Normal(sigma=priors.HalfNormal(3))]).fit(
            Y, truncate=(0, None), **QUICK
        ),
        lambda: mx.Mixture(mx.Normal(shared="sigma"), mx.Dirichlet(2, [1, 2])).fit(
            Y, subject=list("aabbccdd"), labels=[0] + [None] * 7, se=0.1, **QUICK
        ),
        lambda: mx.BattingMixture(2).fit(Y, at_bats=45, **QUICK),
        lambda: mx.Mixture("normal", mx.DirichletProcess()).sample_prior(Y, seed=1, draws=10),
    ],
)
def test_round_trip(make, path):
    fit = make()
    fit.save(path)
    assert_same(fit, mx.load(path))
    assert_same(fit, pickle.loads(pickle.dumps(fit)))
    assert pickle.loads(pickle.dumps(fit.model)) == fit.model


DAYS = pd.date_range("2020-03-27", periods=8, name="day")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(20, 4, -2),
        pd.Index(list("aabbcdé/"), name="who"),
        pd.Index([1, "a", None, 2.5, (1, 2), True, "1", 0], dtype=object),
        pd.Index([1, 2, None, 4, 5, 6, 7, 8], dtype="Int64"),
        pd.Index([True, False] * 4),
        pd.Index([datetime.date(2020, 1, day) for day in range(1, 9)]),
        DAYS,
        DAYS.tz_localize("Europe/London"),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.CategoricalIndex(list("abab") * 2, list("cba"), ordered=True),
        pd.interval_range(0, 8),
        pd.MultiIndex.from_product([["x", "y"], DAYS[:4]], names=["site", None]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_index_survives(index, path):
    prior = mx.Mixture("normal", 2).sample_prior(pd.Series(Y, index), seed=1, draws=5)
    prior.save(path)
    pd.testing.assert_index_equal(mx.load(path).membership().index, index)


def test_arviz_opens_the_file(fit, path):
    fit.save(path)
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        table = arviz_stats.summary(tree, var_names="mu", round_to="none")
    np.testing.assert_allclose(table["mean"], fit.summary().loc[["mu[0]", "mu[1]"], "mean"])


def test_damaged_files(fit, path):
    fit.save(path)
    whole = path.read_bytes()
    at = whole.rindex(fit._sampled.draws.log_weight.tobytes()[:16])
    for content in (b"", b"text", whole[: len(whole) // 2], whole[:at] + b"!!" + whole[at + 2 :]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            mx.load(path)
    xr.Dataset({"y": ("row", Y)}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a fit"):
        mx.load(path)


def test_newer_file(fit, path):
    fit.save(path)
    with h5py.File(path, "r+") as file:
        file.attrs["pymix_stan_format"] = 2
    with pytest.raises(ValueError, match="Upgrade"):
        mx.load(path)


def test_a_failed_save_leaves_the_old_file(fit, path, monkeypatch):
    def fill_the_disk(self, partial, **_):
        partial.write_text("half")
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


WITHOUT_STAN = """
import sys
sys.modules["cmdstanpy"] = sys.modules["rattler"] = None
import pymix_stan as mx
fit = mx.load(sys.argv[1])
fit.loo(), fit.partition(), fit.similarity(), fit.simulate(3), fit.cdf([1]), fit.idata
print(fit)
"""


def test_loading_needs_no_cmdstan(fit, path):
    fit.save(path)
    command = [sys.executable, "-c", WITHOUT_STAN, path]
    environment = os.environ | {"PATH": "", "CMDSTAN": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == f"{fit}\n"


def test_format_1_still_gives_its_results():
    expected = json.loads((make_format_1.HERE / "format_1.json").read_text())
    results = make_format_1.results(mx.load(make_format_1.HERE / "format_1.nc"))
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-9, atol=1e-12, err_msg=name)
