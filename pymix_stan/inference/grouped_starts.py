"""Starts for weights that differ between groups."""

from dataclasses import replace

import numpy as np

from pymix_stan.data import places
from pymix_stan.data.draws import Draws
from pymix_stan.data.stan_data import Grouping
from pymix_stan.inference import grouped
from pymix_stan.inference.settings import DRAWS
from pymix_stan.posterior.likelihood import chunk_size, log_terms, normalise
from pymix_stan.posterior.problem import Problem
from pymix_stan.priors import Prior
from pymix_stan.weights import groups

_SPARE_STICKS = 7


def spread(problem: Problem, pooled: Draws, rng: np.random.Generator) -> Draws:
    """Starts for the groups, from starts that were fitted to all the rows as one sample."""
    weights, taken = grouped.group_weights(problem), _taken_by_group(problem, pooled)
    by_part, common = weights.first_parts(taken)
    # A single part costs little to lengthen.
    n_parts = by_part.shape[1]
    n_clusters = int(np.sum(by_part > 0.5, axis=2).max())
    size = weights.size or n_clusters + _SPARE_STICKS * (1 + (n_parts == 1))
    by_part = np.pad(by_part, ((0, 0), (0, 0), (0, max(size - pooled.k, 0))))
    grouped.check_size(problem, n_parts * size, len(pooled) * DRAWS)
    # Components that labels name keep their places.
    label = problem.rows.unit_label
    is_named = np.arange(by_part.shape[2]) <= (-1 if label is None else label.max())
    order = np.argsort(np.where(is_named, -np.inf, -by_part), axis=2, kind="stable")[..., :size]
    sizes = np.take_along_axis(by_part, order, axis=2).reshape(len(pooled), -1)
    source = np.minimum(order, pooled.k - 1).reshape(len(pooled), -1)
    states = grouped.laid_out(problem, pooled, source, sizes / problem.observed.n_units, rng)
    own = groups.in_parts(states.weight, n_parts)
    if weights.code == Grouping.HIERARCHICAL_DP:
        rows = np.take_along_axis(taken, source[:, None], axis=2) * (sizes[:, None] > 0)
        rows = rows.swapaxes(1, 2) + own["stick_weight"][..., None]
        own["group_weight"] = rows / rows.sum(axis=1, keepdims=True)
    if not isinstance(weights.group_prior, Prior):
        common[weights.group_name] = np.full(len(pooled), weights.group_prior)
    states = replace(states, parameters=states.parameters | own, common=states.common | common)
    return weights.averaged(states, problem.observed)


def _taken_by_group(problem: Problem, pooled: Draws) -> np.ndarray:
    """The expected units of each (start, group, component), by EM on the groups' weights alone."""
    n_groups = len(places.group_sizes(problem.observed))
    weight = np.repeat(pooled.weight[:, None], n_groups, axis=1)
    flat = replace(pooled, log_weight=np.zeros(pooled.log_weight.shape))
    for _ in range(8):
        taken = np.zeros(weight.shape)
        for chunk in problem.compressed.chunks(chunk_size(pooled)):
            group = chunk.by_unit(chunk.extras["group"])
            shares = log_terms(problem.components, flat, chunk)
            shares += np.log(weight[:, group] + 1e-300).swapaxes(1, 2)
            normalise(shares)
            by_row = np.moveaxis(np.nan_to_num(shares * chunk.unit_count), 2, 0)
            np.add.at(taken.swapaxes(0, 1), group, by_row)
        weight = taken + 0.5 * pooled.weight[:, None]
    return taken
