"""What every scalar kernel provides, and the checks on its parameters."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.base import Kernel
from pymix_stan.kernels.scalar.spread import Spread, spread_of
from pymix_stan.priors import Prior

Parameter = Prior | float | None
"""A prior (learned), a number (fixed) or None (a default prior scaled to the data)."""

Law = tuple[Any, dict[str, Any]]
"""A `scipy.stats` distribution and its arguments. Freezing one costs more than using it."""

REAL = (-math.inf, math.inf)
POSITIVE = (0.0, math.inf)
PROBABILITY = (0.0, 1.0)

_MOST_TERMS = 500
_STEP = 0.25
_GAUSS_NODE = math.sqrt(0.15)


def limits(prior: Prior) -> tuple[float, float]:
    """The least and greatest values strictly inside the prior's support and short of overflow."""
    low, high = prior.support
    least = low + max(1e-12 * abs(low), 1e-100) if low > -np.inf else -1e100
    most = high - max(1e-12 * abs(high), 1e-100) if high < np.inf else 1e100
    return least, most


def inside(values: np.ndarray, prior: Prior) -> np.ndarray:
    return np.clip(values, *limits(prior))


@dataclass(frozen=True, repr=False)
class ScalarKernel(Kernel):
    """A family of distributions for one column, with a prior or a value for each parameter."""

    shared: str | Sequence[str] = field(default=(), kw_only=True)

    domains: ClassVar[dict[str, tuple[float, float]]] = {}
    """The range of each parameter, in the order of the columns of Stan's `theta`."""
    axis: ClassVar[str] = "linear"
    """The scale on which the density is smooth: ``linear``, ``log`` or ``logit``."""
    discrete: ClassVar[bool] = False
    takes: ClassVar[str | None] = None
    """The argument of `fit` that only this kernel uses."""
    needs: ClassVar[str] = "finite values"
    conjugate_priors: ClassVar[dict[str, tuple[type, ...]]] = {}

    def __post_init__(self) -> None:
        for name, domain in self.domains.items():
            self._set(name, self._checked(name, getattr(self, name), *domain))
        shared = (self.shared,) if isinstance(self.shared, str) else tuple(self.shared or ())
        if unknown := [name for name in shared if name not in self.domains]:
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r} to share. "
                f"Its parameters are {list(self.domains)}."
            )
        self._set("shared", tuple(name for name in self.domains if name in shared))

    def _checked(self, name: str, value: Any, low: float, high: float) -> Parameter:
        label = self._label(name)
        if value is None:
            return None
        if not isinstance(value, Prior):
            if isinstance(value, Kernel):
                raise TypeError(f"{label} was given a kernel. Use the prior from `priors`.")
            number = priors.real(value, f"{label}, if not a prior,")
            if not low < number < high:
                raise ValueError(f"{label} must lie between {low} and {high}, not {number}.")
            return number
        if name != "sigma" and isinstance(priors.untruncated(value), priors.HierarchicalPrecision):
            raise ValueError(f"HierarchicalPrecision is a prior for sigma, not for {label}.")
        if value.support[0] < low or value.support[1] > high:
            # The part of the prior that makes sense is kept, as in Stan and BUGS.
            return priors.Truncated(value, low, high)
        return value

    @property
    def learned(self) -> dict[str, Prior]:
        """The prior of each parameter that is not fixed."""
        values = {name: getattr(self, name) for name in self.domains}
        return {name: value for name, value in values.items() if isinstance(value, Prior)}

    @property
    def has_unknowns(self) -> bool:
        return not all(isinstance(getattr(self, name), float) for name in self.domains)

    def support(self, rows: Rows) -> tuple[Any, Any]:
        """The least and greatest value that each row could have."""
        return {"linear": REAL, "log": POSITIVE, "logit": PROBABILITY}[self.axis]

    def spread(self, rows: Rows, truncated: bool) -> Spread:
        if self.discrete:
            rates = self.values(rows)
            return Spread(float(rates.min()), float(rates.max()))
        return spread_of(rows, self.axis, truncated)

    @property
    def lacks_priors(self) -> bool:
        return any(getattr(self, name) is None for name in self.domains)

    def with_defaults(self, spread: Spread) -> Self:
        """This kernel with a prior for each parameter that was left out."""
        defaults: dict[str, Any] = self.default_priors(spread)
        return replace(self, **{n: x for n, x in defaults.items() if getattr(self, n) is None})

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        return {}

    @abstractmethod
    def law(self, extras: dict[str, np.ndarray], *parameters: np.ndarray) -> Law:
        """The distribution of rows with these extras."""

    @abstractmethod
    def supports(self, rows: Rows) -> np.ndarray:
        """Whether each row's point is a possible value."""

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, ...]:
        """Parameters under which `values` have this mean and variance."""
        return ()

    def values(self, rows: Rows) -> np.ndarray:
        """The rows on the scale of `from_moments` and of the default priors."""
        return rows.points

    def influence(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray | float:
        """How much each row tells about the mean, given the parameters so far."""
        return rows.extras.get("size", 1.0)

    def location(self, *parameters: np.ndarray) -> np.ndarray:
        """What components are ordered by."""
        return parameters[0]

    def pool(self, shares: np.ndarray, *parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        """One set of parameters for several components, which lie along the last axis."""
        return tuple(np.sum(shares * values, axis=-1) for values in parameters)

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        """The log density or probability at each row's `y`; rows lie along the last axis."""
        distribution, arguments = self.law(rows.extras, *parameters)
        evaluate = distribution.logpmf if self.discrete else distribution.logpdf
        return evaluate(rows.y, **arguments)

    def log_recorded(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        """`log_density`, or its mean over the cell of a row that has a resolution.

        This is Stan's `cell_terms`: Gauss's three-point rule, or the tails where that is too rough.
        """
        middle = self.log_density(rows, *parameters)
        if self.discrete or (width := rows.extras.get("resolution")) is None:
            return middle
        below, above = (
            self.log_density(replace(rows, y=rows.y + side * width), *parameters) - middle
            for side in (-_GAUSS_NODE, _GAUSS_NODE)
        )
        slope, bend = np.abs(above - below), np.abs(above + below)
        outer = np.exp(below.clip(-30, 30, below)) + np.exp(above.clip(-30, 30, above))
        result = np.where(width > 0, middle + np.log(8 / 18 + 5 / 18 * outer), middle)
        is_faint = middle + 0.7 * slope + bend < np.fmax.reduce(result, 1, keepdims=True) - 15
        least, most = self.support(rows)
        at_edge = (rows.y - width / 2 <= least) | (rows.y + width / 2 >= most)
        is_rough = ~(is_faint | ((slope <= 0.7) & (bend <= 0.05))) | at_edge
        if (at := np.nonzero(is_rough & (width > 0)))[0].size:
            own, half = rows.take(at[-1]), width[at[-1]] / 2
            values = [np.broadcast_to(each, result.shape)[at] for each in parameters]
            exact = self.log_interval(own.within(own.y - half, own.y + half), *values)
            exact -= np.log(2 * half)
            # Where SciPy's tails underflow, the rule is as good as is needed.
            result[at] = np.where(np.isinf(exact), np.fmax(result[at], exact), exact)
        return result

    def log_interval(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        """The log probability of each row's closed interval."""
        distribution, arguments = self.law(rows.extras, *parameters)
        above = np.ceil(rows.y) - 1 if self.discrete else rows.y
        up_to = rows.extras["upper"]
        if np.isneginf(above).all():
            return distribution.logcdf(up_to, **arguments)
        beyond = distribution.logsf(above, **arguments)
        if np.isposinf(up_to).all():
            return beyond
        # The difference of the two smaller tails keeps its digits.
        right = beyond < math.log(0.5)
        larger = np.where(right, beyond, distribution.logcdf(up_to, **arguments))
        smaller = np.where(
            right, distribution.logsf(up_to, **arguments), distribution.logcdf(above, **arguments)
        )
        return np.where(larger > smaller, larger + np.log(-np.expm1(smaller - larger)), -np.inf)

    def log_far_interval(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        """`log_interval` where SciPy's tails underflow, by adding up densities in logs.

        There is one value of each parameter for each row. The mass lies near an interval's end.
        """
        least, most = self.support(rows)
        low, high = np.maximum(rows.y, least), np.minimum(rows.extras["upper"], most)
        if self.discrete:
            low, high = np.ceil(low), np.floor(high)
            steps = np.arange(_MOST_TERMS)[:, None]
            points = np.vstack([low + steps, high - steps])
            counted = np.vstack([low + steps <= high, high - steps >= low + _MOST_TERMS])
            width = 1.0 * counted
        else:
            # The trapezoid rule on a scale that crowds the points towards each finite end.
            u = np.arange(-36, 36, _STEP)[:, None]
            is_open = np.isinf(high - low)
            end = np.where(np.isinf(low), high, low)
            share = scipy.special.expit(u)
            distance = np.where(
                is_open, np.exp(u) * np.where(end, abs(end), 1), share * (high - low)
            )
            points = np.where(np.isinf(low), end - distance, end + distance)
            width = _STEP * distance * np.where(is_open, 1, 1 - share)
        terms = self.log_density(replace(rows, y=points), *parameters) + np.log(width)
        return scipy.special.logsumexp(np.where(np.isfinite(terms), terms, -np.inf), axis=0)

    def simulate(
        self, rng: np.random.Generator, extras: dict[str, np.ndarray], *parameters: np.ndarray
    ) -> np.ndarray:
        distribution, arguments = self.law(extras, *parameters)
        return distribution.rvs(**arguments, random_state=rng)
