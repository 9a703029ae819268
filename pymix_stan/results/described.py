"""A posterior as it is reported: by relabelled component, or by cluster."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pymix_stan.data.draws import Draws
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.posterior import predict, report
from pymix_stan.posterior.problem import Posterior, Problem
from pymix_stan.results import clusters, conditionals


@dataclass(frozen=True, eq=False)
class Described:
    """The draws as `sampled`, and the `permutations` that relabel them, if any do."""

    sampled: Posterior
    permutations: np.ndarray | None = None
    is_prior: bool = False

    @property
    def problem(self) -> Problem:
        return self.sampled.problem

    @property
    def observed(self) -> Observations:
        return self.problem.observed

    @cached_property
    def posterior(self) -> Posterior:
        """The relabelled draws of every component."""
        if self.permutations is None:
            return self.sampled
        return replace(self.sampled, draws=self.sampled.draws.permuted(self.permutations))

    @cached_property
    def coarse(self) -> Posterior:
        """Enough of those for a curve."""
        return replace(self.posterior, draws=self.posterior.draws.thinned(1000))

    @property
    def by_cluster(self) -> bool:
        """Whether results describe the clusters of the partition and not the components."""
        return self.problem.weights.clusters_unknown and not self.is_prior

    @property
    def noun(self) -> str:
        return "cluster" if self.by_cluster else "component"

    @property
    def draws(self) -> Draws:
        """The weight and parameters of each cluster or component."""
        return self.clustering().draws if self.by_cluster else self.posterior.draws

    @cached_property
    def _clusterings(self) -> dict[str | None, clusters.Clustering]:
        vi, binder = (clusters.Clustering(self.posterior, loss) for loss in ("vi", "binder"))
        default = (
            vi if self.problem.weights.clusters_unknown else clusters.MostProbable(self.posterior)
        )
        return {None: default, "vi": vi, "binder": binder}

    def clustering(self, loss: str | None = None) -> clusters.Clustering:
        key = None if loss is None else str(loss).lower()
        if key not in self._clusterings:
            raise ValueError(f"loss must be 'vi', 'binder' or None, not {loss!r}.")
        return self._clusterings[key]

    def membership(self, rows: Rows, *, coarse: bool = False) -> np.ndarray:
        """By unit, and by cluster or component."""
        if self.by_cluster:
            return self.clustering().membership(rows)
        return predict.membership(self.coarse if coarse else self.posterior, rows)

    def weights(self, frame: object = None) -> pd.DataFrame:
        assigned = self.clustering().assigned if self.by_cluster else None
        return conditionals.weights(self.posterior, frame, assigned)

    @cached_property
    def _cluster_counts(self) -> np.ndarray:
        return clusters.count_by_draw(self.sampled)

    def n_clusters(self) -> pd.Series:
        return frequencies(self._cluster_counts, "n_clusters")

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        named = report.variables(self.problem, self.draws)
        table = report.summary(named, self.sampled.draws.chains, prob)
        if self.by_cluster:
            table["size"] = report.by_scalar(named, self.clustering().sizes)
        return table


def frequencies(numbers: np.ndarray, name: str) -> pd.Series:
    shares = np.bincount(numbers.astype(int))[1:] / len(numbers)
    return pd.Series(shares, pd.RangeIndex(1, len(shares) + 1, name=name), name="probability")
