"""The distribution of censored or binned data, estimated with no model."""

from dataclasses import dataclass

import numpy as np

from pymix_stan.data.rows import Rows

_MOST_ROWS = 20_000
_ROUNDS = 500


@dataclass(frozen=True, eq=False)
class Turnbull:
    """Turnbull's estimate: the `mass` in each of the innermost intervals from `low` to `high`.

    For right-censored data it is Kaplan and Meier's. An exact value is an interval of no width.
    """

    low: np.ndarray
    high: np.ndarray
    mass: np.ndarray

    @classmethod
    def of(cls, rows: Rows, discrete: bool) -> Turnbull:
        rows = rows.sample_units(_MOST_ROWS)
        pad = 0.5 * discrete
        ends = np.concatenate([rows.y - pad, rows.extras.get("upper", rows.y) + pad])
        is_point = ends[: len(rows)] == ends[len(rows) :]
        # Where ends are equal, an exact value comes before an interval that only begins there.
        kind = np.concatenate([np.where(is_point, 0, 2), np.ones(len(rows))])
        order = np.lexsort([kind, ends])
        opens = np.flatnonzero((kind[order][:-1] != 1) & (kind[order][1:] == 1))
        first, stop = np.searchsorted(opens, np.argsort(order)).reshape(2, -1)
        mass, share = np.full(len(opens), 1 / len(opens)), rows.count / rows.count.sum()
        for _ in range(_ROUNDS if rows.is_interval.any() else 1):
            below = np.append(0, mass.cumsum())
            pull = share / np.maximum(below[stop] - below[first], 1e-15)
            size = len(below)
            mass *= (np.bincount(first, pull, size) - np.bincount(stop, pull, size)).cumsum()[:-1]
        return cls(ends[order][opens], ends[order][opens + 1], mass)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """The share at or below each `x`; NaN within an open interval, where it is not known."""
        whole = np.searchsorted(self.high, x, "right")
        at = np.minimum(whole, len(self.mass) - 1)
        low, high = self.low[at], self.high[at]
        with np.errstate(all="ignore"):
            part = np.where(np.isinf(high - low), np.nan, (x - low) / (high - low))
        is_inside = (low < x) & (x < high)
        return (
            np.append(0, self.mass.cumsum())[whole] + np.where(is_inside, part, 0) * self.mass[at]
        )
