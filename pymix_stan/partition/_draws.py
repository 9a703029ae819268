"""Checked draws of a partition, and the losses between partitions.

Both losses are sum f(a) + sum f(b) - 2 sum f(a & b), over the shares of the rows in the clusters
of a, in those of b, and in their intersections. They differ only in the term f.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from pymix_stan.data import arrays

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Term = Callable[[Any], Any]


def _share_times_log(share: Any) -> Any:
    # The floor covers 0 log 0, and differences that round to just below zero.
    return share * np.log2(np.maximum(share, 1e-300))


_TERMS: dict[str, Term] = {"vi": _share_times_log, "binder": np.square}


def loss_term(loss: str) -> Term:
    """Look up a loss's term f."""
    if loss not in _TERMS:
        raise ValueError(f"loss must be 'vi' or 'binder', not {loss!r}.")
    return _TERMS[loss]


def _renumbered(values: ArrayLike, name: str, axes: tuple[str, ...]) -> Ints:
    """Check labels, and number them from 0 with no gaps along the last axis."""
    array = arrays.checked(values, name, axes)
    if array.dtype.kind == "f" and (array != np.floor(array)).any():
        raise ValueError(f"{name} must hold whole numbers: pass labels, not probabilities.")
    order = np.argsort(array)
    ordered = np.take_along_axis(array, order, axis=-1)
    labels = np.zeros(array.shape, dtype=np.intp)
    ranks = np.cumsum(ordered[..., 1:] != ordered[..., :-1], axis=-1)
    np.put_along_axis(labels, order[..., 1:], ranks, axis=-1)
    return labels


def as_allocations(allocations: ArrayLike) -> Ints:
    """Check draws of a partition, and number each one's clusters from 0."""
    return _renumbered(allocations, "allocations", ("draws", "rows"))


def as_labels(labels: ArrayLike, rows: int | None = None, name: str = "labels") -> Ints:
    """Check one partition, and number its clusters from 0."""
    labels = _renumbered(labels, name, ("rows",))
    if rows is not None and len(labels) != rows:
        raise ValueError(f"{name} needs one label per row: {rows}, not {len(labels)}.")
    return labels


def as_shares(counts: ArrayLike | None, rows: int) -> Floats:
    """Check the rows' weights, and scale them to sum to 1."""
    counts = np.ones(rows) if counts is None else arrays.checked(counts, "counts", ("rows",))
    if len(counts) != rows or counts.min() <= 0:
        raise ValueError(f"counts must be {rows} positive numbers, one per row.")
    weights = counts.astype(np.float64)
    return weights / weights.sum()


class Draws:
    """Draws of a partition of weighted rows. A cell is one cluster of one draw."""

    def __init__(self, allocations: Ints, shares: Floats) -> None:
        self.allocations = allocations
        self.shares = shares
        self.n_draws, self.n_rows = allocations.shape
        clusters = allocations.max(axis=1) + 1
        self.first_cells = np.cumsum(clusters) - clusters
        self.n_cells = int(clusters.sum())
        self.cells = np.ascontiguousarray(allocations.T + self.first_cells)  # (rows, draws)
        row_starts = self.n_draws * np.arange(self.n_rows + 1)
        self.incidence = scipy.sparse.csr_array(
            (np.ones(self.cells.size), self.cells.ravel(), row_starts), (self.n_rows, self.n_cells)
        )
        self.cell_shares = shares @ self.incidence

    @classmethod
    def checked(cls, allocations: ArrayLike, counts: ArrayLike | None = None) -> Draws:
        """Build from a user's arrays."""
        allocations = as_allocations(allocations)
        return cls(allocations, as_shares(counts, allocations.shape[1]))

    def overlaps(self, labels: Ints) -> scipy.sparse.csc_array:
        """The share of the rows in each cluster (first axis) and cell (second axis)."""
        clusters = scipy.sparse.csr_array((self.shares, (labels, np.arange(self.n_rows))))
        return (clusters @ self.incidence).tocsc()

    def distances(self, labels: Ints, term: Term) -> Floats:
        """The loss between one partition and each draw."""
        overlaps = self.overlaps(labels)
        joint = np.add.reduceat(term(overlaps.data), overlaps.indptr[self.first_cells])
        theirs = np.add.reduceat(term(self.cell_shares), self.first_cells)
        own = term(np.bincount(labels, self.shares)).sum()
        # Equal partitions are at distance exactly 0, whatever the order of summation.
        n_overlaps = np.add.reduceat(np.diff(overlaps.indptr), self.first_cells)
        equal = 2 * n_overlaps == labels.max() + 1 + np.diff(self.first_cells, append=self.n_cells)
        return np.where(equal, 0.0, np.maximum(own + theirs - 2 * joint, 0.0))
