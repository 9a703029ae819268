"""Run and resize the Gibbs sampler for weights that differ between groups."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from pymix_stan.data import limits, places
from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data, Grouping, bounded_prior_row, unconstrain
from pymix_stan.inference import diagnostics, em
from pymix_stan.inference.programs import Program
from pymix_stan.inference.samplers import ONE_ITERATION, Gibbs, by_chain
from pymix_stan.inference.settings import DRAWS
from pymix_stan.posterior import compress
from pymix_stan.posterior.problem import Problem
from pymix_stan.priors import Prior
from pymix_stan.weights import groups
from pymix_stan.weights.groups import GroupWeights

_FEWEST_DRAWS_TO_MERGE = 2000
_MOST_CROWDED = 0.02
"""The share of draws in which the groups of a nested DP may fill all the parts held."""


def group_weights(problem: Problem) -> GroupWeights:
    assert isinstance(problem.weights, GroupWeights)
    return problem.weights


def _n_parts(draws: Draws) -> int:
    return int(draws.parameters["part"].max()) + 1


def check_size(problem: Problem, k: int, n_draws: int) -> None:
    n_groups = len(problem.observed.codings["groups"])
    width = 4 + n_groups * (group_weights(problem).code == Grouping.HIERARCHICAL_DP)
    remedy, most = "Fit fewer groups, or give a small truncation=.", limits.MOST_SAMPLED_CELLS
    limits.check(n_draws * k * width, "draws times the groups' parameters", remedy, 2 * most)
    limits.check(len(problem.compressed) * k, "rows times the groups' components", remedy, most)


def laid_out(
    problem: Problem, old: Draws, source: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> Draws:
    """Components copied from `source`, or drawn from the prior where they have no weight."""
    chain = np.arange(len(old))[:, None]
    parameters = {name: values[chain, source] for name, values in old.parameters.items()}
    copied = Draws(np.log(weight + 1e-300), parameters, old.common)
    return em.completed(problem.components, copied, copied.k, problem.observed.n_units, rng)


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
    return group_weights(problem).averaged(
        replace(new, parameters=new.parameters | own), problem.observed
    )


class GroupedGibbs(Gibbs):
    """The kernel's own Gibbs program, with the option GROUPS."""

    leader: np.ndarray | None = None
    """Once groups are merged, the group under whose number each one's rows are sampled."""

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        self.n_parts = _n_parts(states)
        self.n_groups = len(places.group_sizes(program.problem.observed))
        super().__init__(program, states, rng)

    @property
    def weights(self) -> GroupWeights:
        return group_weights(self.program.problem)

    @staticmethod
    def from_prior(problem: Problem, k: int, n_draws: int, rng: np.random.Generator) -> Draws:
        weights, sizes = group_weights(problem), places.group_sizes(problem.observed)
        check_size(problem, k * weights.n_parts(len(sizes)), n_draws)
        own, common = weights.sample_groups(rng, n_draws, k, len(sizes))
        parameters, more = problem.components.sample_prior(rng, *own["part"].shape)
        draws = Draws(own["stick_weight"], parameters | own, common | more)
        held = np.zeros(own["part"].shape, bool)
        for j, n in enumerate(sizes.astype(np.int64)):
            weight = weights.weights_of(draws, np.array([j]))[..., 0]
            # What rounding leaves over goes to a last column, which may not be a component.
            held |= rng.multinomial(n, np.pad(weight * (1 - 1e-12), ((0, 0), (0, 1))))[:, :-1] > 0
        return weights.averaged(
            replace(draws, stats={"n_clusters": np.count_nonzero(held, axis=1)}), problem.observed
        )

    def seconds_per_step(self) -> float:
        k = self.program.k
        width = k // self.n_parts * self.weights.parts_reached
        of_rows = replace(self.program, k=width).sweep_seconds()
        of_rows += 3e-9 * len(self.program.rows) * width
        of_rows += self.program.collapsed.seconds
        return of_rows + self.n_groups * k * self.weights.seconds_per_weight + 2e-7 * k + 1e-5

    def sticks(self, draws: Draws) -> Draws:
        by_part = draws.log_weight.reshape(len(draws), _n_parts(draws), -1)
        n_units = self.program.problem.observed.n_units
        lost = [diagnostics.lost_clusters(last, n_units) for last in by_part.T[-1]]
        alpha = draws.common.get(self.weights.stick_name)
        return Draws(by_part[:, np.argmax(lost)], {}, {} if alpha is None else {"alpha": alpha})

    def parts_lacking(self, draws: Draws) -> int:
        if (chosen := draws.common.get("distribution")) is None:
            return 0
        n_parts = _n_parts(draws)
        is_crowded = np.mean(groups.count_distinct(chosen) == n_parts) > _MOST_CROWDED
        return min(max(n_parts // 2, groups.SPARE_PARTS), chosen.shape[1] - n_parts) * bool(
            is_crowded
        )

    def lengthened(self, states: Draws, k: int) -> Self:
        return self.restarted(resized(self.program.problem, states, self.rng, size=k))

    def widened(self, states: Draws, more_parts: int) -> Self:
        return self.restarted(resized(self.program.problem, states, self.rng, 0, more_parts))

    def economised(self, draws: Draws) -> Self:
        """Merge the groups that shared a distribution in every draw, and compress their rows."""
        problem, chosen = self.program.problem, draws.common.get("distribution")
        if chosen is None or self.leader is not None or len(draws) < _FEWEST_DRAWS_TO_MERGE:
            return self
        if self.parts_lacking(draws):  # they may be together only for want of room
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
        seen, place = self._numbering
        own = {
            "grouping": [self.weights.code],
            "n_groups": [len(seen)],
            "n_parts": [self.n_parts],
            "group_prior": [bounded_prior_row(self.weights.group_prior)],
        }
        if len(seen) < self.n_groups:
            own["n_merged"] = np.bincount(place).tolist()
        data = self.program.gibbs_data(100 * self.thin, n_draws, self.thin, **own)
        data["group"] = place[data["group"] - 1] + 1
        return self.program.gibbs_name, data, by_chain(self._start()), ONE_ITERATION

    def _start(self) -> Arrays:
        weights, states = self.weights, self.states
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

    def read(self, values: Arrays, chains: int) -> Draws:
        if "group_part" in values:
            values["group_part"] = values["group_part"][:, self._numbering[1]]
        draws = super().read(values, chains)
        own = groups.in_parts(values["weight"], self.n_parts)
        draws = replace(draws, parameters=draws.parameters | own)
        return self.weights.averaged(draws, self.program.problem.observed)
