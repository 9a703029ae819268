"""What a sampler must do, and the Gibbs sampler. Each carries its chains on from run to run."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from pymix_stan import backend
from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data
from pymix_stan.inference import em
from pymix_stan.inference.programs import Program
from pymix_stan.inference.settings import DRAWS
from pymix_stan.posterior.likelihood import log_terms
from pymix_stan.posterior.problem import Problem

WELL_FILLED = 20
"""A component with this many rows has its stick centred, and dense correlations in the metric."""

Origins = list[frozenset[int]]
"""For each chain, the independent searches that reached the mode that it started from."""
TRUSTED = frozenset([0, 1])
"""The origins of a start where one search is as good as two."""

_GUIDE_RANKS = np.array([0, 2, 5, 10, 20, 40, 80, 150, 300, 450, 600, 750, 900, 970, 995])

ONE_ITERATION = "algorithm=fixed_param num_samples=1 "
"""CmdStan's arguments for a Gibbs program, whose one iteration holds the whole chain."""


class Sampler(ABC):
    name: ClassVar[str]
    thin: int = 1
    origins: Origins | None = None
    has_rivals = False
    """Whether the chains started from more than one solution."""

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
        new.spent, new.thin = self.spent, self.thin
        return new

    def lengthened(self, states: Draws, k: int) -> Self:
        """This sampler with its chains moved to `states`, and a truncation of `k`."""
        problem = self.program.problem
        n_units = problem.observed.n_units
        return self.restarted(em.completed(problem.components, states, k, n_units, self.rng))

    def sticks(self, draws: Draws) -> Draws:
        """The sticks that the truncation cuts most, as if they were all."""
        return draws

    def parts_lacking(self, draws: Draws) -> int:
        """How many more sets of sticks the draws call for."""
        return 0

    def widened(self, states: Draws, more_parts: int) -> Self:
        raise NotImplementedError

    def take_smaller_steps(self) -> bool:
        """Respond to divergences, and say whether there was anything left to try."""
        return False

    def collapse(self) -> bool:
        """Respond to slow mixing with collapsed steps, and say whether that is a change."""
        return False

    def replacement(self) -> Sampler | None:
        """Another sampler that may take over from this one."""
        return None

    def next_seed(self) -> int:
        return int(self.rng.integers(2**31 - 1))

    def _digits(self, finest: float = 1.0) -> int:
        """Significant figures that resolve a posterior sd, or `finest`, to one part in 10,000."""
        n_units = self.program.problem.observed.n_units
        ratio = max(self.program.size_to_spread(self.states) * n_units**0.5, 1 / finest)
        return min(17, 5 + math.ceil(math.log10(ratio)))


def by_chain(values: Arrays) -> list[Data]:
    chains = len(next(iter(values.values())))
    return [{name: each[chain] for name, each in values.items()} for chain in range(chains)]


def flattened(values: Arrays) -> Arrays:
    return {name: each.reshape(-1, *each.shape[2:]) for name, each in values.items()}


class Gibbs(Sampler):
    name = "gibbs"
    guides: tuple[Draws, ...] = ()
    """The search's solutions, then draws of the last runs, whose partitions splits may follow."""

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        if program.problem.weights.clusters_unknown:
            # The number of clusters moves slowly, and writing a draw costs as much as a sweep.
            seconds = self.seconds_per_step()
            fewest = 1 if seconds > 2e-3 or program.collapsed.moves else 3
            self.thin = int(np.clip(2e-4 / seconds, fewest, 12))

    @staticmethod
    def from_prior(problem: Problem, k: int, n_draws: int, rng: np.random.Generator) -> Draws:
        """Draws of all the unknowns from their prior, with `k` sticks."""
        log_weight, common = problem.weights.sample(rng, n_draws, k)
        parameters, more = problem.components.sample_prior(rng, n_draws, k)
        draws = Draws(log_weight, parameters, common | more, weighting=problem.weights)
        return problem.weights.with_own_prior(draws, problem.observed, rng)

    def seconds_per_step(self) -> float:
        return self.program.sweep_seconds() + self.program.collapsed.seconds

    def collapse(self) -> bool:
        before, self.program = self.program.collapsed, replace(self.program, mixes_slowly=True)
        return self.program.collapsed != before

    def standalone(self, n_draws: int = DRAWS) -> tuple[str, Data, list[Data], str]:
        program, more = self.program, {}
        if program.collapsed.moves and self.guides:
            components, rows = program.problem.components, program.rows
            more["guide"] = np.vstack(
                [log_terms(components, x, rows).argmax(1) for x in self.guides]
            )
        data = program.gibbs_data(100 * self.thin, n_draws, self.thin, **more)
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
        if self.guides:
            # By likelihood, so that the draws with the finest partitions are among them.
            varied = np.argsort(-draws.stats["log_lik"])[_GUIDE_RANKS * len(draws) // 1000]
            self.guides = (self.guides[0], *self.guides[1:][-1:], draws.take(varied))
        self.spent += len(inits) * (n_draws + 100) * self.thin * self.seconds_per_step()
        return draws

    def read(self, values: Arrays, chains: int) -> Draws:
        return self.program.read(values, chains)
