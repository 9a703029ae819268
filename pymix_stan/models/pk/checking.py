"""What new subjects would look like: the predictive check, and the likelihood for leave-one-out."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import Rows
from pymix_stan.kernels import MultivariateComponents, Parameters
from pymix_stan.kernels.multivariate import gaussian
from pymix_stan.models.pk.population import normal_log_density, subject_draws
from pymix_stan.models.pk.program import sigmas
from pymix_stan.models.pk.study import Study, error_sd, sample_log_lik
from pymix_stan.posterior import predict
from pymix_stan.posterior.likelihood import normalise
from pymix_stan.posterior.problem import Posterior

_PERCENTILES = (10, 50, 90)
_REPLICATES = 400
_MOST_BINS = 12
_FEWEST_IN_BIN = 10

_LEAST_EXCESS = 0.5
"""Of a band's half width, summed over the percentiles."""
_NEGLIGIBLE = 0.05
"""Of a concentration. With enough samples, any model misses by more than chance allows."""

_LOO_DRAWS = 1000
_NODES = 256
_FEWEST_EFFECTIVE_NODES = 10


def _covariate_terms(draws: Draws, study: Study) -> np.ndarray:
    """log(weight) + the log density of each subject's covariates: (draw, component, subject)."""
    unknown = np.full((len(study.subjects), len(study.parameters)), np.nan)
    points = np.hstack([unknown, study.covariates])
    mu, cov = draws.parameters["mu"], draws.parameters["cov"]
    return gaussian.log_density(mu, cov, points) + draws.log_weight[..., None]


def replicate(draws: Draws, study: Study, error: str, rng: np.random.Generator) -> np.ndarray:
    """The study's samples under each draw, from new subjects with the same doses and covariates."""
    shares, n = _covariate_terms(draws, study), len(study.parameters)
    normalise(shares)
    mu = np.take_along_axis(draws.parameters["mu"], predict.choose(rng, shares)[..., None], axis=1)
    cov = draws.parameters["cov"][:, 0]
    points = mu + rng.normal(size=mu.shape) @ np.linalg.cholesky(cov).swapaxes(1, 2)
    # Sliding a joint draw along the regression, to the covariates seen, conditions it on them.
    slopes = np.linalg.solve(cov[:, n:, n:], cov[:, n:, :n])
    level = study.schedule.concentration(
        points[..., :n] + (study.covariates - points[..., n:]) @ slopes
    )
    noise = error_sd(error, level, sigmas(error, draws)[:, None]) * rng.normal(size=level.shape)
    return level * np.exp(noise) if error == "lognormal" else level + noise


