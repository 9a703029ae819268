"""Start the chains from the individual fits, and run either sampler guided by them."""

from dataclasses import replace

import numpy as np

from pymix_stan import backend, starts
from pymix_stan.draws import Draws
from pymix_stan.models import starting
from pymix_stan.models.programs.codes import Data
from pymix_stan.models.samplers import (
    CAUTIOUS_DELTAS,
    Gibbs,
    Sampler,
    by_chain,
    centred_sticks,
    flattened,
)
from pymix_stan.pk.program import PKProgram, sigma_names

_WINDOWS = (30, 70)
_PASSING_CLUSTER = 8
"""Steps are kept small enough for a spare component to take this many subjects."""
_DEEPEST_TREE = 8


def begin(program: PKProgram, sampler: str, chains: int, rng: np.random.Generator) -> Sampler:
    """Run EM on the individual fits, and spread the chains among its solutions."""
    problem, found = program.problem, program.found
    weights, n_subjects = problem.weights, problem.observed.n_units
    search = starts.Search(problem.components, problem.sketch, rng)
    if weights.clusters_unknown:
        solutions = search.growing(weights.size or starting.LONGEST_TRUNCATION)
    else:
        solutions = search.fixed(weights.size or 1)
    k = weights.size or starting.truncation(weights, n_subjects, solutions.draws.k, None)
    states = starting.arranged(problem, search.dispersed(solutions, chains), rng)
    states = starts.completed(problem.components, states, k, n_subjects, rng)
    # The individual fits are shrunken, so their scatter leaves out their own uncertainty.
    cov = states.parameters["cov"] + np.pad(found.blur, (0, program.study.covariates.shape[1]))
    spread = np.exp(rng.normal(0, 1 / np.sqrt(n_subjects + 2), (len(found.sigma), chains)))
    common = dict(zip(sigma_names(program.error), found.sigma[:, None] * spread, strict=True))
    common["theta"] = np.tile(found.theta, (chains, 1, 1))
    states = replace(states, parameters=states.parameters | {"cov": cov}, common=common)
    return (GuidedNuts if sampler == "nuts" else GuidedGibbs)(replace(program, k=k), states, rng)


class GuidedGibbs(Gibbs):
    """The Gibbs sampler, whose guide follows the draws from one run to the next."""

    program: PKProgram

    def __init__(self, program: PKProgram, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        self.thin = 6 if program.problem.weights.clusters_unknown else 3

    def run(self, n_draws: int) -> Draws:
        draws = super().run(n_draws)
        if n_draws >= _WINDOWS[0]:
            self.program = self.program.guided_by(draws)
        return draws


class GuidedNuts(Sampler):
    """NUTS with a diagonal metric, so that a step is linear in the number of subjects.

    The guide has already removed the correlations within and between subjects.
    """

    name = "nuts"
    program: PKProgram

    def __init__(self, program: PKProgram, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        self.centred = centred_sticks(program, states, len(program.study.subjects))
        if program.problem.weights.clusters_unknown:
            self.deltas = CAUTIOUS_DELTAS
        raw = program.nuts_start(states, self.centred)
        raw["raw_theta"] = rng.normal(size=raw["raw_theta"].shape)
        self.position = {name: values for name, values in raw.items() if values.size}
        self.metric = self._limited(program.nuts_scales(states, self.centred) ** 2)
        self.step_sizes = [0.3] * len(states)
        self.windows: tuple[int, ...] = _WINDOWS
        self.gradients_per_step = 15.0

    def seconds_per_step(self) -> float:
        return self.gradients_per_step * self.program.gradient_seconds()

    def standalone(self) -> tuple[str, Data, list[Data], str]:
        data, method = self.program.nuts_data(self.centred), f"adapt delta={self.adapt_delta} "
        return self.program.nuts_name, data, by_chain(self.position), method

    def run(self, n_draws: int) -> Draws:
        for window in self.windows:
            draws = self._advance(20, window, 1)
            # raw_theta is about standard normal under any guide, so the chains need not be moved.
            self.program = self.program.guided_by(draws)
        self.windows = ()
        return self._advance(50, n_draws, self.thin)

    def _advance(self, warmup: int, n_draws: int, thin: int) -> Draws:
        """Adapt the step size and draw; then learn the metric for next time from the draws."""
        values = backend.nuts(
            *self.standalone()[:3],
            seed=self.next_seed(),
            warmup=warmup,
            draws=n_draws,
            thin=thin,
            inv_metric=list(self.metric),
            step_size=self.step_sizes,
            adapt_delta=self.adapt_delta,
            max_treedepth=_DEEPEST_TREE + (self.adapt_delta > CAUTIOUS_DELTAS[0]),
            digits=self._digits(),
        ).values
        draws = self.program.read(flattened(values), len(self.metric))
        self.states = draws.last()
        self.position = {name: values[name][:, -1] for name in self.position}
        variances = {name: values[name].var(axis=1) for name in self.position}
        for name in variances.keys() - {"raw_mu", "raw_stick"}:
            # These mean the same in every chain, whatever its labels.
            variances[name][:] = variances[name].mean(axis=0)
        learned = np.hstack(list(variances.values()))
        self.metric = self._limited((n_draws * learned + 5 * self.metric) / (n_draws + 5))
        self.step_sizes = values["stepsize__"][:, -1].tolist()
        self.gradients_per_step = float(values["n_leapfrog__"].mean())
        self.spent += len(learned) * (warmup + n_draws * thin) * self.seconds_per_step()
        return draws

    def _limited(self, metric: np.ndarray) -> np.ndarray:
        """An empty component roams its prior, and would diverge at that pace once it fills."""
        if not self.program.problem.weights.clusters_unknown:
            return metric
        first = self.position["raw_theta"].shape[1]
        at = slice(first, first + self.position["raw_mu"].shape[1])
        sizes = np.full(self.states.log_weight.shape, _PASSING_CLUSTER)
        most = self.program.mu_scales(
            self.states.parameters["cov"][:, 0] + self.program.kernel_data["blur"], sizes
        )
        metric[:, at] = np.minimum(metric[:, at], most**2)
        return metric
