"""The contract of a weight prior, filled in for beta sticks that every row shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymix_stan.data import places
from pymix_stan.data.draws import Arrays, Draws, Reach, Variable
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import Data, prior_row, unconstrain
from pymix_stan.priors import Prior, Specification, Truncated, positive, whole
from pymix_stan.weights import occupancy
from pymix_stan.weights.quadrature import concentration_nodes

REGISTRY: dict[str, type[WeightPrior]] = {}
"""Every public weight prior, by class name."""

Taken = Callable[[], tuple[Rows, np.ndarray]]
"""Gives some rows, and how many of each unit the components take: (state, component, unit)."""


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
    varies_by_row: ClassVar[bool] = False
    has_nuts: ClassVar[bool] = True
    prefers_nuts: ClassVar[bool] = False
    """Whether NUTS is the default wherever it can serve."""
    is_dirichlet: ClassVar[bool] = False
    is_dirichlet_process: ClassVar[bool] = False
    has_crp_parts: ClassVar[bool] = False
    """Whether the weights are a Pitman-Yor process, or several of which a row is in one."""
    most_moves: ClassVar[int] = 40
    """How many Metropolis moves of a scalar kernel pay in one Gibbs sweep."""
    label_refusal: ClassVar[str] = ""
    """Why ``labels=`` has no meaning under this prior, if it has none."""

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

    @property
    def is_truncated(self) -> bool:
        """Whether the last component held stands for infinitely many."""
        return False

    def with_defaults(self, observed: Observations) -> WeightPrior:
        """This prior with whatever was left out scaled to the data."""
        return self

    @property
    def n_fixed(self) -> int:
        """How many of the first components stand beside a process, each with its own kernel."""
        return 0

    def beside(self, n_fixed: int) -> WeightPrior:
        """The prior of that many fixed components, followed by this process."""
        raise ValueError(
            f"A list of {n_fixed + 1} kernels needs weights with exactly that many components, or "
            f"DirichletProcess, PitmanYor or SparseDirichlet for its last kernel, not {self!r}. "
            "Leave the weights out, or give one kernel for all components."
        )

    def at_most(self, k: int) -> str:
        """The setting that holds only `k` components, for a message."""
        return f"truncation={k}" if self.is_truncated else f"{type(self).__name__}({k})"

    # The rows

    def observe(
        self, read: places.Reader, data: Any, given: dict[str, Any], reads_covariates: bool
    ) -> Observations:
        """Read training rows with the kernel's `read`, and add what their weights depend on."""
        return places.observe(read, data, given, self.argument)

    def placed(self, observed: Observations, data: Any) -> tuple[Rows, pd.Index]:
        """Rows that hold only what the weights depend on, and their labels."""
        raise ValueError("These weights do not depend on covariates; summary() has them.")

    def log_weights(self, draws: Draws, rows: Rows) -> np.ndarray:
        """Shaped (draw, component, unit), or 1 for units that are all alike or are not placed."""
        return draws.log_weight[..., None]

    def own_weights(self, draws: Draws, which: np.ndarray, rows: Rows) -> np.ndarray:
        """The weights of unit u under draw `which[u]`, shaped (unit, component)."""
        return draws.weight[which]

    def by_reach(self, draws: Draws, rows: Rows) -> Reach:
        yield slice(None), draws

    def variables(self, draws: Draws, observed: Observations) -> dict[str, Variable]:
        """How this prior's own unknowns are reported, where that is not as plain numbers."""
        return {}

    # Stan

    def stan_data(self, k: int, observed: Observations) -> tuple[Data, list[int]]:
        """The prior's fields, and the options that have no field."""
        data: Data = {"K": k, "alpha_prior": np.array(prior_row(self.concentration), float)}
        if isinstance(self.concentration, Truncated):
            data["alpha_bounds"] = [self.concentration.support]
        return data | self._own_data(k, observed), []

    def _own_data(self, k: int, observed: Observations) -> Data:
        is_default = self.is_dirichlet_process or k == 1
        return {} if is_default else {"stick_shapes": np.hstack(self.stick_shapes(k))}

    def alpha_of(self, states: Draws) -> np.ndarray:
        if not isinstance(alpha := self.concentration, Prior):
            return np.full(len(states), alpha)
        return states.common.get("alpha", np.full(len(states), alpha.quantile(0.5)))

    def stan_start(self, states: Draws, observed: Observations, taken: Taken) -> Arrays:
        """The unconstrained values, by state, of all that sets the weights but the sticks."""
        if not isinstance(prior := self.concentration, Prior):
            return {}
        return {"raw_alpha": unconstrain(self.alpha_of(states), prior)[:, None]}

    def read(self, draws: Draws, values: Arrays) -> Draws:
        """Add this prior's own unknowns, from Stan's output."""
        learned = {"alpha": values["alpha"]} if isinstance(self.concentration, Prior) else {}
        return replace(draws, common=learned | draws.common, weighting=self)

    def in_use(self, k: int) -> int:
        """About how many of `k` components a sweep sets against each row."""
        return k

    # The prior

    def with_own_prior(
        self, draws: Draws, observed: Observations, rng: np.random.Generator
    ) -> Draws:
        """Add prior draws of what `sample` leaves out, as it depends on the rows."""
        return draws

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
    ) -> tuple[np.ndarray, Arrays]:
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
        a, b = self.shapes_at(alpha, size)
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
        return mass @ occupancy.of_sticks(n, *self.shapes_at(alpha, self._checked_size(None)))

    def shapes_at(self, alpha: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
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
    ) -> tuple[np.ndarray, Arrays]:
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

    @property
    def is_truncated(self) -> bool:
        return True

    def _resizable(self) -> bool:
        return True

    def _check_truncation(self) -> None:
        if self.truncation is not None:
            self._check_whole("truncation")


@dataclass(frozen=True, repr=False)
class BesideFixed(WeightPrior, is_base=True):
    """`fixed` components and a `process` share the weight by a flat Dirichlet prior."""

    fixed: int
    process: WeightPrior

    clusters_unknown = True
    has_nuts = False

    def __repr__(self) -> str:
        return f"{self.process!r} beside fixed kernels"

    @property
    def n_fixed(self) -> int:
        return self.fixed

    @property
    def size(self) -> int | None:
        return self.process.size and self.fixed + self.process.size

    @property
    def concentration(self) -> float | Prior:
        return self.process.concentration

    @property
    def is_truncated(self) -> bool:
        return self.process.is_truncated

    def _resizable(self) -> bool:
        return self.process._resizable()

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        a0, a1, b0, b1 = self.process._shapes(stick - self.fixed)
        is_later = stick > self.fixed
        b0 = np.where(is_later, b0, self.fixed + 1 - stick)
        return np.where(is_later, a0, 1), is_later * a1, b0, is_later * b1

    def _own_data(self, k: int, observed: Observations) -> Data:
        return super()._own_data(k, observed) | {"n_fixed": [self.fixed]}


def sample_log_gamma(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    """Logarithms of Gamma(shape, 1) draws, which stay finite however small the shape."""
    return np.log(rng.gamma(shape + 1)) - rng.exponential(size=shape.shape) / shape
