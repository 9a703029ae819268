"""pymix_stan with every setting at its default."""

import warnings

import numpy as np
from protocol import Job, Meter, Outcome, serve

import pymix_stan as mx

SMALL = np.r_[np.linspace(-3, -1, 40), np.linspace(1, 3, 40)]


def model(k: int | None) -> mx.Mixture:
    return mx.Mixture("normal", k or mx.DirichletProcess())


def small_fit(k: int | None, sampler: str = "auto") -> None:
    with warnings.catch_warnings(action="ignore", category=mx.ConvergenceWarning):
        model(k).fit(SMALL, seed=1, draws=100, sampler=sampler, progress=False).summary()


def prepare() -> None:
    """Compile both samplers, since the choice between them depends on the data."""
    for sampler in ("nuts", "gibbs"):
        small_fit(2, sampler)
        small_fit(None, sampler)


def run(job: Job) -> Outcome:
    small_fit(job.k)  # untimed, to load the modules
    with Meter() as meter:
        fit = model(job.k).fit(job.y, seed=job.seed, progress=False)
    fit_cpu_seconds = meter.cpu_seconds
    with meter:
        fit.summary()
    figures = meter.figures() | {
        "cpu_seconds": fit.sampling.cpu_seconds,
        "fit_cpu_seconds": fit_cpu_seconds,
        "method": fit.sampling.sampler,
    }
    return Outcome(np.asarray(fit.density_draws(job.points)), figures)


if __name__ == "__main__":
    serve(run, prepare)
