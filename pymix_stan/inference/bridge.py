"""The posterior mass around a mode of a finite mixture, by Meng and Wong's bridge sampling.

The NUTS program gives the log density, so every kernel and weight prior that it takes is served.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from pymix_stan import backend
from pymix_stan.data.draws import Draws
from pymix_stan.inference import rounding, starting, switching
from pymix_stan.inference.programs import Program
from pymix_stan.posterior import cells
from pymix_stan.posterior.problem import Posterior

MOST_POINTS = 1500
"""Of each kind: draws that fit the proposal, other draws, and points from the proposal."""

_BATCHES = 20
_MOST_ERROR = 0.5
"""Beyond this the proposal hardly meets the draws, and the error itself is underestimated."""
UNKNOWN = (0.0, np.inf)


@dataclass(frozen=True, eq=False)
class _Normal:
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def matching(cls, points: np.ndarray, gradients: np.ndarray) -> _Normal:
        """The normal with the least Fisher divergence, which takes far fewer draws than moments."""
        rough = np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))
        curvature, axes = np.linalg.eigh(np.atleast_2d(np.cov((gradients @ rough).T)))
        root = rough @ axes / curvature**0.25
        return cls(points.mean(axis=0) + root @ (root.T @ gradients.mean(axis=0)), root)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        white = np.linalg.solve(self.root, (points - self.mean).T)
        return scipy.stats.norm.logpdf(white).sum(axis=0) - np.linalg.slogdet(self.root)[1]


def draws_needed(program: Program, draws: Draws) -> float:
    """The fewest draws of a mode that can give its mass; infinite if none can."""
    problem = cells.without_imputing(program.problem)
    components = problem.components
    if problem.weights.clusters_unknown or components.rows_are_estimates or components.is_ordered:
        return np.inf
    if starting.refusal(problem, "nuts"):
        return np.inf
    needed = 100 + 4 * _unconstrained(program, draws.take([0])).size
    return needed if needed <= 2 * MOST_POINTS else np.inf


def _unconstrained(program: Program, draws: Draws) -> np.ndarray:
    return np.hstack(list(program.nuts_start(draws, draws.k).values()))


def log_mass(
    program: Program, draws: Draws, is_core: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """The log mass of the basin that `draws` come from, up to a constant, and its standard error.

    The proposal covers the mode that `is_core` marks. The basin's other draws count against it.
    """
    problem = cells.without_imputing(program.problem)
    if problem is not program.problem:
        draws = rounding.as_recorded(problem, draws)
        if rounding.error(problem, draws) > 1:
            return UNKNOWN
        program = replace(program, problem=problem, rows=problem.compressed)
    at = np.linspace(0, len(draws) - 1, min(len(draws), 2 * MOST_POINTS)).astype(int)
    draws, is_core = _one_labelling(Posterior(problem, draws.take(at)), is_core[at])
    points = _unconstrained(program, draws)
    is_early = np.arange(len(points)) < len(points) // 2
    if np.sum(is_early & is_core) < 1.5 * points.shape[1] + 20:
        return UNKNOWN
    name, data = program.nuts_name, program.nuts_data(draws.k)
    try:
        of_draws, gradients = backend.log_densities(name, data, points)
        proposal = _Normal.matching(points[is_early & is_core], gradients[is_early & is_core])
        offered = proposal.mean + rng.normal(size=(MOST_POINTS, points.shape[1])) @ proposal.root.T
        of_offered = backend.log_densities(name, data, offered)[0]
    except np.linalg.LinAlgError, RuntimeError:  # the posterior is degenerate in some direction
        return UNKNOWN
    return _bridged(
        of_draws[~is_early] - proposal.log_density(points[~is_early]),
        np.nan_to_num(of_offered, nan=-np.inf) - proposal.log_density(offered),
    )


def _one_labelling(posterior: Posterior, is_core: np.ndarray) -> tuple[Draws, np.ndarray]:
    """Undo the label switching of the core. If the prior tells labels apart, keep the commonest."""
    draws = posterior.draws
    if not is_core.any():
        return draws, is_core
    orders = np.tile(np.arange(draws.k), (len(draws), 1))
    orders[is_core] = switching.permutations(replace(posterior, draws=draws.take(is_core)))
    if posterior.problem.weights.exchangeable:
        return draws.permuted(orders), is_core
    seen, counts = np.unique(orders[is_core], axis=0, return_counts=True)
    return draws, is_core & np.all(orders == seen[counts.argmax()], axis=1)


def _bridged(at_draws: np.ndarray, at_offered: np.ndarray) -> tuple[float, float]:
    """The estimate and its error, from the log of the posterior over the proposal at each point."""

    def terms(guess: float) -> tuple[np.ndarray, np.ndarray]:
        return scipy.special.expit(guess - at_draws), scipy.special.expit(at_offered - guess)

    def excess(guess: float) -> float:
        return float(np.subtract(*map(np.mean, terms(guess))))

    middle = np.median(at_offered)
    if not excess(middle - 50) < 0 < excess(middle + 50):
        return UNKNOWN
    estimate = scipy.optimize.brentq(excess, middle - 50, middle + 50)
    batches = np.array([[x.mean() for x in np.array_split(t, _BATCHES)] for t in terms(estimate)])
    error = np.sqrt(np.sum(batches.var(axis=1, ddof=1) / batches.mean(axis=1) ** 2) / _BATCHES)
    return (float(estimate), float(error)) if error < _MOST_ERROR else UNKNOWN
