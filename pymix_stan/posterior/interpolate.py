"""Per-row results for very many rows, from a checked spline through some of them."""

from collections.abc import Callable

import numpy as np
import scipy

from pymix_stan.data.rows import Rows
from pymix_stan.kernels import Components
from pymix_stan.kernels.scalar.axes import AXES

Evaluate = Callable[[Rows], np.ndarray]

EXACT_UP_TO = 1500
_FIRST_KNOTS = 65


def by_unit(
    components: Components, rows: Rows, evaluate: Evaluate, tolerance: np.ndarray | float
) -> np.ndarray:
    """Apply `evaluate`, which gives a row of results per unit, working once per distinct unit."""
    distinct, place = rows.merge()
    if len(distinct) <= EXACT_UP_TO or rows.subject is not None:
        return evaluate(distinct)[place]
    exact = np.ones(len(distinct), bool)
    pieces = []
    for run, axis in components.smooth_runs(distinct):
        at = np.arange(len(distinct))[run]
        if axis and len(at) > EXACT_UP_TO:
            own = distinct.take(run)
            with np.errstate(divide="ignore"):
                x = AXES[axis](own.points)
            # Values that differ can be equal, or infinite, on the smooth scale.
            usable = np.isfinite(x) & (np.diff(x, prepend=-np.inf) > 0)
            values = _spline(x[usable], own.take(usable), evaluate, tolerance)
            if values is not None:
                pieces.append((at[usable], values))
                exact[at[usable]] = False
    if exact.any():
        pieces.append((np.flatnonzero(exact), evaluate(distinct.take(exact))))
    result = np.empty((len(distinct), pieces[0][1].shape[1]))
    for at, values in pieces:
        result[at] = values
    return result[place]


def _spline(
    x: np.ndarray, rows: Rows, evaluate: Evaluate, tolerance: np.ndarray | float
) -> np.ndarray | None:
    """Halve the gaps between knots until the spline predicts each new knot within `tolerance`."""
    by_rank = np.linspace(0, len(x) - 1, _FIRST_KNOTS).astype(int)
    knots = np.union1d(by_rank, np.searchsorted(x, np.linspace(x[0], x[-1], _FIRST_KNOTS)[:-1]))
    values = evaluate(rows.take(knots))
    doubtful = np.arange(len(knots) - 1)
    while np.isfinite(values).all():
        spline = scipy.interpolate.CubicSpline(x[knots], values)
        left, right = knots[doubtful], knots[doubtful + 1]
        middles = np.clip(np.searchsorted(x, (x[left] + x[right]) / 2), left + 1, right - 1)
        middles = middles[right - left > 1]
        if not len(middles):
            return spline(x)
        truth = evaluate(rows.take(middles))
        missed = middles[~np.all(np.abs(spline(x[middles]) - truth) <= tolerance, axis=1)]
        knots, order = np.unique(np.concatenate([knots, middles]), return_index=True)
        values = np.concatenate([values, truth])[order]
        beside = np.searchsorted(knots, missed)
        doubtful = np.union1d(beside - 1, beside)
    return None
