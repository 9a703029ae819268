"""PyMC with nutpie: labels summed out, EM starts and the low-rank metric.

The priors are ours, but a DP is cut at a fixed number of sticks. All chains start at the best EM
solution, so a mode that EM misses does not count against this peer's R-hat.
"""

import numpy as np
import nutpie
import pymc as pm
import pymc_tables
import pytensor.tensor as pt
from protocol import CHAINS, TRUNCATION, Job, Meter, Outcome, normal_mixture_density, serve
from pymc_tables import Draws
from sklearn.mixture import GaussianMixture

EM_ROWS = 5_000  # enough for a start, and keeps EM a small part of the cost
EM_DP_SIZES = range(2, 7)
ROWS_PER_EM_RESTART = 1_000  # small data need no restarts, and would feel their cost


def em_solution(job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, means and precisions, heaviest first. BIC chooses the size for a DP."""
    rows = np.random.default_rng(job.seed).permutation(job.y)[:EM_ROWS, None]
    restarts = max(1, len(rows) // ROWS_PER_EM_RESTART)
    fits = [
        GaussianMixture(k, covariance_type="spherical", n_init=restarts, random_state=job.seed)
        for k in ([job.k] if job.k else EM_DP_SIZES)
    ]
    best = min(fits, key=lambda fit: fit.fit(rows).bic(rows))
    order = np.argsort(-best.weights_)
    return best.weights_[order], best.means_[order, 0], best.precisions_[order]


def starts(job: Job) -> dict[str, np.ndarray | float]:
    weight, mu, precision = em_solution(job)
    b = job.prior["precision_shape"] / precision.mean()
    if job.k:
        return {"weight": weight, "mu": mu, "precision": precision, "b": b}
    # The spare components share about one row's weight. With alpha = 1, z is a stick's logit.
    spare = TRUNCATION - len(weight)
    weight = np.r_[weight, 0.5 ** np.arange(1, spare + 1) / len(job.y)]
    later = np.cumsum(weight[::-1])[::-1][1:]
    return {
        "alpha": 1.0,
        "z": np.log(weight[:-1] / later),
        "mu": np.r_[mu, np.linspace(job.y.min(), job.y.max(), spare)],
        "precision": np.r_[precision, np.full(spare, precision.mean())],
        "b": b,
    }


def dp_log_weight(prior: dict[str, float]) -> pt.TensorVariable:
    """Non-centred sticks, which spare NUTS the funnel between them and alpha."""
    alpha = pm.Gamma("alpha", prior["alpha_shape"], prior["alpha_rate"])
    log_rest = -pt.softplus(pm.Logistic("z", 0, 1, shape=TRUNCATION - 1)) / alpha
    log_stick = pt.concatenate([pt.log1mexp(log_rest), [0.0]])
    log_weight = log_stick + pt.concatenate([[0.0], pt.cumsum(log_rest)])
    pm.Deterministic("weight", pt.exp(log_weight))
    return log_weight


def build(job: Job) -> pm.Model:
    prior, k = job.prior, job.k or TRUNCATION
    with pm.Model() as model:
        if job.k:
            log_weight = pt.log(pm.Dirichlet("weight", np.full(k, prior["dirichlet"])))
        else:
            log_weight = dp_log_weight(prior)
        mu = pm.Normal("mu", prior["mu_mean"], prior["mu_sd"], shape=k)
        b = pm.Gamma("b", prior["b_shape"], prior["b_rate"])
        precision = pm.Gamma("precision", prior["precision_shape"], b, shape=k)
        # Written out, components by rows: a gradient costs less than with pm.NormalMixture.
        height = log_weight + 0.5 * pt.log(precision / (2 * np.pi))
        terms = height[:, None] - 0.5 * precision[:, None] * (job.y - mu[:, None]) ** 2
        pm.Potential("y", pt.logsumexp(terms, axis=0).sum())
    return model


def normal_density(job: Job, draws: Draws) -> np.ndarray:
    return normal_mixture_density(
        draws["weight"], draws["mu"], draws["precision"] ** -0.5, job.points
    )


MODELS = {
    "normal": (starts, build, normal_density),
    "latent_class": (pymc_tables.item_starts, pymc_tables.items, pymc_tables.item_density),
    "regression": (pymc_tables.line_starts, pymc_tables.lines, pymc_tables.line_density),
}


def run(job: Job) -> Outcome:
    find_starts, build_model, density = MODELS[job.kernel]
    find_starts(job)  # untimed, to load what scikit-learn loads on first use
    with Meter() as meter:
        initial = find_starts(job)
    compiled = nutpie.compile_pymc_model(
        build_model(job), initial_points=initial, jitter_rvs=set(), freeze_model=True
    )
    options = {
        "seed": job.seed,
        "low_rank_modified_mass_matrix": True,
        "target_accept": 0.8 if job.k else 0.95,
        "save_warmup": False,
        "progress_bar": False,
    }
    nutpie.sample(compiled, chains=1, tune=10, draws=2, maxdepth=1, **options)  # untimed, likewise
    with meter:
        posterior = nutpie.sample(
            compiled, chains=CHAINS, tune=job.length["warmup"], draws=job.length["draws"], **options
        ).posterior
    draws = {name: posterior[name].to_numpy() for name in posterior}
    return Outcome(density(job, draws), meter.figures())


if __name__ == "__main__":
    serve(run)
