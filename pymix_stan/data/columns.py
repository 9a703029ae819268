"""Turn one column, however the user holds it, into a checked NumPy array."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

_ROWS_SHOWN = 5
_NOT_NUMBERS = {"complex", "date", "datetime", "datetime64", "timedelta", "timedelta64", "period"}


def series(values: Any, name: str) -> pd.Series:
    """Return one column as a Series that keeps its index and name."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, str | bytes | Mapping | Set) or values is None:
        raise TypeError(f"{name} must be a list, array or Series, not {type(values).__name__}.")
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    try:
        dimensions = np.ndim(values)
    except ValueError:
        raise ValueError(f"{name} must be one column, but its rows differ in length.") from None
    if dimensions == 0:
        return pd.Series([np.asarray(values).item()])
    if dimensions == 1:
        return pd.Series(values)
    if np.shape(values)[1:] != (1,):
        held = f"its shape is {np.shape(values)}"
        if isinstance(values, pd.DataFrame):
            held = f"it has the columns {list(values.columns[:_ROWS_SHOWN])}"
        raise ValueError(f"{name} must be one column, but {held}. Select one column.")
    if isinstance(values, pd.DataFrame):
        return values.iloc[:, 0]
    return pd.DataFrame(values)[0].rename(None)


def refuse(bad: np.ndarray, column: pd.Series, name: str, fault: str, remedy: str) -> None:
    """Raise a ValueError that shows the first rows where ``bad`` holds, if there are any."""
    if not bad.any():
        return
    first = column.iloc[np.flatnonzero(bad)[:_ROWS_SHOWN]]
    shown = ", ".join(f"row {label} ({str(value)[:40]})" for label, value in first.items())
    more = f" and {bad.sum() - len(first)} more" if bad.sum() > len(first) else ""
    raise ValueError(f"{name} {fault}: {shown}{more}. {remedy}")


def numbers(values: Any, name: str, *, missing: bool = False, infinite: bool = False) -> np.ndarray:
    """Return a column as floats, refusing text and, unless allowed, gaps and infinities."""
    column = series(values, name)
    if column.empty:
        raise ValueError(f"{name} is empty. Pass at least one value.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    held = pd.api.types.infer_dtype(column)
    if held in _NOT_NUMBERS:
        raise TypeError(f"{name} holds {held} values. Convert them to real numbers first.")
    result = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    gaps = np.isnan(result)
    if gaps.any():
        text = gaps & column.notna().to_numpy()
        remedy = "Correct or remove them."
        if gaps.all():
            remedy = "None is a number, so leave this column out. LatentClass takes categories."
        refuse(text, column, name, "has values that are not numbers", remedy)
        if not missing:
            refuse(
                gaps, column, name, "has missing values (NaN)", "Remove those rows or fill them."
            )
    if not infinite:
        remedy = "Remove those rows, or pass censored values as Intervals."
        refuse(np.isinf(result), column, name, "has infinite values", remedy)
    return result


def whole_numbers(values: Any, name: str, *, missing: bool = False) -> np.ndarray:
    """Return a column of non-negative whole numbers, as floats."""
    result = numbers(values, name, missing=missing)
    bad = (result < 0) | (result > np.floor(result))
    fault = "must hold whole numbers from 0 (non-negative integers)"
    refuse(bad, series(values, name), name, fault, "Correct those rows.")
    return result


def beside(values: Any, index: pd.Index, name: str) -> pd.Series:
    """Line a column up with the data's rows.

    A single value is repeated. A Series that holds the data's labels in another order is matched
    by label, as pandas would; values with no labels of their own are matched by position.
    """
    if isinstance(values, str):
        raise TypeError(
            f"{name}={values!r} names a column, but the data are not a DataFrame. Pass the values."
        )
    column = series(values, name)
    if np.ndim(values) == 0:
        return pd.Series(column.iloc[0], index=index)
    if len(column) != len(index):
        raise ValueError(
            f"{name} has {len(column)} values but the data have {len(index)} rows. "
            "Pass one value for each row."
        )
    labelled = isinstance(values, pd.Series | pd.DataFrame) and not column.index.equals(index)
    if labelled and column.index.is_unique and index.is_unique and index.isin(column.index).all():
        return column.reindex(index)
    if labelled and not column.index.equals(pd.RangeIndex(len(index))):
        raise ValueError(
            f"{name} has an index that does not match the data's. Give both the same index, or "
            "pass an array to match them by position."
        )
    return column.set_axis(index)


def codes(column: pd.Series, name: str) -> tuple[np.ndarray, pd.Index]:
    """Number the distinct values of a column from 0, in sorted order, and return them too."""
    refuse(column.isna().to_numpy(), column, name, "has missing values", "Fill them in.")
    numbered, values = pd.factorize(column, sort=True)
    return numbered, values.rename(name if column.name is None else column.name)
