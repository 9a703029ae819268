"""The likelihood of rows under draws: the kernels' log densities, by unit, plus the log weights."""

import numpy as np

from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import UNKNOWN, Rows
from pymix_stan.kernels import Components

_LEAST_LOG = -700


def log_terms(components: Components, draws: Draws, rows: Rows) -> np.ndarray:
    """log(weight) + log-likelihood, shaped (draw, component, unit)."""
    terms = rows.sum_by_unit(components.log_density(draws.parameters, rows))
    terms += draws.log_weights(rows)
    if (label := rows.unit_label) is not None:
        terms[:, (label != UNKNOWN) & (label != np.arange(draws.k)[:, None])] = -np.inf
    return terms


def _exponentiate(terms: np.ndarray) -> np.ndarray:
    """Replace log terms by their ratios to each unit's largest, and return the log of that."""
    top = terms.max(axis=1, keepdims=True)
    terms -= np.maximum(top, -1e300)
    # exp() is several times slower on arguments that underflow.
    np.exp(np.maximum(terms, _LEAST_LOG, out=terms), out=terms)
    return top[:, 0]


def log_total(terms: np.ndarray) -> np.ndarray:
    """Each unit's log-likelihood from its log terms, which are overwritten."""
    return _exponentiate(terms) + np.log(terms.sum(axis=1))


def normalise(terms: np.ndarray) -> np.ndarray:
    """Turn log terms into memberships, in place, and return each unit's log-likelihood.

    A unit that no component can give has log-likelihood minus infinity and memberships NaN.
    """
    top = _exponentiate(terms)
    terms *= terms > 2 * np.exp(_LEAST_LOG)
    total = terms.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms *= 1 / total[:, None]
        return np.log(total) + top


def unit_log_lik(
    components: Components, draws: Draws, rows: Rows, truncate: tuple[float, float] | None
) -> np.ndarray:
    """Each unit's log-likelihood, shaped (draw, unit), given that it lay within `truncate`."""
    log_lik = log_total(log_terms(components, draws, rows))
    if truncate is not None:
        seen, place = rows.within(*truncate).merge()
        log_lik -= log_total(log_terms(components, draws, seen))[:, place]
    return log_lik


def total_log_lik(
    components: Components, draws: Draws, rows: Rows, truncate: tuple[float, float] | None = None
) -> np.ndarray:
    """The log-likelihood of all the rows under each draw."""
    return sum(
        (
            unit_log_lik(components, draws, chunk, truncate) @ chunk.unit_count
            for chunk in rows.chunks(chunk_size(draws))
        ),
        np.zeros(len(draws)),
    )


def chunk_size(draws: Draws) -> int:
    """How many rows keep a (draw, component, row) array small enough to stay in cache."""
    return max(16 * draws.log_weight.size, 250_000) // draws.log_weight.size
