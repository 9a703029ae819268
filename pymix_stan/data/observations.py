"""Read the user's data, and how they were observed, into checked rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import columns, frames
from pymix_stan.data.rows import UNKNOWN, Rows


@dataclass(frozen=True, eq=False)
class Intervals:
    """Censored or binned data: each value lies between `lower` and `upper`, ends included.

    Equal ends give an exact value, and an infinite end leaves that side open.

    Examples
    --------
    >>> times = Intervals([2.5, 8], [2.5, np.inf])  # a death at 2.5; one alive at 8
    """

    lower: Any
    upper: Any


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows in the user's order, with the labels that results carry.

    Attributes
    ----------
    index : Index
        A label for each row.
    unit_index : Index
        A label for each unit: the subjects if there are any, and otherwise `index`.
    truncate : tuple of float or None
        The range outside which no row could have been seen.
    codings : dict
        What is needed to code new rows as these were, such as a formula's levels.
    named : dict
        For each argument that named a column, as in ``exposure="hours"``, that column.
    """

    rows: Rows
    index: pd.Index
    unit_index: pd.Index
    name: str
    truncate: tuple[float, float] | None
    codings: dict[str, Any] = field(default_factory=dict)
    named: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def distinct(self) -> Rows:
        return self.rows.distinct()

    @cached_property
    def n_units(self) -> int:
        """The number of rows, counting repeats, or of subjects."""
        return int(self.rows.unit_count.sum())

    @property
    def unit_noun(self) -> str:
        return "subjects" if {"subject", "number"} & self.rows.extras.keys() else "rows"

    def refuse(self, bad: np.ndarray, fault: str, remedy: str) -> None:
        """Raise a ValueError that shows the first rows where `bad` holds, if there are any."""
        if bad.any():
            y = self.rows.y
            values = pd.Series(y if y.ndim == 1 else y.tolist(), self.index)
            if "upper" in self.rows.extras:
                values = values.astype(str) + " to " + self.rows.extras["upper"].astype(str)
            columns.refuse(bad, values, "data", fault, remedy)


ARGUMENTS = ("counts", "trials", "exposure", "se", "labels", "subject", "truncate")

_OF_NEW_ROWS = {
    "trials": "trials=, which is 1 for a probability",
    "exposure": "exposure=, which is 1 for a rate",
    "se": "se=None for values free of error",
    "subject": "subject=None for rows that each stand alone",
    "groups": "group= for one group, or groups=None for a new one",
    "coords": "coords=None for a site far from all",
}
"""The arguments that describe new rows too, with what can stand in for their columns."""


def observe(data: Any, given: dict[str, Any], *, infinite: bool = False) -> Observations:
    """Check one column of data, and the `ARGUMENTS` that say how it was observed."""
    given = _by_position_unless_labelled(data, given)
    if isinstance(data, Intervals):
        column, y, upper = _intervals(data)
        extras = {"upper": upper}
    else:
        column = columns.series(data, "data")
        y, extras = columns.numbers(column, "data", infinite=infinite), {}
    return attach(y, extras, column.index, "y" if column.name is None else str(column.name), given)


class Named(pd.Series):
    """A column that `by_name` took out of the data."""


def names_in(given: dict[str, Any]) -> dict[str, Any]:
    return {argument: x.name for argument, x in given.items() if isinstance(x, Named)}


