"""Integration over a prior on the concentration."""

import math

import numpy as np
import scipy

from pymix_stan.priors import Prior

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_LOGITS = np.array([-20, -14, -9, -5, -2, 0, 2, 5, 9, 14, 20])


def concentration_nodes(
    concentration: float | Prior, n: int, size: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Values of alpha and their masses, fine enough for the clusters of `n` rows.

    The rule is Gauss-Legendre in log alpha, on panels that resolve both the prior and the
    probability of any one number of clusters. That number is at most `size`.
    """
    if not isinstance(concentration, Prior):
        return np.array([concentration]), np.ones(1)
    # A density can be infinite at a finite upper end, which takes narrower panels.
    logits = _LOGITS if concentration.support[1] == math.inf else np.arange(-20, 21)
    # Outside these limits the rows are all together or all apart, whatever alpha is.
    quantiles = np.clip(concentration.quantile(scipy.special.expit(logits)), 1e-12, 1e10 * n * n)
    edges = [math.log(quantiles[0])]
    for stop in np.log(quantiles[1:]):
        while edges[-1] < stop:
            edges.append(min(stop, edges[-1] + _panel_width(math.exp(edges[-1]), n, size)))
    alpha = np.exp(np.array(edges[:-1])[:, None] + np.outer(np.diff(edges), (_POINTS + 1) / 2))
    below = concentration.cdf(np.exp(edges))
    with np.errstate(invalid="ignore"):  # a panel too thin to hold a point has no mass either
        log_share = concentration.log_density(alpha) + np.log(alpha * _WEIGHTS)
        mass = np.nan_to_num(scipy.special.softmax(log_share, axis=1)) * np.diff(below)[:, None]
    return (
        np.concatenate([quantiles[:1], alpha.ravel(), quantiles[-1:]]),
        np.concatenate([below[:1], mass.ravel(), 1 - below[-1:]]),
    )


def _panel_width(alpha: float, n: int, size: int | None) -> float:
    # The information about log alpha in the number of clusters is about that number's variance.
    variance = min(alpha * math.log1p(n / alpha), n * n / (2 * alpha))
    if size is not None:
        variance = min(size * variance, size / 4)
    return 2 / math.sqrt(1 + variance)
