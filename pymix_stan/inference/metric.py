"""Inverse metrics for NUTS, from the curvature at a mode or from earlier draws."""

from dataclasses import dataclass

import numpy as np

_WIDEST_REGULAR = 1.5


@dataclass(frozen=True, eq=False)
class Peak:
    """The Laplace approximation at a mode, on the unconstrained scale."""

    position: np.ndarray
    root: np.ndarray
    log_mass: float
    is_regular: bool

    @classmethod
    def of(cls, position: np.ndarray, log_density: float, hessian: np.ndarray) -> Peak:
        scale = 1 / np.sqrt(np.maximum(np.abs(np.diag(hessian)), 1e-2))
        curvature, directions = np.linalg.eigh(-hessian * scale * scale[:, None])
        safe = np.maximum(np.abs(curvature), 1e-8)
        root = scale[:, None] * directions / np.sqrt(safe)
        log_mass = log_density + np.log(scale).sum() - 0.5 * np.log(safe).sum()
        # A direction that the data leave wide open is seldom shaped like a normal.
        is_regular = curvature.min() > 1e-8 and np.linalg.norm(root, axis=1).max() < _WIDEST_REGULAR
        return cls(position, root, float(log_mass), bool(is_regular))

    @property
    def covariance(self) -> np.ndarray:
        covariance = self.root @ self.root.T
        return (covariance + covariance.T) / 2

    def scatter(self, rng: np.random.Generator) -> np.ndarray:
        """A point drawn more widely than the posterior, so that R-hat can tell."""
        return self.position + 1.5 * self.root @ rng.normal(size=len(self.position))


def learn(path: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """The covariance of one chain's draws, with only the correlations that stand out of noise."""
    n, d = path.shape
    sd = path.std(axis=0)
    # The sd of a chain that never moved is rounding error, and need not be 0.
    if n < 20 or not np.ptp(path, axis=0).all():
        return previous / (1 if n < 20 else 4)
    correlation = np.atleast_2d(np.corrcoef(path.T))
    # Each draw is worth less than one where it resembles the last.
    centred = (path - path.mean(axis=0)) / sd
    memory = np.clip(np.mean(centred[1:] * centred[:-1], axis=0), 0, 0.99)
    overlap = np.outer(memory, memory)
    noise = np.sqrt((1 + overlap) / (1 - overlap) / n)
    linked = (np.abs(correlation - np.eye(d)) > np.minimum(4 * noise, 0.9)).any(axis=1)
    share = 1 - min(0.5, 0.02 * linked.sum() / n) if 3 * linked.sum() < n else 0.5
    correlation = np.where(np.outer(linked, linked), share * correlation, 0)
    np.fill_diagonal(correlation, 1)
    covariance = correlation * sd * sd[:, None]
    return (covariance + covariance.T) / 2
