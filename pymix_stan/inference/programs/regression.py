"""The programs for regression kernels."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data, TableKernel, row_data
from pymix_stan.inference.programs.base import Program, allocation_seconds
from pymix_stan.inference.programs.scalar import ScalarProgram
from pymix_stan.kernels import Parameters, RegressionComponents, ScalarComponents


class RegressionProgram(Program):
    """The family's other parameters are laid out as a scalar program would, for the lines alone."""

    @property
    def components(self) -> RegressionComponents:
        assert isinstance(self.problem.components, RegressionComponents)
        return self.problem.components

    @cached_property
    def lines(self) -> np.ndarray:
        return np.flatnonzero(self.components.is_line(self.k))

    @cached_property
    def scalar(self) -> ScalarProgram:
        family = ScalarComponents((self.components.line.scalar,))
        return ScalarProgram(replace(self.problem, components=family), self.rows, len(self.lines))

    def _of_lines(self, states: Draws) -> Draws:
        return states.rearranged(lambda values: values[:, self.lines])

    @cached_property
    def kernel_data(self) -> Data:
        components, data = self.components, row_data(self.rows, None) | self.scalar.prior_data
        data["family_prior"] = data.pop("prior")
        if "rate_prior" in data:
            data["rate_prior"] = [data["rate_prior"]]
        if len(components.kernels) > 1:
            data["point_mass"] = [getattr(kernel, "value", np.nan) for kernel in components.kernels]
        if components.coef_df:
            data["coef_df"] = [components.coef_df]
        return data | {
            "kernel": TableKernel.REGRESSION,
            "D": 1,
            "y": data["y"][:, None],
            "n_terms": [len(components.terms)],
            "coef_mean": components.coef_mean,
            "coef_root": components.coef_root,
        }

    def kernel_raw(self, states: Draws) -> Arrays:
        lines = self._of_lines(states)
        white = self.components.whitened(lines.parameters["coef"])
        return {"raw_coef": white.reshape(len(states), -1), **self.scalar.kernel_raw(lines)}

    def kernel_scales(self, states: Draws, sizes: np.ndarray) -> np.ndarray:
        lines, sizes = self._of_lines(states), sizes[:, self.lines]
        reach = np.mean((self.rows.extras["x"] @ self.components.coef_root) ** 2, axis=0)
        information = sizes / lines.parameters.get("sigma", 1.0) ** 2
        coef = 1 / np.sqrt(1 + information[..., None] * reach)
        return np.hstack([coef.reshape(len(states), -1), self.scalar.kernel_scales(lines, sizes)])

    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        own, common = self.scalar.read_kernel(values | {"weight": values["weight"][:, self.lines]})
        shape = values["weight"].shape
        parameters = {"coef": np.tile(self.components.coef_mean, (*shape, 1))}
        parameters |= self.components.scalars.blank(shape)
        for name, lines in (own | {"coef": values["coef"]}).items():
            parameters[name][:, self.lines] = lines
        return parameters, common

    def size_to_spread(self, states: Draws) -> float:
        # Coefficients can cancel, as when a covariate is a date.
        parameters = self._of_lines(states).parameters
        size = np.abs(parameters["coef"]) @ np.abs(self.rows.extras["x"]).max(axis=0)
        held = states.weight[:, self.lines] * self.problem.observed.n_units > 0.5
        return 1 + float(np.max(held * size / parameters.get("sigma", 1.0)))

    def _per_cell(self) -> float:
        cost = {"normal": 3e-9, "negative_binomial": 5e-8}.get(self.components.line.family, 8e-9)
        return cost + 2e-10 * len(self.components.terms)

    def sweep_seconds(self) -> float:
        k, n = self.k_in_use, len(self.rows)
        passes = 1 if self.components.line.family == "normal" else 4
        updates = 4e-6 * min(k, 8) + n * (
            1e-8 + 1e-9 * len(self.components.terms) ** 2 + self._per_cell()
        )
        updates += 6e-8 * n * ("resolution" in self.rows.extras)
        return allocation_seconds(self.rows, k) + n * k * self._per_cell() + passes * updates

    def gradient_seconds(self) -> float:
        slower = 1 if self.rows.subject is None else 5
        return 5e-6 + 1e-6 * self.k + 2 * slower * len(self.rows) * self.k * self._per_cell()
