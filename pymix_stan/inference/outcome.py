"""What one round of sampling came to."""

from dataclasses import dataclass, replace

import numpy as np

from pymix_stan.inference import diagnostics, modes, switching
from pymix_stan.inference.diagnostics import Mixing
from pymix_stan.inference.modes import Modes
from pymix_stan.posterior.problem import Posterior


@dataclass(frozen=True, eq=False)
class Outcome:
    """Draws as sampled and as relabelled, how well they mix, and the modes that they are in."""

    posterior: Posterior
    permutations: np.ndarray | None
    relabelled: Posterior
    mixing: Mixing
    modes: Modes
    is_weighed: bool = False
    """Whether the draws were shared among the modes by their estimated masses."""
    is_confirmed: bool = True
    """Whether independent searches reached the heavy modes."""

    @classmethod
    def of(cls, posterior: Posterior, found: Modes) -> Outcome:
        problem, permutations, relabelled = posterior.problem, None, posterior
        if not (problem.weights.clusters_unknown or problem.components.is_ordered):
            permutations = switching.permutations(posterior)
            relabelled = replace(posterior, draws=posterior.draws.permuted(permutations))
        return cls(posterior, permutations, relabelled, diagnostics.measure(relabelled), found)

    def with_modes(self, has_rivals: bool) -> Outcome:
        """With the modes told apart, if the starts or the chains suggest more than one."""
        if not (has_rivals or self.mixing.is_divided):
            return self
        return replace(self, modes=modes.found(self.posterior))

    @property
    def has_masses(self) -> bool:
        return self.is_weighed or self.mixing.converged or not self.modes.mode.any()

    def listed(self, given_up: list[float]) -> list[list[float]]:
        """The mass and mean log-likelihood of each mode, with those `given_up` last."""
        rows = self.modes.listed(self.posterior.draws)
        lost = [x for x in sorted(given_up)[::-1] if all(abs(x - row[1]) > 1 for row in rows)]
        held = [[mass if self.has_masses else np.nan, log_lik] for mass, log_lik in rows]
        return held + [[0.0, log_lik] for log_lik in lost]
