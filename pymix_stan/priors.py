"""Priors on parameters and on the number of components, as immutable, checked values."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np
import scipy  # its submodules load on first use, which keeps this import quick
from numpy.typing import ArrayLike

__all__ = [
    "Beta",
    "BetaPrime",
    "Categorical",
    "Cauchy",
    "CountPrior",
    "DiscreteUniform",
    "FittedValues",
    "Gamma",
    "Geometric",
    "HalfCauchy",
    "HalfNormal",
    "HierarchicalPrecision",
    "HierarchicalWishart",
    "InverseGamma",
    "InverseWishart",
    "LogNormal",
    "Normal",
    "Poisson",
    "Precision",
    "Prior",
    "Truncated",
    "Uniform",
    "Variance",
    "richardson_green",
]

NEGLIGIBLE_TAIL = 1e-6
MOST_COMPONENTS = 10_000


def show(value: Any, spread: float = math.inf) -> str:
    """Write a value to four significant figures, or as many as resolve `spread` that finely."""
    if isinstance(value, tuple):
        return "[" + ", ".join(show(item, spread) for item in value) + "]"
    if not isinstance(value, float):
        return repr(value)
    extra = round(math.log10(abs(value) / spread)) if 0 < spread < abs(value) < math.inf else 0
    rounded = float(f"{value:.{min(4 + extra, 17)}g}")
    return repr(rounded).removesuffix(".0")


@dataclass(frozen=True, repr=False)
class Specification:
    """A frozen value that checks its fields and prints as the call that makes it."""

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arguments = (
            f"{name}={show(value, self._spread(name))}"
            for name, value in values.items()
            if value is not None and not (isinstance(value, float) and math.isinf(value))
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _spread(self, name: str) -> float:
        """The smallest difference in a field that its printed form must not hide."""
        return math.inf

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _label(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

    def _check_positive(self, *names: str) -> None:
        for name in names:
            self._set(name, positive(getattr(self, name), self._label(name)))

    def _check_real(self, *names: str) -> None:
        for name in names:
            self._set(name, real(getattr(self, name), self._label(name)))

    def _check_whole(self, *names: str) -> None:
        for name in names:
            self._set(name, whole(getattr(self, name), self._label(name)))


def real(value: Any, name: str, *, infinite: bool = False) -> float:
    """Return one number as a plain float, or say what is wrong with it."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if math.isnan(value) or (math.isinf(value) and not infinite):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    return float(value)


def positive(value: Any, name: str) -> float:
    """Return one finite number above zero."""
    number = real(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be positive, not {show(number)}.")
    return number


def whole(value: Any, name: str) -> int:
    """Return one whole number of at least 1."""
    number = real(value, name)
    if number < 1 or not number.is_integer():
        raise ValueError(f"{name} must be a whole number of at least 1, not {value}.")
    return int(number)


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


class _GammaPrecision(Prior):
    """A distribution of sigma under which 1 / sigma^2 ~ Gamma(shape, rate)."""

    @property
    @abstractmethod
    def shape(self) -> float:
        """The shape of the precision's gamma distribution."""

    @property
    @abstractmethod
    def rate(self) -> float:
        """The rate of the precision's gamma distribution."""

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        if method == "logpdf":
            x = np.where(np.equal(x, 0), -1.0, x)  # SciPy gives NaN at zero
        with np.errstate(divide="ignore", over="ignore"):
            function = getattr(scipy.stats.gengamma, method)
            return function(x, self.shape, -2, scale=np.sqrt(self.rate))


@dataclass(frozen=True, repr=False)
class Precision(_GammaPrecision):
    """The prior on a standard deviation under which 1 / sigma^2 has the gamma `prior`.

    Examples
    --------
    >>> print(Precision(Gamma(2, 8)).quantile(0.5).round(2))  # of sigma
    2.18
    """

    prior: Gamma

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Gamma):
            raise TypeError(
                f"Precision takes a Gamma, not {self.prior!r}. State any other prior on sigma."
            )

    @property
    def shape(self) -> float:
        return self.prior.shape

    @property
    def rate(self) -> float:
        return self.prior.rate


@dataclass(frozen=True, repr=False)
class Variance(_GammaPrecision):
    """The prior on a standard deviation under which sigma^2 has the inverse-gamma `prior`.

    Examples
    --------
    >>> print(Variance(InverseGamma(2, 8)).quantile(0.5).round(2))  # of sigma
    2.18
    """

    prior: InverseGamma

    def __post_init__(self) -> None:
        if not isinstance(self.prior, InverseGamma):
            raise TypeError(
                f"Variance takes an InverseGamma, not {self.prior!r}. "
                "State any other prior on sigma."
            )

    @property
    def shape(self) -> float:
        return self.prior.shape

    @property
    def rate(self) -> float:
        return self.prior.scale


