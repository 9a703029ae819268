"""What default priors need to know about the data: where they lie and how finely."""

import math
from dataclasses import dataclass

import numpy as np

from pymix_stan.kernels.scalar.axes import AXES
from pymix_stan.kernels.scalar.ties import STRIKING, Ties
from pymix_stan.rows import Rows

_WIDEST = 1e60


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
    beside_atoms : float
        If some value recurs far more than its neighbours, the width of the finest detail in the
        other rows; otherwise 0.
    """

    low: float
    high: float
    least_sd: float = 0.0
    mean: float = 0.0
    reach: float = 1.0
    beside_atoms: float = 0.0

    @property
    def middle(self) -> float:
        return self.low + (self.high - self.low) / 2

    @property
    def width(self) -> float:
        return self.high - self.low or abs(self.high) or 1.0


def spread_of(rows: Rows, axis: str, truncated: bool) -> Spread:
    """The spread of distinct, sorted rows of continuous values."""
    if axis == "log" and rows.points.min() <= 0:
        rows = rows.take(rows.points > 0)
    if not len(rows):
        return Spread(0.0, 0.0)
    ends = np.array([rows.points.min(), rows.points.max()])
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
    least_sd, beside_atoms = _finest(rows, axis)
    return Spread(low, high, least_sd, mean, reach * (3 if is_cut else 1), beside_atoms)


def _finest(rows: Rows, axis: str) -> tuple[float, float]:
    """`Spread.least_sd` and `Spread.beside_atoms`."""
    # Where the scale stretches, the limit is the loosest that any row needs.
    stretch = {"linear": 1.0, "log": 1 / max(rows.points.max(), 1e-300), "logit": 4.0}[axis]
    exact = rows.take(~rows.is_interval) if rows.is_interval.any() else rows
    if not len(exact):
        # Bins cannot show a component much narrower than themselves.
        widths = rows.extras["upper"] - rows.y
        return float(stretch * widths.min() / 10) if np.isfinite(widths).any() else 0.0, 0.0
    ties = Ties.of(exact.y, exact.count)
    least_sd = ties.least_sd(float(max(ties.grid * stretch, ties.coarser_step(axis))))
    atoms = ties.heaps(STRIKING)[0]
    detail = ties.tightest(0.02, axis, atoms) if len(atoms) else 0.0
    return least_sd, detail if detail > least_sd else 0.0


def share_bounds(rows: Rows, x: np.ndarray) -> list[np.ndarray]:
    """The shares of the rows that surely, and that perhaps, lie at or below each sorted `x`."""
    return [
        np.bincount(np.searchsorted(x, end), rows.count, len(x) + 1).cumsum()[:-1]
        / rows.count.sum()
        for end in (rows.extras.get("upper", rows.y), rows.y)
    ]
