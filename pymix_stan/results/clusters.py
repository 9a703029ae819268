"""Which rows belong together, and the clusters of one representative partition."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from pymix_stan import partition
from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import UNKNOWN, Rows
from pymix_stan.inference import switching
from pymix_stan.posterior import predict
from pymix_stan.posterior.likelihood import chunk_size
from pymix_stan.posterior.problem import Posterior
from pymix_stan.results import matching

PANEL = 1000
"""The most rows among which a partition is searched for; the others then join its clusters."""
MOST_SIMILAR = 10_000

_PARTITION_DRAWS = 500
_SURELY_HELD = 100
_SURELY_APART = 0.9
_FAR_ROWS = 20


def count_by_draw(posterior: Posterior) -> np.ndarray:
    """The number of clusters in each draw, from labels drawn afresh if the sampler had none."""
    draws = posterior.draws
    if "n_clusters" in draws.stats:
        return draws.stats["n_clusters"].astype(int)
    if draws.weight.min() * posterior.problem.observed.n_units > _SURELY_HELD:
        return np.full(len(draws), draws.k)
    rng = np.random.default_rng(0)
    held = np.zeros(draws.log_weight.shape, bool)
    for chunk in posterior.problem.compressed.chunks(chunk_size(draws)):
        odds = predict.shares(posterior, chunk).transpose(0, 2, 1)
        held |= rng.multinomial(chunk.unit_count.astype(np.int64), odds * (1 - 1e-12)).any(axis=1)
    return np.count_nonzero(held, axis=1)


def similarity(posterior: Posterior) -> np.ndarray:
    """The probability that two units share a component, with their labels summed out."""
    rows = posterior.problem.observed.rows
    if rows.n_units > MOST_SIMILAR:
        raise ValueError(
            f"The similarity matrix of {rows.n_units} rows would take "
            f"{rows.n_units**2 / 1.25e8:.0f} GB; the limit is {MOST_SIMILAR} rows. "
            "Use membership() or partition()."
        )
    distinct, place = rows.merge()
    # Single precision halves the time, and errs far less than the average over draws does.
    total = np.zeros((distinct.n_units, distinct.n_units), np.float32)
    draws = posterior.draws.thinned(max(_PARTITION_DRAWS, 2_000_000 // distinct.n_units))
    # Adding to the total costs as much as a thin product, so blocks are about as large as it is.
    for _, block in draws.blocks(len(distinct), max(4_000_000, total.size // 3)):
        shares = predict.shares(posterior, distinct, block)
        # A component left out would add under 1e-6 to any pair.
        shares = shares[shares.max(axis=2) > 1e-3].astype(np.float32)
        # Products that underflow are slow.
        shares *= shares > 1e-12
        total += shares.T @ shares
    np.minimum(total / len(draws), 1, out=total)
    result = total.take(place, axis=0).take(place, axis=1).astype(float)
    np.fill_diagonal(result, 1)
    return result


@dataclass(frozen=True, eq=False)
class Clustering:
    """The partition with the least expected loss, and what follows from it."""

    posterior: Posterior
    loss: str = "vi"

    @cached_property
    def _merged(self) -> tuple[Rows, np.ndarray]:
        return self.posterior.problem.observed.rows.merge()

    @cached_property
    def _panel(self) -> tuple[np.ndarray, np.ndarray]:
        """Distinct units, repeated as often as they occur, and how many units each stands for."""
        rows = self._merged[0]
        ends = np.cumsum(rows.unit_count)
        n = int(min(ends[-1], PANEL))
        units = np.searchsorted(ends, (np.arange(n) + 0.5) * ends[-1] / n)
        if n < ends[-1] and rows.subject is None:
            # An even sample misses outliers and rare clusters, which are far from all of it.
            points = self.posterior.problem.components.coordinates(rows)
            gap = _gaps(points, np.unique(units)) * (rows.count > 0)
            far: list[np.intp] = []
            while len(far) < _FAR_ROWS and gap.max() > 0:
                far.append(gap.argmax())
                gap = np.minimum(gap, np.linalg.norm(points - points[far[-1]], axis=1))
            order = np.argsort(np.concatenate([units, far]), kind="stable")
            stands_for = np.concatenate([np.full(n, ends[-1] / n), np.ones(len(far))])
            return np.concatenate([units, far]).astype(int)[order], stands_for[order]
        return units, np.full(n, ends[-1] / n)

    @cached_property
    def allocations(self) -> np.ndarray:
        """Labels of the panel's units, drawn for some of the draws."""
        draws = self.posterior.draws.thinned(_PARTITION_DRAWS)
        units, copy = np.unique(self._panel[0], return_inverse=True)
        rows = self._merged[0].take_units(units)
        rng, labels = np.random.default_rng(0), np.empty((len(draws), len(copy)), int)
        for at, own in draws.by_reach(rows):
            members = np.arange(len(units))[at]
            copies = np.flatnonzero(np.isin(copy, members))
            for some, block in own.blocks(len(copies)):
                odds = predict.shares(self.posterior, rows.take_units(at), block)
                chosen = predict.choose(rng, odds[..., np.searchsorted(members, copy[copies])])
                labels[some, copies] = np.take_along_axis(block.source, chosen, axis=1)
        return labels

    @cached_property
    def _voted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The panel's distinct units, their clusters and their counts. Equal rows stay together."""
        panel, stands_for = self._panel
        labels = partition.estimate(self.allocations, self.loss, counts=stands_for)
        units, copy = np.unique(panel, return_inverse=True)
        votes = np.zeros((len(units), labels.max() + 1))
        np.add.at(votes, (copy, labels), stands_for)
        # Among equal votes the larger cluster wins.
        chosen = np.argmax(votes + 1e-9 * votes.sum(axis=0) / votes.sum(), axis=1)
        chosen += self._n_fixed
        for fixed in range(self._n_fixed):
            is_own = (
                np.bincount(copy, np.mean(self.allocations == fixed, axis=0))
                > np.bincount(copy) / 2
            )
            chosen[is_own] = fixed
        return units, self._without_gaps(chosen), votes.sum(axis=1)

    @property
    def _n_fixed(self) -> int:
        """Each fixed component is a cluster, of the units that it more likely holds than not."""
        return self.posterior.problem.weights.n_fixed

    def _without_gaps(self, labels: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.union1d(labels, np.arange(self._n_fixed)), labels)

    @cached_property
    def _settled(self) -> tuple[np.ndarray, matching.Matched]:
        """The clusters of the panel's distinct units, and their match to the components."""
        units, labels, counts = self._voted
        rows = self._merged[0].take_units(units)
        while True:
            matched = matching.match(self.posterior, rows, labels, counts)
            # Rows beyond the panel go by membership, so each cluster must be some row's likeliest.
            is_frail = np.mean(matched.draws.weight > 0, axis=0) < _SURELY_APART
            at = np.flatnonzero(is_frail[labels])
            if self._is_whole or not len(at):
                return labels, matched
            odds = predict.membership(self.posterior, rows.take_units(at), matched.owner)
            likeliest = odds.argmax(axis=1)
            is_lost = ~np.isin(labels[at], likeliest)
            if not is_lost.any():
                return labels, matched
            labels = labels.copy()
            labels[at[is_lost]] = likeliest[is_lost]
            labels = self._without_gaps(labels)

    @property
    def _is_whole(self) -> bool:
        """Whether the panel holds every unit."""
        return self._panel[1].max() == 1

    @property
    def _estimate(self) -> tuple[np.ndarray, np.ndarray]:
        return self._voted[0], self._settled[0]

    @property
    def _matched(self) -> matching.Matched:
        return self._settled[1]

    @cached_property
    def _number(self) -> np.ndarray:
        """The number that each cluster is reported under."""
        problem = self.posterior.problem
        if not problem.weights.clusters_unknown:
            # A cluster takes the number of the component that it is.
            overlap = self._matched.overlap
            room = np.zeros((len(overlap), len(overlap)))
            return scipy.optimize.linear_sum_assignment(np.hstack([overlap, room]), True)[1]
        location = switching.position(problem.components, self._matched.draws).mean(axis=0)
        units, labels = self._estimate
        known = np.full(len(location), np.inf)
        known[: self._n_fixed] = np.arange(self._n_fixed)
        if (label := self._merged[0].unit_label) is not None:
            given = label[units] != UNKNOWN
            np.minimum.at(known, labels[given], label[units][given])
        return np.argsort(np.lexsort([location, known]))

    @cached_property
    def assigned(self) -> np.ndarray:
        """The cluster that each component belongs to in each draw."""
        return self._number[self._matched.owner]

    @cached_property
    def draws(self) -> Draws:
        """The weight and parameters of each cluster, where the number of clusters is unknown."""
        order = np.argsort(self._number)
        return self._matched.draws.rearranged(lambda values: values[:, order])

    def permutations(self) -> np.ndarray:
        """Puts each cluster's main component first, in order, and the others after by weight."""
        draws = self.posterior.draws
        main = self._matched.main[:, np.argsort(self._number)]
        rank = np.argsort(np.argsort(-draws.log_weight, axis=1), axis=1)
        draw, cluster = np.nonzero(main >= 0)
        rank[draw, main[draw, cluster]] = cluster - main.shape[1]
        return np.argsort(rank, axis=1)

    @cached_property
    def _own_membership(self) -> np.ndarray:
        return self.membership(self._merged[0])

    def membership(self, rows: Rows) -> np.ndarray:
        if rows is self.posterior.problem.observed.rows:
            return self._own_membership[self._merged[1]]
        result = predict.membership(self.posterior, rows, self.assigned)
        return np.pad(result, ((0, 0), (0, self._number.max() + 1 - result.shape[1])))

    @cached_property
    def labels(self) -> np.ndarray:
        """The cluster of each of the user's units."""
        rows, place = self._merged
        units, labels = self._estimate
        result = np.zeros(rows.n_units, int)
        if len(units) < rows.n_units or not self._is_whole:
            result = self._own_membership.argmax(axis=1)
        if self._is_whole:
            result[units] = self._number[labels]
        return result[place]

    def uncertainty(self) -> np.ndarray:
        """The probability that each unit's component is not one of its cluster's."""
        membership = self.membership(self.posterior.problem.observed.rows)
        return 1 - membership[np.arange(len(membership)), self.labels]

    @property
    def sizes(self) -> np.ndarray:
        """How many units each cluster has."""
        counts = self.posterior.problem.observed.rows.unit_count
        return np.bincount(self.labels, counts, self.draws.k)

    @cached_property
    def _panel_units(self) -> np.ndarray:
        """The user's unit behind each entry of the panel."""
        panel = self._panel[0]
        rows, place = self.posterior.problem.observed.rows, self._merged[1]
        order = np.argsort(place, kind="stable")
        # The copies of a distinct unit go to the user's equal units in turn.
        ends = np.cumsum(rows.unit_count[order])
        before = np.cumsum(self._merged[0].unit_count) - self._merged[0].unit_count
        copy = np.arange(len(panel)) - np.searchsorted(panel, panel)
        return order[np.searchsorted(ends, before[panel] + copy, "right")]

    def panel_similarity(self) -> tuple[np.ndarray, np.ndarray]:
        """The similarity of the panel's units in order of cluster, and those units."""
        order = np.argsort(self.labels[self._panel_units], kind="stable")
        return partition.similarity(self.allocations[:, order]), self._panel_units[order]

    def credible_ball(self, prob: float) -> tuple[partition.CredibleBall, np.ndarray]:
        """The ball around the partition, and the user's unit behind each entry of its bounds."""
        units = self._panel_units
        ball = partition.credible_ball(
            self.labels[units], self.allocations, self.loss, prob=prob, counts=self._panel[1]
        )
        return ball, units


class MostProbable(Clustering):
    """Each unit in its most probable component. `loss` only measures the credible ball."""

    @cached_property
    def _own_membership(self) -> np.ndarray:
        return predict.membership(self.posterior, self.posterior.problem.observed.rows)

    @cached_property
    def labels(self) -> np.ndarray:
        return self._own_membership.argmax(axis=1)

    def uncertainty(self) -> np.ndarray:
        return 1 - self._own_membership.max(axis=1)


def _gaps(points: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The distance from each point to the nearest chosen one."""
    if points.shape[1] > 1:
        return scipy.spatial.KDTree(points[chosen]).query(points)[0]
    anchors = np.sort(points[chosen, 0])
    above = np.clip(np.searchsorted(anchors, points[:, 0]), 1, len(anchors) - 1)
    return np.minimum(*(np.abs(points[:, 0] - anchors[at]) for at in (above - 1, above)))
