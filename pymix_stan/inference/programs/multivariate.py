"""The programs for multivariate normal and bivariate beta kernels."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data, TableKernel, row_data
from pymix_stan.inference.programs.base import Program, allocation_seconds
from pymix_stan.kernels import BivariateBetaComponents, MultivariateComponents, Parameters
from pymix_stan.kernels.multivariate import gaussian
from pymix_stan.kernels.multivariate.normal import COVARIANCES
from pymix_stan.weights import WeightPrior


class MultivariateProgram(Program):
    @property
    def components(self) -> MultivariateComponents:
        assert isinstance(self.problem.components, MultivariateComponents)
        return self.problem.components

    @property
    def covariance(self) -> str:
        return self.components.kernel.covariance

    @property
    def d(self) -> int:
        return len(self.components.names)

    @cached_property
    def kernel_data(self) -> Data:
        components, prior = self.components, self.components.kernel.cov
        data = row_data(self.rows, None) | {
            "kernel": TableKernel.GAUSSIAN,
            "D": self.d,
            "covariance": [COVARIANCES.index(self.covariance) + 1],
            "mu_mean": components.centre,
            "mu_sd": components.scale,
            "df": [prior.df],
            "recording_step": components.guard,
        }
        if components.is_hierarchical:
            return data | {"rate_prior": [[rate.shape, rate.rate] for rate in prior.rate]}
        return data | {"fixed_rate": np.divide(prior.scale, 2)}

    def _whiteners(self, states: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal of each standardised whitener, and what is below it as a multiple of it."""
        cov, scale = states.parameters["cov"], self.components.scale
        if self.covariance == "diagonal":
            return scale / np.sqrt(cov), np.zeros((*cov.shape[:2], 0))
        cov = cov[:, :1] if self.covariance == "shared" else cov
        whitener = np.linalg.inv(gaussian.cholesky(cov / scale / scale[:, None]))
        diagonal = np.diagonal(whitener, axis1=-2, axis2=-1)
        return diagonal, (whitener / diagonal[..., None])[..., *np.tril_indices(self.d, -1)]

    def kernel_raw(self, states: Draws) -> Arrays:
        components, n = self.components, len(states)
        diagonal, below = self._whiteners(states)
        raw = {
            "raw_mu": ((states.parameters["mu"] - components.centre) / components.scale).reshape(
                n, -1
            ),
            "raw_whitener": np.concatenate([np.log(diagonal), below], axis=-1).reshape(n, -1),
        }
        if components.is_hierarchical:
            raw["log_precision_rate"] = np.log(
                states.common["precision_rate"] / components.scale**2
            )
        return raw

    def kernel_scales(self, states: Draws, sizes: np.ndarray) -> np.ndarray:
        diagonal, below = self._whiteners(states)
        mu = 1 / np.sqrt(1 + sizes[..., None] * diagonal**2)
        held = sizes.sum(axis=1, keepdims=True) if self.covariance == "shared" else sizes
        row, column = np.tril_indices(self.d if below.size else 0, -1)
        relative = np.concatenate(
            [0.7 + 0 * diagonal, diagonal[..., column] / diagonal[..., row]], -1
        )
        whitener = relative / np.sqrt(4 + held[..., None])
        rate = np.full((len(states), self.d * self.components.is_hierarchical), 0.5)
        return np.hstack([mu.reshape(len(states), -1), whitener.reshape(len(states), -1), rate])

    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        packed = values["root"]
        cov = packed**2
        if self.covariance != "diagonal":
            transposed = np.zeros((*packed.shape[:2], self.d, self.d))
            transposed[..., *np.triu_indices(self.d)] = packed
            cov = np.repeat(transposed.swapaxes(-1, -2) @ transposed, self.k // packed.shape[1], 1)
        common = {name: values[name] for name in {"precision_rate"} & values.keys()}
        return {"mu": values["mu"], "cov": cov}, common

    def size_to_spread(self, states: Draws) -> float:
        mu, cov = states.parameters["mu"], states.parameters["cov"]
        held = states.weight * self.problem.observed.n_units > 0.5
        return 1 + float(np.max((np.abs(mu) / np.sqrt(gaussian.variances(mu, cov)))[held]))

    def _work(self) -> tuple[float, float]:
        """Operations for each row of a component, and CPU seconds for each component."""
        if self.covariance == "diagonal":
            return 3 * self.d, 5e-7 + 1e-7 * self.d
        gaps = np.isnan(self.rows.y)
        patterns = len(np.unique(gaps, axis=0)) if gaps.any() else 1
        each = patterns * (2e-6 + 3e-8 * self.d**2 + 2e-10 * self.d**3)
        return self.d**2 * (0.6 if patterns == 1 and self.d <= 10 else 3), each

    def sweep_seconds(self) -> float:
        per_row, each = self._work()
        k = self.k_in_use
        imputing = 7e-8 * self.rows.y.size * ("resolution" in self.rows.extras)
        of_rows = imputing + 1e-10 * k * per_row * len(self.rows)
        return allocation_seconds(self.rows, k) + k * each + of_rows

    def evidence_seconds(self) -> tuple[float, float] | None:
        if self.covariance == "diagonal":
            return 1e-7 * (2 + self.d), 2e-7
        n_stats = (self.d + 1) * (self.d + 2) / 2
        full = 2e-8 + 4e-10 * n_stats, 4e-7 + 5e-10 * n_stats * self.d
        return full if self.covariance == "full" else None

    def gradient_seconds(self) -> float:
        per_row, each = self._work()
        is_slow = per_row > self.d**2 and self.covariance != "diagonal"
        return 3e-6 + self.k * (
            2 * each + len(self.rows) * (4e-9 + per_row * (4e-9 if is_slow else 3e-10))
        )


class BivariateBetaProgram(Program):
    @classmethod
    def takes_in_nuts(cls, weights: WeightPrior) -> bool:
        return False

    @property
    def components(self) -> BivariateBetaComponents:
        assert isinstance(self.problem.components, BivariateBetaComponents)
        return self.problem.components

    @cached_property
    def kernel_data(self) -> Data:
        prior, rows = self.components.kernels[0].shape, self.rows
        own = {"kernel": TableKernel.BIVARIATE_BETA, "D": 2, "shape_prior": [prior.mu, prior.sigma]}
        return row_data(replace(rows, y=self.components.coordinates(rows)), None) | own

    def kernel_raw(self, states: Draws) -> Arrays:
        shapes = np.stack([states.parameters["a"], states.parameters["b"]], axis=-1)
        return {
            "log_shape": np.log(shapes).reshape(len(states), -1),
            "start_dependence": np.clip(states.parameters["dependence"], -0.999, 0.999),
        }

    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        # Stan works on the unit square.
        values["total_log_lik"] -= self.rows.count.sum() * np.log(self.components.width).sum()
        theta = values["theta"]
        return {"a": theta[..., [0, 2]], "b": theta[..., [1, 3]], "dependence": theta[..., 4]}, {}

    def sweep_seconds(self) -> float:
        k = self.k_in_use
        return (
            allocation_seconds(self.rows, k) + 1e-5 * min(k, 8) + 5e-9 * len(self.rows) * (k + 10)
        )
