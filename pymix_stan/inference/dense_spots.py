"""Find a narrow cluster inside a broad one, which no split of the broad one leads EM to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

_FEWEST = 5
_CENTRES = 8


@dataclass(frozen=True, eq=False)
class DenseSpots:
    """A scan statistic over balls, for `points` (unit, dimension) that stand for `count` units."""

    points: np.ndarray
    count: np.ndarray

    @cached_property
    def _log_density(self) -> np.ndarray:
        """The nearest-neighbour estimate at each point, up to a constant."""
        radius, nearest = scipy.spatial.KDTree(self.points).query(self.points, _FEWEST)
        radius = np.where(radius[:, -1] > 0, radius[:, -1], np.inf)
        return np.log(self.count[nearest].sum(axis=1)) - self.points.shape[1] * np.log(radius)

    def densest(self, fitted: np.ndarray, room: np.ndarray) -> np.ndarray:
        """Mark the ball that most outweighs its surroundings, if that is beyond chance.

        `fitted` is the model's log density at each point, and `room` the most units that a ball
        around it may hold.
        """
        n, d = self.points.shape
        if n < 4 * _FEWEST:
            return np.zeros(n, bool)
        # Compression turns a narrow cluster into one or two heavy points.
        keys = fitted - self._log_density, -self.count
        centres = np.concatenate([np.argsort(key)[:_CENTRES] for key in keys])
        distance = scipy.spatial.distance.cdist(self.points[centres], self.points)
        order = np.argsort(distance)
        radius, mass = np.sort(distance), self.count[order].cumsum(axis=1)
        radius = (radius[:, :-1] + radius[:, 1:]) / 2 + 1e-300
        # The model's mass in each ball, shell by shell. By volume, a broad peak would stand out.
        shells = np.diff((radius / radius[:, -1:]) ** d, prepend=0)
        expected = np.cumsum(shells * np.exp(fitted - fitted.max())[order[:, :-1]], axis=1) + 1e-300
        inner = np.arange(n // 4)
        outer = 2 * inner + _FEWEST
        # The likelihood ratio for the inner ball's share of the outer's units, against that.
        due = np.clip(expected[:, inner] / expected[:, outer], 1e-300, 1 - 1e-9)
        held = mass[:, inner] / mass[:, outer]
        gain = scipy.special.rel_entr(held, due) + scipy.special.rel_entr(1 - held, 1 - due)
        fits = (mass[:, inner] >= _FEWEST) & (mass[:, inner] <= room[centres, None])
        gain *= mass[:, outer] * (held > due) * fits
        best = np.unravel_index(gain.argmax(), gain.shape)
        return (distance[best[0]] <= radius[best]) & (gain[best] > 2 * np.log(self.count.sum()))
