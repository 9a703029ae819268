"""Densities, memberships and new data under the draws, worked out a few rows at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data import limits, places
from pymix_stan.data.design import with_weight_covariates
from pymix_stan.data.draws import Draws
from pymix_stan.data.observations import Observations, clipped, outside
from pymix_stan.data.resolution import Steps
from pymix_stan.data.rows import Rows
from pymix_stan.kernels import Binomial, Poisson
from pymix_stan.posterior import interpolate
from pymix_stan.posterior.likelihood import (
    chunk_size,
    log_terms,
    log_total,
    normalise,
    unit_log_lik,
)
from pymix_stan.posterior.problem import Posterior

Evaluate = Callable[[Posterior, Rows], np.ndarray]
"""Works on a modest number of rows, under the posterior of the components that they can join."""

_TOLERANCE = 1e-7
_MEMBERSHIP_TOLERANCE = 2e-6
"""A five-hundredth of the Monte Carlo error of a membership that is in doubt."""
_MOST_REJECTED_ROUNDS = 60


def new_rows(posterior: Posterior, x: Any, given: dict[str, Any]) -> Observations:
    """Check points to predict at."""
    problem = posterior.problem
    read = partial(problem.components.observe, like=problem.observed)
    observed = places.observe_new(read, x, given, problem.observed)
    observed = with_weight_covariates(observed, x, problem.observed.codings.get("z"))
    if (label := observed.rows.unit_label) is not None:
        fault = f"has labels beyond the {posterior.draws.k} components"
        observed.refuse(label[observed.rows.units] >= posterior.draws.k, fault, "Count from 0.")
    return observed


def in_training_cells(posterior: Posterior, rows: Rows) -> Rows:
    """New rows with the cells of the nearest training values, if those have any."""
    training = posterior.problem.rows
    if "resolution" not in training.extras:
        return rows
    widths = Steps.of(training.y, training.extras["resolution"]).at(rows.y)
    widths[posterior.problem.components.is_mass(rows) | np.isinf(rows.y)] = 0
    return replace(rows, extras=rows.extras | {"resolution": widths})


def check_possible(posterior: Posterior, observed: Observations) -> None:
    rows = observed.rows
    misses = rows.sum_by_unit(~posterior.problem.components.possible_rows(observed)) > 0
    impossible = np.all(misses, axis=0)[rows.units]
    observed.refuse(impossible, "has values that no component can give", "Leave those rows out.")


def in_chunks(posterior: Posterior, rows: Rows, evaluate: Evaluate) -> np.ndarray:
    """A row of results for each unit, from a few at a time."""
    pieces, places = [], []
    for at, draws in posterior.draws.by_reach(rows):
        own = posterior if draws is posterior.draws else Posterior(posterior.problem, draws)
        pieces += [evaluate(own, chunk) for chunk in rows.take_units(at).chunks(chunk_size(draws))]
        places.append(np.arange(rows.n_units)[at])
    result = np.concatenate(pieces)
    return result if len(places) == 1 else result[np.argsort(np.concatenate(places))]


def log_lik(posterior: Posterior, rows: Rows) -> np.ndarray:
    """Each unit's log density under each draw, shaped (draw, unit), for a modest number of rows."""
    problem = posterior.problem
    truncate = problem.observed.truncate
    result = unit_log_lik(problem.components, posterior.draws, clipped(rows, truncate), truncate)
    if truncate is not None:
        result[:, rows.sum_by_unit(outside(rows, truncate)) > 0] = -np.inf
    return result


def by_unit(
    posterior: Posterior,
    rows: Rows,
    evaluate: Evaluate,
    tolerance: np.ndarray | float = _TOLERANCE,
) -> np.ndarray:
    """A row of results for each unit, however many there are."""
    return interpolate.by_unit(
        posterior.problem.components,
        rows,
        lambda some: in_chunks(posterior, some, evaluate),
        tolerance,
    )


def log_density(posterior: Posterior, rows: Rows) -> np.ndarray:
    def evaluate(own: Posterior, chunk: Rows) -> np.ndarray:
        return log_total(log_lik(own, chunk)[None]).T - np.log(len(own.draws))

    return by_unit(posterior.for_rows, rows, evaluate)[:, 0]


def log_density_draws(posterior: Posterior, rows: Rows) -> np.ndarray:
    """Shaped (draw, unit)."""
    limits.check(
        len(posterior.draws) * rows.n_units,
        "draws times points",
        "Pass fewer points at a time, or use density().",
    )
    return in_chunks(posterior, rows, lambda own, chunk: log_lik(own, chunk).T).T


def band(posterior: Posterior, rows: Rows, prob: float) -> np.ndarray:
    """The mean, lower and upper limit of each unit's density or probability."""
    return summarise(posterior, rows, prob, lambda own, chunk: np.exp(log_lik(own, chunk)))


def summarise(posterior: Posterior, rows: Rows, prob: float, evaluate: Evaluate) -> np.ndarray:
    """The mean, lower and upper limit for each unit of what `evaluate` gives by draw and unit."""
    tails = tail_levels(prob)

    def ends(own: Posterior, chunk: Rows) -> np.ndarray:
        values = evaluate(own, chunk).T
        return np.column_stack([values.mean(axis=1), *np.quantile(values, tails, axis=1)])

    distinct, place = rows.merge()
    return in_chunks(posterior, distinct, ends)[place]


