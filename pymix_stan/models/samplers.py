"""The two samplers behind one interface. Each carries its chains on from run to run."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from pymix_stan import backend, starts
from pymix_stan.draws import Draws
from pymix_stan.models import metric
from pymix_stan.models.programs import Program
from pymix_stan.models.programs.codes import Data, Option, plus_option
from pymix_stan.models.settings import DRAWS
from pymix_stan.posterior import Problem

WELL_FILLED = 20
"""A component with this many rows has its stick centred, and dense correlations in the metric."""

ONE_ITERATION = "algorithm=fixed_param num_samples=1 "
"""CmdStan's arguments for a Gibbs program, whose one iteration holds the whole chain."""

CAUTIOUS_DELTAS = (0.95, 0.99, 0.998)
_ADAPT_DELTAS = (0.8, *CAUTIOUS_DELTAS)
# A near-normal posterior takes longer steps: three cross one of a few dimensions, and seven a
# larger one.
_FEW_DIMENSIONS = 8
_FEW_DELTAS = (0.6, *_ADAPT_DELTAS)
_REGULAR_DELTAS = (0.7, *CAUTIOUS_DELTAS)
_WINDOWS = (60, 120, 250)


class Sampler(ABC):
    name: ClassVar[str]
    thin: int = 1
    deltas: tuple[float, ...] = _ADAPT_DELTAS
    """NUTS's acceptance targets: the one in use, then those to try if it diverges."""

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        self.program, self.states, self.rng = program, states, rng
        self.has_run = False
        """Whether the chains have been run on these rows, with this many components."""
        self.spent = 0.0
        """Estimated CPU seconds so far. Real time would make results depend on the machine."""

    @abstractmethod
    def run(self, n_draws: int) -> Draws:
        """Warm up as far as is still needed, then draw."""

    @abstractmethod
    def seconds_per_step(self) -> float:
        """The estimated CPU time of one iteration of one chain."""

    @abstractmethod
    def standalone(self) -> tuple[str, Data, list[Data], str]:
        """The program, data, starts and sampling arguments with which CmdStan runs this alone."""

    def refine(self, problem: Problem) -> None:
        """Carry on with a finer compression of the same data."""
        self.program = replace(self.program, problem=problem, rows=problem.compressed)
        self.has_run = False

    def economised(self, draws: Draws) -> Self:
        """A sampler whose steps cost less, if these draws show how."""
        return self

    def restarted(self, states: Draws) -> Self:
        """This sampler with its chains moved to `states`, which may have more components."""
        new = copy.copy(self)
        type(self).__init__(new, replace(self.program, k=states.k), states, self.rng)
        new.spent, new.thin, new.deltas = self.spent, self.thin, self.deltas
        return new

    def lengthened(self, states: Draws, k: int) -> Self:
        """This sampler with its chains moved to `states`, and a truncation of `k`."""
        problem = self.program.problem
        n_units = problem.observed.n_units
        return self.restarted(starts.completed(problem.components, states, k, n_units, self.rng))

    @property
    def adapt_delta(self) -> float:
        return self.deltas[0]

    def take_smaller_steps(self) -> bool:
        """Respond to divergences, and say whether there was anything left to try."""
        if len(self.deltas) == 1:
            return False
        self.deltas = self.deltas[1:]
        return True

    def replacement(self) -> "Sampler | None":
        """Another sampler that may take over from this one."""
        return None

    def next_seed(self) -> int:
        return int(self.rng.integers(2**31 - 1))

    def _digits(self, finest: float = 1.0) -> int:
        """Significant figures that resolve a posterior sd, or `finest`, to one part in 10,000."""
        n_units = self.program.problem.observed.n_units
        ratio = max(self.program.size_to_spread(self.states) * n_units**0.5, 1 / finest)
        return min(17, 5 + math.ceil(math.log10(ratio)))


def by_chain(values: dict[str, np.ndarray]) -> list[Data]:
    chains = len(next(iter(values.values())))
    return [{name: each[chain] for name, each in values.items()} for chain in range(chains)]


def flattened(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: each.reshape(-1, *each.shape[2:]) for name, each in values.items()}


class Gibbs(Sampler):
    name = "gibbs"

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        if program.problem.weights.clusters_unknown:
            # The number of clusters moves slowly, and writing a draw costs as much as a sweep.
            seconds = self.seconds_per_step()
            self.thin = 1 if seconds > 2e-3 else int(np.clip(2e-4 / seconds, 3, 12))

    def seconds_per_step(self) -> float:
        return self.program.sweep_seconds()

    def standalone(self, n_draws: int = DRAWS) -> tuple[str, Data, list[Data], str]:
        data = self.program.gibbs_data(100 * self.thin, n_draws, self.thin)
        inits = by_chain(self.program.gibbs_start(self.states))
        return self.program.gibbs_name, data, inits, ONE_ITERATION

    def run(self, n_draws: int) -> Draws:
        name, data, inits, _ = self.standalone(n_draws)
        run = backend.generate(name, data, inits, seed=self.next_seed(), digits=self._digits())
        made = {
            name: values[:, 0]
            for name, values in run.values.items()
            if name not in inits[0] and not name.endswith("__")
        }
        draws = self.read(flattened(made), len(inits))
        self.states, self.has_run = draws.last(), True
        self.spent += len(inits) * (n_draws + 100) * self.thin * self.seconds_per_step()
        return draws

    def read(self, values: dict[str, np.ndarray], chains: int) -> Draws:
        return self.program.read(values, chains)


