"""Values of a mixture's unknowns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from pymix_stan.data.rows import Rows

Arrays = dict[str, np.ndarray]

Parameters = Arrays
"""By name, arrays whose first two axes are the draw and the component."""

Reach = Iterator[tuple[np.ndarray | slice, "Draws"]]


class Variable(NamedTuple):
    """Draws of one unknown, with the labels along each axis but the first.

    `learned` marks the entries that the summary shows.
    """

    values: np.ndarray
    coords: dict[str, Any]
    learned: np.ndarray | bool = True


class Weighting(Protocol):
    """A prior under which the weights differ between rows."""

    def log_weights(self, draws: Draws, rows: Rows) -> np.ndarray: ...

    def by_reach(self, draws: Draws, rows: Rows) -> Reach: ...


@dataclass(frozen=True, eq=False)
class Draws:
    """Posterior draws, chain after chain along the first axis; or starts, or chains' states.

    Attributes
    ----------
    log_weight : ndarray of shape (draw, component)
    parameters : dict of ndarray of shape (draw, component)
    common : dict of ndarray
        Unknowns that belong to no component, such as ``alpha``.
    stats : dict of ndarray
        What the sampler reported of each draw.
    weighting : Weighting or None
        The weight prior whose own unknowns these draws hold. Without one, as in starts, every row
        has `log_weight`, which is otherwise the average over the training rows.
    """

    log_weight: np.ndarray
    parameters: Parameters
    common: Arrays = field(default_factory=dict)
    stats: Arrays = field(default_factory=dict)
    chains: int = 1
    weighting: Weighting | None = None

    def __len__(self) -> int:
        return len(self.log_weight)

    @property
    def k(self) -> int:
        return self.log_weight.shape[1]

    @property
    def weight(self) -> np.ndarray:
        return np.exp(self.log_weight)

    def log_weights(self, rows: Rows) -> np.ndarray:
        """The log weights of each unit, shaped (draw, component, unit), or 1 if all are alike."""
        if self.weighting is None:
            return self.log_weight[..., None]
        return self.weighting.log_weights(self, rows)

    def by_reach(self, rows: Rows) -> Reach:
        """Split the units into sets, each with the draws of only the components that it can join.

        Groups may have components of their own, and the work must not grow with rows times groups.
        """
        if self.weighting is None:
            return iter([(slice(None), self)])
        return self.weighting.by_reach(self, rows)

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        """Split the first axis into chain and draw."""
        return values.reshape(self.chains, -1, *values.shape[1:])

    def take(self, at: np.ndarray | slice | list[int]) -> Draws:
        common, stats, parameters = (
            {name: values[at] for name, values in group.items()}
            for group in (self.common, self.stats, self.parameters)
        )
        return Draws(self.log_weight[at], parameters, common, stats, weighting=self.weighting)

    def thinned(self, most: int) -> Draws:
        """At most `most` draws, evenly spaced."""
        return self.take(np.linspace(0, len(self) - 1, min(most, len(self))).astype(int))

    def blocks(self, depth: int, cells: int = 1_000_000) -> Iterator[tuple[slice, Draws]]:
        """Consecutive draws, so few that a (draw, component, `depth`) array has about `cells`."""
        step = max(1, cells // (self.k * depth))
        for first in range(0, len(self), step):
            yield slice(first, first + step), self.take(slice(first, first + step))

    def last(self) -> Draws:
        """The final draw of each chain."""
        length = len(self) // self.chains
        return self.take(slice(length - 1, None, length))

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> Draws:
        """Apply one change along the component axis to everything that has one."""
        parameters = {name: move(values) for name, values in self.parameters.items()}
        return replace(self, log_weight=move(self.log_weight), parameters=parameters)

    @property
    def source(self) -> np.ndarray:
        """Each component's number, which for a piece from `by_reach` is its number in the whole."""
        return self.parameters.get("source", np.broadcast_to(range(self.k), self.log_weight.shape))

    def permuted(self, permutations: np.ndarray) -> Draws:
        each = np.arange(len(self))[:, None]
        return self.rearranged(lambda values: values[each, permutations])


def concatenate(pieces: list[Draws]) -> Draws:
    def join(groups: list[Arrays]) -> Arrays:
        return {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}

    return Draws(
        np.concatenate([piece.log_weight for piece in pieces]),
        join([piece.parameters for piece in pieces]),
        join([piece.common for piece in pieces]),
        join([piece.stats for piece in pieces]),
        weighting=pieces[0].weighting,
    )
