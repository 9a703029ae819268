"""First guesses at which components the groups share."""

import numpy as np
import scipy


def alike(taken: np.ndarray, price: float) -> np.ndarray:
    """Cluster groups by their shares of the components; each further cluster costs `price`."""

    def log_evidence(n: np.ndarray) -> np.ndarray:
        spread = scipy.special.gammaln(n + 0.5) - scipy.special.gammaln(0.5)
        mass = n.shape[-1] / 2
        total = scipy.special.gammaln(mass) - scipy.special.gammaln(mass + n.sum(axis=-1))
        return spread.sum(axis=-1) + total - price * np.sum(n > 1, axis=-1)

    chosen, blocks = np.full(len(taken), -1), np.zeros((1, taken.shape[1]))
    for j in np.argsort(-taken.sum(axis=1), kind="stable"):
        members = np.maximum(np.bincount(chosen[chosen >= 0], minlength=len(blocks)), 1)
        chosen[j] = np.argmax(
            log_evidence(blocks + taken[j]) - log_evidence(blocks) + np.log(members)
        )
        if chosen[j] == len(blocks) - 1:
            blocks = np.pad(blocks, ((0, 1), (0, 0)))
        blocks[chosen[j]] += taken[j]
    return chosen


def common_and_own(taken: np.ndarray) -> np.ndarray:
    """Rows by (part, component): a component is common as far as every group could have it."""
    sizes = taken.sum(axis=1, keepdims=True)
    doubt = 1.5 * np.sqrt(taken + 0.5)
    most = np.min((taken + doubt) / np.maximum(sizes, 1e-9), axis=0)
    weight = np.minimum(most, taken.sum(axis=0) / sizes.sum())
    weight *= weight * sizes.max() > 4
    own = np.where(taken - weight * sizes > doubt * (weight > 0), taken - weight * sizes, 0)
    return np.vstack([(taken - own).sum(axis=0), own])
