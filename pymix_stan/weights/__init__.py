"""Priors on the weights of a mixture."""

from pymix_stan.weights.base import REGISTRY, WeightPrior
from pymix_stan.weights.covariates import LogitWeights, ProbitSticks
from pymix_stan.weights.finite import Dirichlet, RandomK, SparseDirichlet, StickBreaking
from pymix_stan.weights.groups import CommonPlusGroupDP, HierarchicalDP, NestedDP
from pymix_stan.weights.processes import DirichletProcess, PitmanYor
from pymix_stan.weights.sites import LatentSticks

__all__ = [
    "REGISTRY",
    "CommonPlusGroupDP",
    "Dirichlet",
    "DirichletProcess",
    "HierarchicalDP",
    "LatentSticks",
    "LogitWeights",
    "NestedDP",
    "PitmanYor",
    "ProbitSticks",
    "RandomK",
    "SparseDirichlet",
    "StickBreaking",
    "WeightPrior",
]
