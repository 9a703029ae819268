"""Weights that depend on covariates."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data import design, frames, places
from pymix_stan.data.draws import Arrays, Draws, Variable
from pymix_stan.data.observations import Intervals, Observations, by_name
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import Data, Option
from pymix_stan.data.whitening import whitening
from pymix_stan.weights.base import Taken, UnboundedWeights, WeightPrior
from pymix_stan.weights.probit_start import likeliest_sticks


class CovariateWeights(WeightPrior, is_base=True):
    """Component k has a score z @ gamma[k] in each row, which a link turns into weights.

    A priori each term of the formula adds a root mean square of `scale` to a score, whatever the
    units of the covariates. Without covariates, methods describe rows at their mean.
    """

    formula: str
    scale: float
    coef_name: ClassVar[str]
    """The name of gamma among the components' parameters."""

    varies_by_row = True
    most_moves = 0

    @property
    def concentration(self) -> float:
        return 1.0

    @abstractmethod
    def _link(self, scores: np.ndarray) -> np.ndarray:
        """Log weights from scores shaped (draw, component, unit)."""

    @abstractmethod
    def _first_gamma(self, states: Draws, root: np.ndarray, taken: Taken) -> np.ndarray:
        """Standardised coefficients, (state, component, term), for starts that have none."""

    def _root(self, observed: Observations) -> np.ndarray:
        """What turns standard normal vectors into a component's coefficients."""
        rows = observed.distinct
        return self.scale * whitening(rows.by_unit(rows.extras["z"]), rows.unit_count)[0]

    def observe(
        self, read: places.Reader, data: Any, given: dict[str, Any], reads_covariates: bool
    ) -> Observations:
        if isinstance(data, Intervals) or (np.ndim(data) == 1 and not frames.has_names(data)):
            raise TypeError(f"{self!r} needs a DataFrame that holds its covariates too.")
        own, given = by_name(data, given)
        coding = design.Design.of(self.formula, frames.frame(data), response=False)
        if not reads_covariates:
            own = frames.frame(own).drop(columns=list(coding.training), errors="ignore")
        observed = places.observe(read, own, given, None)
        return design.with_weight_covariates(observed, data, coding)

    def placed(self, observed: Observations, data: Any) -> tuple[Rows, pd.Index]:
        table = frames.frame(data)
        return Rows.of(np.zeros(len(table)), z=observed.codings["z"].matrix(table)), table.index

    def log_weights(self, draws: Draws, rows: Rows) -> np.ndarray:
        if "z" not in rows.extras:
            return super().log_weights(draws, rows)
        return self._link(draws.parameters[self.coef_name] @ rows.by_unit(rows.extras["z"]).T)

    def own_weights(self, draws: Draws, which: np.ndarray, rows: Rows) -> np.ndarray:
        coef, z = draws.parameters[self.coef_name][which], rows.by_unit(rows.extras["z"])
        return np.exp(self._link(np.einsum("ukq,uq->uk", coef, z)[..., None])[..., 0])

    def _own_data(self, k: int, observed: Observations) -> Data:
        root = self._root(observed)
        return {"n_z": [len(root)], "z_root": root}

    def stan_start(self, states: Draws, observed: Observations, taken: Taken) -> Arrays:
        root, coef = self._root(observed), states.parameters.get(self.coef_name)
        gamma = (
            self._first_gamma(states, root, taken) if coef is None else coef @ np.linalg.inv(root).T
        )
        return {"raw_gamma": gamma.reshape(len(states), -1)}

    def read(self, draws: Draws, values: Arrays) -> Draws:
        parameters = draws.parameters | {self.coef_name: values["weight_coef"]}
        return replace(draws, parameters=parameters, weighting=self)

    def sample(
        self, rng: np.random.Generator, n_draws: int, size: int | None = None
    ) -> tuple[np.ndarray, Arrays]:
        scores = rng.normal(0, self.scale, (n_draws, self._checked_size(size), 1))
        return self._link(scores)[..., 0], {}

    def with_own_prior(
        self, draws: Draws, observed: Observations, rng: np.random.Generator
    ) -> Draws:
        root, rows = self._root(observed), observed.distinct.sample_units(2000)
        coef = rng.normal(size=(len(draws), draws.k, len(root))) @ root.T
        z, share = rows.by_unit(rows.extras["z"]), rows.unit_count / rows.unit_count.sum()
        log_weight = np.log([np.exp(self._link(draw[None] @ z.T)[0]) @ share for draw in coef])
        return self.read(replace(draws, log_weight=log_weight), {"weight_coef": coef})

    def prior_clusters(self, n: int) -> pd.Series:
        raise ValueError(
            "Here the number of clusters depends on the covariates. Use "
            "model.sample_prior(data).n_clusters()."
        )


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

    coef_name: ClassVar = "logit_coef"
    prefers_nuts = True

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

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return scipy.special.log_softmax(scores, axis=1)

    def _first_gamma(self, states: Draws, root: np.ndarray, taken: Taken) -> np.ndarray:
        log_weight, z = np.maximum(states.log_weight, -30), taken()[0].extras["z"]
        scores = log_weight - log_weight.mean(axis=1, keepdims=True)
        return scores[..., None] * np.linalg.lstsq(z @ root, np.ones(len(z)))[0]

    def stan_data(self, k: int, observed: Observations) -> tuple[Data, list[int]]:
        return super().stan_data(k, observed)[0], [Option.LOGIT_LINK]

    def variables(self, draws: Draws, observed: Observations) -> dict[str, Variable]:
        coords = {"component": np.arange(draws.k), "weight_term": observed.codings["z"].terms}
        coef, is_free = draws.parameters[self.coef_name], np.arange(draws.k)[:, None] > 0
        return {"weight_coef": Variable(coef - coef[:, :1], coords, is_free)}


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

    coef_name: ClassVar = "probit_coef"
    has_nuts = False

    def __post_init__(self) -> None:
        design.parse(self.formula, response=False)
        self._check_positive("scale")
        self._check_truncation()

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        # Sticks with the same mean; only the first guess at a truncation uses them.
        return 1, 0, 1, 0

    def _link(self, scores: np.ndarray) -> np.ndarray:
        weights = np.ones(scores.shape)
        np.cumprod(scipy.special.ndtr(-scores[:, :-1]), axis=1, out=weights[:, 1:])
        weights[:, :-1] *= scipy.special.ndtr(scores[:, :-1])
        return np.log(weights + 1e-300)

    def _first_gamma(self, states: Draws, root: np.ndarray, taken: Taken) -> np.ndarray:
        rows, held = taken()
        return likeliest_sticks(rows.by_unit(rows.extras["z"]) @ root, held)
