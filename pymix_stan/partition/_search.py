"""Local search for the partition with the least posterior expected loss.

Up to a constant, the expected loss is a sum over clusters of f(share) - 2 E sum f(overlap with a
cell). So each cluster is priced on its own, once, and changes to different clusters add up.
"""

from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from ._draws import Draws, Floats, Ints, Term

_TOLERANCE = 1e-12
_SCREENED_DRAWS = 32  # draws ranked against each other to find good starts
_STARTS = 3
_PATIENCE = 12  # shakes in a row that may fail before the search ends
_MERGE_PARTNERS = 2
_CACHED_CLUSTERS = 512


class _Cluster:
    """A set of rows, with its part of the expected loss."""

    def __init__(self, draws: Draws, term: Term, key: bytes) -> None:
        self.draws, self.term = draws, term
        self.rows = np.frombuffer(key, dtype=np.intp)
        shares = draws.shares[self.rows]
        self.share = shares.sum()
        self.overlap = np.bincount(
            draws.cells[self.rows].ravel(), shares.repeat(draws.n_draws), draws.n_cells
        )
        self.terms = term(self.overlap)
        self.cost = float(term(self.share) - 2 * self.terms.sum() / draws.n_draws)
        self.exact = np.zeros(draws.n_rows, dtype=bool)

    @cached_property
    def prices(self) -> Floats:
        """What each row adds to the cost by being here; a lower bound where not `exact`."""
        draws, f = self.draws, self.term
        # f(x + share) - f(x) is concave in x, so Jensen's inequality bounds its mean.
        mean = draws.incidence @ self.overlap / draws.n_draws
        prices = f(self.share + draws.shares) - f(self.share)
        prices -= 2 * (f(mean + draws.shares) - f(mean))
        prices[self.rows] = -self._change(self.rows, -draws.shares[self.rows])
        self.exact[self.rows] = True
        return prices

    def prices_below(self, limits: Floats) -> Floats:
        """The prices, exact wherever they are below the limits."""
        rows = np.flatnonzero((self.prices < limits) & ~self.exact)
        if rows.size:
            self.prices[rows] = self._change(rows, self.draws.shares[rows])
            self.exact[rows] = True
        return self.prices

    def _change(self, rows: Ints, added: Floats) -> Floats:
        f, cells = self.term, self.draws.cells[rows]
        joint = f(self.overlap[cells] + added[:, None]) - self.terms[cells]
        return f(self.share + added) - f(self.share) - 2 * joint.mean(axis=1)


_Partition = list[_Cluster]


def _cost(partition: _Partition) -> float:
    return sum(cluster.cost for cluster in partition)


