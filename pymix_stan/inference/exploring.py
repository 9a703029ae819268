"""Decide which modes the chains should be in, and when the search for more can stop.

A mode that only one search has reached suggests others that none has, so the fit searches on until
independent searches agree on the modes that hold the mass.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from pymix_stan.data.draws import Draws, concatenate
from pymix_stan.inference import bridge, diagnostics, modes, starting
from pymix_stan.inference.modes import Modes
from pymix_stan.inference.outcome import Outcome
from pymix_stan.inference.samplers import TRUSTED, Origins, Sampler
from pymix_stan.posterior.problem import Posterior

MASS_TOLERANCE = 0.015
"""A mass's standard error: that of a share of a tenth in 400 effective draws."""

_LEAST_MASS = 0.002
_MOST_UNCONFIRMED = 0.2
"""The mass that may lie in modes reached once, which estimates that of the modes never reached."""
_MOST_MOVES = 10
_MOST_CHAINS = 12
_FRESH = 3


@dataclass(frozen=True, eq=False)
class Masses:
    """Each basin's share of the posterior, and the largest standard error of these."""

    share: np.ndarray
    error: float

    @classmethod
    def of(cls, log_mass: np.ndarray, error: np.ndarray) -> Masses:
        share = np.exp(log_mass - np.logaddexp.reduce(log_mass))
        slopes = np.diag(share) - np.outer(share, share)
        return cls(share, float(np.sqrt(slopes**2 @ error**2).max()))


