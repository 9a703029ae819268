"""Results that depend on covariates: regression functions, conditional densities and weights."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import frames, places
from pymix_stan.data.design import with_weight_covariates
from pymix_stan.data.observations import Observations, refuse_unused
from pymix_stan.data.rows import Rows
from pymix_stan.kernels import MultivariateComponents, RegressionComponents
from pymix_stan.kernels.multivariate import gaussian
from pymix_stan.posterior import predict
from pymix_stan.posterior.likelihood import log_terms, normalise
from pymix_stan.posterior.problem import Posterior

_PATTERNS_KEPT = 16


def _band(
    posterior: Posterior, points: Observations, prob: float, evaluate: predict.Evaluate
) -> pd.DataFrame:
    return predict.frame(predict.summarise(posterior, points.rows, prob, evaluate), points.index)


def regression(posterior: Posterior, data: Any, given: dict[str, Any], prob: float) -> pd.DataFrame:
    problem = posterior.problem
    components = problem.components
    if not isinstance(components, RegressionComponents):
        raise ValueError(
            "predict() is for Regression kernels. Use conditional() after a multivariate normal "
            "fit, and density() or membership() otherwise."
        )
    taken = ("trials", "exposure", "group", "groups")
    refuse_unused(given, "predict()", *(name for name in given if name not in taken))
    read = partial(components.covariates, like=problem.observed)
    points = places.observe_new(read, data, given | {"subject": None}, problem.observed)
    points = with_weight_covariates(points, data, problem.observed.codings.get("z"))

    def evaluate(own: Posterior, rows: Rows) -> np.ndarray:
        means = components.means(own.draws.parameters, rows)
        return np.sum(np.exp(own.draws.log_weights(rows)) * means, axis=1)

    return _band(posterior, points, prob, evaluate)


def weights(posterior: Posterior, data: Any, assigned: np.ndarray | None) -> pd.DataFrame:
    """Mean weights by group, site or covariates: of components, or of their `assigned` clusters."""
    rows, index = posterior.problem.weights.placed(posterior.problem.observed, data)
    owner = posterior.draws.source if assigned is None else assigned
    n_columns = owner.max() + 1

    def evaluate(own: Posterior, rows: Rows) -> np.ndarray:
        totals = predict.totalling(np.take_along_axis(owner, own.draws.source, axis=1), n_columns)
        return (totals @ np.exp(own.draws.log_weights(rows)).reshape(totals.shape[1], -1)).T

    values = predict.in_chunks(posterior, rows, evaluate)
    return pd.DataFrame(values, index, pd.RangeIndex(values.shape[1], name="component"))


def _some_columns(posterior: Posterior, data: Any, target: Any = None) -> tuple[Observations, int]:
    """Rows with a gap in each of the fit's columns that `data` lacks, and the target's position."""
    problem = posterior.problem
    if not isinstance(problem.components, MultivariateComponents):
        raise ValueError(
            "Marginals and conditionals are for a fit with MultivariateNormal kernels."
        )
    names = problem.observed.codings["columns"]
    if target is not None and target not in names:
        raise ValueError(f"There is no column {target!r} in the fit. It has {list(names)}.")
    table = frames.frame(data)
    if not table.columns.isin(names[names != target]).any():
        raise ValueError(
            f"data must be a DataFrame with some of the columns {list(names[names != target])}, "
            f"but it has {list(table.columns)}."
        )
    for name in table.columns.difference(names):
        # A near miss would otherwise be summed out in silence.
        if twins := [
            x for x in names.difference(table.columns) if str(x).lower() == str(name).lower()
        ]:
            raise ValueError(f"data has a column {name!r}, where the fit has {twins[0]!r}.")
    full = table.reindex(columns=table.columns.union(names, sort=False))
    # Results are by row, and a group that is left out is summed out like any other column.
    given: dict[str, Any] = {"subject": None}
    if problem.observed.named.get("groups") not in table:
        given["groups"] = None
    return predict.new_rows(posterior, full, given), 0 if target is None else names.get_loc(target)


def _without(rows: Rows, column: int) -> Rows:
    y = rows.y.copy()
    y[:, column] = np.nan
    return replace(rows, y=y)


def marginal(posterior: Posterior, data: Any, prob: float) -> pd.DataFrame:
    points, _ = _some_columns(posterior, data)
    return predict.frame(predict.band(posterior, points.rows, prob), points.index)


def conditional_density(posterior: Posterior, target: Any, data: Any, prob: float) -> pd.DataFrame:
    frames.require(frames.frame(data), [target])
    points, column = _some_columns(posterior, data, target)
    points.refuse(np.isnan(points.rows.y[:, column]), f"has no {target}", "Give a value to score.")

    def evaluate(own: Posterior, rows: Rows) -> np.ndarray:
        both, given = (predict.log_lik(own, each) for each in (rows, _without(rows, column)))
        return np.exp(both - given)

    return _band(posterior, points, prob, evaluate)


def conditional(posterior: Posterior, target: Any, data: Any, prob: float) -> pd.DataFrame:
    """E[target | the rest]: each component's line, weighted by how likely it makes the rest."""
    points, column = _some_columns(posterior, data, target)

    @lru_cache(_PATTERNS_KEPT)
    def slopes(own: Posterior, held: tuple[int, ...]) -> np.ndarray:
        mu, cov = own.draws.parameters["mu"], own.draws.parameters["cov"]
        return gaussian.slopes(mu, cov, column, np.array(held, int))

    def evaluate(own: Posterior, rows: Rows) -> np.ndarray:
        draws, mu = own.draws, own.draws.parameters["mu"]
        shares = log_terms(posterior.problem.components, draws, rows)
        normalise(shares)
        patterns, which = np.unique(~np.isnan(rows.y), axis=0, return_inverse=True)
        result = np.empty((len(draws), len(rows)))
        for p, held in enumerate(patterns):
            slope, at = slopes(own, tuple(np.flatnonzero(held))), which == p
            intercept = mu[..., column] - np.sum(slope * mu[..., held], axis=-1)
            lines = intercept[..., None] + slope @ rows.y[at][:, held].T
            result[:, at] = np.sum(shares[..., at] * lines, axis=1)
        return result

    return _band(posterior, replace(points, rows=_without(points.rows, column)), prob, evaluate)
