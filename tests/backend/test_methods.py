"""Runs of one tiny program, whose posterior is x ~ Normal(0, scale) and rate ~ Gamma(3, 1)."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pymix_stan import backend
from pymix_stan.backend import processes

TINY = Path(__file__).with_name("tiny.stan")
SCALE = np.array([1.0, 100.0])
DATA = {"D": 2, "scale": SCALE, "limit": 1, "A": 0, "nothing": np.zeros((0, 3)), "refuse": False}
INIT = {"x": np.array([0.5, -20.0]), "rate": 2.0}
GOOD_METRIC = np.array([1.0, 1e4, 0.4])
PRELUDE = f"""
from pathlib import Path
from pymix_stan import backend
def sample(seed=1, warmup=50):
    data = dict(D=1, scale=[1], limit=1, A=0, refuse=0)
    run = backend.nuts(Path({str(TINY)!r}), data, [{{}}] * 3, seed=seed, warmup=warmup, draws=5)
    return run.values["rate"].sum()
"""


@pytest.fixture(scope="module", autouse=True)
def compiled():
    backend.install(TINY)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """An empty folder, with an awkward name, for this process's and its children's files."""
    import cmdstanpy  # noqa: F401  (it makes a folder of its own on import)

    folder = tmp_path / "my files"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def sample(chains=2, data=DATA, init=INIT, **options):
    options = {"seed": 1, "warmup": 200, "draws": 20, **options}
    return backend.nuts(TINY, data, [init] * chains, **options).values


def test_nuts_draws_from_the_posterior():
    values = sample(chains=4, warmup=300, draws=1000, thin=3)
    assert values["x"].shape == (4, 1000, 2)
    for name in ("lp", "divergent", "treedepth", "n_leapfrog", "stepsize", "energy", "accept_stat"):
        assert values[f"{name}__"].shape == (4, 1000)
    error = 4 / np.sqrt(2000)  # four standard errors, were only half the draws effective
    assert_allclose(values["x"].mean(axis=(0, 1)) / SCALE, 0, atol=error)
    assert_allclose(values["x"].std(axis=(0, 1)), SCALE, rtol=error / np.sqrt(2))
    assert_allclose(values["rate"].mean(), 3, atol=error * np.sqrt(3))


@pytest.mark.parametrize("form", [np.asarray, np.diag], ids=["diagonal", "dense"])
@pytest.mark.parametrize("warmup", [15, 60, 400])
def test_warmup_keeps_a_given_metric_and_adapts_the_step(form, warmup):
    # Crossing a scale of 100 in steps of about 1 takes long paths, unless the metric is learned.
    metrics = [form(GOOD_METRIC), form(np.ones(3))]
    values = sample(warmup=warmup, draws=200, inv_metric=metrics, step_size=[1e-3, 1e-3])
    good, poor = values["n_leapfrog__"].mean(axis=1)
    assert good < 20 < poor
    assert (values["stepsize__"] > 0.05).all()


def test_warmup_learns_a_metric_when_given_none():
    assert sample(warmup=400, draws=200)["n_leapfrog__"].mean() < 20


def test_no_warmup_keeps_each_step_size_and_start():
    inits = [INIT, {**INIT, "rate": 7.0}]
    options = {"seed": 1, "warmup": 0, "draws": 1, "step_size": np.array([1e-6, 2e-6])}
    values = backend.nuts(TINY, DATA, inits, max_treedepth=2, **options).values
    assert_array_equal(values["stepsize__"], [[1e-6], [2e-6]])
    assert_array_equal(values["treedepth__"], 2)
    assert_allclose(values["rate"], [[2], [7]], rtol=1e-4)


def test_a_higher_adapt_delta_takes_smaller_steps():
    assert (
        sample(adapt_delta=0.99)["stepsize__"].max() < sample(adapt_delta=0.6)["stepsize__"].min()
    )


def test_a_seed_fixes_the_draws_even_across_threads():
    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(lambda seed: sample(seed=seed)["x"], [1, 1, 2])
    assert_array_equal(first, again)
    assert not np.isin(first, other).any()
    assert not np.isin(first[0], first[1]).any()


@pytest.mark.parametrize("size", [1, 9, 10, 1001])
def test_generate_gives_each_variable_its_stan_shape(size):
    values = backend.generate(TINY, {**DATA, "A": size}, [INIT] * 2, seed=1).values
    a, i, j = np.indices((size, 12, 3)) + 1
    assert values["grid"].shape == (2, 1, size, 12, 3)
    assert_array_equal(values["grid"][1, 0], 1000 * a + 10 * i + j)


def test_generate_gives_each_chain_its_own_start_and_stream():
    inits = [{**INIT, "rate": rate} for rate in (1, 2, 3)]
    values = backend.generate(TINY, DATA, inits, seed=1).values
    assert_allclose(values["rate"], [[1], [2], [3]])
    assert len(np.unique(values["uniform_draw"])) == 3


@pytest.mark.parametrize("limit", [np.inf, -np.inf, np.nan, np.pi, 1e-300])
def test_numbers_survive_the_round_trip(limit):
    data = {**DATA, "D": 0, "scale": [], "limit": limit}
    values = backend.generate(TINY, data, [{"x": [], "rate": 1}], seed=1, digits=17).values
    assert_array_equal(values["limit_copy"], [[limit]])


def test_mode_includes_the_jacobian():
    found = backend.mode(TINY, {**DATA, "scale": [1, 2]}, INIT)
    assert_allclose(found.values["x"], [0, 0], atol=1e-3)
    assert_allclose(found.values["rate"], 3, atol=1e-3)  # 2 without the Jacobian
    assert_allclose(found.log_density, 3 * np.log(3) - 3, atol=1e-6)
    assert_allclose(found.hessian, -np.diag([1, 1 / 4, 3]), atol=1e-3)


def test_mode_keeps_the_last_point_of_a_stalled_search():
    # No step that the line search will try is small enough for so steep a slope.
    start = {"x": [1.0, 1.0], "rate": 2.0}
    found = backend.mode(TINY, {**DATA, "scale": [1e-30, 1]}, start)
    assert_allclose(found.values["rate"], 2)
    assert_allclose(found.hessian[0, 0], -1e60, rtol=1e-6)


def test_mode_is_none_when_the_search_cannot_start():
    assert backend.mode(TINY, DATA, {**INIT, "rate": -1}) is None


@pytest.mark.parametrize("jacobian", [False, True])
def test_log_density_and_gradient(jacobian):
    value, gradient = backend.log_density(TINY, DATA, INIT, jacobian)
    power = 2 + jacobian
    assert_allclose(value, -0.5 * (0.25 + 0.04) + power * np.log(2) - 2, rtol=1e-14)
    assert_allclose(gradient, [-0.5, 0.002, power - 2], atol=1e-14)


@pytest.mark.parametrize(
    ("data", "init", "message"),
    [
        ({**DATA, "scale": [1, -1]}, INIT, r"scale\[2\] is -1"),
        ({**DATA, "scale": []}, INIT, "variable name=scale"),
        (DATA, {**INIT, "rate": -1}, "Lower bounded variable is -1"),
        ({**DATA, "refuse": True}, INIT, "refused on request"),
    ],
)
def test_a_failed_chain_raises_stans_message(data, init, message, temporary):
    with pytest.raises(RuntimeError, match=message):
        sample(data=data, init=init)
    with pytest.raises(RuntimeError, match=message):
        backend.generate(TINY, data, [init], seed=1)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": {"rat": 1.0}}, "rat"),
        ({"inv_metric": [np.ones(3)]}, "inv_metric"),
        ({"inv_metric": [np.ones(3), np.eye(3)]}, "inv_metric"),
        ({"step_size": [0.1]}, "step_size"),
        ({"draws": 0}, "draws"),
        ({"chains": 0}, "chains"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sample(**options)


def test_a_full_temporary_folder_is_explained(monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(RuntimeError, match="set TMPDIR"):
        sample()


def test_a_run_leaves_no_trace(temporary, capfd, caplog, monkeypatch):
    monkeypatch.setenv("STAN_NUM_THREADS", "4")  # as cmdstanpy leaves it after a user's own fit
    caplog.set_level("DEBUG")
    before = dict(os.environ)
    sample()
    assert backend.mode(TINY, DATA, INIT) is not None
    assert dict(os.environ) == before
    assert capfd.readouterr() == ("", "")
    assert not caplog.records
    assert not list(temporary.iterdir())


def test_forked_workers_agree_with_their_parent_and_leave_no_files(temporary):
    script = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
    sums = list(pool.map(sample, [1, 2]))
assert sums == [sample(1), sample(2)]
"""
    subprocess.run([sys.executable, "-c", PRELUDE + script], check=True)
    assert not list(temporary.iterdir())


def test_an_interrupt_stops_the_chains_and_removes_their_files(temporary):
    # A background shell starts its commands with SIGINT ignored.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", PRELUDE + script + "sample(warmup=10**9)"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as python:
        while python.poll() is None and not list(temporary.glob("*/chain0.csv")):
            time.sleep(0.02)
        python.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in python.communicate()[1]
    with pytest.raises(ProcessLookupError):  # the chains were in Python's process group
        os.killpg(python.pid, signal.SIGKILL)
    assert not list(temporary.iterdir())


def test_an_interrupt_while_a_chain_starts_does_not_lose_it(monkeypatch):
    start, started = processes._start, []

    def interrupted(job):
        started.append(start(job))
        signal.raise_signal(signal.SIGINT)
        return started[-1]

    monkeypatch.setattr(processes, "_start", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            processes.run(processes.Job([sys.executable, "-c", "import time; time.sleep(5)"]))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert started[0].returncode == -signal.SIGKILL
