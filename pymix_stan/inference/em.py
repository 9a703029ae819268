"""Find where the posterior's mass lies, by EM from many dispersed starts.

A solution is held as its log terms, shaped (solution, component, unit), so that many climb at
once and a component with weight 0 is simply absent.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from pymix_stan.data.draws import Draws, concatenate
from pymix_stan.data.rows import Rows
from pymix_stan.inference.dense_spots import DenseSpots
from pymix_stan.kernels import Components
from pymix_stan.posterior.likelihood import log_terms, normalise

PLAUSIBLE = 6.0
"""Chains start from every solution whose rough log posterior mass is within this of the best."""

_FIRST_STARTS = 8
_PROPOSALS = 8
_CYCLES = 25
_SETTLED = 0.05
_LADDER = (1, 2, 3, 4, 6, 9, 14, 21, 32, 48, 72)
_LADDER_ROWS = 5000
_ABSENT = -1e4
_CORE = 0.8
"""A robust start takes rows for far out if twice as far from a seed as this share of them."""
_MORE_STARTS = 24
_FEW_CLUSTERS = 8
"""Beyond this many, a fresh start seldom beats a solution that was grown."""


@dataclass(frozen=True, eq=False)
class Solutions:
    """Local maxima, best first. `score` is a rough log posterior mass."""

    draws: Draws
    share: np.ndarray
    log_lik: np.ndarray
    score: np.ndarray

    def take(self, at: np.ndarray | slice) -> Solutions:
        return Solutions(self.draws.take(at), self.share[at], self.log_lik[at], self.score[at])


@dataclass(frozen=True, eq=False)
class Starts:
    """Memberships to climb from, and parameters near them if there are any.

    Kernels with heavy tails need those to know which rows are far out.
    """

    share: np.ndarray
    near: Draws | None = None


class Search:
    """EM on a modest number of rows, such as compressed ones."""

    def __init__(self, components: Components, rows: Rows, rng: np.random.Generator) -> None:
        self.components, self.rows, self.rng = components, rows, rng
        self.count = np.asarray(rows.unit_count)
        self.estimate = components.estimator(rows)
        self.shapely = components.has_shapely_clusters
        self.unit_rows = rows.sum_by_unit(np.ones(len(rows)))
        self.metrics = [
            (rows.sum_by_unit(points.T) / self.unit_rows).T for points in components.metrics(rows)
        ]
        self.scan = DenseSpots(self.metrics[0], self.count)
        # In one column, moving one component at a time is enough to get between modes.
        self.is_rugged = self.metrics[0].shape[1] > 1
        self.is_in_doubt = self.is_rugged
        """Whether another search might well end elsewhere."""

    def fixed(self, k: int, absent: int | None = None) -> Solutions:
        """Solutions with `k` components, of which one may be left `absent`."""
        alike = len(self.components.kernels) == 1 and self.rows.unit_label is None
        n_starts = _FIRST_STARTS * (1 if alike else 2 * min(k, 6))
        slots = np.array([slot for slot in range(k) if slot != absent])

        def afresh(n: int) -> Solutions:
            share = self._seeded([len(slots)] * n, len(slots))
            share = share if absent is None else np.insert(share, absent, 0, axis=1)
            return self.climb(Starts(share), _CYCLES // 3)

        batches, patience = [afresh(n_starts)], 1
        # Where many starts reach the best solution, a better one is unlikely.
        agreed = np.mean(batches[0].score > batches[0].score.max() - 2)
        self.is_in_doubt = self.is_rugged and agreed < 0.8
        if self.is_rugged and agreed < 0.5:
            batches, patience = [*batches, afresh(_MORE_STARTS)], 3
        found = self.ranked(batches)
        for _ in range(3 * k + patience if len(slots) > 1 else 0):
            best = found.take(slice(1))
            # Half the proposals move the component that matters least.
            moved = self.rng.choice(slots, _PROPOSALS)
            moved[: _PROPOSALS // 2] = self._least_needed(best, slots)[0]
            found = self.ranked([found, self.climb(self._inserted(best, moved), _CYCLES // 3)])
            patience -= found.score[0] < best.score[0] + 1
            if not patience:
                break
        return self._polished(found)

    def growing(self, most: int) -> Solutions:
        """Solutions with as many components as the data support, up to `most`."""
        known = 0 if self.rows.unit_label is None else int(self.rows.unit_label.max()) + 1
        top = min(most, max(len(self.count) // 4, 2, known + 1))
        sizes = sorted({min(max(size, known), top) for size in _LADDER})
        ladder = self.climb(Starts(self._seeded(sizes, sizes[-1])), 2)
        # With very many rows, EM this brief always favours the most components.
        temper = 1 - min(1, _LADDER_ROWS / self.count.sum())
        rung = np.argsort(temper * ladder.log_lik - ladder.score)[:1]
        found = self._grown(ladder.take(rung), most, known)
        # Some clusters show only in another metric, or only if several are split at once.
        while (
            self.is_rugged and (k := np.sum(found.draws.log_weight[0] > _ABSENT)) <= _FEW_CLUSTERS
        ):
            sizes = np.clip(k + np.arange(_MORE_STARTS) // 6, max(known, 2), top).tolist()
            fresh = self.climb(Starts(self._seeded(sizes, sizes[-1])), _CYCLES // 3)
            other = self._grown(fresh.take(np.argsort(-fresh.score)[:1]), most, known)
            if other.score[0] < found.score[0] + 1:
                break
            found = other
        return self._polished(found)

    def beside(self, n_fixed: int, most: int) -> Solutions:
        """Solutions with the fixed components, and as many more as the data support."""
        best = self.fixed(n_fixed + 1)
        for k in (
            n_fixed + size for size in _LADDER[1:] if n_fixed + size <= min(most, len(self.count))
        ):
            if (found := self.fixed(k)).score[0] < best.score[0] + 1:
                break
            best = found
        return best

    def _grown(self, found: Solutions, most: int, known: int) -> Solutions:
        """Add or drop one component at a time, while that gains."""
        for _ in range(200):
            best = found = self._with_room(found.take(slice(1)), most, known)
            present = np.flatnonzero(best.draws.log_weight[0] > _ABSENT)
            spare = np.setdiff1d(np.arange(best.draws.k), present)[:1]
            proposals = [Starts(best.share, best.draws)]
            if len(spare):
                proposals.append(self._inserted(best, np.repeat(spare, _PROPOSALS)))
            if len(present) > max(known, 1):
                slots = self._least_needed(best, present[present >= known])
                proposals.append(self._removed(best, slots[: _PROPOSALS // 2]))
            found = self.ranked([best, self.climb(_joined(proposals), _CYCLES // 5)])
            if found.score[0] < best.score[0] + 1:
                break
        return found

    def without_one(self, draw: Draws, among: np.ndarray) -> Solutions:
        """Solutions near one draw, each with a component from `among` dropped."""
        start = self.solution(draw)
        slots = self._least_needed(start, among)[: _PROPOSALS // 2]
        return self.ranked([self.climb(self._removed(start, slots), _CYCLES)])

    def solution(self, draws: Draws) -> Solutions:
        """Draws as they are, scored by their likelihood."""
        _, _, share, log_lik = self._expect(draws)
        return Solutions(draws, share, log_lik, log_lik)

    def bootstrapped(self, draws: Draws) -> Draws:
        """Each solution refitted to reweighted rows, which is roughly a draw from its posterior."""
        count = self.rng.gamma(self.count, size=(len(draws), 1, len(self.count)))
        for _ in range(_CYCLES // 2):
            draws = self._maximise(self._expect(draws)[2], draws, count)
        return draws

    def dispersed(self, chosen: Solutions) -> Draws:
        """Each solution on reweighted rows: a Bayesian bootstrap with twice the variance."""
        count = self.rng.gamma(self.count / 2, 2, size=(len(chosen.score), 1, len(self.count)))
        return self._maximise(chosen.share, chosen.draws, 0.05 * self.count + 0.95 * count)

    def climb(self, starts: Starts, cycles: int) -> Solutions:
        """Run EM, with Varadhan and Roland's squared extrapolation of the log terms."""
        draws = self._maximise(starts.share, starts.near, self.count)
        draws, terms, share, log_lik = self._expect(draws)
        reach = 2.0
        for _ in range(cycles):
            before, first, mass = log_lik, terms, share * self.count
            draws, second, share, _ = self._step(share, draws)
            draws, terms, share, log_lik = self._step(share, draws)
            with np.errstate(invalid="ignore"):
                slope = np.nan_to_num(second - first, nan=0, posinf=0, neginf=0)
                bend = np.nan_to_num(terms - second, nan=0, posinf=0, neginf=0) - slope
            norms = [np.einsum("sku,sku,sku->s", mass, a, a) + 1e-300 for a in (slope, bend)]
            reach *= 2
            step = np.clip(np.sqrt(norms[0] / norms[1]), 1, reach)[:, None, None]
            with np.errstate(over="ignore", invalid="ignore"):
                leap = terms + 2 * (step - 1) * slope + (step**2 - 1) * bend
            # Terms far in a light tail can overflow; they stay where they are.
            np.copyto(leap, terms, where=~np.isfinite(leap))
            normalise(leap)
            landed, leap_terms, leap_share, leap_log_lik = self._step(leap, draws)
            better = leap_log_lik > log_lik
            pick = np.arange(len(better)) + better * len(better)
            draws = concatenate([draws, landed]).take(pick)
            terms[better], share[better] = leap_terms[better], leap_share[better]
            log_lik = np.where(better, leap_log_lik, log_lik)
            if np.all(np.abs(log_lik - before) < _SETTLED):
                break
        score = log_lik + log_occam(self.components, draws, self.count.sum())
        return Solutions(draws, share, log_lik, np.nan_to_num(score, nan=-1e300))

    def ranked(self, found: list[Solutions]) -> Solutions:
        """Join solutions, best first, keeping one of each that differ only in labels."""
        arrays = [
            np.concatenate([getattr(each, name) for each in found])
            for name in ("share", "log_lik", "score")
        ]
        joined = Solutions(concatenate([each.draws for each in found]), *arrays)
        joined = joined.take(np.argsort(-joined.score, kind="stable"))
        same = np.abs(joined.score[:, None] - joined.score) < 1
        # Mirror images have equal scores and weights, but their components hold other rows.
        place = np.cumsum(self.count) * self.count / self.count.sum() ** 2
        for mark in (joined.draws.weight, joined.share @ place):
            # Sorting forgets the labels, and the offset keeps unlike kernels apart.
            mark = np.sort(mark + 2 * self.components.groups(joined.draws.k), axis=1)
            same &= np.abs(mark[:, None] - mark).max(axis=2) < 0.02
        return joined.take(~np.tril(same, -1).any(axis=1))

    def _polished(self, found: Solutions) -> Solutions:
        # EM that was cut short can rank a solution too low, the more so the more rows there are.
        close = found.score >= found.score[0] - 2 * PLAUSIBLE - 1e-3 * self.count.sum()
        best = found.take(np.flatnonzero(close)[:_PROPOSALS])
        return self.ranked([self.climb(Starts(best.share, best.draws), _CYCLES)])

    def _step(
        self, share: np.ndarray, last: Draws
    ) -> tuple[Draws, np.ndarray, np.ndarray, np.ndarray]:
        return self._expect(self._maximise(share, last, self.count))

    def _expect(self, draws: Draws) -> tuple[Draws, np.ndarray, np.ndarray, np.ndarray]:
        terms = log_terms(self.components, draws, self.rows)
        share = terms.copy()
        log_lik = np.maximum(normalise(share), -1e100) @ self.count
        return draws, terms, np.nan_to_num(share, copy=False), log_lik

    def _maximise(self, share: np.ndarray, last: Draws | None, count: np.ndarray) -> Draws:
        taken = share * count
        sizes = taken.sum(axis=2)
        if self.rows.subject is not None:
            taken = taken[..., self.rows.subject] * self.rows.count
        parameters = self.estimate(taken, last.parameters if last else None)
        with np.errstate(divide="ignore"):
            log_weight = np.log(sizes / sizes.sum(axis=1, keepdims=True))
        return Draws(log_weight, parameters)

    def _seeded(self, sizes: list[int], k: int) -> np.ndarray:
        """Shares from k-means++, with `sizes[s]` of the `k` components present in solution s."""
        n_starts, n_units = len(sizes), len(self.count)
        each = np.arange(n_starts)
        # These starts expect heavy tails: far rows are no likelier seeds, and get no share.
        is_robust = each % 4 > 1
        distance = np.full((n_starts, k, n_units), np.inf)
        nearest = np.ones((n_starts, n_units))
        for component in range(k):
            # Of a few candidates, take the one that brings the rows nearest.
            seeds = self._choose(np.repeat(nearest * self.count + 1e-300, 3, axis=0))
            trial = self._distances(seeds, np.repeat(each, 3)).reshape(n_starts, 3, n_units)
            reached = np.minimum(trial, nearest[:, None]) if component else trial.copy()
            if not component:
                reached[is_robust] = self._capped(trial[is_robust])
            best = np.argmin(reached @ self.count, axis=1) * (each % 2 | (k > 8))
            distance[:, component] = trial[each, best]
            nearest = reached[each, best]
        present = np.arange(k) < np.array(sizes)[:, None]
        distance[~present] = np.inf
        least = distance.min(axis=1, keepdims=True)
        share = (distance <= least) + 1e-100 * present[..., None]
        if not self.shapely:
            # Every other start gives each component a few units at random.
            few = self.rng.random(share[::2].shape) < 12 / n_units
            share[::2] = (few + 0.01 / n_units) * present[::2, :, None]
        if len(self.components.kernels) > 1:
            # Unlike kernels may overlap wholly, and any of them may be the one that is far out.
            blend = self.rng.choice([1e-3, 0.3], size=(n_starts, 1, 1))
            order = self.rng.permuted(np.tile(np.arange(k), (n_starts, 1)), axis=1)
            share = np.take_along_axis(share, order[..., None], axis=1) + blend
        share /= share.sum(axis=1, keepdims=True)
        share[is_robust] *= (least[is_robust] <= self._capped(least[is_robust])) + 1e-100
        return share

    def _capped(self, distance: np.ndarray) -> np.ndarray:
        """Squared distances, cut to a few times that within which most units lie."""
        weights = np.broadcast_to(self.count, distance.shape)
        usual = np.quantile(
            distance, _CORE, -1, keepdims=True, method="inverted_cdf", weights=weights
        )
        return np.minimum(distance, 4 * usual)

    def _inserted(self, best: Solutions, slots: np.ndarray) -> Starts:
        """Starts in which each of `slots` is emptied, then takes the rows around some unit.

        A unit near the edge of its component splits it by location and one near the middle by
        spread; a small part picks up a rare cluster or an outlier.
        """
        misfit = -normalise(log_terms(self.components, best.draws, self.rows))[0] / self.unit_rows
        odds = np.exp(misfit - misfit.max()) * self.count
        seeds = self._choose(np.where(np.arange(len(slots))[:, None] % 2, self.count, odds))
        seeds[0] = np.argmax(misfit)
        part = np.resize([0.0, 0.5, 0.03, 0.5, 0.15, 0.5, 0.01, 0.15], len(slots))[:, None]
        each, share = np.arange(len(slots)), self._removed(best, slots).share
        parent = share[each, :, seeds].argmax(axis=1)
        owned = share[each, parent]
        order = np.argsort(self._distances(seeds, each // 2 + each % 2), axis=1)
        mass = np.take_along_axis(owned * self.count, order, axis=1)
        near = np.empty(owned.shape, bool)
        within = np.cumsum(mass, axis=1) - mass <= part * mass.sum(axis=1, keepdims=True)
        np.put_along_axis(near, order, within, axis=1)
        moved = np.where(near, 0.99 * owned, 0)
        room = (best.share[0] @ self.count) @ best.share[0] / 2
        if self.shapely and (spot := self.scan.densest(-misfit, room)).any():
            share, slots = np.concatenate([share, share[:1]]), np.append(slots, slots[0])
            parent = np.append(parent, (share[0] @ spot).argmax())
            each, moved = np.arange(len(slots)), np.vstack([moved, 0.99 * spot])
        share *= 1 - moved[:, None]
        share[each, slots] = moved + 1e-100
        source = np.tile(np.arange(best.draws.k), (len(slots), 1))
        source[each, slots] = parent
        copies = best.draws.rearranged(lambda values: values[0, source])
        return Starts(share, copies if len(self.components.kernels) == 1 else None)

    def _least_needed(self, best: Solutions, slots: np.ndarray) -> np.ndarray:
        """`slots` in order of what the log-likelihood loses without each."""
        with np.errstate(divide="ignore"):
            kept = np.log1p(-np.minimum(best.share[0, slots], 1 - 1e-12)) @ self.count
            kept -= np.log1p(-np.minimum(best.draws.weight[0, slots], 0.999)) * self.count.sum()
        return slots[np.argsort(-kept)]

    def _removed(self, best: Solutions, slots: np.ndarray) -> Starts:
        """Starts in which each of `slots` is emptied."""
        share = np.repeat(log_terms(self.components, best.draws, self.rows), len(slots), axis=0)
        share[np.arange(len(slots)), slots] = -np.inf
        normalise(share)
        return Starts(np.nan_to_num(share), best.draws.take([0] * len(slots)))

    def _with_room(self, best: Solutions, most: int, known: int) -> Solutions:
        """One solution with its absent components dropped, but for one spare."""
        sizes = best.share[0] @ self.count
        keep = np.flatnonzero((sizes > 0.5) | (np.arange(len(sizes)) < known))
        source = np.append(keep, keep[: int(len(keep) < most)])
        share = best.share[:, source] * (np.arange(len(source)) < len(keep))[:, None]
        share /= np.maximum(share.sum(axis=1, keepdims=True), 1e-300)
        return self.climb(Starts(share, best.draws.rearranged(lambda x: x[:, source])), 0)

    def _choose(self, odds: np.ndarray) -> np.ndarray:
        ends = np.cumsum(odds, axis=1)
        return (ends < self.rng.random((len(ends), 1)) * ends[:, -1:]).sum(axis=1)

    def _distances(self, units: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Squared distances from each of `units`, with the metrics taken in `turns`."""
        result = np.empty((len(units), len(self.count)))
        for number, points in enumerate(self.metrics):
            at = turns % len(self.metrics) == number
            result[at] = scipy.spatial.distance.cdist(points[units[at]], points, "sqeuclidean")
        return result


def _joined(starts: list[Starts]) -> Starts:
    near = [each.near for each in starts if each.near is not None]
    share = np.concatenate([each.share for each in starts])
    return Starts(share, concatenate(near) if len(near) == len(starts) else None)


def log_occam(components: Components, draws: Draws, n_units: float) -> np.ndarray:
    """What to add to the log-likelihood for the rough log posterior mass of a draw's mode."""
    sizes = draws.weight * n_units
    for_weights = -0.5 * np.log1p(sizes).sum(axis=1)
    return components.log_occam(draws.parameters, sizes) + for_weights


def completed(
    components: Components, starts: Draws, k: int, n_units: float, rng: np.random.Generator
) -> Draws:
    """Give starts `k` components, with the empty ones drawn from the prior at a small weight."""
    sizes = starts.weight * n_units
    common = components.start_common(starts.parameters, sizes) | starts.common
    fresh, _ = components.sample_prior(rng, len(starts), k, common)
    empty = np.pad(sizes < 0.1, ((0, 0), (0, k - starts.k)), constant_values=True)
    for name in fresh:
        values = starts.parameters[name]
        sharing = components.sharing(name, k)
        kept = ~empty[:, : starts.k] | sharing[: starts.k]
        fresh[name][:, : starts.k][kept] = values[kept]
        fresh[name][:, sharing] = fresh[name][:, [sharing.argmax()]]
    weight = np.pad(starts.weight, ((0, 0), (0, k - starts.k)))
    # Halving weights look like a draw of the sticks that no row has reached.
    weight = np.where(empty, 0.3 * 0.5 ** np.minimum(empty.cumsum(axis=1), 500) / n_units, weight)
    log_weight = np.log(weight / weight.sum(axis=1, keepdims=True))
    return Draws(log_weight, fresh, common)
