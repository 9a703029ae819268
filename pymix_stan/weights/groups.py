"""Weights that differ between groups of rows.

The components lie in parts of equal size, each with Dirichlet process sticks of its own. Arrays
over groups have one more entry than the data have groups; the last is a new group.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy

from pymix_stan.priors import Beta, Gamma, LogNormal, Prior, real
from pymix_stan.weights.base import UnboundedWeights, sample_log_gamma
from pymix_stan.weights.processes import DirichletProcess

Arrays = dict[str, np.ndarray]

_RARE = 1e-4


class RelatedWeights(UnboundedWeights, is_base=True):
    """Dirichlet process sticks that rows from several groups or sites use in different ways."""

    stick_name: ClassVar[str] = "alpha"
    """The field that holds the concentration of the sticks."""

    @property
    def concentration(self) -> float | Prior:
        return getattr(self, self.stick_name)

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        return 1, 0, 0, 1

    def _check_sticks(self) -> None:
        self._check_concentration(self.concentration, self.stick_name)
        self._check_truncation()

    def prior_clusters(self, n: int) -> pd.Series:
        raise ValueError(
            f"Under {type(self).__name__} the number of clusters depends on the {self.argument}. "
            f"Use model.sample_prior(data, {self.argument}=...).n_clusters()."
        )


class GroupWeights(RelatedWeights, is_base=True):
    """Sticks, and one more unknown, `group_name`, that says how alike the groups are."""

    argument = "groups"
    group_name: ClassVar[str]

    def __post_init__(self) -> None:
        self._check_sticks()
        self._check_concentration(self.group_prior, self.group_name)

    @property
    def group_prior(self) -> float | Prior:
        return getattr(self, self.group_name)

    @abstractmethod
    def n_parts(self, n_groups: int) -> int:
        """How many parts serve this many groups, a priori."""

    def sample_groups(
        self, rng: np.random.Generator, n_draws: int, size: int, n_groups: int
    ) -> tuple[Arrays, Arrays]:
        """Draw from the prior: the arrays with a component axis, and the others."""
        n_parts = self.n_parts(n_groups)
        alpha, learned = self._sample_concentration(rng, n_draws)
        sticks = np.exp(self._sample_sticks(rng, np.repeat(alpha, n_parts), size))
        prior = self.group_prior
        value = prior.sample(rng, n_draws) if isinstance(prior, Prior) else np.full(n_draws, prior)
        parameters = in_parts(sticks.reshape(n_draws, -1), n_parts)
        common = ({self.stick_name: alpha} if learned else {}) | {self.group_name: value}
        self._sample_choices(rng, parameters, common, n_groups)
        return parameters, common

    def _sample_choices(
        self, rng: np.random.Generator, parameters: Arrays, common: Arrays, n_groups: int
    ) -> None:
        """Add what each group draws for itself."""


@dataclass(frozen=True, repr=False)
class HierarchicalDP(GroupWeights):
    """Groups share their components, and each has weights of its own.

    The global weights are DP(gamma) sticks, and a group's are Dirichlet(alpha * global weights).

    Parameters
    ----------
    alpha : float or Prior
        How closely groups follow the global weights: about as many rows' worth.
    gamma : float or Prior
        The concentration of the global weights.
    truncation : int, optional
        The number of components held. By default the fit chooses it.

    Examples
    --------
    >>> HierarchicalDP(alpha=5, gamma=1)
    HierarchicalDP(alpha=5, gamma=1)
    """

    alpha: float | Prior = LogNormal(1, 1.5)
    gamma: float | Prior = DirichletProcess.alpha
    truncation: int | None = None

    stick_name: ClassVar = "gamma"
    group_name: ClassVar = "alpha"

    def n_parts(self, n_groups: int) -> int:
        return 1

    def _sample_choices(
        self, rng: np.random.Generator, parameters: Arrays, common: Arrays, n_groups: int
    ) -> None:
        shape = common["alpha"][:, None] * parameters["stick_weight"] + 1e-200
        logs = sample_log_gamma(rng, np.repeat(shape[..., None], n_groups, axis=2))
        parameters["group_weight"] = scipy.special.softmax(logs, axis=1)


@dataclass(frozen=True, repr=False)
class CommonPlusGroupDP(GroupWeights):
    """Each group is a part common to all groups, and a part of its own.

    Group j has the mixing distribution ``share * G_0 + (1 - share) * F_j``, where G_0 and every F_j
    are independent DP(alpha).

    Parameters
    ----------
    alpha : float or Prior
        The concentration of every part.
    share : float or Beta
        The weight of the common part.
    truncation : int, optional
        The number of components held in each part. By default the fit chooses it.

    Examples
    --------
    >>> CommonPlusGroupDP(alpha=1)
    CommonPlusGroupDP(alpha=1, share=Beta(a=1, b=1))
    """

    alpha: float | Prior = DirichletProcess.alpha
    share: float | Beta = Beta(1, 1)  # noqa: RUF009 (frozen)
    truncation: int | None = None

    group_name: ClassVar = "share"

    def __post_init__(self) -> None:
        self._check_sticks()
        if isinstance(self.share, Beta):
            return
        if isinstance(self.share, Prior) or not 0 < real(self.share, self._label("share")) < 1:
            raise ValueError(
                f"{self._label('share')} must be a Beta prior, or a number above 0 and below 1, "
                f"not {self.share!r}."
            )
        self._check_real("share")

    def n_parts(self, n_groups: int) -> int:
        return n_groups + 1


@dataclass(frozen=True, repr=False)
class NestedDP(GroupWeights):
    """Whole groups form clusters, and the groups of one cluster have the same distribution.

    Each group picks a distribution by DP(alpha) weights, and each distribution is a DP(beta)
    mixture with components of its own.

    Parameters
    ----------
    alpha : float or Prior
        Two groups share a distribution with prior probability 1 / (1 + alpha).
    beta : float or Prior
        The concentration within a distribution.
    truncation : int, optional
        The number of components held in each distribution. By default the fit chooses it.

    Examples
    --------
    >>> NestedDP(alpha=1, beta=0.5)
    NestedDP(alpha=1, beta=0.5)
    """

    alpha: float | Prior = Gamma(2, 2)  # noqa: RUF009 (frozen)
    beta: float | Prior = DirichletProcess.alpha
    truncation: int | None = None

    stick_name: ClassVar = "beta"
    group_name: ClassVar = "alpha"

    def n_parts(self, n_groups: int) -> int:
        at_most = DirichletProcess(self.alpha).prior_clusters(n_groups).cumsum()
        return min(n_groups, int(np.sum(at_most < 1 - _RARE)) + 1)

    def _sample_choices(
        self, rng: np.random.Generator, parameters: Arrays, common: Arrays, n_groups: int
    ) -> None:
        alpha, last = common["alpha"], parameters["part"].max()
        chosen = np.zeros((len(alpha), n_groups), int)
        for j in range(1, n_groups):
            copied = chosen[np.arange(len(alpha)), rng.integers(j, size=len(alpha))]
            unused = np.minimum(chosen.max(axis=1) + 1, last)
            chosen[:, j] = np.where(rng.random(len(alpha)) * (alpha + j) < j, copied, unused)
        common["distribution"] = chosen


def in_parts(weight: np.ndarray, n_parts: int) -> Arrays:
    """Each component's part, and its weight within that part, from (draw, component)."""
    by_part = weight.reshape(len(weight), n_parts, -1) + 1e-300
    sticks = (by_part / by_part.sum(axis=2, keepdims=True)).reshape(weight.shape)
    part = np.arange(n_parts, dtype=np.int32).repeat(by_part.shape[2])
    return {"stick_weight": sticks, "part": np.tile(part, (len(weight), 1))}


