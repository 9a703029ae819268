"""The scale on which the terms of a formula get their default priors."""

import numpy as np

_FENCE = 6
"""Median absolute deviations: four sds of a normal covariate."""


def whitening(matrix: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix T that makes the columns of ``matrix @ T`` orthogonal with mean square 1.

    Far values are drawn in first, so that a few rows cannot shrink a coefficient's prior. Also
    returns the coefficients that come nearest to a flat line at 1.
    """
    share = count / count.sum()
    drawn_in = np.column_stack([_winsorised(column, share) for column in matrix.T])
    triangle = np.linalg.qr(drawn_in * np.sqrt(share)[:, None], mode="r")
    root = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
    return root, root @ (share @ drawn_in @ root)


def _winsorised(column: np.ndarray, share: np.ndarray) -> np.ndarray:
    middle = _median(column, share)
    distance = np.abs(column - middle)
    # Only rows away from the median count, or an indicator would have no spread.
    if not (away := (distance > 0) & (share > 0)).any():
        return column
    fence = _FENCE * _median(distance[away], share[away])
    # A slight rise beyond the fence keeps apart terms that differ only there.
    beyond = fence * (1 + 0.01 * np.log(np.maximum(distance / fence, 1)))
    return np.where(distance > fence, middle + np.sign(column - middle) * beyond, column)


def _median(values: np.ndarray, share: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=share, method="inverted_cdf"))
