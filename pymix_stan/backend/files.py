"""Write CmdStan's input and read its output, with no Python work per number or per column."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = dict[str, NDArray[np.float64]]


def write_json(path: Path, variables: Mapping[str, Any]) -> str:
    """Write data, starting values or a metric, and return the path as a string."""
    from stanio.json import dump_stan_json

    path.write_text(dump_stan_json(without_empty(variables)))
    return str(path)


def without_empty(variables: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Leave out zero-size arrays: JSON cannot give their shape, and Stan does not ask for them."""
    arrays = {name: np.asarray(value) for name, value in variables.items()}
    return {name: array for name, array in arrays.items() if array.size}


def read_csv(path: Path) -> tuple[bytes, NDArray[np.float64]]:
    """Give the header of a Stan CSV file, and its numbers by row and column."""
    with path.open("rb", buffering=1 << 16) as file:
        lines = [line for line in file if not line.startswith((b"#", b"\n"))]
    if len(lines) < 2 or not lines[-1].endswith(b"\n"):
        raise EOFError(f"Stan stopped before it had written {path}.")
    return lines[0].rstrip(), np.loadtxt(lines[1:], delimiter=",", comments=None, ndmin=2)


def split_variables(header: bytes, table: NDArray[np.float64]) -> Values:
    """Replace the last axis of `table`, the CSV's columns, by each variable's own shape."""
    leading = table.shape[:-1]
    values = {}
    start = 0
    for name, shape in _shapes(header).items():
        stop = start + math.prod(shape)
        # Stan's first index runs fastest, for arrays and matrices alike.
        block = table[..., start:stop].reshape(*leading, *shape[::-1])
        axes = range(len(leading), block.ndim)
        values[name] = np.ascontiguousarray(np.moveaxis(block, axes, axes[::-1]))
        start = stop
    return values


def _shapes(header: bytes) -> dict[str, tuple[int, ...]]:
    """Read each variable's shape from the name of its last column, such as ``mu.20.3``."""
    if b":" in header:
        raise ValueError("The program outputs a tuple. Output its parts as separate variables.")
    text = b"," + header
    shapes = {}
    end = len(text)
    while end > 0:
        start = text.rfind(b",", 0, end)
        name, *indices = text[start + 1 : end].split(b".")
        shapes[name.decode()] = tuple(map(int, indices))
        end = start - _length_before_last(name, shapes[name.decode()])
    return dict(reversed(shapes.items()))


def _length_before_last(name: bytes, shape: tuple[int, ...]) -> int:
    """Count the header's characters for all but the last column of a variable, commas included."""
    columns = math.prod(shape)
    length = (columns - 1) * (1 + len(name) + len(shape))
    for size in shape:
        width = len(str(size))
        digits = sum(size + 1 - 10**power for power in range(width))  # in all of 1, 2, ..., size
        length += digits * (columns // size) - width
    return length
