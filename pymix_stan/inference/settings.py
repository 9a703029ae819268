"""The checked options of a fit, and the record of how it ran."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from pymix_stan.priors import positive, whole

DRAWS = 1000
"""Draws kept from each chain by default. Longer chains are thinned to this."""

BUDGET = 120.0


@dataclass(frozen=True)
class Settings:
    seed: int
    chains: int
    draws: int | None
    budget: float
    progress: bool
    sampler: str = "auto"

    @classmethod
    def checked(cls, seed: Any, chains: Any, draws: Any, budget: Any, progress: bool) -> Settings:
        draws = None if draws is None else whole(draws, "draws")
        return cls(
            checked_seed(seed), whole(chains, "chains"), draws, positive(budget, "budget"), progress
        )

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Sampling:
    """How the draws were made.

    Attributes
    ----------
    sampler : {"nuts", "gibbs", "prior"}
    seed : int
        Give this to `fit` to get the same draws again.
    thin : int
        Steps of the sampler for each draw kept.
    rows : int
        How many rows the sampler saw, after merging and compression.
    compression_error : float
        The standard deviation over draws of the compressed log-likelihood's error.
    repairs : list of str
        What the fit did to pass its diagnostics.
    cpu_seconds : float
        The CPU time of preparing the rows, starts, warm-up and sampling, and of any compiling.
    resolution : dict
        The finest and coarsest step to which each rounded column was recorded.
    rounding_error : float
        About how many posterior sds the draws lie from the posterior of the values' exact cells.
    modes : list
        The rows of `Fit.modes`.
    """

    sampler: str
    seed: int
    thin: int = 1
    rows: int = 0
    compression_error: float = 0.0
    repairs: list[str] = field(default_factory=list)
    cpu_seconds: float = 0.0
    resolution: dict[str, list[float]] = field(default_factory=dict)
    rounding_error: float = 0.0
    modes: list[list[float]] = field(default_factory=list)


def checked_seed(seed: Any) -> int:
    """The user's seed, or a new one, so that the fit can record it."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise ValueError(f"seed must be a whole number from 0, or None, not {seed!r}.")
    return int(seed)
