"""What default priors need to know about the data: where they lie and how finely."""

import math
from dataclasses import dataclass

import numpy as np

_FLOAT_NOISE = 1e-14


@dataclass(frozen=True)
class Spread:
    """The range of the data on a kernel's own scale.

    Attributes
    ----------
    least_sd : float
        The smallest standard deviation that the recording can show; 0 if no value is repeated.
    reach : float
        How far from the mean a component may be expected: the data's standard deviation, or more
        if that would leave some row over three of them away.
    """

    low: float
    high: float
    least_sd: float = 0.0
    mean: float = 0.0
    reach: float = 1.0

    @property
    def middle(self) -> float:
        return self.low + (self.high - self.low) / 2

    @property
    def width(self) -> float:
        return self.high - self.low or abs(self.high) or 1.0


def resolution(values: np.ndarray, count: np.ndarray) -> tuple[float, float]:
    """The step in which sorted values were recorded, and the largest tie; (0, 1) with no ties."""
    gaps = np.diff(values)
    apart = gaps > _FLOAT_NOISE * max(abs(values[0]), abs(values[-1]))
    if not apart.any() or (apart.all() and count.max() < 2):
        return 0.0, 1.0
    firsts = np.flatnonzero(np.concatenate([[True], apart]))
    values, count = values[firsts], np.add.reduceat(count, firsts)
    # A few rows recorded more finely than the rest do not set the step.
    common = count >= max(2, 0.02 * count.max())
    if common.sum() > 2 and count[common].sum() >= 0.8 * count.sum():
        values = values[common]
    # Two or three distinct values are more likely groups than neighbouring steps.
    return min(np.diff(values).min(), (values[-1] - values[0]) / 4), count.max()


def least_sd(step: float, largest_tie: float) -> float:
    """The narrowest normal that gains about one log unit by sitting on the largest tie.

    On a grid of this step, a normal density sums to 1 + 2 exp(-2 pi^2 sd^2 / step^2).
    """
    return step * math.sqrt(math.log(largest_tie) / (2 * math.pi**2))
