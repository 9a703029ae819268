"""The check on plain arrays that users pass to `relabel` and `partition`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def checked(values: ArrayLike, name: str, axes: tuple[str, ...]) -> NDArray[Any]:
    """Finite real numbers with these axes, none of them empty, in their own dtype."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {array.dtype}: pass real numbers.")
    if array.ndim != len(axes) or array.size == 0:
        raise ValueError(f"{name} must have shape ({', '.join(axes)}), none 0, not {array.shape}.")
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name}{where} is NaN or infinite: remove or replace it.")
    return array
