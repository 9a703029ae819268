"""Translate between a problem with scalar kernels and the Stan programs that sample it."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.draws import Draws
from pymix_stan.kernels import Kernel
from pymix_stan.kernels.components import inside
from pymix_stan.posterior import Problem
from pymix_stan.priors import Prior
from pymix_stan.rows import Rows, stack
from pymix_stan.weights import Dirichlet, DirichletProcess, RandomK, SparseDirichlet

Data = dict[str, Any]

# The codes of stan/functions; a test holds the two to each other.
Option = IntEnum(
    "Option",
    "POINTWISE COUNTS SIZES KERNEL_LIST SHARED BOUNDS HIERARCHY INTERVALS ERRORS LABELS SUBJECTS "
    "LEARNED_ALPHA STICK_SHAPES CENTRED RANDOM_K ALPHA_BOUNDS",
)
Family = IntEnum(
    "Family",
    "NORMAL POISSON BINOMIAL STUDENT_T LOGNORMAL GAMMA WEIBULL EXPONENTIAL BETA NEGATIVE_BINOMIAL "
    "POINT_MASS UNIFORM",
)
Kind = IntEnum(
    "Kind",
    "NORMAL_PRIOR CAUCHY_PRIOR LOGNORMAL_PRIOR GAMMA_PRIOR INVERSE_GAMMA_PRIOR BETA_PRIOR "
    "BETA_PRIME_PRIOR UNIFORM_PRIOR PRECISION_PRIOR HIERARCHICAL_PRIOR",
)

_OPTION_OF_FIELD = {
    "count": Option.COUNTS,
    "row_size": Option.SIZES,
    "shared": Option.SHARED,
    "bounds": Option.BOUNDS,
    "alpha_bounds": Option.ALPHA_BOUNDS,
    "rate_prior": Option.HIERARCHY,
    "y_upper": Option.INTERVALS,
    "se": Option.ERRORS,
    "label": Option.LABELS,
    "subject": Option.SUBJECTS,
    "stick_shapes": Option.STICK_SHAPES,
    "centred": Option.CENTRED,
    "k_prior": Option.RANDOM_K,
}


def with_options(data: Data, *more: int) -> Data:
    """Switch on the option of each optional field that is present."""
    options = [*(option for name, option in _OPTION_OF_FIELD.items() if name in data), *more]
    return {"n_options": len(options), "options": sorted(map(int, options)), **data}


def prior_row(value: Prior | float) -> list[float]:
    """Stan's [kind, a, b]."""
    if not isinstance(value, Prior):
        return [0, value, 0]
    match priors.untruncated(value):
        case priors.Normal(a, b):
            return [Kind.NORMAL_PRIOR, a, b]
        case priors.HalfNormal(b):
            return [Kind.NORMAL_PRIOR, 0, b]
        case priors.Cauchy(a, b):
            return [Kind.CAUCHY_PRIOR, a, b]
        case priors.HalfCauchy(b):
            return [Kind.CAUCHY_PRIOR, 0, b]
        case priors.LogNormal(a, b):
            return [Kind.LOGNORMAL_PRIOR, a, b]
        case priors.Gamma(a, b):
            return [Kind.GAMMA_PRIOR, a, b]
        case priors.InverseGamma(a, b):
            return [Kind.INVERSE_GAMMA_PRIOR, a, b]
        case priors.Beta(a, b):
            return [Kind.BETA_PRIOR, a, b]
        case priors.BetaPrime(a, b):
            return [Kind.BETA_PRIME_PRIOR, a, b]
        case priors.Uniform(a, b):
            return [Kind.UNIFORM_PRIOR, a, b]
        case priors.Precision() | priors.Variance() as precision:
            return [Kind.PRECISION_PRIOR, precision.shape, precision.rate]
        case priors.HierarchicalPrecision(a):
            return [Kind.HIERARCHICAL_PRIOR, a, 0]
    raise TypeError(f"Stan has no form for the prior {value!r}. Use one from `priors`.")


def unconstrain(x: np.ndarray, prior: Prior) -> np.ndarray:
    """The inverse of Stan's `constrain`."""
    low, high = prior.support
    if np.isinf(low) and np.isinf(high):
        _, centre, scale = prior_row(prior)
        return (x - centre) / scale
    # A draw written with few digits can land on its limit.
    above, below = (
        np.log(np.maximum(gap, max(1e-12 * abs(end), 1e-100))) if np.isfinite(end) else None
        for gap, end in ((x - low, low), (high - x, high))
    )
    return below if above is None else above - (0 if below is None else below)


