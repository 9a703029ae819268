"""Memory with very many rows, and an interrupted fit."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import pymix_stan as mx


@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
def test_many_rows_need_no_large_array(fit, rng):
    truth = rng.integers(20, size=100_000)
    y = rng.normal(8 * truth)
    tracemalloc.start()
    result = fit("normal", 20, y, draws=50, may_fail=True)
    membership, partition, scores = result.membership(), result.partition(), result.log_density(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # draws by rows by components would take 3.2 GB
    assert (partition == truth).mean() > 0.999
    with pytest.raises(ValueError, match="limit is 10000 rows"):
        result.similarity()

    # The rows between the spline's knots, and most of all those between clusters.
    at = np.append(np.arange(100), np.argsort(membership.max(axis=1))[:50])
    weight, mu, sigma = (
        result.idata.posterior[name].values.reshape(-1, 20, 1) for name in ("weight", "mu", "sigma")
    )
    terms = weight * stats.norm.pdf(y[at], mu, sigma)
    density = terms.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(membership.iloc[at], (terms / density).mean(axis=0).T, atol=1e-6)
    np.testing.assert_allclose(scores[at], np.log(density.mean(axis=0))[0], atol=1e-6)


INTERRUPTED = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
import pymix_stan as mx
model = mx.Mixture("normal", mx.DirichletProcess())
try:
    model.fit(mx.datasets.galaxies(), seed=1, progress=False, draws=20_000)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_an_interrupt_leaves_no_files_or_chains(fit, tmp_path):
    fit("normal", mx.DirichletProcess(), mx.datasets.galaxies())  # compiles
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED], env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        with contextlib.suppress(FileNotFoundError):
            while process.poll() is None and not any(tmp_path.rglob("*.csv")):
                time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == "interrupted\n"
    assert not any(tmp_path.iterdir())
    running = subprocess.run(["ps", "-ww", "-eo", "args"], capture_output=True, text=True).stdout
    assert str(tmp_path) not in running
