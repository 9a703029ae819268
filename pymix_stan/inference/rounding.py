"""The shortcut for rounded values, and how far it is from the posterior of their exact cells.

The shortcut samples the values as if they were exact, then takes the variance of the rounding
error from each normal component (Sheppard's correction).
"""

from dataclasses import replace

import numpy as np

from pymix_stan import priors
from pymix_stan.data import limits
from pymix_stan.data.draws import Draws
from pymix_stan.kernels import MultivariateComponents, Normal, ScalarComponents
from pymix_stan.kernels.multivariate import gaussian
from pymix_stan.kernels.scalar.kernel import inside
from pymix_stan.posterior import cells, compress
from pymix_stan.posterior.likelihood import total_log_lik
from pymix_stan.posterior.problem import Problem

TOLERANCE = 0.1
"""In posterior sds: twice the Monte Carlo error of a mean at an effective sample size of 400."""

_CHECKED_DRAWS = 20
_MOST_TAKEN = 0.75
"""The largest share of a variance that is taken away. Well before this the check fails."""


def takes_shortcut(problem: Problem) -> bool:
    return problem.resolution is not None and "resolution" not in problem.observed.rows.extras


def with_cells(problem: Problem) -> Problem:
    """The problem with its values read as their exact cells."""
    if problem.resolution is None or not takes_shortcut(problem):
        return problem
    rows = problem.observed.rows
    rows = cells.in_cells(problem.components, rows, problem.resolution.at(rows.y))
    return replace(problem, observed=replace(problem.observed, rows=rows))


def as_recorded(problem: Problem, draws: Draws) -> Draws:
    """Draws of the exact cells' posterior, as the shortcut would have made them."""
    variance, parameters = _variance(problem)[0], dict(draws.parameters)
    if "cov" in parameters:
        is_diagonal = gaussian.is_diagonal(parameters["mu"], parameters["cov"])
        parameters["cov"] = parameters["cov"] + (variance if is_diagonal else np.diag(variance))
    elif "sigma" in parameters:
        parameters["sigma"] = np.sqrt(parameters["sigma"] ** 2 + variance)
    return replace(draws, parameters=parameters)


def obstacle(problem: Problem, nuts_only: bool) -> str:
    """Why no sampler can take the exact cells, or nothing if one can."""
    rows = problem.observed.rows
    if "site" in rows.extras:
        return "LatentSticks takes no cells"
    if not problem.components.imputes_rows:
        return ""
    if nuts_only:
        return "only the Gibbs sampler takes the cells of a table"
    n_cells = rows.count.sum() * ((problem.weights.size or 20) + 3 * rows.y[0].size)
    return "there are too many rows to impute" if n_cells > limits.MOST_SAMPLED_CELLS else ""


def is_likely_to_fail(problem: Problem) -> bool:
    """Whether a run on the shortcut would be wasted, as new clusters would settle on the ties."""
    rows = problem.rows
    if not isinstance(problem.components, ScalarComponents) or "se" in rows.extras:
        return False
    return problem.weights.clusters_unknown and np.unique(rows.y).size < 0.9 * rows.count.sum()


