"""The ordered binomial mixture of batting rates."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import scipy

from pymix_stan.data import columns, limits
from pymix_stan.data.draws import Arrays, Draws, Parameters, Variable
from pymix_stan.data.observations import Observations, observe
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import Data, with_options
from pymix_stan.inference import checks, export, starting
from pymix_stan.inference.nuts import NutsDriver
from pymix_stan.inference.programs import Program
from pymix_stan.inference.run import preparing
from pymix_stan.inference.settings import BUDGET, DRAWS, Settings
from pymix_stan.kernels import Binomial, ScalarComponents
from pymix_stan.models.mixture import fitted, prior_fit, warned
from pymix_stan.posterior.problem import Problem
from pymix_stan.priors import Beta, HalfNormal, Normal, Prior, Specification
from pymix_stan.results.fit import Fit
from pymix_stan.weights import Dirichlet


class OrderedRates(ScalarComponents):
    """Binomial components with ordered logits `beta`. Their flat prior only guides the starts."""

    is_ordered: ClassVar = True

    def observe(
        self, data: Any, given: dict[str, Any], like: Observations | None = None
    ) -> Observations:
        if "trials" not in given:
            given = {"trials" if name == "at_bats" else name: x for name, x in given.items()}
        return super().observe(data, given, like)

    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        result = super().variables(parameters)
        if "beta" in parameters:
            result["beta"] = result["p"]._replace(values=parameters["beta"])
        return result


@dataclass(frozen=True, repr=False)
class BattingMixture(Specification):
    """Players in `k` groups with ordered rates: hits ~ Binomial(at_bats, p[group]).

    logit p = beta, with beta[j + 1] = beta[j] + delta[j].

    Parameters
    ----------
    k : int
        The number of groups.
    first_logit : priors.Normal
        The prior on beta[0].
    gap : priors.HalfNormal
        The prior on each delta.
    alpha : float or sequence of float
        The weights are Dirichlet(alpha).

    Examples
    --------
    >>> import pymix_stan as mx
    >>> hits = mx.datasets.batting().hits
    >>> fit = mx.BattingMixture(2).fit(hits, at_bats=45, seed=1, progress=False)
    >>> fit.rates().shape
    (18, 3)
    """

    k: int = 2
    first_logit: Normal = Normal(-1.33, 1000**0.5)
    gap: HalfNormal = HalfNormal(1)
    alpha: Any = 1.0

    def __post_init__(self) -> None:
        self._check_whole("k")
        for name, kind in (("first_logit", Normal), ("gap", HalfNormal)):
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{self._label(name)} must be a priors.{kind.__name__}.")
        if isinstance(self.alpha, Prior):
            raise TypeError(f"{self._label('alpha')} must be a number, or one for each group.")
        self._set("alpha", Dirichlet(self.k, self.alpha).alpha)

    @property
    def components(self) -> OrderedRates:
        return OrderedRates((Binomial(p=Beta(1, 1)),))

    def fit(
        self,
        hits: Any,
        *,
        at_bats: Any,
        counts: Any = None,
        seed: int | None = None,
        chains: int = 4,
        draws: int | None = None,
        sampler: str = "auto",
        budget: float = BUDGET,
        progress: bool = True,
    ) -> Fit:
        """Sample the posterior. `at_bats` is one number or one for each player.

        The other arguments are those of `Mixture.fit`.
        """
        if sampler not in ("auto", "nuts"):
            raise ValueError(f"The batting model's priors need sampler='nuts', not {sampler!r}.")
        settings = Settings.checked(seed, chains, draws, budget, progress)
        with preparing() as stopwatch:
            problem = self._problem(hits, at_bats, counts)
            checks.check_enough(problem.weights, problem.observed)
            started = self._begin(problem, problem.rows, settings)
        return warned(fitted(self, started, settings, stopwatch))

    def sample_prior(
        self,
        hits: Any,
        *,
        at_bats: Any,
        seed: int | None = None,
        chains: int = 4,
        draws: int = DRAWS,
    ) -> Fit:
        """Draw from the prior; every draw is ordered."""
        settings = Settings.checked(seed, chains, draws, BUDGET, False)
        problem = self._problem(hits, at_bats, None)
        rng, n_draws = settings.rng(), chains * draws
        checks.check_draws(problem, self.k, n_draws)
        steps = [
            self.first_logit.sample(rng, (n_draws, 1)),
            self.gap.sample(rng, (n_draws, self.k - 1)),
        ]
        drawn = Draws(
            problem.weights.sample(rng, n_draws)[0], *_from_steps(np.hstack(steps)), chains=chains
        )
        return prior_fit(self, problem, drawn, settings, rng)

    def export(
        self,
        folder: str | PathLike[str],
        hits: Any,
        *,
        at_bats: Any,
        counts: Any = None,
        seed: int | None = None,
    ) -> Path:
        """Write the Stan file, its data and starting values, and return the file's path."""
        problem = self._problem(hits, at_bats, counts)
        started = self._begin(
            problem, problem.observed.rows, Settings.checked(seed, 4, None, BUDGET, False)
        )
        return export.write(Path(folder), *started.standalone())

    def priors(self) -> dict[str, Any]:
        """The prior of each unknown, by name."""
        return {
            "weight": Dirichlet(self.k, self.alpha),
            "beta[0]": self.first_logit,
            "delta": self.gap,
        }

    def _problem(self, hits: Any, at_bats: Any, counts: Any) -> Problem:
        made = columns.series(hits, "hits")
        successes = columns.whole_numbers(made, "hits")
        trials = columns.whole_numbers(columns.beside(at_bats, made.index, "at_bats"), "at_bats")
        columns.refuse(successes > trials, made, "hits", "exceed at_bats", "Correct those rows.")
        remedy = 'Use Mixture("binomial", k), which has no such limit.'
        limits.check(trials.max(), "the largest of at_bats", remedy, limits.MOST_INTEGER)
        observed = observe(made, {"trials": trials, "counts": counts})
        return Problem(self.components, Dirichlet(self.k, self.alpha), observed)

    def _begin(self, problem: Problem, rows: Rows, settings: Settings) -> NutsDriver:
        starts = starting.Starts.of(problem, settings.chains, settings.rng())
        found = starts.prepared()
        found = found.permuted(np.argsort(found.parameters["p"], axis=1))
        beta = scipy.special.logit(np.clip(found.parameters["p"], 1e-4, 1 - 1e-4))
        steps = np.hstack([beta[:, :1], np.maximum(np.diff(beta), 0.01)])
        states = Draws(found.log_weight, *_from_steps(steps))
        sampler = NutsDriver(BattingProgram(problem, rows, self.k, self), states, starts.rng)
        sampler.thin = 2  # the tail where one group empties is long, and steps are cheap
        return sampler


