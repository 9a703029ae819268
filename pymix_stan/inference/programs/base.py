"""What every program shares: the prior on the weights, and the sampler's own output."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy

from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import Data, Option, listing, with_options
from pymix_stan.kernels import Parameters
from pymix_stan.posterior.likelihood import log_terms, normalise
from pymix_stan.posterior.problem import Problem
from pymix_stan.weights import WeightPrior

_MOST_COLLAPSED = 5_000_000
"""Collapsed steps hold and visit the statistics of every copy of up to 10,000 rows."""


class Collapsed(NamedTuple):
    """Stan's `collapsed`, and the estimated CPU time that it adds to each sweep."""

    every: int = 0
    scans: int = 0
    moves: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Program(ABC):
    """A problem as Stan sees it, on the given rows and with `k` components.

    Every NUTS program declares unconstrained parameters only: the kernel's, then ``raw_alpha``
    and ``raw_stick``. Its output therefore holds all that is needed to choose a metric.
    """

    problem: Problem
    rows: Rows
    k: int
    mixes_slowly: bool = field(default=False, kw_only=True)

    gibbs_name: ClassVar[str] = "table_gibbs"

    @property
    def nuts_name(self) -> str:
        return "table_mixture"

    @classmethod
    def takes_in_nuts(cls, weights: WeightPrior) -> bool:
        """If not, `kernel_scales` and `gradient_seconds` are never called."""
        return True

    @property
    @abstractmethod
    def kernel_data(self) -> Data:
        """The rows and the kernel's priors."""

    @abstractmethod
    def kernel_raw(self, states: Draws) -> Arrays:
        """The kernel's unconstrained parameters, by state, in the order of their declaration."""

    def kernel_scales(self, states: Draws, sizes: np.ndarray) -> np.ndarray:
        """Rough posterior standard deviations of `kernel_raw`, shaped (state, parameter)."""
        raise NotImplementedError

    @abstractmethod
    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        """The parameters, and what they have in common, from either sampler's output."""

    def sweep_seconds(self) -> float:
        """The estimated CPU time of one Gibbs sweep."""
        raise NotImplementedError

    def gradient_seconds(self) -> float:
        """The estimated CPU time of one gradient."""
        raise NotImplementedError

    def prefers_gibbs(self, doubt: float) -> bool:
        """Whether Gibbs beats NUTS on a regular finite mixture.

        `doubt` is the largest share of a component's rows whose label is in doubt.
        """
        return self.sweep_seconds() * (1 + 60 * doubt) < 5 * self.gradient_seconds()

    def size_to_spread(self, states: Draws) -> float:
        """How many times larger than a component's spread its parameters can be."""
        return 1.0

    @property
    def k_in_use(self) -> int:
        """About how many components a sweep sets against each row."""
        return self.problem.weights.in_use(self.k)

    def with_kernel(self, data: Data, *more: int) -> Data:
        """The kernel's data and the weights', with `data` and every option that they need."""
        problem = self.problem
        of_weights, options = problem.weights.stan_data(self.k, problem.observed)
        is_list = len(problem.components.kernels) > 1 + problem.weights.n_fixed
        options += [Option.KERNEL_LIST] * is_list
        return with_options(self.kernel_data | of_weights | data, *more, *options)

    def gibbs_data(self, warmup: int, draws: int, thin: int, **more: Any) -> Data:
        chain = {"n_warmup": warmup, "n_draws": draws, "thin": thin}
        if self.collapsed.every or "tuning" in more:
            more["collapsed"] = [*self.collapsed[:3], len(more.get("guide", ()))]
        return self.with_kernel(chain | more)

    def evidence_seconds(self) -> tuple[float, float] | None:
        """The CPU time to set a row against a cluster and to update one, if the kernel can."""
        return None

    @property
    def _can_collapse(self) -> bool:
        problem = self.problem
        components, weights, n = problem.components, problem.weights, problem.observed.n_units
        return (
            self.rows.extras.keys() <= {"resolution", "group", "size"}
            and problem.observed.truncate is None
            and len(components.kernels) == 1 < min(self.k, self.rows.count.sum())
            and (weights.has_crp_parts or weights.exchangeable)
            and n * max(components.n_free, 500) <= _MOST_COLLAPSED
        )

    @cached_property
    def collapsed(self) -> Collapsed:
        """Steps with the parameters summed out, where the blocked sweep alone would be slow."""
        problem, rows, seconds = self.problem, self.rows, self.evidence_seconds()
        weights, n = problem.weights, problem.observed.n_units
        if seconds is None or not self._can_collapse:
            return Collapsed()
        # A component with few rows for its parameters holds on to those rows.
        is_sticky = n < 3 * self.k * problem.components.n_free
        if not (self.mixes_slowly or (rows.y.ndim > 1 and (weights.clusters_unknown or is_sticky))):
            return Collapsed()
        (pair, update), t = seconds, min(self.k, 6)
        scan = n * (t * pair + 0.2 * update)
        move = 2e-8 * n + 4 * n / t * pair + 15 * update
        moves = int(np.clip(1.5 * scan / move, 3, 12))
        scans = int(weights.clusters_unknown or is_sticky)
        # They get a few times the sweeps' time, and more where they are known to be needed.
        allowed = self.sweep_seconds() * (6 if scans else 2)
        every = max(round((scans * scan + moves * move) / allowed), 1 + ("group" in rows.extras))
        return Collapsed(every, scans, moves, (scans * scan + moves * move) / every)

    def nuts_data(self, centred: int) -> Data:
        data = self.with_kernel({"centred": [centred]})
        return listing(data, set(data["options"]) - {Option.LOGIT_LINK})  # the only link of NUTS

    def _weight_start(self, states: Draws) -> Arrays:
        def taken() -> tuple[Rows, np.ndarray]:
            rows = self.problem.sketch
            normalise(share := log_terms(self.problem.components, states, rows))
            return rows, np.nan_to_num(share) * rows.unit_count

        return self.problem.weights.stan_start(states, self.problem.observed, taken)

    def kernel_start(self, states: Draws) -> Arrays:
        """The kernel's part of the Gibbs program's initial values, by state."""
        return self.kernel_raw(states)

    def gibbs_start(self, states: Draws) -> Arrays:
        start = {"start_log_weight": np.maximum(states.log_weight, -700)}
        return self.kernel_start(states) | self._weight_start(states) | start

    def nuts_start(self, states: Draws, centred: int) -> Arrays:
        start = self.kernel_raw(states) | self._weight_start(states)
        if not self.problem.weights.varies_by_row:
            start["raw_stick"] = self._raw_sticks(states, centred)
        return start

    def _raw_sticks(self, states: Draws, centred: int) -> np.ndarray:
        """The inverse of Stan's `break_sticks`."""
        log_weight = np.maximum(states.log_weight, -600)
        log_rest = np.logaddexp.accumulate(log_weight[:, ::-1], axis=1)[:, ::-1]
        log_odds = log_weight[:, :-1] - log_rest[:, 1:]
        weights = self.problem.weights
        a, b = weights.shapes_at(weights.alpha_of(states), self.k)
        log_power = np.minimum(a, 1) * scipy.special.log_expit(log_odds)
        depth = -b * np.log(np.maximum(-np.expm1(log_power), 1e-300))
        with np.errstate(divide="ignore"):
            non_centred = np.clip(depth + np.log(-np.expm1(-depth)), -6, 30)
        return np.where(np.arange(self.k - 1) < centred, log_odds, non_centred)

    def nuts_scales(self, states: Draws, centred: int) -> np.ndarray:
        """Rough posterior standard deviations of `nuts_start`, shaped (state, parameter)."""
        sizes = states.weight * self.problem.observed.n_units
        later = np.cumsum(sizes[:, ::-1], axis=1)[:, -2::-1]
        known = np.sqrt(1 / (sizes[:, :-1] + 0.3) + 1 / (later + 0.3))
        sticks = np.where(np.arange(self.k - 1) < centred, known, 1.5)
        start = self._weight_start(states)
        if (gamma := start.get("raw_gamma")) is not None:
            sticks = np.full(gamma.shape, 2 / np.sqrt(4 + sizes[0].sum()))
        alpha = np.full((len(states), int("raw_alpha" in start)), 0.7)
        return np.hstack(
            [self.kernel_scales(states, np.where(sizes > 0.5, sizes, 0)), alpha, sticks]
        )

    def read(self, values: Arrays, chains: int) -> Draws:
        """Draws from Stan's output, whose first axis runs through the draws of each chain."""
        own = Draws(log_simplex(values["weight"]), *self.read_kernel(values), stats(values), chains)
        return self.problem.weights.read(own, values)


def allocation_seconds(rows: Rows, k: int) -> float:
    """The estimated CPU time of the part of a Gibbs sweep that every kernel has."""
    draws = np.minimum(rows.unit_count, 4 * min(k, 5)).sum()
    per_cell = 1.2e-7 if "z" in rows.extras else 2e-9
    return 2e-6 + 2e-7 * k + per_cell * rows.n_units * k + 2e-8 * draws


def log_simplex(weight: np.ndarray) -> np.ndarray:
    """Log weights that sum to 1 again after rounding."""
    with np.errstate(divide="ignore"):
        return np.log(weight / weight.sum(axis=1, keepdims=True))


_STATS = {
    "total_log_lik": ("log_lik", float),
    "n_clusters": ("n_clusters", int),
    "lp__": ("lp", float),
    "divergent__": ("diverging", bool),
    "treedepth__": ("tree_depth", int),
    "n_leapfrog__": ("n_steps", int),
    "stepsize__": ("step_size", float),
    "energy__": ("energy", float),
    "accept_stat__": ("acceptance_rate", float),
}


def stats(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The sampler's columns, under ArviZ's names."""
    return {new: values[old].astype(kind) for old, (new, kind) in _STATS.items() if old in values}
