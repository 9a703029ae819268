"""The NUTS driver, and the metric that it is given for a general mixture."""

from typing import Any, Self

import numpy as np

from pymix_stan import backend
from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data, Option, listing
from pymix_stan.inference import metric
from pymix_stan.inference.programs import Program
from pymix_stan.inference.samplers import WELL_FILLED, Gibbs, Sampler, by_chain, flattened

CAUTIOUS_DELTAS = (0.95, 0.99, 0.998)
ADAPT_DELTAS = (0.8, *CAUTIOUS_DELTAS)
# A near-normal posterior takes longer steps: three cross one of a few dimensions, and seven a
# larger one.
_FEW_DIMENSIONS = 8
_FEW_DELTAS = (0.6, *ADAPT_DELTAS)
_REGULAR_DELTAS = (0.7, *CAUTIOUS_DELTAS)
_WINDOWS = (60, 120, 250)


class NutsDriver(Sampler):
    """NUTS with Stan's own warm-up. A subclass chooses the metric instead, and learns it."""

    name = "nuts"
    warmup = 500
    window_warmup = 0
    windows: tuple[int, ...] = ()
    """The lengths of the runs that are still to be made only to learn from."""
    deltas: tuple[float, ...] = CAUTIOUS_DELTAS
    """The acceptance targets: the one in use, then those to try if it diverges."""
    gradients_per_step = 15.0

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        self.centred = program.k
        """How many leading sticks the data pin down in every chain."""
        if program.problem.weights.clusters_unknown:
            filled = states.weight * program.problem.observed.n_units >= WELL_FILLED
            self.centred = int(np.cumprod(filled, axis=1).sum(axis=1).min())

    def inits(self) -> list[Data]:
        return by_chain(self.program.nuts_start(self.states, self.centred))

    def tuning(self) -> dict[str, Any]:
        """Further arguments of `backend.nuts`."""
        return {}

    def learn(self, values: Arrays, is_window: bool) -> None:
        """Take the position and the metric of the next run from the output of the last."""

    def seconds_per_step(self) -> float:
        return self.gradients_per_step * self.program.gradient_seconds()

    def standalone(self) -> tuple[str, Data, list[Data], str]:
        data, method = self.program.nuts_data(self.centred), f"adapt delta={self.deltas[0]} "
        return self.program.nuts_name, data, self.inits(), method

    def restarted(self, states: Draws) -> Self:
        new = super().restarted(states)
        new.deltas = self.deltas
        return new

    def take_smaller_steps(self) -> bool:
        has_more = len(self.deltas) > 1
        self.deltas = self.deltas[has_more:]
        return has_more

    def run(self, n_draws: int) -> Draws:
        for window in self.windows:
            self.learn(self._advance(self.window_warmup, window, 1), True)
        self.windows = ()
        values = self._advance(self.warmup, n_draws, self.thin)
        draws = self.program.read(flattened(values), len(self.states))
        self.states = draws.last()
        self.learn(values, False)
        return draws

    def _advance(self, warmup: int, n_draws: int, thin: int) -> Arrays:
        name, data, inits, _ = self.standalone()
        values = backend.nuts(
            name,
            listing(data, [*data["options"], Option.RAW_ONLY]),
            inits,
            seed=self.next_seed(),
            warmup=warmup,
            draws=n_draws,
            thin=thin,
            adapt_delta=self.deltas[0],
            **self.tuning(),
        ).values
        self.step_sizes = values["stepsize__"][:, -1].tolist()
        self.gradients_per_step = float(values["n_leapfrog__"].mean())
        self.spent += len(inits) * (warmup + n_draws * thin) * self.seconds_per_step()
        return values


class Nuts(NutsDriver):
    """NUTS with a dense metric chosen here and not by Stan.

    Stan shrinks its estimate of the metric towards 1e-3, which swamps the variances of a large
    data set, and it cannot start from the curvature at the mode.
    """

    warmup, window_warmup = 60, 30
    yields_to_gibbs = False

    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        raw = program.nuts_start(states, self.centred)
        self.sizes = {name: values.shape[1] for name, values in raw.items() if values.size}
        self.position = np.hstack(list(raw.values()))
        self.metrics = [np.diag(row**2) for row in program.nuts_scales(states, self.centred)]
        self.windows, self.step_sizes = _WINDOWS, [0.2] * len(states)
        self.deltas = CAUTIOUS_DELTAS if program.problem.weights.clusters_unknown else ADAPT_DELTAS
        self.gradients_per_step = NutsDriver.gradients_per_step

    def start_at_modes(self, candidates: Draws, plausible: float) -> bool:
        """Climb from each candidate, and spread the chains around the modes that hold real mass.

        Returns whether there is just one, and it is shaped like a normal distribution.
        """
        raw = self.program.nuts_start(candidates, self.centred)
        name, data, *_ = self.standalone()
        found = [backend.mode(name, data, init) for init in by_chain(raw)]
        peaks = [
            metric.Peak.of(self._joined(mode.values), mode.log_density, mode.hessian)
            for mode in found
            if mode is not None
        ]
        if not peaks:
            return False
        peaks.sort(key=lambda peak: -peak.log_mass)
        peaks = [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass - plausible]
        if all(peak.is_regular for peak in peaks):
            chosen = [peaks[chain % len(peaks)] for chain in range(len(self.position))]
            self.position = np.array([peak.scatter(self.rng) for peak in chosen])
            self.metrics = [peak.covariance for peak in chosen]
            self.step_sizes, self.windows = [0.7] * len(chosen), ()
            is_small = self.position.shape[1] <= _FEW_DIMENSIONS
            self.deltas = _FEW_DELTAS if is_small else _REGULAR_DELTAS
        # The climb stops at a tolerance relative to the log density.
        slack = 0.1 + 1e-7 * abs(peaks[0].log_mass)
        return not self.windows and peaks[-1].log_mass > peaks[0].log_mass - slack

    def replacement(self) -> Sampler | None:
        if not self.yields_to_gibbs or self.deltas[0] < CAUTIOUS_DELTAS[0]:
            return None
        gibbs = Gibbs(self.program, self.states, self.rng)
        gibbs.spent = self.spent
        return gibbs

    def inits(self) -> list[Data]:
        parts = np.split(self.position, np.cumsum(list(self.sizes.values()))[:-1], axis=1)
        return by_chain(dict(zip(self.sizes, parts, strict=True)))

    def tuning(self) -> dict[str, Any]:
        return {
            # Stan refuses a dense 1 x 1 metric below 1e-8.
            "inv_metric": [each[0] if len(each) == 1 else each for each in self.metrics],
            "step_size": self.step_sizes,
            "digits": self._digits(min(np.diag(each).min() for each in self.metrics) ** 0.5),
        }

    def learn(self, values: Arrays, is_window: bool) -> None:
        path = self._joined(values)
        self.position = path[:, -1]
        self.metrics = [metric.learn(*pair) for pair in zip(path, self.metrics, strict=True)]

    def _joined(self, values: Arrays) -> np.ndarray:
        return np.concatenate([values[name] for name in self.sizes], axis=-1)