def percentiles(
    posterior: Posterior, study: Study, error: str, rng: np.random.Generator
) -> tuple[pd.MultiIndex, np.ndarray, np.ndarray]:
    """Percentiles in bins of time: their labels, the study's, and (replicate, label)."""
    time = study.schedule.time
    blocks = posterior.draws.thinned(_REPLICATES).blocks(study.schedule.n_pairs)
    simulated = [replicate(draws, study, error, rng) for _, draws in blocks]
    # Below a limit only the limit is known, so every study is read as if it had the highest.
    floor = study.y[study.censored].max(initial=-np.inf)
    values = np.maximum(np.vstack([study.y, *simulated]), floor)
    n_bins = np.clip(len(time) // _FEWEST_IN_BIN, 1, _MOST_BINS)
    ends = np.quantile(time, np.arange(1, n_bins + 1) / n_bins, method="inverted_cdf")
    bins = [np.searchsorted(ends, time) == b for b in np.unique(np.searchsorted(ends, time))]
    found = np.hstack([np.percentile(values[:, held], _PERCENTILES, axis=1).T for held in bins])
    middles = [np.median(time[held]) for held in bins]
    index = pd.MultiIndex.from_product([middles, _PERCENTILES], names=["TIME", "percentile"])
    return index, found[0], found[1:]


def predictive_notes(posterior: Posterior, study: Study, error: str) -> list[str]:
    """A note if the samples' percentiles lie far outside their bands."""
    index, observed, simulated = percentiles(posterior, study, error, np.random.default_rng(0))
    lower, middle, upper = np.quantile(simulated, [0.025, 0.5, 0.975], axis=0)
    gaps = np.vstack([observed, simulated]) - middle
    reach = np.where(gaps > 0, upper - middle, middle - lower) + _NEGLIGIBLE * np.abs(middle)
    distance = np.abs(gaps) / np.maximum(reach, np.finfo(float).tiny)
    # Any study strays from some bands, so ours is judged by how far the simulated ones do.
    excess = np.maximum(distance - 1, 0).sum(axis=1)
    if excess[0] <= max(np.quantile(excess[1:], 0.99), _LEAST_EXCESS):
        return []
    worst = distance[0].argmax()
    time, percentile = index[worst]
    return [
        f"The predictive check fails: near TIME {time:.4g} the samples' {percentile}th percentile "
        f"is {observed[worst]:.3g}, and the model expects {lower[worst]:.3g} to "
        f"{upper[worst]:.3g}. See plot('predictive'). Check the doses, route= and error=; the "
        "drug may also need a lag or a second compartment, which this model lacks."
    ]


@dataclass(frozen=True, eq=False)
class _Tabulated(MultivariateComponents):
    """One component, whose only parameter is each subject's log-likelihood."""

    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        return parameters["log_lik"][..., rows.extras["number"]]


def integrated(posterior: Posterior, study: Study, error: str) -> tuple[Posterior, np.ndarray]:
    """Each subject's likelihood given its covariates, as a posterior that `scoring` can read.

    Also, for each subject, the effective number of nodes that 90% of the draws' integrals reach.
    """
    problem, n = posterior.problem, len(study.parameters)
    draws = posterior.draws.thinned(_LOO_DRAWS)
    mu, cov = draws.parameters["mu"], draws.parameters["cov"][:, 0]
    sigma = sigmas(error, draws)[:, None, None]
    standard, log_proposal = _standard_nodes(n)
    log_lik = -normalise(_covariate_terms(draws, study))
    effective = np.empty(len(study.subjects))
    for i, theta in enumerate(subject_draws(posterior)[..., :n].swapaxes(0, 1)):
        # Importance sampling, from a heavy-tailed match to the subject's posterior over all draws.
        root = np.linalg.cholesky(np.cov(theta.T))
        nodes = theta.mean(axis=0) + standard @ root.T
        own = study.schedule.subject == i
        level = study.schedule.of_one(i, study.schedule.time[own]).concentration(nodes[:, None])
        terms = sample_log_lik(error, study.y[own], study.censored[own], level, sigma).sum(axis=2)
        points = np.hstack([nodes, np.tile(study.covariates[i], (_NODES, 1))])
        terms += normalise(normal_log_density(mu, cov, points[None]) + draws.log_weight[..., None])
        terms += np.log(np.diag(root)).sum() - log_proposal - np.log(_NODES)
        log_lik[:, i] += normalise(terms[..., None])[:, 0]
        effective[i] = np.quantile(1 / np.square(terms).sum(axis=1), 0.1)
    unsampled = study.by_subject(np.ones(len(study.y))) == 0
    log_lik[:, unsampled], effective[unsampled] = 0, np.inf
    # Fits can be compared when these agree.
    totals = study.by_subject(np.array([study.y, study.schedule.time, study.censored])).T
    observed = replace(problem.observed, rows=replace(problem.observed.rows, y=totals))
    table = Draws(np.zeros((len(draws), 1)), {"log_lik": log_lik[:, None]})
    problem = replace(problem, components=_Tabulated(problem.components.kernels), observed=observed)
    return Posterior(problem, table), effective


def _standard_nodes(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread points of a multivariate t distribution, and its log density at them."""
    df = 5
    uniform = scipy.stats.qmc.Sobol(n + 1, seed=0).random(_NODES)
    stretch = np.sqrt(df / scipy.stats.chi2.ppf(uniform[:, :1], df))
    nodes = scipy.special.ndtri(uniform[:, 1:]) * stretch
    return nodes, scipy.stats.multivariate_t(np.zeros(n), df=df).logpdf(nodes)


def warn_of_poor_integrals(effective_nodes: np.ndarray, study: Study) -> bool:
    poor = study.subjects[effective_nodes < _FEWEST_EFFECTIVE_NODES]
    if len(poor):
        warnings.warn(
            f"Leave-one-out is unreliable for {len(poor)} subjects, such as {poor[:5].tolist()}: "
            "their parameters are too poorly determined to integrate out accurately. Do not rely "
            "on small differences between fits.",
            stacklevel=3,
        )
    return len(poor) > 0
