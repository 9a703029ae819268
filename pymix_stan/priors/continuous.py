"""Priors on one real parameter."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields

import numpy as np
import scipy  # its submodules load on first use, which keeps this import quick
from numpy.typing import ArrayLike

from pymix_stan.priors.specification import Specification


class Prior(Specification, ABC):
    """A distribution on one real parameter. Every method is vectorised.

    Examples
    --------
    >>> Gamma(shape=1, rate=2).quantile([0.5, 0.9]).round(3)
    array([0.347, 1.151])
    """

    @abstractmethod
    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        """Apply one of SciPy's logpdf, cdf, sf, ppf and isf."""

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and highest possible values."""
        return 0.0, math.inf

    def log_density(self, x: ArrayLike) -> np.ndarray:
        """The normalised log density; minus infinity outside the support."""
        return self._evaluate("logpdf", x)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """The probability of a value at or below `x`."""
        return self._evaluate("cdf", x)

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The value with probability `q` below it."""
        with np.errstate(divide="ignore", over="ignore"):  # a vague prior reaches infinity
            return self._evaluate("ppf", q)

    def sample(
        self, rng: np.random.Generator, size: int | tuple[int, ...] | None = None
    ) -> np.ndarray:
        """Independent draws."""
        return self.quantile(rng.random(size))


@dataclass(frozen=True, repr=False)
class _LocationScale(Prior):
    mu: float
    sigma: float

    def __post_init__(self) -> None:
        self._check_real("mu")
        self._check_positive("sigma")

    def _spread(self, name: str) -> float:
        return self.sigma

    @property
    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf


class _PositiveFields(Prior):
    def __post_init__(self) -> None:
        self._check_positive(*(field.name for field in fields(self)))


@dataclass(frozen=True, repr=False)
class Normal(_LocationScale):
    """Normal with mean `mu` and standard deviation `sigma`.

    Examples
    --------
    >>> Normal(1000001500, 500)
    Normal(mu=1000001500, sigma=500)
    """

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.norm, method)(x, self.mu, self.sigma)


@dataclass(frozen=True, repr=False)
class Cauchy(_LocationScale):
    """Cauchy with median `mu` and quartiles `sigma` either side.

    Examples
    --------
    >>> print(Cauchy(0, 2).cdf(2))
    0.75
    """

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.cauchy, method)(x, self.mu, self.sigma)


@dataclass(frozen=True, repr=False)
class LogNormal(_LocationScale):
    """A positive value whose logarithm is Normal(`mu`, `sigma`).

    Examples
    --------
    >>> print(LogNormal(0, 2).quantile(0.5))
    1.0
    """

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.lognorm, method)(x, self.sigma, scale=np.exp(self.mu))


@dataclass(frozen=True, repr=False)
class HalfNormal(_PositiveFields):
    """The absolute value of Normal(0, `sigma`).

    Examples
    --------
    >>> print(HalfNormal(1).quantile(0.95).round(2))
    1.96
    """

    sigma: float

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.halfnorm, method)(x, scale=self.sigma)


@dataclass(frozen=True, repr=False)
class HalfCauchy(_PositiveFields):
    """The absolute value of Cauchy(0, `sigma`).

    Examples
    --------
    >>> print(HalfCauchy(5).cdf(5))
    0.5
    """

    sigma: float

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.halfcauchy, method)(x, scale=self.sigma)


@dataclass(frozen=True, repr=False)
class Gamma(_PositiveFields):
    """Gamma with mean `shape` / `rate`.

    Examples
    --------
    >>> print(Gamma(2, 0.5).quantile(0.5).round(2))
    3.36
    """

    shape: float
    rate: float

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.gamma, method)(x, self.shape, scale=1 / self.rate)


@dataclass(frozen=True, repr=False)
class InverseGamma(_PositiveFields):
    """The reciprocal of Gamma(`shape`, rate = `scale`).

    Examples
    --------
    >>> print(InverseGamma(2, 0.5).quantile(0.5).round(3))
    0.298
    """

    shape: float
    scale: float

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.invgamma, method)(x, self.shape, scale=self.scale)


@dataclass(frozen=True, repr=False)
class Beta(_PositiveFields):
    """Beta on (0, 1), with mean `a` / (`a` + `b`).

    Examples
    --------
    >>> print(Beta(2, 1).cdf(0.5))
    0.25
    """

    a: float
    b: float

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.beta, method)(x, self.a, self.b)


@dataclass(frozen=True, repr=False)
class BetaPrime(_PositiveFields):
    """The inverted beta: the odds p / (1 - p) of p ~ Beta(`a`, `b`).

    Examples
    --------
    >>> print(BetaPrime(2, 1).cdf(1))
    0.25
    """

    a: float
    b: float

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        if method == "isf":  # SciPy's goes through 1 - q, which loses a far tail
            with np.errstate(divide="ignore"):
                return 1 / scipy.stats.betaprime.ppf(x, self.b, self.a)
        return getattr(scipy.stats.betaprime, method)(x, self.a, self.b)


@dataclass(frozen=True, repr=False)
class Uniform(Prior):
    """Flat between `low` and `high`.

    Examples
    --------
    >>> print(Uniform(2, 6).cdf(3))
    0.25
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        self._check_real("low", "high")
        if self.low >= self.high:
            raise ValueError(f"Uniform's low ({self.low}) must be below its high ({self.high}).")

    def _spread(self, name: str) -> float:
        return self.high - self.low

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        return getattr(scipy.stats.uniform, method)(x, self.low, self.high - self.low)
