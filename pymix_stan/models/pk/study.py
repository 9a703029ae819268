"""A checked study as plain arrays, and the concentrations that parameters imply for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

ROUTES = ("infusion", "bolus", "oral")
ERRORS = ("lognormal", "additive", "combined")


def parameter_names(route: str) -> list[str]:
    return ["log_volume", "log_elimination", "log_absorption"][: 2 + (route == "oral")]


@dataclass(frozen=True, eq=False)
class Doses:
    """In order of subject (numbered from 0), then of time. Only infusions have a duration."""

    subject: np.ndarray
    time: np.ndarray
    amount: np.ndarray
    duration: np.ndarray


@dataclass(frozen=True, eq=False)
class Schedule:
    """Times at which the subjects' concentrations are wanted, in order of subject."""

    route: str
    doses: Doses
    subject: np.ndarray
    time: np.ndarray

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each time with each earlier dose of its subject."""
        first, end = (
            np.searchsorted(self.doses.subject, self.subject, side) for side in ("left", "right")
        )
        at = np.repeat(np.arange(len(self.time)), end - first)
        dose = np.arange(len(at)) + np.repeat(end - np.cumsum(end - first), end - first)
        earlier = self.doses.time[dose] < self.time[at]
        return at[earlier], dose[earlier]

    @property
    def n_pairs(self) -> int:
        return len(self._pairs[0])

    @cached_property
    def since_dose(self) -> np.ndarray:
        """The time since the latest dose began; infinite before the first."""
        at, dose = self._pairs
        result = np.full(len(self.time), np.inf)
        np.minimum.at(result, at, self.time[at] - self.doses.time[dose])
        return result

    def of_one(self, subject: int, time: np.ndarray) -> Schedule:
        """One subject's doses, as subject 0, with other times."""
        doses, own = self.doses, self.doses.subject == subject
        alone = Doses(
            0 * doses.subject[own], doses.time[own], doses.amount[own], doses.duration[own]
        )
        return Schedule(self.route, alone, np.zeros(len(time), int), time)

    def concentration(self, theta: np.ndarray) -> np.ndarray:
        """From log parameters shaped (..., subject, parameter), to (..., time)."""
        at, dose = self._pairs
        elapsed = self.time[at] - self.doses.time[dose]
        volume, elimination, *absorption = np.moveaxis(np.exp(theta), -1, 0)[..., self.subject[at]]
        # exprel(-x) = (1 - exp(-x)) / x stays exact as x goes to 0.
        if self.route == "oral":
            slow = np.minimum(absorption[0], elimination)
            rise = scipy.special.exprel(-np.abs(absorption[0] - elimination) * elapsed)
            left = absorption[0] * elapsed * rise * np.exp(-slow * elapsed)
        elif self.route == "infusion":
            duration = self.doses.duration[dose]
            during = np.minimum(elapsed, duration)
            left = during / duration * scipy.special.exprel(-elimination * during)
            left *= np.exp(-elimination * (elapsed - during))
        else:
            left = np.exp(-elimination * elapsed)
        return sum_by(left * self.doses.amount[dose] / volume, at, len(self.time))


@dataclass(frozen=True, eq=False)
class Study:
    """The samples that follow a dose, and all else that a fit needs from the event table.

    Attributes
    ----------
    y : ndarray
        Each sample's concentration, or its limit where it is `censored`.
    rows : Index
        Each sample's label in the table.
    covariates : ndarray of shape (subject, covariate)
    notes : list of str
        What the table held that is not fitted.
    """

    subjects: pd.Index
    schedule: Schedule
    y: np.ndarray
    censored: np.ndarray
    rows: pd.Index
    covariates: np.ndarray
    covariate_names: list[str]
    notes: list[str]

    @property
    def parameters(self) -> list[str]:
        return parameter_names(self.schedule.route)

    @property
    def names(self) -> list[str]:
        """What the mixture is over."""
        return self.parameters + self.covariate_names

    def by_subject(self, values: np.ndarray) -> np.ndarray:
        """Add up the last axis over each subject's samples."""
        return sum_by(values, self.schedule.subject, len(self.subjects))


def sum_by(values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Add up the last axis within each group; `group` is sorted, and may skip some."""
    present, firsts = np.unique(group, return_index=True)
    if len(group) == len(present) == n_groups:
        return values
    result = np.zeros((*values.shape[:-1], n_groups))
    if len(group):
        result[..., present] = np.add.reduceat(values, firsts, axis=-1)
    return result


def on_error_scale(error: str, values: np.ndarray) -> np.ndarray:
    """Concentrations on the scale where their error is normal."""
    return np.log(values + 1e-300) if error == "lognormal" else values


def variance_terms(error: str, level: np.ndarray) -> np.ndarray:
    """What each squared sigma is multiplied by in the error variance, along a new last axis."""
    return np.stack([np.ones(level.shape), level**2][: 1 + (error == "combined")], axis=-1)


def error_sd(error: str, level: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """`sigma` has one or two entries along its last axis; the others broadcast with `level`."""
    if error == "combined":
        return np.sqrt(sigma[..., 0] ** 2 + (sigma[..., 1] * level) ** 2)
    return sigma[..., 0]


def sample_log_lik(
    error: str, y: np.ndarray, censored: np.ndarray, level: np.ndarray, sigma: np.ndarray
) -> np.ndarray:
    """The log density of each concentration, or its log probability of being below its limit."""
    sd = error_sd(error, level, sigma)
    z = (on_error_scale(error, y) - on_error_scale(error, level)) / sd
    stretch = np.log(y) if error == "lognormal" else 0
    result = -0.5 * z**2 - (np.log(sd * np.sqrt(2 * np.pi)) + stretch)
    result[..., censored] = scipy.special.log_ndtr(z[..., censored])
    return result
