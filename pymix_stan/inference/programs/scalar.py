"""The programs for scalar kernels."""

from functools import cached_property
from typing import Any

import numpy as np

from pymix_stan import priors
from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import (
    Data,
    Family,
    Option,
    listing,
    prior_row,
    row_data,
    unconstrain,
)
from pymix_stan.inference.programs.base import Program, allocation_seconds
from pymix_stan.kernels import Kernel, LogNormal, Normal, Parameters, ScalarComponents
from pymix_stan.kernels.scalar.kernel import inside
from pymix_stan.priors import Prior
from pymix_stan.weights import WeightPrior

_FEWEST_MOVED = 250


def family_code(kernel: Kernel) -> int:
    return Family[kernel.family().upper().replace("LOG_NORMAL", "LOGNORMAL")]


class ScalarProgram(Program):
    gibbs_name = "gibbs_mixture"

    @property
    def components(self) -> ScalarComponents:
        assert isinstance(self.problem.components, ScalarComponents)
        return self.problem.components

    @property
    def nuts_name(self) -> str:
        return "finite_mixture" if self.problem.weights.is_dirichlet else "dp_mixture"

    @classmethod
    def takes_in_nuts(cls, weights: WeightPrior) -> bool:
        return not weights.varies_by_row

    @cached_property
    def slots(self) -> list[tuple[str, int, Prior]]:
        """The name, first component and prior of each free parameter, in Stan's order."""
        kernels = self.components.kernels
        slots = []
        for column in range(3):
            common_seen = False
            for k in range(self.k):
                kernel = kernels[min(k, len(kernels) - 1)]
                name = [*kernel.domains, "", "", ""][column]
                if name in kernel.learned and not (name in kernel.shared and common_seen):
                    slots.append((name, k, kernel.learned[name]))
                    common_seen |= name in kernel.shared
        return slots

    @property
    def has_cells(self) -> bool:
        return "resolution" in self.rows.extras

    @cached_property
    def kernel_data(self) -> Data:
        rows, truncate = self.rows, self.problem.observed.truncate
        if self.has_cells:
            half = rows.extras["resolution"] / 2
            lower, upper = rows.y - half, rows.extras.get("upper", rows.y) + half
            rows = Rows(lower, rows.count, rows.without("resolution").extras | {"upper": upper})
            # A value recorded at the end of the range was seen wherever in its cell it lay.
            truncate = truncate and (min(truncate[0], lower.min()), max(truncate[1], upper.max()))
        return row_data(rows, truncate) | self.prior_data

    def with_kernel(self, data: Data, *more: int) -> Data:
        return super().with_kernel(data, *more, *[Option.ROUNDED] * self.has_cells)

    @property
    def prior_data(self) -> Data:
        components = self.components
        kernels = components.kernels
        width = max(len(kernel.domains) for kernel in kernels)
        prior = np.zeros((len(kernels), width, 3))
        shared = np.zeros((len(kernels), width), int)
        bounds = np.tile([-np.inf, np.inf], (len(kernels), width, 1))
        for b, kernel in enumerate(kernels):
            for j, name in enumerate(kernel.domains):
                value = getattr(kernel, name)
                prior[b, j], shared[b, j] = prior_row(value), name in kernel.shared
                if isinstance(value, priors.Truncated | priors.HalfNormal | priors.HalfCauchy):
                    bounds[b, j] = value.support
        data: Data = {"family": [int(family_code(each)) for each in kernels], "prior": prior}
        if shared.any():
            data["shared"] = shared
        if np.isfinite(bounds).any():
            data["bounds"] = bounds
        for rate in components.rate_priors:
            data["rate_prior"] = [rate.shape, rate.rate]
        return data

    @cached_property
    def can_jump(self) -> bool:
        """Whether the model is a Dirichlet process of plain, conjugate normals."""
        kernel, *others = self.components.kernels
        if others or not isinstance(kernel, Normal | LogNormal) or kernel.shared:
            return False
        return (
            not self.rows.without("resolution").extras
            and self.problem.observed.truncate is None
            and self.problem.weights.is_dirichlet_process
            and self.components.conjugate
            and isinstance(kernel.mu, priors.Normal)
            and isinstance(kernel.sigma, Prior)
            and kernel.sigma.support[1] == np.inf
        )

    @property
    def jumps(self) -> int:
        """Jump moves in each sweep: more where clusters are large, or many."""
        n_units = self.problem.observed.n_units
        if not self.can_jump or n_units < _FEWEST_MOVED:
            return 0
        for_many = min(len(self.rows), 2000) * self.k**2 / 1e4
        return int(min(n_units**0.5 / 2, 500) + min(for_many, 3000))

    @property
    def moves(self) -> int:
        """Metropolis moves in each sweep. On few rows they cost more than they give."""
        n_units, weights = self.problem.observed.n_units, self.problem.weights
        # Jumps do their work better, but stall under a truncation that is too short.
        if self.jumps and weights.size is None:
            return 0
        return int(min(n_units**0.5 / 2.5, weights.most_moves)) if n_units >= _FEWEST_MOVED else 0

    def gibbs_data(self, warmup: int, draws: int, thin: int, **more: Any) -> Data:
        return super().gibbs_data(warmup, draws, thin, tuning=[self.moves, self.jumps], **more)

    def nuts_data(self, centred: int) -> Data:
        data, weights = super().nuts_data(centred), self.problem.weights
        if not weights.is_dirichlet:
            return data
        is_learned = isinstance(alpha := weights.concentration, Prior)
        a, b = weights.shapes_at(np.array([1 if is_learned else alpha]), self.k)
        data["dirichlet_shape"] = np.append(a, b[:, -1:]) if self.k > 1 else [1]
        data["alpha_prior"] = [data["alpha_prior"]] * is_learned
        data.pop("stick_shapes", None)
        options = set(data["options"]) - {Option.STICK_SHAPES}
        return listing(data, options | ({Option.LEARNED_ALPHA} if is_learned else set()))

    def kernel_raw(self, states: Draws) -> Arrays:
        columns = [unconstrain(states.parameters[name][:, k], p) for name, k, p in self.slots]
        raw = {"raw": np.reshape(columns, (len(columns), len(states))).T}
        if self.components.rate_priors:
            raw["log_precision_rate"] = np.log(states.common["precision_rate"])[:, None]
        return raw

    def kernel_scales(self, states: Draws, sizes: np.ndarray) -> np.ndarray:
        scales = np.full((len(states), len(self.slots) + len(self.components.rate_priors)), 0.7)
        for s, (name, k, prior) in enumerate(self.slots):
            relative = np.ones(len(states))
            if np.isinf(prior.support).all():
                relative = states.parameters["sigma"][:, k] / prior_row(prior)[2]
            n = sizes.sum(axis=1) if self.components.sharing(name, self.k)[k] else sizes[:, k]
            scales[:, s] = 1 / np.sqrt(1 + n / relative**2)
        return scales

    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        parameters = self.components.blank(values["weight"].shape)
        for kernel, at in self.components.blocks():
            for j, name in enumerate(kernel.domains):
                if name in kernel.learned:
                    parameters[name][:, at] = inside(
                        values["theta"][:, at, j], kernel.learned[name]
                    )
        if "log_precision_rate" in values:
            return parameters, {"precision_rate": np.exp(values["log_precision_rate"][:, 0])}
        return parameters, {
            name: values[name].ravel() for name in {"precision_rate"} & values.keys()
        }

    def size_to_spread(self, states: Draws) -> float:
        own, held = states.parameters, states.weight * self.problem.observed.n_units > 0.5
        ratios = [own[name] for name in own.keys() & {"shape", "a", "b"}]
        if "sigma" in own:
            ratios.append(np.abs(own["mu"] / own["sigma"]))
        if self.components.discrete:
            ratios.append(np.sqrt(np.abs(self.components.location(own))))
        return 1 + float(np.nanmax(np.multiply(ratios, held), initial=0)) if ratios else 1.0

    def prefers_gibbs(self, doubt: float) -> bool:
        return not self.slots and self.k == 1

    def sweep_seconds(self) -> float:
        rows, k = self.rows, self.k_in_use
        n_intervals = rows.is_interval.sum() + (self.problem.observed.truncate is not None)
        if all(isinstance(kernel, Normal | LogNormal) for kernel in self.components.kernels):
            n_intervals = n_intervals / 2  # erfc is quicker than the other families' tails
        cells = len(rows) * (1 + 3 * self.has_cells) + 60.0 * n_intervals
        seconds = allocation_seconds(rows, k) + 1.2e-7 * n_intervals * k
        seconds += self.has_cells * (2e-8 * k + 1e-7) * len(rows)
        if not self.components.conjugate or n_intervals:
            n_learned = max(len(kernel.learned) for kernel in self.components.kernels)
            seconds += n_learned * (1e-5 * min(k, 5) + 6e-8 * cells)
        if self.jumps:
            seconds += 5e-9 * cells * k + self.jumps * (1.6e-6 + 1e-9 * min(cells, 1500))
            # Matrices that outgrow the cache cost several times as much.
            seconds += 4e-8 * max(cells * k - 4e5, 0)
        return seconds + self.moves * (2e-6 + 8e-9 * cells)

    def evidence_seconds(self) -> tuple[float, float] | None:
        is_plain = self.components.conjugate and not self.components.kernels[0].shared
        # On more rows the moves that keep the rows merged cost far less.
        return (
            (1e-7, 2e-7) if is_plain and not (self.has_cells or self.moves or self.jumps) else None
        )

    def gradient_seconds(self) -> float:
        rows = self.rows
        is_general = rows.subject is not None or rows.unit_label is not None
        per_row = 60 if self.has_cells else 10 if is_general else 1
        cells = len(rows) * per_row + 300.0 * rows.is_interval.sum()
        return 3e-6 + 7e-7 * self.k + 4e-9 * cells * self.k
