"""Python's and pandas's values as JSON. An object with a "type" stands for what JSON lacks."""

import contextlib
import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "tuple": (tuple, list, tuple),
    "dict": (dict, lambda x: [list(pair) for pair in x.items()], dict),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda x: datetime.timedelta(*x),
    ),
    "pandas.Timestamp": (pd.Timestamp, str, pd.Timestamp),
    "pandas.Timedelta": (pd.Timedelta, str, pd.Timedelta),
    "pandas.Period": (pd.Period, lambda x: [str(x), x.freqstr], lambda x: pd.Period(*x)),
    "pandas.Interval": (
        pd.Interval,
        lambda x: [x.left, x.right, x.closed],
        lambda x: pd.Interval(*x),
    ),
}
"""By name: the type, its plainer form, and the way back."""
_NAMES = {kind: name for name, (kind, _, _) in _SCALARS.items()}


def encode(value: Any, store: Callable[[Any], Any]) -> Any:
    """`store` puts an array away and returns its reference; for anything else it returns None."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    value = value.item() if isinstance(value, np.generic) else value
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(item, store) for item in value]
    if kind is dict and all(type(name) is str and name != "type" for name in value):
        return {name: encode(item, store) for name, item in value.items()}
    if isinstance(value, pd.Index):
        return {"type": "index", "value": encode(_parts(value), store)}
    if name := _NAMES.get(tuple if isinstance(value, tuple) else kind):
        return {"type": name, "value": encode(_SCALARS[name][1](value), store)}
    if (reference := store(value)) is None:
        raise TypeError(
            f"{value!r} cannot be saved, as it is a {kind.__name__}. Use text, numbers or dates "
            "for labels and levels, or pickle the fit."
        )
    return reference


def decode(node: Any, fetch: Callable[[Any], np.ndarray]) -> Any:
    if isinstance(node, list):
        return [decode(item, fetch) for item in node]
    if not isinstance(node, dict):
        return node
    if "type" not in node:
        return {name: decode(item, fetch) for name, item in node.items()}
    if node["type"] == "array":
        return fetch(node)
    rebuild = index if node["type"] == "index" else _SCALARS[node["type"]][2]
    return rebuild(decode(node["value"], fetch))


def _parts(labels: pd.Index) -> dict[str, Any]:
    parts: dict[str, Any] = {"names": list(labels.names)}
    if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        parts["freq"] = labels.freqstr
    if isinstance(labels, pd.RangeIndex):
        return parts | {"range": [labels.start, labels.stop, labels.step]}
    if isinstance(labels, pd.MultiIndex):
        return parts | {"levels": [labels.get_level_values(i) for i in range(labels.nlevels)]}
    if isinstance(labels, pd.CategoricalIndex):
        coding = {"codes": labels.codes, "categories": labels.categories, "ordered": labels.ordered}
        return parts | coding
    if isinstance(labels, pd.IntervalIndex):
        return parts | {"left": labels.left, "right": labels.right, "closed": labels.closed}
    parts["dtype"] = str(labels.dtype)
    if isinstance(labels.dtype, np.dtype) and labels.dtype != object:
        return parts | {"values": labels.to_numpy()}
    try:
        pd.api.types.pandas_dtype(parts["dtype"])
    except TypeError, NotImplementedError:
        # pandas cannot rebuild every type of Arrow's from its name; the labels are enough.
        parts["dtype"] = "object"
    gaps = labels.isna()
    return parts | {"values": [None if gap else x for x, gap in zip(labels, gaps, strict=True)]}


def index(parts: dict[str, Any]) -> pd.Index:
    if "range" in parts:
        labels = pd.RangeIndex(*parts["range"])
    elif "levels" in parts:
        labels = pd.MultiIndex.from_arrays(parts["levels"])
    elif "codes" in parts:
        codes = pd.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
        labels = pd.CategoricalIndex(codes)
    elif "closed" in parts:
        labels = pd.IntervalIndex.from_arrays(parts["left"], parts["right"], parts["closed"])
    else:
        labels = pd.Index(parts["values"], dtype=parts["dtype"], tupleize_cols=False)
    if parts.get("freq"):
        # Nor can a calendar of the user's own be rebuilt from its name.
        with contextlib.suppress(ValueError):
            labels.freq = parts["freq"]
    return labels.set_names(parts["names"])
