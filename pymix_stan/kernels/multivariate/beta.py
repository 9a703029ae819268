"""The bivariate beta kernel, for points in a bounded rectangle."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from pymix_stan import priors
from pymix_stan.data import columns
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.base import Estimator, Kernel, Parameters, TableComponents, Variable


@dataclass(frozen=True, repr=False)
class BivariateBeta(Kernel):
    """Sarmanov's bivariate beta on a rectangle, which is first scaled to the unit square.

    f(x) = Beta(x1 | a1, b1) Beta(x2 | a2, b2) (1 + omega (x1 - m1) (x2 - m2)), where m is a
    margin's mean. `dependence`, uniform on (-1, 1) a priori, is omega as a share of the most that
    keeps f positive. One component's correlation is at most 1/3 for flat margins, and less for
    peaked ones; stronger dependence is carried by several components.

    Parameters
    ----------
    bounds : pair of (low, high)
        The range of each column.
    shape : priors.LogNormal
        The prior on each a and b.

    Examples
    --------
    >>> BivariateBeta(bounds=[(0, 100), (-1, 1)]).bounds
    ((0.0, 100.0), (-1.0, 1.0))
    """

    bounds: Any = ((0.0, 1.0), (0.0, 1.0))
    shape: priors.LogNormal = priors.LogNormal(math.log(6), 1.5)

    def __post_init__(self) -> None:
        if np.shape(self.bounds) != (2, 2):
            raise ValueError(
                f"{self._label('bounds')} must be a (low, high) for each of two columns."
            )
        ends = [[priors.real(end, self._label("bounds")) for end in pair] for pair in self.bounds]
        if any(low >= high for low, high in ends):
            raise ValueError(f"{self._label('bounds')} must each have low below high, not {ends}.")
        self._set("bounds", tuple(map(tuple, ends)))
        if not isinstance(self.shape, priors.LogNormal):
            raise TypeError(f"{self._label('shape')} must be a priors.LogNormal.")


def _coupling(parameters: Parameters, x: np.ndarray) -> np.ndarray:
    """The factor on the product of the margins; the last axis of `x` is the column."""
    a, b, dependence = parameters["a"], parameters["b"], parameters["dependence"]
    m1, m2 = np.moveaxis(a / (a + b), -1, 0)
    across = np.maximum(m1 * (1 - m2), m2 * (1 - m1))
    along = np.maximum(m1 * m2, (1 - m1) * (1 - m2))
    omega = dependence / np.where(dependence > 0, across, along)
    return np.maximum(1 + omega * (x[..., 0] - m1) * (x[..., 1] - m2), 0)


@dataclass(frozen=True, eq=False)
class BivariateBetaComponents(TableComponents):
    """Parameters are `a` and `b` (draw, component, column), and `dependence`."""

    names: tuple[str, ...] = ()

    @property
    def low(self) -> np.ndarray:
        return np.array(self.kernels[0].bounds)[:, 0]

    @property
    def width(self) -> np.ndarray:
        return np.diff(self.kernels[0].bounds)[:, 0]

    def code(self, table: pd.DataFrame, codings: dict[str, Any], is_new: bool) -> np.ndarray:
        if table.shape[1] != 2:
            raise ValueError(f"BivariateBeta takes two columns, not {list(table.columns)}.")
        return np.column_stack([columns.numbers(table[name], f"column {name!r}") for name in table])

    def coordinates(self, rows: Rows) -> np.ndarray:
        return (rows.y - self.low) / self.width

    def _inside(self, rows: Rows) -> np.ndarray:
        x = self.coordinates(rows)
        return np.all((x > 0) & (x < 1), axis=1)

    def possible_rows(self, observed: Observations) -> np.ndarray:
        return self._inside(observed.rows)[None]

    @property
    def needs(self) -> str:
        return f"BivariateBeta needs points strictly inside bounds={self.kernels[0].bounds}"

    def with_defaults(self, observed: Observations) -> Self:
        return replace(self, names=tuple(map(str, observed.codings["columns"])))

    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        a, b, inside = parameters["a"], parameters["b"], self._inside(rows)
        x = np.where(inside[:, None], self.coordinates(rows), 0.5)
        result = (a - 1) @ np.log(x).T + (b - 1) @ np.log1p(-x).T
        result -= (scipy.special.betaln(a, b) + np.log(self.width)).sum(axis=-1)[..., None]
        by_row = {name: values[:, :, None] for name, values in parameters.items()}
        result += np.log(_coupling(by_row, x) + 1e-300)
        return np.where(inside, result, -np.inf)

    def simulate(
        self, rng: np.random.Generator, parameters: Parameters, component: np.ndarray, rows: Rows
    ) -> np.ndarray:
        # The coupling is linear in the second coordinate, so given the first, the second is a
        # blend of the two betas with one more success or one more failure.
        a, b = parameters["a"], parameters["b"]
        first = rng.beta(a[:, 0], b[:, 0])
        at_top = _coupling(parameters, np.column_stack([first, np.ones(len(first))]))
        success = rng.random(len(first)) < at_top * a[:, 1] / (a[:, 1] + b[:, 1])
        x = np.column_stack([first, rng.beta(a[:, 1] + success, b[:, 1] + ~success)])
        return self.low + self.width * np.clip(x, 1e-12, 1 - 1e-12)

    def priors(self) -> dict[str, Any]:
        shape = self.kernels[0].shape
        return {"a": shape, "b": shape, "dependence": priors.Uniform(-1, 1)}

    def sample_prior(
        self, rng: np.random.Generator, n_draws: int, k: int, common: Parameters | None = None
    ) -> tuple[Parameters, Parameters]:
        a, b = self.kernels[0].shape.sample(rng, (2, n_draws, k, 2))
        return {"a": a, "b": b, "dependence": rng.uniform(-1, 1, (n_draws, k))}, {}

    def log_occam(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        prior = self.kernels[0].shape
        a, b = parameters["a"], parameters["b"]
        standard = (np.log([a, b]) - prior.mu) / prior.sigma
        narrowing = np.log1p(sizes[..., None] * prior.sigma**2 * np.sqrt(1 + 2 * a * b / (a + b)))
        each = -(0.5 * np.square(standard).sum(axis=0) + narrowing).sum(axis=-1)
        return np.sum(each * (sizes > 0.5), axis=1)

    def estimator(self, rows: Rows) -> Estimator:
        return partial(self._estimate, self.coordinates(rows))

    def _estimate(self, x: np.ndarray, taken: np.ndarray, last: Parameters | None) -> Parameters:
        taken = taken + 1e-200
        sizes = taken.sum(axis=-1, keepdims=True)
        mean = taken @ x / sizes
        most = mean * (1 - mean)
        # Two imagined rows of ordinary spread keep a small component from collapsing.
        variance = (taken @ x**2 - sizes * mean**2 + 0.02 * most) / (sizes + 2 * (sizes < 3))
        total = np.maximum(most / np.maximum(variance, 1e-9 * most) - 1, 0.05)
        return {"a": mean * total, "b": (1 - mean) * total, "dependence": np.zeros(sizes.shape[:2])}

    def location(self, parameters: Parameters) -> np.ndarray:
        return (parameters["a"] / (parameters["a"] + parameters["b"]))[..., 0]

    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        a, b = parameters["a"], parameters["b"]
        by_component = {"component": np.arange(a.shape[1])}
        coords = by_component | {"column": list(self.names)}
        return {
            "mean": Variable(self.low + self.width * a / (a + b), coords),
            "a": Variable(a, coords),
            "b": Variable(b, coords),
            "dependence": Variable(parameters["dependence"], by_component),
        }
