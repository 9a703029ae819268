"""Match the components of each draw to the clusters of one partition."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from pymix_stan.data.draws import Draws, concatenate
from pymix_stan.data.rows import Rows
from pymix_stan.kernels import Components
from pymix_stan.posterior.likelihood import log_terms, normalise
from pymix_stan.posterior.problem import Posterior, Problem
from pymix_stan.weights.base import BesideFixed

_UNITS_PER_CLUSTER = 16
_APART = 0.85
"""A cluster stands apart in a draw where its purity is at least this share of its usual best."""
_LOOSE = 2.0
"""And where the mean log density of its own rows is within this of its usual best."""


@dataclass(frozen=True, eq=False)
class Matched:
    """Clusters and components, side by side.

    Attributes
    ----------
    draws : Draws
        The weight of each cluster and, where their number is unknown, its parameters given that
        it stands apart from the others.
    owner : ndarray of shape (draw, component)
        The cluster that each component belongs to.
    main : ndarray of shape (draw, cluster)
        A different component for each cluster, or -1 where there are too few.
    overlap : ndarray of shape (cluster, component)
        How many rows of each cluster each component holds, on average.
    """

    draws: Draws
    owner: np.ndarray
    main: np.ndarray
    overlap: np.ndarray


def match(posterior: Posterior, rows: Rows, labels: np.ndarray, counts: np.ndarray) -> Matched:
    """`labels` are the clusters of the units of `rows`, each of which stands for `counts` units."""
    if posterior.problem.weights.n_fixed:
        return _beside_fixed(posterior, rows, labels, counts)
    components, draws = posterior.problem.components, posterior.draws
    held = _sample(draws, rows, labels, counts)
    kept = np.flatnonzero(held.any(axis=1))
    rows, held = rows.take_units(kept), held[kept]
    n_clusters = held.shape[1]
    pooled, total = [], np.zeros((n_clusters, draws.k))
    purity = np.empty((len(draws), n_clusters))
    owner, main = np.empty(draws.log_weight.shape, int), np.full((len(draws), n_clusters), -1)
    for at, block in draws.blocks(max(n_clusters, _depth(draws, rows)), 4_000_000):
        overlap = _overlap(components, block, rows, held)
        total += overlap.sum(axis=0)
        owner[at] = overlap.argmax(axis=1)
        piece, purity[at] = _pooled(posterior.problem, block, overlap, owner[at])
        pooled.append(piece)
        for chosen, each in zip(main[at], overlap, strict=True):
            cluster, component = scipy.optimize.linear_sum_assignment(each, maximize=True)
            chosen[cluster] = component
    clusters = concatenate(pooled)
    if clusters.parameters:
        is_apart = _stands_apart(components, clusters, purity, rows, held)
        clusters = _held_over(components, clusters, is_apart)
    return Matched(replace(clusters, chains=draws.chains), owner, main, total / len(draws))


def _beside_fixed(
    posterior: Posterior, rows: Rows, labels: np.ndarray, counts: np.ndarray
) -> Matched:
    """The first clusters are the fixed components, and the others are matched to the process."""
    problem, draws, m = posterior.problem, posterior.draws, posterior.problem.weights.n_fixed
    assert isinstance(problem.weights, BesideFixed)
    components = replace(problem.components, kernels=problem.components.kernels[-1:])
    process = replace(problem, components=components, weights=problem.weights.process)
    later = Posterior(process, draws.rearranged(lambda values: values[:, m:]))
    # If no unit is likelier to be the process's, it is one cluster all the same.
    at = np.flatnonzero((labels >= m) | (labels.max() < m))
    own = match(
        later, rows.without("label").take_units(at), np.maximum(labels[at] - m, 0), counts[at]
    )

    def joined(name: str) -> np.ndarray:
        values = draws.parameters[name]
        lacking = values[:, np.full(own.draws.k, m)]
        return np.concatenate([values[:, :m], own.draws.parameters.get(name, lacking)], axis=1)

    log_weight = np.hstack([draws.log_weight[:, :m], own.draws.log_weight])
    clusters = replace(
        own.draws, log_weight=log_weight, parameters={x: joined(x) for x in draws.parameters}
    )
    first = np.tile(np.arange(m), (len(draws), 1))
    main = np.where(own.main < 0, -1, own.main + m)
    return Matched(
        clusters, np.hstack([first, own.owner + m]), np.hstack([first, main]), own.overlap
    )


def _sets(draws: Draws, rows: Rows) -> list[np.ndarray]:
    return [np.arange(rows.n_units)[at] for at, _ in draws.take([0]).by_reach(rows)]


def _depth(draws: Draws, rows: Rows) -> int:
    return len(rows) // len(_sets(draws, rows))


def _sample(draws: Draws, rows: Rows, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How many units of each cluster a few of them stand for, shaped (unit, cluster).

    Groups that have components of their own are each sampled.
    """
    held = np.zeros((len(labels), labels.max() + 1))
    for units in _sets(draws, rows):
        for cluster in np.unique(labels[units]):
            members = units[labels[units] == cluster]
            some = Rows(members, counts[members]).sample_units(_UNITS_PER_CLUSTER)
            held[some.y, cluster] = some.count * counts[members].sum() / some.count.sum()
    return held


