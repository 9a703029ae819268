"""Choose the sampler, the truncation and where each chain starts."""

import numpy as np

from pymix_stan import diagnostics, starts
from pymix_stan.draws import Draws
from pymix_stan.models.samplers import WELL_FILLED, Gibbs, Nuts, Sampler, sweep_seconds
from pymix_stan.models.stan_data import Program
from pymix_stan.posterior import Problem
from pymix_stan.priors import Prior
from pymix_stan.rows import UNKNOWN, Rows
from pymix_stan.weights import RandomK, WeightPrior

LONGEST_TRUNCATION = 1000

_MOST_MODES = 3


def truncation(
    weights: WeightPrior, n_units: float, n_clusters: int, alpha: np.ndarray | None
) -> int:
    """The fewest components that leave next to no rows beyond the last.

    Given the clusters, the weight outside them is about b / (b + n) for the b of the next stick,
    and each further stick keeps b / (a + b) of it on average.
    """
    if alpha is None:
        prior = weights.concentration
        alpha = np.atleast_1d(prior.quantile(0.5) if isinstance(prior, Prior) else prior)
    shapes = weights.stick_shapes(LONGEST_TRUNCATION + 1)
    a, b = (each[:, 0] + each[:, 1] * np.quantile(alpha, 0.85) for each in shapes)
    first = min(n_clusters, LONGEST_TRUNCATION - 1)
    rows_left = min(b[first], n_units) * np.cumprod((b / (a + b))[first:])
    # Small clusters hide among the empty components, so the last cluster is further out.
    enough = rows_left < diagnostics.MOST_LOST_CLUSTERS / 3
    return min(
        first + 2 + int(enough.argmax() if enough.any() else len(enough)), LONGEST_TRUNCATION
    )


def prior_truncation(weights: WeightPrior, n_units: float, rng: np.random.Generator) -> int:
    """Enough components for draws from the prior."""
    k = 10
    while k < LONGEST_TRUNCATION:
        last = weights.sample(rng, 1000, k)[0][:, -1]
        if diagnostics.lost_clusters(last, n_units) < diagnostics.MOST_LOST_CLUSTERS / 2:
            break
        k = min(k + k // 2, LONGEST_TRUNCATION)
    return k


def needs_gibbs(weights: WeightPrior) -> bool:
    return isinstance(weights, RandomK)


def refusal(problem: Problem, sampler: str) -> str:
    """Why this sampler cannot serve the problem, or nothing if it can."""
    if sampler == "nuts" and needs_gibbs(problem.weights):
        return "NUTS cannot change the number of components as RandomK does"
    if sampler == "gibbs" and problem.observed.truncate is not None:
        return "the Gibbs sampler does not take truncate="
    return ""


def choose(problem: Problem, found: starts.Solutions, k: int) -> str:
    """The rule behind ``sampler="auto"``; docs/performance.md has the measurements."""
    if refusal(problem, "nuts") or (not Program(problem, problem.rows, k).slots and k == 1):
        return "gibbs"
    if refusal(problem, "gibbs"):
        return "nuts"
    sweep = sweep_seconds(Program(problem, problem.rows, k))
    if problem.weights.clusters_unknown:
        return "gibbs" if problem.observed.n_units <= 3000 else "nuts"
    sizes = found.draws.weight[0] * problem.observed.n_units
    if (
        sizes.min() < WELL_FILLED
        or (len(found.score) > 1
        and found.score[1] > found.score[0] - starts.PLAUSIBLE)
    ):
        return "gibbs" if sweep < 2e-4 else "nuts"
    # Gibbs moves slowly where the labels are in doubt.
    doubt = (found.share[0] * (1 - found.share[0])) @ problem.sketch.unit_count / sizes
    return "gibbs" if sweep * (1 + 60 * doubt.max()) < 6e-5 else "nuts"


def begin(
    problem: Problem, sampler: str, chains: int, rng: np.random.Generator, rows: Rows | None = None
) -> Sampler:
    """Search for modes and set up a sampler whose chains start among them.

    Given `rows`, the sampler is only to be exported with them, and nothing is compiled.
    """
    weights, n_units = problem.weights, problem.observed.n_units
    search = starts.Search(problem.components, problem.sketch, rng)
    if weights.clusters_unknown:
        found = search.growing(weights.size or LONGEST_TRUNCATION)
    else:
        found = search.fixed(weights.size or 1)
    k = weights.size or truncation(weights, n_units, found.draws.k, None)
    name = choose(problem, found, k) if sampler == "auto" else sampler

    def prepared(states: Draws) -> Draws:
        return starts.completed(
            problem.components, _arranged(problem, states, rng), k, n_units, rng
        )

    states = prepared(search.dispersed(found, chains))
    if name == "gibbs":
        return Gibbs(Program(problem, rows or problem.rows, k), states, rng)
    nuts = Nuts(Program(problem, rows or problem.compressed, k), states, rng)
    if not weights.clusters_unknown and rows is None:
        # EM ignores truncation, only approximates some kernels and may have stopped early.
        close = found.score >= found.score[0] - 2 * starts.PLAUSIBLE - 1e-3 * n_units
        nuts.start_at_modes(
            prepared(found.draws.take(np.flatnonzero(close)[:_MOST_MODES])), starts.PLAUSIBLE
        )
    return nuts


def _arranged(problem: Problem, states: Draws, rng: np.random.Generator) -> Draws:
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
