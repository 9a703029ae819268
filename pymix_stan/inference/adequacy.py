"""Whether a model describes each column's values as they were recorded."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from pymix_stan.data.rows import Rows
from pymix_stan.kernels import MultivariateComponents, ScalarComponents
from pymix_stan.kernels.multivariate import gaussian
from pymix_stan.kernels.scalar.spread import share_bounds
from pymix_stan.posterior import predict
from pymix_stan.posterior.problem import Posterior

_DRAWS = 100
_PROBES = 50
_CHANCE = 0.001
_LEAST_GAP = 0.01
_HEAPS = 10


class _Column(NamedTuple):
    """A column's rows with their cells, and the `fitted` distribution function at some `x`."""

    name: str
    rows: Rows
    x: np.ndarray
    fitted: np.ndarray


def lack_of_fit(posterior: Posterior) -> list[str]:
    """Say where the fit leaves the Dvoretzky-Kiefer-Wolfowitz band around the data."""
    coarse, notes = replace(posterior, draws=posterior.draws.thinned(_DRAWS)), []
    for name, rows, x, fitted in (*_of_one_column(coarse), *_of_table(coarse)):
        # A rounded value may lie anywhere in its cell.
        half = rows.extras.get("resolution", 0) / 2
        cells = rows.within(rows.y - half, rows.extras.get("upper", rows.y) + half)
        gap = fitted - np.clip(fitted, *share_bounds(cells, x))
        worst, band = np.abs(gap).argmax(), np.sqrt(np.log(2 / _CHANCE) / (2 * rows.count.sum()))
        # No model is exact: with very many rows a gap must also be large enough to matter.
        if abs(gap[worst]) >= max(band, _LEAST_GAP):
            notes.append(
                f"The model does not describe the data well: it puts {fitted[worst]:.1%} of {name} "
                f"below {x[worst]:.4g}, where the data have {fitted[worst] - gap[worst]:.1%}. See "
                "plot(), and try more components, another kernel or wider priors."
            )
    return notes


def _probes(rows: Rows) -> np.ndarray:
    """Points halfway between recorded values, where rounding leaves the distribution function."""
    rows = rows.without("resolution").distinct()
    even, tied = np.linspace(1, len(rows) - 1, _PROBES), np.argsort(-rows.count)[:_HEAPS]
    after = np.unique(np.concatenate([even, tied, tied + 1]).astype(int).clip(1, len(rows) - 1))
    return np.unique((rows.points[after - 1] + rows.points[after]) / 2)


def _of_one_column(posterior: Posterior) -> Iterator[_Column]:
    rows = posterior.problem.rows
    if not isinstance(posterior.problem.components, ScalarComponents) or len(rows) < 2:
        return
    if not any(map(np.ptp, rows.without("upper", "label", "resolution").extras.values())):
        x = _probes(rows)
        probes = rows.without("upper", "label", "subject", "resolution").like_first(x)
        fitted = predict.cdf(posterior, replace(probes, y=x), 0.5)[:, 0]
        yield _Column("the values", rows, x, fitted)


def _of_table(posterior: Posterior) -> Iterator[_Column]:
    """The columns with no gaps, as the values that were seen may not be a fair sample."""
    problem, draws = posterior.problem, posterior.draws
    rows, components = problem.rows, problem.components
    if not isinstance(components, MultivariateComponents) or components.rows_are_estimates:
        return
    if rows.subject is not None:
        return
    mu = draws.parameters["mu"]
    sd = np.sqrt(gaussian.variances(mu, draws.parameters["cov"]))
    widths = problem.resolution.at(rows.y) if problem.resolution else np.zeros(rows.y.shape)
    for j, name in enumerate(components.names):
        if np.ptp(rows.y[:, j]) > 0:
            column = Rows(rows.y[:, j], rows.count, {"resolution": widths[:, j] * (1 - 1e-9)})
            x = _probes(column)
            below = scipy.special.ndtr((x - mu[..., j, None]) / sd[..., j, None])
            fitted = np.nansum(draws.weight[..., None] * below, axis=1).mean(axis=0)
            yield _Column(f"the column {name!r}", column, x, fitted)
