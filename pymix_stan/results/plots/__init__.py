"""Pictures of a fit."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from pymix_stan import kernels
from pymix_stan.results.described import Described
from pymix_stan.results.plots import common, related, scalar, tables

Picture = Callable[[Described, Any], None]

_COMMON: dict[str, Picture] = {
    "similarity": common.similarity,
    "clusters": common.clusters,
    "trace": common.trace,
}
# The first of each is the default.
_OWN: dict[type[kernels.Components], dict[str, Picture]] = {
    kernels.MultivariateComponents: {"pairs": tables.pairs},
    kernels.BivariateBetaComponents: {"density": tables.contours},
    kernels.LatentClassComponents: {"profiles": tables.profiles},
    kernels.RegressionComponents: {"regression": tables.lines, "predictive": scalar.predictive},
    kernels.ScalarComponents: {
        "density": scalar.density,
        "membership": scalar.membership,
        "predictive": scalar.predictive,
    },
}


def draw(described: Described, kind: str | None, ax: Any) -> Any:
    own = next(_OWN[kind] for kind in type(described.problem.components).__mro__ if kind in _OWN)
    pictures = _of_related(described) | own | _COMMON
    kind = kind or next(iter(pictures))
    if kind not in pictures:
        raise ValueError(f"There is no plot {kind!r} for this fit. Choose from {list(pictures)}.")
    if ax is None:
        ax = new_axes(described, kind)
    pictures[kind](described, ax)
    for each in np.ravel(ax):
        each.spines[["top", "right"]].set_visible(False)
    return ax


def _of_related(described: Described) -> dict[str, Picture]:
    problem = described.problem
    if problem.weights.argument != "groups":
        return {"map": related.levels} if problem.weights.argument else {}
    pictures: dict[str, Picture] = (
        {"groups": related.ridges}
        if isinstance(problem.components, kernels.ScalarComponents)
        else {}
    )
    pictures["weights"] = related.weights
    if "distribution" in described.sampled.draws.common:
        pictures["group_similarity"] = related.group_similarity
    return pictures


def new_axes(described: Described, kind: str) -> Any:
    if kind == "pairs":
        d = min(described.observed.rows.y.shape[1], tables.MOST_PAIRED)
        return plt.subplots(d, d, figsize=(3 + 1.4 * d, 2.5 + 1.4 * d), layout="constrained")[1]
    if kind == "groups":
        height = 1.5 + 0.55 * min(len(described.observed.codings["groups"]) + 1, 15)
        return plt.subplots(figsize=(7, height), layout="constrained")[1]
    columns, size = (2, (10, 3.8)) if kind == "trace" else (1, (7, 4.2))
    return plt.subplots(1, columns, figsize=size, sharey=True, layout="constrained")[1]
