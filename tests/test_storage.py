import dataclasses
import datetime
import decimal
import json
import lzma
import os
import pickle
import subprocess
import sys
import uuid
from pathlib import Path

import arviz_stats
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fixtures import make_format_1, saved_fits

import pymix_stan as mx
from pymix_stan import priors, storage
from pymix_stan.storage import models, netcdf, schema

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
        pd.Index([decimal.Decimal("1.10"), uuid.UUID(int=5), b"a", np.inf] * 2),
        pd.Index([DAYS[0], DAYS[1] - DAYS[0], pd.Period("2020Q1"), pd.Interval(0, 1.5)] * 2),
        pd.Index([datetime.time(9), datetime.timedelta(1, 2), datetime.datetime(1, 2, 3), ""] * 2),
        pd.CategoricalIndex(pd.cut(Y, 3)),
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
        table = arviz_stats.summary(tree, var_names=["weight", "mu"], round_to="none")
        np.testing.assert_array_equal(tree.observed_data["y"], Y)
    assert len(table) == 4
    np.testing.assert_allclose(table["mean"], fit.summary().loc[table.index, "mean"])


def test_the_draws_are_stored_once(path):
    prior = mx.Mixture("normal", 10).sample_prior(Y, seed=1)
    prior.save(path)
    assert path.stat().st_size < 1.2 * sum(x.nbytes for x in prior.idata.posterior.values())


def test_damaged_files(fit, path):
    fit.save(path)
    whole = path.read_bytes()
    at = whole.rindex(fit.idata.posterior["mu"].to_numpy().tobytes()[:16])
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
        file.attrs["pymix_stan_format"] = storage.FORMAT + 1
    with pytest.raises(ValueError, match="Upgrade"):
        mx.load(path)


FULL_DISK = """
import errno, resource, sys
from pathlib import Path
import pymix_stan as mx
path = Path(sys.argv[1])
fit, before = mx.load(path), path.read_bytes()
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
for room in (0, 1000, len(before) // 2, len(before) - 1):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
    try:
        fit.save(path)
    except OSError as error:
        print(errno.errorcode[error.errno])
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
fit.save(path)
assert str(mx.load(path)) == str(fit)
"""


def test_a_full_disk_raises_and_keeps_the_fit_and_the_old_file(fit, path):
    fit.save(path)
    done = subprocess.run([sys.executable, "-Bc", FULL_DISK, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["EFBIG"] * 4), done.stderr


def test_unknown_types_are_refused(path):
    class Mine(priors.Normal):
        pass

    labelled = pd.Series(Y, [object() for _ in Y])
    for prior, name in [
        (mx.Mixture("normal", 2).sample_prior(labelled, draws=5), "object"),
        (mx.Mixture(mx.Normal(mu=Mine(0, 1)), 2).sample_prior(Y, draws=5), "Mine"),
    ]:
        with pytest.raises(TypeError, match=f"{name}.*[Pp]ickle"):
            prior.save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("kernel", "named"),
    [
        ({"constructor": "Laplace", "arguments": {}}, "Laplace"),
        ({"constructor": "install", "arguments": {}}, "install"),
        ({"constructor": "Normal", "arguments": {"skew": 1}}, "skew"),
    ],
)
def test_an_unknown_name_is_not_called_damage(fit, path, kernel, named):
    record = schema.record_of(fit)
    record["model"]["arguments"]["kernel"] = kernel
    netcdf.write(record, storage.FORMAT, path)
    with pytest.raises(ValueError, match=f"is intact.*{named}"):
        mx.load(path)


@pytest.mark.parametrize("formula", ["y ~ I(x + {code})", "scale({code}) ~ x", "{{{code}}} ~ x"])
def test_a_formula_in_a_file_runs_no_code(path, formula):
    table, mark = pd.DataFrame({"x": np.sin(Y), "y": Y}), path.with_name("mark")
    record = schema.record_of(mx.Mixture(mx.Regression("y ~ x"), 2).sample_prior(table, draws=5))
    formula = formula.format(code=f"open({str(mark)!r}, 'w').write('')")
    record["model"]["arguments"]["kernel"]["arguments"]["formula"] = formula
    record["data"]["regression"]["formula"] = formula
    netcdf.write(record, storage.FORMAT, path)
    loaded = mx.load(path)
    assert loaded.membership().shape == (8, 2)
    for use in (loaded.predict, loaded.density, loaded.model.fit):
        with pytest.raises(ValueError, match="cannot hold open"):
            use(table)
    assert not mark.exists()


