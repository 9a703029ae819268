"""Run and resize the Gibbs sampler for weights that differ between groups."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from pymix_stan import compress, diagnostics, limits, related, starts
from pymix_stan.draws import Draws
from pymix_stan.models.programs import Program
from pymix_stan.models.programs.base import Values
from pymix_stan.models.programs.codes import (
    Data,
    Option,
    bounded_prior_row,
    plus_option,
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

SPARE_PARTS = 4
_FEWEST_DRAWS_TO_MERGE = 2000
_MOST_CROWDED = 0.02
"""The share of draws in which the groups of a nested DP may fill all the parts held."""


def group_weights(problem: Problem) -> GroupWeights:
    assert isinstance(problem.weights, GroupWeights)
    return problem.weights


def _n_parts(draws: Draws) -> int:
    return int(draws.parameters["part"].max()) + 1


def averaged(problem: Problem, draws: Draws) -> Draws:
    """The draws with `log_weight` set to the average over the training rows."""
    sizes = related.group_sizes(problem.observed)
    total = np.zeros(draws.parameters["part"].shape)
    for j, size in enumerate(sizes):
        total += size * groups.weights_of(draws.parameters, draws.common, np.array([j]))[..., 0]
    with np.errstate(divide="ignore"):
        return replace(draws, log_weight=np.log(total / sizes.sum()))


def check_size(problem: Problem, k: int, n_draws: int) -> None:
    is_hierarchical = isinstance(problem.weights, HierarchicalDP)
    width = 4 + len(problem.observed.codings["groups"]) * is_hierarchical
    remedy, most = "Fit fewer groups, or give a small truncation=.", limits.MOST_SAMPLED_CELLS
    limits.check(n_draws * k * width, "draws times the groups' parameters", remedy, 2 * most)
    limits.check(len(problem.compressed) * k, "rows times the groups' components", remedy, most)


def from_prior(problem: Problem, n_draws: int, size: int, rng: np.random.Generator) -> Draws:
    sizes = related.group_sizes(problem.observed)
    check_size(problem, size * group_weights(problem).n_parts(len(sizes)), n_draws)
    own, common = group_weights(problem).sample_groups(rng, n_draws, size, len(sizes))
    parameters, more = problem.components.sample_prior(rng, *own["part"].shape)
    held = np.zeros(own["part"].shape, bool)
    for j, n in enumerate(sizes.astype(np.int64)):
        weight = groups.weights_of(own, common, np.array([j]))[..., 0]
        # What rounding leaves over goes to a last column, which may not be a component.
        held |= rng.multinomial(n, np.pad(weight * (1 - 1e-12), ((0, 0), (0, 1))))[:, :-1] > 0
    stats = {"n_clusters": held.sum(axis=1)}
    return averaged(problem, Draws(own["stick_weight"], parameters | own, common | more, stats))


def laid_out(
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
    new = laid_out(problem, states, sources, states.weight[:, source] * kept, rng)
    sticks = states.parameters["stick_weight"][:, source] * kept + 1e-6 * ~kept
    own = groups.in_parts(sticks, n_parts + more_parts)
    if "group_weight" in states.parameters:
        own["group_weight"] = states.parameters["group_weight"][:, source] * kept[:, None]
    return averaged(problem, replace(new, parameters=new.parameters | own))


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
    return min(max(n_parts // 2, SPARE_PARTS), chosen.shape[1] - n_parts) * bool(is_crowded)


class GroupedGibbs(Gibbs):
    """The kernel's own Gibbs program, with the option GROUPS."""

    leader: np.ndarray | None = None
    """Once groups are merged, the group under whose number each one's rows are sampled."""

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        self.n_parts = _n_parts(states)
        self.n_groups = len(related.group_sizes(program.problem.observed))
        super().__init__(program, states, rng)

    def seconds_per_step(self) -> float:
        weights, k = self.program.problem.weights, self.program.k
        width = k // self.n_parts * (1 + isinstance(weights, CommonPlusGroupDP))
        of_rows = replace(self.program, k=width).sweep_seconds()
        of_rows += 3e-9 * len(self.program.rows) * width
        of_groups = self.n_groups * k * (3e-7 if isinstance(weights, HierarchicalDP) else 1e-8)
        return of_rows + of_groups + 2e-7 * k + 1e-5

    def lengthened(self, states: Draws, k: int) -> Self:
        return self.restarted(resized(self.program.problem, states, self.rng, size=k))

    def economised(self, draws: Draws) -> Self:
        """Merge the groups that shared a distribution in every draw, and compress their rows."""
        problem, chosen = self.program.problem, draws.common.get("distribution")
        if chosen is None or self.leader is not None or len(draws) < _FEWEST_DRAWS_TO_MERGE:
            return self
        if parts_lacking(draws):  # they may be together only for want of room
            return self
        _, firsts, place = np.unique(chosen[:, :-1], True, True, axis=1)
        leader = np.append(firsts[place.ravel()], len(place))
        rows = problem.rows
        rows = replace(rows, extras=rows.extras | {"group": leader[rows.extras["group"]]})
        rows = compress.compress(problem.components, rows.distinct(), problem.bins)
        if 2 * len(rows) > len(self.program.rows):
            return self
        merged = copy.copy(self)
        merged.program, merged.leader = replace(self.program, rows=rows), leader
        return merged

    def refine(self, problem: Problem) -> None:
        super().refine(problem)
        # Every group now leads itself, so none is merged again.
        self.leader = None if self.leader is None else np.arange(self.n_groups)

    @property
    def _numbering(self) -> tuple[np.ndarray, np.ndarray]:
        """The groups that Stan sees, and each group's place among them."""
        leader = np.arange(self.n_groups) if self.leader is None else self.leader
        return np.unique(leader, return_inverse=True)

    def standalone(self, n_draws: int = DRAWS) -> tuple[str, Data, list[Data], str]:
        name, data, _, method = super().standalone(n_draws)
        weights = group_weights(self.program.problem)
        seen, place = self._numbering
        data |= {
            "group": place[data["group"] - 1] + 1,
            "grouping": [GROUPINGS[type(weights)]],
            "n_groups": [len(seen)],
            "n_parts": [self.n_parts],
            "group_prior": [bounded_prior_row(weights.group_prior)],
        }
        if len(seen) < self.n_groups:
            data = plus_option(data, Option.MERGED_GROUPS) | {"n_merged": np.bincount(place)}
        return name, data, by_chain(self._start()), method

    def _start(self) -> Values:
        weights, states = group_weights(self.program.problem), self.states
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
            start["start_part"] = states.common["distribution"][:, self._numbering[0]] + 1
        return start

    def read(self, values: Values, chains: int) -> Draws:
        draws, weights = super().read(values, chains), group_weights(self.program.problem)
        own = groups.in_parts(values["weight"], self.n_parts)
        common = {weights.stick_name if n == "alpha" else n: x for n, x in draws.common.items()}
        common[weights.group_name] = values["group_parameter"]
        if isinstance(weights, HierarchicalDP):
            own["group_weight"] = values["group_weight"] / values["group_weight"].sum(1)[:, None]
        if isinstance(weights, NestedDP):
            common["distribution"] = values["group_part"].astype(int)[:, self._numbering[1]] - 1
        draws = replace(draws, parameters=draws.parameters | own, common=common)
        return averaged(self.program.problem, draws)
