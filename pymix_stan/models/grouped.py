"""Start, run and resize the Gibbs sampler for weights that differ between groups."""

from dataclasses import replace
from typing import Self

import numpy as np
import scipy

from pymix_stan import diagnostics, limits, related, starts
from pymix_stan.draws import Draws, chunk_size, log_terms, normalise
from pymix_stan.models.programs import Program
from pymix_stan.models.programs.base import Values
from pymix_stan.models.programs.codes import (
    Data,
    bounded_prior_row,
    unconstrain,
)
from pymix_stan.models.samplers import Gibbs, by_chain
from pymix_stan.models.settings import DRAWS
from pymix_stan.posterior import Posterior, Problem
from pymix_stan.priors import Prior
from pymix_stan.weights import CommonPlusGroupDP, HierarchicalDP, NestedDP, groups
from pymix_stan.weights.groups import GroupWeights

# The codes of stan/functions/groups.stanfunctions; a test holds the two to each other.
GROUPINGS = {HierarchicalDP: 1, CommonPlusGroupDP: 2, NestedDP: 3}

_SPARE_STICKS = 7
_SPARE_PARTS = 4
_MOST_CROWDED = 0.02
"""The share of draws in which the groups of a nested DP may fill all the parts held."""


def _weights(problem: Problem) -> GroupWeights:
    assert isinstance(problem.weights, GroupWeights)
    return problem.weights


def _n_parts(draws: Draws) -> int:
    return int(draws.parameters["part"].max()) + 1


def _averaged(problem: Problem, draws: Draws) -> Draws:
    """The draws with `log_weight` set to the average over the training rows."""
    sizes = related.group_sizes(problem.observed)
    total = np.zeros(draws.parameters["part"].shape)
    for j, size in enumerate(sizes):
        total += size * groups.weights_of(draws.parameters, draws.common, np.array([j]))[..., 0]
    with np.errstate(divide="ignore"):
        return replace(draws, log_weight=np.log(total / sizes.sum()))


def _check_size(problem: Problem, k: int, n_draws: int) -> None:
    is_hierarchical = isinstance(problem.weights, HierarchicalDP)
    width = 4 + len(problem.observed.codings["groups"]) * is_hierarchical
    remedy, most = "Fit fewer groups, or give a small truncation=.", limits.MOST_SAMPLED_CELLS
    limits.check(n_draws * k * width, "draws times the groups' parameters", remedy, 2 * most)
    limits.check(len(problem.compressed) * k, "rows times the groups' components", remedy, most)


def from_prior(problem: Problem, n_draws: int, size: int, rng: np.random.Generator) -> Draws:
    sizes = related.group_sizes(problem.observed)
    _check_size(problem, size * _weights(problem).n_parts(len(sizes)), n_draws)
    own, common = _weights(problem).sample_groups(rng, n_draws, size, len(sizes))
    parameters, more = problem.components.sample_prior(rng, *own["part"].shape)
    held = np.zeros(own["part"].shape, bool)
    for j, n in enumerate(sizes.astype(np.int64)):
        weight = groups.weights_of(own, common, np.array([j]))[..., 0]
        # What rounding leaves over goes to a last column, which may not be a component.
        held |= rng.multinomial(n, np.pad(weight * (1 - 1e-12), ((0, 0), (0, 1))))[:, :-1] > 0
    stats = {"n_clusters": held.sum(axis=1)}
    return _averaged(problem, Draws(own["stick_weight"], parameters | own, common | more, stats))


def spread(problem: Problem, pooled: Draws, rng: np.random.Generator) -> Draws:
    """Starts for the groups, from starts that were fitted to all the rows as one sample."""
    weights, taken = _weights(problem), _taken_by_group(problem, pooled)
    common = {}
    if isinstance(weights, NestedDP):
        # The chains differ in how readily they split the groups, so that a stuck one shows.
        prices = np.linspace(3, 0, len(pooled))
        chosen = np.array([_alike(*pair) for pair in zip(taken, prices, strict=True)])
        n_parts = min(taken.shape[1], chosen.max() + 1 + _SPARE_PARTS)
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
    _check_size(problem, n_parts * size, len(pooled) * DRAWS)
    order = np.argsort(-by_part, axis=2, kind="stable")[..., :size]
    sizes = np.take_along_axis(by_part, order, axis=2).reshape(len(pooled), -1)
    source = np.minimum(order, pooled.k - 1).reshape(len(pooled), -1)
    states = _laid_out(problem, pooled, source, sizes / problem.observed.n_units, rng)
    own = groups.in_parts(states.weight, n_parts)
    if isinstance(weights, HierarchicalDP):
        rows = np.take_along_axis(taken, source[:, None], axis=2) * (sizes[:, None] > 0)
        rows = rows.swapaxes(1, 2) + own["stick_weight"][..., None]
        own["group_weight"] = rows / rows.sum(axis=1, keepdims=True)
    if not isinstance(weights.group_prior, Prior):
        common[weights.group_name] = np.full(len(pooled), weights.group_prior)
    states = replace(states, parameters=states.parameters | own, common=states.common | common)
    return _averaged(problem, states)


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