@dataclass
class Explorer:
    """The searches that each chain descends from, and the modes that were given up."""

    origins: Origins
    chains: int
    """How many chains the user asked for. The sampler may run more."""
    has_rivals: bool
    moves: int = 0
    spreads: int = 0
    given_up: list[float] = field(default_factory=list)
    """Their mean log-likelihoods."""

    @classmethod
    def of(cls, sampler: Sampler, chains: int) -> Explorer:
        return cls(sampler.origins or [TRUSTED] * len(sampler.states), chains, sampler.has_rivals)

    def __post_init__(self) -> None:
        self.next_search = 1 + max(max(each) for each in self.origins)

    @property
    def can_move(self) -> bool:
        return self.moves < _MOST_MOVES

    def without_negligible(
        self, posterior: Posterior, sampler: Sampler, may_search: bool
    ) -> tuple[Sampler, str]:
        """Move chains out of negligible modes, and search on if the rest stem from one search."""
        draws, negligible = posterior.draws, diagnostics.negligible_chains(posterior)
        kept = np.flatnonzero(~negligible)
        searches = may_search and len(set().union(*(self.origins[c] for c in kept))) < 2
        if not (negligible.any() or searches):
            return sampler, ""
        self._give_up(draws, np.repeat(negligible, len(draws) // draws.chains))
        places = draws.by_chain(np.arange(len(draws)))
        donors = np.resize(kept, 0 if searches else max(self.chains - len(kept), 0))
        at = np.append(places[kept, -1], places[donors, sampler.rng.integers(places.shape[1])])
        origins = [self.origins[chain] for chain in (*kept, *donors)]
        moved = self._moved(sampler, draws.take(at), origins, searches)
        if searches:
            return moved, "searched again, as only one search had reached the heaviest mode"
        return moved, f"restarted {negligible.sum()} chains that sat in a negligible mode"

    def spread(self, draws: Draws, found: Modes, sampler: Sampler) -> tuple[Sampler, str]:
        """Give each basin chains of its own, if some have too few draws to be weighed."""
        needed = bridge.draws_needed(sampler.program, draws)
        if np.bincount(found.basin).min() >= needed or np.isinf(needed) or self.spreads > 1:
            return sampler, ""
        n = math.ceil(1.5 * needed * draws.chains / len(draws))
        if n * found.n_basins > _MOST_CHAINS:
            return sampler, ""
        self.spreads += 1
        chains = np.full(found.n_basins, max(n, math.ceil(self.chains / found.n_basins)))
        moved = self._among(draws, found, chains, sampler, False)
        return moved, "gave each mode chains of its own"

    def weighed(self, posterior: Posterior, found: Modes, sampler: Sampler) -> Masses | None:
        """The masses of the basins, if they can be estimated."""
        if np.bincount(found.basin).min() < bridge.draws_needed(sampler.program, posterior.draws):
            return None
        estimates = []
        # The least visited basin is the likeliest to fail, which saves weighing the others.
        for basin in (order := np.argsort(np.bincount(found.basin))):
            own = found.basin == basin
            is_core = found.mode[own] == np.bincount(found.mode[own]).argmax()
            draws = posterior.draws.take(own)
            estimates.append(bridge.log_mass(sampler.program, draws, is_core, sampler.rng))
            if estimates[-1] == bridge.UNKNOWN:
                return None
            sampler.spent += 3 * bridge.MOST_POINTS * sampler.program.gradient_seconds()
        return Masses.of(*np.array(estimates)[np.argsort(order)].T)

    def by_mass(
        self, draws: Draws, found: Modes, masses: Masses, sampler: Sampler, may_search: bool
    ) -> tuple[Sampler, str]:
        """Give each basin enough chains for its mass, and search on if the searches disagree."""
        searches = may_search and not self.is_confirmed(draws, found, masses)
        held = np.bincount(found.basin) * draws.chains / len(draws)
        if not searches and np.all(held >= 0.94 * masses.share * self.chains - 0.05):
            return sampler, ""
        self._give_up(draws, masses.share[found.basin] < _LEAST_MASS)
        chains = np.maximum(np.ceil(masses.share * (1 if searches else self.chains) - 0.05), 1)
        moved = self._among(draws, found, chains * (masses.share >= _LEAST_MASS), sampler, searches)
        if searches:
            return moved, "searched again, as only one search had reached a heavy mode"
        return moved, "shared the chains among the modes by their masses"

    def is_confirmed(self, draws: Draws, found: Modes, masses: Masses | None) -> bool:
        if masses is None:
            return len(set().union(*self.origins)) > 1
        once = [len(self._reaching(draws, found.basin == b)) < 2 for b in range(found.n_basins)]
        return masses.share[once].sum() < _MOST_UNCONFIRMED

    def _among(
        self, draws: Draws, found: Modes, chains: np.ndarray, sampler: Sampler, searches: bool
    ) -> Sampler:
        """The sampler with so many chains in each basin."""
        basins = [found.basin == b for b in np.repeat(range(len(chains)), chains.astype(int))]
        at = [int(sampler.rng.choice(np.flatnonzero(within))) for within in basins]
        origins = [self._reaching(draws, within) for within in basins]
        return self._moved(sampler, draws.take(at), origins, searches)

    def _reaching(self, draws: Draws, within: np.ndarray) -> frozenset[int]:
        chains = np.flatnonzero(draws.by_chain(within).any(axis=1))
        return frozenset().union(*(self.origins[chain] for chain in chains))

    def _give_up(self, draws: Draws, lost: np.ndarray) -> None:
        for own, log_lik in zip(*map(draws.by_chain, (lost, draws.stats["log_lik"])), strict=True):
            level = float(log_lik[own].mean()) if own.mean() > 0.5 else np.nan
            if np.isfinite(level) and all(abs(level - old) > 1 for old in self.given_up):
                self.given_up.append(level)

    def _moved(self, sampler: Sampler, states: Draws, origins: Origins, searches: bool) -> Sampler:
        self.moves, self.origins = self.moves + 1, origins
        if searches:
            program, first = sampler.program, self.next_search
            n = max(self.chains - len(states), _FRESH)
            fresh = [starting.afresh(program.problem, states, sampler.rng) for _ in range(n)]
            states = concatenate([*fresh, states])
            self.next_search += n
            self.origins = [frozenset([first + i]) for i in range(n)] + origins
            sampler.spent += n * starting.search_seconds(program)
        return sampler.restarted(states)

    def shared(self, outcome: Outcome, masses: Masses | None, rng: np.random.Generator) -> Outcome:
        """The user's number of chains, whose draws come from each basin as its mass says."""
        posterior, found, draws = outcome.posterior, outcome.modes, outcome.posterior.draws
        is_confirmed = self.is_confirmed(draws, found, masses)
        n = len(draws) // draws.chains * self.chains
        if masses and masses.error <= MASS_TOLERANCE:
            at, is_weighed = modes.shared(found.basin, masses.share, n, rng), True
        elif draws.chains != self.chains:
            at, is_weighed = np.linspace(0, len(draws) - 1, n).round().astype(int), False
        else:
            return replace(outcome, is_confirmed=is_confirmed)
        chosen = replace(posterior, draws=replace(draws.take(at), chains=self.chains))
        new = Outcome.of(chosen, found.take(at))
        # Chains that were cut up and joined could hide that they disagree.
        mixing = new.mixing if is_weighed or outcome.mixing.converged else outcome.mixing
        return replace(new, mixing=mixing, is_weighed=is_weighed, is_confirmed=is_confirmed)
