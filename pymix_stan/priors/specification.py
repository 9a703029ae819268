"""Frozen values that check their fields and print as the call that makes them."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np


def show(value: Any, spread: float = math.inf) -> str:
    """Write a value to four significant figures, or as many as resolve `spread` that finely."""
    if isinstance(value, tuple):
        return "[" + ", ".join(show(item, spread) for item in value) + "]"
    if not isinstance(value, float):
        return repr(value)
    extra = round(math.log10(abs(value) / spread)) if 0 < spread < abs(value) < math.inf else 0
    rounded = float(f"{value:.{min(4 + extra, 17)}g}")
    return repr(rounded).removesuffix(".0")


@dataclass(frozen=True, repr=False)
class Specification:
    """A frozen value that checks its fields and prints as the call that makes it."""

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arguments = (
            f"{name}={show(value, self._spread(name))}"
            for name, value in values.items()
            if value is not None and not (isinstance(value, float) and math.isinf(value))
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _spread(self, name: str) -> float:
        """The smallest difference in a field that its printed form must not hide."""
        return math.inf

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _label(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

    def _check_positive(self, *names: str) -> None:
        for name in names:
            self._set(name, positive(getattr(self, name), self._label(name)))

    def _check_real(self, *names: str) -> None:
        for name in names:
            self._set(name, real(getattr(self, name), self._label(name)))

    def _check_whole(self, *names: str) -> None:
        for name in names:
            self._set(name, whole(getattr(self, name), self._label(name)))


def real(value: Any, name: str, *, infinite: bool = False) -> float:
    """Return one number as a plain float, or say what is wrong with it."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if math.isnan(value) or (math.isinf(value) and not infinite):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    return float(value)


def positive(value: Any, name: str) -> float:
    """Return one finite number above zero."""
    number = real(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be positive, not {show(number)}.")
    return number


def whole(value: Any, name: str) -> int:
    """Return one whole number of at least 1."""
    number = real(value, name)
    if number < 1 or not number.is_integer():
        raise ValueError(f"{name} must be a whole number of at least 1, not {value}.")
    return int(number)
