"""A study and its priors in the form that pk_mixture.stan and pk_gibbs.stan read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data, Option, listing, prior_row, unconstrain
from pymix_stan.inference.programs.base import Program
from pymix_stan.kernels import Parameters
from pymix_stan.models.pk import individual
from pymix_stan.models.pk.study import ERRORS, ROUTES, Study
from pymix_stan.priors import Normal, Prior, Truncated

_SHARPNESS = 4
"""Of the softplus that keeps the oral rates in order; the Stan programs have the same."""


def sigma_names(error: str) -> list[str]:
    return ["sigma_additive", "sigma_proportional"] if error == "combined" else ["sigma"]


def sigmas(error: str, draws: Draws) -> np.ndarray:
    """Shaped (draw, 1), or (draw, 2) for combined error."""
    return np.column_stack([draws.common[name] for name in sigma_names(error)])


@dataclass(frozen=True, eq=False)
class PKProgram(Program):
    """`scale_priors` are those of the sds within a component, then those of the error.

    `found` guides the samplers, and leaves the posterior as it is.
    """

    study: Study
    error: str
    flip_flop: bool
    scale_priors: list[Prior]
    found: individual.Estimates

    gibbs_name = "pk_gibbs"

    @property
    def nuts_name(self) -> str:
        return "pk_mixture"

    @cached_property
    def _mu_prior(self) -> tuple[np.ndarray, np.ndarray]:
        priors: tuple[Normal, ...] = self.problem.components.kernels[0].mu
        return np.array([p.mu for p in priors]), np.array([p.sigma for p in priors])

    @cached_property
    def kernel_data(self) -> Data:
        study, schedule, doses = self.study, self.study.schedule, self.study.schedule.doses
        data: Data = {"route": ROUTES.index(schedule.route) + 1}
        data["error"] = ERRORS.index(self.error) + 1
        data |= {"N": len(study.subjects), "d": len(study.names), "covariate": study.covariates}
        data |= {"n_doses": len(doses.time), "dose_subject": doses.subject + 1}
        data |= {"dose_time": doses.time, "amount": doses.amount}
        data |= {"M": len(study.y), "subject": schedule.subject + 1}
        data |= {"time": schedule.time, "y": study.y}
        data["mu_mean"], data["mu_sd"] = self._mu_prior
        data["sd_prior"] = np.array([prior_row(prior) for prior in self.scale_priors], float)
        if schedule.route == "oral":
            data["flip_flop"] = [int(self.flip_flop)]
        if schedule.route == "infusion":
            data["duration"] = doses.duration
        if study.censored.any():
            data["censored"] = study.censored.astype(int)
        if any(isinstance(prior, Truncated) for prior in self.scale_priors):
            data["bounds"] = np.array([prior.support for prior in self.scale_priors])
        return data | individual.guide(study, self.error, self.found)

    def with_kernel(self, data: Data, *more: int) -> Data:
        censoring = [Option.INTERVALS] if self.study.censored.any() else []
        data = super().with_kernel(data, *more, *censoring)
        # Here every sample has a subject, so the field is no option.
        return listing(data, set(data["options"]) - {Option.SUBJECTS})

    def guided_by(self, draws: Draws) -> Self:
        """This program with its guide moved to the subjects' posterior means."""
        theta = draws.common["theta"]
        apart = (theta - theta.mean(axis=0)).reshape(-1, theta.shape[2])
        sigma = np.median(sigmas(self.error, draws), axis=0)
        found = individual.Estimates(theta.mean(axis=0), apart.T @ apart / len(apart), sigma)
        return replace(self, found=found)

    def kernel_start(self, states: Draws) -> Arrays:
        raw = self.kernel_raw(states)
        del raw["raw_theta"]
        return raw | {"start_away": states.common["theta"] - self.found.theta}

    def kernel_raw(self, states: Draws) -> Arrays:
        (centre, scale), mu = self._mu_prior, states.parameters["mu"]
        raw_mu = mu - centre
        if self.study.schedule.route == "oral":
            gap = np.maximum((mu[..., 2] - mu[..., 1]) * (-1 if self.flip_flop else 1), 0.05)
            raw_mu[..., 2] = gap + np.log(-np.expm1(-_SHARPNESS * gap)) / _SHARPNESS
        cov = states.parameters["cov"][:, 0]
        sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
        scales = np.hstack([sd, sigmas(self.error, states)])
        raw_scale = [
            # A start must lie inside a prior's limits.
            unconstrain(np.clip(x, *prior.quantile([1e-6, 1 - 1e-6])), prior)
            for x, prior in zip(scales.T, self.scale_priors, strict=True)
        ]
        root = np.linalg.cholesky(cov)
        rows = root / np.diagonal(root, axis1=1, axis2=2)[..., None]
        return {
            "raw_theta": np.zeros((len(mu), len(self.study.subjects) * len(self.study.parameters))),
            "raw_mu": _by_column(raw_mu / scale),
            "raw_scale": np.column_stack(raw_scale),
            "raw_correlation": rows[:, *np.tril_indices(len(centre), -1)],
        }

    def mu_scales(self, cov: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The posterior sds of ``raw_mu`` for components of these sizes: (state, parameter)."""
        variance = np.diagonal(cov, axis1=1, axis2=2)[:, None] / self._mu_prior[1] ** 2
        return _by_column(1 / np.sqrt(1 + sizes[..., None] / variance))

    def kernel_scales(self, states: Draws, sizes: np.ndarray) -> np.ndarray:
        n_subjects, d = len(self.study.subjects), len(self.study.names)
        subjects = np.ones((len(states), n_subjects * len(self.study.parameters)))
        n_others = len(self.scale_priors) + d * (d - 1) // 2
        others = np.full((len(states), n_others), 1 / np.sqrt(n_subjects + 2))
        return np.hstack([subjects, self.mu_scales(states.parameters["cov"][:, 0], sizes), others])

    def read_kernel(self, values: Arrays) -> tuple[Parameters, Parameters]:
        parameters = {"mu": values["mu"], "cov": np.repeat(values["cov"][:, None], self.k, axis=1)}
        common = dict(zip(sigma_names(self.error), values["sigma"].T, strict=True))
        return parameters, common | {"theta": values["theta"]}

    def size_to_spread(self, states: Draws) -> float:
        sd = np.sqrt(np.diagonal(states.parameters["cov"], axis1=2, axis2=3))
        return max(float(np.max(np.abs(self._mu_prior[0]) / sd)), 1)

    def sweep_seconds(self) -> float:
        per_subject = 2.5e-7 * len(self.study.names) + 3e-8 * self.k
        pairs = self.study.schedule.n_pairs
        return 2e-5 + 5e-7 * self.k + 1e-7 * pairs + per_subject * len(self.study.subjects)

    def gradient_seconds(self) -> float:
        per_subject = 5e-8 * len(self.study.names) + 3e-8 * self.k
        pairs = self.study.schedule.n_pairs
        return 1.5e-5 + 1e-6 * self.k + 5e-8 * pairs + per_subject * len(self.study.subjects)


def _by_column(matrices: np.ndarray) -> np.ndarray:
    """Each matrix as Stan flattens it."""
    return matrices.swapaxes(1, 2).reshape(len(matrices), -1)
