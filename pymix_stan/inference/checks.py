"""Refuse models that make no sense, and data that a model cannot take, before any sampling."""

from typing import Any

import numpy as np

from pymix_stan import priors
from pymix_stan.data import columns, limits
from pymix_stan.data.observations import Observations, clipped, outside
from pymix_stan.data.rows import UNKNOWN
from pymix_stan.kernels import Components, Normal
from pymix_stan.kernels.base import MOST_COMPONENTS
from pymix_stan.posterior.problem import Problem
from pymix_stan.weights import WeightPrior

_LEAST_TRUNCATION, _USUAL_TRUNCATION = 8, 20
_MOST_OFFERED = 100


def check_model(components: Components, weights: WeightPrior) -> None:
    kernels = components.kernels
    if len(kernels) > 1 and not weights.n_fixed and weights.size != len(kernels):
        raise ValueError(
            f"A list of {len(kernels)} kernels needs weights with exactly that many components, "
            f"not {weights!r}. Leave the weights out, or give one kernel for all components."
        )
    if weights.argument == "coords":
        kernel = kernels[0]
        is_normal = isinstance(kernel, Normal) and isinstance(kernel.mu, priors.Normal | None)
        if not is_normal or "mu" in kernel.shared:
            raise ValueError(
                "LatentSticks orders its components by their means. It needs a Normal kernel "
                f"whose mu is left out or has a Normal prior, not {kernel!r}."
            )
    components.check_model(weights.size)


def check_rows(components: Components, weights: WeightPrior, observed: Observations) -> None:
    """Check that the model could have given every row."""
    rows = observed.rows
    counted = rows.count > 0
    fault = f"lies outside truncate={observed.truncate}"
    observed.refuse(outside(rows, observed.truncate) & counted, fault, "Widen the range.")

    # An interval that only touches the range has no probability under a density.
    inner = clipped(rows, observed.truncate)
    touches = rows.is_interval & ~inner.is_interval & ~components.is_mass(inner)
    observed.refuse(touches & counted, fault, "Widen the range.")

    possible = components.possible_rows(observed)
    remedy = f"{components.needs}. Correct those rows, or choose or add a kernel that gives them."
    observed.refuse(~possible.any(axis=0) & counted, "has values that no kernel can give", remedy)
    if (label := rows.unit_label) is not None:
        if weights.label_refusal:
            name = type(weights).__name__
            raise ValueError(f"{name} does not take labels=: {weights.label_refusal}.")
        label = label[rows.units]
        if weights.size is not None:
            fault = f"has labels beyond the {weights.size} components"
            observed.refuse(label >= weights.size, fault, "labels count from 0.")
        named = np.union1d(label[label != UNKNOWN], np.arange(weights.n_fixed))
        if (weights.size is None or not weights.has_nuts) and label.max() >= len(named):
            raise ValueError("labels must count from 0 without gaps when the clusters are unknown.")
        if len(possible) > 1:
            possible &= (label == UNKNOWN) | (
                np.minimum(label, len(possible) - 1) == np.arange(len(possible))[:, None]
            )
            fault = "has values that the kernel named in labels cannot give"
            observed.refuse(~possible.any(axis=0) & counted, fault, "Correct those labels.")
    if rows.subject is not None:
        unexplained = rows.sum_by_unit(~possible).min(axis=0)[rows.subject] > 0
        fault = "has a subject whose rows no one kernel can give"
        observed.refuse(unexplained, fault, "All the rows of a subject share one component.")


def check_enough(weights: WeightPrior, observed: Observations) -> None:
    """Check that there is something to learn from."""
    distinct = observed.distinct
    if distinct.count.sum() < 2:
        raise ValueError("data has only one row, and a mixture needs at least two. Pass more rows.")
    if len(distinct.without("label", "subject", "se", "group", "site").distinct()) == 1:
        raise ValueError(
            f"data has all values equal ({distinct.y[0]}), so there is nothing to tell "
            "components apart by. Check that this is the column you meant."
        )
    k = weights.size or 0
    if not weights.clusters_unknown and k > observed.n_units:
        raise ValueError(
            f"The model has {k} components but data has only {observed.n_units} "
            f"{observed.unit_noun}. Use fewer components, or DirichletProcess()."
        )


def partition_of(start: Any, problem: Problem) -> np.ndarray:
    """The user's `start` as a number from 0 for each row."""
    column = columns.beside(start, problem.observed.index, "start")
    codes, names = columns.codes(column, "start")
    most = problem.weights.size or min(problem.components.most_components, _MOST_OFFERED)
    if len(names) > most:
        raise ValueError(
            f"start has {len(names)} clusters, but this model can start from at most {most}. "
            "Merge some, or leave start out."
        )
    return codes


def check_draws(problem: Problem, k: int, n_draws: int) -> None:
    """Refuse draws of `k` components that could not be held."""
    limits.check(k, "the number of components", "Use fewer.", MOST_COMPONENTS)
    components, rng = problem.components, np.random.default_rng(0)
    if k > components.most_components:
        raise ValueError(
            f"{problem.weights!r} takes {k} components, but {covariance_limit(problem)}"
        )
    one = components.sample_prior(rng, 1, len(components.kernels))[0]
    width = 1 + sum(values[0, 0].size for values in one.values())
    width += problem.observed.rows.extras.get("z", np.zeros((1, 0))).shape[1]
    most = limits.MOST_SAMPLED_CELLS
    limits.check(n_draws * k * width, "draws times parameters", "Lower draws= or chains=.", most)


def covariance_limit(problem: Problem) -> str:
    most = problem.components.most_components
    fewer = f"ask for fewer, as in {problem.weights.at_most(most)}, or " * (most > 1)
    return (
        f"{problem.observed.rows.y.shape[1]} columns have too many covariances to hold for over "
        f"{most}. Drop columns, or {fewer}use MultivariateNormal(covariance='diagonal')."
    )


def check_size(problem: Problem, n_draws: int) -> None:
    """Refuse a fit whose draws, or whose likelihood terms, could not be held."""
    usual = int(np.clip(problem.components.most_components, _LEAST_TRUNCATION, _USUAL_TRUNCATION))
    k, rows = problem.weights.size or usual, problem.compressed
    check_draws(problem, k, n_draws)
    cells = len(rows) * k + rows.y.size + rows.extras.get("x", rows.y).size
    remedy = "Fit a sample of the rows, or round them so that equal rows merge."
    most = limits.MOST_SAMPLED_CELLS
    limits.check(cells, "distinct rows times components and columns", remedy, most)
