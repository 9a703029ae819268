"""The result of fitting a model."""

from __future__ import annotations  # or inspect.signature would need the lazy imports

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymix_stan.data import places
from pymix_stan.data.observations import Observations, refuse_unused
from pymix_stan.inference import switching
from pymix_stan.inference.diagnostics import Diagnostics
from pymix_stan.inference.settings import Sampling
from pymix_stan.partition import CredibleBall
from pymix_stan.posterior import predict, report
from pymix_stan.posterior.problem import Posterior
from pymix_stan.priors import whole
from pymix_stan.results import clusters, conditionals, differences, scoring
from pymix_stan.results.described import Described, frequencies
from pymix_stan.results.printing import Printed

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Posterior draws of a mixture, and what follows from them.

    Methods that take new points `x` also take the per-row arguments of `fit` that describe them,
    such as ``trials=``, ``exposure=`` or ``se=``. After a fit to groups, ``group=`` names the
    group of all the points and ``groups=`` that of each; with neither, they are of a new group.
    After a fit to sites, ``coords=`` places them; without it they are far from every site.

    Attributes
    ----------
    model : Mixture or BattingMixture
        The model with every default prior filled in.
    diagnostics : Diagnostics
        ``.ok``, and ``.problems`` when it is not.
    sampling : Sampling
        How the draws were made.

    Examples
    --------
    >>> import pymix_stan as mx
    >>> fit = mx.Mixture("normal", 2).fit(mx.datasets.faithful().waiting, seed=1, progress=False)
    >>> fit.membership([50, 85]).round().to_numpy().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    model: Any
    _described: Described
    diagnostics: Diagnostics
    sampling: Sampling

    @property
    def _posterior(self) -> Posterior:
        return self._described.posterior

    @property
    def _observed(self) -> Observations:
        return self._described.observed

    @property
    def _scored(self) -> Posterior:
        """The posterior whose rows leave-one-out scores."""
        return self._posterior

    def _points(self, x: Any, given: dict[str, Any]) -> Observations:
        return predict.new_rows(self._posterior, x, given)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The relabelled draws in ArviZ's layout, under the names that `summary` uses.

        Where the number of clusters is unknown, those names describe the clusters of `partition`.
        The components' own draws are then ``raw_weight``, ``raw_mu`` and so on: first the main
        component of each cluster, then the others by decreasing weight.
        """
        described, problem, draws = self._described, self._posterior.problem, self._posterior.draws
        if described.by_cluster:
            draws = draws.permuted(described.clustering().permutations())
            named = report.beside_clusters(problem, described.draws, draws)
        else:
            named = report.variables(problem, draws)
        return report.tree(problem, named, draws, described.is_prior)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each unknown, with the equal-tailed interval of probability `prob`.

        Where the number of clusters is unknown, it describes the clusters of `partition`, and
        the column ``size`` has the number of rows, or subjects, in each.
        """
        return self._described.summary(prob)

    def density(self, x: Any, prob: float = 0.95, **observed: Any) -> pd.DataFrame:
        """The posterior mean density at each point, or probability for counts, with its band."""
        points = self._points(x, observed)
        return predict.frame(predict.band(self._posterior, points.rows, prob), points.unit_index)

    def cdf(self, x: Any, prob: float = 0.95, **observed: Any) -> pd.DataFrame:
        """The probability of a value at or below each point, with its band."""
        points = self._points(x, observed)
        return predict.frame(predict.cdf(self._posterior, points.rows, prob), points.unit_index)

    def density_draws(self, x: Any, **observed: Any) -> xr.DataArray:
        """The density at each point under each draw, as (chain, draw, point)."""
        import xarray as xr

        points = self._points(x, observed)
        values = np.exp(predict.log_density_draws(self._posterior, points.rows))
        values = self._posterior.draws.by_chain(values)
        coords = {"chain": range(values.shape[0]), "draw": range(values.shape[1])}
        return xr.DataArray(
            values, coords | {"point": report.axis(points.unit_index)}, name="density"
        )

    def log_density(self, x: Any, **observed: Any) -> np.ndarray:
        """The log of the posterior mean density at each row: the score of held-out data."""
        return predict.log_density(self._posterior, self._points(x, observed).rows)

    def membership(self, x: Any = None, **observed: Any) -> pd.DataFrame:
        """The probability that each row, or subject, belongs to each component.

        The rows are the training rows unless `x` is given. Where the number of clusters is
        unknown, the columns are the clusters of `partition`.
        """
        if x is None and observed:
            raise ValueError(f"{next(iter(observed))}= describes new rows, so pass those as x.")
        points = self._observed if x is None else self._points(x, observed)
        if x is not None:
            predict.check_possible(self._posterior, points)
        rows = points.rows if x is None else predict.in_training_cells(self._posterior, points.rows)
        values = self._described.membership(rows)
        columns = pd.RangeIndex(values.shape[1], name="component")
        return pd.DataFrame(values, points.unit_index, columns, copy=False)

    def rates(self, prob: float = 0.95) -> pd.DataFrame:
        """Each row's own rate: that of whichever binomial or Poisson component it belongs to."""
        return predict.frame(predict.rates(self._posterior, prob), self._observed.unit_index)

    def predict(self, frame: Any, prob: float = 0.95, **observed: Any) -> pd.DataFrame:
        """The regression function, E[y | covariates], at each row of `frame`, with its band."""
        return conditionals.regression(self._posterior, frame, observed, prob)

    def weights(self, frame: Any = None) -> pd.DataFrame:
        """The mean weight of each component, or cluster, by group, site or row of `frame`."""
        return self._described.weights(frame)

    def difference(
        self,
        x: Any,
        first: Any,
        second: Any,
        prob: float = 0.95,
        cdf: bool = False,
        **observed: Any,
    ) -> pd.DataFrame:
        """The density, or `cdf`, of group `first` less that of `second`, with its band."""
        refuse_unused(observed, "difference()", "group", "groups")
        points = self._points(x, observed | {"groups": None})
        band = differences.difference(self._posterior, points.rows, first, second, prob, cdf)
        return predict.frame(band, points.unit_index)

    def group_similarity(self) -> pd.DataFrame:
        """Under `NestedDP`, the probability that each two groups have the same distribution."""
        return differences.similarity(self._posterior)

    def marginal(self, frame: Any, prob: float = 0.95) -> pd.DataFrame:
        """The density of the columns that `frame` has, with the fit's others summed out."""
        return conditionals.marginal(self._posterior, frame, prob)

    def conditional(self, target: Any, given: Any, prob: float = 0.95) -> pd.DataFrame:
        """The mean of column `target` at each row of `given`, with its band.

        The fit's columns that `given` lacks, and any gaps in it, are summed out.
        """
        return conditionals.conditional(self._posterior, target, given, prob)

    def conditional_density(self, target: Any, frame: Any, prob: float = 0.95) -> pd.DataFrame:
        """The density of each row's `target`, given the row's other columns, with its band."""
        return conditionals.conditional_density(self._posterior, target, frame, prob)

    def n_clusters(self) -> pd.Series:
        """The posterior probability of each number of clusters (occupied components).

        Under a Dirichlet process this is not an estimate of the number of subpopulations: it
        includes small passing clusters, and does not settle as the data grow.
        """
        return self._described.n_clusters()

    def n_components(self) -> pd.Series:
        """Under `RandomK`, the posterior of the number of components, empty ones included."""
        if "n_components" not in self._posterior.draws.common:
            raise ValueError("Only RandomK learns the number of components. Use n_clusters().")
        return frequencies(self._posterior.draws.common["n_components"], "n_components")

    def modes(self) -> pd.DataFrame:
        """The modes that the fit found, heaviest first: each one's `mass` and mean `log_lik`.

        A mode that was too light to get any draws has mass 0. NaN is a mass that is not known.
        """
        if not self.sampling.modes:
            raise ValueError("This fit has no record of modes: it is a prior's, or an old file's.")
        return pd.DataFrame(self.sampling.modes, columns=["mass", "log_lik"]).rename_axis("mode")

    def partition(self, loss: str | None = None) -> pd.Series:
        """The cluster of each row. Equal rows share a cluster.

        With a fixed number of components it is the row's most probable one. Otherwise, or if
        `loss` is given, the partition has the least expected loss: "vi" (variation of
        information, the default) or "binder".
        """
        return pd.Series(
            self._described.clustering(loss).labels, self._observed.unit_index, name="cluster"
        )

    def uncertainty(self, loss: str | None = None) -> pd.Series:
        """The probability that each row does not belong to its cluster of `partition`."""
        values = self._described.clustering(loss).uncertainty()
        return pd.Series(values, self._observed.unit_index, name="uncertainty")

    def credible_ball(self, loss: str | None = None, prob: float = 0.95) -> CredibleBall:
        """The partitions that bound a credible region around `partition`, each as a Series.

        Its radius is a variation of information unless `loss` is "binder". Beyond 1,000 rows the
        bounds cover an even sample of the rows.
        """
        ball, units = self._described.clustering(loss).credible_ball(prob)
        order = np.argsort(units, kind="stable")
        index = self._observed.unit_index[units[order]]
        bounds: dict[str, Any] = {
            name: pd.Series(getattr(ball, name)[order], index, name=name)
            for name in ("upper", "lower", "horizontal")
        }
        return replace(ball, **bounds)

    def similarity(self) -> pd.DataFrame:
        """The probability that each two rows share a cluster, for up to 10,000 rows."""
        index = self._observed.unit_index
        return pd.DataFrame(clusters.similarity(self._posterior), index, index, copy=False)

    def simulate(self, n: int, seed: int | None = None, **observed: Any) -> Any:
        """`n` new rows from the posterior predictive distribution: an array, or a DataFrame."""
        components, rng = self._posterior.problem.components, np.random.default_rng(seed)
        index = pd.RangeIndex(whole(n, "n"))

        def blank(_: Any, given: dict[str, Any]) -> Observations:
            rows = components.template(len(index), given, self._observed, rng)
            return Observations(rows, index, index, "", None)

        like = places.observe_new(blank, None, observed, self._observed).rows
        return components.as_data(
            predict.simulate(self._posterior, like, rng), like, self._observed
        )

    def loo(self) -> Any:
        """ArviZ's estimate of the score of leaving out one row, or one subject."""
        if self._described.is_prior:
            raise ValueError("Leave-one-out needs a posterior; this fit is drawn from the prior.")
        return scoring.loo(self._posterior)

    def relabel(self, method: str) -> Fit:
        """The same draws under another labelling.

        `method` is "stephens", "ecr" or "pivot"; or "order" (by location), "weight" or the name
        of a parameter, to sort each draw by that. `fit` sorts components that differ in only one
        parameter, and uses "stephens" for the rest.
        """
        described = self._described
        if described.by_cluster or described.problem.components.is_ordered:
            raise ValueError(
                "This model's components are not relabelled: they are ordered by its prior, or "
                "matched to the clusters of partition()."
            )
        permutations = switching.permutations(described.sampled, method)
        return replace(self, _described=replace(described, permutations=permutations))

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Draw a picture, and return its Matplotlib axes.

        By default it is the fit over its data. `kind` may be "similarity", "clusters" (prior
        against posterior) or "trace" (before and after relabelling); for one column or a
        regression "predictive"; for one column "density" or "membership"; for groups "groups",
        "weights" and, under `NestedDP`, "group_similarity"; and for sites "map".
        """
        from pymix_stan.results import plots

        return plots.draw(self._described, kind, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which `load` reads and ArviZ opens.

        If the disk is full it raises OSError, and any older file at `path` stays as it was.
        """
        from pymix_stan import storage

        storage.save(self, Path(path))

    @property
    def _printed(self) -> Printed:
        return Printed(self.model, self._described, self.diagnostics, self.sampling)

    def __repr__(self) -> str:
        return self._printed.text()

    def _repr_html_(self) -> str:
        return self._printed.html()


