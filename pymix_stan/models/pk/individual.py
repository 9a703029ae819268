"""Quick fits of each subject's curve. They scale the priors, and start and guide the chains."""

from dataclasses import dataclass

import numpy as np
import scipy

from pymix_stan.models.pk.study import Study, error_sd, on_error_scale, variance_terms

_SLOPE_STEP = 1e-5
_ALONE_STEPS = 8
_EM_STEPS = 12
_LONGEST_STEP = 0.5


@dataclass(frozen=True, eq=False)
class Tangent:
    """The samples' log-likelihood near `theta`, as that of a linear model.

    A sample adds (`residual` - `slopes` . step)^2 / `variance` to minus twice the log-likelihood.
    """

    level: np.ndarray
    slopes: np.ndarray
    residual: np.ndarray
    variance: np.ndarray

    @classmethod
    def at(cls, study: Study, error: str, theta: np.ndarray, sigma: np.ndarray) -> Tangent:
        n_parameters = theta.shape[1]
        nudges = _SLOPE_STEP * np.eye(n_parameters + 1, n_parameters, -1)
        levels = study.schedule.concentration(theta + nudges[:, None])
        predicted = on_error_scale(error, levels)
        slopes = (predicted[1:] - predicted[0]) / _SLOPE_STEP
        residual = on_error_scale(error, study.y) - predicted[0]
        sd = np.broadcast_to(error_sd(error, levels[0], sigma), residual.shape)
        if (below := study.censored).any():
            # Match the slope and curvature of log Phi(z), which is flat far below the limit.
            z = np.clip(residual[below] / sd[below], -30, 30)
            hazard = np.exp(-0.5 * z**2 - scipy.special.log_ndtr(z)) / np.sqrt(2 * np.pi)
            root = np.sqrt(hazard * (hazard + z))
            slopes[:, below] *= root
            residual[below] = -sd[below] * hazard / root
        return cls(levels[0], slopes, residual, sd**2)

    def sums(self, study: Study, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's weighted J'J and J' residual, with J its samples' slopes."""
        weighted = self.slopes * weight
        squares = study.by_subject(weighted[:, None] * self.slopes)
        return squares.transpose(2, 0, 1), study.by_subject(weighted * self.residual).T


@dataclass(frozen=True, eq=False)
class Estimates:
    """Each subject's parameters, their typical posterior covariance, and the error's scale."""

    theta: np.ndarray
    blur: np.ndarray
    sigma: np.ndarray


def pooled(study: Study, flip_flop: bool) -> np.ndarray:
    """The one curve, on a grid of rates, that best fits the square roots of all the samples."""
    # A sample taken straight after a bolus says nothing of the time scale.
    since = study.schedule.since_dose
    slow = np.linspace(-6, 2, 25) - np.log(np.median(since[since > 1e-6 * since.max()]))
    grid, preference = np.column_stack([np.zeros(len(slow)), slow]), np.ones(len(slow))
    if study.schedule.route == "oral":
        gap = np.repeat([0.5, 1.25, 2, 3, 4.5], len(slow))
        rates = np.tile(slow, 5) + np.outer([0, 1], gap)
        grid = np.column_stack([0 * gap, *(rates[::-1] if flip_flop else rates)])
        # Where the samples say little of the faster rate, take an ordinary one.
        preference = 1 + 0.01 * (gap - 2) ** 2
    y = np.sqrt(np.maximum(study.y, 0) / (1 + study.censored))
    everyone = np.ones((len(study.subjects), 1))
    curves = np.array([np.sqrt(study.schedule.concentration(row * everyone)) for row in grid])
    height = (curves @ y + 1e-150) / (np.square(curves).sum(axis=1) + 1e-150)
    grid[:, 0] = -2 * np.log(height)
    return grid[np.argmin(np.square(y - height[:, None] * curves).sum(axis=1) * preference)]


def estimate(study: Study, error: str, flip_flop: bool, usual_sigma: np.ndarray) -> Estimates:
    """Fit each subject under a wide prior, then run EM for one normal population."""
    mean = pooled(study, flip_flop)
    n_subjects, identity = len(study.subjects), np.eye(len(mean))
    theta, cov, sigma = np.tile(mean, (n_subjects, 1)), identity, usual_sigma
    for step in range(_ALONE_STEPS + _EM_STEPS):
        tangent = Tangent.at(study, error, theta, sigma)
        squares, gradient = tangent.sums(study, 1 / tangent.variance)
        precision = np.linalg.inv(cov)
        blur = np.linalg.inv(squares + precision)
        move = np.einsum("nij,nj->ni", blur, gradient + (mean - theta) @ precision)
        move /= np.maximum(np.abs(move).max(axis=1, keepdims=True) / _LONGEST_STEP, 1.25)
        theta = theta + move
        if study.schedule.route == "oral" and step < _ALONE_STEPS:
            theta = _unflipped(theta, flip_flop)
        if step >= _ALONE_STEPS:
            # An imagined subject, and a fraction of a sample, keep the variances above 0.
            mean = theta.mean(axis=0)
            scatter = (theta - mean).T @ (theta - mean) + blur.sum(axis=0) + 0.05 * identity
            cov = scatter / (n_subjects + 1)
            subject, slopes = study.schedule.subject, tangent.slopes
            doubt = np.einsum("im,mij,jm->m", slopes, blur[subject], slopes)
            misfit = (tangent.residual**2 + doubt) / tangent.variance
            share = variance_terms(error, tangent.level) * sigma**2 / tangent.variance[:, None]
            share = share * ~study.censored[:, None]
            total = misfit @ share + 0.1 * (usual_sigma / sigma) ** 2
            sigma = sigma * np.sqrt(total / (share.sum(axis=0) + 0.1))
    return Estimates(theta, blur.mean(axis=0), sigma)


def _unflipped(theta: np.ndarray, flip_flop: bool) -> np.ndarray:
    """The same oral curves, with absorption the faster rate, or with `flip_flop` the slower."""
    gap = theta[:, 2] - theta[:, 1]
    return theta + np.outer(gap * ((gap < 0) != flip_flop), [-1, 1, -1])


def guide(study: Study, error: str, found: Estimates) -> dict[str, object]:
    """The data with which the Stan programs approximate each subject's likelihood."""
    tangent = Tangent.at(study, error, found.theta, found.sigma)
    terms = variance_terms(error, tangent.level)
    bands = [np.ones(len(study.y), bool)]
    if error == "combined":
        # A subject's low samples answer to one sigma, and its high ones to the other.
        log_variance = np.log(tangent.variance)
        middle = study.by_subject(log_variance) / np.maximum(study.by_subject(bands[0] * 1.0), 1)
        is_low = log_variance <= middle[study.schedule.subject]
        bands = [is_low, ~is_low]
    levels, sums = [], []
    for band in bands:
        weight = band / tangent.variance
        # Scaled so that the band's variance is 1 at the estimated sigma.
        level = study.by_subject(terms.T * weight).T + 1e-9 / found.sigma**2
        levels.append(level / (level @ found.sigma**2)[:, None])
        squares, gradient = tangent.sums(study, weight)
        sums.append(np.hstack([squares.reshape(len(squares), -1), gradient]))
    return {
        "n_bands": len(bands),
        "anchor": np.hstack([found.theta, study.covariates]),
        "blur": np.pad(found.blur, (0, len(study.covariate_names))),
        "band_level": np.array(levels),
        "band_sums": np.array(sums),
    }