@dataclass(frozen=True, repr=False)
class HierarchicalPrecision(Prior):
    """Richardson and Green's prior on the components' standard deviations.

    1 / sigma_k^2 ~ Gamma(`shape`, b), with one b ~ `rate` for all components. The methods describe
    one sigma with b integrated out; `given` fixes b. `rate` depends on the units of the data and
    must be stated; `richardson_green` gives the paper's.

    Examples
    --------
    >>> HierarchicalPrecision(2, Gamma(0.2, 0.016)).given(3)
    Precision(prior=Gamma(shape=2, rate=3))
    """

    shape: float = 2.0
    rate: Gamma = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self._check_positive("shape")
        if not isinstance(self.rate, Gamma):
            raise TypeError(
                f"HierarchicalPrecision's rate must be a Gamma, not {self.rate!r}. Scale one to "
                "the data with richardson_green(y), or fix it with Precision(Gamma(shape, rate))."
            )

    def given(self, b: ArrayLike) -> Precision:
        """The prior given b. An array of b broadcasts in the methods, but is not hashable."""
        if np.ndim(b) == 0:
            return Precision(Gamma(self.shape, real(b, "b")))
        gamma = Gamma(self.shape, 1.0)
        gamma._set("rate", np.maximum(b, np.finfo(float).tiny))  # draws of b can underflow
        return Precision(gamma)

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        scale = self.rate.rate
        scaled_variance = BetaPrime(self.rate.shape, self.shape)
        if method in ("ppf", "isf"):
            return np.sqrt(scaled_variance._evaluate(method, x) / scale)
        sigma = np.asarray(x, dtype=float)
        value = scaled_variance._evaluate(method, scale * sigma * np.abs(sigma))
        if method == "logpdf":
            return value + np.log(2 * scale * np.where((sigma > 0) & (sigma < np.inf), sigma, 1))
        return value


