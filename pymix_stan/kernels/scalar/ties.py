"""What repeated values say about how finely the data were recorded."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymix_stan.kernels.scalar.axes import AXES

STRIKING = 10
"""A value this many times as common as its neighbours gets a spike from any flexible density."""

_FLOAT_NOISE = 1e-14
_NEIGHBOURS = 10


@dataclass(frozen=True, eq=False)
class Ties:
    """Distinct values in order, and how often each occurs."""

    values: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, count: np.ndarray) -> "Ties":
        """From sorted values, merging those that differ only by floating-point error."""
        apart = np.diff(values) > _FLOAT_NOISE * max(abs(values[0]), abs(values[-1]))
        if apart.all():
            return cls(values, count)
        firsts = np.flatnonzero(np.concatenate([[True], apart]))
        return cls(values[firsts], np.add.reduceat(count, firsts))

    @cached_property
    def largest(self) -> float:
        return float(self.count.max()) if len(self.values) > 1 else 1.0

    @cached_property
    def grid(self) -> float:
        """The step in which the values were recorded; 0 if none is repeated."""
        values, count = self.values, self.count
        if self.largest < 2:
            return 0.0
        # A few rows recorded more finely than the rest do not set the step.
        common = count >= max(2, 0.02 * count.max())
        is_coarse = count[common].sum() >= 0.8 * count.sum() and _is_grid(values[common])
        kept = common if is_coarse else slice(None)
        # Two or three distinct values are more likely groups than neighbouring steps.
        step = float(min(np.diff(values[kept]).min(), np.ptp(values[kept]) / 4))
        return 5 * step if _is_heaped_on_fives(values, count, step) else step

    def heaps(self, factor: float, axis: str = "linear") -> tuple[np.ndarray, np.ndarray]:
        """The values that recur `factor` times as often as their neighbours, and 5 times.

        Returns their positions, and the width on `axis` over which each would be spread as thinly
        as those are.
        """
        values, count = self.values, self.count
        if len(values) < 2 * _NEIGHBOURS or self.largest < 5:
            return np.zeros(0, int), np.zeros(0)
        at = np.flatnonzero(count >= 5)
        first = np.clip(at - _NEIGHBOURS // 2, 0, len(values) - _NEIGHBOURS - 1)
        beside = count[first[:, None] + np.arange(_NEIGHBOURS + 1)].sum(axis=1) - count[at]
        is_heap = count[at] >= factor * beside / _NEIGHBOURS
        # The peak of a tight cluster has shoulders one step away.
        gaps = np.diff(values)
        shoulder = np.where(gaps < 1.5 * gaps.min(), np.minimum(count[1:], count[:-1]), 0)
        shoulder = np.pad(shoulder, 1)
        is_heap &= 10 * np.maximum(shoulder[at], shoulder[at + 1]) <= np.maximum(count[at], 10)
        low, high = AXES[axis](values[[first, first + _NEIGHBOURS]])
        return at[is_heap], ((high - low) * count[at] / beside)[is_heap]

    def coarser_step(self, axis: str) -> float:
        """The step on `axis` that the ties show where the digits claim too much; otherwise 0."""
        return self._capped(max(self._heap_width(axis), self._chance_width(axis)), axis)

    def _capped(self, width: float, axis: str) -> float:
        if not width:
            return 0.0
        extent = np.ptp(AXES[axis](self.values[[0, -1]]))
        tightest = self.tightest(0.1, axis, self.heaps(4)[0])
        return float(min(width, extent / 50, tightest or np.inf))

    def _heap_width(self, axis: str) -> float:
        """The width that would level the third largest of the heaps on a dense background."""
        widths = self.heaps(4, axis)[1]
        # One or two may be atoms, and one that dwarfs its background is a cluster.
        widths = np.sort(widths[widths < np.ptp(AXES[axis](self.values[[0, -1]])) / 8])
        return float(widths[-3]) if len(widths) >= 3 else 0.0

    def _chance_width(self, axis: str) -> float:
        """The step at which as many values would tie by chance, or that of the tied ones."""
        is_tied = self.count > 1
        is_tied[self.heaps(STRIKING)[0]] = False
        if len(is_tied) < 2 * _NEIGHBOURS or is_tied.sum() < 5:
            return 0.0
        at = np.flatnonzero(is_tied)
        first = np.clip(at - _NEIGHBOURS // 2, 0, len(is_tied) - _NEIGHBOURS - 1)
        # With Poisson counts, the share of the steps that are in use is close to this.
        in_use = 1 - (1 - is_tied.mean()) ** 1.8
        are_round = _is_grid(self.values[at])

        def width(values: np.ndarray) -> float:
            spacing = np.median(values[first + _NEIGHBOURS] - values[first]) / _NEIGHBOURS
            # Tied values that lie side by side are a tight cluster.
            gaps = np.diff(values, prepend=-np.inf, append=np.inf)
            apart = 2 * np.median(np.minimum(gaps[at], gaps[at + 1]))
            return float(max(min(in_use * spacing, apart), are_round * np.diff(values[at]).min()))

        return width(AXES[axis](self.values)) if width(self.values) > 2.5 * self.grid else 0.0

    def tightest(self, share: float, axis: str, without: np.ndarray) -> float:
        """The shortest stretch that holds `share` of the rows, and ten, but for those `without`."""
        values = AXES[axis](np.delete(self.values, without))
        count = np.delete(self.count, without)
        ends = np.cumsum(count)
        last = np.searchsorted(ends, ends - count + max(share * ends[-1], 10))
        fits = last < len(values)
        return float((values[last[fits]] - values[fits]).min()) if fits.any() else 0.0

    def least_sd(self, step: float) -> float:
        """The narrowest normal that gains about one log unit by sitting on the largest tie.

        On a grid of this step, a normal density sums to 1 + 2 exp(-2 pi^2 sd^2 / step^2).
        """
        return step * math.sqrt(math.log(self.largest) / (2 * math.pi**2))

    @property
    def step(self) -> float:
        """The resolution on a linear scale: that of the grid, or a coarser one."""
        return max(self.grid, self.coarser_step("linear"))

    @property
    def rounding(self) -> float:
        """The step of the grid or of the heaps. Rows that are merely repeated were not rounded."""
        return max(self.grid, self._capped(self._heap_width("linear"), "linear"))


def _is_grid(values: np.ndarray) -> bool:
    """Whether sorted values are whole steps apart, and too many to be tight clusters by chance."""
    if len(values) < 5:
        return False
    steps = np.diff(values) / np.diff(values).min()
    return bool(np.mean(np.abs(steps - steps.round()) < 0.15) > 0.8)


def _is_heaped_on_fives(values: np.ndarray, count: np.ndarray, step: float) -> bool:
    """Whether many rows were rounded to five steps, as people do, and the others to one."""
    place = (np.round((values - values[count.argmax()]) / step) % 5).astype(int)
    heaps = count[(place == 0) & (count > 2)]
    others = np.bincount(place, count, 5)[1:]
    # Evenly spaced clusters look alike, but leave the places furthest from them nearly empty.
    is_even = others.min() > others.mean() / 3
    return len(heaps) >= 8 and is_even and heaps.sum() - heaps.max() > 0.75 * others.sum()
