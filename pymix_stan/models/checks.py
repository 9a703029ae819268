"""Refuse models that make no sense, and data that a model cannot take, before any sampling."""

import numpy as np

from pymix_stan import priors
from pymix_stan.kernels import Components, PointMass
from pymix_stan.observations import Observations, outside
from pymix_stan.rows import UNKNOWN
from pymix_stan.weights import RandomK, WeightPrior


def check_model(components: Components, weights: WeightPrior) -> None:
    kernels = components.kernels
    if len(kernels) > 1 and (weights.clusters_unknown or weights.size != len(kernels)):
        raise ValueError(
            f"A list of {len(kernels)} kernels needs weights with exactly that many components, "
            f"not {weights!r}. Leave the weights out, or give one kernel for all components."
        )
    if len(kernels) == 1 and not kernels[0].has_unknowns and weights.size != 1:
        raise ValueError(
            f"{kernels[0]!r} has nothing to learn, so its components would all be the same. "
            "Put it in a list with other kernels."
        )
    families = [kernel for kernel in kernels if not isinstance(kernel, PointMass)]
    if len({kernel.discrete for kernel in families}) > 1:
        names = " and ".join(dict.fromkeys(type(kernel).__name__ for kernel in families))
        raise ValueError(
            f"{names} cannot share a mixture: a density and a probability are not comparable. "
            "Use kernels of one sort, with PointMass for values that recur."
        )
    if components.discrete and families and any(x != round(x) for x in components.atoms):
        raise ValueError("A PointMass beside kernels for counts must sit on a whole number.")
    if len({kernel.takes == "trials" for kernel in families}) > 1:
        raise ValueError("Binomial kernels count out of trials, and mix only with PointMass.")


def check_priors(components: Components) -> None:
    """Check the priors that tie components together, once the defaults are in."""
    if len(components.rate_priors) > 1:
        raise ValueError(
            "Kernels with a HierarchicalPrecision (the default for sigma) share one rate, but "
            f"these have different priors on it: {components.rate_priors}. Give them the same one."
        )
    common: dict[int, tuple[str, priors.Prior]] = {}
    for kernel in components.kernels:
        for column, name in enumerate(kernel.domains):
            if name in kernel.shared and name in kernel.learned:
                claim = (name, kernel.learned[name])
                if common.setdefault(column, claim) != claim:
                    raise ValueError(
                        f"Kernels that share a parameter must give it one prior, but {name} has "
                        f"{claim[1]!r} where {common[column][0]} has {common[column][1]!r}."
                    )


def check_rows(components: Components, weights: WeightPrior, observed: Observations) -> None:
    """Check that the model could have given every row."""
    rows = observed.rows
    if components.needs_trials and "size" not in rows.extras:
        raise ValueError("Binomial kernels need the number of trials: fit(y, trials=...).")
    counted = rows.count > 0
    fault = f"lies outside truncate={observed.truncate}"
    observed.refuse(outside(rows, observed.truncate) & counted, fault, "Widen the range.")

    possible = np.array([components.reaches(kernel, rows) for kernel in components.kernels])
    needs = "; ".join(
        dict.fromkeys(f"{type(k).__name__} needs {k.needs}" for k in components.kernels)
    )
    remedy = f"{needs}. Correct those rows, or choose or add a kernel that can give them."
    observed.refuse(~possible.any(axis=0) & counted, "has values that no kernel can give", remedy)
    if (label := rows.unit_label) is not None:
        if isinstance(weights, RandomK):
            raise ValueError("RandomK does not take labels=. Use DirichletProcess or Dirichlet.")
        label = label[rows.units]
        if weights.size is not None:
            fault = f"has labels beyond the {weights.size} components"
            observed.refuse(label >= weights.size, fault, "labels count from 0.")
        elif label.max() >= len(np.unique(label[label != UNKNOWN])):
            raise ValueError("labels must count from 0 without gaps when the clusters are unknown.")
        if len(possible) > 1:
            possible &= (label == UNKNOWN) | (label == np.arange(len(possible))[:, None])
            fault = "has values that the kernel named in labels cannot give"
            observed.refuse(~possible.any(axis=0) & counted, fault, "Correct those labels.")
    if rows.subject is not None:
        unexplained = (rows.sum_by_unit(~possible) > 0).all(axis=0)[rows.subject]
        fault = "has a subject whose rows no one kernel can give"
        observed.refuse(unexplained, fault, "All the rows of a subject share one component.")


def check_enough(components: Components, weights: WeightPrior, observed: Observations) -> None:
    """Check that there is something to learn from."""
    distinct = observed.distinct
    if distinct.count.sum() < 2:
        raise ValueError("data has only one row, and a mixture needs at least two. Pass more rows.")
    varies = np.ptp(distinct.points) > 0 or np.ptp(distinct.extras.get("size", 0)) > 0
    if not varies and len(distinct.without("label", "subject", "se").distinct()) == 1:
        raise ValueError(
            f"data has all values equal ({distinct.points[0]:g}), so there is nothing to tell "
            "components apart by. Check that this is the column you meant."
        )
    k = weights.size or 0
    if not weights.clusters_unknown and k > observed.n_units:
        units = "rows" if distinct.subject is None else "subjects"
        raise ValueError(
            f"The model has {k} components but data has only {observed.n_units} {units}. "
            "Use fewer components, or DirichletProcess()."
        )