def _variance(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The mean variance of each column's rounding error, and its mean deviation over the rows."""
    assert problem.resolution is not None
    rows = problem.rows
    each = problem.resolution.at(rows.y).reshape(len(rows), -1) ** 2 / 12
    mean = np.average(each, axis=0, weights=rows.count)
    return mean, np.average(np.abs(each - mean), axis=0, weights=rows.count)


def corrected(problem: Problem, draws: Draws) -> Draws:
    """Draws made by the shortcut, with Sheppard's correction where it applies."""
    variance, parameters = _variance(problem)[0], dict(draws.parameters)
    if isinstance(components := problem.components, MultivariateComponents):
        mu, cov = parameters["mu"], parameters["cov"]
        variance = variance + components.guard**2 / 12
        if gaussian.is_diagonal(mu, cov):
            parameters["cov"] = cov - np.minimum(variance, _MOST_TAKEN * cov)
        else:
            share = np.maximum(_largest_share(_shares(mu, cov, variance)), _MOST_TAKEN)
            parameters["cov"] = cov - (_MOST_TAKEN / share)[..., None, None] * np.diag(variance)
    elif scalars := cells.scalars_of(components):
        for kernel, at in scalars.blocks():
            prior = kernel.learned.get("sigma")
            inner = priors.untruncated(prior)
            # A prior that is worth many rows was meant for sigma, and not for its recorded twin.
            is_weak = isinstance(inner, priors.HierarchicalPrecision) and inner.shape <= 2
            if prior and is_weak and isinstance(kernel, Normal):
                sigma = parameters["sigma"] = parameters["sigma"].copy()
                taken = np.minimum(variance, _MOST_TAKEN * sigma[:, at] ** 2)
                sigma[:, at] = inside(np.sqrt(sigma[:, at] ** 2 - taken), prior)
    return replace(draws, parameters=parameters)


def _shares(mu: np.ndarray, cov: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each component's precision matrix, in units of the rounding errors."""
    scale = np.sqrt(gaussian.variances(mu, cov))
    correlation = gaussian.as_matrices(mu, cov) / scale[..., None] / scale[..., None, :]
    ratio = np.sqrt(variance) / scale
    precision = np.linalg.inv(correlation + 1e-12 * np.eye(len(variance)))
    return precision * ratio[..., None] * ratio[..., None, :]


def _largest_share(shares: np.ndarray) -> np.ndarray:
    """The largest eigenvalue, or the trace where that is too small to matter."""
    result = np.trace(shares, axis1=-2, axis2=-1)
    large = result > _MOST_TAKEN
    result[large] = np.linalg.eigvalsh(shares[large])[:, -1]
    return result


def error(problem: Problem, draws: Draws) -> float:
    """About how many posterior sds the corrected draws lie from the exact cells' posterior."""
    assert problem.resolution is not None
    some, components = compress.checked_draws(draws, _CHECKED_DRAWS), problem.components
    if isinstance(components, MultivariateComponents):
        return _table_error(problem, components, some)
    # No mean can move by more sds than the sd of the error in the log-likelihood.
    rows = problem.compressed if problem.resolution.is_constant else problem.rows
    exact = cells.in_cells(components, rows, problem.resolution.at(rows.y))
    truncate = problem.observed.truncate
    difference = total_log_lik(components, corrected(problem, some), exact, truncate)
    difference -= total_log_lik(components, some, rows, truncate)
    return float(np.nan_to_num(np.std(difference, ddof=len(some) > 1), nan=np.inf))


def _table_error(problem: Problem, components: MultivariateComponents, draws: Draws) -> float:
    """A multivariate normal's cells have no closed form, so this adds up the leading errors."""
    mu, cov = draws.parameters["mu"], draws.parameters["cov"]
    variance, deviation = _variance(problem)
    shares = _shares(mu, cov, variance)
    by_column = np.diagonal(shares, axis1=-2, axis2=-1) + 1e-300
    sizes = draws.weight * problem.rows.count.sum()
    if components.kernel.covariance == "shared":
        sizes = np.broadcast_to(sizes.sum(axis=1, keepdims=True), sizes.shape)
    # Sheppard's correction leaves out the first harmonic of the grid.
    harmonic = 4 * np.exp(-(np.pi**2) / 6 * np.maximum(1 / by_column - 1, 0))
    uneven = by_column * deviation / (variance + 1e-300)
    df = components.kernel.cov.df
    # The prior acts on the recorded covariance, where it was meant for the true one.
    of_prior = df * by_column.max(axis=-1) / np.sqrt(2 * (sizes + df))
    total = np.sqrt(sizes / 2) * (harmonic + uneven).max(axis=-1) + of_prior
    total += _largest_share(shares) > _MOST_TAKEN
    return float(np.mean(np.max(total * (sizes > 1), axis=1)))
