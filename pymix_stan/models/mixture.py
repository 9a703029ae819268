"""The general mixture model: check, start, sample, relabel."""

import difflib
import warnings
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pymix_stan import kernels
from pymix_stan.data.draws import Draws
from pymix_stan.data.observations import by_name, refuse_unused
from pymix_stan.inference import checks, export, rounding, starting
from pymix_stan.inference.diagnostics import ConvergenceWarning, Diagnostics
from pymix_stan.inference.run import Stopwatch, preparing, sample
from pymix_stan.inference.samplers import Sampler
from pymix_stan.inference.settings import BUDGET, DRAWS, Sampling, Settings
from pymix_stan.kernels import Components, Kernel
from pymix_stan.posterior import cells
from pymix_stan.posterior.problem import Posterior, Problem
from pymix_stan.priors import Specification
from pymix_stan.results.described import Described
from pymix_stan.results.fit import Fit
from pymix_stan.weights import Dirichlet, WeightPrior

SILENT = ContextVar("SILENT", default=False)
"""Set by a caller that gathers the diagnostics of many fits into one warning."""

_SAMPLERS = ("auto", "nuts", "gibbs")
_OF_THE_FIT = ("resolution", "start")
"""Arguments by row that new rows never take."""


def as_kernel(kernel: Any) -> Kernel:
    if isinstance(kernel, str):
        known = {name.replace("_", ""): cls for name, cls in kernels.REGISTRY.items()}
        name = "".join(filter(str.isalpha, kernel.lower()))
        if name not in known:
            close = difflib.get_close_matches(kernel.lower(), kernels.REGISTRY, 1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(
                f"There is no kernel {kernel!r}. {hint}Choose from {list(kernels.REGISTRY)}."
            )
        if known[name] is kernels.Regression:
            raise ValueError('A regression needs its formula: Regression("y ~ x").')
        return known[name]()
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"kernel must be a kernel such as Normal(), its name or a list, not {kernel!r}."
        )
    return kernel


