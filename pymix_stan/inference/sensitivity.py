"""Whether an answer leans on a default prior, judged from the draws with no refit."""

import numpy as np

from pymix_stan.kernels import LatentClass, LatentClassComponents
from pymix_stan.posterior.problem import Posterior
from pymix_stan.priors import show
from pymix_stan.weights import RandomK

_MUCH = 0.25
"""In posterior sds: five times the Monte Carlo error at an effective sample size of 400."""


def notes(posterior: Posterior, ess: float) -> list[str]:
    return _of_components(posterior) + _of_classes(posterior, ess)


def _of_components(posterior: Posterior) -> list[str]:
    weights = posterior.problem.weights
    if not isinstance(weights, RandomK) or weights.k != RandomK().k:
        return []
    k = posterior.draws.common["n_components"]
    flat = np.average(k, weights=1 / weights.k.probabilities()[k - 1])
    if abs(flat - k.mean()) <= _MUCH * k.std():
        return []
    return [
        f"The number of components depends on its default prior, {show(weights.k)}: its mean is "
        f"{k.mean():.1f}, and would be about {flat:.1f} under a flat one. A wider prior on the "
        "components' parameters lowers it. Choose RandomK's k, and report it."
    ]


def _of_classes(posterior: Posterior, ess: float) -> list[str]:
    """The slope of a posterior mean in alpha is its covariance with the sum of the log `p`."""
    components, draws = posterior.problem.components, posterior.draws
    if not isinstance(components, LatentClassComponents) or components.kernels[0] != LatentClass():
        return []
    if posterior.problem.weights.clusters_unknown or draws.k == 1 or not ess > 0:
        return []
    score, weight = np.log(draws.parameters["p"]).sum(axis=(1, 2)), draws.weight
    shift = -0.5 * (score - score.mean()) @ weight / len(draws)
    relative = np.abs(shift) / (weight.std(axis=0) + 1e-300)
    if relative.max() < _MUCH + 3 * 0.5 * score.std() / np.sqrt(ess):
        return []
    k = int(relative.argmax())
    return [
        "The classes' shares depend on the default prior of the answers, Dirichlet(1): with "
        f"LatentClass(alpha=0.5), weight[{k}] would move from {weight[:, k].mean():.2f} by about "
        f"{shift[k]:+.2f}. The classes are weakly separated, so report both."
    ]
