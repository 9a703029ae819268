"""One netCDF file for a fit: ArviZ's groups, and one more from which the fit is rebuilt.

That group holds the arrays, and a JSON outline of the frozen dataclasses around them. Only the
dataclasses of this package can be named there, so loading runs no code from the file.
"""

import contextlib
import dataclasses
import datetime
import json
import sys
import uuid
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1

_PACKAGE = __name__.partition(".")[0]
_GROUP = "pymix_stan"
_VERSION = "pymix_stan_format"

T = TypeVar("T")


def _classes() -> dict[str, type]:
    modules = [
        module for name, module in list(sys.modules.items()) if name.startswith(f"{_PACKAGE}.")
    ]
    members = [value for module in modules for value in vars(module).values()]
    return {
        _class_name(cls): cls
        for cls in members
        if isinstance(cls, type)
        and dataclasses.is_dataclass(cls)
        and cls.__module__.startswith(_PACKAGE)
    }


def _class_name(cls: type) -> str:
    """A name that survives moving the class; kernels and priors have some names in common."""
    layer = cls.__module__.split(".")[1]
    return f"{layer}.{cls.__name__}" if layer in ("kernels", "priors") else cls.__name__


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        if not any(value is held for held in arrays):
            arrays.append(value)
        return {
            "array": next(i for i, held in enumerate(arrays) if held is value),
            "dtype": value.dtype.str,
        }
    if isinstance(value, pd.Index):
        return {"index": _encode(_index_parts(value), arrays)}
    if dataclasses.is_dataclass(value):
        fields = {
            item.name.lstrip("_"): getattr(value, item.name) for item in dataclasses.fields(value)
        }
        return {"class": _class_name(type(value)), "fields": _encode(fields, arrays)}
    if isinstance(value, dict):
        return {"dict": {name: _encode(item, arrays) for name, item in value.items()}}
    if isinstance(value, tuple | list):
        return {type(value).__name__: [_encode(item, arrays) for item in value]}
    if type(value) is datetime.date:
        return {"date": value.isoformat()}
    value = value.item() if isinstance(value, np.generic) else value
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _decode(node: Any, arrays: Any, classes: dict[str, type]) -> Any:
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]].view(node["dtype"])
    if "date" in node:
        return datetime.date.fromisoformat(node["date"])
    if "index" in node:
        return _index(_decode(node["index"], arrays, classes))
    if "class" in node:
        cls, given = classes[node["class"]], _decode(node["fields"], arrays, classes)
        names = {item.name.lstrip("_"): item.name for item in dataclasses.fields(cls)}
        return cls(**{names[name]: item for name, item in given.items()})
    if "dict" in node:
        return {name: _decode(item, arrays, classes) for name, item in node["dict"].items()}
    kind = tuple if "tuple" in node else list
    return kind(_decode(item, arrays, classes) for item in node[kind.__name__])


def _index_parts(index: pd.Index) -> dict[str, Any]:
    parts: dict[str, Any] = {"names": list(index.names)}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        parts["freq"] = index.freqstr
    if isinstance(index, pd.RangeIndex):
        return parts | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.MultiIndex):
        return parts | {"levels": [index.get_level_values(i) for i in range(index.nlevels)]}
    if isinstance(index, pd.CategoricalIndex):
        return parts | {
            "codes": index.codes,
            "categories": index.categories,
            "ordered": index.ordered,
        }
    if isinstance(index, pd.IntervalIndex):
        return parts | {"left": index.left, "right": index.right, "closed": index.closed}
    if isinstance(index.dtype, np.dtype) and index.dtype != object:
        return parts | {"values": index.to_numpy(), "dtype": str(index.dtype)}
    values = [None if gap else label for label, gap in zip(index, index.isna(), strict=True)]
    return parts | {"values": values, "dtype": str(index.dtype)}


def _index(parts: dict[str, Any]) -> pd.Index:
    if "range" in parts:
        index = pd.RangeIndex(*parts["range"])
    elif "levels" in parts:
        index = pd.MultiIndex.from_arrays(parts["levels"])
    elif "codes" in parts:
        codes = pd.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
        index = pd.CategoricalIndex(codes)
    elif "closed" in parts:
        index = pd.IntervalIndex.from_arrays(parts["left"], parts["right"], parts["closed"])
    else:
        index = pd.Index(parts["values"], dtype=parts["dtype"], tupleize_cols=False)
    if parts.get("freq"):
        # A calendar of the user's own cannot be rebuilt from its name; the labels are enough.
        with contextlib.suppress(ValueError):
            index.freq = parts["freq"]
    return index.set_names(parts["names"])


def _checksum(outline: str, arrays: list[np.ndarray]) -> int:
    total = zlib.crc32(outline.encode())
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).tobytes(), total)
    return total


def save(fit: Any, tree: "xr.DataTree", path: Path) -> None:
    import xarray as xr

    found: list[np.ndarray] = []
    outline = json.dumps(_encode(fit, found))
    # netCDF has no booleans or dates, so each array is kept as numbers of its own width.
    arrays = [a if a.dtype.kind in "fiu" else a.view(f"i{a.dtype.itemsize}") for a in found]
    variables = {
        f"array_{i}": ([f"axis_{i}_{j}" for j in range(a.ndim)], a) for i, a in enumerate(arrays)
    }
    variables["outline"] = (["byte"], np.frombuffer(outline.encode(), np.uint8))
    tree = tree.copy()
    # The outline keeps the rows' labels, which netCDF could not hold in every form.
    tree["observed_data"] = tree["observed_data"].to_dataset().drop_vars("row")
    tree[_GROUP] = xr.Dataset(variables, attrs={"checksum": _checksum(outline, arrays)})
    tree.attrs[_VERSION] = FORMAT
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save the fit in.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        tree.to_netcdf(partial, engine="h5netcdf")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path, kind: type[T]) -> T:
    import h5netcdf

    damaged = f"{path} is damaged, or is not a fit saved by pymix_stan. Restore it or fit again."
    with path.open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                version = int(file.attrs[_VERSION])
                if version <= FORMAT:
                    group = file[_GROUP]
                    outline = group["outline"][...].tobytes().decode()
                    arrays = [group[f"array_{i}"][...] for i in range(len(group.variables) - 1)]
                    if _checksum(outline, arrays) != group.attrs["checksum"]:
                        raise ValueError("the checksum does not match")
                    fit = _decode(json.loads(outline), arrays, _classes())
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(damaged) from error
    if version > FORMAT:
        raise ValueError(
            f"{path} has format version {version}, from a newer pymix_stan; this one reads up to "
            f"{FORMAT}. Upgrade pymix_stan."
        )
    if not isinstance(fit, kind):
        raise ValueError(damaged)
    return fit
