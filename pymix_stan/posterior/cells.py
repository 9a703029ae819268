"""Give each recorded value its cell, as stated by ``resolution=`` or inferred from the ties."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymix_stan.data import resolution
from pymix_stan.data.observations import Observations
from pymix_stan.data.resolution import Resolution, Steps
from pymix_stan.data.rows import Rows
from pymix_stan.kernels import (
    Components,
    MultivariateComponents,
    RegressionComponents,
    ScalarComponents,
)
from pymix_stan.posterior.problem import Problem
from pymix_stan.weights import WeightPrior

_FEW_LEVELS = 5


def scalars_of(components: Components) -> ScalarComponents | None:
    """The kernels of the one continuous column or response, if there is one."""
    scalars = components.scalars if isinstance(components, RegressionComponents) else components
    return scalars if isinstance(scalars, ScalarComponents) and not scalars.discrete else None


def _column_names(observed: Observations) -> list[Any]:
    return [observed.name] if observed.rows.y.ndim == 1 else list(observed.codings["columns"])


def problem_of(
    components: Components, weights: WeightPrior, observed: Observations, given: Any
) -> Problem:
    """The problem, with the `given` resolution or an inferred one, and its default priors."""
    observed, found = _resolve(components, observed, given, is_mixture=weights.size != 1)
    if "site" in observed.rows.extras and "resolution" in observed.rows.extras:
        raise ValueError("coords= takes one resolution= for all rows.")
    for_priors = observed
    # Priors need a stated step and inferred heaps. A grid shows in the values themselves.
    if found and found.is_constant != found.inferred:
        rows = observed.distinct
        for_priors = replace(observed, rows=in_cells(components, rows, found.at(rows.y)))
    components = components.with_defaults(for_priors)
    if found and isinstance(components, MultivariateComponents):
        components = replace(components, steps=tuple(each.finest for each in found.columns))
    return Problem(components, weights.with_defaults(observed), observed, resolution=found)


def without_imputing(problem: Problem) -> Problem:
    """The problem on the shortcut, if its cells are read by drawing values within them."""
    rows = problem.observed.rows
    if not problem.components.imputes_rows or "resolution" not in rows.extras:
        return problem
    return replace(problem, observed=replace(problem.observed, rows=rows.without("resolution")))


def for_results(problem: Problem) -> Problem:
    """The problem without what only sampling needs. The rows of one column keep their cells."""
    if problem.resolution is None:
        return problem
    components, observed = problem.components, without_imputing(problem).observed
    if isinstance(components, MultivariateComponents):
        components = replace(components, steps=())
    return replace(problem, components=components, observed=observed, resolution=None)


def ranges(problem: Problem) -> dict[str, list[float]]:
    """The finest and coarsest resolution of each rounded column."""
    if problem.resolution is None:
        return {}
    named = zip(_column_names(problem.observed), problem.resolution.columns, strict=True)
    return {str(n): [x.finest, float(x.steps.max())] for n, x in named if x.steps.any()}


def _resolve(
    components: Components, observed: Observations, given: Any, *, is_mixture: bool
) -> tuple[Observations, Resolution | None]:
    """The resolution, or None if every value is exact. Rows carry one that differs by row."""
    names, rows = _column_names(observed), observed.rows
    stated = resolution.read(given, names, observed.index)
    if scalars := scalars_of(components):
        (only,) = stated
        found = [_of_column(scalars, observed.distinct) if only is None else _stated(only, rows.y)]
    elif isinstance(components, MultivariateComponents):
        inferred = _of_table(observed.distinct, names, stated, is_mixture)
        each = zip(inferred, stated, rows.y.T, strict=True)
        found = [own if step is None else _stated(step, y) for own, step, y in each]
    elif any(np.any(step) for step in stated):
        raise ValueError(f"{components.kernels[-1]!r} does not take resolution=. Leave it out.")
    else:
        return observed, None
    if not any(steps.steps.any() for steps in found):
        return observed, None
    result = Resolution(tuple(found), inferred=all(step is None for step in stated))
    if by_row := [j for j, step in enumerate(stated) if isinstance(step, np.ndarray)]:
        widths = result.at(rows.y).reshape(len(rows), -1)
        for j in by_row:
            widths[:, j] = stated[j]
        observed = replace(observed, rows=in_cells(components, rows, widths.reshape(rows.y.shape)))
    return observed, result


def in_cells(components: Components, rows: Rows, widths: np.ndarray) -> Rows:
    """The rows with cells of these widths, where their values have a density."""
    widths = np.where(widths > 0, np.maximum(widths, 16 * np.spacing(np.abs(rows.y))), 0)
    widths[np.isnan(rows.y)] = 0
    if scalars := scalars_of(components):
        widths[scalars.is_mass(rows)] = 0
    return replace(rows, extras=rows.extras | {"resolution": widths})


def _stated(step: float | np.ndarray, y: np.ndarray) -> Steps:
    if np.ndim(step) == 0:
        return Steps.constant(float(step))
    return Steps.of(np.nan_to_num(y), np.asarray(step))


def _of_column(scalars: ScalarComponents, rows: Rows) -> Steps:
    is_mass = scalars.is_mass(rows)
    if is_mass.all():
        return Steps.constant(0)
    rows = rows.take(~is_mass) if is_mass.any() else rows
    axes = {kernel.axis for kernel in scalars.kernels if not kernel.discrete} - {"linear"}
    tallied = resolution.tally(rows, relative=bool(axes))
    if tallied.count.max() < 2:
        return Steps.constant(0)
    if "x" in rows.extras:
        # A response repeats with its covariates, which says nothing about how it was recorded.
        once = Rows(rows.y, rows.count, {"x": rows.extras["x"]}).distinct()
        return resolution.infer(resolution.tally(Rows.of(once.y)), heaps=False)
    found = resolution.infer(tallied, heaps=True)
    if not axes or len(found.values) == 1:
        return found
    # A heap near the end of the support cannot have been rounded from beyond it.
    room = np.abs(found.values if axes == {"log"} else np.minimum(found.values, 1 - found.values))
    return replace(found, steps=np.minimum(found.steps, np.maximum(room, found.finest)))


def _of_table(rows: Rows, names: list[Any], stated: list[Any], is_mixture: bool) -> list[Steps]:
    # Rows that are merely repeated say nothing about how they were recorded.
    once = Rows(rows.y, rows.count).distinct()
    found = []
    for name, step, y in zip(names, stated, once.y.T, strict=True):
        seen = ~np.isnan(y)
        tallied = resolution.tally(Rows.of(y[seen] if seen.any() else np.zeros(1)))
        is_coded = len(tallied) <= _FEW_LEVELS and once.count @ seen >= 4 * len(tallied)
        if is_coded and is_mixture and step is None and len(tallied) > 1:
            raise ValueError(_few_values(name, tallied.y))
        is_exact = is_coded or once.count @ seen == len(tallied)
        found.append(Steps.constant(0) if is_exact else resolution.infer(tallied, heaps=True))
    complete = once.y[~np.isnan(once.y).any(axis=1)]
    if len(complete) < 2 * len(names) + 10 or not complete.std(axis=0).all():
        return found
    # A column that the others predict more closely than rounding would allow, as a dose that
    # sets the response is, holds exact values.
    correlation = np.atleast_2d(np.corrcoef(complete.T)) + 1e-12 * np.eye(len(names))
    unexplained = complete.var(axis=0) / np.diag(np.linalg.inv(correlation))
    rounding = np.mean(Resolution(tuple(found)).at(complete) ** 2, axis=0) / 12
    return [
        Steps.constant(0) if is_exact else steps
        for steps, is_exact in zip(found, unexplained < rounding / 2, strict=True)
    ]


def _few_values(name: Any, values: np.ndarray) -> str:
    remedy = "Leave it out and compare the clusters with it, or give it to groups= or LogitWeights"
    if len(values) > 2:
        step = f"{np.diff(values).min():g}"
        remedy += f". If it is a rounded measurement, pass resolution={{{name!r}: {step}}}"
    return (
        f"The column {name!r} takes only the values {', '.join(f'{x:g}' for x in values)}. Normal "
        f"components would each sit on one of them, whatever the other columns say. {remedy}."
    )