def load(path: str | PathLike[str]) -> Fit:
    """Read a fit written by `Fit.save`. This needs no CmdStan.

    Neither loading nor using the fit runs code from the file: a formula in it is held to
    arithmetic and a fixed list of functions.
    """
    from pymix_stan import storage

    return storage.load(Path(path))


def compare(fits: dict[str, Fit]) -> pd.DataFrame:
    """Rank fits of the same data by leave-one-out, best first.

    The columns are ``rank``, ``elpd``, ``p``, ``elpd_diff``, ``weight`` (by stacking), ``se``,
    ``dse``, ``warning`` and ``ok``. Fits that failed their diagnostics come last, with no rank
    and no weight.

    Examples
    --------
    >>> import pymix_stan as mx
    >>> y = mx.datasets.faithful().waiting
    >>> fits = {f"K={k}": mx.Mixture("normal", k).fit(y, seed=1, progress=False) for k in (1, 2)}
    >>> mx.compare(fits).index[0]
    'K=2'
    """
    if not isinstance(fits, dict) or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise TypeError("compare takes a dict of fits by name: compare({'two': fit, ...}).")
    scoring.check_comparable({name: fit._scored for name, fit in fits.items()})
    is_ok = [fit.diagnostics.ok for fit in fits.values()]
    return scoring.compare({name: fit.loo() for name, fit in fits.items()}, is_ok)
