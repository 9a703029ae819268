"""Choose the sampler, the truncation and where each chain starts."""

from dataclasses import replace

import numpy as np

from pymix_stan import compress, diagnostics, limits, resolution, starts
from pymix_stan.draws import Draws
from pymix_stan.models import grouped, grouped_starts, latent
from pymix_stan.models.programs import Program, program_for
from pymix_stan.models.samplers import WELL_FILLED, Gibbs, Nuts, Sampler
from pymix_stan.posterior import Problem
from pymix_stan.priors import Prior
from pymix_stan.rows import UNKNOWN, Rows
from pymix_stan.weights import LatentSticks, RandomK, WeightPrior
from pymix_stan.weights.groups import GroupWeights

LONGEST_TRUNCATION = 1000

_MOST_MODES = 3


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
    if sampler == "nuts" and isinstance(problem.weights, RandomK):
        return "NUTS cannot change the number of components as RandomK does"
    if sampler == "nuts" and problem.weights.argument:
        return f"{type(problem.weights).__name__} has only a Gibbs sampler"
    if sampler == "nuts" and not program_for(problem.components).has_nuts:
        return f"{type(problem.components.kernels[0]).__name__} has only a Gibbs sampler"
    imputes = problem.components.imputes_rows and "resolution" in problem.rows.extras
    if sampler == "nuts" and imputes:
        return "only the Gibbs sampler takes a table's resolution= for each row"
    if sampler == "gibbs" and problem.observed.truncate and problem.rows.subject is not None:
        return "the Gibbs sampler does not take truncate= together with subject="
    if sampler == "gibbs" and problem.observed.n_units > limits.MOST_INTEGER:
        return f"the Gibbs sampler takes counts= that add up to at most {limits.MOST_INTEGER:,}"
    return ""


def choose(program: Program, found: starts.Solutions) -> str:
    """The rule behind ``sampler="auto"``; docs/performance.md has the measurements."""
    problem = program.problem
    if refusal(problem, "gibbs"):
        return "nuts"
    if problem.weights.clusters_unknown or refusal(problem, "nuts"):
        return "gibbs"
    sizes = found.draws.weight[0] * problem.observed.n_units
    is_awkward = sizes.min() < WELL_FILLED or not problem.weights.exchangeable
    if is_awkward and _gibbs_is_affordable(program):
        return "gibbs"
    share, count = found.share[0], problem.sketch.unit_count
    doubt = (share * (1 - share)) @ count / np.maximum(share @ count, 1)
    return "gibbs" if program.prefers_gibbs(doubt.max()) else "nuts"


def _gibbs_is_affordable(program: Program) -> bool:
    return not refusal(program.problem, "gibbs") and program.sweep_seconds() < 5e-4


def begin(
    problem: Problem, sampler: str, chains: int, rng: np.random.Generator, rows: Rows | None = None
) -> Sampler:
    """Search for modes and set up a sampler whose chains start among them.

    Given `rows`, the sampler is only to be exported with them, and nothing is compiled.
    """
    weights, n_units = problem.weights, problem.observed.n_units
    search = starts.Search(problem.components, _pooled(problem).sketch, rng)
    if weights.clusters_unknown:
        # The truncation of groups is that of each part, and all the rows may need more.
        most = None if isinstance(weights, GroupWeights) else weights.size
        found = search.growing(most or LONGEST_TRUNCATION)
    else:
        found = search.fixed(weights.size or 1)
    if isinstance(weights, GroupWeights):
        states = grouped_starts.spread(problem, search.dispersed(found, chains), rng)
        rows = rows or _coarsest(problem, states)
        program = program_for(problem.components)(problem, rows, states.k)
        return grouped.GroupedGibbs(program, states, rng)
    k = weights.size or truncation(weights, n_units, found.draws.k, None)
    if isinstance(weights, LatentSticks):
        states = latent.spread(problem, search.dispersed(found, chains), k, rng)
        program = program_for(problem.components)(problem, rows or problem.rows, k)
        return latent.LatentGibbs(program, states, rng)

    def prepared(states: Draws) -> Draws:
        return starts.completed(problem.components, arranged(problem, states, rng), k, n_units, rng)

    states = prepared(search.dispersed(found, chains))
    program = program_for(problem.components)(problem, rows or _coarsest(problem, states), k)
    if (choose(program, found) if sampler == "auto" else sampler) == "gibbs":
        return Gibbs(program, states, rng)
    nuts = Nuts(program, states, rng)
    nuts.yields_to_gibbs = sampler == "auto" and _gibbs_is_affordable(program)
    if not weights.clusters_unknown and rows is None:
        # EM ignores truncation, only approximates some kernels and may have stopped early.
        close = found.score >= found.score[0] - 2 * starts.PLAUSIBLE - 1e-3 * n_units
        candidates = prepared(found.draws.take(np.flatnonzero(close)[:_MOST_MODES]))
        is_simple = nuts.start_at_modes(candidates, starts.PLAUSIBLE)
        if nuts.yields_to_gibbs and not is_simple:
            return Gibbs(program, states, rng)
    return nuts


def _pooled(problem: Problem) -> Problem:
    """The problem with all its rows as one sample of exact values."""
    observed = problem.observed
    rows = observed.rows
    if "resolution" in rows.extras and not problem.components.imputes_rows:
        # EM would put a component on each heap.
        rows = resolution.spread_over_cells(problem.rows)
    rows = rows.without("group", "site", "resolution")
    if rows.extras.keys() == observed.rows.extras.keys():
        return problem
    return replace(problem, observed=replace(observed, rows=rows))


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
