"""The resolution of recorded values: each stands for the cell of that width around it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import columns
from pymix_stan.data.rows import Rows

HANDFUL = 4
"""So few distinct values are codes or settings, and not a rounded measurement."""

_FLOAT_NOISE = 1e-14
_STANDARD_ERRORS = 4


@dataclass(frozen=True, eq=False)
class Steps:
    """One column's distinct values in order, and the resolution of each; 0 is exact."""

    values: np.ndarray
    steps: np.ndarray

    @classmethod
    def constant(cls, step: float) -> Steps:
        return cls(np.zeros(1), np.full(1, step, float))

    @classmethod
    def of(cls, y: np.ndarray, steps: np.ndarray) -> Steps:
        """From rows that each have one. Where equal values differ in it, the first counts."""
        values, first = np.unique(y, return_index=True)
        return cls(values, steps[first])

    @property
    def finest(self) -> float:
        """The least resolution above 0, if there is one."""
        return float(self.steps[self.steps > 0].min(initial=self.steps.max()))

    def at(self, y: np.ndarray) -> np.ndarray:
        """The resolution of the nearest known value."""
        return self.steps[np.searchsorted(self.values[:-1] + np.diff(self.values) / 2, y)]


@dataclass(frozen=True, eq=False)
class Resolution:
    """The resolution of each column's values."""

    columns: tuple[Steps, ...]
    inferred: bool = True

    @property
    def is_constant(self) -> bool:
        return all(len(column.steps) == 1 for column in self.columns)

    def at(self, y: np.ndarray) -> np.ndarray:
        pairs = zip(self.columns, y.reshape(len(y), -1).T, strict=True)
        return np.column_stack([column.at(values) for column, values in pairs]).reshape(y.shape)


def tally(rows: Rows, *, relative: bool = False) -> Rows:
    """One column's distinct values, as one where they differ only by floating-point error.

    That error is taken to be that of a typical value at least, unless only ratios matter.
    """
    is_tallied = not rows.extras and (np.diff(rows.y) > 0).all()
    rows = rows if is_tallied else Rows(rows.y, rows.count).distinct()
    quartiles = rows.y[[len(rows) // 4, -1 - len(rows) // 4]]
    size = np.maximum(np.abs(rows.y), 0 if relative else np.abs(quartiles).max())
    firsts = np.flatnonzero(np.diff(rows.y, prepend=-np.inf) > _FLOAT_NOISE * size)
    if len(firsts) == len(rows):
        return rows
    return Rows(rows.y[firsts], np.add.reduceat(rows.count, firsts))


def infer(tallied: Rows, *, heaps: bool) -> Steps:
    """The least gap between values: for every value on a grid, and otherwise for repeated ones.

    With `heaps`, where values are repeated more than that step explains, each one's resolution is
    the spacing of the values that are about as common.
    """
    values, count = tallied.y, tallied.count
    if len(values) <= HANDFUL:
        return Steps.constant(0)
    gaps = np.diff(values)
    step = float(gaps[gaps < 1.5 * gaps.min()].mean())
    multiples = gaps[gaps < 100 * step] / step
    on_grid = len(multiples) >= HANDFUL and np.abs(multiples - multiples.round()).max() < 0.1
    steps = np.where(on_grid | (count > 1), step, 0)
    # On a grid, the number of pairs of rows falls off smoothly with the steps between them. Heaps
    # break that at 0 steps; the second difference is blind to the slope of the density.
    within_one, within_two = (count @ others_within(values, count, x * step) for x in (1.5, 2.5))
    equal, one_apart, two_apart = count @ (count - 1), within_one / 2, (within_two - within_one) / 2
    excess = 3 * equal - 4 * one_apart + two_apart
    if heaps and excess > _STANDARD_ERRORS * np.sqrt(35 * one_apart):
        spacing = _spacing_of_equals(values, count)
        if (is_heap := spacing > 1.5 * step).sum() > HANDFUL:
            steps[is_heap] = spacing[is_heap]
    return Steps.constant(step) if (steps == step).all() else Steps(values, steps)


def _spacing_of_equals(values: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The usual gap, near each repeated value, between those at least about as common; or 0."""
    spacing, least = np.zeros(len(values)), 2.0
    while len(common := np.flatnonzero(count >= least)) > HANDFUL:
        gaps = np.pad(np.diff(values[common]), 2, constant_values=np.inf)
        nearby = np.sort(np.lib.stride_tricks.sliding_window_view(gaps, 4))[:, 1]
        is_own = count[common] >= (2 if least == 2 else 1.4 * least)
        spacing[common[is_own]] = nearby[is_own]
        least = np.ceil(1.3 * least)
    # A heap lies on an even background, where the peak of a tight cluster has shoulders.
    inner, whole = (others_within(values, count, spacing * share) for share in (0.25, 0.5))
    is_peak = 2 * inner - whole > _STANDARD_ERRORS * np.sqrt(whole)
    return np.where(is_peak | (count >= 2 * least), 0, spacing)


def others_within(values: np.ndarray, count: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
    ends = np.cumsum(np.append(0, count))
    first, last = values.searchsorted(values - reach), values.searchsorted(values + reach, "right")
    return ends[last] - ends[first] - count


def read(given: Any, names: list[Any], index: pd.Index) -> list[float | np.ndarray | None]:
    """The argument ``resolution=`` for each column: a number, one for each row, or None."""
    if isinstance(given, pd.DataFrame):
        given = dict(given.items())
    elif not isinstance(given, Mapping) and np.ndim(given) == 2 and len(names) > 1:
        if np.shape(given)[1] != len(names):
            raise ValueError(f"resolution must have a column for each of {names}.")
        given = dict(zip(names, np.transpose(given), strict=True))
    elif not isinstance(given, Mapping):
        given = dict.fromkeys(names, given)
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"resolution names {unknown}, but the columns that take one are {names}.")
    return [_checked(given.get(name), index) for name in names]


def _checked(given: Any, index: pd.Index) -> float | np.ndarray | None:
    if given is None:
        return None
    column = columns.beside(given, index, "resolution")
    steps = columns.numbers(column, "resolution")
    columns.refuse(steps < 0, column, "resolution", "cannot be negative", "Use 0 for exact values.")
    return float(steps[0]) if np.ptp(steps) == 0 else steps
