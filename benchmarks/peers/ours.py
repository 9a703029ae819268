"""pymix_stan with every setting at its default."""

import warnings

import numpy as np
import pandas as pd
from protocol import Job, Meter, Outcome, serve

import pymix_stan as mx

SMALL = 300


def model(job: Job) -> mx.Mixture:
    special = {"multivariate": "multivariate_normal", "regression": mx.Regression("y ~ x")}
    return mx.Mixture(special.get(job.kernel, job.kernel), job.k or mx.DirichletProcess())


def table(job: Job, values: np.ndarray) -> np.ndarray | pd.DataFrame:
    return pd.DataFrame(values, columns=["x", "y"]) if job.kernel == "regression" else values


def prepare() -> None:
    """Compile every program, since the choice of sampler depends on the data."""
    mx.install()


def run(job: Job) -> Outcome:
    with warnings.catch_warnings(action="ignore"):  # untimed, to load the modules
        model(job).fit(table(job, job.y[:SMALL]), seed=1, draws=50, progress=False).summary()
    with Meter() as meter:
        fit = model(job).fit(table(job, job.y), seed=job.seed, progress=False)
    fit_cpu_seconds = meter.cpu_seconds
    with meter:
        fit.summary()
    figures = meter.figures() | {
        "cpu_seconds": fit.sampling.cpu_seconds,
        "fit_cpu_seconds": fit_cpu_seconds,
        "method": fit.sampling.sampler,
    }
    return Outcome(np.asarray(fit.density_draws(table(job, job.points))), figures)


if __name__ == "__main__":
    serve(run, prepare)
