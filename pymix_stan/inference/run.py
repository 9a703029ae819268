"""Sample, check, repair what can be repaired, and sample again, within a budget."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from pymix_stan import backend
from pymix_stan.backend.threads import one_blas_thread
from pymix_stan.data.draws import Draws, concatenate
from pymix_stan.inference import (
    adequacy,
    checks,
    diagnostics,
    modes,
    rounding,
    searches,
    sensitivity,
    starting,
    surplus,
)
from pymix_stan.inference.diagnostics import Diagnostics, Mixing
from pymix_stan.inference.exploring import Explorer
from pymix_stan.inference.modes import Modes
from pymix_stan.inference.outcome import Outcome
from pymix_stan.inference.samplers import Sampler
from pymix_stan.inference.settings import DRAWS, Sampling, Settings
from pymix_stan.posterior import cells, compress
from pymix_stan.posterior.problem import Posterior, Problem

_MOST_ROUNDS = 30
_TARGET_ESS = 800
_PILOT_DRAWS = 50
_FEWEST_STEPS = 300
"""With fewer left in the budget, another short run or a larger model is not begun."""
_LONG_RUN = 5.0
"""Estimated CPU seconds."""


@dataclass
class Stopwatch:
    """CPU seconds of this process and its finished children."""

    seconds: float = 0.0

    @staticmethod
    def _now() -> float:
        import resource  # Windows has none, and can still load fits

        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    @contextmanager
    def running(self) -> Iterator[None]:
        before = self._now()
        yield
        self.seconds += self._now() - before


@contextmanager
def preparing() -> Iterator[Stopwatch]:
    """Time the reading of the data and the search for starts, for `sample` to add to."""
    stopwatch = Stopwatch()
    with one_blas_thread(), stopwatch.running():
        yield stopwatch


def sample(
    sampler: Sampler,
    settings: Settings,
    stopwatch: Stopwatch,
) -> tuple[Posterior, np.ndarray | None, Diagnostics, Sampling]:
    """The draws as sampled, the permutations that relabel them, the verdict and the record."""
    with one_blas_thread():
        return Run(sampler.program.problem, sampler, settings, stopwatch).finish()


@dataclass
class Run:
    """One fit in progress."""

    problem: Problem
    sampler: Sampler
    settings: Settings
    stopwatch: Stopwatch
    compression_error: float = 0.0
    rounding_error: float = 0.0
    tries_to_cross: int = 0
    kept: Draws | None = None
    """Draws that the next run adds to, `spacing` steps apart."""
    spacing: int = 0
    repairs: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    """Changes that count as repairs only if there is another run."""

    def __post_init__(self) -> None:
        self.explorer = Explorer.of(self.sampler, self.settings.chains)

    def finish(self) -> tuple[Posterior, np.ndarray | None, Diagnostics, Sampling]:
        n_draws = self.settings.draws or DRAWS
        layout = "Sampling: {percentage:3.0f}% of the budget |{bar}| {elapsed}{postfix}"
        options = {"total": self.settings.budget, "disable": not self.settings.progress}
        # The delay keeps the bar out of quick fits, and out of the way of a first compilation.
        bar = backend.progress_bar(bar_format=layout, leave=False, delay=0.5, **options)
        with bar, backend.ticking(lambda: bar.update(0)):
            for rounds_left in reversed(range(_MOST_ROUNDS)):
                if self.kept is None:
                    self._settle(n_draws)
                    n_draws = self._affordable_draws(n_draws)
                posterior, sampled = self._advance(n_draws), self.sampler.program.rows
                repair = self._repair_model(posterior) if rounds_left else ""
                if not repair:
                    outcome, repair = self._judge(posterior, may_move=rounds_left > 0)
                if not repair and rounds_left:
                    repair = self._repair_mixing(outcome.mixing, posterior.draws)
                if not repair:
                    break
                self.repairs += [*self.pending, repair]
                self.pending.clear()
                bar.set_postfix_str(repair, refresh=False)
                bar.update(min(self.sampler.spent, bar.total) - bar.n)
        if self.problem.weights.clusters_unknown:
            outcome = outcome.with_modes(has_rivals=False)
        record = Sampling(
            sampler=self.sampler.name,
            seed=self.settings.seed,
            thin=self.spacing,
            rows=len(sampled),
            compression_error=self.compression_error,
            repairs=self.repairs,
            cpu_seconds=self.stopwatch.seconds,
            resolution=cells.ranges(self.problem),
            rounding_error=self.rounding_error,
            modes=outcome.listed(self.explorer.given_up),
        )
        verdict, draws = self._verdict(outcome), outcome.posterior.draws
        if rounding.takes_shortcut(self.problem):
            draws = rounding.corrected(self.problem, draws)
        result = Posterior(cells.for_results(self.problem), draws)
        return result, outcome.permutations, verdict, record

    def _is_long(self, n_draws: int) -> bool:
        """Whether a Gibbs run with an unknown number of clusters would take a long time."""
        weights, sampler = self.problem.weights, self.sampler
        if not weights.clusters_unknown or weights.argument or sampler.name != "gibbs":
            return False
        return n_draws * sampler.thin * self._seconds_per_step() > _LONG_RUN

    def _seconds_per_step(self) -> float:
        return len(self.sampler.states) * self.sampler.seconds_per_step()

    def _steps_left(self) -> float:
        return (self.settings.budget - self.sampler.spent) / self._seconds_per_step()

    def _settle(self, n_draws: int) -> None:
        """Find the compression and the truncation in short runs, if a whole one would be long."""
        for _ in range(_MOST_ROUNDS):
            if not self._is_long(n_draws):
                return
            self.sampler.thin = int(np.clip(self._steps_left() / n_draws, 1, self.sampler.thin))
            if self.sampler.has_run or self._steps_left() < _FEWEST_STEPS:
                return
            posterior = self._advance(_PILOT_DRAWS)
            if repair := self._repair_rows(posterior) or self._grow(posterior, strictly=True):
                self.repairs += [*self.pending, repair]
                self.pending.clear()

    def _affordable_draws(self, n_draws: int) -> int:
        if self.settings.draws or not self._is_long(n_draws):
            return n_draws
        return int(np.clip(self._steps_left() / self.sampler.thin, _PILOT_DRAWS, n_draws))

    def _advance(self, n_draws: int) -> Posterior:
        with self.stopwatch.running():
            problem, draws = self.problem, self._extend(n_draws)
            self.compression_error = compress.error(
                problem.components, draws, problem.rows, self.sampler.program.rows
            )
            is_checked = rounding.takes_shortcut(problem)
            self.rounding_error = rounding.error(problem, draws) if is_checked else 0.0
        return Posterior(problem, draws)

    def _extend(self, n_draws: int) -> Draws:
        """Run on, and return `n_draws` evenly spaced over the steps kept and the new ones."""
        earlier, new = self.kept, self.sampler.run(n_draws)
        self.kept = None
        if earlier is None:
            self.spacing = self.sampler.thin
            return new
        steps = np.arange(1, n_draws + 1)
        at = np.concatenate(
            [steps * self.spacing, n_draws * self.spacing + steps * self.sampler.thin]
        )
        self.spacing += self.sampler.thin
        is_new, draw = np.divmod(np.searchsorted(at, steps * self.spacing), n_draws)
        chosen = is_new * len(earlier) + draw + n_draws * np.arange(new.chains)[:, None]
        return replace(concatenate([earlier, new]).take(chosen.ravel()), chains=new.chains)

    @property
    def _may_search(self) -> bool:
        return self.sampler.spent < self.settings.budget / 2

    def _judge(self, posterior: Posterior, may_move: bool) -> tuple[Outcome, str]:
        """Check the draws, shared by mass if they are of separate modes; or move the chains."""
        draws, explorer, sampler = posterior.draws, self.explorer, self.sampler
        outcome, masses, repair = Outcome.of(posterior, Modes.one(len(draws))), None, ""
        if not self.problem.weights.clusters_unknown:
            outcome = outcome.with_modes(explorer.has_rivals)
        if (found := outcome.modes).n_basins > 1 and not outcome.mixing.converged:
            may_move &= explorer.can_move and self._steps_left() > len(draws) / draws.chains
            with self.stopwatch.running():
                masses = explorer.weighed(posterior, found, sampler)
                if may_move and masses:
                    searches = self._may_search
                    self.sampler, repair = explorer.by_mass(draws, found, masses, sampler, searches)
                elif may_move:
                    self.sampler, repair = explorer.spread(draws, found, sampler)
        return outcome if repair else explorer.shared(outcome, masses, sampler.rng), repair

    def _repair_rows(self, posterior: Posterior) -> str:
        """Mend the rounding and the compression. Returns what was done."""
        problem = self.problem
        if self.rounding_error > rounding.TOLERANCE and not self._obstacle:
            self.problem = rounding.with_cells(problem)
            self._begin_again("gibbs" if problem.components.imputes_rows else self.sampler.name)
            return "read the rounded values as their exact cells"
        if self.compression_error > compress.TOLERANCE:
            if self.sampler.program.rows is problem.compressed:
                # The error falls as a high power of the bins' width, once spikes fit none.
                finer = 3 if self.compression_error > 1 else 2
                self.problem = replace(problem, bins=problem.bins * finer)
            if self.compression_error > 1:
                # The starts may have been fitted to the nodes and not to the data.
                self._begin_again(self.sampler.name)
            self.sampler.refine(self.problem)
            return f"refined the compression to {len(self.problem.compressed)} rows"
        return ""

    def _repair_model(self, posterior: Posterior) -> str:
        """Mend what makes the draws wrong. Returns what was done."""
        # This comes first: spikes on the nodes of a coarse compression pass for a better mode.
        if repair := self._repair_rows(posterior):
            return repair
        # A long run with no budget left is too short to converge from any start.
        is_hopeless = self._is_long(_PILOT_DRAWS) and self._steps_left() < _FEWEST_STEPS
        if self.explorer.can_move and not is_hopeless:
            with self.stopwatch.running():
                self.sampler, repair = self.explorer.without_negligible(
                    posterior, self.sampler, self._may_search
                )
            if repair:
                return repair
        if (cheaper := self.sampler.economised(posterior.draws)) is not self.sampler:
            self.sampler = cheaper
            self.pending.append("merged the groups that shared a distribution in every draw")
        return self._grow(posterior)

    @property
    def _obstacle(self) -> str:
        return rounding.obstacle(self.problem, self.settings.sampler == "nuts")

    def _grow(self, posterior: Posterior, *, strictly: bool = False) -> str:
        """Hold more components, if the draws need them. Returns what was done."""
        if self._steps_left() < _FEWEST_STEPS:
            return ""
        states = posterior.draws.last()
        problem, sticks = (
            self.problem,
            replace(posterior, draws=self.sampler.sticks(posterior.draws)),
        )
        if more := self.sampler.parts_lacking(posterior.draws):
            self.sampler = self.sampler.widened(states, more)
            return f"made room for {more} more distributions"
        k = 0 if problem.weights.size else self._truncation_needed(sticks, strictly)
        if (k := min(k, searches.longest_truncation(problem))) > sticks.draws.k:
            self.sampler = self.sampler.lengthened(states, k)
            return f"raised the truncation to {k}"
        return ""

    def _begin_again(self, name: str) -> None:
        old = self.sampler
        self.sampler = starting.begin(self.problem, name, self.settings.chains, old.rng)
        self.sampler.spent = old.spent
        self.explorer = Explorer.of(self.sampler, self.settings.chains)

    def _truncation_needed(self, posterior: Posterior, strictly: bool = False) -> int:
        draws, n_units = posterior.draws, self.problem.observed.n_units
        lost = diagnostics.lost_clusters(draws.log_weight[:, -1], n_units)
        is_tight = strictly and lost > diagnostics.MOST_LOST_CLUSTERS
        if not is_tight and not diagnostics.is_cut_short(posterior):
            return draws.k
        weights = self.problem.weights
        if lost < 2:
            return starting.extended_truncation(weights, n_units, draws)
        n_clusters = int(np.quantile(diagnostics.expected_clusters(draws.weight, n_units), 0.9)) + 1
        k = starting.truncation(weights, n_units, n_clusters, draws.common.get("alpha"))
        return min(max(k, math.ceil(1.25 * draws.k) + 1), searches.LONGEST_TRUNCATION)

    def _repair_mixing(self, mixing: Mixing, draws: Draws) -> str:
        """Take smaller steps or more of them, if the budget allows. Returns what was done."""
        sampler = self.sampler
        if mixing.is_divided and self.settings.draws is None and sampler.collapse():
            self.pending.append("added splits and merges")
        affordable = int(self._steps_left() * draws.chains / len(draws))
        if mixing.divergences and (other := sampler.replacement()):
            self.sampler = other
            return f"changed to sampler={other.name!r}"
        if mixing.divergences and affordable >= 2 * sampler.thin and sampler.take_smaller_steps():
            return "took smaller steps"
        if mixing.converged or self.settings.draws is not None:
            return ""
        self.tries_to_cross += mixing.in_separate_modes
        # Draws far from agreement are taken for warm-up, and the others are added to.
        keeps = mixing.r_hat < 1.15 and not mixing.divergences
        growth = np.clip(_TARGET_ESS / max(mixing.ess, 1), 2, 10) - keeps
        thin = min(math.ceil(growth * self.spacing), affordable)
        # An R-hat this high means that hardly a chain has crossed.
        is_hopeless = mixing.in_separate_modes and self.tries_to_cross > 1 + (mixing.r_hat < 1.4)
        is_hopeless &= not (sampler.name == "gibbs" and sampler.program.collapsed.moves)
        if thin <= (0.25 if keeps else 1) * self.spacing or is_hopeless:
            return ""
        sampler.thin, self.kept = thin, draws if keeps else None
        return f"lengthened the chains to {thin + keeps * self.spacing} steps a draw"

    def _verdict(self, outcome: Outcome) -> Diagnostics:
        posterior, mixing = outcome.relabelled, outcome.mixing
        if self.settings.draws is None:
            remedy = f"Raise budget= above {self.settings.budget:g}, or simplify the model."
        else:
            remedy = "Raise draws=, or leave it out to sample until the diagnostics pass."
        problems = diagnostics.mixing_problems(mixing, remedy, len(posterior.draws))
        if not outcome.is_confirmed:
            problems.append(
                f"The fit is not settled: only one of {self.explorer.next_search} searches reached "
                "its heaviest modes, so there may be heavier ones. Raise budget=, offer a start=, "
                "or use fewer components."
            )
        if self.sampler.parts_lacking(posterior.draws):
            problems.append("The groups need more distributions than the fit held. Raise budget=.")
        sticks = replace(posterior, draws=self.sampler.sticks(posterior.draws))
        weights, k = self.problem.weights, sticks.draws.k
        if weights.is_truncated and diagnostics.is_cut_short(sticks):
            needed = self._truncation_needed(sticks) - weights.n_fixed
            advice = f"Use truncation={needed}, or leave it to the fit."
            if weights.size is None:
                advice = "Raise budget=, or give the concentration or discount a smaller value."
            if k >= self.problem.components.most_components:
                advice = f"The {checks.covariance_limit(self.problem)}"
            problems.append(
                f"The truncation at {k - weights.n_fixed} components is too small: the last "
                f"stick holds {sticks.draws.weight[:, -1].mean():.2g} of the weight. {advice}"
            )
        if self.compression_error > compress.TOLERANCE:
            problems.append(
                f"Compressing the rows shifts the log-likelihood by {self.compression_error:.2g}. "
                "Round the data to the digits that matter, so that equal rows merge exactly."
            )
        problems += diagnostics.unidentified(posterior)
        notes = self.problem.components.notes(self.problem.observed.distinct)
        notes += modes.described(posterior, outcome.modes, outcome.has_masses)
        notes += sensitivity.notes(posterior, mixing.ess)
        notes += adequacy.lack_of_fit(posterior) + surplus.nearly_empty(posterior)
        if self.problem.components.rows_are_estimates:
            notes += surplus.ill_determined(posterior)
        elif not self.problem.components.is_ordered:
            problems += surplus.redundant(posterior)
        if self.rounding_error > rounding.TOLERANCE:
            (problems if self.rounding_error > 1 else notes).append(
                f"The rounding of the values can move the posterior by {self.rounding_error:.2g} "
                f"sds, and {self._obstacle}. Change that, or state a finer resolution=."
            )
        return Diagnostics(problems, notes, mixing.r_hat, mixing.ess, mixing.divergences)
