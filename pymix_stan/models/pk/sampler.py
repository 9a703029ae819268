"""Start the chains from the individual fits, and run either sampler guided by them."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data
from pymix_stan.inference import starting
from pymix_stan.inference.nuts import ADAPT_DELTAS, CAUTIOUS_DELTAS, NutsDriver
from pymix_stan.inference.samplers import Gibbs, Sampler, by_chain, flattened
from pymix_stan.models.pk.program import PKProgram, sigma_names

_WINDOWS = (30, 70)
_PASSING_CLUSTER = 8
"""Steps are kept small enough for a spare component to take this many subjects."""
_DEEPEST_TREE = 8


def begin(program: PKProgram, sampler: str, chains: int, rng: np.random.Generator) -> Sampler:
    """Run EM on the individual fits, and spread the chains among its solutions."""
    problem, found = program.problem, program.found
    n_subjects = problem.observed.n_units
    states = starting.Starts.of(problem, chains, rng).prepared()
    # The individual fits are shrunken, so their scatter leaves out their own uncertainty.
    cov = states.parameters["cov"] + np.pad(found.blur, (0, program.study.covariates.shape[1]))
    spread = np.exp(rng.normal(0, 1 / np.sqrt(n_subjects + 2), (len(found.sigma), chains)))
    common = dict(zip(sigma_names(program.error), found.sigma[:, None] * spread, strict=True))
    common["theta"] = np.tile(found.theta, (chains, 1, 1))
    states = replace(states, parameters=states.parameters | {"cov": cov}, common=common)
    return (GuidedNuts if sampler == "nuts" else GuidedGibbs)(
        replace(program, k=states.k), states, rng
    )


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


class GuidedNuts(NutsDriver):
    """NUTS with a diagonal metric, so that a step is linear in the number of subjects.

    The guide has already removed the correlations within and between subjects.
    """

    program: PKProgram
    warmup, window_warmup = 50, 20

    def __init__(self, program: PKProgram, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        self.deltas = CAUTIOUS_DELTAS if program.problem.weights.clusters_unknown else ADAPT_DELTAS
        raw = program.nuts_start(states, self.centred)
        raw["raw_theta"] = rng.normal(size=raw["raw_theta"].shape)
        self.position = {name: values for name, values in raw.items() if values.size}
        self.metric = self._limited(program.nuts_scales(states, self.centred) ** 2)
        self.windows, self.step_sizes = _WINDOWS, [0.3] * len(states)

    def inits(self) -> list[Data]:
        return by_chain(self.position)

    def tuning(self) -> dict[str, Any]:
        return {
            "inv_metric": list(self.metric),
            "step_size": self.step_sizes,
            "max_treedepth": _DEEPEST_TREE + (self.deltas[0] > CAUTIOUS_DELTAS[0]),
            "digits": self._digits(),
        }

    def learn(self, values: Arrays, is_window: bool) -> None:
        if is_window:
            draws = self.program.read(flattened(values), len(self.metric))
            # raw_theta is about standard normal under any guide, so the chains need not be moved.
            self.program, self.states = self.program.guided_by(draws), draws.last()
        self.position = {name: values[name][:, -1] for name in self.position}
        variances = {name: values[name].var(axis=1) for name in self.position}
        for name in variances.keys() - {"raw_mu", "raw_stick"}:
            # These mean the same in every chain, whatever its labels.
            variances[name][:] = variances[name].mean(axis=0)
        learned, n = np.hstack(list(variances.values())), values["lp__"].shape[1]
        self.metric = self._limited((n * learned + 5 * self.metric) / (n + 5))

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
