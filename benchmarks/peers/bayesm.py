"""bayesm's Gibbs samplers, rnmixGibbs and rDPGibbs, run by bayesm.R.

Where its priors differ:

- Finite: the prior must be conjugate, so b is fixed, to centre sigma on the data's MAD / 2K, and
  the sd of mu is proportional to sigma. At that centre it equals the range, as ours does.
- DP: the precision is gamma with our shape, but its rate, and the ratio of sigma to the sd of mu,
  are learned on grids. The prior on alpha is a triangle with our prior mean.

Its wall time includes reshaping the output, and for a DP drawing the atoms; its CPU time does not.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from protocol import CHAINS, TRUNCATION, Job, Outcome, normal_mixture_density, serve

SCRIPT = Path(__file__).with_suffix(".R")


def prepare() -> None:
    subprocess.run(["Rscript", "--vanilla", "-e", "library(bayesm)"], check=True)


def run(job: Job) -> Outcome:
    settings = {"k": job.k or 0, "seed": job.seed, "chains": CHAINS, "truncation": TRUNCATION}
    settings_text = "".join(
        f"{name}: {value}\n" for name, value in {**settings, **job.prior, **job.length}.items()
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "settings.dcf").write_text(settings_text)
        job.y.tofile(folder / "y.bin")
        subprocess.run(["Rscript", "--vanilla", SCRIPT], cwd=folder, check=True)
        cpu_seconds, wall_seconds, peak_mb = np.fromfile(folder / "figures.bin")
        chains = [
            np.fromfile(folder / f"chain{chain + 1}.bin").reshape(job.length["draws"], 3, -1)
            for chain in range(CHAINS)
        ]
    density = [
        normal_mixture_density(draws[:, 0], draws[:, 1], draws[:, 2], job.points)
        for draws in chains
    ]
    figures = {"cpu_seconds": cpu_seconds, "wall_seconds": wall_seconds, "peak_mb": peak_mb}
    return Outcome(np.stack(density), figures)


if __name__ == "__main__":
    serve(run, prepare)
