"""Whether a model of one column describes the values as they were recorded."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pymix_stan import predict
from pymix_stan.kernels import ScalarComponents
from pymix_stan.kernels.scalar.spread import share_bounds
from pymix_stan.kernels.scalar.ties import Ties
from pymix_stan.posterior import Posterior, Problem
from pymix_stan.rows import Rows

_DRAWS = 100
_PROBES = 200
_PEAKED = 1.3
"""A normal's peak over its mean density within a step, when its sd is 0.4 of the step."""
_MOST_GAINED = 2.0
_MOST_COPIES = 200
_CHANCE = 0.001
_LEAST_GAP = 0.01
_HEAPS = 10


def _coarse(posterior: Posterior) -> Posterior:
    return replace(posterior, draws=posterior.draws.thinned(_DRAWS))


def spiked_step(posterior: Posterior) -> float:
    """The step in which values were recorded, if the fit has spikes on their ties; otherwise 0."""
    components, rows = posterior.problem.components, posterior.problem.rows
    if not isinstance(components, ScalarComponents) or components.is_mass(rows).all():
        return 0.0
    if "site" in rows.extras:
        # LatentSticks takes no intervals, so only the prior's floor under sigma guards its ties.
        return 0.0
    exact = rows.without("subject", "label").take(~components.is_mass(rows))
    values = Rows(exact.y, exact.count).distinct()
    ties = Ties.of(values.y, values.count)
    # A few chance ties say nothing of how the values were recorded.
    if ties.largest < 3:
        return 0.0
    # On a scale that stretches, the heaps of large values say nothing of the small ones.
    is_linear = all(kernel.axis == "linear" for kernel in components.kernels)
    step = ties.step if is_linear else ties.grid
    exact = exact.distinct()
    tied = exact.take(np.argsort(-exact.count)[:_PROBES])
    at_points, in_steps = (
        predict.log_lik(_coarse(posterior), each)
        for each in (tied, tied.within(tied.y - step / 2, tied.y + step / 2))
    )
    excess = np.nan_to_num(at_points + np.log(step / _PEAKED) - in_steps, posinf=0)
    return step if np.mean(np.maximum(excess, 0) @ tied.count) > _MOST_GAINED else 0.0


def widened(problem: Problem, step: float) -> Problem:
    """The problem with each exact value read as an interval one `step` wide."""
    rows = problem.observed.rows
    half = np.where(problem.components.is_mass(rows), 0, step / 2)
    upper = rows.extras.get("upper", rows.y) + half
    rows = Rows(rows.y - half, rows.count, {**rows.extras, "upper": upper})
    return replace(problem, observed=replace(problem.observed, rows=rows))


def spread_out(problem: Problem, step: float) -> Problem:
    """The problem with the copies of each exact value spread evenly over one `step`."""
    rows, components = problem.observed.distinct, problem.components
    low, high = np.repeat([problem.observed.truncate or (-np.inf, np.inf)], len(rows), axis=0).T
    for kernel in components.kernels:
        if not kernel.discrete:
            least, most = kernel.support(rows)
            low = np.where(rows.y >= least, np.maximum(low, least), low)
            high = np.where(rows.y <= most, np.minimum(high, most), high)
    half = np.minimum(step / 2, np.minimum(rows.y - low, high - rows.y))
    is_mass = components.is_mass(rows)
    n = np.where(is_mass, 1, np.minimum(rows.count, _MOST_COPIES)).astype(int)
    at = np.repeat(np.arange(len(rows)), n)
    copy = np.arange(len(at)) - (np.cumsum(n) - n)[at]
    count = rows.count[at] // n[at] + (copy < rows.count[at] % n[at])
    # A tie may span groups or subjects, whose copies must not each take one side of it.
    order = np.random.default_rng(0).permutation(len(at))
    at, count = at[order], count[order]
    ties = pd.Series(count).groupby([rows.y[at], is_mass[at]])
    place = ((2 * ties.cumsum() - count) / ties.transform("sum") - 1).to_numpy()
    shift = np.where(is_mass[at], 0, half[at] * place)
    extras = rows.take(at).extras
    extras |= {"upper": extras["upper"] + shift} if "upper" in extras else {}
    spread = Rows(rows.y[at] + shift, count, extras)
    return replace(problem, observed=replace(problem.observed, rows=spread))


def lack_of_fit(posterior: Posterior) -> list[str]:
    """Say so if the fit leaves the Dvoretzky-Kiefer-Wolfowitz band around the data."""
    components, rows = posterior.problem.components, posterior.problem.rows
    if not isinstance(components, ScalarComponents) or len(rows) < 2:
        return []
    if any(np.ptp(rows.extras[name]) for name in rows.extras.keys() - {"upper", "label"}):
        return []
    # Halfway between recorded values, rounding leaves the distribution function as it is.
    even, tied = np.linspace(1, len(rows) - 1, _PROBES // 4), np.argsort(-rows.count)[:_HEAPS]
    after = np.unique(np.concatenate([even, tied, tied + 1]).astype(int).clip(1, len(rows) - 1))
    x = np.unique((rows.points[after - 1] + rows.points[after]) / 2)
    probes = rows.without("upper", "label", "subject").like_first(x)
    fitted = predict.cdf(_coarse(posterior), replace(probes, y=x), 0.5)[:, 0]
    gap = fitted - np.clip(fitted, *share_bounds(rows, x))
    worst = np.abs(gap).argmax()
    # No model is exact: with very many rows a gap must also be large enough to matter.
    if abs(gap[worst]) < max(np.sqrt(np.log(2 / _CHANCE) / (2 * rows.count.sum())), _LEAST_GAP):
        return []
    return [
        f"The model does not describe the data well: it puts {fitted[worst]:.1%} of the values "
        f"below {x[worst]:.4g}, where the data have {fitted[worst] - gap[worst]:.1%}. See "
        "plot('predictive'), and try more components, another kernel or wider priors."
    ]