def family_code(kernel: Kernel) -> int:
    return Family[kernel.family().upper().replace("LOG_NORMAL", "LOGNORMAL")]


def row_data(rows: Rows, truncate: tuple[float, float] | None) -> Data:
    unit_count = rows.unit_count
    if truncate is not None:
        # Truncation divides by the probability of the range: an interval with a negative count.
        seen = rows.within(*truncate).distinct()
        unit_count = np.concatenate([unit_count, -seen.unit_count])
        extras = {"upper": rows.y, **rows.extras}
        if "label" in extras:
            seen.extras["label"] = np.full(len(seen), -1)
        if rows.subject is not None:
            seen.extras["subject"] = seen.extras["subject"] + rows.n_units
        sign = -1 if rows.subject is None else 1
        rows = stack([Rows(rows.y, rows.count, extras), seen.with_count(sign * seen.count)])
    data: Data = {"N": len(rows), "y": rows.y}
    if (rows.count != 1).any():
        data["count"] = rows.count
    for name, field in (("size", "row_size"), ("upper", "y_upper"), ("se", "se")):
        if name in rows.extras:
            data[field] = rows.extras[name]
    if rows.subject is not None:
        data |= {"subject": rows.subject + 1, "subject_count": unit_count}
    if rows.unit_label is not None:
        data["label"] = rows.unit_label + 1
    return data


