"""Draws from the prior of a whole mixture."""

import numpy as np

from pymix_stan.draws import Draws
from pymix_stan.models import grouped, latent
from pymix_stan.models.programs.base import weight_root
from pymix_stan.posterior import Problem
from pymix_stan.weights import LatentSticks
from pymix_stan.weights.covariates import CovariateWeights, log_weights
from pymix_stan.weights.groups import GroupWeights


def prior_draws(problem: Problem, k: int, n_draws: int, rng: np.random.Generator) -> Draws:
    weights = problem.weights
    if isinstance(weights, GroupWeights):
        return grouped.from_prior(problem, n_draws, k, rng)
    if isinstance(weights, LatentSticks):
        return latent.from_prior(problem, n_draws, k, rng)
    log_weight, common = weights.sample(rng, n_draws, k)
    parameters, more = problem.components.sample_prior(rng, n_draws, k)
    if isinstance(weights, CovariateWeights):
        root, z = weight_root(problem), problem.sketch.by_unit(problem.sketch.extras["z"])
        coef = rng.normal(size=(n_draws, k, len(root))) @ root.T
        parameters[f"{weights.link}_coef"] = coef
        share = problem.sketch.unit_count / problem.sketch.unit_count.sum()
        each = (log_weights(weights.link, draw[None] @ z.T)[0] for draw in coef)
        log_weight = np.log([np.exp(by_unit) @ share for by_unit in each])
    return Draws(log_weight, parameters, common | more)