def centred_sticks(program: Program, states: Draws, n_units: int) -> int:
    """How many leading sticks the data pin down in every chain."""
    if not program.problem.weights.clusters_unknown:
        return program.k
    filled = states.weight * n_units >= WELL_FILLED
    return int(np.cumprod(filled, axis=1).sum(axis=1).min())


class Nuts(Sampler):
    """NUTS with a metric chosen here and not by Stan.

    Stan shrinks its estimate of the metric towards 1e-3, which swamps the variances of a large
    data set, and it cannot start from the curvature at the mode.
    """

    name = "nuts"
    yields_to_gibbs = False

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        problem = program.problem
        self.centred = centred_sticks(program, states, problem.observed.n_units)
        self.data = program.nuts_data(self.centred)
        raw = program.nuts_start(states, self.centred)
        self.sizes = {name: values.shape[1] for name, values in raw.items() if values.size}
        self.position = np.hstack(list(raw.values()))
        self.metrics = [np.diag(row**2) for row in program.nuts_scales(states, self.centred)]
        self.windows: tuple[int, ...] = _WINDOWS
        self.step_sizes = [0.2] * len(states)
        self.deltas = CAUTIOUS_DELTAS if problem.weights.clusters_unknown else _ADAPT_DELTAS
        self.gradients_per_step = 15.0

    def start_at_modes(self, candidates: Draws, plausible: float) -> bool:
        """Climb from each candidate, and spread the chains around the modes that hold real mass.

        Returns whether there is just one, and it is shaped like a normal distribution.
        """
        raw = self.program.nuts_start(candidates, self.centred)
        found = [backend.mode(self.program.nuts_name, self.data, init) for init in by_chain(raw)]
        peaks = [
            metric.Peak.of(self._joined(mode.values), mode.log_density, mode.hessian)
            for mode in found
            if mode is not None
        ]
        if not peaks:
            return False
        peaks.sort(key=lambda peak: -peak.log_mass)
        peaks = [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass - plausible]
        if all(peak.is_regular for peak in peaks):
            chosen = [peaks[chain % len(peaks)] for chain in range(len(self.position))]
            self.position = np.array([peak.scatter(self.rng) for peak in chosen])
            self.metrics = [peak.covariance for peak in chosen]
            self.step_sizes, self.windows = [0.7] * len(chosen), ()
            is_small = self.position.shape[1] <= _FEW_DIMENSIONS
            self.deltas = _FEW_DELTAS if is_small else _REGULAR_DELTAS
        # The climb stops at a tolerance relative to the log density.
        slack = 0.1 + 1e-7 * abs(peaks[0].log_mass)
        return not self.windows and peaks[-1].log_mass > peaks[0].log_mass - slack

    def seconds_per_step(self) -> float:
        return self.gradients_per_step * self.program.gradient_seconds()

    def replacement(self) -> Sampler | None:
        if not self.yields_to_gibbs or self.adapt_delta < CAUTIOUS_DELTAS[0]:
            return None
        gibbs = Gibbs(self.program, self.states, self.rng)
        gibbs.spent = self.spent
        return gibbs

    def refine(self, problem: Problem) -> None:
        super().refine(problem)
        self.data = self.program.nuts_data(self.centred)

    def standalone(self) -> tuple[str, Data, list[Data], str]:
        return self.program.nuts_name, self.data, self.inits(), f"adapt delta={self.adapt_delta} "

    def inits(self) -> list[Data]:
        parts = np.split(self.position, np.cumsum(list(self.sizes.values()))[:-1], axis=1)
        return by_chain(dict(zip(self.sizes, parts, strict=True)))

    def run(self, n_draws: int) -> Draws:
        for window in self.windows:
            self._advance(30, window, 1)
        self.windows = ()
        draws = self.program.read(
            flattened(self._advance(60, n_draws, self.thin)), len(self.position)
        )
        self.states = draws.last()
        return draws

    def _joined(self, values: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([values[name] for name in self.sizes], axis=-1)

    def _advance(self, warmup: int, n_draws: int, thin: int) -> dict[str, np.ndarray]:
        """Adapt the step size and draw; then learn the metric for next time from the draws."""
        values = backend.nuts(
            self.program.nuts_name,
            plus_option(self.data, Option.RAW_ONLY),
            self.inits(),
            seed=self.next_seed(),
            warmup=warmup,
            draws=n_draws,
            thin=thin,
            # Stan refuses a dense 1 x 1 metric below 1e-8.
            inv_metric=[each[0] if len(each) == 1 else each for each in self.metrics],
            step_size=self.step_sizes,
            adapt_delta=self.adapt_delta,
            digits=self._digits(min(np.diag(each).min() for each in self.metrics) ** 0.5),
        ).values
        path = self._joined(values)
        self.position = path[:, -1]
        self.metrics = [metric.learn(*pair) for pair in zip(path, self.metrics, strict=True)]
        self.step_sizes = values["stepsize__"][:, -1].tolist()
        self.gradients_per_step = float(values["n_leapfrog__"].mean())
        self.spent += len(path) * (warmup + n_draws * thin) * self.seconds_per_step()
        return values
