"""A Dirichlet process on the distribution itself. It is conjugate, so it needs no sampler."""

from __future__ import annotations  # or inspect.signature would need the lazy imports

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from pymix_stan.data import columns
from pymix_stan.priors import positive, real, show, whole
from pymix_stan.weights.base import sample_log_gamma

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RandomCDF:
    """An unknown distribution function F with a Dirichlet process prior.

    F is described by a measure G, which starts as `mass` times `base` and gains one unit at each
    observation. The probabilities that F gives to the intervals between any cut points are
    Dirichlet, with G's increments as parameters.

    Parameters
    ----------
    base : frozen SciPy distribution
        The prior mean of F, continuous or discrete.
    mass : float
        How many observations the prior is worth.

    Examples
    --------
    >>> from scipy import stats
    >>> posterior = RandomCDF(stats.uniform(0, 10), mass=2).fit([1, 2, 8])
    >>> posterior.cdf([5]).round(3).to_dict("records")
    [{'mean': 0.6, 'lower': 0.194, 'upper': 0.932}]
    """

    def __init__(self, base: Any, mass: float) -> None:
        families = scipy.stats.rv_continuous, scipy.stats.rv_discrete
        if not isinstance(getattr(base, "dist", None), families):
            raise TypeError(
                "base must be a frozen SciPy distribution, one called with its parameters as in "
                f"scipy.stats.norm(0, 1), not {type(base).__name__}."
            )
        lowest = base.support()[0]
        if np.ndim(lowest) or np.isnan(lowest):
            raise ValueError(f"base needs one valid value for each parameter: {_describe(base)}.")
        self._base = base
        self._prior_mass = positive(mass, "mass")
        self._values: np.ndarray = np.empty(0)  # distinct and increasing
        self._counts: np.ndarray = np.empty(0)

    @property
    def base(self) -> Any:
        """The prior mean of F."""
        return self._base

    @property
    def mass(self) -> float:
        """The total mass: the prior's, plus the number of observations."""
        return self._prior_mass + float(self._counts.sum())

    def __repr__(self) -> str:
        prior = f"RandomCDF({_describe(self._base)}, mass={show(self._prior_mass)})"
        return f"{prior} given n = {self._counts.sum():.0f}" if self._counts.size else prior

    def fit(self, y: ArrayLike, counts: ArrayLike | None = None) -> RandomCDF:
        """The posterior after observing `y`. Fitting a posterior adds to its observations.

        Parameters
        ----------
        y : array-like
            The observations.
        counts : array-like, optional
            How many times each was seen.
        """
        values = columns.numbers(y, "y")
        index = columns.series(y, "y").index
        beside = columns.beside(1 if counts is None else counts, index, "counts")
        seen = np.append(self._counts, columns.whole_numbers(beside, "counts"))
        values = np.append(self._values, values)[seen > 0]
        posterior = copy.copy(self)
        posterior._values, position = np.unique(values, return_inverse=True)
        posterior._counts = np.bincount(position, seen[seen > 0])
        return posterior

    def mean(self, x: ArrayLike) -> np.ndarray:
        """E F(x): a number for a number, and otherwise an array with a value per point."""
        below, _ = self._split(x)
        return _like(x, below / self.mass)

    def variance(self, x: ArrayLike) -> np.ndarray:
        """The variance of F(x), shaped as `mean` is."""
        below, above = self._split(x)
        return _like(x, below * above / (self.mass**2 * (self.mass + 1)))

    def covariance(self, x: ArrayLike, other: ArrayLike | None = None) -> np.ndarray:
        """The covariance of F(x) and F(other): a row for each `x` and a column for each `other`.

        `other` defaults to `x`. A single number in place of either drops that axis.
        """
        other = x if other is None else other
        (below, above), (other_below, other_above) = self._split(x), self._split(other, "other")
        product = np.minimum.outer(below, other_below) * np.minimum.outer(above, other_above)
        return _like(x, _like(other, product.T).T) / (self.mass**2 * (self.mass + 1))

    def cdf(self, x: ArrayLike, prob: float = 0.95) -> pd.DataFrame:
        """F(x) at each point: its ``mean``, and the ``lower`` and ``upper`` ends of an interval.

        The interval is exact, equal-tailed and holds probability `prob` at each point separately.
        """
        index = x.index if isinstance(x, pd.Series) else pd.Index(_points(x, "x"), name="x")
        return _beta_summary(*self._split(x), prob, index)

    def probability(self, low: ArrayLike, high: ArrayLike, prob: float = 0.95) -> pd.DataFrame:
        """F(high) - F(low), the probability of low < y <= high, with the columns of `cdf`."""
        low, high = _points(low, "low"), _points(high, "high")
        if len(low) != len(high) and 1 not in (len(low), len(high)):
            raise ValueError(f"low has {len(low)} values and high {len(high)}. Give them in pairs.")
        low, high = np.broadcast_arrays(low, high)
        columns.refuse(low > high, pd.Series(low), "low", "is above high", "Swap the two ends.")
        outside = self._measure(-np.inf, low) + self._measure(high, np.inf)
        index = pd.IntervalIndex.from_arrays(low, high, name="interval")
        return _beta_summary(self._measure(low, high), outside, prob, index)

    def sample(
        self, x: ArrayLike, draws: int = 1000, seed: int | np.random.Generator | None = None
    ) -> np.ndarray:
        """Exact joint draws of F at the points `x`, of shape (draws, points)."""
        cuts, position = np.unique(_points(x, "x"), return_inverse=True)
        increments = self._measure(np.append(-np.inf, cuts), np.append(cuts, np.inf))
        shape = np.tile(np.maximum(increments, 1e-300), (whole(draws, "draws"), 1))
        log_gamma = sample_log_gamma(np.random.default_rng(seed), shape)
        cumulative = np.cumsum(scipy.special.softmax(log_gamma, axis=1), axis=1)
        return cumulative[:, position] / cumulative[:, -1:]

    def plot(
        self,
        x: ArrayLike | None = None,
        *,
        prob: float = 0.95,
        draws: int = 5,
        seed: int | np.random.Generator | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the mean of F, its pointwise band and some draws, and return the axes.

        By default `x` covers the observations and the bulk of the mean.
        """
        import matplotlib.pyplot as plt

        grid = self._grid() if x is None else np.unique(columns.numbers(x, "x"))
        band = self.cdf(grid, prob)
        paths = self.sample(grid, draws, seed) if draws else np.empty(0)
        ax = plt.subplots()[1] if ax is None else ax
        (line,) = ax.step(grid, band["mean"], where="post", label="mean", zorder=3)
        ax.fill_between(
            grid,
            band["lower"],
            band["upper"],
            step="post",
            color=line.get_color(),
            alpha=0.2,
            linewidth=0,
            label=f"{100 * prob:g}% pointwise band",
        )
        for number, path in enumerate(paths):
            label = None if number else "draws"
            ax.step(grid, path, where="post", color="0.4", linewidth=0.6, label=label)
        ax.set(xlabel="x", ylabel="F(x)")
        ax.legend(loc="upper left")
        return ax

    def _grid(self) -> np.ndarray:
        tail = min(0.005 * self.mass / self._prior_mass, 0.5)
        ends = np.append(self._base.ppf([tail, 1 - tail]) if tail < 0.5 else [], self._values)
        margin = 0.05 * (np.ptp(ends) or 1)
        grid = np.linspace(ends.min() - margin, ends.max() + margin, 500)
        # With more values than this the steps are too small to see.
        return np.union1d(grid, self._values[:: 1 + len(self._values) // 2000])

    def _split(self, x: ArrayLike, name: str = "x") -> tuple[np.ndarray, np.ndarray]:
        points = _points(x, name)
        return self._measure(-np.inf, points), self._measure(points, np.inf)

    def _measure(self, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
        """G of the intervals (low, high]."""
        base, start = self._base, self._base.cdf(low)
        # In the upper tail only the survival function keeps its precision.
        share = np.where(start < 0.5, base.cdf(high) - start, base.sf(low) - base.sf(high))
        seen = np.append(0, np.cumsum(self._counts))
        first, last = (np.searchsorted(self._values, end, side="right") for end in (low, high))
        return self._prior_mass * np.maximum(share, 0) + (seen[last] - seen[first])


def _describe(base: Any) -> str:
    arguments = [*map(show, base.args), *(f"{key}={show(v)}" for key, v in base.kwds.items())]
    return f"{base.dist.name}({', '.join(arguments)})"


def _points(x: ArrayLike, name: str) -> np.ndarray:
    return columns.numbers(x, name, infinite=True)


def _like(x: ArrayLike, result: np.ndarray) -> np.ndarray:
    return result[0] if np.ndim(x) == 0 else result


def _beta_summary(a: np.ndarray, b: np.ndarray, prob: float, index: pd.Index) -> pd.DataFrame:
    if not 0 < real(prob, "prob") < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, not {prob}.")
    summary = {"mean": a / (a + b)}
    certain = np.minimum(a, b) < 1e-30 * (a + b)  # all but a point mass, at 0 or at 1
    for name, level in ("lower", (1 - prob) / 2), ("upper", (1 + prob) / 2):
        end = scipy.special.betaincinv(np.where(certain, 1, a), np.where(certain, 1, b), level)
        summary[name] = np.where(certain, a > b, end)
    return pd.DataFrame(summary, index)