class _Search:
    def __init__(self, draws: Draws, term: Term) -> None:
        self.draws, self.term = draws, term
        self._cached = lru_cache(_CACHED_CLUSTERS)(partial(_Cluster, draws, term))
        self.price_alone = -term(draws.shares)

    def partition(self, labels: Ints) -> _Partition:
        order = np.argsort(labels, kind="stable")
        edges = np.flatnonzero(np.diff(labels[order])) + 1
        return [self._cached(rows.tobytes()) for rows in np.split(order, edges)]

    def labels(self, partition: _Partition) -> Ints:
        labels = np.empty(self.draws.n_rows, dtype=np.intp)
        for label, cluster in enumerate(partition):
            labels[cluster.rows] = label
        return labels

    def move_rows(self, partition: _Partition) -> _Partition:
        """Move rows, many at a time, until no single move lowers the loss."""
        while True:
            labels, rows = self.labels(partition), np.arange(self.draws.n_rows)
            current = np.array([cluster.prices for cluster in partition])[labels, rows]
            best, targets = self.cheapest(partition, current)
            gains = current - best
            movers = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > _TOLERANCE)]
            # Moves interact, so halve the batch until it helps. One move alone always does.
            while movers.size:
                moved = labels.copy()
                moved[movers] = targets[movers]
                proposal = self.partition(moved)
                if _cost(proposal) < _cost(partition) - _TOLERANCE:
                    break
                movers = movers[: len(movers) // 2]
            else:
                return partition
            partition = proposal

    def cheapest(self, clusters: _Partition, limits: Floats) -> tuple[Floats, Ints]:
        """Each row's lowest price below its limit, and where: a cluster, or a new one."""
        best = np.minimum(limits, self.price_alone)
        targets = len(clusters) + np.arange(self.draws.n_rows)
        for label, cluster in enumerate(clusters):
            prices = cluster.prices_below(best)
            targets[prices < best] = label
            best = np.minimum(best, prices)
        return best, targets

    def merges(self, partition: _Partition) -> list[tuple[float, int, int]]:
        """The change in loss from joining each cluster to its likeliest partners, least first."""
        pairs = set()
        prices = np.array([cluster.prices for cluster in partition])
        for a, cluster in enumerate(partition):
            if len(cluster.rows) > 1:
                nearest = np.argsort(prices[:, cluster.rows].sum(axis=1)).tolist()
                nearest.remove(a)
                pairs |= {(min(a, b), max(a, b)) for b in nearest[:_MERGE_PARTNERS]}
        return sorted((self._merge_change(partition[a], partition[b]), a, b) for a, b in pairs)

    def _merge_change(self, a: _Cluster, b: _Cluster) -> float:
        joint = self.term(a.overlap + b.overlap).sum() / self.draws.n_draws
        return float(self.term(a.share + b.share) - 2 * joint - a.cost - b.cost)

    def descend(self, partition: _Partition) -> _Partition:
        """Move rows and merge clusters until neither helps."""
        while True:
            partition = self.move_rows(partition)
            destination, merged = np.arange(len(partition)), set[int]()
            for change, a, b in self.merges(partition):
                if change < -_TOLERANCE and not merged & {a, b}:
                    destination[b] = a
                    merged |= {a, b}
            if not merged:
                return partition
            partition = self.partition(destination[self.labels(partition)])

    def split(self, partition: _Partition, draw: Ints) -> _Partition:
        """Cut each cluster in two: the second largest piece that a draw makes, and the rest."""
        labels = self.labels(partition)
        for label, cluster in enumerate(partition):
            pieces = draw[cluster.rows]
            sizes = np.bincount(pieces, self.draws.shares[cluster.rows], minlength=2)
            labels[cluster.rows[pieces == np.argsort(sizes)[-2]]] = len(partition) + label
        return self.partition(labels)

    def starts(self, rng: np.random.Generator) -> list[Ints]:
        """The best of a sample of the draws, judged against that sample."""
        allocations = self.draws.allocations[rng.permutation(self.draws.n_draws)[:_SCREENED_DRAWS]]
        sample = Draws(allocations, self.draws.shares)
        losses = [sample.distances(draw, self.term).mean() for draw in allocations]
        return list(allocations[np.argsort(losses)[:_STARTS]])


def minimise(draws: Draws, term: Term, rng: np.random.Generator) -> Ints:
    """Label the rows so that the expected loss is as small as the search can make it."""
    # The loss is concave in the share moved, so rows that no draw parts belong together.
    histories: NDArray[np.void] = draws.cells.view(f"V{draws.cells[0].nbytes}").ravel()
    _, kept, inverse = np.unique(histories, return_index=True, return_inverse=True)
    draws = Draws(draws.allocations[:, kept], np.bincount(inverse, draws.shares))
    search = _Search(draws, term)
    starts = [np.zeros(draws.n_rows, dtype=np.intp), *search.starts(rng)]
    best = min((search.descend(search.partition(start)) for start in starts), key=_cost)
    for _ in range(4):
        proposal = search.descend(search.split(best, rng.choice(draws.allocations)))
        best = min(best, proposal, key=_cost)
    return search.labels(sorted(best, key=lambda cluster: -cluster.share))[inverse]
