"""The population model: read the events, fill in the priors, start and sample."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data.stan_data import prior_row
from pymix_stan.inference import export
from pymix_stan.inference.run import preparing, sample
from pymix_stan.inference.samplers import Sampler
from pymix_stan.inference.settings import BUDGET, Settings
from pymix_stan.models.mixture import warned
from pymix_stan.models.pk import checking, events, individual, population
from pymix_stan.models.pk.fit import PKFit
from pymix_stan.models.pk.program import PKProgram, sigma_names
from pymix_stan.models.pk.sampler import begin
from pymix_stan.models.pk.study import ERRORS, ROUTES, Study
from pymix_stan.priors import HierarchicalPrecision, LogNormal, Normal, Prior, Specification
from pymix_stan.results.described import Described
from pymix_stan.weights import (
    Dirichlet,
    DirichletProcess,
    PitmanYor,
    SparseDirichlet,
    StickBreaking,
)

_SAMPLERS = ("auto", "nuts", "gibbs")
_STICKS = (Dirichlet, SparseDirichlet, StickBreaking, DirichletProcess, PitmanYor)
_RELATIVE_ERROR = LogNormal(np.log(0.15), 0.7)
_BETWEEN_SUBJECTS = LogNormal(np.log(0.25), 0.7)


@dataclass(frozen=True, repr=False)
class PopulationPK(Specification):
    """One-compartment pharmacokinetics in a population that may have subpopulations.

    Each subject's log volume, log elimination rate and, for oral doses, log absorption rate follow
    a mixture of multivariate normals with one covariance.

    Parameters
    ----------
    weights : weight prior or int
        An integer K means ``Dirichlet(K)``; 1 gives the usual single population.
    route : {"infusion", "bolus", "oral"}
    error : {"combined", "lognormal", "additive"}
        Combined error is normal, with an additive and a proportional part.
    flip_flop : bool
        Whether oral absorption is slower than elimination. Concentrations alone cannot tell.
    mu : dict of priors.Normal, optional
        Priors on the component means, by the name of a parameter or covariate.
    sd : dict of priors, optional
        Priors on the standard deviations within a component, by the same names.
    sigma : prior, optional
        On the error's sd. For combined error, a pair: additive, then proportional.

    Examples
    --------
    >>> import numpy as np, pandas as pd, pymix_stan as mx
    >>> rng = np.random.default_rng(1)
    >>> table = pd.DataFrame({"ID": np.repeat(range(20), 4), "TIME": [0, 1, 2, 4] * 20})
    >>> elimination = np.repeat([0.2, 0.8], 40) * rng.lognormal(0, 0.1, 20).repeat(4)
    >>> table["AMT"] = 100 * (table.TIME == 0)
    >>> table["DV"] = np.exp(-elimination * table.TIME) * rng.lognormal(0, 0.1, 80)
    >>> fit = mx.PopulationPK(2, route="bolus").fit(table, seed=1, progress=False)
    >>> fit.partition().loc[[0, 19]].tolist()
    [0, 1]
    """

    weights: Any
    route: str = "infusion"
    error: str = "combined"
    flip_flop: bool = False
    mu: Any = None
    sd: Any = None
    sigma: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.weights, Integral) and not isinstance(self.weights, bool):
            self._set("weights", Dirichlet(int(self.weights)))
        if not isinstance(self.weights, _STICKS):
            raise TypeError(
                f"{self._label('weights')} must be a number of components or one of "
                f"{[kind.__name__ for kind in _STICKS]}, not {self.weights!r}."
            )
        for name, choices in (("route", ROUTES), ("error", ERRORS), ("flip_flop", (False, True))):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{self._label(name)} must be one of {choices}, not {value!r}.")
        if self.flip_flop and self.route != "oral":
            raise ValueError("flip_flop is about absorption, so it needs route='oral'.")
        for name in ("mu", "sd"):
            if not isinstance(given := getattr(self, name), dict | None):
                raise TypeError(f"{self._label(name)} must be a dict like {{'log_volume': prior}}.")
            self._set(name, dict(given) if given else None)
        if not all(isinstance(prior, Normal) for prior in (self.mu or {}).values()):
            raise TypeError(f"{self._label('mu')} must hold a priors.Normal for each name.")
        if self.sigma is not None:
            each = tuple(self.sigma) if isinstance(self.sigma, list | tuple) else (self.sigma,)
            if len(each) != len(names := sigma_names(self.error)):
                raise ValueError(f"{self._label('sigma')} needs a prior for each of {names}.")
            self._set("sigma", each)
        for prior in (*(self.sd or {}).values(), *(self.sigma or ())):
            is_plain = isinstance(prior, Prior) and not isinstance(prior, HierarchicalPrecision)
            if not is_plain or prior.support[0] < 0:
                raise TypeError(
                    "PopulationPK's sd and sigma take priors on the positive numbers, such as "
                    f"priors.LogNormal or priors.HalfNormal, not {prior!r}."
                )
            prior_row(prior)

    def fit(
        self,
        table: pd.DataFrame,
        *,
        covariates: Any = (),
        lloq: float | None = None,
        seed: int | None = None,
        chains: int = 4,
        draws: int | None = None,
        sampler: str = "auto",
        budget: float = BUDGET,
        progress: bool = True,
    ) -> PKFit:
        """Sample the posterior.

        Parameters
        ----------
        table : DataFrame
            The events: ``ID``, ``TIME``, ``DV`` and ``AMT``, and any of ``RATE`` or ``DUR``,
            ``EVID``, ``MDV``, ``ADDL``, ``II``, ``BLQ`` or ``CENS``, ``LLOQ`` and ``C``. As in
            NONMEM, rows at the same time happen in the order listed.
        covariates : str or list of str
            Continuous columns, constant within a subject, that join its parameters in the mixture.
        lloq : float, optional
            The limit of quantification. A lower ``DV`` is known only to be below it.
        seed, chains, draws, sampler, budget, progress
            As in `Mixture.fit`. "auto" is the Gibbs sampler, which is the faster, and copes with
            subjects whose cluster is in doubt.
        """
        settings = Settings.checked(seed, chains, draws, budget, progress)
        with preparing() as stopwatch:
            model, study, started = self._begin(table, covariates, lloq, sampler, settings)
        posterior, permutations, verdict, record = sample(started, settings, stopwatch)
        posterior = population.with_subjects(posterior, study)
        misfit = checking.predictive_notes(posterior, study, self.error)
        verdict = replace(verdict, notes=study.notes + verdict.notes + misfit)
        fit = PKFit(model, Described(posterior, permutations), verdict, record, study)
        warned(fit)
        return fit

    def export(
        self,
        folder: str | PathLike[str],
        table: pd.DataFrame,
        *,
        covariates: Any = (),
        lloq: float | None = None,
        seed: int | None = None,
        sampler: str = "nuts",
    ) -> Path:
        """Write the Stan file, its data and starting values, and return the file's path.

        Stan numbers the subjects from 1, in order of ``ID``.
        """
        settings = Settings.checked(seed, 4, None, BUDGET, False)
        *_, started = self._begin(table, covariates, lloq, sampler, settings)
        return export.write(Path(folder), *started.standalone())

    def priors(self) -> dict[str, Any]:
        """The prior of each unknown, by name. A fit's `model` has the defaults filled in."""
        return {
            "weight": self.weights,
            **{f"mu[{name}]": prior for name, prior in (self.mu or {}).items()},
            **{f"sd[{name}]": prior for name, prior in (self.sd or {}).items()},
            "correlation": _Lkj(),
            **dict(zip(sigma_names(self.error), self.sigma or (), strict=False)),
        }

    def _begin(
        self, table: Any, covariates: Any, lloq: Any, sampler: str, settings: Settings
    ) -> tuple[PopulationPK, Study, Sampler]:
        if sampler not in _SAMPLERS:
            raise ValueError(f"sampler must be one of {_SAMPLERS}, not {sampler!r}.")
        study = events.read(table, self.route, self.error, covariates, lloq)
        self._check(study)
        sigma = self.sigma or self._default_sigma(study)
        found = individual.estimate(study, self.error, self.flip_flop, population.medians(sigma))
        points = np.hstack([found.theta, study.covariates])
        spread, n = points.std(axis=0), len(study.parameters)
        # The parameters are logs, so a change of units only moves their centre.
        reach = np.append(np.maximum(1.5 * spread[:n], 1), 1.5 * spread[n:])
        mu = dict(
            zip(study.names, map(Normal, points.mean(axis=0), reach, strict=True), strict=True)
        )
        within = [_BETWEEN_SUBJECTS] * n + [LogNormal(np.log(0.7 * x), 0.7) for x in spread[n:]]
        sd = dict(zip(study.names, within, strict=True))
        model = replace(self, mu=mu | (self.mu or {}), sd=sd | (self.sd or {}), sigma=sigma)
        labels = {"subject": study.subjects, "parameter": study.parameters}
        problem = population.problem_of(
            pd.DataFrame(points, study.subjects, study.names),
            list(model.mu.values()),
            population.medians(model.sd.values()),
            self.weights,
            partial(population.SubjectComponents, theta_labels=labels),
        )
        scales = [*model.sd.values(), *sigma]
        program = PKProgram(
            problem, problem.rows, 1, study, self.error, self.flip_flop, scales, found
        )
        return model, study, begin(program, sampler, settings.chains, settings.rng())

    def _check(self, study: Study) -> None:
        if unknown := [x for x in (*(self.mu or ()), *(self.sd or ())) if x not in study.names]:
            raise ValueError(f"There are priors for {unknown}, but the names are {study.names}.")
        n_sampled = len(np.unique(study.schedule.subject))
        least = 2 if self.weights.clusters_unknown else max(self.weights.size, 2)
        if n_sampled < least:
            raise ValueError(
                f"{self.weights!r} needs at least {least} subjects with samples after a dose, and "
                f"the table has {n_sampled}. Add subjects, or use fewer components."
            )

    def _default_sigma(self, study: Study) -> tuple[Prior, ...]:
        typical = np.median(study.y[~study.censored & (study.y > 0)])
        return {
            "lognormal": (_RELATIVE_ERROR,),
            "additive": (LogNormal(np.log(0.15 * typical), 1),),
            "combined": (LogNormal(np.log(0.03 * typical), 1), _RELATIVE_ERROR),
        }[self.error]


class _Lkj:
    def __repr__(self) -> str:
        return "LKJ(2)"
