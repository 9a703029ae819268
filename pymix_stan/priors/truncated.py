"""Any prior, restricted to a range."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # its submodules load on first use, which keeps this import quick
from numpy.typing import ArrayLike

from pymix_stan.priors.continuous import Prior
from pymix_stan.priors.precision import HierarchicalPrecision
from pymix_stan.priors.specification import real


@dataclass(frozen=True, repr=False)
class Truncated(Prior):
    """`prior` restricted to lie between `low` and `high`, and renormalised.

    A `HierarchicalPrecision` takes `low` only, and is truncated given b, so that b keeps its prior.

    Examples
    --------
    >>> from pymix_stan.priors import Normal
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


def untruncated(prior: Prior | None) -> Prior | None:
    """The distribution inside any number of `Truncated`."""
    return untruncated(prior.prior) if isinstance(prior, Truncated) else prior
