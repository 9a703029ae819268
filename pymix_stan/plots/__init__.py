"""Pictures of a fit."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np

from pymix_stan import kernels
from pymix_stan.plots import common, related, scalar, tables
from pymix_stan.weights import NestedDP

if TYPE_CHECKING:
    from pymix_stan.fit import Fit

Picture = Callable[["Fit", Any], None]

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


def draw(fit: "Fit", kind: str | None, ax: Any) -> Any:
    own = _OWN[type(fit._sampled.problem.components)]
    pictures = _of_related(fit) | own | _COMMON
    kind = kind or next(iter(pictures))
    if kind not in pictures:
        raise ValueError(f"There is no plot {kind!r} for this fit. Choose from {list(pictures)}.")
    if ax is None:
        ax = new_axes(fit, kind)
    pictures[kind](fit, ax)
    for each in np.ravel(ax):
        each.spines[["top", "right"]].set_visible(False)
    return ax


def _of_related(fit: "Fit") -> dict[str, Picture]:
    problem = fit._sampled.problem
    if problem.weights.argument != "groups":
        return {"map": related.levels} if problem.weights.argument else {}
    pictures: dict[str, Picture] = {"groups": related.ridges} if problem.rows.y.ndim == 1 else {}
    pictures["weights"] = related.weights
    if isinstance(problem.weights, NestedDP):
        pictures["group_similarity"] = related.group_similarity
    return pictures


def new_axes(fit: "Fit", kind: str) -> Any:
    if kind == "pairs":
        d = min(fit._observed.rows.y.shape[1], tables.MOST_PAIRED)
        return plt.subplots(d, d, figsize=(3 + 1.4 * d, 2.5 + 1.4 * d), layout="constrained")[1]
    if kind == "groups":
        height = 1.5 + 0.55 * min(len(fit._observed.codings["groups"]) + 1, 15)
        return plt.subplots(figsize=(7, height), layout="constrained")[1]
    columns, size = (2, (10, 3.8)) if kind == "trace" else (1, (7, 4.2))
    return plt.subplots(1, columns, figsize=size, sharey=True, layout="constrained")[1]
