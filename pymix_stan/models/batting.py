"""The ordered binomial mixture of batting rates."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from pymix_stan import backend, columns, limits, priors, starts
from pymix_stan.draws import Draws
from pymix_stan.fit import Fit
from pymix_stan.kernels import Binomial, ScalarComponents
from pymix_stan.models import checks, export
from pymix_stan.models.mixture import prior_fit, warned
from pymix_stan.models.programs.base import log_simplex, stats
from pymix_stan.models.programs.codes import Data, with_options
from pymix_stan.models.programs.scalar import ScalarProgram
from pymix_stan.models.samplers import CAUTIOUS_DELTAS, Sampler, by_chain, flattened
from pymix_stan.models.sampling import preparing, sample
from pymix_stan.models.settings import BUDGET, DRAWS, Settings
from pymix_stan.observations import observe
from pymix_stan.posterior import Problem
from pymix_stan.priors import Specification
from pymix_stan.rows import Rows
from pymix_stan.weights import Dirichlet

# The likelihood, and a flat prior that only guides the search for starts.
_COMPONENTS = ScalarComponents((Binomial(p=priors.Beta(1, 1)),))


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
    first_logit: priors.Normal = priors.Normal(-1.33, 1000**0.5)
    gap: priors.HalfNormal = priors.HalfNormal(1)
    alpha: Any = 1.0

    def __post_init__(self) -> None:
        self._check_whole("k")
        for name, kind in (("first_logit", priors.Normal), ("gap", priors.HalfNormal)):
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{self._label(name)} must be a priors.{kind.__name__}.")
        if isinstance(self.alpha, priors.Prior):
            raise TypeError(f"{self._label('alpha')} must be a number, or one for each group.")
        self._set("alpha", Dirichlet(self.k, self.alpha).alpha)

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
        return warned(Fit(self, *sample(started, settings, stopwatch, relabels=False)))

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
        drawn = _draws(problem.weights.sample(rng, n_draws)[0], np.hstack(steps), chains)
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
        return Problem(_COMPONENTS, Dirichlet(self.k, self.alpha), observed)

    def _begin(self, problem: Problem, rows: Rows, settings: Settings) -> "_OrderedNuts":
        rng = settings.rng()
        search = starts.Search(_COMPONENTS, problem.sketch, rng)
        found = search.dispersed(search.fixed(self.k), settings.chains)
        found = starts.completed(_COMPONENTS, found, self.k, problem.observed.n_units, rng)
        found = found.permuted(np.argsort(found.parameters["p"], axis=1))
        beta = scipy.special.logit(np.clip(found.parameters["p"], 1e-4, 1 - 1e-4))
        steps = np.hstack([beta[:, :1], np.maximum(np.diff(beta), 0.01)])
        data = {
            "N": len(rows),
            "at_bats": rows.extras["size"].astype(int),
            "hits": rows.y.astype(int),
            "count": rows.count,
            "K": self.k,
            "first_logit_mean": self.first_logit.mu,
            "first_logit_sd": self.first_logit.sigma,
            "gap_sd": self.gap.sigma,
            "dirichlet_shape": np.broadcast_to(self.alpha, self.k),
        }
        sampler = _OrderedNuts(
            ScalarProgram(problem, rows, self.k), _draws(found.log_weight, steps, 1), rng
        )
        sampler.data = with_options(data)
        return sampler


def _draws(log_weight: np.ndarray, steps: np.ndarray, chains: int) -> Draws:
    """Draws from the first logit and the gaps."""
    beta = np.cumsum(steps, axis=1)
    p = np.clip(scipy.special.expit(beta), 1e-300, 1 - 2e-16)
    return Draws(log_weight, {"p": p, "beta": beta}, {"delta": steps[:, 1:]}, chains=chains)


class _OrderedNuts(Sampler):
    """NUTS with Stan's own warm-up, which this small model can afford."""

    name = "nuts"
    data: Data
    deltas = CAUTIOUS_DELTAS
    thin = 2  # the tail where one group empties is long, and steps are cheap

    def seconds_per_step(self) -> float:
        return 30 * (2e-6 + 4e-8 * len(self.program.rows) * self.program.k)

    def standalone(self) -> tuple[str, Data, list[Data], str]:
        weight = np.maximum(self.states.weight, 1e-12)
        inits = {
            "weight": weight / weight.sum(axis=1, keepdims=True),
            "mean_logit": np.sum(weight * self.states.parameters["beta"], axis=1),
            "delta": self.states.common["delta"],
        }
        return "batting_mixture", self.data, by_chain(inits), "adapt delta=0.95 "

    def run(self, n_draws: int) -> Draws:
        program, data, inits, _ = self.standalone()
        run = backend.nuts(
            program,
            data,
            inits,
            seed=self.next_seed(),
            warmup=500,
            draws=n_draws,
            thin=self.thin,
            adapt_delta=self.adapt_delta,
        )
        values = flattened(run.values)
        gaps = values.get("delta", np.empty((len(values["weight"]), 0)))
        steps = np.column_stack([values["beta"][:, 0], gaps])
        draws = _draws(log_simplex(values["weight"]), steps, len(inits))
        self.states = draws.last()
        self.spent += len(inits) * (500 + n_draws * self.thin) * self.seconds_per_step()
        return replace(draws, stats=stats(values))
