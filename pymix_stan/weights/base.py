"""What every weight prior shares: beta sticks whose shapes are linear in one concentration."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymix_stan.observations import Observations
from pymix_stan.priors import Prior, Specification, positive, whole
from pymix_stan.weights import occupancy
from pymix_stan.weights.quadrature import concentration_nodes

REGISTRY: dict[str, type[WeightPrior]] = {}
"""Every public weight prior, by class name."""


class WeightPrior(Specification, ABC):
    """A prior on weights w_k = V_k prod_{j<k} (1 - V_j), with V_k ~ Beta(a_k, b_k).

    The last component takes what is left.

    Examples
    --------
    >>> from pymix_stan.weights import Dirichlet
    >>> Dirichlet(3).prior_clusters(2).round(3).to_dict()
    {1: 0.5, 2: 0.5}
    """

    clusters_unknown: ClassVar[bool] = False
    """Whether the number of clusters is a result, and not the number of components."""
    argument: ClassVar[str | None] = None
    """The argument of `fit` that says where each row comes from, if the weights need one."""

    def __init_subclass__(cls, is_base: bool = False) -> None:
        if not is_base:
            REGISTRY[cls.__name__] = cls

    @property
    @abstractmethod
    def size(self) -> int | None:
        """The number of components held; None leaves it to the fit."""

    @property
    @abstractmethod
    def concentration(self) -> float | Prior:
        """The scalar alpha or its prior; 1 if the sticks do not depend on one."""

    @property
    def exchangeable(self) -> bool:
        """Whether permuting the labels leaves the prior unchanged."""
        return False

    def with_defaults(self, observed: Observations) -> WeightPrior:
        """This prior with whatever was left out scaled to the data."""
        return self

    @abstractmethod
    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        """The intercept and slope of a, then of b, for sticks numbered from 1."""

    def stick_shapes(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Arrays a and b of shape (size - 1, 2), such that a_k = a[k, 0] + a[k, 1] * alpha."""
        stick = np.arange(1, self._checked_size(size))
        columns = np.column_stack(np.broadcast_arrays(*self._shapes(stick), stick)).astype(float)
        return columns[:, 0:2], columns[:, 2:4]

    def sample(
        self, rng: np.random.Generator, n_draws: int, size: int | None = None
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Draw from the prior.

        Returns
        -------
        log_weight : ndarray of shape (n_draws, size)
            Logarithms, because a small concentration gives weights that underflow.
        learned : dict
            Draws of ``alpha`` if it has a prior, and of ``n_components`` if that has one.
        """
        alpha, learned = self._sample_concentration(rng, n_draws)
        return self._sample_sticks(rng, alpha, self._checked_size(size)), learned

    def _sample_sticks(self, rng: np.random.Generator, alpha: np.ndarray, size: int) -> np.ndarray:
        """Log weights, a row for each value of alpha."""
        a, b = self._shapes_at(alpha, size)
        taken, left = sample_log_gamma(rng, a), sample_log_gamma(rng, b)
        total = np.logaddexp(taken, left)
        log_weight = np.pad(taken - total, ((0, 0), (0, 1)))
        log_weight[:, 1:] += np.cumsum(left - total, axis=1)
        return log_weight

    def prior_clusters(self, n: int) -> pd.Series:
        """The prior probability of each number of clusters among `n` rows.

        Parameters
        ----------
        n : int
            The number of rows.

        Returns
        -------
        Series
            Indexed from 1 to `n`, or to the number of components if that is smaller.
        """
        n = whole(n, "n")
        alpha, mass = concentration_nodes(self.concentration, n, self.size)
        probability = np.maximum(self._occupancy(n, alpha, mass), 0)
        index = pd.RangeIndex(1, len(probability) + 1, name="n_clusters")
        return pd.Series(probability / probability.sum(), index, name="probability")

    def _occupancy(self, n: int, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """P(1, 2, ... clusters), averaged over values of alpha with the given masses."""
        return mass @ occupancy.of_sticks(n, *self._shapes_at(alpha, self._checked_size(None)))

    def _shapes_at(self, alpha: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        a, b = self.stick_shapes(size)
        return a[:, 0] + np.outer(alpha, a[:, 1]), b[:, 0] + np.outer(alpha, b[:, 1])

    def _checked_size(self, size: int | None) -> int:
        if size is None:
            if self.size is None:
                raise ValueError(f"{self!r} has no truncation, so give a size.")
            return self.size
        if self.size not in (None, size) and not self._resizable():
            raise ValueError(f"{self!r} has {self.size} components, not {size}.")
        return whole(size, "size")

    def _resizable(self) -> bool:
        return False

    def _sample_concentration(
        self, rng: np.random.Generator, n_draws: int
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if not isinstance(self.concentration, Prior):
            return np.full(n_draws, self.concentration), {}
        # Draws from vague priors reach 0 and infinity; the weights have stopped changing by here.
        alpha = np.clip(self.concentration.sample(rng, n_draws), 1e-100, 1e100)
        return alpha, {"alpha": alpha}

    def _check_concentration(self, alpha: Any, name: str = "alpha") -> None:
        if not isinstance(alpha, Prior):
            self._set(name, positive(alpha, self._label(name)))
        elif alpha.support[0] < 0:
            raise ValueError(
                f"{self._label(name)} needs a prior on the positive numbers, such as "
                f"Gamma(2, 2) or Truncated(prior, low=0), not {alpha!r}."
            )


class UnboundedWeights(WeightPrior, is_base=True):
    """Infinitely many sticks, of which a fit holds the first `truncation`."""

    truncation: int | None

    clusters_unknown = True

    @property
    def size(self) -> int | None:
        return self.truncation

    def _resizable(self) -> bool:
        return True

    def _check_truncation(self) -> None:
        if self.truncation is not None:
            self._check_whole("truncation")


def sample_log_gamma(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    """Logarithms of Gamma(shape, 1) draws, which stay finite however small the shape."""
    return np.log(rng.gamma(shape + 1)) - rng.exponential(size=shape.shape) / shape
