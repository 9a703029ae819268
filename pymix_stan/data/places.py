"""Read which group or site each row comes from."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import columns, frames
from pymix_stan.data.observations import Observations, by_name, named_again
from pymix_stan.data.rows import Rows

Reader = Callable[[Any, dict[str, Any]], Observations]
"""Reads the data, and the arguments that say how they were observed."""

_PRIORS = {"groups": "HierarchicalDP, NestedDP or CommonPlusGroupDP", "coords": "LatentSticks"}
_NAMES_SHOWN = 12
_MOST_SITES = 1000


def observe(read: Reader, data: Any, given: dict[str, Any], argument: str | None) -> Observations:
    """Read training rows, for weights that need `argument`, if any."""
    if "group" in given:
        raise TypeError("group= picks one group of a fit. To fit, pass groups=, one for each row.")
    _refuse_others(given, argument)
    if argument is None:
        return read(*by_name(data, given))
    if given.get(argument) is None:
        raise ValueError(
            f"These weights need {argument}=, with a value for each row or the name of a column."
        )
    asked = given[argument]
    data, given = by_name(*_with_named_coords(data, given))
    values = given.pop(argument)
    observed = read(data, given)
    if isinstance(asked, str) or (argument == "coords" and _are_names(asked)):
        observed = replace(observed, named=observed.named | {argument: asked})
    if argument == "coords":
        return _with_sites(observed, frames.frame(values))
    group, names = columns.codes(
        columns.beside(_listed(values), observed.index, "groups"), "groups"
    )
    return _with(observed, {"group": group}, {"groups": names})


def observe_new(read: Reader, data: Any, given: dict[str, Any], like: Observations) -> Observations:
    """Read rows to predict at. Unless they are placed, they are of a new group or far site."""
    if "truncate" in given or "counts" in given:
        raise TypeError("truncate= and counts= belong to fit(); results are for one row each.")
    given = dict(given)
    if (one := given.pop("group", None)) is not None:
        if given.get("groups") is not None:
            raise TypeError("Pass group= for one group, or groups= for each row's, but not both.")
        # Wrapped, a name is taken neither for a column nor, if it is a tuple, for several names.
        given["groups"] = _One(one) if isinstance(one, Hashable) else one
    argument = next((name for name in _PRIORS if name in like.codings), None)
    _refuse_others(given, argument)
    names = like.codings.get("columns")
    if isinstance(data, pd.Series) and names is not None and names.isin(data.index).all():
        data = data.to_frame().T.infer_objects()  # one row of a table
    data, given = by_name(*_with_named_coords(data, named_again(data, given, like)))
    given = {name: x for name, x in given.items() if x is not None or name not in _PRIORS}
    if argument is None:
        return read(data, given)
    values = given.pop(argument, None)
    observed = read(data, given)
    if argument == "coords":
        points = np.nan if values is None else coordinates(values, like, observed.index)
        shape = len(observed.rows), len(like.codings["coords"])
        return _with(observed, {"coords": np.broadcast_to(points, shape)}, {})
    names = like.codings["groups"]
    if values is None:
        group = np.array([len(names)])
    elif isinstance(values, _One):
        group = numbers_of([values.name], names)
    else:
        group = numbers_of(columns.beside(_listed(values), observed.index, "groups"), names)
    return _with(observed, {"group": np.resize(group, len(observed.rows))}, {})


def numbers_of(values: Any, names: pd.Index) -> np.ndarray:
    """The number of each named group."""
    wanted = pd.Index(list(values), tupleize_cols=False)
    numbers = pd.Index(list(names), tupleize_cols=False).get_indexer(wanted)
    if (numbers < 0).any():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        raise ValueError(
            f"There is no group {wanted[numbers < 0].tolist()[0]!r} in the fit. It has "
            f"{names[:_NAMES_SHOWN].tolist()}{more}. For a new group, leave the name out."
        )
    return numbers


def coordinates(values: Any, like: Observations, index: pd.Index | None = None) -> np.ndarray:
    """New coordinates as (row, coordinate): of one site, or lined up with `index`."""
    names = like.codings["coords"]
    if len(names) == 1 and not isinstance(values, pd.DataFrame):
        values = columns.series(values, "coords").to_frame(names[0])
    table = frames.frame(values, names)
    return _numbers(table, table.index if index is None or len(table) == 1 else index)


def _numbers(table: pd.DataFrame, index: pd.Index) -> np.ndarray:
    lined_up = (columns.beside(table[name], index, "coords") for name in table)
    return np.column_stack([columns.numbers(column, "coords") for column in lined_up])


def _are_names(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(name, str) for name in values)


def _with_named_coords(data: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Take coordinates that are given as a list of column names out of a DataFrame."""
    names = given.get("coords")
    if not _are_names(names) or not frames.has_names(data):
        return data, dict(given)
    data = frames.frame(data)
    frames.require(data, given["coords"])
    return data.drop(columns=names), given | {"coords": data[names]}


def _with_sites(observed: Observations, table: pd.DataFrame) -> Observations:
    sites, site = np.unique(_numbers(table, observed.index), axis=0, return_inverse=True)
    if (is_constant := np.ptp(sites, axis=0) == 0).any():
        raise ValueError(
            f"coords has the same value in every row of {table.columns[is_constant].tolist()}, so "
            "no range can be learned for it. Leave that coordinate out."
        )
    if len(sites) > _MOST_SITES:
        raise ValueError(
            f"coords has {len(sites)} distinct sites, and the work grows with their cube; the "
            f"limit is {_MOST_SITES}. Round the coordinates, so that nearby rows share a site."
        )
    if {"upper", "se"} & observed.rows.extras.keys():
        raise ValueError("coords= takes exact values, not Intervals or se=.")
    return _with(observed, {"site": site.ravel()}, {"sites": sites, "coords": table.columns})


def in_group(rows: Rows, number: int) -> Rows:
    return replace(rows, extras=rows.extras | {"group": np.full(len(rows), number)})


def group_sizes(observed: Observations) -> np.ndarray:
    """The units in each group, and last the 0 of a new group."""
    rows, n_groups = observed.rows, len(observed.codings["groups"]) + 1
    return np.bincount(rows.by_unit(rows.extras["group"]), rows.unit_count, n_groups)


class _One:
    def __init__(self, name: Any) -> None:
        self.name = name


def _listed(values: Any) -> Any:
    """Names that are tuples, such as (site, year), would otherwise be read as several columns."""
    if isinstance(values, list | pd.MultiIndex) and all(isinstance(x, tuple) for x in values):
        return np.fromiter(values, object)
    return values


def _refuse_others(given: dict[str, Any], argument: str | None) -> None:
    for name, priors in _PRIORS.items():
        if name != argument and given.get(name) is not None:
            raise TypeError(f"{name}= is for a model whose weights are {priors}.")


def _with(observed: Observations, extras: dict[str, Any], codings: dict[str, Any]) -> Observations:
    rows = replace(observed.rows, extras=observed.rows.extras | extras)
    if (group := extras.get("group")) is not None:
        fault, remedy = "has a subject in several groups", "Give each subject one group."
        observed.refuse(group != rows.by_unit(group)[rows.units], fault, remedy)
    elif rows.extras.keys() & {"subject", "label"} or observed.truncate:
        name = "truncate" if observed.truncate else "labels" if rows.subject is None else "subject"
        raise ValueError(f"{name}= cannot be combined with coords=. Leave it out.")
    return replace(observed, rows=rows, codings=observed.codings | codings)
