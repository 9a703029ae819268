"""Draws together with the model and data that give them meaning."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymix_stan.data import heaps
from pymix_stan.data.draws import Draws
from pymix_stan.data.observations import Observations, clipped
from pymix_stan.data.resolution import Resolution
from pymix_stan.data.rows import Rows
from pymix_stan.kernels import Components
from pymix_stan.posterior.compress import compress
from pymix_stan.weights import WeightPrior

_MOST_SKETCHED = 2000
_MOST_ROW_CELLS = 50_000_000
_FEWEST_ROW_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with every prior filled in, and its checked data."""

    components: Components
    weights: WeightPrior
    observed: Observations
    bins: int = 64
    """How finely the rows are compressed."""
    resolution: Resolution | None = None
    """How finely the values were recorded. They are read as cells only if the rows carry it."""
    start: np.ndarray | None = None
    """The cluster of each row in a partition that the user offers to search from."""

    @cached_property
    def rows(self) -> Rows:
        """The distinct rows, in an order that does not depend on the user's."""
        rows = clipped(self.observed.distinct, self.observed.truncate)
        has_heaps = self.resolution is not None and self.resolution.inferred and rows.y.ndim == 1
        return heaps.laid_out(rows) if has_heaps and "resolution" in rows.extras else rows

    @cached_property
    def compressed(self) -> Rows:
        return compress(self.components, self.rows, self.bins)

    @cached_property
    def sketch(self) -> Rows:
        """Few enough rows for work that need not be exact, such as starts and relabelling."""
        sample = self.compressed.sample_units(_MOST_SKETCHED)
        if sample is self.compressed or sample.subject is not None:
            return sample
        # A sample holds only as much evidence as its own size, whatever it stands for.
        return sample.with_count(np.maximum(sample.count * _MOST_SKETCHED / sample.count.sum(), 1))


@dataclass(frozen=True, eq=False)
class Posterior:
    problem: Problem
    draws: Draws

    @cached_property
    def row_draws(self) -> np.ndarray:
        """The draws that results by row average over: all, unless the rows are very many.

        Those pin the parameters down, so a few hundred draws leave little Monte Carlo error.
        """
        affordable = _MOST_ROW_CELLS // (len(self.problem.compressed) * self.draws.k)
        n = min(len(self.draws), max(affordable, _FEWEST_ROW_DRAWS))
        return np.linspace(0, len(self.draws) - 1, n).astype(int)

    @cached_property
    def for_rows(self) -> Posterior:
        if len(self.row_draws) == len(self.draws):
            return self
        return Posterior(self.problem, self.draws.take(self.row_draws))
