"""The seed shift of the root conftest.py, tried on a small suite of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROBE = '''
"""
>>> FOUND["doctest"] = np.random.default_rng(0).random()
"""
import json, runpy
from pathlib import Path
import numpy as np, pandas as pd, pytest, scipy.stats
import pymix_stan as mx

FOUND = {"data": np.random.default_rng(0).random()}
LINE = "import numpy as np; x = np.random.default_rng(0).random()"

@pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")
def test_probe():
    def fitted(seed):
        options = {"chains": 1, "draws": 20, "sampler": "gibbs", "progress": False}
        return mx.Mixture("normal", 3).fit(mx.datasets.galaxies(), seed=seed, **options)

    fit, page = fitted(1), {}
    exec(compile(LINE, "README.md", "exec"), page)
    Path("examples/example.py").write_text(LINE)
    fixed = fitted(2**30)  # too large to be shifted
    FOUND.update({
        "page": page["x"],
        "example": runpy.run_path(str(Path("examples/example.py").resolve()))["x"],
        "draws": float(fit.idata.posterior["mu"].sum()),
        "repeated": float(fitted(fit.sampling.seed).idata.posterior["mu"].sum()),
        "simulated": float(fixed.simulate(1, 1)[0]),
        "shuffled": pd.Series(range(20)).sample(frac=1, random_state=0).tolist(),
        "package": fixed._described.clustering("vi").allocations.tolist(),
        "library": scipy.stats.qmc.Sobol(1, seed=0).random(1).item(),
    })
    Path("found.json").write_text(json.dumps(FOUND))
'''


def probe(folder, shift, workers):
    for name in ("tests", "examples"):
        (folder / name).mkdir()
    shutil.copy(ROOT / "conftest.py", folder)
    (folder / "tests/test_probe.py").write_text(PROBE)
    environment = os.environ | {"PYMIX_STAN_TEST_SEED_SHIFT": str(shift), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "pytest", "--doctest-modules", f"-n{workers}", "tests"]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return json.loads((folder / "found.json").read_text())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    plain = probe(tmp_path_factory.mktemp("plain"), shift=0, workers=0)
    return plain, probe(tmp_path_factory.mktemp("shifted"), shift=1, workers=1)


@pytest.mark.parametrize(
    "name", ["data", "doctest", "page", "example", "draws", "simulated", "shuffled"]
)
def test_a_shift_changes_the_seeds_of_tests(runs, name):
    assert runs[0][name] != runs[1][name]


@pytest.mark.parametrize("name", ["package", "library"])
def test_a_shift_leaves_fixed_generators_alone(runs, name):
    assert runs[0][name] == runs[1][name]


def test_a_recorded_seed_is_not_shifted_again(runs):
    assert runs[1]["repeated"] == runs[1]["draws"]
