"""Kernels for counts, and the point mass."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.scalar.continuous import Extras, Values
from pymix_stan.kernels.scalar.kernel import (
    POSITIVE,
    PROBABILITY,
    REAL,
    Law,
    Parameter,
    ScalarKernel,
)
from pymix_stan.kernels.scalar.spread import Spread
from pymix_stan.priors import Prior

_SMALLEST_START = 1e-9


class _Counts(ScalarKernel):
    discrete: ClassVar = True
    needs: ClassVar = "whole numbers from 0 (non-negative integers)"

    def supports(self, rows: Rows) -> np.ndarray:
        whole = rows.is_interval | (rows.points == np.floor(rows.points))
        return whole & (rows.points >= 0) & (rows.points < np.inf)

    def support(self, rows: Rows) -> tuple[Any, Any]:
        return 0.0, rows.extras["size"] if self.takes == "trials" else math.inf

    def values(self, rows: Rows) -> np.ndarray:
        size = rows.extras.get("size", 1.0)
        return rows.points / np.where(size > 0, size, 1.0)


def _mean_prior(spread: Spread) -> Prior:
    """Worth half an event, and flat on the square root of the mean over the data's range."""
    return priors.Gamma(0.5, 1 / (spread.high or 1.0))


@dataclass(frozen=True, repr=False)
class Poisson(_Counts):
    """y ~ Poisson(rate * exposure). The exposure, an argument of `fit`, is 1 by default.

    Examples
    --------
    >>> Poisson(rate=priors.Gamma(2, 0.5))
    Poisson(rate=Gamma(shape=2, rate=0.5))
    """

    rate: Parameter = None

    domains: ClassVar = {"rate": POSITIVE}
    takes: ClassVar = "exposure"
    conjugate_priors: ClassVar = {"rate": (priors.Gamma,)}

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        return {"rate": _mean_prior(spread)}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        return scipy.stats.poisson, {"mu": parameters[0] * extras.get("size", 1.0)}

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        (rate,) = parameters
        exposure = rows.extras.get("size", 1.0)
        base = rows.y * np.log(exposure) - scipy.special.gammaln(rows.y + 1)
        return rows.y * np.log(rate) - rate * exposure + base

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        return (np.maximum(mean, _SMALLEST_START * mean.max()),)


@dataclass(frozen=True, repr=False)
class NegativeBinomial(_Counts):
    """Counts with mean mu and variance mu + mu^2 / phi.

    Examples
    --------
    >>> NegativeBinomial(shared="phi")
    NegativeBinomial(shared=['phi'])
    """

    mu: Parameter = None
    phi: Parameter = None

    domains: ClassVar = {"mu": POSITIVE, "phi": POSITIVE}

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        return {"mu": _mean_prior(spread), "phi": priors.LogNormal(math.log(5), 1.5)}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        mu, phi = parameters
        return scipy.stats.nbinom, {"n": phi, "p": phi / (phi + mu)}

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        mean = np.maximum(mean, _SMALLEST_START * mean.max())
        return mean, mean**2 / np.maximum(variance - mean, mean**2 / 100)


@dataclass(frozen=True, repr=False)
class Binomial(_Counts):
    """y ~ Binomial(trials, p). The trials are an argument of `fit`.

    K components need at least 2K - 1 trials to be told apart.

    Examples
    --------
    >>> Binomial(p=priors.Beta(2, 2))
    Binomial(p=Beta(a=2, b=2))
    """

    p: Parameter = None

    domains: ClassVar = {"p": PROBABILITY}
    takes: ClassVar = "trials"
    conjugate_priors: ClassVar = {"p": (priors.Beta,)}
    needs: ClassVar = "whole numbers of successes from 0 up to the trials"

    def default_priors(self, spread: Spread) -> dict[str, Prior]:
        return {"p": priors.Beta(1, 1)}

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        return scipy.stats.binom, {"n": extras["size"].astype(np.int64), "p": parameters[0]}

    def log_density(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        (p,) = parameters
        misses = rows.extras["size"] - rows.y
        ways = -np.log1p(rows.extras["size"]) - scipy.special.betaln(rows.y + 1, misses + 1)
        return rows.y * np.log(p) + misses * np.log1p(-p) + ways

    def supports(self, rows: Rows) -> np.ndarray:
        return super().supports(rows) & (rows.points <= rows.extras["size"])

    def from_moments(self, mean: np.ndarray, variance: np.ndarray) -> Values:
        return (np.clip(mean, _SMALLEST_START, 1 - _SMALLEST_START),)


@dataclass(frozen=True, repr=False)
class PointMass(ScalarKernel):
    """Always `value`, as for zero inflation. Continuous components never give that value.

    Examples
    --------
    >>> PointMass(0)
    PointMass(value=0)
    """

    value: float = 0.0

    domains: ClassVar = {"value": REAL}
    discrete: ClassVar = True
    needs: ClassVar = "its one value"

    def __post_init__(self) -> None:
        if isinstance(self.value, float) and math.isinf(self.value):
            raise ValueError(
                "PointMass's value must be a finite number. For a share that never fails, put it "
                "beyond every time seen."
            )
        self._check_real("value")
        super().__post_init__()

    def law(self, extras: Extras, *parameters: np.ndarray) -> Law:
        return scipy.stats.randint, {"low": 0, "high": 1, "loc": parameters[0]}

    def supports(self, rows: Rows) -> np.ndarray:
        return rows.points == self.value

    def support(self, rows: Rows) -> tuple[Any, Any]:
        return self.value, self.value

    def log_interval(self, rows: Rows, *parameters: np.ndarray) -> np.ndarray:
        return np.log(
            (rows.y <= parameters[0]) & (parameters[0] <= rows.extras["upper"]), dtype=float
        )

    def simulate(
        self, rng: np.random.Generator, extras: Extras, *parameters: np.ndarray
    ) -> np.ndarray:
        return parameters[0]
