"""Weights that differ between groups of rows.

The components lie in parts of equal size, each with Dirichlet process sticks of its own. Arrays
over groups have one more entry than the data have groups; the last is a new group.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data import places
from pymix_stan.data.draws import Arrays, Draws, Reach, Variable
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import Grouping
from pymix_stan.priors import Beta, Gamma, LogNormal, Prior, real
from pymix_stan.weights import group_starts
from pymix_stan.weights.base import sample_log_gamma
from pymix_stan.weights.processes import DirichletProcess
from pymix_stan.weights.related import RelatedWeights

SPARE_PARTS = 4
_RARE = 1e-4


class GroupWeights(RelatedWeights, is_base=True):
    """Sticks, and one more unknown, `group_name`, that says how alike the groups are."""

    argument = "groups"
    group_name: ClassVar[str]
    code: ClassVar[int]
    parts_reached: ClassVar[int] = 1
    """How many parts the rows of one group can join."""
    seconds_per_weight: ClassVar[float] = 1e-8
    """The estimated time of a sweep for each group and component."""

    def __post_init__(self) -> None:
        self._check_sticks()
        self._check_concentration(self.group_prior, self.group_name)

    @property
    def group_prior(self) -> float | Prior:
        return getattr(self, self.group_name)

    @abstractmethod
    def n_parts(self, n_groups: int) -> int:
        """How many parts serve this many groups, a priori."""

    @abstractmethod
    def weights_of(self, draws: Draws, group: np.ndarray) -> np.ndarray:
        """The weights of the given groups, shaped (draw, component, group)."""

    @abstractmethod
    def first_parts(self, taken: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """From the units of each (start, group, component): those of each part, and `common`."""

    def parts_of(self, draws: Draws, group: int) -> np.ndarray | None:
        """The parts that a group can join, shaped (draw, place); None if there is only one."""
        return None

    def placed(self, observed: Observations, data: Any) -> tuple[Rows, pd.Index]:
        if data is not None:
            raise ValueError("weights() gives a row for every group, so it takes no frame.")
        names = observed.codings["groups"]
        return Rows.of(np.zeros(len(names)), group=np.arange(len(names))), names

    def log_weights(self, draws: Draws, rows: Rows) -> np.ndarray:
        if "group" not in rows.extras:
            return super().log_weights(draws, rows)
        group, place = np.unique(rows.by_unit(rows.extras["group"]), return_inverse=True)
        with np.errstate(divide="ignore"):
            return np.log(self.weights_of(draws, group))[..., place]

    def by_reach(self, draws: Draws, rows: Rows) -> Reach:
        if "group" not in rows.extras or self.parts_of(draws, 0) is None:
            yield slice(None), draws
            return
        group, each = rows.by_unit(rows.extras["group"]), np.arange(len(draws))[:, None]
        size = np.count_nonzero(draws.parameters["part"][0] == 0)
        for j in np.unique(group):
            parts: Any = self.parts_of(draws, j)
            source = (size * parts[..., None] + np.arange(size)).reshape(len(draws), -1)
            own = draws.rearranged(lambda values: values[each, source])  # noqa: B023
            log_weight = self.log_weights(own, Rows.of(np.zeros(1), group=np.array([j])))[..., 0]
            own.parameters["source"] = source
            yield np.flatnonzero(group == j), replace(own, log_weight=log_weight, weighting=None)

    def averaged(self, draws: Draws, observed: Observations) -> Draws:
        """The draws with `log_weight` set to the average over the training rows."""
        sizes = places.group_sizes(observed)
        total = np.zeros(draws.parameters["part"].shape)
        for j, size in enumerate(sizes):
            total += size * self.weights_of(draws, np.array([j]))[..., 0]
        with np.errstate(divide="ignore"):
            return replace(draws, log_weight=np.log(total / sizes.sum()), weighting=self)

    def read(self, draws: Draws, values: Arrays) -> Draws:
        learned = (
            {self.stick_name: values["alpha"]} if isinstance(self.concentration, Prior) else {}
        )
        common = learned | draws.common | {self.group_name: values["group_parameter"]}
        return replace(draws, common=common)

    def variables(self, draws: Draws, observed: Observations) -> dict[str, Variable]:
        """Only what needs no relabelling goes in the summary."""
        is_learned = isinstance(self.group_prior, Prior)
        return {self.group_name: Variable(draws.common[self.group_name], {}, is_learned)}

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
    code: ClassVar = Grouping.HIERARCHICAL_DP
    seconds_per_weight: ClassVar = 3e-7

    def n_parts(self, n_groups: int) -> int:
        return 1

    def weights_of(self, draws: Draws, group: np.ndarray) -> np.ndarray:
        return draws.parameters["group_weight"][..., group]

    def first_parts(self, taken: np.ndarray) -> tuple[np.ndarray, Arrays]:
        return taken.sum(axis=1, keepdims=True), {}

    def read(self, draws: Draws, values: Arrays) -> Draws:
        own = {"group_weight": values["group_weight"] / values["group_weight"].sum(1)[:, None]}
        return super().read(replace(draws, parameters=draws.parameters | own), values)

    def variables(self, draws: Draws, observed: Observations) -> dict[str, Variable]:
        result = super().variables(draws, observed)
        if (weight := draws.parameters.get("group_weight")) is not None:
            coords = {"component": np.arange(draws.k)} | _by_group(observed)
            result["group_weight"] = Variable(weight[..., :-1], coords, False)
        return result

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
    code: ClassVar = Grouping.COMMON_PLUS_GROUP
    parts_reached: ClassVar = 2
    most_moves = 20
    label_refusal = "a label cannot say whether its component is common or the group's own"
    has_crp_parts = True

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

    def weights_of(self, draws: Draws, group: np.ndarray) -> np.ndarray:
        sticks, part = (draws.parameters[name][..., None] for name in ("stick_weight", "part"))
        share = draws.common["share"][:, None, None]
        return sticks * np.where(part == 0, share, (1 - share) * (part == group + 1))

    def parts_of(self, draws: Draws, group: int) -> np.ndarray:
        return np.tile([0, group + 1], (len(draws), 1))

    def first_parts(self, taken: np.ndarray) -> tuple[np.ndarray, Arrays]:
        by_part = np.array([group_starts.common_and_own(each) for each in taken])
        share = np.clip(by_part[:, 0].sum(axis=1) / taken.sum(axis=(1, 2)), 0.02, 0.98)
        return by_part, {"share": share}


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
    code: ClassVar = Grouping.NESTED_DP
    most_moves = 40
    label_refusal = "each distribution has components of its own, and a label names no distribution"
    has_crp_parts = True

    def n_parts(self, n_groups: int) -> int:
        at_most = DirichletProcess(self.alpha).prior_clusters(n_groups).cumsum()
        return min(n_groups, int(np.sum(at_most < 1 - _RARE)) + 1)

    def weights_of(self, draws: Draws, group: np.ndarray) -> np.ndarray:
        sticks, part = (draws.parameters[name][..., None] for name in ("stick_weight", "part"))
        return sticks * (part == draws.common["distribution"][:, None, group])

    def parts_of(self, draws: Draws, group: int) -> np.ndarray:
        return draws.common["distribution"][:, [group]]

    def first_parts(self, taken: np.ndarray) -> tuple[np.ndarray, Arrays]:
        # The chains differ in how readily they split the groups, so that a stuck one shows.
        prices = np.linspace(3, 0, len(taken))
        chosen = np.array([group_starts.alike(*pair) for pair in zip(taken, prices, strict=True)])
        n_parts = min(taken.shape[1], chosen.max() + 1 + SPARE_PARTS)
        return np.einsum("sjp,sjk->spk", np.eye(n_parts)[chosen], taken), {"distribution": chosen}

    def read(self, draws: Draws, values: Arrays) -> Draws:
        draws = super().read(draws, values)
        chosen = {"distribution": values["group_part"].astype(int) - 1}
        return replace(draws, common=draws.common | chosen)

    def variables(self, draws: Draws, observed: Observations) -> dict[str, Variable]:
        chosen = draws.common["distribution"][:, :-1]
        return super().variables(draws, observed) | {
            "distribution": Variable(chosen, _by_group(observed), False),
            "n_distributions": Variable(count_distinct(chosen), {}),
        }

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


def _by_group(observed: Observations) -> dict[str, Any]:
    return {"group": list(map(str, observed.codings["groups"]))}


def count_distinct(chosen: np.ndarray) -> np.ndarray:
    """How many different distributions the groups of each draw have."""
    return 1 + np.count_nonzero(np.diff(np.sort(chosen, axis=1)), axis=1)
