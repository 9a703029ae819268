"""Bayesian mixture models in Stan."""

from pymix_stan import datasets, priors
from pymix_stan.random_cdf import RandomCDF
from pymix_stan.weights import (
    Dirichlet,
    DirichletProcess,
    PitmanYor,
    RandomK,
    SparseDirichlet,
    StickBreaking,
)

__all__ = [
    "Dirichlet",
    "DirichletProcess",
    "PitmanYor",
    "RandomCDF",
    "RandomK",
    "SparseDirichlet",
    "StickBreaking",
    "datasets",
    "priors",
]
