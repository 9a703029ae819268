"""What default priors need to know about the data: where they lie and how finely."""

import math
from dataclasses import dataclass

import numpy as np

from pymix_stan.data import resolution
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.scalar.axes import AXES

_WIDEST = 1e60
_FURTHEST = 1e12
"""In interquartile ranges. A prior that reaches further leaves the other rows no digits."""
_NEIGHBOURS = 10


@dataclass(frozen=True)
class Spread:
    """The range of the data on a kernel's own scale.

    Attributes
    ----------
    least_sd : float
        A tenth of the finest cell, within which the likelihood is flat; 0 if no value is repeated.
    reach : float
        How far from the mean a component may be expected: the data's standard deviation, or more
        if that would leave some row over three of them away.
    sd : float
        The data's standard deviation.
    detail : float
        The shortest stretch that holds 2% of the rows, and ten, not counting heaps and atoms.
    has_atoms : bool
        Whether any value is `recurring`, and no wide cell explains that.
    """

    low: float
    high: float
    least_sd: float = 0.0
    mean: float = 0.0
    reach: float = 1.0
    sd: float = 1.0
    detail: float = 1.0
    has_atoms: bool = False

    @property
    def middle(self) -> float:
        return self.low + (self.high - self.low) / 2

    @property
    def width(self) -> float:
        return self.high - self.low or abs(self.high) or 1.0


def spread_of(rows: Rows, axis: str, truncated: bool, name: str = "data") -> Spread:
    """The spread of distinct rows of continuous values."""
    if axis == "log" and rows.points.min() <= 0:
        rows = rows.take(rows.points > 0)
    if not len(rows):
        return Spread(0.0, 0.0)
    tallied = resolution.tally(Rows(rows.points, rows.count), relative=axis != "linear")
    values, count = AXES[axis](tallied.y), tallied.count
    _check_range(values, name)
    low, high = values[[0, -1]].tolist()
    mean = float(np.average(values, weights=count))
    sd = math.sqrt(np.average((values - mean) ** 2, weights=count)) or abs(mean) or 1.0
    # Components can lie beyond data that were cut off.
    is_cut = truncated or np.isinf(np.append(rows.y, rows.extras.get("upper", 0))).any()
    reach = max(sd, (high - mean) / 3, (mean - low) / 3) * (3 if is_cut else 1)
    is_heap = _has_wide_cell(rows, tallied)
    is_atom = recurring(tallied) & ~is_heap & (not rows.is_interval.any())
    is_plain = ~is_atom & ~is_heap
    detail = _shortest_stretch(values[is_plain], count[is_plain]) or sd
    # LatentSticks takes no cells, and at this width a density gains nothing by sitting on a tie.
    at_sites = "site" in rows.extras and len(tallied) > resolution.HANDFUL
    least_sd = _finest_cell(rows, tallied, axis) * (0.6 if at_sites else 0.1)
    return Spread(low, high, least_sd, mean, reach, sd, detail, bool(is_atom.any()))


def _has_wide_cell(rows: Rows, tallied: Rows) -> np.ndarray:
    """Whether each value was rounded more coarsely than others, so that its copies are no spike."""
    if (widths := rows.extras.get("resolution")) is None:
        return np.zeros(len(tallied), bool)
    steps = resolution.Steps.of(rows.points, widths).at(tallied.y)
    is_wide = steps > 1.5 * np.diff(tallied.y).min(initial=np.inf)
    return is_wide & ~is_wide.all()


def _check_range(values: np.ndarray, name: str) -> None:
    width = values[-1] - values[0]
    if width and not 1 / _WIDEST < width < _WIDEST:
        raise ValueError(
            f"{name} has a range of {width:.3g}, whose square floating point cannot hold "
            "safely. Rescale it to other units."
        )
    lower, upper = values[[len(values) // 4, -1 - len(values) // 4]]
    if width > _FURTHEST * (upper - lower) > 0:
        far = values[-1] if values[-1] - upper > lower - values[0] else values[0]
        raise ValueError(
            f"{name} has the value {far:g}, too far from the others ({lower:g} to {upper:g}) for "
            "floating point to hold both. If it marks a missing value, remove it."
        )


def _finest_cell(rows: Rows, tallied: Rows, axis: str) -> float:
    """The width on `axis` of the narrowest bin or cell; 0 if no component can sit on a tie."""
    stretch = {"linear": 1.0, "log": 1 / max(tallied.y[-1], 1e-300), "logit": 4.0}[axis]
    if rows.is_interval.all():
        widths = rows.extras["upper"] - rows.y
        return float(stretch * widths.min()) if np.isfinite(widths).any() else 0.0
    has_errors = "se" in rows.extras and rows.extras["se"].min() > 0
    if has_errors or len(tallied) < 2 or tallied.count.max() < 2:
        return 0.0
    stated = rows.extras.get("resolution", np.zeros(0))
    return float(stretch * stated[stated > 0].min(initial=np.diff(tallied.y).min()))


def recurring(tallied: Rows) -> np.ndarray:
    """Whether each value occurs ten times as often as its neighbours, as zero earnings do."""
    values, count = tallied.y, tallied.count
    result = np.zeros(len(values), bool)
    if len(values) < 2 * _NEIGHBOURS or not len(at := np.flatnonzero(count >= 10)):
        return result
    first = np.clip(at - _NEIGHBOURS // 2, 0, len(values) - _NEIGHBOURS - 1)
    beside = count[first[:, None] + np.arange(_NEIGHBOURS + 1)].sum(axis=1) - count[at]
    # The peak of a tight cluster has shoulders.
    padded = np.pad(count, 1)
    result[at] = count[at] >= np.maximum(beside, 10 * np.minimum(padded[at], padded[at + 2]))
    return result


def _shortest_stretch(values: np.ndarray, count: np.ndarray) -> float:
    ends = np.cumsum(count)
    # An even sample of the starting points is as good as all of them.
    first = np.arange(0, len(values), 1 + len(values) // 2000)
    last = np.searchsorted(ends, ends[first] - count[first] + max(0.02 * count.sum(), 10))
    last = np.maximum(last, first + 1)
    fits = last < len(values)
    return float((values[last[fits]] - values[first[fits]]).min()) if fits.any() else 0.0


def share_bounds(rows: Rows, x: np.ndarray) -> list[np.ndarray]:
    """The shares of the rows that surely, and that perhaps, lie at or below each sorted `x`."""
    return [
        np.bincount(np.searchsorted(x, end), rows.count, len(x) + 1).cumsum()[:-1]
        / rows.count.sum()
        for end in (rows.extras.get("upper", rows.y), rows.y)
    ]