@dataclass(frozen=True, eq=False)
class Program:
    """A problem as Stan sees it, on the given rows and with `k` components."""

    problem: Problem
    rows: Rows
    k: int

    @property
    def nuts_name(self) -> str:
        is_dirichlet = isinstance(self.problem.weights, Dirichlet | SparseDirichlet)
        return "finite_mixture" if is_dirichlet else "dp_mixture"

    @cached_property
    def slots(self) -> list[tuple[str, int, Prior]]:
        """The name, first component and prior of each free parameter, in Stan's order."""
        kernels = self.problem.components.kernels
        slots = []
        for column in range(3):
            common_seen = False
            for k in range(self.k):
                kernel = kernels[min(k, len(kernels) - 1)]
                name = [*kernel.domains, "", "", ""][column]
                if name in kernel.learned and not (name in kernel.shared and common_seen):
                    slots.append((name, k, kernel.learned[name]))
                    common_seen |= name in kernel.shared
        return slots

    @cached_property
    def _model_data(self) -> Data:
        components = self.problem.components
        kernels = components.kernels
        width = max(len(kernel.domains) for kernel in kernels)
        prior = np.zeros((len(kernels), width, 3))
        shared = np.zeros((len(kernels), width), int)
        bounds = np.tile([-np.inf, np.inf], (len(kernels), width, 1))
        for b, kernel in enumerate(kernels):
            for j, name in enumerate(kernel.domains):
                value = getattr(kernel, name)
                prior[b, j], shared[b, j] = prior_row(value), name in kernel.shared
                if isinstance(value, priors.Truncated | priors.HalfNormal | priors.HalfCauchy):
                    bounds[b, j] = value.support
        data = row_data(self.rows, self.problem.observed.truncate)
        data |= {
            "K": self.k,
            "family": [int(family_code(each)) for each in kernels],
            "prior": prior,
        }
        if shared.any():
            data["shared"] = shared
        if np.isfinite(bounds).any():
            data["bounds"] = bounds
        for rate in components.rate_priors:
            data["rate_prior"] = [rate.shape, rate.rate]
        return data

    @cached_property
    def _shapes(self) -> np.ndarray:
        return np.hstack(self.problem.weights.stick_shapes(self.k))

    def _stick_data(self) -> Data:
        weights = self.problem.weights
        data: Data = {"alpha_prior": np.array(prior_row(weights.concentration), float)}
        if isinstance(weights.concentration, priors.Truncated):
            data["alpha_bounds"] = [weights.concentration.support]
        if isinstance(weights, RandomK):
            data["k_prior"] = weights.k.probabilities()
        elif not isinstance(weights, DirichletProcess) and self.k > 1:
            data["stick_shapes"] = self._shapes
        return data

    def _options(self, data: Data, *more: int) -> Data:
        is_list = len(self.problem.components.kernels) > 1
        return with_options({**self._model_data, **data}, *more, *[Option.KERNEL_LIST] * is_list)

    def gibbs_data(self, warmup: int, draws: int, thin: int, moves: int) -> Data:
        run = {"n_warmup": warmup, "n_draws": draws, "thin": thin, "n_moves": moves}
        return self._options(self._stick_data() | run)

    def nuts_data(self, centred: int) -> Data:
        data = self._stick_data() | {"centred": [centred]}
        if self.nuts_name == "dp_mixture":
            return self._options(data)
        alpha = self.problem.weights.concentration
        learned = isinstance(alpha, Prior)
        shapes = data.pop("stick_shapes", np.array([[1.0, 0, 1, 0]]))
        a, b = (shapes[:, [0, 2]] + shapes[:, [1, 3]] * (1 if learned else alpha)).T
        data["dirichlet_shape"] = np.append(a, b[-1])[: self.k]
        data["alpha_prior"] = [data["alpha_prior"]] if learned else []
        return self._options(data, *[Option.LEARNED_ALPHA] * learned)

    def _alpha(self, states: Draws) -> np.ndarray:
        alpha = self.problem.weights.concentration
        if not isinstance(alpha, Prior):
            return np.full(len(states), alpha)
        return states.common.get("alpha", np.full(len(states), alpha.quantile(0.5)))

    def raw(self, states: Draws) -> dict[str, np.ndarray]:
        """The unconstrained parameters that both samplers have, by state."""
        columns = [unconstrain(states.parameters[name][:, k], p) for name, k, p in self.slots]
        raw = {"raw": np.reshape(columns, (-1, len(states))).T}
        if self.problem.components.rate_priors:
            raw["log_precision_rate"] = np.log(states.common["precision_rate"])[:, None]
        if isinstance(alpha := self.problem.weights.concentration, Prior):
            raw["raw_alpha"] = unconstrain(self._alpha(states), alpha)[:, None]
        return raw

    def raw_sticks(self, states: Draws, centred: int) -> np.ndarray:
        """The inverse of Stan's `break_sticks`."""
        log_weight = np.maximum(states.log_weight, -600)
        log_rest = np.logaddexp.accumulate(log_weight[:, ::-1], axis=1)[:, ::-1]
        log_odds = log_weight[:, :-1] - log_rest[:, 1:]
        a, b = (
            self._shapes.T[[0, 2], None]
            + self._shapes.T[[1, 3], None] * self._alpha(states)[:, None]
        )
        log_power = np.minimum(a, 1) * scipy.special.log_expit(log_odds)
        depth = -b * np.log(np.maximum(-np.expm1(log_power), 1e-300))
        with np.errstate(divide="ignore"):
            non_centred = np.clip(depth + np.log(-np.expm1(-depth)), -6, 30)
        return np.where(np.arange(self.k - 1) < centred, log_odds, non_centred)

    def raw_scales(self, states: Draws, centred: int) -> np.ndarray:
        """Rough posterior standard deviations of NUTS's parameters, by state."""
        sizes = states.weight * self.problem.observed.n_units
        scales = []
        for name, k, prior in self.slots:
            relative = np.ones(len(states))
            if np.isinf(prior.support).all():
                relative = states.parameters["sigma"][:, k] / prior_row(prior)[2]
            scales.append(
                1 / np.sqrt(1 + np.where(sizes[:, k] > 0.5, sizes[:, k], 0) / relative**2)
            )
        scales += [np.full(len(states), 0.7)] * (len(self.raw(states)) - 1)
        later = np.cumsum(sizes[:, ::-1], axis=1)[:, ::-1]
        for k in range(self.k - 1):
            known = np.sqrt(1 / (sizes[:, k] + 0.3) + 1 / (later[:, k + 1] + 0.3))
            scales.append(known if k < centred else np.full(len(states), 1.5))
        return np.reshape(scales, (-1, len(states))).T

    def read(self, values: dict[str, np.ndarray], chains: int) -> Draws:
        """Draws from Stan's output, whose first axis runs through the draws of each chain."""
        components = self.problem.components
        parameters = {name: np.full(values["weight"].shape, np.nan) for name in components.names}
        for kernel, at in components.blocks():
            for j, name in enumerate(kernel.domains):
                own = values["theta"][:, at, j]
                is_learned = name in kernel.learned
                parameters[name][:, at] = (
                    inside(own, kernel.learned[name]) if is_learned else getattr(kernel, name)
                )
        common = {
            name: values[name] for name in ("precision_rate", "n_components") if name in values
        }
        if "log_precision_rate" in values:
            common["precision_rate"] = np.exp(values["log_precision_rate"][:, 0])
        if isinstance(self.problem.weights.concentration, Prior):
            common = {"alpha": values["alpha"], **common}
        return Draws(log_simplex(values["weight"]), parameters, common, stats(values), chains)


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