def weights_of(parameters: Arrays, common: Arrays, group: np.ndarray) -> np.ndarray:
    """The weights of the given groups, shaped (draw, component, group)."""
    if "group_weight" in parameters:
        return parameters["group_weight"][..., group]
    sticks, part = parameters["stick_weight"][..., None], parameters["part"][..., None]
    if "distribution" in common:
        return sticks * (part == common["distribution"][:, None, group])
    share = common["share"][:, None, None]
    return sticks * np.where(part == 0, share, (1 - share) * (part == group + 1))


def has_parts(parameters: Arrays) -> bool:
    """Whether each group can join only some of the components."""
    return "part" in parameters and "group_weight" not in parameters


def components_of(parameters: Arrays, common: Arrays, group: int) -> np.ndarray:
    """Those components, shaped (draw, place)."""
    n_draws, size = len(parameters["part"]), np.count_nonzero(parameters["part"][0] == 0)
    if "distribution" in common:
        parts = common["distribution"][:, [group]]
    else:
        parts = np.tile([0, group + 1], (n_draws, 1))
    return (size * parts[..., None] + np.arange(size)).reshape(n_draws, -1)


def count_distinct(chosen: np.ndarray) -> np.ndarray:
    """How many different distributions the groups of each draw have."""
    return 1 + np.count_nonzero(np.diff(np.sort(chosen, axis=1)), axis=1)
