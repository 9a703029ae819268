"""Data of several columns, however the user holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def has_names(data: Any) -> bool:
    """Whether the data are a table whose columns have names."""
    if isinstance(data, list):
        return bool(data) and all(isinstance(row, Mapping) for row in data)
    is_structured = getattr(getattr(data, "dtype", None), "names", None)
    is_table = hasattr(type(data), "columns")
    return isinstance(data, Mapping) or is_table or bool(is_structured)


def frame(data: Any, like: pd.Index | None = None) -> pd.DataFrame:
    """Return a DataFrame with distinct column names.

    With `like`, it has exactly those columns: matched by name, or by position in an array.
    """
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if isinstance(data, pd.Series) and like is not None and like.isin(data.index).all():
        data = data.to_frame().T.infer_objects()
    if isinstance(data, Mapping) and all(np.ndim(value) == 0 for value in data.values()):
        data = [data]
    elif not has_names(data) and not isinstance(data, pd.Series) and np.shape(data) != (0,):
        if np.ndim(data) not in (1, 2):
            raise TypeError(
                "data must be a DataFrame, or an array with a row for each observation."
            )
        if like is not None:
            table = pd.DataFrame([data] if np.ndim(data) == 1 and len(like) > 1 else data)
            if table.shape[1] != len(like):
                raise ValueError(
                    f"data has {table.shape[1]} columns but the fit has {len(like)}: {list(like)}."
                )
            return table.set_axis(like, axis=1)
    table = pd.DataFrame(data)
    if table.empty:
        raise ValueError("data is empty. Pass at least one row and one column.")
    if not table.columns.is_unique:
        repeated = list(table.columns[table.columns.duplicated()])
        raise ValueError(f"data has more than one column named {repeated}. Rename or drop them.")
    if like is None:
        return table
    require(table, list(like))
    return table[list(like)]


def require(table: pd.DataFrame, names: list[Any]) -> None:
    if lacking := [name for name in names if name not in table.columns]:
        raise ValueError(f"data lacks the columns {lacking}. It has {list(table.columns)}.")


def dependent_columns(values: np.ndarray) -> np.ndarray:
    """The positions of columns that are linear functions of one another, if there are any."""
    norms = np.linalg.norm(values, axis=0)
    if not norms.all():
        return np.flatnonzero(norms == 0)
    constant = np.flatnonzero(np.ptp(values, axis=0) <= 1e-13 * np.abs(values[0]))
    if len(constant) > 1:
        return constant
    if len(constant):
        # Beside an intercept, only a column's differences count, however far from 0 it lies.
        centred = values - values.mean(axis=0)
        centred[:, constant] = 1
        values, norms = centred, np.linalg.norm(centred, axis=0)
    _, singular, directions = np.linalg.svd(np.linalg.qr(values / norms, mode="r"))
    if len(singular) == values.shape[1] and singular[-1] > 1e-7:
        return np.zeros(0, int)
    return np.flatnonzero(np.abs(directions[-1]) > 1e-4)
