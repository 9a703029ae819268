"""Start probit sticks where the memberships put them.

Albert and Chib's step leaves a flat start very slowly if a covariate has a far value.
"""

import numpy as np
import scipy

_NEWTON_STEPS = 40


def likeliest_sticks(z: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Each stick's posterior mode under a standard normal prior, shaped (state, stick, term).

    `z` is (unit, term), and `taken` holds the counts by (state, component, unit).
    """
    later = np.cumsum(taken[:, ::-1], axis=1)[:, ::-1] - taken
    gamma = np.zeros((*taken.shape[:2], z.shape[1]))
    for _ in range(_NEWTON_STEPS):
        score = gamma @ z.T
        up, down = _mills(score), _mills(-score)
        slope = (taken * up - later * down) @ z - gamma
        bend = taken * np.clip(up * (up + score), 0, 1) + later * np.clip(
            down * (down - score), 0, 1
        )
        information = (z.T * bend[:, :, None]) @ z + np.eye(z.shape[1])
        step = np.linalg.solve(information, slope[..., None])[..., 0]
        gamma += step
        if np.abs(step @ z.T).max() < 1e-3:
            break
    gamma[:, -1] = 0  # the last stick takes all that is left
    return gamma


def _mills(x: np.ndarray) -> np.ndarray:
    """The normal density over its distribution function."""
    return np.sqrt(2 / np.pi) / scipy.special.erfcx(-x / np.sqrt(2))
