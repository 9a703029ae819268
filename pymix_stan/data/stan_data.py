"""Options, priors and rows in the form that the Stan programs read."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan import priors
from pymix_stan.data.rows import Rows, stack
from pymix_stan.priors import Prior

Data = dict[str, Any]

# The codes of the Stan files; a test holds the two to each other.
Option = IntEnum(
    "Option",
    "POINTWISE COUNTS SIZES KERNEL_LIST SHARED BOUNDS HIERARCHY INTERVALS ERRORS LABELS SUBJECTS "
    "LEARNED_ALPHA STICK_SHAPES CENTRED RANDOM_K ALPHA_BOUNDS COVARIATE_WEIGHTS GROUPS RAW_ONLY "
    "MERGED_GROUPS ROUNDED HEAVY_TAILS LOGIT_LINK FIXED_KERNELS TUNING",
)
Family = IntEnum(
    "Family",
    "NORMAL POISSON BINOMIAL STUDENT_T LOGNORMAL GAMMA WEIBULL EXPONENTIAL BETA NEGATIVE_BINOMIAL "
    "POINT_MASS UNIFORM",
)
TableKernel = IntEnum("TableKernel", "GAUSSIAN CATEGORICAL REGRESSION BIVARIATE_BETA")
Grouping = IntEnum("Grouping", "HIERARCHICAL_DP COMMON_PLUS_GROUP NESTED_DP")
Kind = IntEnum(
    "Kind",
    "NORMAL_PRIOR CAUCHY_PRIOR LOGNORMAL_PRIOR GAMMA_PRIOR INVERSE_GAMMA_PRIOR BETA_PRIOR "
    "BETA_PRIME_PRIOR UNIFORM_PRIOR PRECISION_PRIOR HIERARCHICAL_PRIOR",
)

_OPTION_OF_FIELD = {
    "count": Option.COUNTS,
    "row_size": Option.SIZES,
    "shared": Option.SHARED,
    "bounds": Option.BOUNDS,
    "alpha_bounds": Option.ALPHA_BOUNDS,
    "z": Option.COVARIATE_WEIGHTS,
    "rate_prior": Option.HIERARCHY,
    "y_upper": Option.INTERVALS,
    "se": Option.ERRORS,
    "label": Option.LABELS,
    "subject": Option.SUBJECTS,
    "stick_shapes": Option.STICK_SHAPES,
    "centred": Option.CENTRED,
    "k_prior": Option.RANDOM_K,
    "group": Option.GROUPS,
    "resolution": Option.ROUNDED,
    "coef_df": Option.HEAVY_TAILS,
    "n_fixed": Option.FIXED_KERNELS,
    "n_merged": Option.MERGED_GROUPS,
    "collapsed": Option.TUNING,
}

_ROW_FIELDS = {"size": "row_size", "upper": "y_upper", "se": "se", "x": "x"}


def with_options(data: Data, *more: int) -> Data:
    """Switch on the option of each optional field that is present."""
    options = [*(option for name, option in _OPTION_OF_FIELD.items() if name in data), *more]
    return listing(data, options)


def listing(data: Data, options: Iterable[int]) -> Data:
    """The data with just these options on."""
    codes = sorted(map(int, options))
    return data | {"n_options": len(codes), "options": codes}


def prior_row(value: Prior | float) -> list[float]:
    """Stan's [kind, a, b]."""
    if not isinstance(value, Prior):
        return [0, value, 0]
    match priors.untruncated(value):
        case priors.Normal(a, b):
            return [Kind.NORMAL_PRIOR, a, b]
        case priors.HalfNormal(b):
            return [Kind.NORMAL_PRIOR, 0, b]
        case priors.Cauchy(a, b):
            return [Kind.CAUCHY_PRIOR, a, b]
        case priors.HalfCauchy(b):
            return [Kind.CAUCHY_PRIOR, 0, b]
        case priors.LogNormal(a, b):
            return [Kind.LOGNORMAL_PRIOR, a, b]
        case priors.Gamma(a, b):
            return [Kind.GAMMA_PRIOR, a, b]
        case priors.InverseGamma(a, b):
            return [Kind.INVERSE_GAMMA_PRIOR, a, b]
        case priors.Beta(a, b):
            return [Kind.BETA_PRIOR, a, b]
        case priors.BetaPrime(a, b):
            return [Kind.BETA_PRIME_PRIOR, a, b]
        case priors.Uniform(a, b):
            return [Kind.UNIFORM_PRIOR, a, b]
        case priors.Precision() | priors.Variance() as precision:
            return [Kind.PRECISION_PRIOR, precision.shape, precision.rate]
        case priors.HierarchicalPrecision(a):
            return [Kind.HIERARCHICAL_PRIOR, a, 0]
    raise TypeError(f"Stan has no form for the prior {value!r}. Use one from `priors`.")


def bounded_prior_row(value: Prior | float) -> list[float]:
    """Stan's [kind, a, b, lower, upper]."""
    return [*map(float, prior_row(value)), *(value.support if isinstance(value, Prior) else (0, 0))]


def unconstrain(x: np.ndarray, prior: Prior) -> np.ndarray:
    """The inverse of Stan's `constrain`."""
    low, high = prior.support
    if np.isinf(low) and np.isinf(high):
        _, centre, scale = prior_row(prior)
        return (x - centre) / scale
    # A draw written with few digits can land on its limit.
    log_gaps = [
        np.log(np.maximum(gap, max(1e-12 * abs(end), 1e-100)))
        for gap, end in ((x - low, low), (high - x, high))
        if np.isfinite(end)
    ]
    return log_gaps[0] - sum(log_gaps[1:])


def row_data(rows: Rows, truncate: tuple[float, float] | None) -> Data:
    """The rows, and how they were observed."""
    unit_count = rows.unit_count
    if truncate is not None:
        # Truncation divides by the probability of the range: an interval with a negative count.
        seen = rows.within(*truncate).distinct()
        unit_count = np.concatenate([unit_count, -seen.unit_count])
        extras = {"upper": rows.y, **rows.extras}
        if "label" in extras:
            seen.extras["label"] = np.full(len(seen), -1)
        if rows.subject is not None:
            seen.extras["subject"] = seen.extras["subject"] + rows.n_units
        sign = -1 if rows.subject is None else 1
        rows = stack([Rows(rows.y, rows.count, extras), seen.with_count(sign * seen.count)])
    if "group" in rows.extras:
        rows = rows.take(np.argsort(rows.extras["group"], kind="stable"))
        if rows.subject is not None:
            rows.extras["subject"] = pd.factorize(rows.subject)[0]
    data: Data = {"N": len(rows), "y": rows.y}
    if "resolution" in rows.extras:
        data["resolution"] = rows.extras["resolution"].reshape(len(rows), -1)
    if "z" in rows.extras:
        data["z"] = rows.by_unit(rows.extras["z"])
    if (rows.count != 1).any():
        data["count"] = rows.count
    for name, field in _ROW_FIELDS.items():
        if name in rows.extras:
            data[field] = rows.extras[name]
    if rows.subject is not None:
        data |= {"subject": rows.subject + 1, "subject_count": unit_count}
    if "group" in rows.extras:
        data["group"] = rows.extras["group"] + 1
    if rows.unit_label is not None:
        data["label"] = rows.unit_label + 1
    return data
