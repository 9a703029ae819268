"""EM's M step for scalar kernels: match each component to the moments of the rows it took.

That is exact for the usual kernels, and near enough to start a chain for the rest.
"""

from collections.abc import Callable

import numpy as np

from pymix_stan.data.rows import Rows
from pymix_stan.kernels.base import Components, Parameters
from pymix_stan.kernels.scalar.kernel import ScalarKernel, limits

_FEW_ROWS = 3.0
_TAILS = (1.0, 2.0, 4.0, 12.0)
"""The degrees of freedom that a Student-t chooses among."""


class MomentMatcher:
    """`blocks` holds each kernel that learns, its components, and the rows that it could give."""

    def __init__(
        self,
        components: Components,
        blank: Callable[[tuple[int, ...]], Parameters],
        blocks: list[tuple[ScalarKernel, slice, np.ndarray]],
        rows: Rows,
    ) -> None:
        self.components, self.blank = components, blank
        beside = Rows(_towards_neighbour(rows), rows.count, rows.without("upper").extras)
        self.blocks = [
            (_Block(kernel, rows, possible, beside), at) for kernel, at, possible in blocks
        ]
        self.shared = {name for kernel in components.kernels for name in kernel.shared}

    def __call__(self, taken: np.ndarray, last: Parameters | None) -> Parameters:
        """Parameters from how many of each row each component took: (start, component, row)."""
        parameters = self.blank(taken.shape[:2])
        for block, at in self.blocks:
            before = [last[name][:, at, None] for name in block.kernel.domains] if last else []
            for name, values in block.estimate(taken[:, at], before).items():
                parameters[name][:, at] = values
        for name in self.shared:
            if (sharing := self.components.sharing(name, taken.shape[1])).any():
                sizes = taken[:, sharing].sum(axis=-1) + 1e-200
                power = 2 if name == "sigma" else 1
                pooled = np.average(parameters[name][:, sharing] ** power, axis=1, weights=sizes)
                parameters[name][:, sharing] = pooled[:, None] ** (1 / power)
        return parameters


class _Block:
    def __init__(
        self, kernel: ScalarKernel, rows: Rows, possible: np.ndarray, beside: Rows
    ) -> None:
        self.kernel, self.rows = kernel, rows
        self.limits = {name: limits(prior) for name, prior in kernel.learned.items()}
        self.possible = possible
        with np.errstate(all="ignore"):
            self.values = np.where(self.possible, kernel.values(rows), 0.0)
            grain = np.nan_to_num(kernel.values(beside) - self.values, posinf=0, neginf=0)
        # No component may be narrower than the gaps between the heavy rows that it covers.
        self.least_variance = 0.5 * grain**2 * (not kernel.discrete)
        self.least_variance += (1e-12 * np.ptp(self.values)) ** 2 or 1e-12

    def estimate(self, taken: np.ndarray, before: list[np.ndarray]) -> Parameters:
        # The trace of every row gives an empty component the moments of all the data.
        weight = (taken * self.kernel.influence(self.rows, *before) + 1e-200) * self.possible
        weight /= weight.sum(axis=-1, keepdims=True) + 1e-300
        mean = weight @ self.values
        variance = np.einsum("skn,skn->sk", weight, (self.values - mean[..., None]) ** 2)
        variance = np.maximum(variance, weight @ self.least_variance + 1e-300)
        sizes = taken.sum(axis=-1)
        if sizes.min() < _FEW_ROWS:
            # A component with too few rows to have a variance of its own borrows the usual one.
            evidence = np.maximum(sizes - 1.5, 1e-9)
            usual = np.exp(np.sum(np.log(variance) * evidence, axis=1) / evidence.sum(axis=1))
            borrowed = np.maximum(_FEW_ROWS - sizes, 0)
            variance = (sizes * variance + borrowed * usual[:, None]) / (sizes + borrowed)
        with np.errstate(all="ignore"):
            estimates = self.kernel.from_moments(mean, variance)
        if "nu" in self.limits:
            estimates = (*estimates[:2], self._likeliest_nu(taken, *estimates[:2]))
        return {
            name: np.fmin(np.fmax(values, self.limits[name][0]), self.limits[name][1])
            for name, values in zip(self.kernel.domains, estimates, strict=True)
            if name in self.limits
        }

    def _likeliest_nu(self, taken: np.ndarray, mu: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Under light tails a far row would seem to need a component of its own."""
        nu = np.clip(_TAILS, *self.limits["nu"])
        points = Rows.of(self.values)
        each = self.kernel.log_density(
            points, mu[..., None], sigma[..., None], nu[:, None, None, None]
        )
        fit = np.vecdot(each, taken) + self.kernel.learned["nu"].log_density(nu)[:, None, None]
        return nu[fit.argmax(axis=0)]


def _towards_neighbour(rows: Rows) -> np.ndarray:
    """Each row that stands for several, moved to its nearest neighbour or part of the way."""
    distinct, place = np.unique(rows.points, return_inverse=True)
    if len(distinct) < 2:
        return rows.points
    below, above = -np.diff(distinct, prepend=-np.inf), np.diff(distinct, append=np.inf)
    reach = np.ptp(distinct) / 16
    step = np.clip(np.where(above < -below, above, below), -reach, reach)
    return rows.points + (step * (np.bincount(place, rows.count) > 1.5))[place]
