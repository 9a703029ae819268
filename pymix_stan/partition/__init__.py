"""Summarise the posterior of a partition, whichever sampler drew it.

``allocations`` is an integer array of shape (draws, rows). Its labels are arbitrary, and need
not mean the same from one draw to the next. ``counts`` weights rows that stand for several.

``"vi"`` is the variation of information, in bits. ``"binder"`` is Binder's loss: the share of all
ordered pairs of rows that one partition joins and the other separates.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ._draws import Draws, Floats, Ints, as_allocations, as_labels, loss_term
from ._search import minimise

__all__ = [
    "CredibleBall",
    "credible_ball",
    "distance",
    "estimate",
    "expected_loss",
    "n_clusters",
    "similarity",
    "uncertainty",
]

_BLOCK_CELLS = 2048  # cells made dense at once


@dataclass(frozen=True, eq=False)
class CredibleBall:
    """Wade and Ghahramani's summary of the draws near a partition.

    Each bound is a draw inside the ball, labelled from 0. Of tied draws, it is the first.

    Attributes
    ----------
    radius : float
        The smallest distance from the centre that holds the requested probability.
    upper : ndarray of int
        The farthest of the draws with the fewest clusters.
    lower : ndarray of int
        The farthest of the draws with the most clusters.
    horizontal : ndarray of int
        The farthest draw.
    """

    radius: float
    upper: Ints
    lower: Ints
    horizontal: Ints


def n_clusters(allocations: ArrayLike) -> Ints:
    """Count the clusters in each draw.

    Parameters
    ----------
    allocations : array_like of int, shape (draws, rows)

    Returns
    -------
    ndarray of int, shape (draws,)

    Examples
    --------
    >>> n_clusters([[7, 7, 2], [0, 1, 2]]).tolist()
    [2, 3]
    """
    return as_allocations(allocations).max(axis=1) + 1


def similarity(allocations: ArrayLike) -> Floats:
    """Find the posterior probability that each pair of rows shares a cluster.

    Parameters
    ----------
    allocations : array_like of int, shape (draws, rows)

    Returns
    -------
    ndarray, shape (rows, rows)

    Examples
    --------
    >>> similarity([[0, 0], [0, 1]]).tolist()
    [[1.0, 0.5], [0.5, 1.0]]
    """
    draws = Draws.checked(allocations)
    incidence = draws.incidence.astype(np.float32).tocsc()  # exact for one block's counts
    together = np.zeros((draws.n_rows, draws.n_rows))
    for start in range(0, draws.n_cells, _BLOCK_CELLS):
        block = incidence[:, start : start + _BLOCK_CELLS].toarray()
        together += block @ block.T
    return together / draws.n_draws


def distance(
    a: ArrayLike, b: ArrayLike, loss: str = "vi", counts: ArrayLike | None = None
) -> float:
    """Measure how far apart two partitions are.

    Parameters
    ----------
    a, b : array_like of int, shape (rows,)
    loss : {"vi", "binder"}
    counts : array_like, shape (rows,), optional
        Positive weights, for rows that stand for several.

    Returns
    -------
    float

    Examples
    --------
    >>> distance([0, 0, 1, 1], [5, 5, 5, 5]), distance([0, 0, 1, 1], [5, 5, 5, 5], "binder")
    (1.0, 0.5)
    """
    a = as_labels(a, name="a")
    return expected_loss(a, as_labels(b, len(a), "b")[None], loss, counts)


def expected_loss(
    labels: ArrayLike, allocations: ArrayLike, loss: str = "vi", counts: ArrayLike | None = None
) -> float:
    """Average the distance from a partition to the draws.

    Parameters
    ----------
    labels : array_like of int, shape (rows,)
    allocations : array_like of int, shape (draws, rows)
    loss : {"vi", "binder"}
    counts : array_like, shape (rows,), optional
        Positive weights, for rows that stand for several.

    Returns
    -------
    float

    Examples
    --------
    >>> expected_loss([0, 0, 1, 1], [[1, 1, 0, 0], [0, 0, 0, 0]])
    0.5
    """
    draws = Draws.checked(allocations, counts)
    return float(draws.distances(as_labels(labels, draws.n_rows), loss_term(loss)).mean())


def estimate(
    allocations: ArrayLike, loss: str = "vi", *, counts: ArrayLike | None = None, seed: int = 0
) -> Ints:
    """Search for the partition with the least posterior expected loss.

    The search moves rows, and merges, splits and dissolves clusters, from several starts. It
    minimises `expected_loss` itself, not a bound. The result need not be one of the draws, and
    is not certain to be the global optimum.

    Parameters
    ----------
    allocations : array_like of int, shape (draws, rows)
    loss : {"vi", "binder"}
        Binder's loss tends to give uncertain rows small clusters of their own.
    counts : array_like, shape (rows,), optional
        Positive weights, for rows that stand for several.
    seed : int
        The same seed gives the same partition.

    Returns
    -------
    ndarray of int, shape (rows,)
        Labels from 0, the largest cluster first.

    Examples
    --------
    >>> estimate([[4, 9, 9, 9], [1, 0, 0, 0], [2, 2, 3, 3]]).tolist()
    [1, 0, 0, 0]
    """
    draws = Draws.checked(allocations, counts)
    return minimise(draws, loss_term(loss), np.random.default_rng(seed))


def uncertainty(
    labels: ArrayLike, allocations: ArrayLike, counts: ArrayLike | None = None
) -> Floats:
    """Find the posterior probability that each row is not with its cluster.

    Each draw's clusters are paired one to one with those of `labels`, so that as many rows as
    possible agree. A row is astray when it is outside its cluster's partner. So when a draw
    joins two clusters, the rows of the smaller are astray.

    Parameters
    ----------
    labels : array_like of int, shape (rows,)
    allocations : array_like of int, shape (draws, rows)
    counts : array_like, shape (rows,), optional
        Positive weights, for rows that stand for several.

    Returns
    -------
    ndarray, shape (rows,)

    Examples
    --------
    >>> uncertainty([0, 0, 0, 1, 1], [[0, 0, 0, 1, 1], [1, 1, 0, 0, 0]]).tolist()
    [0.0, 0.0, 0.5, 0.0, 0.0]
    """
    draws = Draws.checked(allocations, counts)
    labels = as_labels(labels, draws.n_rows)
    astray = np.zeros(draws.n_rows)
    n_labels = labels.max() + 1
    for draw in draws.allocations:
        table = np.bincount(draw * n_labels + labels, draws.shares, (draw.max() + 1) * n_labels)
        theirs, ours = scipy.optimize.linear_sum_assignment(
            table.reshape(-1, n_labels), maximize=True
        )
        partners = np.full(n_labels, -1)
        partners[ours] = theirs
        astray += partners[labels] != draw
    return astray / draws.n_draws


def credible_ball(
    labels: ArrayLike,
    allocations: ArrayLike,
    loss: str = "vi",
    prob: float = 0.95,
    counts: ArrayLike | None = None,
) -> CredibleBall:
    """Find the smallest ball around a partition that holds a given posterior probability.

    Parameters
    ----------
    labels : array_like of int, shape (rows,)
        The centre, usually from `estimate`.
    allocations : array_like of int, shape (draws, rows)
    loss : {"vi", "binder"}
    prob : float
        Above 0 and at most 1.
    counts : array_like, shape (rows,), optional
        Positive weights, for rows that stand for several.

    Returns
    -------
    CredibleBall

    Examples
    --------
    >>> ball = credible_ball([0, 0, 1, 1], [[0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 2]])
    >>> ball.radius, ball.upper.tolist(), ball.lower.tolist()
    (1.0, [0, 0, 0, 0], [0, 0, 1, 2])
    """
    if not 0 < prob <= 1:
        raise ValueError(f"prob must be above 0 and at most 1, such as 0.95, not {prob!r}.")
    draws = Draws.checked(allocations, counts)
    distances = draws.distances(as_labels(labels, draws.n_rows), loss_term(loss))
    held = np.arange(1, draws.n_draws + 1) / draws.n_draws
    radius = float(np.sort(distances)[np.searchsorted(held, prob)])
    slack = 1e-12  # tied distances can differ by rounding
    inside = np.flatnonzero(distances <= radius + slack)
    clusters = draws.allocations[inside].max(axis=1)

    def farthest(among: Ints) -> Ints:
        first = np.argmax(distances[among] >= distances[among].max() - slack)
        return draws.allocations[among[first]].copy()

    return CredibleBall(
        radius=radius,
        upper=farthest(inside[clusters == clusters.min()]),
        lower=farthest(inside[clusters == clusters.max()]),
        horizontal=farthest(inside),
    )