def _overlap(components: Components, draws: Draws, rows: Rows, held: np.ndarray) -> np.ndarray:
    """How many rows of each cluster each component holds: (draw, cluster, component)."""
    overlap = np.zeros((len(draws), draws.k, held.shape[1]))
    for at, own in draws.by_reach(rows):
        shares = log_terms(components, own, rows.take_units(at))
        normalise(shares)
        present = np.flatnonzero(held[at].any(axis=0))
        cells = np.arange(len(draws))[:, None, None], own.source[..., None], present
        overlap[cells] += np.nan_to_num(shares, copy=False) @ held[at][:, present]
    # A component that holds no row at all goes with the cluster whose typical unit it fits best.
    draw, stray = np.nonzero(~overlap.any(axis=2))
    if len(stray):
        typical = np.argmax(2 * held.cumsum(axis=0) >= held.sum(axis=0), axis=0)
        units = rows.take_units(np.sort(typical))
        fit = units.sum_by_unit(components.log_density(draws.parameters, units))[draw, stray]
        overlap[draw, stray, np.argsort(typical)[fit.argmax(axis=1)]] = 1e-200
    return overlap.swapaxes(1, 2)


def _pooled(
    problem: Problem, draws: Draws, overlap: np.ndarray, owner: np.ndarray
) -> tuple[Draws, np.ndarray]:
    """Each cluster's draws, and its purity: the share of its components' rows that are its own."""
    owned = owner[:, None] == np.arange(overlap.shape[1])[:, None]
    with np.errstate(divide="ignore"):
        log_weight = np.log(np.einsum("sck,sk->sc", owned, draws.weight))
    # Where a draw merges two clusters, the smaller has no weight and borrows its parameters.
    shares = overlap * owned
    borrows = shares.sum(axis=2) < 0.5 * overlap.sum(axis=2)
    shares[borrows] = overlap[borrows]
    shares /= shares.sum(axis=2, keepdims=True) + 1e-300
    purity = np.sum(shares * overlap / overlap.sum(axis=1, keepdims=True), axis=2)
    if not problem.weights.clusters_unknown:
        return Draws(log_weight, {}), purity
    parameters = problem.components.pool(draws.parameters, shares)
    return replace(draws, log_weight=log_weight, parameters=parameters, weighting=None), purity


def _stands_apart(
    components: Components, clusters: Draws, purity: np.ndarray, rows: Rows, held: np.ndarray
) -> np.ndarray:
    """Whether each draw's parameters describe each cluster's own rows.

    They do not if they serve other clusters too, or are so wide that the rows lie in their tail.
    Some clusters overlap in every draw, so each is judged against its own best twentieth.
    """
    is_apart = purity >= _APART * np.quantile(purity, 0.95, axis=0)
    for c, pure in enumerate(is_apart.T):
        units = np.flatnonzero(held[:, c])
        own = rows.take_units(units)
        parameters = {name: x[pure, c, None] for name, x in clusters.parameters.items()}
        log_density = own.sum_by_unit(components.log_density(parameters, own))[:, 0]
        fit = log_density @ held[units, c] / (own.sum_by_unit(np.ones(len(own))) @ held[units, c])
        is_apart[np.flatnonzero(pure), c] = ~(fit < np.quantile(fit, 0.95, method="lower") - _LOOSE)
    return is_apart


def _held_over(components: Components, clusters: Draws, is_apart: np.ndarray) -> Draws:
    """Keep each cluster's last parameters while it is not apart. The repeats lower its ESS."""
    last = np.maximum.accumulate(is_apart * np.arange(len(clusters))[:, None])
    at = np.maximum(last, is_apart.argmax(axis=0)), np.arange(clusters.k)
    parameters = {
        name: values if components.sharing(name, clusters.k).any() else values[at]
        for name, values in clusters.parameters.items()
    }
    return replace(clusters, parameters=parameters)
