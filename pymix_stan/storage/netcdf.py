"""A record as one netCDF file: arrays as variables, and the rest as JSON that points to them."""

import io
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

import pymix_stan
from pymix_stan.storage import values

VERSION = "pymix_stan_format"
GROUP = "pymix_stan"


@dataclass(frozen=True, eq=False)
class Variable:
    """An array with a place of its own, for other programs. It is read back as the bare array.

    `coords` has each dimension's labels, or None.
    """

    path: str
    values: np.ndarray
    coords: dict[str, Any]
    is_compressed: bool = False


def checksum(text: bytes, arrays: list[np.ndarray]) -> int:
    total = zlib.crc32(text)
    for array in arrays:
        total = zlib.crc32(array.tobytes(), total)
    return total


def write(record: dict[str, Any], version: int, path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save the fit in.")
    # HDF5 can crash the process when a write fails, so it only ever writes to memory.
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs.update({VERSION: version, "pymix_stan_version": pymix_stan.__version__})
        _fill(file, record)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(buffer.getbuffer())
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _fill(file: Any, record: dict[str, Any]) -> None:
    stored: dict[str, np.ndarray] = {}

    def store(item: Any) -> dict[str, Any] | None:
        if isinstance(item, np.ndarray):
            name = f"array_{len(stored)}"
            dims = dict.fromkeys(f"{name}_dim_{j}" for j in range(item.ndim))
            item = Variable(f"{GROUP}/{name}", item, dims)
        if not isinstance(item, Variable):
            return None
        stored[item.path] = _add(file, item)
        return {"type": "array", "path": item.path, "dtype": item.values.dtype.str}

    tree = values.encode(record, store)
    text = json.dumps({"record": tree, "arrays": list(stored)}, allow_nan=False).encode()
    _add(file, Variable(f"{GROUP}/json", np.frombuffer(text, np.uint8), {"byte": None}))
    file[GROUP].attrs["checksum"] = checksum(text, list(stored.values()))


def _add(file: Any, variable: Variable) -> np.ndarray:
    """Write a variable, and return the numbers that stand for it."""
    array, (group_name, name) = variable.values, variable.path.split("/")
    if array.dtype.kind not in "fiubmM":
        raise TypeError(f"An array of {array.dtype} cannot be saved. Convert it to numbers.")
    group = file[group_name] if group_name in file else file.create_group(group_name)
    for (dim, labels), length in zip(variable.coords.items(), array.shape, strict=True):
        if dim not in group.dimensions:
            group.dimensions[dim] = length
            if labels is not None:
                is_text = np.asarray(labels).dtype.kind == "U"
                dtype = h5py.string_dtype() if is_text else np.dtype(np.int64)
                group.create_variable(dim, (dim,), dtype, np.array(labels, dtype))
    # netCDF has no booleans or dates, so those are kept as integers of the same width.
    numbers = array if array.dtype.kind in "fiu" else array.view(f"i{array.dtype.itemsize}")
    options = {"compression": "gzip"} if variable.is_compressed else {}
    added = group.create_variable(name, tuple(variable.coords), data=numbers, **options)
    if array.dtype == bool:
        added.attrs["dtype"] = "bool"  # xarray's convention
    return numbers


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The open file. Whatever goes wrong in reading it counts as damage."""
    with path.open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                yield file
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"{path} is damaged, or is not a fit saved by pymix_stan. Restore it or fit again."
            ) from error


def verify(file: Any, text: bytes, arrays: list[np.ndarray]) -> None:
    if checksum(text, arrays) != file[GROUP].attrs["checksum"]:
        raise ValueError("the checksum does not match")


def contents(file: Any) -> tuple[Any, ...]:
    """The record as JSON, and its arrays by path."""
    text = file[GROUP]["json"][...].tobytes()
    document = json.loads(text)
    arrays = {path: file[path][...] for path in document["arrays"]}
    verify(file, text, list(arrays.values()))
    return document["record"], arrays


def decoded(tree: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return values.decode(tree, lambda node: arrays[node["path"]].view(node["dtype"]))
