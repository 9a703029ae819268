"""The result of fitting a population model."""

from __future__ import annotations  # or inspect.signature would need the lazy imports

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymix_stan.data import columns, frames
from pymix_stan.models.pk import checking, population
from pymix_stan.models.pk.population import CLEARANCE
from pymix_stan.models.pk.study import Study
from pymix_stan.posterior import predict, report
from pymix_stan.posterior.problem import Posterior
from pymix_stan.results import scoring
from pymix_stan.results.described import Described
from pymix_stan.results.fit import Fit

if TYPE_CHECKING:
    import xarray as xr

_CURVE_DRAWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class PKFit(Fit):
    """Posterior draws of a `PopulationPK`.

    It is a `Fit` of a multivariate normal mixture whose rows are the subjects, so it has
    `summary`, `membership`, `partition`, `n_clusters`, `density`, `simulate`, `save` and the rest.
    Its columns are the log parameters and the covariates. `marginal`, `conditional` and
    `conditional_density` also take ``log_clearance``.
    """

    _study: Study

    @property
    def _subject_draws(self) -> np.ndarray:
        return population.subject_draws(self._described.sampled)

    def _own_parameters(self) -> tuple[list[str], np.ndarray]:
        names = [*self._study.parameters, CLEARANCE]
        return names, self._subject_draws @ population.selector(self._study, names).T

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws in ArviZ's layout, with each subject's log parameters as ``theta``."""
        import xarray as xr

        tree, study, schedule = super().idata, self._study, self._study.schedule
        subjects, (names, theta) = report.axis(study.subjects), self._own_parameters()
        tree["posterior"] = (
            tree["posterior"]
            .to_dataset()
            .assign(
                theta=xr.DataArray(
                    self._described.sampled.draws.by_chain(theta),
                    {"subject": subjects, "parameter": names},
                    ["chain", "draw", "subject", "parameter"],
                )
            )
        )
        samples = {"ID": subjects[schedule.subject], "TIME": schedule.time, "DV": study.y}
        samples["censored"] = study.censored.astype(int)
        tree["observed_data"] = xr.Dataset(
            {name: ("row", x) for name, x in samples.items()}, {"row": report.axis(study.rows)}
        )
        return tree

    def subjects(self, prob: float = 0.95) -> pd.DataFrame:
        """Each subject's log parameters and log clearance, indexed by ID and parameter."""
        names, theta = self._own_parameters()
        index = pd.MultiIndex.from_product([self._study.subjects, names], names=["ID", "parameter"])
        return predict.frame(_band(theta.reshape(len(theta), -1), prob), index)

    def curves(self, times: Any, subjects: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """The concentration, free of error, under each subject's own doses; by ID and time.

        `subjects` is an ID or a list of them, and by default all.
        """
        study, time = self._study, columns.numbers(times, "times")
        ids = study.subjects if subjects is None else pd.Index(np.ravel(subjects))
        numbers = study.subjects.get_indexer(ids)
        if (numbers < 0).any():
            raise ValueError(f"The study has no subjects {list(ids[numbers < 0])}. Use its IDs.")
        step = max(1, len(self._subject_draws) // _CURVE_DRAWS)
        theta = self._subject_draws[::step, :, : len(study.parameters)]
        bands = [
            _band(study.schedule.of_one(i, time).concentration(theta[:, [i]]), prob)
            for i in numbers
        ]
        index = pd.MultiIndex.from_product([ids, time], names=["ID", "TIME"])
        return predict.frame(np.concatenate(bands), index)

    def predictive_check(self, prob: float = 0.95, seed: int | None = 0) -> pd.DataFrame:
        """The numbers of a visual predictive check, by bin of time and percentile.

        ``observed`` is the 10th, 50th or 90th percentile of the samples. ``mean``, ``lower`` and
        ``upper`` describe it in studies simulated with new subjects of the same design.
        """
        rng = np.random.default_rng(seed)
        index, observed, simulated = checking.percentiles(
            self._described.sampled, self._study, self.model.error, rng
        )
        return predict.frame(_band(simulated, prob), index).assign(observed=observed)

    def _over(self, names: list[Any]) -> Fit:
        """An ordinary fit of the population's distribution over these columns."""
        posterior = population.projected(
            self._described.sampled, self._study, list(dict.fromkeys(names))
        )
        return Fit(self.model, Described(posterior), self.diagnostics, self.sampling)

    def marginal(self, frame: Any, prob: float = 0.95) -> pd.DataFrame:
        """The population's density of the columns of `frame`, which is that of a new subject."""
        return self._over(list(frames.frame(frame))).marginal(frame, prob)

    def conditional(self, target: Any, given: Any, prob: float = 0.95) -> pd.DataFrame:
        """The population's mean of `target` at each row of `given`, with its band."""
        return self._over([target, *frames.frame(given)]).conditional(target, given, prob)

    def conditional_density(self, target: Any, frame: Any, prob: float = 0.95) -> pd.DataFrame:
        """The density of each row's `target`, given the row's other columns, with its band."""
        return self._over(list(frames.frame(frame))).conditional_density(target, frame, prob)

    @cached_property
    def _integrated(self) -> tuple[Posterior, np.ndarray]:
        return checking.integrated(self._described.sampled, self._study, self.model.error)

    @property
    def _scored(self) -> Posterior:
        return self._integrated[0]

    def loo(self) -> Any:
        """ArviZ's estimate of the score of a new subject's samples, given its covariates.

        Each subject's parameters are integrated out first. It warns of the subjects for whom that
        integral, or the leaving out, is unreliable.
        """
        posterior, effective_nodes = self._integrated
        result = scoring.loo(posterior)
        if checking.warn_of_poor_integrals(effective_nodes, self._study):
            return replace(result, warning=True)
        return result

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Draw a picture, and return its Matplotlib axes.

        `kind` is "curves", "population", "clearance", "predictive" (the visual predictive check),
        "pairs", "similarity", "clusters", "trace", or a covariate's name for log clearance on it.
        """
        from pymix_stan.models.pk import plots

        return plots.Pictures(self._described, self._study, self.predictive_check).draw(
            kind or "curves", ax
        )


def _band(values: np.ndarray, prob: float) -> np.ndarray:
    limits = np.quantile(values, predict.tail_levels(prob), axis=0)
    return np.column_stack([values.mean(axis=0), *limits])
