"""bayesm's Gibbs samplers, rnmixGibbs and rDPGibbs, run by bayesm.R.

Where its priors differ:

- Finite: the prior must be conjugate, so b is fixed, to centre sigma on the data's MAD / 2K, and
  the sd of mu is proportional to sigma. At that centre it equals ours.
- DP: the precision is gamma with shape 2, and its rate, and the ratio of sigma to the sd of mu,
  are learned on grids. The prior on alpha is a triangle with our prior mean.
- Several columns: standardised, with our degrees of freedom and a fixed scale. The rows are dealt
  so that each component starts on its own slice of the first principal component.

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


def multivariate_density(draws: np.ndarray, k: int, points: np.ndarray) -> np.ndarray:
    """From the weights, then each mean and inverse Cholesky factor; up to a constant."""
    d = points.shape[1]
    atoms = draws[:, k:].reshape(len(draws), k, 1 + d, d)
    mu, whitener = atoms[:, :, 0], atoms[:, :, 1:]
    white = (points - mu[:, :, None]) @ whitener.swapaxes(-1, -2)
    height = draws[:, :k] * np.diagonal(whitener, axis1=-2, axis2=-1).prod(axis=-1)
    return np.einsum("sk,skn->sn", height, np.exp(-0.5 * np.square(white).sum(axis=-1)))


def run(job: Job) -> Outcome:
    settings = {"k": job.k or 0, "seed": job.seed, "chains": CHAINS, "truncation": TRUNCATION}
    y, points = job.y, job.points
    if y.ndim > 1:
        y, points = ((x - job.y.mean(axis=0)) / job.y.std(axis=0) for x in (y, points))
    settings["columns"] = y.size // len(y)
    settings_text = "".join(
        f"{name}: {value}\n" for name, value in {**settings, **job.prior, **job.length}.items()
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "settings.dcf").write_text(settings_text)
        y.tofile(folder / "y.bin")
        subprocess.run(["Rscript", "--vanilla", SCRIPT], cwd=folder, check=True)
        cpu_seconds, wall_seconds, peak_mb = np.fromfile(folder / "figures.bin")
        chains = [
            np.fromfile(folder / f"chain{chain + 1}.bin").reshape(job.length["draws"], -1)
            for chain in range(CHAINS)
        ]
    if y.ndim == 1:
        density = [normal_mixture_density(*np.split(draws, 3, axis=1), points) for draws in chains]
    else:
        density = [multivariate_density(draws, job.k, points) for draws in chains]
    figures = {"cpu_seconds": cpu_seconds, "wall_seconds": wall_seconds, "peak_mb": peak_mb}
    return Outcome(np.stack(density), figures)


if __name__ == "__main__":
    serve(run, prepare)
