"""Batches of multivariate normal distributions, shaped (draw, component, ...).

`cov` has two trailing axes, or one when it is diagonal.
"""

import math
import weakref

import numpy as np

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

# Rows are scored a chunk at a time under the same draws, whose factors would cost more than the
# scoring. An entry lives as long as its array.
_factors: dict[int, dict[bytes, tuple[np.ndarray, np.ndarray]]] = {}
_MOST_PATTERNS_KEPT = 8


def is_diagonal(mu: np.ndarray, cov: np.ndarray) -> bool:
    return cov.ndim == mu.ndim


def as_matrices(mu: np.ndarray, cov: np.ndarray) -> np.ndarray:
    return cov[..., None] * np.eye(mu.shape[-1]) if is_diagonal(mu, cov) else cov


def variances(mu: np.ndarray, cov: np.ndarray) -> np.ndarray:
    return cov if is_diagonal(mu, cov) else np.diagonal(cov, axis1=-2, axis2=-1)


def cholesky(cov: np.ndarray) -> np.ndarray:
    """Lower factors. A prior draw can be singular to rounding error, which the ridge absorbs."""
    return np.linalg.cholesky(cov * (1 + 1e-12 * np.eye(cov.shape[-1])))


def _whiteners(cov: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverse Cholesky factors of the columns `held`, and the log density at each mean."""
    if id(cov) not in _factors:
        _factors[id(cov)] = {}
        weakref.finalize(cov, _factors.pop, id(cov), None)
    known = _factors[id(cov)]
    if (found := known.get(held.tobytes())) is None:
        root = cholesky(cov[..., held, :][..., held])
        peak = -np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        found = np.linalg.inv(root), peak - held.sum() * _HALF_LOG_TWO_PI
        if len(known) < _MOST_PATTERNS_KEPT:
            known[held.tobytes()] = found
    return found


def log_density(mu: np.ndarray, cov: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Shaped (draw, component, row), with the NaN cells of `y` summed out."""
    seen = ~np.isnan(y)
    if is_diagonal(mu, cov):
        # Measured from one of the rows, so that a far origin costs no digits.
        origin = np.nan_to_num(y[0], nan=0.0) + ~seen[0] * np.median(mu, axis=(0, 1))
        x, centre = np.where(seen, y - origin, 0).T, mu - origin
        constant = -0.5 * (np.log(cov) + centre**2 / cov) - _HALF_LOG_TWO_PI
        return _times(constant, seen.T) + _times(centre / cov, x) - 0.5 * _times(1 / cov, x * x)
    if seen.all():
        return _complete(mu, *_whiteners(cov, seen[0]), y)
    result = np.zeros((*mu.shape[:2], len(y)))
    patterns, which = np.unique(seen, axis=0, return_inverse=True)
    for p, held in enumerate(patterns):
        if held.any():
            at = which == p
            result[..., at] = _complete(mu[..., held], *_whiteners(cov, held), y[at][:, held])
    return result


def _times(batch: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """One matrix product for the whole batch."""
    flat = batch.reshape(-1, batch.shape[-1]) @ matrix
    return flat.reshape(*batch.shape[:-1], matrix.shape[1])


def _complete(mu: np.ndarray, whitener: np.ndarray, peak: np.ndarray, y: np.ndarray) -> np.ndarray:
    x = np.ascontiguousarray((y - y[0]).T)
    shift = np.einsum("skij,skj->ski", whitener, mu - y[0])
    total = np.zeros((*peak.shape, len(y)))
    for i in range(len(x)):
        residual = _times(whitener[:, :, i, : i + 1], x[: i + 1])
        residual -= shift[:, :, i, None]
        residual *= residual
        total += residual
    total *= -0.5
    total += peak[..., None]
    return total


def slopes(mu: np.ndarray, cov: np.ndarray, target: int, given: np.ndarray) -> np.ndarray:
    """Each component's slopes of column `target` on the columns `given`."""
    if is_diagonal(mu, cov) or not len(given):
        return np.zeros((*mu.shape[:2], len(given)))
    root = cholesky(cov[..., [*given, target], :][..., [*given, target]])
    return np.linalg.solve(root[..., :-1, :-1].swapaxes(-1, -2), root[..., -1, :-1, None])[..., 0]
