"""PopulationPK against the same model in PyMC with nutpie, and how a gradient's cost grows.

    python benchmarks/pk.py --peer-python peers-venv/bin/python

The measure is the smallest bulk ESS of the nine population parameters, over four chains, per CPU
second of warm-up and sampling. Ours includes reading the table and finding starts; the peer is
given them. Imports and compilation are left out for both.
"""

import argparse
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from compare import ONE_THREAD, PEERS, diagnose
from peers.protocol import Meter, Outcome

import pymix_stan as mx
from pymix_stan import backend
from pymix_stan.inference.settings import Settings

MODEL = mx.PopulationPK(2, route="infusion", error="lognormal")
HOURS = np.array([0.5, 1, 1.5, 2, 3])
WORKS = ((30, 5), (30, 2), (300, 5))  # subjects, and samples of each


def study(n: int, n_samples: int, seed: int) -> pd.DataFrame:
    """Slow and fast metabolisers given 100 mg in an hour; two samples are one early, one late."""
    rng = np.random.default_rng(seed)
    volume = 10 * rng.lognormal(0, 0.15, (n, 1))
    k = np.resize([0.3, 0.9], (n, 1)) * rng.lognormal(0, 0.15, (n, 1))
    time = np.tile(HOURS, (n, 1))
    if n_samples == 2:
        time = np.column_stack([rng.choice(HOURS[:2], n), rng.choice(HOURS[3:], n)])
    during = np.minimum(time, 1)
    y = 100 / (volume * k) * -np.expm1(-k * during) * np.exp(-k * (time - during))
    y *= rng.lognormal(0, 0.1, y.shape)
    samples = {"ID": np.repeat(range(n), n_samples), "TIME": time.ravel(), "DV": y.ravel()}
    doses = {"ID": range(n), "TIME": 0, "AMT": 100, "RATE": 100}
    return pd.concat(map(pd.DataFrame, (doses, samples)), ignore_index=True)


def ours(table: pd.DataFrame, seed: int, sampler: str) -> Outcome:
    with warnings.catch_warnings(action="ignore", category=mx.ConvergenceWarning):
        fit = MODEL.fit(table, seed=seed, sampler=sampler, budget=10, progress=False)
    found = fit.idata.posterior
    parts = (found.weight[..., 0], found.mu, found.sd, found.correlation[..., 1, 0], found.sigma)
    draws = np.concatenate([x.to_numpy().reshape(*x.shape[:2], -1) for x in parts], axis=-1)
    figures = {"cpu_seconds": fit.sampling.cpu_seconds, "divergences": fit.diagnostics.divergences}
    return Outcome(draws, figures)


def peer(table: pd.DataFrame, seed: int, python: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        MODEL.export(folder, table, seed=seed)
        command = [python, str(PEERS / "pk_nutpie.py"), folder, str(seed)]
        subprocess.run(command, check=True, env=os.environ | ONE_THREAD)
        return Outcome.read(Path(folder))


def gradient_seconds(table: pd.DataFrame) -> float:
    """A long run of tiny leapfrog steps less a short one, which cancels the start-up."""
    *_, started = MODEL._begin(table, (), None, "nuts", Settings.checked(1, 1, None, 1, False))
    program, data, inits, _ = started.standalone()
    seconds, steps = [], []
    for draws in (2, 22):
        with Meter() as meter:
            run = backend.nuts(
                program, data, inits, seed=1, warmup=0, draws=draws, step_size=[1e-6]
            )
        seconds.append(meter.cpu_seconds)
        steps.append(run.values["n_leapfrog__"].sum())
    return (seconds[1] - seconds[0]) / (steps[1] - steps[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", required=True, help="a Python with PyMC and nutpie")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for sampler in ("gibbs", "nuts"):
        ours(study(10, 5, 0), 0, sampler)  # untimed, to compile and to load the modules

    print("| Subjects | Microseconds a gradient |\n|---|---|")
    for n in (30, 300, 3000):
        print(f"| {n} | {1e6 * gradient_seconds(study(n, 5, options.seed)):.0f} |")

    print("\n| Subjects | Samples | Sampler | ESS / CPU s | R-hat | Divergences | Against nutpie |")
    print("|---|---|---|---|---|---|---|")
    for n, n_samples in WORKS:
        table, rates = study(n, n_samples, options.seed), {}
        for name in ("nutpie", "auto", "nuts"):
            if name == "nutpie":
                outcome = peer(table, options.seed, options.peer_python)
            else:
                outcome = ours(table, options.seed, name)
            found = diagnose(outcome.density)
            rates[name] = found["ess"] / outcome.figures["cpu_seconds"]
            print(
                f"| {n} | {n_samples} | {name} | {rates[name]:.0f} | {found['r_hat']:.3f} | "
                f"{outcome.figures['divergences']} | {rates[name] / rates['nutpie']:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
