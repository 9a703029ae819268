"""Refuse scalar kernels that make no sense together, and say what suits the data badly."""

from typing import Any

import numpy as np

from pymix_stan import priors
from pymix_stan.data import resolution
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.scalar.discrete import PointMass
from pymix_stan.kernels.scalar.kernel import ScalarKernel
from pymix_stan.kernels.scalar.spread import recurring

Kernels = tuple[ScalarKernel, ...]


def check_kernels(kernels: Kernels, k: int | None) -> None:
    atoms = [kernel.value for kernel in kernels if isinstance(kernel, PointMass)]
    if k != len(kernels) and not kernels[-1].has_unknowns:
        raise ValueError(
            f"{kernels[-1]!r} has nothing to learn, so its components would all be the same. "
            "Put it in a list, before a kernel that has."
        )
    families = [kernel for kernel in kernels if not isinstance(kernel, PointMass)]
    if len({kernel.discrete for kernel in families}) > 1:
        names = " and ".join(dict.fromkeys(type(kernel).__name__ for kernel in families))
        raise ValueError(
            f"{names} cannot share a mixture: a density and a probability are not comparable. "
            "Use kernels of one sort, with PointMass for values that recur."
        )
    if families and families[0].discrete and any(x != round(x) for x in atoms):
        raise ValueError("A PointMass beside kernels for counts must sit on a whole number.")
    if len({kernel.takes == "trials" for kernel in families}) > 1:
        raise ValueError("Binomial kernels count out of trials, and mix only with PointMass.")


def check_ties(kernels: Kernels, rate_priors: list[priors.Gamma]) -> None:
    """Check the priors that tie components together, once the defaults are in."""
    if len(rate_priors) > 1:
        raise ValueError(
            "Kernels with a HierarchicalPrecision (the default for sigma) share one rate, but "
            f"these have different priors on it: {rate_priors}. Give them the same one."
        )
    common: dict[int, tuple[str, priors.Prior]] = {}
    for kernel in kernels:
        for column, name in enumerate(kernel.domains):
            if name in kernel.shared and name in kernel.learned:
                claim = (name, kernel.learned[name])
                if common.setdefault(column, claim) != claim:
                    raise ValueError(
                        f"Kernels that share a parameter must give it one prior, but {name} has "
                        f"{claim[1]!r} where {common[column][0]} has {common[column][1]!r}."
                    )


def check_arguments(kernels: Kernels, given: dict[str, Any]) -> None:
    """Refuse trials, exposures or errors that these kernels have no use for."""
    takers = {"trials": "Binomial", "exposure": "Poisson", "se": "Normal"}
    for name, taker in takers.items():
        # A point mass is the same at any exposure, but an error would blur it.
        users = [k for k in kernels if name == "se" or not isinstance(k, PointMass)]
        others = [kernel for kernel in users if kernel.takes != name]
        if given.get(name) is not None and (others or not users):
            raise ValueError(
                f"{name}= goes with {taker} kernels only, not with "
                f"{type((others or kernels)[0]).__name__}. Leave it out."
            )


def too_few_trials(rows: Rows, k: int, n_learned: int) -> list[str]:
    needed = k - 1 + n_learned
    most = rows.sum_by_unit(rows.extras["size"]).max()
    if most >= needed:
        return []
    return [
        f"The model is not identified: {k} binomial components need at least {needed} trials in "
        f"some row, and the most here is {most:g}. The priors decide the components. Use fewer."
    ]


def recurring_values(rows: Rows, is_mass: np.ndarray) -> list[str]:
    """Point out values that recur among otherwise continuous data."""
    if is_mass.all() or (not rows.extras and rows.count.max() == 1):
        return []
    tallied = resolution.tally(rows.take(~is_mass))
    if not len(at := np.flatnonzero(recurring(tallied))):
        return []
    at = at[np.argsort(-tallied.count[at])[:3]]
    listed = ", ".join(f"{tallied.y[i]:g} ({tallied.count[i]:.0f} times)" for i in at)
    return [
        f"These values recur far more than their neighbours: {listed}. A PointMass, Intervals for "
        "a limit of detection, or a resolution= for each row would describe them better."
    ]
