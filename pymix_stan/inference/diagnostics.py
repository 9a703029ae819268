"""Whether a fit can be trusted, and if not, why and what to do."""

from dataclasses import dataclass

import numpy as np

from pymix_stan.inference import rounding
from pymix_stan.inference.em import log_occam
from pymix_stan.posterior import cells, predict, report
from pymix_stan.posterior.likelihood import total_log_lik
from pymix_stan.posterior.problem import Posterior

MOST_R_HAT = 1.01
LEAST_ESS = 400
MOST_LOST_CLUSTERS = 0.02
"""A truncation may lose this many clusters on average, or half a percent of them."""
NEGLIGIBLE_MODE = 12.0
"""A chain this many log units of posterior mass below the best is in a mode that does not count."""

_PROBES = 20


class ConvergenceWarning(UserWarning):
    """A fit did not pass its diagnostics; ``fit.diagnostics.problems`` says why."""


@dataclass(frozen=True)
class Diagnostics:
    """The verdict on a fit.

    Attributes
    ----------
    problems : list of str
        Sentences that each name a cause and a remedy; empty when the fit can be trusted.
    notes : list of str
        What is worth knowing but does not make the fit wrong.
    r_hat, ess : float
        The worst R-hat and bulk effective sample size of the quantities checked.
    divergences : int
        The number of draws that followed a divergent step of NUTS.
    """

    problems: list[str]
    notes: list[str]
    r_hat: float
    ess: float
    divergences: int

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        figures = f"largest R-hat {self.r_hat:.3f}, smallest bulk ESS {self.ess:.0f}"
        verdict = "ok" if self.ok else "NOT OK"
        lines = [f"Diagnostics: {verdict}" + (f" ({figures})" if np.isfinite(self.ess) else "")]
        lines += [f"  Problem: {problem}" for problem in self.problems]
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])


@dataclass(frozen=True)
class Mixing:
    """How well the chains agree, by the worst of the quantities checked."""

    r_hat: float
    r_hat_of: str
    ess: float
    ess_of: str
    in_separate_modes: bool
    divergences: int

    @property
    def converged(self) -> bool:
        return self.r_hat <= MOST_R_HAT and self.ess >= LEAST_ESS

    @property
    def is_divided(self) -> bool:
        """Whether the chains disagree enough for modes to be the cause, and not slow mixing."""
        return self.r_hat > 1.05


def expected_clusters(weight: np.ndarray, n_units: float) -> np.ndarray:
    return -np.expm1(-n_units * weight).sum(axis=1)


def label_free(posterior: Posterior) -> dict[str, np.ndarray]:
    """Quantities whose draws mean the same however the components are numbered."""
    draws, problem = posterior.draws, posterior.problem
    probes = problem.sketch.sample_units(_PROBES).without("label")
    at_probes = predict.log_density_draws(posterior, probes).T
    quantities = {f"the density at probe {i + 1}": values for i, values in enumerate(at_probes)}
    quantities["the log-likelihood"] = draws.stats["log_lik"]
    if problem.weights.clusters_unknown:
        expected = expected_clusters(draws.weight, problem.observed.n_units)
        quantities["the number of clusters"] = draws.stats.get("n_clusters", expected)
    return quantities


def measure(posterior: Posterior) -> Mixing:
    """Check relabelled draws, or only what is label-free where the clusters are unknown."""
    draws = posterior.draws
    named = report.variables(posterior.problem, draws)
    if posterior.problem.weights.clusters_unknown:
        named = {name: each for name, each in named.items() if "component" not in each.coords}
    quantities = label_free(posterior) | dict(report.scalars(named))
    names = list(quantities)
    chains = np.array([draws.by_chain(values) for values in quantities.values()], float)
    ess, r_hat = report.mixing(np.clip(chains, -1e300, 1e300))
    divergences = int(draws.stats["diverging"].sum()) if "diverging" in draws.stats else 0
    if np.isnan(ess).all():
        # Nothing varies: either nothing is unknown, or there are too few draws to tell.
        enough = chains.shape[2] >= 8 and not divergences and draws.k == 1
        return Mixing(1.0, "", len(draws) if enough else 0, "every quantity", False, divergences)
    r_hat = np.where(np.isnan(r_hat), 1, r_hat)
    worst, least = int(np.argmax(r_hat)), int(np.nanargmin(ess))
    separate = False
    if r_hat[worst] > 1.1:
        # Chains that each mix well, yet disagree, are in different modes.
        alone = report.mixing(chains[worst][:, None])[0]
        separate = bool(np.nanmedian(alone) > 10 * ess[worst]) if np.isfinite(alone).any() else True
    return Mixing(
        float(r_hat[worst]), names[worst], float(ess[least]), names[least], separate, divergences
    )


