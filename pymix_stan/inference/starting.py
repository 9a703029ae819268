"""Choose the sampler, the truncation and where each chain starts."""

from dataclasses import dataclass, replace

import numpy as np

from pymix_stan.data import limits
from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import UNKNOWN, Rows
from pymix_stan.inference import diagnostics, em, grouped, grouped_starts, latent, searches
from pymix_stan.inference.nuts import Nuts
from pymix_stan.inference.programs import Program, program_for
from pymix_stan.inference.samplers import TRUSTED, WELL_FILLED, Gibbs, Sampler
from pymix_stan.inference.searches import LONGEST_TRUNCATION, Candidates
from pymix_stan.posterior import compress
from pymix_stan.posterior.problem import Problem
from pymix_stan.priors import Prior
from pymix_stan.weights import WeightPrior

_MOST_MODES = 3
_GIBBS: dict[str | None, type[Gibbs]] = {
    "groups": grouped.GroupedGibbs,
    "coords": latent.LatentGibbs,
}


def truncation(
    weights: WeightPrior, n_units: float, n_clusters: int, alpha: np.ndarray | None
) -> int:
    """A guess at the fewest components that leave next to no rows beyond the last.

    `alpha` holds posterior draws, if there are any yet. After the clusters found so far, each
    stick passes on b / (a + b) of the rows in clusters too small to have been found.
    """
    prior = weights.concentration
    if alpha is not None:
        high = np.quantile(alpha, 0.95)
    elif isinstance(prior, Prior):
        implied = n_clusters / np.log1p(n_units / n_clusters)
        high = np.clip(prior.quantile(0.94), implied, 3 + 2 * implied)
    else:
        high = prior
    a, b = (each[:, 0] + each[:, 1] * high for each in weights.stick_shapes(LONGEST_TRUNCATION))
    first = min(n_clusters, LONGEST_TRUNCATION - 2)
    rows_left = min(n_units, 10 * n_units**0.5) * np.cumprod((b / (a + b))[first:])
    return min(first + 3 + int(np.sum(rows_left > 0.15)), LONGEST_TRUNCATION)


def extended_truncation(weights: WeightPrior, n_units: float, draws: Draws) -> int:
    """Enough components for draws that are only just cut short, by breaking their last stick."""
    draws = draws.thinned(500)
    alpha = draws.common.get("alpha", np.full(len(draws), weights.concentration))[:, None]
    shapes = weights.stick_shapes(LONGEST_TRUNCATION)
    a, b = (each[draws.k - 1 :, 0] + each[draws.k - 1 :, 1] * alpha for each in shapes)
    left = np.log(np.random.default_rng(0).beta(b, a) + 1e-300).cumsum(axis=1)
    for k, log_weight in enumerate(draws.log_weight[:, -1] + left.T, start=draws.k + 1):
        # The margin is for Monte Carlo error, and for the concentration to rise.
        if diagnostics.lost_clusters(log_weight, n_units) < diagnostics.MOST_LOST_CLUSTERS / 8:
            return min(k + 1, LONGEST_TRUNCATION)
    return LONGEST_TRUNCATION


