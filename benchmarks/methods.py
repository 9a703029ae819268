"""CPU seconds of everything that users call, and fits per minute.

    python benchmarks/methods.py [--scale 10] [case ...]
    python benchmarks/methods.py --standalone [case ...]
    python benchmarks/methods.py --many 1000

Each case is fitted with default settings, and its methods are then called in the order printed, so
the first that needs the partition pays for it. A blank is a call that the fit refuses.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from peers.protocol import Meter
from pk import study
from workloads import five_columns, normals

import pymix_stan as mx
from pymix_stan import backend

RNG = np.random.default_rng(11)


def three_normals(n: int) -> np.ndarray:
    return normals([0.5, 0.35, 0.15], [10, 14, 22], [1.2, 0.8, 2.5], n, RNG)


def items(n: int) -> np.ndarray:
    return RNG.random((n, 12)) < RNG.uniform(0.1, 0.9, (3, 12))[RNG.integers(3, size=n)]


def lines(n: int) -> pd.DataFrame:
    x = RNG.normal(size=n)
    return pd.DataFrame({"x": x, "y": RNG.normal(np.where(RNG.random(n) < 0.3, 3 * x, 2 - x))})


def lifetimes(n: int) -> mx.Intervals:
    life, watched = RNG.weibull(3, n) * RNG.choice([2, 7], n), RNG.uniform(4, 12, n)
    return mx.Intervals(np.minimum(life, watched), np.where(life > watched, np.inf, life))


def proportions(n: int) -> np.ndarray:
    return RNG.beta(*np.array([[3, 9], [9, 3]])[RNG.integers(2, size=n)].T[..., None], (n, 2))


def levels(n: int) -> np.ndarray:
    return RNG.normal(np.array([0, 4, 0, 8])[4 * np.arange(n) // n])


@dataclass(frozen=True)
class Case:
    """A model, its usual number of rows, and the data and other arguments of `fit` for n rows."""

    model: Any
    rows: int
    data: Callable[[int], Any]
    observed: Callable[[int], dict[str, Any]] = lambda n: {}


DP = mx.DirichletProcess()
CASES = {
    "finite": Case(mx.Mixture("normal", 3), 10_000, three_normals),
    "DP": Case(mx.Mixture("normal", DP), 1000, three_normals),
    "censored": Case(mx.Mixture("weibull", 2), 1000, lifetimes),
    "columns": Case(mx.Mixture("multivariate_normal", 3), 3000, lambda n: five_columns(n, RNG)),
    "columns DP": Case(mx.Mixture("multivariate_normal", DP), 300, lambda n: five_columns(n, RNG)),
    "items": Case(mx.Mixture("latent_class", 3), 10_000, items),
    "lines": Case(mx.Mixture(mx.Regression("y ~ x"), 2), 3000, lines),
    "betas": Case(mx.Mixture("bivariate_beta", 2), 300, proportions),
    "groups": Case(
        mx.Mixture("normal", mx.HierarchicalDP()),
        1000,
        three_normals,
        lambda n: {"groups": np.arange(n) % 20},
    ),
    "sites": Case(
        mx.Mixture("normal", mx.LatentSticks()), 30, levels, lambda n: {"coords": np.arange(n)}
    ),
    "batting": Case(
        mx.BattingMixture(2),
        100,
        lambda n: RNG.binomial(400, RNG.choice([0.24, 0.3], n)),
        lambda n: {"at_bats": 400},
    ),
    "PK": Case(mx.PopulationPK(2), 30, lambda n: study(n, 5, 11)),
}


def picture(fit: mx.Fit) -> None:
    fit.plot()
    plt.savefig(io.BytesIO())
    plt.close("all")


def time_case(case: Case, scale: int, folder: Path) -> dict[str, float]:
    n = case.rows * scale
    data = case.data(n)
    with Meter() as meter:
        fit = case.model.fit(data, seed=1, progress=False, **case.observed(n))
    many = fit.simulate(n, seed=1)
    some, path = many[:300], folder / "fit.nc"
    calls = {
        "print": lambda: str(fit),
        "summary": fit.summary,
        "idata": lambda: fit.idata,
        "density of 300": lambda: fit.density(some),
        "cdf of 300": lambda: fit.cdf(some),
        "predict 300": lambda: fit.predict(some),
        "conditional 300": lambda: fit.conditional(pd.DataFrame(some).columns[0], some),
        "log_density of all": lambda: fit.log_density(many),
        "membership": fit.membership,
        "n_clusters": fit.n_clusters,
        "partition": fit.partition,
        "uncertainty": fit.uncertainty,
        "credible_ball": fit.credible_ball,
        "similarity": fit.similarity,
        "rates": fit.rates,
        "weights": fit.weights,
        "relabel": lambda: fit.relabel("ecr"),
        "loo": fit.loo,
        "simulate 1e5": lambda: fit.simulate(10**5),
        "plot": lambda: picture(fit),
        "save": lambda: fit.save(path),
        "load": lambda: mx.load(path),
    }
    seconds = {"rows": n, "fit": meter.cpu_seconds}
    for name, call in calls.items():
        with suppress(ValueError), Meter() as meter:
            seconds[name] = np.nan
            call()
            seconds[name] = 0
        seconds[name] += meter.cpu_seconds
    if not fit.diagnostics.ok:
        print(case.model, fit.diagnostics, sep="\n", file=sys.stderr)
    return seconds


def time_standalone(case: Case, scale: int, folder: Path) -> dict[str, float]:
    """Export with the sampler that a fit takes, and run the command in the file's comment."""
    n = case.rows * scale
    data, options = case.data(n), case.observed(n) | {"seed": 1}
    if not isinstance(case.model, mx.BattingMixture):
        options["sampler"] = case.model.fit(
            data, draws=10, progress=False, **options
        ).sampling.sampler
    with Meter() as exporting:
        path = case.model.export(folder, data, **options)
    line = path.read_text().replace("\\\n//", "").split(f"//   DIR/{path.stem} ")[1].splitlines()[0]
    words = [word.replace("DIR", str(folder)) for word in line.split()]
    with Meter() as meter:
        command = [backend.executable(path.stem), *words]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"rows": n, "export": exporting.cpu_seconds, "CmdStan, four chains": meter.cpu_seconds}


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
    parser.add_argument("--scale", type=int, default=1, help="times the usual number of rows")
    parser.add_argument("--standalone", action="store_true", help="time the exported programs")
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
        timed = time_standalone if options.standalone else time_case
        timed(CASES["batting"], 1, Path(folder))  # to load the modules
        table = {name: timed(CASES[name], options.scale, Path(folder)) for name in options.cases}
    print("| |", " | ".join(table), "|\n|---" + "|--:" * len(table) + "|")
    for call, row in pd.DataFrame(table).iterrows():
        cells = (f"{x:,.0f}" if call == "rows" else f"{x:.2f}".replace("nan", "") for x in row)
        print(f"| {call} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
