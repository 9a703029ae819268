"""Weights that depend on covariates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy

from pymix_stan import design
from pymix_stan.weights.base import UnboundedWeights, WeightPrior


class CovariateWeights(WeightPrior, is_base=True):
    """Component k has a score z @ gamma[k] in each row, which `link` turns into weights.

    A priori each term of the formula adds a root mean square of `scale` to a score, whatever the
    units of the covariates. Without covariates, methods describe rows at their mean.
    """

    formula: str
    scale: float
    link: ClassVar[str]

    @property
    def concentration(self) -> float:
        return 1.0

    def sample(
        self, rng: np.random.Generator, n_draws: int, size: int | None = None
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        scores = rng.normal(0, self.scale, (n_draws, self._checked_size(size), 1))
        return log_weights(self.link, scores)[..., 0], {}

    def prior_clusters(self, n: int) -> pd.Series:
        raise ValueError(
            "Here the number of clusters depends on the covariates. Use "
            "model.sample_prior(data).n_clusters()."
        )


def log_weights(link: str, scores: np.ndarray) -> np.ndarray:
    """From scores shaped (draw, component, row)."""
    if link == "logit":
        return scipy.special.log_softmax(scores, axis=1)
    stops = scipy.special.ndtr(scores[:, :-1])
    weights = np.ones(scores.shape)
    np.cumprod(scipy.special.ndtr(-scores[:, :-1]), axis=1, out=weights[:, 1:])
    weights[:, :-1] *= stops
    return np.log(weights + 1e-300)


@dataclass(frozen=True, repr=False)
class LogitWeights(CovariateWeights):
    """Multinomial logit: weight[k] is proportional to exp(z @ gamma[k]).

    The summary's ``weight_coef`` are the log odds against component 0.

    Parameters
    ----------
    k : int
        The number of components.
    formula : str
        Such as ``"~ age + sex"``.
    scale : float
        The prior root mean square that each term adds to a component's score.

    Examples
    --------
    >>> LogitWeights(2, "~ age")
    LogitWeights(k=2, formula='~ age', scale=2)
    """

    k: int
    formula: str
    scale: float = 2.0

    link: ClassVar = "logit"

    def __post_init__(self) -> None:
        self._check_whole("k")
        self._check_positive("scale")
        design.parse(self.formula, response=False)

    @property
    def size(self) -> int:
        return self.k

    @property
    def exchangeable(self) -> bool:
        return True

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        # Not sticks at all; Dirichlet(1) is the nearest that they come, and only starts use it.
        return 1, 0, self.k - stick, 0


@dataclass(frozen=True, repr=False)
class ProbitSticks(CovariateWeights, UnboundedWeights):
    """Stick-breaking in which component k takes the share Phi(z @ gamma[k]) of what is left.

    With ``scale=1`` and no covariates but the intercept, this is ``DirichletProcess(alpha=1)``.

    Parameters
    ----------
    formula : str
        Such as ``"~ time"``.
    truncation : int, optional
        The number of components held; by default the fit chooses.
    scale : float
        The prior root mean square that each term adds to a score. Raise it for sharper changes.

    Examples
    --------
    >>> ProbitSticks("~ time")
    ProbitSticks(formula='~ time', scale=2)
    """

    formula: str
    truncation: int | None = None
    scale: float = 2.0

    link: ClassVar = "probit"

    def __post_init__(self) -> None:
        design.parse(self.formula, response=False)
        self._check_positive("scale")
        self._check_truncation()

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        # Sticks with the same mean; only the first guess at a truncation uses them.
        return 1, 0, 1, 0
