"""Kernels: the distribution of a row, given its component."""

from pymix_stan.kernels.base import REGISTRY, Kernel
from pymix_stan.kernels.components import Components, Parameters
from pymix_stan.kernels.continuous import (
    Beta,
    Exponential,
    Gamma,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
    Weibull,
)
from pymix_stan.kernels.discrete import Binomial, NegativeBinomial, PointMass, Poisson

__all__ = [
    "REGISTRY",
    "Beta",
    "Binomial",
    "Components",
    "Exponential",
    "Gamma",
    "Kernel",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "Parameters",
    "PointMass",
    "Poisson",
    "StudentT",
    "Uniform",
    "Weibull",
]
