"""How the groups of a fit differ."""

from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import places
from pymix_stan.data.rows import Rows
from pymix_stan.posterior import predict
from pymix_stan.posterior.problem import Posterior


def names(posterior: Posterior, result: str) -> pd.Index:
    if (found := posterior.problem.observed.codings.get("groups")) is None:
        raise ValueError(f"{result} is for a fit to groups, such as one with HierarchicalDP().")
    return found


def difference(
    posterior: Posterior, rows: Rows, first: Any, second: Any, prob: float, cdf: bool
) -> np.ndarray:
    """The mean and limits of the first group's density, or cdf, less the second's."""
    pair = places.numbers_of([first, second], names(posterior, "difference()"))
    if cdf and (rows.y.ndim > 1 or "upper" in rows.extras):
        raise ValueError("cdf=True is for points in one column.")

    def evaluate(_: Posterior, chunk: Rows) -> np.ndarray:
        both = [places.in_group(chunk, j) for j in pair]
        return np.subtract(*(np.exp(predict.log_density_draws(posterior, each)) for each in both))

    rows = rows.within(-np.inf, rows.y) if cdf else rows
    return predict.summarise(posterior, rows, prob, evaluate)


def similarity(posterior: Posterior) -> pd.DataFrame:
    """The probability that each two groups have the same distribution."""
    if (chosen := posterior.draws.common.get("distribution")) is None:
        raise ValueError(
            "Only under NestedDP can two groups have exactly the same distribution. Use "
            "difference() or weights() to compare groups."
        )
    index = names(posterior, "group_similarity()")
    shared = [np.mean(chosen[:, :-1] == chosen[:, [j]], axis=0) for j in range(len(index))]
    return pd.DataFrame(shared, index, index)
