"""The scales on which scalar densities are smooth."""

from collections.abc import Callable

import numpy as np
import scipy

Axis = Callable[[np.ndarray], np.ndarray]

AXES: dict[str, Axis] = {
    "linear": np.asarray,
    "log": np.log,
    "logit": lambda y: np.log(y) - np.log1p(-y),
}
INVERSE_AXES: dict[str, Axis] = {
    "linear": np.asarray,
    "log": np.exp,
    "logit": lambda x: scipy.special.expit(x),
}
