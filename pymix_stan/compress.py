"""Replace many distinct values by a few weighted ones that give the same log-likelihood.

The values are cut into bins, and each bin's rows are replaced by the Gauss quadrature rule of
their own distribution. A rule of m points sums every polynomial of degree 2m - 1 exactly, and
within a bin a mixture's log density is very nearly one.
"""

import numpy as np

from pymix_stan.draws import Draws, total_log_lik
from pymix_stan.kernels import Components
from pymix_stan.kernels.components import AXES, INVERSE_AXES
from pymix_stan.rows import Rows, stack

POINTS = 5
FIRST_BINS = 32
TOLERANCE = 0.01
"""The largest standard deviation over draws of the error in the log-likelihood.

No posterior mean moves by more than this many posterior standard deviations, which is a fifth of
the Monte Carlo error at an effective sample size of 400.
"""

_CHECKED_DRAWS = 8
_BLOCK = 1 << 16


def compress(components: Components, rows: Rows, bins: int = FIRST_BINS) -> Rows:
    """Compress distinct rows; they are returned as they are where that would gain little."""
    most = 1.5 * bins * POINTS
    if len(rows) <= most:
        return rows
    pieces, kept = [], []
    for run, axis in components.smooth_runs(rows):
        if not axis or (isinstance(run, np.ndarray) and len(run) <= most):
            kept.append(np.arange(len(rows))[run])
            continue
        own = rows.take(run)
        with np.errstate(divide="ignore"):
            values = AXES[axis](own.points)
        # Only the first can be infinite: a zero, under an exponential kernel.
        skip = int(np.isinf(values[0]))
        kept.append(np.arange(len(rows))[run][:skip] if skip else np.zeros(0, int))
        nodes, count = quadrature(values[skip:], own.count[skip:], bins)
        pieces.append(own.like_first(INVERSE_AXES[axis](nodes)).with_count(count))
    return stack([*pieces, rows.take(np.concatenate(kept))]) if pieces else rows


def error(components: Components, draws: Draws, rows: Rows, compressed: Rows) -> float:
    """How much the error in the log-likelihood varies over draws; a constant does no harm."""
    if compressed is rows:
        return 0.0
    some = draws.thinned(_CHECKED_DRAWS)
    difference = total_log_lik(components, some, rows) - total_log_lik(components, some, compressed)
    return float(np.std(difference, ddof=len(some) > 1))


def quadrature(values: np.ndarray, count: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that stand for sorted, distinct values with these counts."""
    edges = _edges(values, bins)
    nodes, weights = [], []
    for first, last in zip(edges[:-1], edges[1:], strict=True):
        x, w = values[first:last], count[first:last]
        if last - first > POINTS:
            x, w = _gauss_rule(x, w)
        nodes.append(x)
        weights.append(w)
    return np.concatenate(nodes), np.concatenate(weights)


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Positions that cut the values by rank, then halve whichever bins are widest for their rows.

    Cutting by width alone wastes bins on the gaps beside outliers, and by rank alone it leaves
    tails and small clusters in wide bins.
    """
    edges = np.linspace(0, len(values), bins // 2 + 1).astype(int)
    while len(edges) <= bins:
        low, high, sizes = values[edges[:-1]], values[edges[1:] - 1], np.diff(edges)
        need = np.where(sizes > POINTS, (high - low) * sizes**0.2, 0)
        widest = np.argsort(-need)[: max(1, bins // 16)]
        widest = widest[need[widest] > 0]
        cuts = np.searchsorted(values, low[widest] + (high[widest] - low[widest]) / 2, "right")
        more = np.union1d(edges, cuts)
        if len(more) == len(edges):
            break
        edges = more
    return np.unique(edges)


def _gauss_rule(values: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Golub and Welsch's rule, from the recurrence of the bin's orthogonal polynomials."""
    if len(values) > _BLOCK:
        # Rules of parts keep the moments of the whole, and parts fit in the cache.
        parts = [
            _gauss_rule(x, w)
            for x, w in zip(
                *(np.array_split(a, len(values) // _BLOCK + 1) for a in (values, count)),
                strict=True,
            )
        ]
        values, count = (np.concatenate(part) for part in zip(*parts, strict=True))
    half = (values[-1] - values[0]) / 2
    middle = values[0] + half
    x = (values - middle) / half
    total = count.sum()
    current, previous = np.sqrt(count / total), 0.0
    jacobi = np.zeros((POINTS, POINTS))
    for j in range(POINTS):
        following = x * current
        jacobi[j, j] = following @ current
        if j + 1 < POINTS:
            following -= jacobi[j, j] * current + previous
            norm = np.sqrt(following @ following)
            if norm < 1e-7:
                # The bin is j + 1 clumps too tight for the recurrence to see into, so halve it.
                cut = np.searchsorted(values, middle, "right")
                halves = [(values[at], count[at]) for at in (slice(cut), slice(cut, None))]
                rules = [_gauss_rule(*h) if len(h[0]) > POINTS else h for h in halves]
                return np.concatenate([r[0] for r in rules]), np.concatenate([r[1] for r in rules])
            jacobi[j + 1, j] = norm
            current, previous = following / norm, norm * current
    nodes, vectors = np.linalg.eigh(jacobi)
    return np.clip(middle + half * nodes, values[0], values[-1]), total * vectors[0] ** 2
