"""Priors on a standard deviation, stated on the precision or variance as papers do."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use, which keeps this import quick
from numpy.typing import ArrayLike

from pymix_stan.priors.continuous import BetaPrime, Gamma, InverseGamma, Normal, Prior
from pymix_stan.priors.specification import real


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
            x = np.where(np.asarray(x) == 0, -1.0, x)  # SciPy gives NaN at zero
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
