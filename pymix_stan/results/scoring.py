"""Leave-one-out cross-validation, and comparison of fits by it."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data import limits
from pymix_stan.data.rows import Rows
from pymix_stan.posterior import predict, report
from pymix_stan.posterior.likelihood import normalise
from pymix_stan.posterior.problem import Posterior
from pymix_stan.weights import sites

# For the pointwise score, Pareto k and the effective number of parameters. The smoothing of the
# largest weights makes all three slightly rough, and k is only read against a threshold.
_TOLERANCE = np.array([1e-5, 0.2, 1e-5])
_MANY_ROWS = 5000
_FEWEST_DRAWS = 100


def loo(posterior: Posterior) -> Any:
    """ArviZ's result for leaving out one unit; a row with a count stands for that many rows."""
    import xarray as xr
    from arviz_stats.base import array_stats
    from arviz_stats.utils import ELPDDataLOO

    posterior = posterior.for_rows
    draws, observed = posterior.draws, posterior.problem.observed
    if len(draws) < _FEWEST_DRAWS:
        raise ValueError(
            f"Leave-one-out needs at least {_FEWEST_DRAWS} draws, and this fit has {len(draws)}. "
            "Raise draws=, or leave it out."
        )

    limits.check(3 * observed.n_units, "rows, counting repeats, times 3", "Use log_density().")
    is_many = observed.n_units > _MANY_ROWS

    def evaluate(own: Posterior, rows: Rows) -> np.ndarray:
        log_lik = (_site_left_out if "site" in rows.extras else predict.log_lik)(own, rows).T
        result = np.column_stack([log_lik[:, 0], np.zeros((len(log_lik), 2))])
        varies = np.isfinite(log_lik).all(axis=1)
        varies[varies] = np.ptp(log_lik[varies], axis=1) > 1e-12
        if is_many:
            # Smoothing does nothing to weights that all lie within a factor of e.
            tame = varies & (np.ptp(log_lik, axis=1) < 1)
            ratios = np.exp(log_lik[tame] - log_lik[tame, :1])
            result[tame, 0] -= np.log(np.mean(1 / ratios, axis=1))
            result[tame, 2] = np.log(ratios.mean(axis=1) * np.mean(1 / ratios, axis=1))
            varies &= ~tame
        if varies.any():
            with warnings.catch_warnings(action="ignore"):
                result[varies] = np.column_stack(array_stats.loo(log_lik[varies, None]))
        return result

    repeats = observed.rows.unit_count.astype(np.int64)
    pointwise = predict.by_unit(posterior, observed.rows, evaluate, _TOLERANCE)
    elpd, pareto_k, n_effective = np.repeat(pointwise, repeats, axis=0).T
    good_k = min(1 - 1 / np.log10(len(draws)), 0.7)
    if n_unreliable := int(np.sum(pareto_k > good_k)):
        units = observed.unit_noun
        warnings.warn(
            f"Leave-one-out is unreliable for {n_unreliable} of {len(elpd)} {units} (Pareto k "
            f"above {good_k:.2f}): each sways the fit, as a cluster of one does. See `pareto_k`.",
            stacklevel=3,
        )
    total, se, p, _ = array_stats.loo_summary(elpd, n_effective)
    labels = np.repeat(report.axis(observed.unit_index), repeats)
    return ELPDDataLOO(
        elpd=float(total),
        se=float(se),
        p=float(p),
        n_samples=len(draws),
        n_data_points=len(elpd),
        scale="log",
        warning=n_unreliable > 0,
        good_k=good_k,
        elpd_i=xr.DataArray(elpd, {"row": labels}, name="elpd_i"),
        pareto_k=xr.DataArray(pareto_k, {"row": labels}, name="pareto_k"),
    )