def test_a_formula_that_now_gives_another_design_is_refused(path):
    table = pd.DataFrame({"x": np.sin(Y), "y": Y})
    record = schema.record_of(mx.Mixture(mx.Regression("y ~ x"), 2).sample_prior(table, draws=5))
    record["data"]["regression"]["formula"] = "y ~ I(2 * x)"
    netcdf.write(record, storage.FORMAT, path)
    with pytest.raises(ValueError, match="no longer gives the design"):
        mx.load(path).predict(table)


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
    fit = mx.load(make_format_1.HERE / "format_1.nc")
    results = make_format_1.results(fit)
    # A cluster's own parameters are now those of the draws in which it stands apart.
    kept = ~fit.summary().index.str.startswith(("mu", "sigma"))
    for recorded in (results, expected):
        recorded["summary"] = np.array(recorded["summary"])[kept]
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-9, atol=1e-12, err_msg=name)


SAVED = sorted(saved_fits.HERE.glob("format_*/*.nc.xz"))


def opened(name, path):
    path.write_bytes(lzma.decompress((saved_fits.HERE / f"{name}.nc.xz").read_bytes()))
    return mx.load(path)


def assert_gives(found, expected, where):
    """Results may have gained entries since they were recorded, but must have lost none."""
    if isinstance(expected, dict):
        # HierarchicalWishart's steps is the one argument that need not outlive format 1.
        for name in expected.keys() - ({"steps"} - found.keys()):
            assert_gives(found[name], expected[name], f"{where}.{name}")
    elif isinstance(expected, list):
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_gives(*pair, f"{where}[{i}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-12, nan_ok=True), where
    else:
        assert found == expected, where


def assert_identical(first, second, where="fit"):
    """Compare every private field too, so that one that the file lacks is noticed."""
    if dataclasses.is_dataclass(first):
        assert type(first) is type(second), where
        for name in (item.name for item in dataclasses.fields(first)):
            assert_identical(getattr(first, name), getattr(second, name), f"{where}.{name}")
    elif isinstance(first, dict):
        assert first.keys() == second.keys(), where
        for name in first:
            assert_identical(first[name], second[name], f"{where}.{name}")
    elif isinstance(first, list | tuple):
        assert type(first) is type(second), where
        for pair in zip(first, second, strict=True):
            assert_identical(*pair, where)
    elif isinstance(first, pd.Index):
        pd.testing.assert_index_equal(first, second, obj=where)
    elif where.endswith("mean_row"):  # added up in another order
        np.testing.assert_allclose(first, second, atol=1e-12)
    else:
        np.testing.assert_array_equal(first, second, where)


@pytest.mark.parametrize("name", [f"{x.parent.name}/{x.name.partition('.')[0]}" for x in SAVED])
def test_every_saved_fit_still_gives_its_results(name, path):
    expected = json.loads((saved_fits.HERE / f"{name}.json").read_text())
    case = (saved_fits.CASES | saved_fits.NOW_REFUSED)[name.partition("/")[2]]
    fit = opened(name, path)
    if name == "format_1/scaled_response":
        # Format 1 lacks the response's mean and sd; its densities used those of the new rows.
        with pytest.raises(ValueError, match="without the training rows"):
            fit.density(case.new)
        assert_gives(saved_fits.plain(fit.predict(case.new)), expected.pop("predict"), name)
        case = case._replace(new=None)
        del expected["density"], expected["density_draws"]
    assert_gives(saved_fits.results(fit, case), expected, name)
    fit.partition(), str(fit)
    fit.save(path)
    assert_identical(fit, mx.load(path))


def test_an_old_formula_outside_the_list_is_refused_only_where_it_is_needed(path):
    fit = opened("format_1/formula_with_code", path)
    assert len(fit.simulate(3)) == 3
    with pytest.raises(ValueError, match=r"cannot hold x\.mean"):
        fit.predict(saved_fits.NEW)


OPEN_ENDED = ("model", "kernel", "covariates", "responses", "named_columns")


def names_in(record):
    """The keys of a record, apart from the model's and those that are the user's columns."""
    for name, item in record.items():
        yield name
        if isinstance(item, dict) and name not in OPEN_ENDED:
            yield from names_in(item)


@pytest.mark.parametrize("name", saved_fits.CASES)
def test_every_kind_of_fit_comes_back_whole_under_documented_names(name, path):
    assert (saved_fits.HERE / f"format_{storage.FORMAT}" / f"{name}.nc.xz").exists()
    fit = saved_fits.CASES[name].make()
    fit.save(path)
    assert_identical(fit, mx.load(path))
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert tree.posterior["weight"].dims == ("chain", "draw", "component")
    page = (Path(__file__).parents[1] / "docs" / "saving.md").read_text()
    assert not [name for name in names_in(schema.record_of(fit)) if f"`{name}`" not in page]


def test_every_model_kernel_and_kind_of_weights_has_a_saved_fit():
    text = "".join(file.read_text() for file in saved_fits.HERE.glob("format_*/*.json"))
    names = [name for name in models.CONSTRUCTORS if not name.startswith("priors.")]
    assert not [name for name in names if f'"type": "{name}"' not in text]
