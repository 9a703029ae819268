"""Priors on the weights of a mixture."""

from pymix_stan.weights.base import REGISTRY, WeightPrior
from pymix_stan.weights.covariates import LogitWeights, ProbitSticks
from pymix_stan.weights.finite import Dirichlet, RandomK, SparseDirichlet, StickBreaking
from pymix_stan.weights.processes import DirichletProcess, PitmanYor

__all__ = [
    "REGISTRY",
    "Dirichlet",
    "DirichletProcess",
    "LogitWeights",
    "PitmanYor",
    "ProbitSticks",
    "RandomK",
    "SparseDirichlet",
    "StickBreaking",
    "WeightPrior",
]
