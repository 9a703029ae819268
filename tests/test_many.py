import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import pymix_stan as mx
from pymix_stan import backend
from pymix_stan.backend import methods

MODEL = mx.Mixture("normal", 2)
RNG = np.random.default_rng(1)
DATA = {f"sensor {i}": np.r_[RNG.normal(0, 1, 60), RNG.normal(6 + i, 1, 40)] for i in range(4)}
QUIET = {"seed": 1, "progress": False}


@pytest.fixture(scope="module")
def local():
    return mx.fit_many(MODEL, DATA, **QUIET)


def assert_same(fits, expected):
    for name, fit in fits.items():
        pd.testing.assert_frame_equal(fit.summary(), expected[name].summary())


def test_each_fit_is_of_its_own_data_and_has_its_own_seed(local):
    assert list(local) == list(DATA)
    assert len({fit.sampling.seed for fit in local.values()}) == len(DATA)
    for name, fit in local.items():
        assert fit.summary().loc["mu[1]", "mean"] == pytest.approx(DATA[name][60:].mean(), abs=0.2)
    alone = MODEL.fit(DATA["sensor 2"], seed=local["sensor 2"].sampling.seed, progress=False)
    assert_same({"sensor 2": alone}, local)


def test_a_dask_cluster_gives_the_same_draws(local):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(**options, dashboard_address=None) as cluster, Client(cluster) as client:
        fits = mx.fit_many(MODEL, dict(reversed(DATA.items())), client.get_executor(), **QUIET)
    assert list(fits) == list(reversed(DATA))
    assert_same(fits, local)


def test_one_failure_loses_no_other_result(local):
    broken = {"sensor 0": DATA["sensor 0"], "stuck": [1.0] * 9, "sensor 3": DATA["sensor 3"]}
    with pytest.warns(UserWarning, match="1 of 3 data sets .*'stuck'.*all values equal"):
        fits = mx.fit_many(MODEL, broken, **QUIET)
    assert isinstance(fits.pop("stuck").error, ValueError)
    assert_same(fits, local)


class Fatal:
    """Data that kill the process that reads them, as running out of memory would."""

    def __array__(self, *args, **kwargs):
        os._exit(1)


def test_a_killed_worker_loses_no_other_result(local):
    with pytest.warns(UserWarning, match=r"1 of 5 data sets .*\['fatal'\]"):
        fits = mx.fit_many(MODEL, {"fatal": Fatal(), **DATA}, **QUIET)
    assert not fits.pop("fatal")
    assert_same(fits, local)


def test_a_worker_runs_one_chain_at_a_time_and_warnings_are_gathered(monkeypatch):
    allowed, running = [], methods.running
    cores = backend.usable_cores()

    def spy(jobs, limit, *rest):
        allowed.append((limit, threading.current_thread() is threading.main_thread()))
        return running(jobs, limit, *rest)

    monkeypatch.setattr(methods, "running", spy)
    with ThreadPoolExecutor(2) as pool, pytest.warns(mx.ConvergenceWarning) as caught:
        fits = mx.fit_many(MODEL, list(DATA.values()), pool, draws=10, **QUIET)
    assert len(fits) == 4
    assert [str(each.message)[:11] for each in caught] == ["4 of 4 fits"]
    assert set(allowed) == {(1, False)}
    assert backend.usable_cores() == cores


def test_groups_of_a_table_keep_their_keys(local):
    table = pd.DataFrame(DATA).melt()
    assert_same(mx.fit_many(MODEL, table.groupby("variable")["value"], **QUIET), local)


ENDLESS = """
import signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import pymix_stan as mx
from pymix_stan import backend

class Endless:
    def fit(self, marker, **options):
        if sys.argv[2] == "in Python":
            Path(marker).touch()
            time.sleep(10**6)
        # Like a chain, this child ends on SIGINT, and otherwise only when it is killed.
        command = ["sh", "-c", 'touch "$0"; exec sleep 1000', marker]
        backend.processes.run(backend.processes.Job(command))

# A background shell starts its commands with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
executor = ThreadPoolExecutor(2) if sys.argv[2] == "in threads" else None
mx.fit_many(Endless(), [f"{sys.argv[1]}/{i}" for i in range(200)], executor, progress=False)
"""


@pytest.mark.parametrize(
    ("send", "where"),
    [
        (os.kill, "in chains"),
        (os.killpg, "in chains"),
        (os.kill, "in Python"),
        (os.kill, "in threads"),
    ],
)
def test_an_interrupt_stops_every_worker_and_chain(send, where, tmp_path):
    command = [sys.executable, "-c", ENDLESS, tmp_path, where]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as python:
        try:
            while python.poll() is None and not list(tmp_path.iterdir()):
                time.sleep(0.02)
            send(python.pid, signal.SIGINT)
            errors = python.communicate(timeout=30)[1]
            # An orphan that has ended stays in the group until init collects it.
            with contextlib.suppress(ProcessLookupError):
                for _ in range(500):
                    os.killpg(python.pid, 0)
                    time.sleep(0.02)
        finally:
            with pytest.raises(ProcessLookupError):  # all were in Python's process group
                os.killpg(python.pid, signal.SIGKILL)
    assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n")


class ProcessId:
    def fit(self, data, **options):
        time.sleep(0.1)
        raise LookupError(os.getpid())


def test_workers_are_as_few_as_memory_requires(monkeypatch):
    monkeypatch.setattr(backend.resources, "_usable_memory", lambda: 600_000_000)
    with pytest.warns(UserWarning, match="4 of 4"):
        failures = mx.fit_many(ProcessId(), range(4), progress=False)
    assert len({failure.error.args for failure in failures}) == 1
