"""Repeat the search for modes until it finds its best solution again, and add the user's own."""

from dataclasses import dataclass, replace

import numpy as np

from pymix_stan.data import heaps
from pymix_stan.data.draws import Draws
from pymix_stan.data.observations import clipped
from pymix_stan.inference import em
from pymix_stan.inference.samplers import TRUSTED, Origins
from pymix_stan.posterior.problem import Problem

LONGEST_TRUNCATION = 1000

_MOST_SEARCHES = 4
_MOST_CHAINS = 8


@dataclass(frozen=True, eq=False)
class Candidates:
    """Solutions, best first, and the searches that reached each."""

    search: em.Search
    found: em.Solutions
    origins: Origins
    worth_a_try: np.ndarray
    """The plausible solutions, the user's, and each search's best unless that is far worse."""

    @classmethod
    def of(cls, problem: Problem, rng: np.random.Generator) -> Candidates:
        search = searcher(problem, rng)
        each = [once(problem, search)]
        while search.is_in_doubt and len(each) < _MOST_SEARCHES:
            each.append(once(problem, search))
            if np.ptp(np.sort([found.score[0] for found in each])[-2:]) < 1:
                break
        is_trusted = len(each) == 1
        each += [] if problem.start is None else [_offered(problem, search)]
        k = max(found.draws.k for found in each)
        found = search.ranked([_widened(found, k) for found in each])
        origins = [
            frozenset(i for i, own in enumerate(each) if np.abs(own.score - score).min() < 1)
            for score in found.score
        ]
        # The scores are rough, and a chain may climb further than EM did.
        bests = np.array([np.abs(found.score - own.score[0]).argmin() for own in each])
        is_close = found.score[bests] >= found.score[0] - 4 * em.PLAUSIBLE
        is_close[-1] |= problem.start is not None
        tried = np.union1d(_plausible(found), bests[is_close])
        return cls(search, found, [TRUSTED] * len(origins) if is_trusted else origins, tried)

    @property
    def plausible(self) -> np.ndarray:
        return _plausible(self.found)


def _plausible(found: em.Solutions) -> np.ndarray:
    return np.flatnonzero(found.score >= found.score[0] - em.PLAUSIBLE)[:_MOST_CHAINS]


def searcher(problem: Problem, rng: np.random.Generator) -> em.Search:
    return em.Search(problem.components, _pooled(problem).sketch, rng)


def once(problem: Problem, search: em.Search) -> em.Solutions:
    weights = problem.weights
    # The truncation of groups is that of each part, and all the rows may need more.
    most = (weights.argument != "groups" and weights.size) or longest_truncation(problem)
    if weights.n_fixed:
        return search.beside(weights.n_fixed, most)
    return search.growing(most) if weights.clusters_unknown else search.fixed(most)


def longest_truncation(problem: Problem) -> int:
    return min(LONGEST_TRUNCATION, problem.components.most_components)


def _offered(problem: Problem, search: em.Search) -> em.Solutions:
    """The solution that EM climbs to from the user's partition."""
    assert problem.start is not None
    weights, observed = problem.weights, problem.observed
    rows = clipped(observed.rows, observed.truncate).without("group", "site", "resolution")
    k = (not weights.clusters_unknown and weights.size) or int(problem.start.max()) + 1
    k = max(k, len(problem.components.kernels))
    taken = (problem.start == np.arange(k)[:, None]) * rows.count + 1e-9
    parameters = problem.components.estimator(rows)(taken[None], None)
    draws = Draws(np.log(taken.sum(axis=1) / taken.sum())[None], parameters)
    return search.climb(em.Starts(search.solution(draws).share, draws), 3)


def _widened(found: em.Solutions, k: int) -> em.Solutions:
    """The same solutions with absent components added, to make `k`."""
    source, is_held = np.arange(k) % found.draws.k, np.arange(k) < found.draws.k
    draws = found.draws.rearranged(lambda values: values[:, source])
    draws = replace(draws, log_weight=np.where(is_held, draws.log_weight, -np.inf))
    return replace(found, draws=draws, share=found.share[:, source] * is_held[:, None])


def _pooled(problem: Problem) -> Problem:
    """The problem with all its rows as one sample of exact values."""
    observed = problem.observed
    rows = observed.rows
    if "resolution" in rows.extras and not problem.components.imputes_rows:
        # EM would put a component on each heap.
        rows = heaps.spread_over_cells(problem.rows)
    rows = rows.without("group", "site", "resolution")
    if rows.extras.keys() == observed.rows.extras.keys():
        return problem
    return replace(problem, observed=replace(observed, rows=rows))
