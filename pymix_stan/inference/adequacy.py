"""Whether a model of one column describes the values as they were recorded."""

from dataclasses import replace

import numpy as np

from pymix_stan.kernels import ScalarComponents
from pymix_stan.kernels.scalar.spread import share_bounds
from pymix_stan.posterior import predict
from pymix_stan.posterior.problem import Posterior

_DRAWS = 100
_PROBES = 200
_CHANCE = 0.001
_LEAST_GAP = 0.01
_HEAPS = 10


def lack_of_fit(posterior: Posterior) -> list[str]:
    """Say so if the fit leaves the Dvoretzky-Kiefer-Wolfowitz band around the data."""
    components, rows = posterior.problem.components, posterior.problem.rows
    if not isinstance(components, ScalarComponents) or len(rows) < 2:
        return []
    if any(map(np.ptp, rows.without("upper", "label", "resolution").extras.values())):
        return []
    # A rounded value may lie anywhere in its cell.
    half = rows.extras.get("resolution", 0) / 2
    cells = rows.within(rows.y - half, rows.extras.get("upper", rows.y) + half)
    rows = rows.without("resolution").distinct()
    # Halfway between recorded values, rounding leaves the distribution function as it is.
    even, tied = np.linspace(1, len(rows) - 1, _PROBES // 4), np.argsort(-rows.count)[:_HEAPS]
    after = np.unique(np.concatenate([even, tied, tied + 1]).astype(int).clip(1, len(rows) - 1))
    x = np.unique((rows.points[after - 1] + rows.points[after]) / 2)
    probes = rows.without("upper", "label", "subject", "resolution").like_first(x)
    coarse = replace(posterior, draws=posterior.draws.thinned(_DRAWS))
    fitted = predict.cdf(coarse, replace(probes, y=x), 0.5)[:, 0]
    gap = fitted - np.clip(fitted, *share_bounds(cells, x))
    worst = np.abs(gap).argmax()
    # No model is exact: with very many rows a gap must also be large enough to matter.
    if abs(gap[worst]) < max(np.sqrt(np.log(2 / _CHANCE) / (2 * rows.count.sum())), _LEAST_GAP):
        return []
    return [
        f"The model does not describe the data well: it puts {fitted[worst]:.1%} of the values "
        f"below {x[worst]:.4g}, where the data have {fitted[worst] - gap[worst]:.1%}. See "
        "plot('predictive'), and try more components, another kernel or wider priors."
    ]
