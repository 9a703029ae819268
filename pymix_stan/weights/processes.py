"""Weight priors with infinitely many components."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymix_stan.priors import Gamma, Prior, real
from pymix_stan.weights import elicit, occupancy
from pymix_stan.weights.base import BesideFixed, UnboundedWeights, WeightPrior


class _Process(UnboundedWeights, is_base=True):
    alpha: float | Prior

    has_crp_parts = True

    @property
    def concentration(self) -> float | Prior:
        return self.alpha

    def beside(self, n_fixed: int) -> WeightPrior:
        return BesideFixed(n_fixed, self)


@dataclass(frozen=True, repr=False)
class DirichletProcess(_Process):
    """Sticks V_k ~ Beta(1, alpha). The number of clusters grows like alpha log(n).

    Parameters
    ----------
    alpha : float or Prior
        The concentration.
    truncation : int, optional
        The number of components held. By default the fit chooses it.

    Examples
    --------
    >>> DirichletProcess(alpha=1).prior_clusters(82).head(3).round(4).to_dict()
    {1: 0.0122, 2: 0.0607, 3: 0.1411}
    """

    alpha: float | Prior = Gamma(4, 4)  # noqa: RUF009 (frozen)
    truncation: int | None = None

    is_dirichlet_process = True

    def __post_init__(self) -> None:
        self._check_concentration(self.alpha)
        self._check_truncation()

    @classmethod
    def expecting(cls, clusters: float, n: int, sd: float | None = None) -> DirichletProcess:
        """The process under which `n` rows form `clusters` clusters on average.

        Parameters
        ----------
        clusters : float
            The prior mean of the number of clusters.
        n : int
            The number of rows.
        sd : float, optional
            Its prior standard deviation, met by a gamma prior on alpha. Without it alpha is fixed.

        Examples
        --------
        >>> DirichletProcess.expecting(4.99, n=82)
        DirichletProcess(alpha=1)
        """
        clusters, n = elicit.checked_target(clusters, n)
        if sd is None:
            return cls(elicit.concentration(clusters, n, discount=0.0))
        return cls(elicit.gamma_prior(clusters, n, sd))

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        return 1, 0, 0, 1

    def _occupancy(self, n: int, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
        if self.truncation is not None:
            return super()._occupancy(n, alpha, mass)
        return occupancy.of_dirichlet_process(n, alpha, mass)


@dataclass(frozen=True, repr=False)
class PitmanYor(_Process):
    """Sticks V_k ~ Beta(1 - discount, alpha + k discount). Clusters grow like n^discount.

    Parameters
    ----------
    discount : float
        At least 0 and below 1. Zero gives the Dirichlet process.
    alpha : float or Prior
        A number above ``-discount``, or a prior on the positive numbers.
    truncation : int, optional
        The number of components held. By default the fit chooses it.

    Examples
    --------
    >>> p = PitmanYor(0.25, alpha=1).prior_clusters(82)
    >>> print(round(p @ p.index, 3))
    9.305
    """

    discount: float
    alpha: float | Prior = 1.0
    truncation: int | None = None

    def __post_init__(self) -> None:
        self._check_real("discount")
        if not 0 <= self.discount < 1:
            raise ValueError(
                f"PitmanYor's discount must be at least 0 and below 1, not {self.discount}."
            )
        if isinstance(self.alpha, Prior):
            self._check_concentration(self.alpha)
        elif real(self.alpha, self._label("alpha")) <= -self.discount:
            raise ValueError(
                f"PitmanYor's alpha must be above minus the discount of {self.discount}, "
                f"not {self.alpha}."
            )
        else:
            self._check_real("alpha")
        self._check_truncation()

    @classmethod
    def expecting(
        cls, clusters: float, n: int, *, discount: float | None = None, sd: float | None = None
    ) -> PitmanYor:
        """The process under which `n` rows form `clusters` clusters on average.

        Parameters
        ----------
        clusters : float
            The prior mean of the number of clusters.
        n : int
            The number of rows.
        discount, sd : float
            Give one: the discount, or the prior standard deviation of the number of clusters.

        Examples
        --------
        >>> PitmanYor.expecting(9.305, n=82, discount=0.25)
        PitmanYor(discount=0.25, alpha=1)
        """
        clusters, n = elicit.checked_target(clusters, n)
        if discount is None and sd is not None:
            discount = elicit.discount(clusters, n, sd)
        elif discount is None or sd is not None:
            raise TypeError("PitmanYor.expecting needs exactly one of discount and sd.")
        discount = cls(discount).discount
        return cls(discount, elicit.concentration(clusters, n, discount))

    def _spread(self, name: str) -> float:
        # Rounding must not carry a value on to the edge of its range.
        if name == "alpha" and not isinstance(self.alpha, Prior):
            return self.alpha + self.discount
        return 1 - self.discount

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        return 1 - self.discount, 0, stick * self.discount, 1

    def _occupancy(self, n: int, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
        if self.truncation is not None:
            return super()._occupancy(n, alpha, mass)
        return occupancy.of_pitman_yor(n, self.discount, alpha, mass)
