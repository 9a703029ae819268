"""Checked data as plain arrays: the form in which kernels, samplers and results see them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

UNKNOWN = -1
"""The label of a row whose component is not known."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Arrays with one entry per row.

    A *unit* is what belongs to one component: a row, or all the rows of a subject.

    Attributes
    ----------
    y : ndarray
        The value, or the lower end of an interval.
    count : ndarray
        How many rows this one stands for.
    extras : dict of ndarray
        Whichever of ``upper`` (an interval's other end), ``size`` (trials or exposure), ``se``,
        ``x`` and ``z`` (the designs of a regression and of the weights),
        ``label`` and ``subject`` (numbered from 0) were given.
    """

    y: np.ndarray
    count: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, y: np.ndarray, **extras: np.ndarray) -> Rows:
        return cls(y, np.broadcast_to(1.0, len(y)), extras)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, at: np.ndarray | slice) -> Rows:
        """The chosen rows, with their subjects numbered from 0 again."""
        extras = {name: column[at] for name, column in self.extras.items()}
        if "subject" in extras:
            extras["subject"] = np.unique(extras["subject"], return_inverse=True)[1]
        return Rows(self.y[at], self.count[at], extras)

    def with_count(self, count: np.ndarray) -> Rows:
        return Rows(self.y, count, self.extras)

    def without(self, *names: str) -> Rows:
        extras = {name: column for name, column in self.extras.items() if name not in names}
        return Rows(self.y, self.count, extras)

    def like_first(self, points: np.ndarray) -> Rows:
        """Copies of the first row, with its value or its one finite end moved to `points`."""
        extras = {name: np.full(len(points), column[0]) for name, column in self.extras.items()}
        if "upper" in extras:
            extras["upper"] = np.where(np.isinf(extras["upper"]), np.inf, points)
        return Rows.of(np.where(np.isinf(self.y[0]), -np.inf, points), **extras)

    def within(self, low: float | np.ndarray, high: float | np.ndarray) -> Rows:
        """The same rows, known only to lie between `low` and `high`."""
        extras = {**self.without("label").extras, "upper": np.full(len(self), high, float)}
        return Rows(np.full(len(self), low, float), self.count, extras)

    @cached_property
    def is_interval(self) -> np.ndarray:
        if "upper" not in self.extras:
            return np.broadcast_to(False, len(self))
        return self.extras["upper"] > self.y

    @cached_property
    def points(self) -> np.ndarray:
        """One finite value for each row: an interval's middle, or its only finite end."""
        if "upper" not in self.extras:
            return self.y
        ends = np.ma.masked_invalid([self.y, self.extras["upper"]])
        middles = ends.mean(axis=0)
        return middles.filled(np.ma.median(middles) if middles.count() else 0.0)

    @property
    def subject(self) -> np.ndarray | None:
        return self.extras.get("subject")

    @cached_property
    def n_units(self) -> int:
        return len(self) if self.subject is None else int(self.subject.max()) + 1

    @property
    def units(self) -> np.ndarray:
        """The unit of each row."""
        return np.arange(len(self)) if self.subject is None else self.subject

    @property
    def unit_count(self) -> np.ndarray:
        return self.count if self.subject is None else np.ones(self.n_units)

    @cached_property
    def unit_label(self) -> np.ndarray | None:
        label = self.extras.get("label")
        if label is None or self.subject is None:
            return label
        by_subject = np.full(self.n_units, UNKNOWN)
        np.maximum.at(by_subject, self.subject, label)
        return by_subject

    def by_unit(self, column: np.ndarray) -> np.ndarray:
        """A column that is constant within subjects, with one entry for each unit."""
        return column if self.subject is None else column[np.unique(self.subject, True)[1]]

    def sum_by_unit(self, values: np.ndarray) -> np.ndarray:
        """Add up the last axis over the rows of each subject, counting repeated rows."""
        if self.subject is None:
            return values
        order = np.argsort(self.subject, kind="stable")
        firsts = np.searchsorted(self.subject[order], np.arange(self.n_units))
        counted = np.where(self.count > 0, values, 0.0) * self.count
        return np.add.reduceat(counted[..., order], firsts, axis=-1)

    def take_units(self, units: np.ndarray | slice) -> Rows:
        """The rows of the chosen units, which must be in increasing order."""
        if self.subject is None:
            return self.take(units)
        return self.take(np.isin(self.subject, np.arange(self.n_units)[units]))

    def chunks(self, size: int) -> Iterator[Rows]:
        """Consecutive units in pieces of about `size` rows."""
        step = max(1, size * self.n_units // len(self))
        for first in range(0, self.n_units, step):
            yield self.take_units(np.arange(first, min(first + step, self.n_units)))

    def distinct(self) -> Rows:
        """Equal rows merged into counts, in an order that does not depend on the order given."""
        if self.extras or self.y.ndim > 1 or (self.count != 1).any():
            merged = self.merge()[0]
            return merged.take(merged.count > 0)
        values = np.sort(self.y)
        firsts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
        if len(firsts) == len(values):
            return Rows.of(values)
        return Rows(values[firsts], np.diff(firsts, append=len(values)).astype(float))

    def merge(self) -> tuple[Rows, np.ndarray]:
        """The distinct rows, and for each of this object's units its place among their units."""
        columns = [self.y, *(self.extras[name] for name in sorted(self.extras))]
        keys = [key for column in columns for key in column.reshape(len(self), -1).T]
        order = np.argsort(keys[0]) if len(keys) == 1 else np.lexsort(keys[::-1])
        is_new = np.zeros(len(self), bool)
        is_new[0] = True
        for key in keys:
            ordered = key[order]
            is_new[1:] |= ordered[1:] != ordered[:-1]
        place = np.empty(len(self), np.intp)
        place[order] = np.cumsum(is_new) - 1
        merged = self.take(order[is_new]).with_count(np.bincount(place, self.count))
        return merged, place if self.subject is None else np.arange(self.n_units)

    def sample_units(self, most: int) -> Rows:
        """At most `most` evenly spaced units, with counts that stand for the others."""
        if self.n_units <= most:
            return self
        ends = np.cumsum(self.unit_count)
        chosen = np.searchsorted(ends, (np.arange(most - 2) + 0.5) * ends[-1] / (most - 2))
        units, repeats = np.unique(chosen, return_counts=True)
        if self.subject is not None:
            return self.take_units(units)
        count = np.zeros(len(self))
        # The first and last rows are kept for what they are, as they may be outliers.
        count[[0, -1]] = self.count[[0, -1]]
        count[units] = repeats * ends[-1] / (most - 2)
        return self.with_count(count).take(count > 0)


def stack(pieces: list[Rows]) -> Rows:
    """Rows with the same extras, one piece after another."""
    extras = {
        name: np.concatenate([piece.extras[name] for piece in pieces]) for name in pieces[0].extras
    }
    y = np.concatenate([piece.y for piece in pieces])
    return Rows(y, np.concatenate([piece.count for piece in pieces]), extras)
