"""Lay out the inferred cells of heaped values so that they leave neither holes nor overlaps.

A density would gain by avoiding a hole, and by putting a spike where two cells overlap.
"""

import numpy as np

from pymix_stan.data.resolution import others_within, tally
from pymix_stan.data.rows import Rows

_PARTS_OF_A_CELL = 8


def laid_out(rows: Rows) -> Rows:
    """Distinct rows of one column. Those whose cells are wider than the least gap are heaps."""
    steps, gap = rows.extras["resolution"], np.diff(tally(rows).y).min(initial=np.inf)
    step = steps[(steps > 0) & (steps < 1.5 * gap)].min(initial=1.5 * gap)
    if steps.max() <= step:
        return rows
    rows = _split(rows, step)
    wide = np.flatnonzero((rows.extras["resolution"] > step) & ~rows.is_interval)
    values, first, place = np.unique(rows.y[wide], return_index=True, return_inverse=True)
    count = np.bincount(place, rows.count[wide])
    low, high = _edges(values, count, rows.extras["resolution"][wide][first])
    rows.y[wide] = rows.extras.get("upper", rows.y)[wide] = (low + (high - low) / 2)[place]
    rows.extras["resolution"][wide] = (high - low)[place]
    # Heaps of different widths still overlap. In small parts, their cells offer a spike few rows.
    below = np.maximum.accumulate(np.append(-np.inf, high))[:-1]
    above = np.minimum.accumulate(np.append(low, np.inf)[::-1])[-2::-1]
    overlaps = np.maximum(below - low, high - above) > 1e-6 * (high - low)
    most_parts = np.ones(len(rows))
    most_parts[wide] = np.where(overlaps, np.ceil((high - low) / step - 0.5), 1).clip(1)[place]
    return spread_over_cells(rows, most_parts).distinct()


def _split(rows: Rows, step: float) -> Rows:
    """Give back the finest resolution to as many copies of each heap as its neighbours have.

    Some of the rows on a round number were recorded as finely as those beside it.
    """
    steps = rows.extras["resolution"]
    wide = np.flatnonzero(steps > step)
    values, first, place = np.unique(rows.y, return_index=True, return_inverse=True)
    count, width = np.bincount(place, rows.count), np.maximum(steps[first], 2 * step)
    n_beside = 2 * np.floor(width / (2 * step) + 1e-6)
    expected = others_within(values, count, (n_beside + 1) * step / 2) / n_beside
    share = np.minimum(expected / count, 1)[place[wide]]
    # Rounding the running total keeps counts whole where a value is spread over groups.
    fine = np.diff(np.round(np.cumsum(share * rows.count[wide])), prepend=0)
    both = rows.take(np.append(np.arange(len(rows)), wide))
    both.extras["resolution"][len(rows) :] = step
    both.count[wide] -= fine
    both.count[len(rows) :] = fine
    return both.distinct()


def _edges(values: np.ndarray, count: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Each cell's two ends: halfway to the next heap of its own kind, if one is near."""
    edges = values + np.outer([-0.5, 0.5], width)
    firsts, lasts = (values.searchsorted(values + sign * 3.5 * width) for sign in (-1, 1))
    for i, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        near = np.arange(first, last)
        near = near[np.abs(values[near] - values[i]) < 1.75 * np.maximum(width[near], width[i])]
        alike = near[(count[near] > count[i] / 2) | (width[near] > 0.51 * width[i])]
        for side, others in enumerate((alike[alike < i][-1:], alike[alike > i][:1])):
            if len(others):
                edges[side, i] = (values[i] + values[others[0]]) / 2
    return edges


def spread_over_cells(rows: Rows, most: np.ndarray | float = np.inf) -> Rows:
    """Cut the cell of each repeated value into a few, at `most`, that share its count."""
    widths = rows.extras["resolution"] * ~rows.is_interval
    most = np.minimum(most, _PARTS_OF_A_CELL)
    parts = np.where(widths > 0, np.minimum(rows.count, most), 1).astype(int)
    source = np.repeat(np.arange(len(rows)), parts)
    part = np.arange(len(source)) - np.repeat(np.cumsum(parts) - parts, parts)
    spread, n = rows.take(source), parts[source]
    shift = widths[source] * ((part + 0.5) / n - 0.5)
    ends = {"upper": spread.extras["upper"] + shift} if "upper" in rows.extras else {}
    extras = spread.extras | ends | {"resolution": spread.extras["resolution"] / n}
    return Rows(spread.y + shift, (spread.count + part) // n, extras)
