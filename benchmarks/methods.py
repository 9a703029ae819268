"""CPU seconds of everything that users call, on small and large inputs, and fits per minute.

    python benchmarks/methods.py [case ...]
    python benchmarks/methods.py --many 1000

Each case is fitted with default settings, and its methods are then called in the order printed, so
the first that needs the partition pays for it.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from peers.protocol import Meter
from workloads import five_columns, normals

import pymix_stan as mx

RNG = np.random.default_rng(11)


def three_normals(n: int) -> np.ndarray:
    return normals([0.5, 0.35, 0.15], [10, 14, 22], [1.2, 0.8, 2.5], n, RNG)


def items(n: int) -> np.ndarray:
    return RNG.random((n, 12)) < RNG.uniform(0.1, 0.9, (3, 12))[RNG.integers(3, size=n)]


def lines(n: int) -> pd.DataFrame:
    x = RNG.normal(size=n)
    return pd.DataFrame({"x": x, "y": RNG.normal(np.where(RNG.random(n) < 0.3, 3 * x, 2 - x))})


CASES: dict[str, tuple[mx.Mixture, Callable[[], Any]]] = {
    "finite 300": (mx.Mixture("normal", 3), lambda: three_normals(300)),
    "finite 1e6": (mx.Mixture("normal", 3), lambda: three_normals(10**6)),
    "DP 300": (mx.Mixture("normal", mx.DirichletProcess()), lambda: three_normals(300)),
    "DP 1e5": (mx.Mixture("normal", mx.DirichletProcess()), lambda: three_normals(10**5)),
    "5 columns 3e4": (mx.Mixture("multivariate_normal", 3), lambda: five_columns(30_000, RNG)),
    "12 items 1e5": (mx.Mixture("latent_class", 3), lambda: items(10**5)),
    "2 lines 3e4": (mx.Mixture(mx.Regression("y ~ x"), 2), lambda: lines(30_000)),
}


def picture(fit: mx.Fit) -> None:
    fit.plot()
    plt.savefig(io.BytesIO())
    plt.close("all")


def time_case(model: mx.Mixture, data: Any, path: Path) -> dict[str, float]:
    with Meter() as meter:
        fit = model.fit(data, seed=1, progress=False)
    calls = {
        "summary": fit.summary,
        "idata": lambda: fit.idata,
        "density of 300": lambda: fit.density(data[:300]),
        "log_density": lambda: fit.log_density(data),
        "membership": fit.membership,
        "n_clusters": fit.n_clusters,
        "partition": fit.partition,
        "loo": fit.loo,
        "simulate 1e5": lambda: fit.simulate(10**5),
        "plot": lambda: picture(fit),
        "save": lambda: fit.save(path),
        "load": lambda: mx.load(path),
    }
    seconds = {"fit": meter.cpu_seconds}
    for name, call in calls.items():
        with Meter() as meter:
            call()
        seconds[name] = meter.cpu_seconds
    return seconds


def fits_per_minute(n: int) -> str:
    datasets = [normals([0.6, 0.4], [0, RNG.uniform(3, 6)], [1, 1], 200, RNG) for _ in range(n)]
    started = time.perf_counter()
    fits = mx.fit_many(mx.Mixture("normal", 2), datasets, seed=1, progress=False)
    rate = 60 * n / (time.perf_counter() - started)
    return f"{rate:.0f} fits a minute; {sum(bool(f and f.diagnostics.ok) for f in fits)} of {n} ok"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--many", type=int, help="time fit_many on this many small data sets")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    if options.many:
        print(fits_per_minute(options.many))
        return
    with Meter() as meter:
        subprocess.run([sys.executable, "-c", "import pymix_stan"], check=True)
    print(f"import: {meter.cpu_seconds:.2f}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fit.nc"
        time_case(mx.Mixture("normal", 3), three_normals(100), path)  # to load the modules
        table = {name: time_case(CASES[name][0], CASES[name][1](), path) for name in options.cases}
    print("| |", " | ".join(table), "|\n|---" + "|---:" * len(table) + "|")
    for call, row in pd.DataFrame(table).iterrows():
        print(f"| {call} |", " | ".join(f"{seconds:.2f}" for seconds in row), "|")


if __name__ == "__main__":
    main()
