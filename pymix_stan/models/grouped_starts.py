"""Starts for weights that differ between groups."""

from dataclasses import replace

import numpy as np
import scipy

from pymix_stan import related
from pymix_stan.draws import Draws, chunk_size, log_terms, normalise
from pymix_stan.models import grouped
from pymix_stan.models.settings import DRAWS
from pymix_stan.posterior import Problem
from pymix_stan.priors import Prior
from pymix_stan.weights import CommonPlusGroupDP, HierarchicalDP, NestedDP, groups

_SPARE_STICKS = 7


def spread(problem: Problem, pooled: Draws, rng: np.random.Generator) -> Draws:
    """Starts for the groups, from starts that were fitted to all the rows as one sample."""
    weights, taken = grouped.group_weights(problem), _taken_by_group(problem, pooled)
    common = {}
    if isinstance(weights, NestedDP):
        # The chains differ in how readily they split the groups, so that a stuck one shows.
        prices = np.linspace(3, 0, len(pooled))
        chosen = np.array([_alike(*pair) for pair in zip(taken, prices, strict=True)])
        n_parts = min(taken.shape[1], chosen.max() + 1 + grouped.SPARE_PARTS)
        by_part = np.einsum("sjp,sjk->spk", np.eye(n_parts)[chosen], taken)
        common["distribution"] = chosen
    elif isinstance(weights, CommonPlusGroupDP):
        by_part = np.array([_common_and_own(each) for each in taken])
        common["share"] = np.clip(by_part[:, 0].sum(axis=1) / taken.sum(axis=(1, 2)), 0.02, 0.98)
    else:
        by_part = taken.sum(axis=1, keepdims=True)
    # A single part costs little to lengthen.
    n_parts = by_part.shape[1]
    n_clusters = int(np.sum(by_part > 0.5, axis=2).max())
    size = weights.size or n_clusters + _SPARE_STICKS * (1 + (n_parts == 1))
    by_part = np.pad(by_part, ((0, 0), (0, 0), (0, max(size - pooled.k, 0))))
    grouped.check_size(problem, n_parts * size, len(pooled) * DRAWS)
    order = np.argsort(-by_part, axis=2, kind="stable")[..., :size]
    sizes = np.take_along_axis(by_part, order, axis=2).reshape(len(pooled), -1)
    source = np.minimum(order, pooled.k - 1).reshape(len(pooled), -1)
    states = grouped.laid_out(problem, pooled, source, sizes / problem.observed.n_units, rng)
    own = groups.in_parts(states.weight, n_parts)
    if isinstance(weights, HierarchicalDP):
        rows = np.take_along_axis(taken, source[:, None], axis=2) * (sizes[:, None] > 0)
        rows = rows.swapaxes(1, 2) + own["stick_weight"][..., None]
        own["group_weight"] = rows / rows.sum(axis=1, keepdims=True)
    if not isinstance(weights.group_prior, Prior):
        common[weights.group_name] = np.full(len(pooled), weights.group_prior)
    states = replace(states, parameters=states.parameters | own, common=states.common | common)
    return grouped.averaged(problem, states)


def _taken_by_group(problem: Problem, pooled: Draws) -> np.ndarray:
    """The expected rows of each (start, group, component), by EM on the groups' weights alone."""
    n_groups = len(related.group_sizes(problem.observed))
    weight = np.repeat(pooled.weight[:, None], n_groups, axis=1)
    flat = replace(pooled, log_weight=np.zeros(pooled.log_weight.shape))
    for _ in range(8):
        taken = np.zeros(weight.shape)
        for chunk in problem.compressed.chunks(chunk_size(pooled)):
            group = chunk.extras["group"]
            shares = log_terms(problem.components, flat, chunk)
            shares += np.log(weight[:, group] + 1e-300).swapaxes(1, 2)
            normalise(shares)
            by_row = np.moveaxis(np.nan_to_num(shares * chunk.count), 2, 0)
            np.add.at(taken.swapaxes(0, 1), group, by_row)
        weight = taken + 0.5 * pooled.weight[:, None]
    return taken


def _alike(taken: np.ndarray, price: float) -> np.ndarray:
    """Cluster groups by their shares of the components; each further cluster costs `price`."""

    def log_evidence(n: np.ndarray) -> np.ndarray:
        spread = scipy.special.gammaln(n + 0.5) - scipy.special.gammaln(0.5)
        mass = n.shape[-1] / 2
        total = scipy.special.gammaln(mass) - scipy.special.gammaln(mass + n.sum(axis=-1))
        return spread.sum(axis=-1) + total - price * np.sum(n > 1, axis=-1)

    chosen, blocks = np.full(len(taken), -1), np.zeros((1, taken.shape[1]))
    for j in np.argsort(-taken.sum(axis=1), kind="stable"):
        members = np.maximum(np.bincount(chosen[chosen >= 0], minlength=len(blocks)), 1)
        chosen[j] = np.argmax(
            log_evidence(blocks + taken[j]) - log_evidence(blocks) + np.log(members)
        )
        if chosen[j] == len(blocks) - 1:
            blocks = np.pad(blocks, ((0, 1), (0, 0)))
        blocks[chosen[j]] += taken[j]
    return chosen


def _common_and_own(taken: np.ndarray) -> np.ndarray:
    """Rows by (part, component): a component is common as far as every group could have it."""
    sizes = taken.sum(axis=1, keepdims=True)
    doubt = 1.5 * np.sqrt(taken + 0.5)
    most = np.min((taken + doubt) / np.maximum(sizes, 1e-9), axis=0)
    weight = np.minimum(most, taken.sum(axis=0) / sizes.sum())
    weight *= weight * sizes.max() > 4
    own = np.where(taken - weight * sizes > doubt * (weight > 0), taken - weight * sizes, 0)
    return np.vstack([(taken - own).sum(axis=0), own])
