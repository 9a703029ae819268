"""Stan as it is usually written and run: random starts, a diagonal metric and default settings.

The priors are ours, but a DP is cut at a fixed number of sticks. The programs are built with the
same compiler and flags as the package's own.
"""

from pathlib import Path

from protocol import CHAINS, TRUNCATION, Job, Meter, Outcome, normal_mixture_density, serve

from pymix_stan import backend

FINITE = Path(__file__).with_name("textbook_finite.stan")
DP = Path(__file__).with_name("textbook_dp.stan")


def prepare() -> None:
    backend.install(FINITE, DP)


def run(job: Job) -> Outcome:
    program = FINITE if job.k else DP
    data = {"N": len(job.y), "K": job.k or TRUNCATION, "y": job.y}
    few_rows = data | {"N": len(job.points), "y": job.points}
    backend.nuts(program, few_rows, [{}], seed=1, warmup=0, draws=1)  # untimed, to load the modules
    with Meter() as meter:
        values = backend.nuts(
            program,
            data,
            [{}] * CHAINS,
            seed=job.seed,
            warmup=job.length["warmup"],
            draws=job.length["draws"],
        ).values
    density = normal_mixture_density(values["weight"], values["mu"], values["sigma"], job.points)
    return Outcome(density, meter.figures())


if __name__ == "__main__":
    serve(run, prepare)
