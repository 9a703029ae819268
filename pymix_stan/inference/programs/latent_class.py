"""The programs for latent class kernels."""

from functools import cached_property

import numpy as np

from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data, TableKernel, row_data
from pymix_stan.inference.programs.base import Program, allocation_seconds
from pymix_stan.kernels import LatentClassComponents, Parameters


class LatentClassProgram(Program):
    @property
    def components(self) -> LatentClassComponents:
        assert isinstance(self.problem.components, LatentClassComponents)
        return self.problem.components

    @cached_property
    def kernel_data(self) -> Data:
        data = row_data(self.rows, None)
        return data | {
            "kernel": TableKernel.CATEGORICAL,
            "D": len(self.components.items),
            "y": data["y"].astype(int) + 1,
            "n_levels": self.components.n_levels,
            "level_prior": [self.components.kernels[0].alpha],
        }

    def _against_first(self, values: np.ndarray, sign: int) -> np.ndarray:
        """Each level but the first, plus or minus its item's first."""
        firsts = self.components.firsts
        paired = values + sign * np.repeat(values[..., firsts], self.components.n_levels, axis=-1)
        return np.delete(paired, firsts, axis=-1).reshape(len(values), -1)

    def kernel_raw(self, states: Draws) -> Arrays:
        return {"raw_p": self._against_first(np.log(states.parameters["p"]), -1)}

    def kernel_scales(self, states: Draws, sizes: np.ndarray) -> np.ndarray:
        return np.sqrt(
            self._against_first(1 / (0.7 + sizes[..., None] * states.parameters["p"]), 1)
        )

    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        components = self.components
        if (p := values.get("p")) is None:
            log_odds = values["raw_p"].reshape(len(values["raw_p"]), self.k, -1)
            firsts = components.firsts - np.arange(len(components.firsts))
            p = np.exp(np.minimum(np.insert(log_odds, firsts, 0, axis=-1), 700))
        return {"p": components.normalised(p)}, {}

    def sweep_seconds(self) -> float:
        cells = self.components.n_levels.sum() * self.k_in_use
        return allocation_seconds(self.rows, self.k_in_use) + cells * (
            6e-8 + 1e-10 * len(self.rows)
        )

    def evidence_seconds(self) -> tuple[float, float]:
        n_stats = self.components.n_levels.sum()
        return 1.5e-8 + 4e-10 * n_stats, 2e-7 + 1e-8 * n_stats

    def gradient_seconds(self) -> float:
        cells = self.components.n_levels.sum() * self.k
        return 3e-6 + 4e-8 * cells + self.rows.n_units * (4e-9 * self.k + 2e-10 * cells)