def cdf(posterior: Posterior, rows: Rows, prob: float) -> np.ndarray:
    if rows.y.ndim > 1:
        raise ValueError("cdf is for one column. Use density() or marginal().")
    if "upper" in rows.extras:
        raise TypeError("cdf takes points. For the probability of Intervals, use density().")
    if rows.subject is not None or "label" in rows.extras:
        raise TypeError("cdf takes each row alone. Pass subject=None, and leave out labels=.")
    low = (posterior.problem.observed.truncate or (-np.inf,))[0]
    # Nothing lies below the range, and at its very start only an atom can.
    has_atom = posterior.problem.components.is_mass(Rows.of(np.array([low])))[0]
    reached = (rows.y > low) | ((rows.y == low) & has_atom & np.isfinite(low))
    result = np.zeros((len(rows), 3))
    if reached.any():
        below = rows.take(reached)
        result[reached] = band(posterior, below.within(-np.inf, below.y), prob)
    return np.minimum(result, 1)


def tail_levels(prob: float) -> list[float]:
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")
    return [(1 - prob) / 2, (1 + prob) / 2]


def shares(posterior: Posterior, rows: Rows, draws: Draws | None = None) -> np.ndarray:
    """Memberships under each draw, shaped (draw, component, unit), for a modest number of rows."""
    problem = posterior.problem
    rows = clipped(rows, problem.observed.truncate)
    terms = log_terms(problem.components, draws or posterior.draws, rows)
    normalise(terms)
    return terms


def totalling(owner: np.ndarray, n_owners: int) -> Any:
    """The sparse matrix that averages over draws the total of the components that each one owns."""
    cells = np.arange(owner.size + 1)
    entries = np.full(owner.size, 1 / len(owner)), owner.ravel(), cells
    return scipy.sparse.csc_array(entries, (n_owners, owner.size))


def membership(posterior: Posterior, rows: Rows, assigned: np.ndarray | None = None) -> np.ndarray:
    """Mean memberships of components, or of the clusters `assigned` to them in each draw."""
    owner = (posterior.draws.source if assigned is None else assigned)[posterior.row_draws]
    n_columns = 1 + int(owner.max() if assigned is None else assigned.max())

    @lru_cache(1)
    def totals(own: Posterior) -> Any:
        return totalling(np.take_along_axis(owner, own.draws.source, axis=1), n_columns)

    def evaluate(own: Posterior, chunk: Rows) -> np.ndarray:
        return (totals(own) @ shares(own, chunk).reshape(-1, chunk.n_units)).T

    result = by_unit(posterior.for_rows, rows, evaluate, _MEMBERSHIP_TOLERANCE)
    np.maximum(result, 0, out=result)
    result /= result.sum(axis=1, keepdims=True)
    return result


def rates(posterior: Posterior, prob: float) -> np.ndarray:
    """The mean and limits of the rate of each unit's own component."""
    components = posterior.problem.components
    if not all(isinstance(kernel, Binomial | Poisson) for kernel in components.kernels):
        raise ValueError("rates() is for mixtures of binomial or Poisson kernels alone.")
    tails = np.array(tail_levels(prob))

    @lru_cache(1)
    def in_order(own: Posterior) -> tuple[np.ndarray, np.ndarray]:
        values = components.location(own.draws.parameters).ravel()
        return np.argsort(values), np.sort(values)

    def evaluate(own: Posterior, chunk: Rows) -> np.ndarray:
        order, values = in_order(own)
        mass = shares(own, chunk).reshape(len(values), -1)[order].T / len(own.draws)
        reached = np.cumsum(mass, axis=1)
        ends = [values[np.argmax(reached >= tail, axis=1)] for tail in tails]
        return np.column_stack([mass @ values, *ends])

    return by_unit(posterior, posterior.problem.observed.rows, evaluate)


def choose(rng: np.random.Generator, odds: np.ndarray) -> np.ndarray:
    """One index along axis 1 for each position on the other axes."""
    ends = np.cumsum(odds, axis=1)
    points = rng.random(ends[:, :1].shape) * ends[:, -1:]
    return (ends <= points).sum(axis=1)


def simulate(
    posterior: Posterior, like: Rows, rng: np.random.Generator, draw: int | None = None
) -> np.ndarray:
    """A new value for each row of `like`; each unit has a draw of its own unless one is given."""
    draws, problem = posterior.draws, posterior.problem
    seen = problem.rows
    if "z" in seen.extras and "z" not in like.extras:
        share = seen.count / seen.count.sum()
        like.extras["z"] = rng.choice(seen.extras["z"], like.n_units, p=share)[like.units]
    low, high = problem.observed.truncate or (-np.inf, np.inf)
    which = (
        rng.integers(len(draws), size=like.n_units) if draw is None else np.full(like.n_units, draw)
    )
    weight = problem.weights.own_weights(draws, which, like)
    y = np.full(like.y.shape, np.nan)
    pending = np.arange(like.n_units)
    for attempt in range(_MOST_REJECTED_ROUNDS):
        # Units that keep falling outside the range are tried many times at once.
        repeats = (
            int(np.clip(2**attempt, 1, max(1, 2_000_000 // len(pending))))
            if like.subject is None
            else 1
        )
        units = np.repeat(pending, repeats)
        at = units if like.subject is None else np.flatnonzero(np.isin(like.subject, units))
        rows = like.take(at)
        component = choose(rng, weight[units])[rows.units]
        own = {
            name: values[which[units][rows.units], component]
            for name, values in draws.parameters.items()
        }
        values = problem.components.simulate(rng, own, component, rows)
        if problem.observed.truncate is None:
            return values
        missed = np.bincount(rows.units, (values < low) | (values > high)) > 0
        y[at[~missed[rows.units]]] = values[~missed[rows.units]]
        pending = np.unique(like.units[np.isnan(y)])
        if not len(pending):
            return y
    raise RuntimeError(
        "The fit puts almost no probability inside `truncate`, so values cannot be simulated. "
        "Give the components priors that keep them near that range."
    )


def frame(values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, index, ["mean", "lower", "upper"])
