"""Draws as named, labelled arrays: the summary table and ArviZ's tree."""

from __future__ import annotations  # or inspect.signature would need the lazy imports

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data.draws import Draws
from pymix_stan.kernels import Variable
from pymix_stan.posterior.predict import tail_levels
from pymix_stan.posterior.problem import Problem

if TYPE_CHECKING:
    import xarray as xr

_BY_PLACE = {"distribution", "range", "field", "sites", "left_out_mean", "left_out_sd"}
"""Arrays over groups or sites, which get their labels below or are not reported."""
_RAW = "raw_"


def variables(problem: Problem, draws: Draws) -> dict[str, Variable]:
    by_component = {"component": np.arange(draws.k)}
    result = {"weight": Variable(draws.weight, by_component)}
    result |= problem.components.variables(draws.parameters)
    own = problem.weights.variables(draws, problem.observed)
    result |= {
        name: each
        for name, each in own.items()
        if np.any(each.learned) and "component" in each.coords
    }
    for name, values in draws.common.items():
        if name in _BY_PLACE:
            continue
        coords = {f"{name}_dim": np.arange(n) for n in values.shape[1:]}
        coords = coords and (problem.components.common_coords(name) or coords)
        result[name] = Variable(values, coords)
    result |= own
    for name in sorted({"part", "stick_weight"} & draws.parameters.keys()):
        result[name] = Variable(draws.parameters[name], by_component, False)
    return result


def beside_clusters(problem: Problem, clusters: Draws, draws: Draws) -> dict[str, Variable]:
    """The clusters' variables under the summary's names, then those of all the components."""
    named = variables(problem, clusters)
    result = {name: each for name, each in named.items() if np.any(each.learned)}
    for name, each in variables(problem, draws).items():
        if "component" in each.coords:
            coords = {_RAW * (dim == "component") + dim: x for dim, x in each.coords.items()}
            result[_RAW * (name in result) + name] = each._replace(coords=coords)
        else:
            result.setdefault(name, each)
    return result


def scalars(named: dict[str, Variable]) -> Iterator[tuple[str, np.ndarray]]:
    """Each learned number, under a name such as ``mu[1]``."""
    for name, (values, coords, learned) in named.items():
        for at in np.ndindex(values.shape[1:]):
            if np.broadcast_to(learned, values.shape[1:])[at]:
                labels = [str(axis[i]) for axis, i in zip(coords.values(), at, strict=True)]
                yield f"{name}[{', '.join(labels)}]" if labels else name, values[:, *at]


def by_scalar(named: dict[str, Variable], by_component: np.ndarray) -> np.ndarray:
    """For each of `scalars`, the entry of its component, or NaN if it has none."""
    pieces = []
    for values, coords, learned in named.values():
        shape = values.shape[1:]
        own = np.broadcast_to(by_component if "component" in coords else np.nan, shape[::-1]).T
        pieces.append(own[np.broadcast_to(learned, shape)])
    return np.concatenate(pieces)


def mixing(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bulk ESS and rank-normalised R-hat of (quantity, chain, draw); NaN for a constant."""
    from arviz_stats.base import array_stats

    ess, r_hat = np.full((2, len(chains)), np.nan)
    varies = np.ptp(chains, axis=(1, 2)) > 1e-13 * np.abs(chains).max(axis=(1, 2))
    if varies.any() and chains.shape[2] >= 8:
        half = chains.shape[2] // 2
        split = np.concatenate([chains[varies, :, :half], chains[varies, :, -half:]], axis=1)
        folded = np.abs(split - np.median(split, axis=(1, 2), keepdims=True))
        bulk, tails = _normal_scores(split), _normal_scores(folded)
        with np.errstate(all="ignore"):
            ess[varies] = array_stats.ess(bulk, method="identity")
            r_hat[varies] = np.fmax(
                *(array_stats.rhat(z, method="identity") for z in (bulk, tails))
            )
    return ess, r_hat


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    """ArviZ's rank normalisation for all quantities at once, several times as fast."""
    values = chains.reshape(len(chains), -1)
    n, order = values.shape[1], np.argsort(values)
    table = scipy.special.ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))
    scores = np.empty(values.shape)
    for row, at, each in zip(scores, order, values, strict=True):
        # Ties share the mean of their ranks.
        ends = np.flatnonzero(np.diff(each[at], prepend=-np.inf, append=np.inf))
        row[at] = np.repeat(table[ends[:-1] + ends[1:] - 1], np.diff(ends))
    return scores.reshape(chains.shape)


def summary(named: dict[str, Variable], chains: int, prob: float) -> pd.DataFrame:
    from arviz_stats.base import array_stats

    names, columns = zip(*scalars(named), strict=True)
    values = np.array(columns, float)
    by_chain = values.reshape(len(values), chains, -1)
    lower, upper = np.quantile(values, tail_levels(prob), axis=1)
    ess, r_hat = mixing(by_chain)
    error, tail = np.full((2, len(values)), np.nan)
    if (varies := np.isfinite(ess)).any():
        # Standardised, as ArviZ takes a range below 1e-15 for a constant.
        sd = np.maximum(values[varies].std(axis=1), 1e-150)
        scaled = (by_chain[varies] - values[varies, :1, None]) / sd[:, None, None]
        error[varies] = array_stats.mcse(scaled) * sd
        tail[varies] = array_stats.ess(scaled, method="tail", prob=(0.05, 0.95))
    table = {
        "mean": values.mean(axis=1),
        "sd": values.std(axis=1, ddof=values.shape[1] > 1),
        "lower": lower,
        "median": np.median(values, axis=1),
        "upper": upper,
        "mcse_mean": error,
        "ess_bulk": ess,
        "ess_tail": tail,
        "r_hat": r_hat,
    }
    return pd.DataFrame(table, index=list(names))


def axis(index: pd.Index) -> np.ndarray:
    """Labels for one of xarray's dimensions; positions stand in for a MultiIndex."""
    return np.arange(len(index)) if index.nlevels > 1 else index.to_numpy()


def tree(problem: Problem, named: dict[str, Variable], draws: Draws, is_prior: bool) -> xr.DataTree:
    from arviz_base import from_dict

    posterior = {name: draws.by_chain(variable.values) for name, variable in named.items()}
    rows = problem.observed.rows
    observed = {"y": rows.y, **rows.extras}
    for name in observed.keys() & {"group", "site"}:
        # ArviZ would take a variable with the name of a dimension for its labels.
        observed[f"{name}_number"] = observed.pop(name)
    if (rows.count != 1).any():
        observed["count"] = rows.count
    groups = {"posterior": posterior, "observed_data": observed}
    if is_prior:
        groups["prior"] = posterior
    if draws.stats:
        groups["sample_stats"] = {name: draws.by_chain(x) for name, x in draws.stats.items()}
    index = problem.observed.index
    coords = {dim: labels for v in named.values() for dim, labels in v.coords.items()}
    coords["row"] = axis(index)
    dims = {name: list(variable.coords) for name, variable in named.items()}
    dims |= {name: ["row", f"{name}_column"][: x.ndim] for name, x in observed.items()}
    return from_dict(groups, coords=coords, dims=dims, check_conventions=False)
