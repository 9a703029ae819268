"""Pictures of a fit."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np

from pymix_stan.kernels import Components, ScalarComponents
from pymix_stan.plots import common, scalar

if TYPE_CHECKING:
    from pymix_stan.fit import Fit

Picture = Callable[["Fit", Any], None]

_COMMON: dict[str, Picture] = {
    "similarity": common.similarity,
    "clusters": common.clusters,
    "trace": common.trace,
}
# The first of each is the default.
_OWN: dict[type[Components], dict[str, Picture]] = {
    ScalarComponents: {
        "density": scalar.density,
        "membership": scalar.membership,
        "predictive": scalar.predictive,
    },
}


def draw(fit: "Fit", kind: str | None, ax: Any) -> Any:
    pictures = _OWN[type(fit._sampled.problem.components)] | _COMMON
    kind = kind or next(iter(pictures))
    if kind not in pictures:
        raise ValueError(f"There is no plot {kind!r} for this fit. Choose from {list(pictures)}.")
    if ax is None:
        shape, size = ((1, 2), (10, 3.8)) if kind == "trace" else ((1, 1), (7, 4.2))
        ax = plt.subplots(*shape, figsize=size, sharey=True, layout="constrained")[1]
    pictures[kind](fit, ax)
    for each in np.ravel(ax):
        each.spines[["top", "right"]].set_visible(False)
    return ax