def _laid_out(
    problem: Problem, old: Draws, source: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> Draws:
    """Components copied from `source`, or drawn from the prior where they have no weight."""
    chain = np.arange(len(old))[:, None]
    parameters = {name: values[chain, source] for name, values in old.parameters.items()}
    copied = Draws(np.log(weight + 1e-300), parameters, old.common)
    return starts.completed(problem.components, copied, copied.k, problem.observed.n_units, rng)


def resized(
    problem: Problem, states: Draws, rng: np.random.Generator, size: int = 0, more_parts: int = 0
) -> Draws:
    """The chains' states with `size` components in each part, or with more parts."""
    n_parts = _n_parts(states)
    old = np.arange(states.k).reshape(n_parts, -1)
    padding = (0, more_parts), (0, max(size - old.shape[1], 0))
    source = np.pad(old, padding, constant_values=-1).ravel()
    kept = source >= 0
    sources = np.tile(source, (len(states), 1))
    new = _laid_out(problem, states, sources, states.weight[:, source] * kept, rng)
    sticks = states.parameters["stick_weight"][:, source] * kept + 1e-6 * ~kept
    own = groups.in_parts(sticks, n_parts + more_parts)
    if "group_weight" in states.parameters:
        own["group_weight"] = states.parameters["group_weight"][:, source] * kept[:, None]
    return _averaged(problem, replace(new, parameters=new.parameters | own))


def tightest_part(posterior: Posterior) -> Posterior:
    """The sticks that the truncation cuts most, as if they were all; without groups they are."""
    draws, problem = posterior.draws, posterior.problem
    if not isinstance(problem.weights, GroupWeights):
        return posterior
    by_part = draws.log_weight.reshape(len(draws), _n_parts(draws), -1)
    lost = [diagnostics.lost_clusters(last, problem.observed.n_units) for last in by_part.T[-1]]
    alpha = draws.common.get(problem.weights.stick_name)
    common = {} if alpha is None else {"alpha": alpha}
    return Posterior(problem, Draws(by_part[:, np.argmax(lost)], {}, common))


def parts_lacking(draws: Draws) -> int:
    """How many more distributions a nested DP should hold."""
    if (chosen := draws.common.get("distribution")) is None:
        return 0
    n_parts = _n_parts(draws)
    is_crowded = np.mean(groups.count_distinct(chosen) == n_parts) > _MOST_CROWDED
    return min(max(n_parts // 2, _SPARE_PARTS), chosen.shape[1] - n_parts) * bool(is_crowded)


class GroupedGibbs(Gibbs):
    """The kernel's own Gibbs program, with the option GROUPS."""

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        self.n_parts = _n_parts(states)
        self.n_groups = len(related.group_sizes(program.problem.observed))
        super().__init__(program, states, rng)
        if self.seconds_per_step() > 2e-3:
            self.thin = 1

    def seconds_per_step(self) -> float:
        cells = len(self.program.rows) * self.program.k
        is_hierarchical = isinstance(self.program.problem.weights, HierarchicalDP)
        of_groups = self.n_groups * self.program.k * (3e-7 if is_hierarchical else 2e-8)
        seconds = self.program.sweep_seconds() + 4e-9 * cells + of_groups + 1e-5
        # Most sweeps of a nested DP leave out the free parts, and a move sees only one part's rows.
        return seconds * (0.4 if isinstance(self.program.problem.weights, NestedDP) else 1)

    def lengthened(self, states: Draws, k: int) -> Self:
        return self.restarted(resized(self.program.problem, states, self.rng, size=k))

    def standalone(self, n_draws: int = DRAWS) -> tuple[str, Data, list[Data], str]:
        name, data, _, method = super().standalone(n_draws)
        weights = _weights(self.program.problem)
        data |= {
            "grouping": [GROUPINGS[type(weights)]],
            "n_groups": [self.n_groups],
            "n_parts": [self.n_parts],
            "group_prior": [bounded_prior_row(weights.group_prior)],
        }
        return name, data, by_chain(self._start()), method

    def _start(self) -> Values:
        weights, states = _weights(self.program.problem), self.states
        common = {name: x for name, x in states.common.items() if name != weights.group_name}
        if weights.stick_name in common:
            common["alpha"] = common.pop(weights.stick_name)
        log_sticks = np.log(states.parameters["stick_weight"] + 1e-300)
        start = self.program.gibbs_start(replace(states, log_weight=log_sticks, common=common))
        if isinstance(prior := weights.group_prior, Prior):
            value = states.common.get(weights.group_name, np.full(len(states), prior.quantile(0.5)))
            start["raw_group_parameter"] = unconstrain(value, prior)[:, None]
        if "group_weight" in states.parameters:
            start["start_group_weight"] = states.parameters["group_weight"].swapaxes(1, 2)
        if "distribution" in states.common:
            start["start_part"] = states.common["distribution"] + 1
        return start

    def read(self, values: Values, chains: int) -> Draws:
        draws, weights = super().read(values, chains), _weights(self.program.problem)
        own = groups.in_parts(values["weight"], self.n_parts)
        common = {weights.stick_name if n == "alpha" else n: x for n, x in draws.common.items()}
        common[weights.group_name] = values["group_parameter"]
        if isinstance(weights, HierarchicalDP):
            own["group_weight"] = values["group_weight"] / values["group_weight"].sum(1)[:, None]
        if isinstance(weights, NestedDP):
            common["distribution"] = values["group_part"].astype(int) - 1
        draws = replace(draws, parameters=draws.parameters | own, common=common)
        return _averaged(self.program.problem, draws)