@dataclass(frozen=True, repr=False)
class Truncated(Prior):
    """`prior` restricted to lie between `low` and `high`, and renormalised.

    A `HierarchicalPrecision` takes `low` only, and is truncated given b, so that b keeps its prior.

    Examples
    --------
    >>> Truncated(Normal(1, 2), low=0).support
    (0.0, inf)
    """

    prior: Prior
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise TypeError(f"Truncated takes a prior such as Normal(0, 1), not {self.prior!r}.")
        for name in ("low", "high"):
            self._set(name, real(getattr(self, name), self._label(name), infinite=True))
        if isinstance(inner := self.prior, Truncated):
            self._set("prior", inner.prior)
            self._set("low", max(self.low, inner.low))
            self._set("high", min(self.high, inner.high))
        if self.low >= self.high:
            raise ValueError(f"Truncated's low ({self.low}) must be below its high ({self.high}).")
        if isinstance(self.prior, HierarchicalPrecision) and self.high < math.inf:
            raise ValueError("A HierarchicalPrecision can only be truncated below; leave out high.")
        _, start, end = self._ends()
        if not np.all(start != end):
            raise ValueError(
                f"{self.prior!r} has no probability between {self.low} and {self.high}. "
                "Move the limits or widen the prior."
            )

    def _spread(self, name: str) -> float:
        return min(self.high - self.low, self.prior._spread(name))

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.prior.support
        return max(low, self.low), min(high, self.high)

    def given(self, b: ArrayLike) -> Truncated:
        """The truncated `Precision` that a truncated `HierarchicalPrecision` is, given b."""
        if not isinstance(self.prior, HierarchicalPrecision):
            raise TypeError(f"Only a HierarchicalPrecision has a b to be given, not {self.prior}.")
        # Below this b the probability above the floor underflows, and the shape no longer changes.
        smallest = self.support[0] ** 2 * scipy.special.gammaincinv(self.prior.shape, 1e-200)
        conditional = copy.copy(self)
        conditional._set("prior", self.prior.given(np.maximum(b, smallest)))
        return conditional

    def sample(
        self, rng: np.random.Generator, size: int | tuple[int, ...] | None = None
    ) -> np.ndarray:
        if isinstance(self.prior, HierarchicalPrecision):
            return self.given(self.prior.rate.sample(rng, size)).sample(rng, size)
        return super().sample(rng, size)

    def _ends(self) -> tuple[str, np.ndarray, np.ndarray]:
        """The tail function that keeps its precision here, and its values at the two limits."""
        tail = "sf" if self.high == math.inf or np.all(self.prior.cdf(self.low) > 0.5) else "cdf"
        start, end = (self.prior._evaluate(tail, limit) for limit in (self.low, self.high))
        return tail, start, end

    def _evaluate(self, method: str, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        if isinstance(self.prior, HierarchicalPrecision):
            return self._average_over_rate(self.prior, method, x)
        tail, start, end = self._ends()
        if method == "logpdf":
            inside = self.prior.log_density(x) - np.log(np.abs(end - start))
            return np.where((x < self.low) | (x > self.high), -np.inf, inside)[()]
        if method == "cdf":
            reached = self.prior._evaluate(tail, np.clip(x, self.low, self.high))
            return np.abs((reached - start) / (end - start))
        reached = np.where((x < 0) | (x > 1), np.nan, start * (1 - x) + end * x)
        value = self.prior._evaluate("isf" if tail == "sf" else "ppf", reached)
        return np.clip(value, *self.support)

    def _average_over_rate(self, prior: HierarchicalPrecision, method: str, x: Any) -> np.ndarray:
        """Integrate b out, by the trapezoid rule on the logit of its distribution function."""
        if self.low <= 0:
            return prior._evaluate(method, x)
        level = scipy.special.expit(np.linspace(-30, 30, 601))
        weight = level * (1 - level) / np.sum(level * (1 - level))
        conditional = self.given(prior.rate.quantile(level))
        if method == "logpdf":
            log_density = conditional.log_density(x[..., None])
            return scipy.special.logsumexp(log_density, b=weight, axis=-1)
        if method == "cdf":
            return conditional.cdf(x[..., None]) @ weight

        def invert(q: float) -> float:
            high = conditional.quantile(q)[-1]
            if not 0 < q < 1:
                return self.low if q == 0 else high
            return scipy.optimize.brentq(
                lambda sigma: conditional.cdf(sigma) @ weight - q,
                self.low,
                2 * high,
                xtol=1e-12 * self.low,
            )

        return np.reshape([invert(q) for q in x.flat], x.shape)[()]


@dataclass(frozen=True, repr=False)
class InverseWishart(Specification):
    """A covariance ~ inverse Wishart(`df`, diag(`scale`)); `scale` is one number or one per column.

    Under a diagonal covariance each variance is InverseGamma(df / 2, scale / 2).

    Examples
    --------
    >>> InverseWishart(5, [1, 100])
    InverseWishart(df=5, scale=[1, 100])
    """

    df: float
    scale: Any

    def __post_init__(self) -> None:
        self._check_positive("df")
        each = tuple(positive(x, self._label("scale")) for x in np.atleast_1d(self.scale).tolist())
        self._set("scale", each)


@dataclass(frozen=True, repr=False)
class HierarchicalWishart(Specification):
    """`HierarchicalPrecision` for a covariance: InverseWishart(`df`, 2 b), with b[j] ~ `rate`[j].

    `steps` are those in which the columns were recorded, 0 for one that is not rounded. A row
    then counts as spread evenly over its cell, so that no component can collapse onto ties.

    Examples
    --------
    >>> HierarchicalWishart(5, [Gamma(0.2, 1), Gamma(0.2, 3)]).steps
    (0.0, 0.0)
    """

    df: float
    rate: Any
    steps: Any = None

    def __post_init__(self) -> None:
        self._check_positive("df")
        self._set("rate", tuple(self.rate))
        if not all(isinstance(rate, Gamma) for rate in self.rate):
            raise TypeError("HierarchicalWishart's rate must hold a Gamma for each column.")
        steps = np.broadcast_to(self.steps or 0.0, len(self.rate)).tolist()
        self._set("steps", tuple(real(step, self._label("steps")) for step in steps))


@dataclass(frozen=True, repr=False)
class FittedValues(Specification):
    """A normal prior on regression coefficients, stated through the line that they give.

    The linear predictor is centred on `mu`, and each term adds a root mean square of `sigma` over
    the training rows. No choice of units, origin or contrasts for the covariates changes it.

    Examples
    --------
    >>> FittedValues(0, 2.5)
    FittedValues(mu=0, sigma=2.5)
    """

    mu: float
    sigma: float

    def __post_init__(self) -> None:
        self._check_real("mu")
        self._check_positive("sigma")


def untruncated(prior: Prior | None) -> Prior | None:
    """The distribution inside any number of `Truncated`."""
    return untruncated(prior.prior) if isinstance(prior, Truncated) else prior


def richardson_green(y: ArrayLike) -> dict[str, Prior]:
    """The priors of Richardson and Green (1997) for a normal kernel, scaled to the range R of `y`.

    mu ~ Normal(midrange, R); 1 / sigma^2 ~ Gamma(2, b); b ~ Gamma(0.2, 10 / R^2).

    Examples
    --------
    >>> chosen = richardson_green([10, 14, 30])  # for mx.Normal(**chosen)
    >>> chosen["mu"], chosen["sigma"].rate
    (Normal(mu=20, sigma=20), Gamma(shape=0.2, rate=0.025))
    """
    values = np.asarray(y, dtype=float)
    if values.size < 2 or not np.isfinite(values).all() or np.ptp(values) == 0:
        raise ValueError("y must hold finite numbers only, at least two of them different.")
    if values.size != len(values):
        raise ValueError(f"y must be one column, not of shape {values.shape}.")
    width = np.ptp(values)
    return {
        "mu": Normal(values.min() + width / 2, width),
        "sigma": HierarchicalPrecision(2, Gamma(0.2, 10 / width**2)),
    }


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