def prior_truncation(weights: WeightPrior, n_units: float, rng: np.random.Generator) -> int:
    """Enough components for draws from the prior."""
    k = 10
    while k < LONGEST_TRUNCATION:
        last = weights.sample(rng, 1000, k)[0][:, -1]
        if diagnostics.lost_clusters(last, n_units) < diagnostics.MOST_LOST_CLUSTERS / 2:
            break
        k = min(k + k // 2, LONGEST_TRUNCATION)
    return k


def refusal(problem: Problem, sampler: str) -> str:
    """Why this sampler cannot serve the problem, or nothing if it can."""
    weights, components = problem.weights, problem.components
    if sampler == "gibbs":
        if problem.observed.truncate and problem.rows.subject is not None:
            return "the Gibbs sampler does not take truncate= together with subject="
        if problem.observed.n_units > limits.MOST_INTEGER:
            return f"the Gibbs sampler takes counts= that add up to at most {limits.MOST_INTEGER:,}"
    elif not weights.has_nuts:
        return f"{weights!r} has only a Gibbs sampler"
    elif not program_for(components).takes_in_nuts(weights):
        name = type(components.kernels[-1]).__name__
        return f"{name} has only a Gibbs sampler under {type(weights).__name__}"
    elif components.imputes_rows and "resolution" in problem.rows.extras:
        return "only the Gibbs sampler takes a table's resolution= for each row"
    return ""


def gibbs_for(weights: WeightPrior) -> type[Gibbs]:
    return _GIBBS.get(weights.argument, Gibbs)


def prior_draws(problem: Problem, k: int, n_draws: int, rng: np.random.Generator) -> Draws:
    return gibbs_for(problem.weights).from_prior(problem, k, n_draws, rng)


def choose(program: Program, found: em.Solutions) -> str:
    """The rule behind ``sampler="auto"``; docs/performance.md has the measurements."""
    problem = program.problem
    if refusal(problem, "gibbs"):
        return "nuts"
    if problem.weights.clusters_unknown or refusal(problem, "nuts"):
        return "gibbs"
    if problem.weights.prefers_nuts:
        return "nuts"
    sizes = found.draws.weight[0] * problem.observed.n_units
    is_awkward = sizes.min() < WELL_FILLED or not problem.weights.exchangeable
    if is_awkward and _gibbs_is_affordable(program):
        return "gibbs"
    share, count = found.share[0], problem.sketch.unit_count
    doubt = (share * (1 - share)) @ count / np.maximum(share @ count, 1)
    return "gibbs" if program.prefers_gibbs(doubt.max()) else "nuts"


def _gibbs_is_affordable(program: Program) -> bool:
    return not refusal(program.problem, "gibbs") and program.sweep_seconds() < 5e-4


@dataclass(frozen=True, eq=False)
class Starts:
    """The modes that EM found with all the rows as one sample, and a start for each chain."""

    problem: Problem
    found: em.Solutions
    dispersed: Draws
    rng: np.random.Generator

    @classmethod
    def of(cls, problem: Problem, chains: int, rng: np.random.Generator) -> Starts:
        candidates = Candidates.of(problem, rng)
        return cls.among(problem, candidates, np.resize(candidates.plausible, chains))

    @classmethod
    def among(cls, problem: Problem, candidates: Candidates, chosen: np.ndarray) -> Starts:
        search, found = candidates.search, candidates.found
        return cls(problem, found, search.dispersed(found.take(chosen)), search.rng)

    @property
    def k(self) -> int:
        weights, n_units = self.problem.weights, self.problem.observed.n_units
        most = searches.longest_truncation(self.problem)
        return weights.size or min(truncation(weights, n_units, self.found.draws.k, None), most)

    def prepared(self, states: Draws | None = None) -> Draws:
        """The chains' starts, or other `states`, in a likely order and with `k` components."""
        problem = self.problem
        states = arranged(problem, states or self.dispersed, self.rng)
        return em.completed(problem.components, states, self.k, problem.observed.n_units, self.rng)


def afresh(problem: Problem, like: Draws, rng: np.random.Generator) -> Draws:
    """The start that one more search gives, in the form of the states `like`."""
    search = searches.searcher(problem, rng)
    start = search.dispersed(searches.once(problem, search).take(slice(1)))
    start = arranged(problem, start, rng).rearranged(lambda values: values[:, : like.k])
    start = em.completed(problem.components, start, like.k, problem.observed.n_units, rng)
    old = like.take([0])
    return replace(
        old,
        log_weight=start.log_weight,
        parameters=old.parameters | start.parameters,
        common=old.common | start.common,
    )


def search_seconds(program: Program) -> float:
    """The estimated CPU time of one search."""
    return 0.05 + 3000 * program.sweep_seconds() * len(program.problem.sketch) / len(program.rows)


def begin(
    problem: Problem, sampler: str, chains: int, rng: np.random.Generator, rows: Rows | None = None
) -> Sampler:
    """Search for modes and set up a sampler whose chains start among them.

    Given `rows`, the sampler is only to be exported with them, and nothing is compiled.
    """
    weights, candidates = problem.weights, Candidates.of(problem, rng)
    # Only a fit can move a chain out of a poor mode, or keep more chains than it was asked for.
    tried = candidates.worth_a_try if rows is None else candidates.plausible[:chains]
    chosen = np.resize(tried, max(chains, len(tried)))
    starts = Starts.among(problem, candidates, chosen)
    if weights.argument == "groups":
        states = grouped_starts.spread(problem, starts.dispersed, rng)
    elif weights.argument == "coords":
        states, rows = latent.spread(problem, starts.dispersed, starts.k, rng), rows or problem.rows
    else:
        states = starts.prepared()
    program = program_for(problem.components)(problem, rows or _coarsest(problem, states), states.k)
    name = choose(program, starts.found) if sampler == "auto" else sampler
    may_yield = sampler == "auto" and not weights.prefers_nuts and _gibbs_is_affordable(program)
    started: Sampler | None = None
    if name == "nuts" and not weights.clusters_unknown and rows is None:
        nuts = Nuts(program, states.take(slice(chains)), rng)
        is_simple = nuts.start_at_modes(_close_to_best(starts, len(tried)), em.PLAUSIBLE)
        if (is_simple and problem.start is None) or (
            len(tried) == 1 and (is_simple or not may_yield)
        ):
            started, chosen = nuts, np.zeros(chains, int)
        elif may_yield:
            name = "gibbs"
    started = started or (Nuts if name == "nuts" else gibbs_for(weights))(program, states, rng)
    if isinstance(started, Nuts):
        started.yields_to_gibbs = may_yield
    elif isinstance(started, Gibbs):
        started.guides = (starts.found.draws,)
    started.has_rivals = bool(chosen.any())
    # Starts that leave out the groups or covariates are no independent test of each other.
    started.origins = [TRUSTED if weights.varies_by_row else candidates.origins[c] for c in chosen]
    return started


def _close_to_best(starts: Starts, n_tried: int) -> Draws:
    # EM ignores truncation, only approximates some kernels and may have stopped early.
    score = starts.found.score
    close = score >= score[0] - 2 * em.PLAUSIBLE - 1e-3 * starts.problem.observed.n_units
    most = max(_MOST_MODES, n_tried)
    return starts.prepared(starts.found.draws.take(np.flatnonzero(close)[:most]))


def _coarsest(problem: Problem, states: Draws) -> Rows:
    """The fewest rows that look accurate enough at the starts; the draws get a proper check."""
    if problem.weights.clusters_unknown:
        # Small clusters come and go that the starts do not show, and can collapse onto a node.
        return problem.compressed
    # A second run costs more with very many rows, as each is checked against all of them.
    allowed = compress.TOLERANCE / np.clip(problem.observed.n_units / 5e4, 4, 20)
    for divisor in (8, 4, 2):
        rows = compress.compress(problem.components, problem.compressed, problem.bins // divisor)
        if compress.error(problem.components, states, problem.compressed, rows) < allowed:
            return rows
    return problem.compressed


def arranged(problem: Problem, states: Draws, rng: np.random.Generator) -> Draws:
    """Put the components in an order that the prior on the weights finds likely."""
    weights = problem.weights
    if len(problem.components.kernels) > 1 or (
        weights.exchangeable and not weights.clusters_unknown
    ):
        return states
    # Sticks come in size-biased order, which Gumbel noise on the log weights gives.
    noise = rng.gumbel(size=states.log_weight.shape) * weights.clusters_unknown
    filled = states.weight * problem.observed.n_units >= WELL_FILLED
    keys = np.maximum(states.log_weight, -1e3) + noise + 1e3 * filled
    places = np.arange(states.k)
    if not weights.clusters_unknown:
        places = np.argsort(-np.exp(weights.sample(rng, 2000)[0]).mean(axis=0))
    label = problem.rows.unit_label
    free = places if label is None else places[~np.isin(places, label[label != UNKNOWN])]
    order = np.tile(np.arange(states.k), (len(states), 1))
    order[:, free] = free[np.argsort(-keys[:, free], axis=1)]
    return states.permuted(order)
