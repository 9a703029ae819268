"""What default priors need to know about the data: where they lie and how finely."""

import math
from dataclasses import dataclass

import numpy as np

from pymix_stan.kernels.scalar.axes import AXES
from pymix_stan.rows import Rows

_FLOAT_NOISE = 1e-14
_WIDEST = 1e60
_NEIGHBOURS = 10


@dataclass(frozen=True)
class Spread:
    """The range of the data on a kernel's own scale.

    Attributes
    ----------
    least_sd : float
        The smallest standard deviation that the recording can show; 0 if no value is repeated.
    reach : float
        How far from the mean a component may be expected: the data's standard deviation, or more
        if that would leave some row over three of them away.
    """

    low: float
    high: float
    least_sd: float = 0.0
    mean: float = 0.0
    reach: float = 1.0

    @property
    def middle(self) -> float:
        return self.low + (self.high - self.low) / 2

    @property
    def width(self) -> float:
        return self.high - self.low or abs(self.high) or 1.0


def resolution(values: np.ndarray, count: np.ndarray) -> tuple[float, float]:
    """The step in which sorted values were recorded, and the largest tie; (0, 1) with no ties."""
    gaps = np.diff(values)
    apart = gaps > _FLOAT_NOISE * max(abs(values[0]), abs(values[-1]))
    if not apart.any() or (apart.all() and count.max() < 2):
        return 0.0, 1.0
    firsts = np.flatnonzero(np.concatenate([[True], apart]))
    values, count = values[firsts], np.add.reduceat(count, firsts)
    # A few rows recorded more finely than the rest do not set the step.
    common = count >= max(2, 0.02 * count.max())
    is_coarse = count[common].sum() >= 0.8 * count.sum() and _is_grid(values[common])
    kept = common if is_coarse else slice(None)
    # Two or three distinct values are more likely groups than neighbouring steps.
    step = min(np.diff(values[kept]).min(), np.ptp(values[kept]) / 4)
    if _is_heaped(values, count, step):
        return 5 * step, count.max()
    # Heaps that rise from a dense background show that the digits recorded claim too much. One or
    # two may be atoms, and one that dwarfs its background is a cluster.
    widths = np.sort(heaps(values, count, 4)[1])
    widths = np.minimum(widths[widths < np.ptp(values) / 8], np.ptp(values) / 50)
    return max(step, widths[-3] if len(widths) > 2 else 0), count.max()


def _is_grid(values: np.ndarray) -> bool:
    """Whether sorted values are whole steps apart, and too many to be tight clusters by chance."""
    if len(values) < 5:
        return False
    steps = np.diff(values) / np.diff(values).min()
    return bool(np.mean(np.abs(steps - steps.round()) < 0.15) > 0.8)


def heaps(values: np.ndarray, count: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values that recur `factor` times as often as their neighbours, and 5 times.

    Returns their positions, and the width over which each would be spread as thinly as those are.
    """
    if len(values) < 2 * _NEIGHBOURS:
        return np.zeros(0, int), np.zeros(0)
    at = np.flatnonzero(count >= 5)
    first = np.clip(at - _NEIGHBOURS // 2, 0, len(values) - _NEIGHBOURS - 1)
    beside = count[first[:, None] + np.arange(_NEIGHBOURS + 1)].sum(axis=1) - count[at]
    is_heap = count[at] >= factor * beside / _NEIGHBOURS
    # The peak of a tight cluster has shoulders one step away.
    gaps = np.diff(values)
    shoulder = np.pad(np.where(gaps < 1.5 * gaps.min(), np.minimum(count[1:], count[:-1]), 0), 1)
    is_heap &= 10 * np.maximum(shoulder[at], shoulder[at + 1]) <= np.maximum(count[at], 10)
    widths = (values[first + _NEIGHBOURS] - values[first]) * count[at] / beside
    return at[is_heap], widths[is_heap]


def _is_heaped(values: np.ndarray, count: np.ndarray, step: float) -> bool:
    """Whether many rows were rounded to five steps, as people do, and the others to one."""
    place = (np.round((values - values[count.argmax()]) / step) % 5).astype(int)
    heaps = count[(place == 0) & (count > 2)]
    others = np.bincount(place, count, 5)[1:]
    # Evenly spaced clusters look alike, but leave the places furthest from them nearly empty.
    is_even = others.min() > others.mean() / 3
    return len(heaps) >= 8 and is_even and heaps.sum() - heaps.max() > 0.75 * others.sum()


def least_sd(step: float, largest_tie: float) -> float:
    """The narrowest normal that gains about one log unit by sitting on the largest tie.

    On a grid of this step, a normal density sums to 1 + 2 exp(-2 pi^2 sd^2 / step^2).
    """
    return step * math.sqrt(math.log(largest_tie) / (2 * math.pi**2))


def spread_of(rows: Rows, axis: str, truncated: bool) -> Spread:
    """The spread of distinct, sorted rows of continuous values."""
    if axis == "log" and rows.points.min() <= 0:
        rows = rows.take(rows.points > 0)
    if not len(rows):
        return Spread(0.0, 0.0)
    exact = rows.take(~rows.is_interval) if rows.is_interval.any() else rows
    narrowest = least_sd(*resolution(exact.y, exact.count)) if len(exact) else 0.0
    if not len(exact):
        # Bins cannot show a component much narrower than themselves.
        widths = rows.extras["upper"] - rows.y
        narrowest = widths.min() / 10 if np.isfinite(widths).any() else 0.0
    ends = np.array([rows.points.min(), rows.points.max()])
    # Where the scale stretches, the limit is the loosest that any row needs.
    stretch = {"linear": 1.0, "log": 1 / max(ends[1], 1e-300), "logit": 4.0}[axis]
    low, high = AXES[axis](ends).tolist()
    if high - low and not 1 / _WIDEST < high - low < _WIDEST:
        raise ValueError(
            f"data has a range of {high - low:.3g}, whose square floating point cannot hold "
            "safely. Rescale it to other units."
        )
    values = AXES[axis](rows.points)
    mean = float(np.average(values, weights=rows.count))
    sd = math.sqrt(np.average((values - mean) ** 2, weights=rows.count))
    reach = max(sd, (high - mean) / 3, (mean - low) / 3) or abs(mean) or 1.0
    # Components can lie beyond data that were cut off.
    is_cut = truncated or np.isinf([rows.y, rows.extras.get("upper", rows.y)]).any()
    return Spread(low, high, float(narrowest * stretch), mean, reach * (3 if is_cut else 1))


def share_bounds(rows: Rows, x: np.ndarray) -> list[np.ndarray]:
    """The shares of the rows that surely, and that perhaps, lie at or below each sorted `x`."""
    return [
        np.bincount(np.searchsorted(x, end), rows.count, len(x) + 1).cumsum()[:-1]
        / rows.count.sum()
        for end in (rows.extras.get("upper", rows.y), rows.y)
    ]