def negligible_chains(posterior: Posterior) -> np.ndarray:
    """Whether each chain sits in a mode with next to none of the posterior's mass."""
    draws, problem = posterior.draws, posterior.problem
    log_lik = draws.by_chain(draws.stats["log_lik"])
    if np.ptp(log_lik.mean(axis=1)) < 2 * log_lik.std(axis=1).min():
        return np.zeros(draws.chains, bool)
    some = draws.take(
        draws.by_chain(np.arange(len(draws)))[:, :: 1 + log_lik.shape[1] // 50].ravel()
    )
    level = some.stats["log_lik"]
    if (recorded := cells.without_imputing(problem)) is not problem:
        # Values drawn within their cells flatter a component that is narrower than those.
        some = rounding.as_recorded(recorded, some)
        level = total_log_lik(problem.components, some, recorded.compressed)
    n_units, n_free = problem.observed.n_units, problem.components.n_free
    # A draw lies half a log unit below its mode for each parameter that the rows determine.
    level = level + np.minimum(n_units * some.weight, n_free).sum(axis=1) / 2
    level += log_occam(problem.components, some, n_units)
    mass = np.median(level.reshape(draws.chains, -1), axis=1)
    n_clusters = draws.by_chain(expected_clusters(draws.weight, n_units)).mean(1)
    # The mass is rough by a few log units for each cluster that two modes do not share.
    unshared = np.abs(n_clusters - n_clusters[mass.argmax()])
    margin = NEGLIGIBLE_MODE + (3 + n_free / 10) * unshared
    return (mass < mass.max() - margin) & (log_lik.mean(axis=1) < log_lik.mean(axis=1).max())


def lost_clusters(log_weight: np.ndarray, n_units: float) -> float:
    """About how many more clusters the rows in the last component would form if they could."""
    expected = n_units * np.exp(log_weight)
    return float(np.mean(np.log1p(expected + np.expm1(-expected))))


def is_cut_short(posterior: Posterior) -> bool:
    draws, n_units = posterior.draws, posterior.problem.observed.n_units
    n_clusters = expected_clusters(draws.weight, n_units).mean()
    allowed = max(MOST_LOST_CLUSTERS, 0.005 * n_clusters)
    return lost_clusters(draws.log_weight[:, -1], n_units) > allowed


def unidentified(posterior: Posterior) -> list[str]:
    problem = posterior.problem
    if problem.weights.clusters_unknown or problem.rows.unit_label is not None:
        return []
    return problem.components.unidentified(problem.rows, posterior.draws.k)


def mixing_problems(mixing: Mixing, remedy: str, n_draws: int) -> list[str]:
    problems = []
    if mixing.in_separate_modes:
        problems.append(
            f"The fit is not settled: the chains sit in different modes (R-hat {mixing.r_hat:.2f} "
            f"for {mixing.r_hat_of}), so the share of each mode is unknown and summaries mix them. "
            "See modes(). Try another number of components, or priors that pick one mode."
        )
    elif mixing.r_hat > MOST_R_HAT:
        problems.append(
            f"The chains have not converged: R-hat is {mixing.r_hat:.3f} for {mixing.r_hat_of}, "
            f"above {MOST_R_HAT}. {remedy}"
        )
    if mixing.ess < LEAST_ESS and not mixing.in_separate_modes:
        problems.append(
            f"There are too few effective draws: the ESS is {mixing.ess:.0f} for {mixing.ess_of}, "
            f"below {LEAST_ESS}. {remedy}"
        )
    if mixing.divergences:
        problems.append(
            f"{mixing.divergences} of {n_draws} draws were divergent, so NUTS may have missed part "
            "of the posterior. Use sampler='gibbs', fewer components or tighter priors."
        )
    return problems
