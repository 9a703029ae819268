"""What every program shares: the prior on the weights, and the sampler's own output."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.draws import Draws, log_terms, normalise
from pymix_stan.kernels import Parameters
from pymix_stan.models.programs.codes import Data, Option, prior_row, unconstrain, with_options
from pymix_stan.models.programs.probit_start import likeliest_sticks
from pymix_stan.posterior import Problem
from pymix_stan.priors import Prior
from pymix_stan.rows import Rows
from pymix_stan.weights import DirichletProcess, RandomK
from pymix_stan.weights.covariates import CovariateWeights
from pymix_stan.weights.groups import RelatedWeights
from pymix_stan.whitening import whitening

Values = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Program(ABC):
    """A problem as Stan sees it, on the given rows and with `k` components.

    Every NUTS program declares unconstrained parameters only: the kernel's, then ``raw_alpha``
    and ``raw_stick``. Its output therefore holds all that is needed to choose a metric.
    """

    problem: Problem
    rows: Rows
    k: int

    gibbs_name: ClassVar[str]
    has_nuts: ClassVar[bool] = True
    """Without NUTS, `nuts_name`, `kernel_scales` and `gradient_seconds` are never called."""

    @property
    def nuts_name(self) -> str:
        raise NotImplementedError

    @property
    @abstractmethod
    def kernel_data(self) -> Data:
        """The rows and the kernel's priors."""

    @abstractmethod
    def kernel_raw(self, states: Draws) -> Values:
        """The kernel's unconstrained parameters, by state, in the order of their declaration."""

    def kernel_scales(self, states: Draws, sizes: np.ndarray) -> np.ndarray:
        """Rough posterior standard deviations of `kernel_raw`, shaped (state, parameter)."""
        raise NotImplementedError

    @abstractmethod
    def read_kernel(self, values: Values) -> tuple[Parameters, Parameters]:
        """The parameters, and what they have in common, from either sampler's output."""

    @abstractmethod
    def sweep_seconds(self) -> float:
        """The estimated CPU time of one Gibbs sweep."""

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
        return min(self.k, 10) if isinstance(self.problem.weights, RandomK) else self.k

    @cached_property
    def shapes(self) -> np.ndarray:
        return np.hstack(self.problem.weights.stick_shapes(self.k))

    def weight_data(self) -> Data:
        weights = self.problem.weights
        data: Data = {"K": self.k, "alpha_prior": np.array(prior_row(weights.concentration), float)}
        if isinstance(weights.concentration, priors.Truncated):
            data["alpha_bounds"] = [weights.concentration.support]
        if isinstance(weights, CovariateWeights):
            z = self.rows.by_unit(self.rows.extras["z"])
            data |= {"n_z": [z.shape[1]], "z": z, "z_root": weight_root(self.problem)}
        elif isinstance(weights, RandomK):
            data["k_prior"] = weights.k.probabilities()
        elif not isinstance(weights, DirichletProcess | RelatedWeights) and self.k > 1:
            data["stick_shapes"] = self.shapes
        return data

    def with_kernel(self, data: Data, *more: int) -> Data:
        is_list = len(self.problem.components.kernels) > 1
        return with_options(self.kernel_data | data, *more, *[Option.KERNEL_LIST] * is_list)

    def gibbs_data(self, warmup: int, draws: int, thin: int) -> Data:
        return self.with_kernel(
            self.weight_data() | {"n_warmup": warmup, "n_draws": draws, "thin": thin}
        )

    def nuts_data(self, centred: int) -> Data:
        return self.with_kernel(self.weight_data() | {"centred": [centred]})

    def _alpha(self, states: Draws) -> np.ndarray:
        alpha = self.problem.weights.concentration
        if not isinstance(alpha, Prior):
            return np.full(len(states), alpha)
        return states.common.get("alpha", np.full(len(states), alpha.quantile(0.5)))

    def _raw_alpha(self, states: Draws) -> Values:
        if not isinstance(prior := self.problem.weights.concentration, Prior):
            return {}
        return {"raw_alpha": unconstrain(self._alpha(states), prior)[:, None]}

    def _raw_gamma(self, states: Draws) -> Values:
        """The weights' coefficients; a start has none, and so they are made from its weights."""
        weights = self.problem.weights
        if not isinstance(weights, CovariateWeights):
            return {}
        root = weight_root(self.problem)
        if (coef := states.parameters.get(f"{weights.link}_coef")) is not None:
            return {"raw_gamma": (coef @ np.linalg.inv(root).T).reshape(len(states), -1)}
        if weights.link == "probit":
            rows = self.problem.sketch
            normalise(share := log_terms(self.problem.components, states, rows))
            z = rows.by_unit(rows.extras["z"]) @ root
            gamma = likeliest_sticks(z, np.nan_to_num(share) * rows.unit_count)
            return {"raw_gamma": gamma.reshape(len(states), -1)}
        log_weight = np.maximum(states.log_weight, -30)
        scores = log_weight - log_weight.mean(axis=1, keepdims=True)
        flat = np.linalg.lstsq(self.rows.extras["z"] @ root, np.ones(len(self.rows)))[0]
        return {"raw_gamma": (scores[..., None] * flat).reshape(len(states), -1)}

    def kernel_start(self, states: Draws) -> Values:
        """The kernel's part of the Gibbs program's initial values, by state."""
        return self.kernel_raw(states)

    def gibbs_start(self, states: Draws) -> Values:
        start = {"start_log_weight": np.maximum(states.log_weight, -700)}
        return self.kernel_start(states) | self._raw_alpha(states) | start | self._raw_gamma(states)

    def nuts_start(self, states: Draws, centred: int) -> Values:
        sticks = self._raw_gamma(states) or {"raw_stick": self._raw_sticks(states, centred)}
        return self.kernel_raw(states) | self._raw_alpha(states) | sticks

    def _raw_sticks(self, states: Draws, centred: int) -> np.ndarray:
        """The inverse of Stan's `break_sticks`."""
        log_weight = np.maximum(states.log_weight, -600)
        log_rest = np.logaddexp.accumulate(log_weight[:, ::-1], axis=1)[:, ::-1]
        log_odds = log_weight[:, :-1] - log_rest[:, 1:]
        a, b = (
            self.shapes.T[[0, 2], None] + self.shapes.T[[1, 3], None] * self._alpha(states)[:, None]
        )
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
        if gamma := self._raw_gamma(states):
            sticks = np.full(gamma["raw_gamma"].shape, 2 / np.sqrt(4 + sizes[0].sum()))
        alpha = np.full((len(states), len(self._raw_alpha(states))), 0.7)
        return np.hstack(
            [self.kernel_scales(states, np.where(sizes > 0.5, sizes, 0)), alpha, sticks]
        )

    def read(self, values: Values, chains: int) -> Draws:
        """Draws from Stan's output, whose first axis runs through the draws of each chain."""
        parameters, common = self.read_kernel(values)
        if isinstance(self.problem.weights.concentration, Prior):
            common = {"alpha": values["alpha"], **common}
        if isinstance(weights := self.problem.weights, CovariateWeights):
            parameters[f"{weights.link}_coef"] = values["weight_coef"]
        if "n_components" in values:
            common["n_components"] = values["n_components"].astype(int)
        return Draws(log_simplex(values["weight"]), parameters, common, stats(values), chains)


def weight_root(problem: Problem) -> np.ndarray:
    """What turns standard normal vectors into a component's coefficients for the weights."""
    assert isinstance(problem.weights, CovariateWeights)
    rows = problem.rows
    return problem.weights.scale * whitening(rows.by_unit(rows.extras["z"]), rows.unit_count)[0]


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
