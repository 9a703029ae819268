"""Local search for the partition with the least posterior expected loss.

Up to a constant, the expected loss is a sum over clusters of f(share) - 2 E sum f(overlap with a
cell). So each cluster is priced on its own, once, and changes to different clusters add up.
"""

from collections import deque
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import scipy

from ._draws import Draws, Floats, Ints, Term

_TOLERANCE = 1e-12
_SCREENED_DRAWS = 32  # draws ranked against each other to find good starts
_STARTS = 3
_MIN_ROUNDS, _MAX_ROUNDS = 2, 12
_WORK = 3e8  # entries visited, after which no further round begins; a clock would not repeat
_CLUSTER_WORK = 1e5  # the fixed cost of pricing a cluster, in the same unit
_ROW_WORK = 10  # a cluster's own rows take logarithms; the others only a sum
_MERGE_PARTNERS = 2
_SPLIT_DRAWS = 3
_REMEMBERED = 256  # clusters kept after they leave every partition, as the search often returns


class _Cluster:
    """A set of rows, with its part of the expected loss."""

    def __init__(self, draws: Draws, term: Term, rows: Ints) -> None:
        self.draws, self.term, self.rows = draws, term, rows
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
        self.price_alone = -term(draws.shares)
        self.work = 0.0
        self._known = WeakValueDictionary[bytes, _Cluster]()
        self._recent = deque[_Cluster](maxlen=_REMEMBERED)

    def cluster(self, rows: Ints) -> _Cluster:
        key = rows.tobytes()
        cluster = self._known.get(key)
        if cluster is None:
            cluster = self._known[key] = _Cluster(self.draws, self.term, rows.copy())
            self._recent.append(cluster)
            self.work += (self.draws.n_rows + _ROW_WORK * len(rows)) * self.draws.n_draws
            self.work += _CLUSTER_WORK
        return cluster

    def partition(self, labels: Ints) -> _Partition:
        order = np.argsort(labels, kind="stable")
        edges = np.flatnonzero(np.diff(labels[order])) + 1
        return [self.cluster(rows) for rows in np.split(order, edges)]

    def labels(self, partition: _Partition) -> Ints:
        labels = np.empty(self.draws.n_rows, dtype=np.intp)
        for label, cluster in enumerate(partition):
            labels[cluster.rows] = label
        return labels

    def move_rows(self, partition: _Partition) -> _Partition:
        """Move rows, many at a time, until no single move lowers the loss."""
        while True:
            labels = self.labels(partition)
            current = np.empty(self.draws.n_rows)
            for cluster in partition:
                current[cluster.rows] = cluster.prices[cluster.rows]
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
        labels = self.labels(partition)
        several = [a for a, cluster in enumerate(partition) if len(cluster.rows) > 1]
        prices = np.array([np.bincount(labels, partition[b].prices)[several] for b in several])
        for a, column in zip(several, prices.T, strict=True):
            nearest = [several[i] for i in np.argsort(column) if several[i] != a]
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

    def split(self, partition: _Partition, rng: np.random.Generator) -> _Partition:
        """Cut each cluster in two: the second largest piece that a draw makes, and the rest."""
        labels = self.labels(partition)
        for label, cluster in enumerate(partition):
            # Of a few draws, follow the one that breaks this cluster up most.
            wholeness = np.add.reduceat(cluster.terms, self.draws.first_cells)
            offered = rng.integers(self.draws.n_draws, size=_SPLIT_DRAWS)
            pieces = self.draws.allocations[offered[wholeness[offered].argmin()], cluster.rows]
            sizes = np.bincount(pieces, self.draws.shares[cluster.rows], minlength=2)
            labels[cluster.rows[pieces == np.argsort(sizes)[-2]]] = len(partition) + label
        return self.partition(labels)

    def dissolve(self, partition: _Partition, victim: _Cluster) -> _Partition:
        """Send each row of a cluster to its next best place."""
        limits = np.full(self.draws.n_rows, -np.inf)
        limits[victim.rows] = np.inf
        others = [cluster for cluster in partition if cluster is not victim]
        labels = self.cheapest(others, limits)[1]
        for label, cluster in enumerate(others):
            labels[cluster.rows] = label
        return self.partition(labels)

    def improve(self, best: _Partition, start: _Partition) -> _Partition:
        """Descend from a start, then keep the better version of each block of whole clusters."""
        other = self.descend(start)
        both = best + other
        links = (np.ones(self.draws.n_rows), (self.labels(best), len(best) + self.labels(other)))
        _, blocks = scipy.sparse.csgraph.connected_components(
            scipy.sparse.csr_array(links, (len(both),) * 2), directed=False
        )
        is_new = np.arange(len(both)) >= len(best)
        signed = np.where(is_new, 1, -1) * [cluster.cost for cluster in both]
        new_wins = np.bincount(blocks, signed) < -_TOLERANCE
        return [both[i] for i in np.flatnonzero(new_wins[blocks] == is_new)]

    def starts(self, rng: np.random.Generator) -> list[Ints]:
        """The best of a sample of the draws, judged against that sample."""
        allocations = self.draws.allocations[rng.permutation(self.draws.n_draws)[:_SCREENED_DRAWS]]
        sample = Draws(allocations, self.draws.shares)
        losses = [sample.distances(draw, self.term).mean() for draw in allocations]
        return list(allocations[np.argsort(losses)[:_STARTS]])


def minimise(draws: Draws, term: Term, rng: np.random.Generator) -> Ints:
    """Label the rows so that the expected loss is as small as the search can make it."""
    # The loss is concave in the share moved, so rows that no draw parts belong together.
    histories = draws.cells.view(f"V{draws.cells[0].nbytes}").ravel()
    _, kept, inverse = np.unique(histories, return_index=True, return_inverse=True)
    draws = Draws(draws.allocations[:, kept], np.bincount(inverse, draws.shares).astype(float))
    search = _Search(draws, term)
    best = search.partition(np.zeros(draws.n_rows, dtype=np.intp))
    for start in search.starts(rng):
        best = search.improve(best, search.partition(start))
    for done in range(_MAX_ROUNDS):
        if done >= _MIN_ROUNDS and search.work > _WORK:
            break
        for _ in range(2):
            best = search.improve(best, search.split(best, rng))
        several = [cluster for cluster in best if len(cluster.rows) > 1]
        if several:
            best = search.improve(best, search.dissolve(best, several[rng.integers(len(several))]))
        best = search.improve(best, search.partition(rng.choice(draws.allocations)))
    best = search.descend(best)
    return search.labels(sorted(best, key=lambda cluster: -cluster.share))[inverse]
