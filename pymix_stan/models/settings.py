"""The checked options of a fit."""

from dataclasses import dataclass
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
    def checked(cls, seed: Any, chains: Any, draws: Any, budget: Any, progress: bool) -> "Settings":
        draws = None if draws is None else whole(draws, "draws")
        return cls(
            checked_seed(seed), whole(chains, "chains"), draws, positive(budget, "budget"), progress
        )

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def checked_seed(seed: Any) -> int:
    """The user's seed, or a new one, so that the fit can record it."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise ValueError(f"seed must be a whole number from 0, or None, not {seed!r}.")
    return int(seed)