def _site_left_out(posterior: Posterior, rows: Rows) -> np.ndarray:
    """Each row's log density given the others at its site, with the field there summed out.

    Given the field a row's component is certain, and no reweighting of draws could undo that.
    """
    draws, problem, site = posterior.draws, posterior.problem, rows.extras["site"]
    mean, sd = (draws.common[name][:, site] for name in ("left_out_mean", "left_out_sd"))
    beside = problem.rows.take(np.isin(problem.rows.extras["site"], site))
    at_site = (beside.extras["site"][:, None] == site) * beside.count[:, None]
    with np.errstate(divide="ignore"):
        terms = np.log(sites.chances(draws.parameters, mean, sd))
    terms += problem.components.log_density(draws.parameters, beside) @ at_site
    others = terms - problem.components.log_density(draws.parameters, rows)
    return normalise(terms) - normalise(others)


def check_comparable(posteriors: dict[str, Posterior]) -> None:
    if len(posteriors) < 2:
        raise ValueError("compare needs at least two fits.")

    def scored(posterior: Posterior) -> list[np.ndarray]:
        """The values in order, and which of them are scored by a probability, not a density."""
        components, rows = posterior.problem.components, posterior.problem.observed.rows
        is_mass = components.is_mass(rows)
        repeats = rows.count.astype(np.int64)
        return [
            np.repeat(a, repeats, axis=0)
            for a in (rows.y, rows.extras.get("upper", rows.y), is_mass)
        ]

    (first, reference), *others = ((name, scored(each)) for name, each in posteriors.items())
    for name, (*values, is_mass) in others:
        if not all(np.array_equal(a, b, True) for a, b in zip(values, reference, strict=False)):
            raise ValueError(
                f"{name!r} and {first!r} were fitted to different data, or rows in a different "
                "order, or only one read them as Intervals (see its notes). Fit the same rows."
            )
        if not np.array_equal(is_mass, reference[-1]):
            raise ValueError(
                f"{name!r} and {first!r} cannot be compared: one gives a row a probability where "
                "the other gives it a density. Fit both to Intervals, or give both the PointMass."
            )


def compare(results: dict[str, Any], is_ok: list[bool]) -> pd.DataFrame:
    """The table of leave-one-out results. ArviZ's own cannot set failed fits aside."""
    scores, ok = list(results.values()), np.array(is_ok)
    pointwise = np.array([score.elpd_i for score in scores])
    elpd = np.array([score.elpd for score in scores])
    order = np.lexsort([-elpd, ~ok])
    weight = np.zeros(len(scores))
    if ok.any():
        weight[ok] = stacking(pointwise[ok])
    columns = {
        "rank": pd.arrays.IntegerArray(np.argsort(order), mask=~ok),
        "elpd": elpd,
        "p": [score.p for score in scores],
        "elpd_diff": elpd[order[0]] - elpd,
        "weight": weight,
        "se": [score.se for score in scores],
        "dse": np.sqrt(pointwise.shape[1] * np.var(pointwise[order[0]] - pointwise, axis=1)),
        "warning": [score.warning for score in scores],
        "ok": ok,
    }
    return pd.DataFrame(columns, list(results)).iloc[order]


def stacking(log_density: np.ndarray) -> np.ndarray:
    """The weights of the blend with the best log score (Yao et al., 2018), from (fit, unit)."""
    # Only ratios within a unit matter, and a subject's own density can underflow.
    density = scipy.special.softmax(log_density, axis=0)

    def loss(root: np.ndarray) -> tuple[float, np.ndarray]:
        # Squares keep the weights positive, and adding their sum makes it 1 at the minimum.
        blend = root**2 @ density + 1e-300
        slope = 1 - np.mean(density / blend, axis=1)
        return root @ root - np.log(blend).mean(), 2 * root * slope

    start = np.full(len(density), len(density) ** -0.5)
    root = scipy.optimize.minimize(loss, start, jac=True, method="BFGS", tol=1e-9).x
    return np.round(root**2 / (root @ root), 12)
