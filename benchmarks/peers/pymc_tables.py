"""PyMC models of binary items and of a mixture of lines, with EM starts and our priors.

Equal rows of items are merged into counts, as a skilled user would.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from protocol import Job, normal_mixture_density
from scipy.special import logsumexp

Draws = dict[str, np.ndarray]

RESTARTS, STEPS, EM_ROWS = 4, 60, 2000


def best_em(job: Job, count: np.ndarray, step) -> Draws:
    """`step` turns rows taken, (component, row), into parameters and their log terms."""
    rng, found = np.random.default_rng(job.seed), []
    for _ in range(RESTARTS):
        share = rng.dirichlet(np.ones(job.k), len(count)).T
        for _ in range(STEPS):
            parameters, terms = step(share * count)
            weight = share @ count / count.sum()
            terms += np.log(weight)[:, None]
            log_lik = logsumexp(terms, axis=0)
            share = np.exp(terms - log_lik)
        found.append((log_lik @ count, parameters | {"weight": weight}))
    return max(found, key=lambda each: each[0])[1]


def item_starts(job: Job) -> Draws:
    y, count = np.unique(job.y, axis=0, return_counts=True)

    def step(taken: np.ndarray) -> tuple[Draws, np.ndarray]:
        p = (taken @ y + 0.5) / (taken.sum(axis=1, keepdims=True) + 1)
        return {"p": p}, np.log(p) @ y.T + np.log1p(-p) @ (1 - y).T

    return best_em(job, count, step)


def items(job: Job) -> pm.Model:
    y, count = np.unique(job.y, axis=0, return_counts=True)
    with pm.Model() as model:
        weight = pm.Dirichlet("weight", np.ones(job.k))
        p = pm.Uniform("p", 0, 1, shape=(job.k, y.shape[1]))
        height = pt.log(weight) + pt.log1p(-p).sum(axis=1)
        terms = height[:, None] + (pt.log(p) - pt.log1p(-p)) @ y.T
        pm.Potential("y", pt.logsumexp(terms, axis=0) @ count.astype(float))
    return model


def item_density(job: Job, draws: Draws) -> np.ndarray:
    each = np.exp(np.log(draws["p"]) @ job.points.T + np.log1p(-draws["p"]) @ (1 - job.points).T)
    return np.sum(draws["weight"][..., None] * each, axis=-2)


def design(job: Job, rows: np.ndarray) -> np.ndarray:
    x = (rows[:, 0] - job.y[:, 0].mean()) / job.y[:, 0].std()
    return np.stack([np.ones(len(x)), x])


def line_starts(job: Job) -> Draws:
    x, y = design(job, job.y[:EM_ROWS]), job.y[:EM_ROWS, 1]

    def step(taken: np.ndarray) -> tuple[Draws, np.ndarray]:
        weighted = taken[:, None] * x
        coef = np.linalg.solve(weighted @ x.T, (weighted @ y)[..., None])[..., 0]
        squares = (y - coef @ x) ** 2
        precision = taken.sum(axis=1) / np.sum(taken * squares, axis=1)
        terms = 0.5 * (np.log(precision)[:, None] - precision[:, None] * squares)
        return {"coef": coef, "precision": precision, "b": 1 / precision.mean()}, terms

    return best_em(job, np.ones(len(y)), step)


def lines(job: Job) -> pm.Model:
    prior, (_, x), y = job.prior, design(job, job.y), job.y[:, 1]
    with pm.Model() as model:
        weight = pm.Dirichlet("weight", np.ones(job.k))
        coef = pm.Normal("coef", [prior["mu_mean"], 0], 2.5 * prior["mu_sd"], shape=(job.k, 2))
        b = pm.Gamma("b", prior["b_shape"], prior["b_rate"])
        precision = pm.Gamma("precision", prior["precision_shape"], b, shape=job.k)
        height = pt.log(weight) + 0.5 * pt.log(precision)
        residual = y - coef[:, :1] - coef[:, 1:] * x
        terms = height[:, None] - 0.5 * precision[:, None] * residual**2
        pm.Potential("y", pt.logsumexp(terms, axis=0).sum())
    return model


def line_density(job: Job, draws: Draws) -> np.ndarray:
    means, sigma = draws["coef"] @ design(job, job.points), draws["precision"] ** -0.5
    each = [
        normal_mixture_density(draws["weight"], means[..., i], sigma, [y])
        for i, y in enumerate(job.points[:, 1])
    ]
    return np.concatenate(each, axis=-1)
