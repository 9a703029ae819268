"""Solve for the process that gives the number of clusters a stated mean and spread."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from pymix_stan.priors import Gamma, positive, real, whole
from pymix_stan.weights.occupancy import dirichlet_process_moments
from pymix_stan.weights.quadrature import concentration_nodes


def checked_target(clusters: float, n: int) -> tuple[float, int]:
    """Refuse a mean number of clusters that no process has."""
    clusters, n = real(clusters, "clusters"), whole(n, "n")
    if not 1 < clusters < n:
        raise ValueError(f"clusters must be above 1 and below n = {n}, not {clusters:g}.")
    return clusters, n


def concentration(clusters: float, n: int, discount: float) -> float:
    """The alpha at which a Pitman-Yor process has this mean."""

    def excess(log_shifted: float) -> float:
        return 1 + _opening(n, discount, math.exp(log_shifted)).sum() - clusters

    # At the lower limit row 2 bounds every row's chance of a new cluster; at the upper, row n does.
    share = (clusters - 1) / (n - 1)
    odds = math.log(share / (1 - share))
    limits = odds + math.log(1 - discount) - 1, odds + math.log(n) + 1
    return math.exp(scipy.optimize.brentq(excess, *limits)) - discount


def discount(clusters: float, n: int, sd: float) -> float:
    """The discount at which a Pitman-Yor process with this mean has this standard deviation."""

    def spread(discount: float) -> float:
        alpha = concentration(clusters, n, discount)
        opening = _opening(n, discount, alpha + discount)
        # var[i + 1] = var[i] (1 + 2 discount / (alpha + i)) + opening[i] (1 - opening[i])
        growth = np.cumprod(1 + 2 * discount / (alpha + np.arange(1, n)))
        return math.sqrt(growth[-1] * np.sum(opening * (1 - opening) / growth))

    return _match_spread(spread, sd, 0.0, 0.99)


def gamma_prior(clusters: float, n: int, sd: float) -> Gamma:
    """The gamma prior on alpha under which a Dirichlet process has this mean and deviation."""
    fixed = math.log(concentration(clusters, n, 0.0))

    def prior(log_shape: float, log_mean: float) -> Gamma:
        return Gamma(math.exp(log_shape), math.exp(log_shape - log_mean))

    def moments(gamma: Gamma) -> tuple[float, float]:
        alpha, mass = concentration_nodes(gamma, n, size=1)  # moments need no fine panels
        mean, variance = dirichlet_process_moments(n, alpha)
        return mass @ mean, math.sqrt(mass @ (variance + (mean - mass @ mean) ** 2))

    def centred(log_shape: float) -> Gamma:
        def excess(log_mean: float) -> float:
            return moments(prior(log_shape, log_mean))[0] - clusters

        return prior(log_shape, scipy.optimize.brentq(excess, fixed - 1, fixed + 500, xtol=1e-9))

    return centred(_match_spread(lambda x: moments(centred(x))[1], sd, 14.0, math.log(0.05)))


def _opening(n: int, discount: float, shifted: float) -> np.ndarray:
    """The chance that each of rows 2..n opens a cluster; `shifted` is alpha + discount."""
    before = shifted + np.arange(n - 1)
    return np.cumprod(before / (before + 1 - discount))


def _match_spread(spread: Callable[[float], float], sd: float, tight: float, wide: float) -> float:
    sd = positive(sd, "sd")
    least, most = spread(tight), spread(wide)
    if not least <= sd <= most:
        raise ValueError(
            f"With this mean and n, sd must be between {least:.4g} and {most:.4g}, not {sd:g}."
        )
    return scipy.optimize.brentq(lambda x: spread(x) - sd, tight, wide, xtol=1e-9)
