"""The latent class kernel: categorical items that are independent given the class."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data import levels
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.base import Estimator, Kernel, Parameters, TableComponents, Variable

MOST_LEVELS = 60


@dataclass(frozen=True, repr=False)
class LatentClass(Kernel):
    """Each column is an item whose answer has its own probabilities `p` in each class.

    Columns may hold text, booleans, numbers or categories. Gaps are summed out.

    Parameters
    ----------
    alpha : float
        Each item's probabilities are Dirichlet(alpha).

    Examples
    --------
    >>> LatentClass(alpha=0.5)
    LatentClass(alpha=0.5)
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        self._check_positive("alpha")


@dataclass(frozen=True, eq=False)
class LatentClassComponents(TableComponents):
    """Rows hold level codes. The parameter `p` has the levels of all items end to end."""

    items: dict[str, pd.Index] = field(default_factory=dict)

    has_shapely_clusters: ClassVar = False

    @cached_property
    def n_levels(self) -> np.ndarray:
        return np.array([len(known) for known in self.items.values()])

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.cumsum(self.n_levels) - self.n_levels

    @property
    def n_free(self) -> int:
        return int(np.sum(self.n_levels - 1))

    def code(self, table: pd.DataFrame, codings: dict[str, Any], is_new: bool) -> np.ndarray:
        if not is_new:
            codings["levels"] = [_item_levels(table[name], name) for name in table]
        each = zip(table, codings["levels"], strict=True)
        codes = [
            levels.codes(table[name], known, f"column {name!r}", missing=True)
            for name, known in each
        ]
        return np.column_stack(codes).astype(float)

    def with_defaults(self, observed: Observations) -> Self:
        names = map(str, observed.codings["columns"])
        return replace(self, items=dict(zip(names, observed.codings["levels"], strict=True)))

    def as_data(self, y: np.ndarray, rows: Rows, like: Observations) -> Any:
        each = zip(like.codings["columns"], self.items.values(), y.T.astype(int), strict=True)
        return pd.DataFrame({name: known[codes] for name, known, codes in each}).infer_objects()

    def is_mass(self, rows: Rows) -> np.ndarray:
        return np.ones(len(rows), bool)

    def coordinates(self, rows: Rows) -> np.ndarray:
        """1 where a row gave that level."""
        marks = np.zeros((len(rows), self.n_levels.sum()))
        row, item = np.nonzero(rows.y != levels.MISSING)
        marks[row, self.firsts[item] + rows.y[row, item].astype(int)] = 1
        return marks

    def normalised(self, amounts: np.ndarray) -> np.ndarray:
        amounts = np.maximum(amounts, 1e-300)
        totals = np.add.reduceat(amounts, self.firsts, axis=-1)
        return amounts / np.repeat(totals, self.n_levels, axis=-1)

    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        p = parameters["p"]
        flat = np.log(p).reshape(-1, p.shape[-1]) @ self.coordinates(rows).T
        return flat.reshape(*p.shape[:2], len(rows))

    def simulate(
        self, rng: np.random.Generator, parameters: Parameters, component: np.ndarray, rows: Rows
    ) -> np.ndarray:
        races = np.log(parameters["p"]) + rng.gumbel(size=parameters["p"].shape)
        items = np.split(races, self.firsts[1:], axis=1)
        return np.column_stack([item.argmax(axis=1) for item in items]).astype(float)

    def priors(self) -> dict[str, Any]:
        return {"p": f"Dirichlet({self.kernels[0].alpha:g}) for each item"}

    def sample_prior(
        self, rng: np.random.Generator, n_draws: int, k: int, common: Parameters | None = None
    ) -> tuple[Parameters, Parameters]:
        amounts = rng.gamma(self.kernels[0].alpha, size=(n_draws, k, self.n_levels.sum()))
        return {"p": self.normalised(amounts)}, {}

    def log_occam(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        # The exact Dirichlet-multinomial evidence of the expected answers, less their likelihood.
        alpha, log_gamma = self.kernels[0].alpha, scipy.special.gammaln
        answers = parameters["p"] * sizes[..., None]
        each = log_gamma(answers + alpha) - log_gamma(alpha) - answers * np.log(parameters["p"])
        totals = log_gamma(self.n_levels * alpha) - log_gamma(
            self.n_levels * alpha + sizes[..., None]
        )
        return each.sum(axis=(1, 2)) + totals.sum(axis=(1, 2))

    def estimator(self, rows: Rows) -> Estimator:
        return partial(self._estimate, self.coordinates(rows))

    def _estimate(
        self, marks: np.ndarray, taken: np.ndarray, last: Parameters | None
    ) -> Parameters:
        return {"p": self.normalised(taken @ marks + 0.1)}

    def location(self, parameters: Parameters) -> np.ndarray:
        """How far up each item's levels the answers lie, on average."""
        heights = np.concatenate([np.linspace(0, 1, n) for n in self.n_levels])
        return parameters["p"] @ heights / len(self.items)

    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        p = parameters["p"]
        answers = [f"{item}={level}" for item, known in self.items.items() for level in known]
        return {"p": Variable(p, {"component": np.arange(p.shape[1]), "answer": answers})}

    def unidentified(self, rows: Rows, k: int) -> list[str]:
        n_free = k * (1 + self.n_free) - 1
        n_cells = np.prod(self.n_levels, dtype=float) - 1
        if n_free <= n_cells or rows.subject is not None:
            return []
        return [
            f"The model is not identified: {k} classes have {n_free} free parameters, but these "
            f"items have only {n_cells:.0f} free cells. Use fewer classes or more items."
        ]


def _item_levels(column: pd.Series, name: Any) -> pd.Index:
    known = levels.levels(column, f"column {name!r}")
    if len(known) < 2:
        raise ValueError(f"The column {name!r} is constant or empty, so drop it.")
    if len(known) > MOST_LEVELS or (len(known) > 12 and len(known) == len(column)):
        raise ValueError(
            f"The column {name!r} has {len(known)} distinct values, so it looks like a measurement "
            "or an identifier and not an item. Drop it, or cut it into a few levels."
        )
    return known