@dataclass(frozen=True, repr=False)
class Mixture(Specification):
    """A mixture model: p(y) = sum_k weight[k] f(y | parameters[k]).

    Parameters
    ----------
    kernel : Kernel, str or list of them
        The family of every component, or a list with one kernel for each. Under a process,
        the last of a list serves the process and each of the others one component beside it.
    weights : weight prior or int, optional
        An integer K means ``Dirichlet(K)``. With a list of kernels it may be left out.

    Examples
    --------
    >>> import pymix_stan as mx
    >>> fit = mx.Mixture("normal", 2).fit(mx.datasets.faithful().eruptions, seed=1, progress=False)
    >>> fit.summary().loc[["mu[0]", "mu[1]"], "mean"].round(1).tolist()
    [2.0, 4.3]
    """

    kernel: Any
    weights: Any = None

    def __post_init__(self) -> None:
        weights = self.weights
        if isinstance(self.kernel, list | tuple):
            if not self.kernel:
                raise ValueError("The list of kernels is empty. Give one for each component.")
            self._set("kernel", tuple(map(as_kernel, self.kernel)))
            weights = len(self.kernel) if weights is None else weights
        else:
            self._set("kernel", as_kernel(self.kernel))
        if isinstance(weights, Integral) and not isinstance(weights, bool):
            weights = Dirichlet(int(weights))
        if not isinstance(weights, WeightPrior):
            raise TypeError(
                "weights must be a number of components, or a weight prior such as "
                f"DirichletProcess(), not {weights!r}."
            )
        self._set("weights", weights)
        checks.check_model(self.components, self.all_weights)

    @property
    def all_weights(self) -> WeightPrior:
        """The prior on the weights of every component, those of fixed kernels included."""
        n_fixed = len(self.components.kernels) - 1
        return (
            self.weights.beside(n_fixed)
            if n_fixed and self.weights.clusters_unknown
            else self.weights
        )

    @property
    def components(self) -> Components:
        return kernels.assemble(self.kernel if isinstance(self.kernel, tuple) else (self.kernel,))

    def fit(
        self,
        data: Any,
        *,
        seed: int | None = None,
        chains: int = 4,
        draws: int | None = None,
        sampler: str = "auto",
        budget: float = BUDGET,
        progress: bool = True,
        start: Any = None,
        **observed: Any,
    ) -> Fit:
        """Sample the posterior.

        Parameters
        ----------
        data : list, array, Series, DataFrame or Intervals
        seed : int, optional
            The same seed gives the same draws on the same machine.
        chains : int
        draws : int, optional
            Draws from each chain. By default the chains are lengthened until the diagnostics
            pass, and 1,000 evenly spaced draws of each are kept.
        sampler : {"auto", "nuts", "gibbs"}
        budget : float
            The estimated CPU seconds after which no more is done to make the diagnostics pass.
        progress : bool
            Whether to show a progress bar.
        start : list, array, Series or a column's name, optional
            A cluster for each row, such as another method's, to search from beside the fit's own
            starts. The posterior stays the same.
        **observed
            How the data were observed: ``counts``, ``trials``, ``exposure``, ``se``, ``labels``,
            ``subject``, ``groups``, ``coords`` (each one value per row)
            and ``truncate=(low, high)``. ``resolution`` is the step to which values were recorded:
            a number, a dict by column or one for each row. 0 is exact; by default it is inferred.

        Warns
        -----
        ConvergenceWarning
            If the fit does not pass its diagnostics.
        """
        settings = Settings.checked(seed, chains, draws, budget, progress)
        settings = replace(settings, sampler=sampler)
        with preparing() as stopwatch:
            problem = self._problem(data, observed | {"start": start}, sampler)
            if rounding.is_likely_to_fail(problem) and not rounding.obstacle(problem, False):
                problem = rounding.with_cells(problem)
            checks.check_size(problem, settings.chains * (settings.draws or DRAWS))
            started = starting.begin(problem, sampler, settings.chains, settings.rng())
        return warned(fitted(self._filled(problem), started, settings, stopwatch))

    def sample_prior(
        self,
        data: Any,
        *,
        seed: int | None = None,
        chains: int = 4,
        draws: int = DRAWS,
        **observed: Any,
    ) -> Fit:
        """Draw from the prior. The data only scale the default priors and count the rows."""
        settings = Settings.checked(seed, chains, draws, BUDGET, False)
        refuse_unused(observed, "sample_prior()", "start")
        problem = self._problem(data, observed, None)
        rng, n_draws, n_units = settings.rng(), settings.chains * draws, problem.observed.n_units
        k = problem.weights.size or starting.prior_truncation(problem.weights, n_units, rng)
        checks.check_draws(problem, k, n_draws)
        drawn = replace(starting.prior_draws(problem, k, n_draws, rng), chains=settings.chains)
        return prior_fit(self._filled(problem), cells.for_results(problem), drawn, settings, rng)

    def export(
        self,
        folder: str | PathLike[str],
        data: Any,
        *,
        seed: int | None = None,
        sampler: str | None = None,
        **observed: Any,
    ) -> Path:
        """Write one Stan file, its data and starting values, for plain CmdStan to run.

        The rows are written as given, not compressed. Returns the path of the Stan file, whose
        first lines give the commands. The sampler is NUTS unless the model needs Gibbs. Rounded
        values are written as cells if `resolution` is given, or if clusters could settle on ties;
        where values are heaped, equal rows are then merged and sorted.
        """
        settings = Settings.checked(seed, 4, None, BUDGET, False)
        sampler = sampler or "auto"
        problem = self._problem(data, observed, sampler)
        is_stated = problem.resolution is not None and not problem.resolution.inferred
        wants_cells = is_stated or rounding.is_likely_to_fail(problem)
        if wants_cells and not rounding.obstacle(problem, sampler == "nuts"):
            problem = rounding.with_cells(problem)
        if sampler == "auto":
            sampler = "gibbs" if starting.refusal(problem, "nuts") else "nuts"
        started = starting.begin(problem, sampler, 4, settings.rng(), rows=export.rows_of(problem))
        return export.write(Path(folder), *started.standalone())

    def _problem(self, data: Any, given: dict[str, Any], sampler: str | None) -> Problem:
        if sampler not in (*_SAMPLERS, None):
            raise ValueError(f"sampler must be one of {_SAMPLERS}, not {sampler!r}.")
        data, own = by_name(data, {name: given.get(name) for name in _OF_THE_FIT})
        given = {name: x for name, x in given.items() if name not in _OF_THE_FIT}
        components, weights = self.components, self.all_weights
        observed = weights.observe(components.observe, data, given, components.reads_covariates)
        checks.check_rows(components, weights, observed)
        if sampler is not None:
            checks.check_enough(weights, observed)
        problem = cells.problem_of(components, weights, observed, own["resolution"])
        if own["start"] is not None:
            problem = replace(problem, start=checks.partition_of(own["start"], problem))
        reasons = [
            starting.refusal(problem, name)
            for name in ("nuts", "gibbs")
            if sampler in (name, "auto")
        ]
        if reasons and all(reasons):
            if sampler == "auto":
                raise ValueError(
                    f"No sampler fits this with {self.weights!r}: {' and '.join(reasons)}. Change "
                    "that, or use other weights."
                )
            raise ValueError(f"sampler={sampler!r} cannot fit this: {reasons[0]}. Leave it out.")
        return problem

    def _filled(self, problem: Problem) -> Mixture:
        filled = problem.components.kernels
        kernel = filled if isinstance(self.kernel, tuple) else filled[0]
        weights = self.weights if problem.weights.n_fixed else problem.weights
        return replace(self, kernel=kernel, weights=weights)

    def priors(self) -> dict[str, Any]:
        """The prior or fixed value of each unknown, by name."""
        return {"weight": self.weights, **self.components.priors()}


def fitted(model: Any, sampler: Sampler, settings: Settings, stopwatch: Stopwatch) -> Fit:
    posterior, permutations, verdict, record = sample(sampler, settings, stopwatch)
    return Fit(model, Described(posterior, permutations), verdict, record)


def warned(fit: Fit) -> Fit:
    if not fit.diagnostics.ok and not SILENT.get():
        warnings.warn(" ".join(fit.diagnostics.problems), ConvergenceWarning, stacklevel=3)
    return fit


def prior_fit(
    model: Any, problem: Problem, draws: Draws, settings: Settings, rng: np.random.Generator
) -> Fit:
    held = rng.multinomial(problem.observed.n_units, draws.weight * (1 - 1e-12)) > 0
    posterior = Posterior(
        problem, replace(draws, stats={"n_clusters": held.sum(axis=1)} | draws.stats)
    )
    verdict = Diagnostics([], ["These are independent draws from the prior."], 1.0, len(draws), 0)
    return Fit(
        model, Described(posterior, is_prior=True), verdict, Sampling("prior", settings.seed)
    )
