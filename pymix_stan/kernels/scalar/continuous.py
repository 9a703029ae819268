"""Kernels for continuous values. Each parameter is a prior, a number or left to its default."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.scalar.kernel import POSITIVE, REAL, Law, Parameter, ScalarKernel
from pymix_stan.kernels.scalar.spread import Spread
from pymix_stan.priors import Prior

Extras = dict[str, np.ndarray]
Values = tuple[np.ndarray, ...]

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_GUMBEL_SD = math.pi / math.sqrt(6)
_STARTING_NU = 4.0
_NORMAL_CONJUGATE: dict[str, tuple[type, ...]] = {
    "mu": (priors.Normal,),
    "sigma": (priors.Precision, priors.Variance, priors.HierarchicalPrecision),
}


def _shape_prior(
    spread: Spread, usual: float, sd: float, scale: float, power: int
) -> priors.LogNormal:
    """A lognormal on a shape that is about (`scale` / a component's sd)^`power`.

    It moves up for narrow data, and widens to reach their narrowest part.
    """
    centre = max(math.log(usual), power * math.log(scale / spread.sd))
    narrowest = power * math.log(scale / (4 * spread.detail))
    return priors.LogNormal(centre, max(sd, (narrowest - centre) / 2))


def _capped(prior: Prior, spread: Spread, scale: float, power: int) -> Prior:
    """The prior on such a shape, without the values that no cell can tell apart."""
    if not spread.least_sd:
        return prior
    return priors.Truncated(prior, high=(scale / spread.least_sd) ** power)


def _rate_prior(spread: Spread, log_shape: float, widening: float) -> Prior:
    """A lognormal that reaches shape / y for every y; `spread` is that of log y."""
    return priors.LogNormal(log_shape - spread.middle, math.hypot(spread.width / 2, widening))


@dataclass(frozen=True, repr=False)
class _LocationScale(ScalarKernel):
    mu: Parameter = None
    sigma: Parameter = None

    domains: ClassVar = {"mu": REAL, "sigma": POSITIVE}

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        sigma: Prior = priors.HierarchicalPrecision(0.6, priors.Gamma(0.2, 30 / spread.width**2))
        if spread.has_atoms:
            # A spike on an atom would drag a learned width down, and every component with it.
            sigma = priors.Precision(priors.Gamma(0.6, 0.6 * spread.detail**2))
        if spread.least_sd:
            sigma = priors.Truncated(sigma, low=spread.least_sd)
        return {"mu": priors.Normal(spread.mean, spread.reach), "sigma": sigma}

    def supports(self, rows: Rows) -> np.ndarray:
        return np.isfinite(rows.points)

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        return mean, np.sqrt(variance)

    def pool(self, shares: np.ndarray, *parameters: np.ndarray) -> Values:
        mu, sigma, *others = super().pool(shares, *parameters)
        between = np.sum(shares * (parameters[0] - mu[..., None]) ** 2, axis=-1)
        return mu, np.sqrt(sigma**2 + between) if self.widens() else sigma, *others

    def widens(self) -> bool:
        return "sigma" in self.learned and "sigma" not in self.shared


def _normal_log_density(x: np.ndarray, mu: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """SciPy's, in place: this is where most of the time after sampling goes."""
    result = x - mu
    result *= math.sqrt(0.5) / sigma
    result *= result
    return np.subtract(-np.log(sigma) - _LOG_ROOT_TWO_PI, result, out=result)


@dataclass(frozen=True, repr=False)
class Normal(_LocationScale):
    """y ~ Normal(mu, sigma). With ``fit(y, se=...)``, y ~ Normal(mu, sqrt(sigma^2 + se^2)).

    Examples
    --------
    >>> Normal(mu=priors.Normal(0, 2), shared="sigma")
    Normal(mu=Normal(mu=0, sigma=2), shared=['sigma'])
    """

    takes: ClassVar = "se"
    conjugate_priors: ClassVar = _NORMAL_CONJUGATE

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        mu, sigma = parameters
        scale = np.hypot(sigma, extras["se"]) if "se" in extras else sigma
        return scipy.stats.norm, {"loc": mu, "scale": scale}

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        return _normal_log_density(rows.y, *self.law(rows.extras, *parameters)[1].values())


@dataclass(frozen=True, repr=False)
class StudentT(_LocationScale):
    """(y - mu) / sigma ~ Student-t with `nu` degrees of freedom.

    Examples
    --------
    >>> StudentT(nu=4)
    StudentT(nu=4)
    """

    nu: Parameter = None

    domains: ClassVar = {"mu": REAL, "sigma": POSITIVE, "nu": POSITIVE}

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        nu = priors.Truncated(priors.Gamma(2, 0.1), low=1)
        return {**super().default_priors(spread), "nu": nu}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        mu, sigma, nu = parameters
        return scipy.stats.t, {"df": nu, "loc": mu, "scale": sigma}

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        # SciPy's works out the gamma functions again for every row.
        mu, sigma, nu = parameters
        peak = scipy.stats.t.logpdf(0, nu) - np.log(sigma)
        return peak - (nu + 1) / 2 * np.log1p(((rows.y - mu) / sigma) ** 2 / nu)

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        return mean, np.sqrt(variance), np.full_like(mean, _STARTING_NU)

    def influence(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray | float:
        if not parameters:
            return 1.0
        mu, sigma, nu = parameters
        return (nu + 1) / (nu + ((rows.points - mu) / sigma) ** 2)


class _Positive(ScalarKernel):
    axis: ClassVar = "log"
    needs: ClassVar = "positive values"

    def supports(self, rows: Rows) -> np.ndarray:
        return (rows.points > 0) & (rows.points < np.inf)


@dataclass(frozen=True, repr=False)
class LogNormal(_Positive, _LocationScale):
    """log y ~ Normal(mu, sigma).

    Examples
    --------
    >>> LogNormal(sigma=0.5)
    LogNormal(sigma=0.5)
    """

    conjugate_priors: ClassVar = _NORMAL_CONJUGATE

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        mu, sigma = parameters
        return scipy.stats.lognorm, {"s": sigma, "scale": np.exp(np.clip(mu, -700, 700))}

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        log_y = np.log(rows.y)
        return _normal_log_density(log_y, *parameters) - log_y

    def values(self, rows: Rows) -> np.ndarray:
        return np.log(rows.points)


@dataclass(frozen=True, repr=False)
class Gamma(_Positive):
    """y ~ Gamma(shape, rate), with mean shape / rate.

    Examples
    --------
    >>> Gamma(shared="shape")
    Gamma(shared=['shape'])
    """

    shape: Parameter = None
    rate: Parameter = None

    domains: ClassVar = {"shape": POSITIVE, "rate": POSITIVE}

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        shape = _shape_prior(spread, 5, 2, 1, 2)
        typical = math.log(self.shape) if isinstance(self.shape, float) else shape.mu
        rate = _rate_prior(spread, typical, 1.25 * shape.sigma)
        return {"shape": _capped(shape, spread, 1, 2), "rate": rate}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        shape, rate = parameters
        return scipy.stats.gamma, {"a": shape, "scale": 1 / rate}

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        shape, rate = parameters
        constant = shape * np.log(rate) - scipy.special.gammaln(shape)
        return (shape - 1) * np.log(rows.y) - rate * rows.y + constant

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        shape = self.shape if isinstance(self.shape, float) else mean**2 / variance
        return shape + 0 * mean, shape / mean

    def location(self, *parameters: np.ndarray) -> np.ndarray:
        return parameters[0] / parameters[1]

    def pool(self, shares: np.ndarray, *parameters: np.ndarray) -> Values:
        shape, rate = super().pool(shares, *parameters)
        if "rate" in self.learned and "rate" not in self.shared:
            rate = shape / np.sum(shares * self.location(*parameters), axis=-1)
        return shape, rate


@dataclass(frozen=True, repr=False)
class Weibull(_Positive):
    """P(Y > y) = exp(-(y / scale)^shape).

    Examples
    --------
    >>> Weibull(shape=2)
    Weibull(shape=2)
    """

    shape: Parameter = None
    scale: Parameter = None

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        shape = _capped(_shape_prior(spread, 2, 1.2, _GUMBEL_SD, 1), spread, _GUMBEL_SD, 1)
        scale = priors.LogNormal(spread.middle, math.hypot(spread.width / 2, 1))
        return {"shape": shape, "scale": scale}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        shape, scale = parameters
        return scipy.stats.weibull_min, {"c": shape, "scale": scale}

    def values(self, rows: Rows) -> np.ndarray:
        return np.log(rows.points)

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        shape = self.shape if isinstance(self.shape, float) else _GUMBEL_SD / np.sqrt(variance)
        return shape + 0 * mean, np.exp(mean + np.euler_gamma / shape)

    def location(self, *parameters: np.ndarray) -> np.ndarray:
        shape, scale = parameters
        return scale * math.log(2) ** (1 / shape)


@dataclass(frozen=True, repr=False)
class Exponential(_Positive):
    """y ~ Exponential(rate), with mean 1 / rate.

    Examples
    --------
    >>> Exponential(rate=priors.Gamma(2, 1))
    Exponential(rate=Gamma(shape=2, rate=1))
    """

    rate: Parameter = None

    domains: ClassVar = {"rate": POSITIVE}
    needs: ClassVar = "values from 0"
    conjugate_priors: ClassVar = {"rate": (priors.Gamma,)}

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        return {"rate": _rate_prior(spread, 0, 1)}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        return scipy.stats.expon, {"scale": 1 / parameters[0]}

    def supports(self, rows: Rows) -> np.ndarray:
        return rows.points >= 0

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        return (1 / np.maximum(mean, np.sqrt(variance) / 100),)

    def location(self, *parameters: np.ndarray) -> np.ndarray:
        return 1 / parameters[0]


@dataclass(frozen=True, repr=False)
class Beta(ScalarKernel):
    """y ~ Beta(a, b) on (0, 1), with mean a / (a + b).

    Examples
    --------
    >>> Beta(b=1)
    Beta(b=1)
    """

    a: Parameter = None
    b: Parameter = None

    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE}
    axis: ClassVar = "logit"
    needs: ClassVar = "values strictly between 0 and 1"

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        # On the logit scale the mean is about log(a / b) and the variance about 1 / a + 1 / b.
        def shape(mean: float, reach: float) -> Prior:
            usual, most = (math.sqrt(1 + math.exp(min(x, 200))) for x in (mean, reach))
            prior = _shape_prior(spread, 3, math.hypot(2, max(reach, 0) / 3), usual, 2)
            return _capped(prior, spread, most, 2)

        return {"a": shape(spread.mean, spread.high), "b": shape(-spread.mean, -spread.low)}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        return scipy.stats.beta, {"a": parameters[0], "b": parameters[1]}

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        a, b = parameters
        return (a - 1) * np.log(rows.y) + (b - 1) * np.log1p(-rows.y) - scipy.special.betaln(a, b)

    def supports(self, rows: Rows) -> np.ndarray:
        return (rows.points > 0) & (rows.points < 1)

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        total = np.maximum(mean * (1 - mean) / variance - 1, 0.05)
        if isinstance(self.a, float):
            total = self.a / mean
        elif isinstance(self.b, float):
            total = self.b / (1 - mean)
        return mean * total, (1 - mean) * total

    def location(self, *parameters: np.ndarray) -> np.ndarray:
        return parameters[0] / (parameters[0] + parameters[1])


@dataclass(frozen=True, repr=False)
class Uniform(ScalarKernel):
    """Flat from `low` to `high`, with nothing to learn: for outliers or null p-values.

    Examples
    --------
    >>> Uniform(0, 1)
    Uniform(low=0, high=1)
    """

    low: float = 0.0
    high: float = 1.0

    domains: ClassVar = {"low": REAL, "high": REAL}
    needs: ClassVar = "values between its ends"

    def __post_init__(self) -> None:
        self._check_real("low", "high")
        if self.low >= self.high:
            raise ValueError(f"Uniform's low ({self.low}) must be below its high ({self.high}).")
        super().__post_init__()

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        low, high = parameters
        return scipy.stats.uniform, {"loc": low, "scale": high - low}

    def supports(self, rows: Rows) -> np.ndarray:
        return (rows.points >= self.low) & (rows.points <= self.high)

    def support(self, rows: Rows) -> tuple[Any, Any]:
        return self.low, self.high
