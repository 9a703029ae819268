"""Priors on the number of components."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # its submodules load on first use, which keeps this import quick

from pymix_stan.priors.specification import Specification, real, show

NEGLIGIBLE_TAIL = 1e-6
MOST_COMPONENTS = 10_000


class CountPrior(Specification, ABC):
    """A prior on the number of components, K = 1, 2, ...

    Examples
    --------
    >>> DiscreteUniform(2, 3).probabilities()
    array([0. , 0.5, 0.5])
    """

    @abstractmethod
    def probabilities(self) -> np.ndarray:
        """P(K = 1), P(K = 2), ... up to the largest K held. They sum to 1."""


def tabulate(distribution: Any, high: int | None = None) -> np.ndarray:
    """A frozen SciPy distribution on 1..`high`; by default, up to its end or a negligible tail."""
    largest = high or distribution.support()[1]
    if largest > MOST_COMPONENTS:
        reaches = high is not None or distribution.sf(MOST_COMPONENTS) >= NEGLIGIBLE_TAIL
        if reaches:
            raise ValueError(
                f"The prior on the number of components reaches beyond {MOST_COMPONENTS}. "
                "Give it a lower upper limit."
            )
        largest = distribution.isf(NEGLIGIBLE_TAIL)
    return scipy.special.softmax(distribution.logpmf(np.arange(1, int(largest) + 1)))


@dataclass(frozen=True, repr=False)
class DiscreteUniform(CountPrior):
    """Every K from `low` to `high`, both included, is equally likely.

    Examples
    --------
    >>> DiscreteUniform(1, 4).probabilities()
    array([0.25, 0.25, 0.25, 0.25])
    """

    low: int
    high: int

    def __post_init__(self) -> None:
        self._check_whole("low", "high")
        if not self.low <= self.high <= MOST_COMPONENTS:
            raise ValueError(f"{self!r} needs low <= high <= {MOST_COMPONENTS}.")

    def probabilities(self) -> np.ndarray:
        return (np.arange(1, self.high + 1) >= self.low) / (self.high - self.low + 1)


@dataclass(frozen=True, repr=False)
class Poisson(CountPrior):
    """K - 1 ~ Poisson(`rate`), cut at `high` or where the tail is under 1e-6, and renormalised.

    Examples
    --------
    >>> Poisson(1, high=3).probabilities()
    array([0.4, 0.4, 0.2])
    """

    rate: float
    high: int | None = None

    def __post_init__(self) -> None:
        self._check_positive("rate")
        if self.high is not None:
            self._check_whole("high")

    def probabilities(self) -> np.ndarray:
        return tabulate(scipy.stats.poisson(self.rate, loc=1), self.high)


@dataclass(frozen=True, repr=False)
class Geometric(CountPrior):
    """P(K = k) = p (1 - p)^(k - 1), cut at `high` or where the tail is under 1e-6; renormalised.

    Examples
    --------
    >>> Geometric(0.75, high=2).probabilities()
    array([0.8, 0.2])
    """

    p: float
    high: int | None = None

    def __post_init__(self) -> None:
        self._check_positive("p")
        if self.p >= 1:
            raise ValueError(f"Geometric's p must be below 1, not {self.p}.")
        if self.high is not None:
            self._check_whole("high")

    def probabilities(self) -> np.ndarray:
        return tabulate(scipy.stats.geom(self.p), self.high)


@dataclass(frozen=True, repr=False)
class Categorical(CountPrior):
    """P(K = k) = p[k - 1]. The probabilities must sum to 1.

    Examples
    --------
    >>> Categorical([0, 0.3, 0.7])
    Categorical(p=[0, 0.3, 0.7])
    """

    p: tuple[float, ...]

    def __post_init__(self) -> None:
        if np.ndim(self.p) != 1:
            raise TypeError(f"Categorical takes a list: P(K = 1), P(K = 2), ...; not {self.p!r}.")
        self._set("p", tuple(real(value, "Each of Categorical's p") for value in self.p))
        if not math.isclose(sum(self.p), 1, abs_tol=1e-3) or min(self.p) < 0:
            raise ValueError(f"Categorical's p must be non-negative and sum to 1: {show(self.p)}.")

    def probabilities(self) -> np.ndarray:
        return np.trim_zeros(np.array(self.p), "b") / sum(self.p)
