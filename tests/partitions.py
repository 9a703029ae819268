"""All 4,140 partitions of 8 rows, and their probabilities under each prior on the weights."""

from functools import cache

import numpy as np
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import priors

N = 8
IN_SUBSET = (np.arange(2**N)[:, None] >> np.arange(N)) & 1


@cache
def partitions():
    """Each partition as the bit masks of its clusters, padded with zeros."""
    found = [[]]
    for bit in 1 << np.arange(N):
        found = [
            [*old[:j], sum(old[j : j + 1]) + bit, *old[j + 1 :]]
            for old in found
            for j in range(len(old) + 1)
        ]
    return np.array([each + [0] * (N - len(each)) for each in found])


SIZES = IN_SUBSET.sum(axis=1)[partitions()]
N_CLUSTERS = (SIZES > 0).sum(axis=1)


def nodes(law, n):
    """Gauss-Legendre nodes on the scale of the quantiles, and their weights."""
    x, weight = special.roots_legendre(n)
    return law.ppf((x + 1) / 2), weight / 2


def evidence(log_lik, weight):
    """Each partition's likelihood, from the rows' at quadrature nodes, shaped (node, row)."""
    return (weight @ np.exp(log_lik @ IN_SUBSET.T))[partitions()].prod(axis=1)


def pitman_yor(alpha, discount=0.0):
    """The prior probability of each partition."""
    opened = np.cumprod([1, *(alpha + discount * np.arange(1, N))])[N_CLUSTERS - 1]
    grown = special.poch(1 - discount, np.maximum(SIZES - 1, 0)).prod(axis=1)
    return opened * grown / special.poch(alpha + 1, N - 1)


def dirichlet(k, alpha):
    ways = special.perm(k, N_CLUSTERS)
    return ways * special.poch(alpha, SIZES).prod(axis=1) / special.poch(k * alpha, N)


def learned(prior):
    """Averaged over alpha ~ Gamma(3, 3)."""
    alphas, weight = nodes(stats.gamma(3, scale=1 / 3), 40)
    return weight @ [prior(alpha) for alpha in alphas]


ALPHA = priors.Gamma(3, 3)
WEIGHTS = {
    "dp": (mx.DirichletProcess(1, 14), lambda: pitman_yor(1)),
    "dp-alpha": (mx.DirichletProcess(ALPHA, 18), lambda: learned(pitman_yor)),
    "pitman-yor": (mx.PitmanYor(0.25, 0.5, 20), lambda: pitman_yor(0.5, 0.25)),
    "sparse": (mx.SparseDirichlet(5, ALPHA), lambda: learned(lambda a: dirichlet(5, a / 5))),
    "random-k": (mx.RandomK(range(1, 9)), lambda: sum(dirichlet(k, 1) for k in range(1, 9))),
    "random-k-alpha": (
        mx.RandomK(range(1, 7), ALPHA),
        lambda: learned(lambda a: sum(dirichlet(k, a) for k in range(1, 7))),
    ),
}
