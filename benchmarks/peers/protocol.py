"""What every runner shares: the job it is given, the clock, and the result it hands back.

A runner is a script that calls `serve`. This module needs only NumPy, because the runners do not
all live in one environment. Memory is read from /proc, so the benchmark needs Linux.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CHAINS = 4
TRUNCATION = 20  # sticks of a peer's DP: at alpha = 2 the last has a mean weight of 5e-4


@dataclass(frozen=True)
class Job:
    """One run of one sampler. `k` is None for a DP; `length` holds the runner's own settings."""

    y: np.ndarray
    points: np.ndarray
    k: int | None
    seed: int
    prior: dict[str, float]
    length: dict[str, int]
    kernel: str

    def write(self, folder: Path) -> None:
        np.savez(folder / "job.npz", y=self.y, points=self.points)
        settings = {name: x for name, x in vars(self).items() if name not in ("y", "points")}
        (folder / "job.json").write_text(json.dumps(settings))

    @classmethod
    def read(cls, folder: Path) -> Job:
        with np.load(folder / "job.npz") as arrays:
            return cls(**arrays, **json.loads((folder / "job.json").read_text()))


@dataclass(frozen=True)
class Outcome:
    """Density draws as (chain, draw, point), and what they cost.

    `figures` has at least `cpu_seconds`, `wall_seconds` and `peak_mb`.
    """

    density: np.ndarray
    figures: dict[str, float | str]

    def write(self, folder: Path) -> None:
        np.save(folder / "density.npy", self.density)
        (folder / "figures.json").write_text(json.dumps(self.figures))

    @classmethod
    def read(cls, folder: Path) -> Outcome:
        figures = json.loads((folder / "figures.json").read_text())
        return cls(np.load(folder / "density.npy"), figures)


class Meter:
    """Adds up CPU and wall time over its `with` blocks, finished child processes included."""

    def __init__(self) -> None:
        self.cpu_seconds = self.wall_seconds = self.peak_mb = 0.0

    def __enter__(self) -> Meter:
        self.cpu_seconds -= _cpu_seconds()
        self.wall_seconds -= time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.cpu_seconds += _cpu_seconds()
        self.wall_seconds += time.perf_counter()
        self.peak_mb = _peak_mb()

    def figures(self) -> dict[str, float | str]:
        return dict(vars(self))


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _peak_mb() -> float:
    """The peak resident size of the largest process: this one or a finished child."""
    # This process's own ru_maxrss would start from the peak of the one that launched it.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024 / 1e6


def normal_mixture_density(
    weight: np.ndarray, mu: np.ndarray, sigma: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Turn parameters as (chain, draw, component) into densities as (chain, draw, point)."""
    height = weight / (sigma * np.sqrt(2 * np.pi))
    columns = [np.sum(height * np.exp(-0.5 * ((x - mu) / sigma) ** 2), axis=-1) for x in points]
    return np.stack(columns, axis=-1)


def serve(run: Callable[[Job], Outcome], prepare: Callable[[], None] = lambda: None) -> None:
    """Run the job in the folder named on the command line, and leave the outcome beside it.

    Given `--prepare` instead, compile ahead, so that no run holds a compiler's time or memory.
    """
    if sys.argv[1] == "--prepare":
        prepare()
    else:
        folder = Path(sys.argv[1])
        run(Job.read(folder)).write(folder)