def by_name(data: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Take the arguments that name a column, as in ``subject="id"``, out of a table."""
    named = {name: value for name, value in given.items() if isinstance(value, str)}
    if not isinstance(data, pd.DataFrame):
        given = _by_position_unless_labelled(data, given)
    if not named or not frames.has_names(data):
        return data, given
    data = frames.frame(data)
    for name, column in named.items():
        if column not in data:
            raise ValueError(f"{name}={column!r} is not among the columns {list(data.columns)}.")
    found = {name: Named(data[column]) for name, column in named.items()}
    return data.drop(columns=list(named.values())), given | found


def whole_table(data: Any, given: dict[str, Any]) -> pd.DataFrame:
    """The data with the columns that `by_name` took out, as a formula may read those too."""
    taken = {str(x.name): x.array for x in given.values() if isinstance(x, Named)}
    return frames.frame(data.assign(**taken) if taken else data)


def named_again(data: Any, given: dict[str, Any], like: Observations) -> dict[str, Any]:
    """Add the arguments that named columns in training, if the new rows are a table too.

    An argument that is given, even as None, is left as it is.
    """
    wanted = {
        name: like.named[name] for name in _OF_NEW_ROWS if name in like.named.keys() - given.keys()
    }
    if not wanted or not frames.has_names(data):
        return given
    present = frames.frame(data).columns
    for name, column in wanted.items():
        if pd.Index(np.ravel(column)).isin(present).all():
            given = given | {name: column}
        elif name not in ("trials", "exposure") or np.ptp(like.rows.extras["size"]):
            raise ValueError(
                f"The fit had {name}={column!r}, which data lacks. Add it, or pass "
                f"{_OF_NEW_ROWS[name]}."
            )
    return given


def refuse_unused(given: dict[str, Any], method: str, *names: str) -> None:
    for name in names:
        if given.get(name) is not None:
            raise TypeError(f"{method} has no use for {name}=. Leave it out.")


def _by_position_unless_labelled(data: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Data with no index have no labels that a Series beside them could be matched to."""
    labelled = pd.Series | pd.DataFrame
    parts = (data.lower, data.upper) if isinstance(data, Intervals) else (data,)
    if any(isinstance(part, labelled) for part in parts):
        return given
    return {n: x.reset_index(drop=True) if isinstance(x, labelled) else x for n, x in given.items()}


def attach(
    y: np.ndarray, extras: dict[str, np.ndarray], index: pd.Index, name: str, given: dict[str, Any]
) -> Observations:
    """Put checked values together with the `ARGUMENTS` that say how they were observed."""
    if unknown := [each for each in given if each not in ARGUMENTS]:
        raise TypeError(
            f"There is no argument {unknown[0]}=. Those for the data are {ARGUMENTS}; "
            "censored values are passed as Intervals."
        )
    counts, trials, exposure, se, labels, subject, truncate = map(given.get, ARGUMENTS)
    unit_index = index

    def beside(values: Any, name: str) -> pd.Series:
        return columns.beside(values, index, name)

    if trials is not None:
        extras["size"] = columns.whole_numbers(beside(trials, "trials"), "trials")
    if exposure is not None:
        column = beside(exposure, "exposure")
        extras["size"] = columns.numbers(column, "exposure")
        remedy = "Remove the rows that had no exposure."
        columns.refuse(extras["size"] <= 0, column, "exposure", "must be positive", remedy)
    if se is not None:
        column = beside(se, "se")
        extras["se"] = columns.numbers(column, "se")
        columns.refuse(extras["se"] < 0, column, "se", "cannot be negative", "Correct those rows.")
    if labels is not None:
        known = columns.whole_numbers(beside(labels, "labels"), "labels", missing=True)
        extras["label"] = np.nan_to_num(known, nan=UNKNOWN).astype(int)
    if subject is not None:
        extras["subject"], unit_index = columns.codes(beside(subject, "subject"), "subject")
    rows = Rows.of(y, **extras)
    if counts is not None:
        rows = rows.with_count(columns.whole_numbers(beside(counts, "counts"), "counts"))
        if not rows.count.any():
            raise ValueError("counts are all 0, so there are no data. Pass the rows' frequencies.")
    observed = Observations(rows, index, unit_index, name, _range(truncate), named=names_in(given))
    if subject is not None:
        _check_subjects(observed)
    return observed


def _intervals(data: Intervals) -> tuple[pd.Series, np.ndarray, np.ndarray]:
    lower_leads = isinstance(data.lower, pd.Series) or (
        np.ndim(data.lower) > 0 and not isinstance(data.upper, pd.Series)
    )
    leader = columns.series(data.lower if lower_leads else data.upper, "Intervals")
    ends = []
    for given, side, sign in ((data.lower, "lower", "-"), (data.upper, "upper", "")):
        name = f"Intervals' {side}"
        column = columns.beside(given, leader.index, name)
        ends.append(columns.numbers(column, name, missing=True, infinite=True))
        remedy = f"Where that end is open, as for a censored value, use {sign}np.inf."
        columns.refuse(np.isnan(ends[-1]), column, name, "has missing values (NaN)", remedy)
    lower, upper = ends
    bad = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
    columns.refuse(bad, leader, "Intervals", "has a lower end above its upper end", "Swap them.")
    return leader, lower, upper


def _range(truncate: Any) -> tuple[float, float] | None:
    if truncate is None:
        return None
    if np.shape(truncate) != (2,):
        raise ValueError(f"truncate must be a pair (low, high), not {truncate!r}.")
    ends = [
        open_end if end is None else end
        for end, open_end in zip(truncate, (-np.inf, np.inf), strict=True)
    ]
    low, high = columns.numbers(ends, "truncate", infinite=True).tolist()
    if low >= high:
        raise ValueError(f"truncate must be (low, high) with low below high, not {truncate!r}.")
    return low, high


def _check_subjects(observed: Observations) -> None:
    rows = observed.rows
    subject = rows.extras["subject"]
    unseen = np.bincount(subject, rows.count)[subject] == 0
    observed.refuse(unseen, "has a subject whose counts are all 0", "Remove that subject.")
    if rows.unit_label is not None:
        label = rows.extras["label"]
        clash = (label != UNKNOWN) & (label != rows.unit_label[subject])
        observed.refuse(clash, "has different labels for one subject", "Give it one label.")


def clipped(rows: Rows, truncate: tuple[float, float] | None) -> Rows:
    """Cut intervals down to the range in which rows could be seen."""
    if truncate is None or "upper" not in rows.extras:
        return rows
    y = np.where(rows.is_interval, np.maximum(rows.y, truncate[0]), rows.y)
    upper = np.where(rows.is_interval, np.minimum(rows.extras["upper"], truncate[1]), y)
    return Rows(y, rows.count, {**rows.extras, "upper": upper})


def outside(rows: Rows, truncate: tuple[float, float] | None) -> np.ndarray:
    """Whether each row lies wholly outside the range in which rows could be seen."""
    if truncate is None:
        return np.zeros(len(rows), bool)
    low, high = truncate
    return (rows.extras.get("upper", rows.y) < low) | (rows.y > high)