def _from_steps(steps: np.ndarray) -> tuple[Parameters, Parameters]:
    """The parameters, and what they have in common, from the first logit and the gaps."""
    beta = np.cumsum(steps, axis=1)
    p = np.clip(scipy.special.expit(beta), 1e-300, 1 - 2e-16)
    return {"p": p, "beta": beta}, {"delta": steps[:, 1:]}


@dataclass(frozen=True, eq=False)
class BattingProgram(Program):
    model: BattingMixture

    nuts_name = "batting_mixture"

    @property
    def kernel_data(self) -> Data:
        rows, model = self.rows, self.model
        return {
            "N": len(rows),
            "at_bats": rows.extras["size"].astype(int),
            "hits": rows.y.astype(int),
            "count": rows.count,
            "first_logit_mean": model.first_logit.mu,
            "first_logit_sd": model.first_logit.sigma,
            "gap_sd": model.gap.sigma,
        }

    def nuts_data(self, centred: int) -> Data:
        shapes = np.broadcast_to(self.model.alpha, self.k)
        return with_options(self.kernel_data | {"K": self.k, "dirichlet_shape": shapes})

    def kernel_raw(self, states: Draws) -> Arrays:
        mean = np.sum(states.weight * states.parameters["beta"], axis=1)
        return {"mean_logit": mean, "delta": states.common["delta"]}

    def nuts_start(self, states: Draws, centred: int) -> Arrays:
        weight = np.maximum(states.weight, 1e-12)
        return self.kernel_raw(states) | {"weight": weight / weight.sum(axis=1, keepdims=True)}

    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        gaps = values.get("delta", np.empty((len(values["weight"]), 0)))
        return _from_steps(np.column_stack([values["beta"][:, 0], gaps]))

    def gradient_seconds(self) -> float:
        return 2e-6 + 4e-8 * len(self.rows) * self.k
