"""Replace many distinct values by a few weighted ones that give the same log-likelihood.

The values are cut into bins, and each bin's rows are replaced by the Gauss quadrature rule of
their own distribution. A rule of m points sums every polynomial of degree 2m - 1 exactly, and
within a bin a mixture's log density is very nearly one.
"""

from itertools import pairwise

import numpy as np
import scipy

from pymix_stan.data.draws import Draws, concatenate
from pymix_stan.data.rows import Rows, stack
from pymix_stan.kernels import Components
from pymix_stan.kernels.scalar.axes import AXES, INVERSE_AXES
from pymix_stan.posterior.likelihood import total_log_lik

POINTS = 5
TOLERANCE = 0.01
"""The largest standard deviation over draws of the error in the log-likelihood.

No posterior mean moves by more than this many posterior standard deviations, which is a fifth of
the Monte Carlo error at an effective sample size of 400.
"""

_CHECKED_DRAWS = 8
_SPOT_GAPS = (8, 16, 32)

Rule = tuple[np.ndarray, ...]
"""Nodes, their weights, and then the mean over each node's bin of anything that they carry."""


def compress(components: Components, rows: Rows, bins: int) -> Rows:
    """Compress distinct rows; they are returned as they are where that would gain little."""
    if components.imputes_rows and "resolution" in rows.extras:
        copies = rows.take(np.repeat(np.arange(len(rows)), rows.count.astype(int)))
        return copies.with_count(np.ones(len(copies)))
    most = 1.2 * bins * POINTS
    if len(rows) <= most:
        return rows
    pieces, kept = [], []
    for run, axis in components.smooth_runs(rows.without("resolution")):
        if not axis or (isinstance(run, np.ndarray) and len(run) <= most):
            kept.append(np.arange(len(rows))[run])
            continue
        own = rows.take(run)
        with np.errstate(divide="ignore"):
            values = AXES[axis](own.points)
        # Only the first can be infinite: a zero, under an exponential kernel.
        skip = int(np.isinf(values[0]))
        kept.append(np.arange(len(rows))[run][:skip] if skip else np.zeros(0, int))
        squares = [own.extras["resolution"][skip:] ** 2] if "resolution" in own.extras else []
        nodes, count, *squares = quadrature(values[skip:], own.count[skip:], bins, *squares)
        pieces.append(own.like_first(INVERSE_AXES[axis](nodes)).with_count(count))
        if squares:
            pieces[-1].extras["resolution"] = np.sqrt(squares[0])
    return stack([*pieces, rows.take(np.concatenate(kept))]) if pieces else rows


def error(components: Components, draws: Draws, rows: Rows, compressed: Rows) -> float:
    """How much the error in the log-likelihood varies over draws; a constant does no harm."""
    if compressed is rows:
        return 0.0
    some = checked_draws(draws, _CHECKED_DRAWS)
    difference = total_log_lik(components, some, rows) - total_log_lik(components, some, compressed)
    return float(np.std(difference, ddof=len(some) > 1))


def checked_draws(draws: Draws, most: int) -> Draws:
    """A few draws, and each chain's last: one that has collapsed onto a value stays there."""
    return draws if len(draws) <= most else concatenate([draws.thinned(most), draws.last()])


def quadrature(values: np.ndarray, count: np.ndarray, bins: int, *carried: np.ndarray) -> Rule:
    """Nodes and whole weights that stand for sorted values with these counts."""
    columns = values, count, *carried
    return _joined([_rule(*(x[a:b] for x in columns)) for a, b in pairwise(_edges(values, bins))])


def _joined(rules: list[Rule]) -> Rule:
    return tuple(map(np.concatenate, zip(*rules, strict=True)))


def _rule(*columns: np.ndarray) -> Rule:
    """The rule of one bin, or of its halves where the bin is too clumped or sparse for one."""
    values, count, *carried = columns
    if len(values) <= POINTS + 2:
        return columns
    half = (values[-1] - values[0]) / 2
    middle = values[0] + half
    spot = _dense_spot(values)
    rule = None if spot else _gauss_rule((values - middle) / half, count)
    rule = rule and _with_whole_weights(*rule)
    if rule:
        means = (np.full(POINTS, np.average(x, weights=count)) for x in carried)
        return np.clip(middle + half * rule[0], values[0], values[-1]), rule[1], *means
    cuts = [min(int(np.searchsorted(values, middle, "right")), len(values) - 1)]
    if spot and len(values) <= 4 * max(_SPOT_GAPS):
        # A bin of its own, or the spot would be one heavy node, onto which a component collapses.
        cuts = spot
    parts = pairwise(np.unique([0, *cuts, len(values)]))
    return _joined([_rule(*(x[a:b] for x in columns)) for a, b in parts])


def _dense_spot(values: np.ndarray) -> list[int]:
    """The ends of a run of values that lie far closer together than chance allows, if any do.

    Nodes would blur such a cluster, and draws that never find it cannot show the error.
    """
    n, found = len(values), []
    for m in (m for m in _SPOT_GAPS if m < n):
        first = int(np.argmin(values[m:] - values[:-m]))
        expected = n * (values[first + m] - values[first]) / (values[-1] - values[0])
        found.append((n * scipy.special.gammainc(m, expected), [first, first + m + 1]))
    chance, ends = min(found, default=(1, []))
    return ends if chance < 1e-9 else []


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Positions that cut the values by rank, then halve whichever bins are widest for their rows.

    Cutting by width alone wastes bins on the gaps beside outliers, and by rank alone it leaves
    tails and small clusters in wide bins.
    """
    edges = np.linspace(0, len(values), max(bins // 2, 1) + 1).astype(int)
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


def _gauss_rule(x: np.ndarray, count: np.ndarray) -> Rule | None:
    """Golub and Welsch's rule on [-1, 1], from the recurrence of the orthogonal polynomials."""
    total = count.sum()
    current, previous = np.sqrt(count / total), np.zeros(())
    jacobi = np.zeros((POINTS, POINTS))
    for j in range(POINTS):
        following = x * current
        jacobi[j, j] = following @ current
        if j + 1 < POINTS:
            following -= jacobi[j, j] * current + previous
            jacobi[j + 1, j] = norm = np.sqrt(following @ following)
            if norm < 1e-7:
                return None
            current, previous = following / norm, norm * current
    nodes, vectors = np.linalg.eigh(jacobi)
    return nodes, total * vectors[0] ** 2


def _with_whole_weights(nodes: np.ndarray, weights: np.ndarray) -> Rule | None:
    """Round the weights, so that nodes can be dealt out as rows, and move the nodes to make up.

    The first `POINTS` moments stay exact, and the higher ones very nearly so.
    """
    whole = np.diff(np.round(np.cumsum(weights)), prepend=0)
    if whole.min() < 1:
        return None
    degrees = np.arange(1, POINTS + 1)[:, None]
    moments = nodes**degrees @ weights
    for _ in range(8):
        powers = nodes ** (degrees - 1)
        miss = (powers * nodes) @ whole - moments
        if np.abs(miss).max() < 1e-7:
            return (nodes, whole) if np.abs(nodes).max() <= 1 + 1e-9 else None
        if np.abs(nodes).max() > 2 or np.diff(nodes).min() < 1e-6:
            break
        nodes = nodes - np.linalg.solve(degrees * powers * whole, miss)
    return None
