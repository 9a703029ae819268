"""Kernels: the distribution of a row, given its component."""

from pymix_stan.kernels.base import REGISTRY, Components, Kernel, Parameters, Variable
from pymix_stan.kernels.scalar.components import ScalarComponents
from pymix_stan.kernels.scalar.continuous import (
    Beta,
    Exponential,
    Gamma,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
    Weibull,
)
from pymix_stan.kernels.scalar.discrete import Binomial, NegativeBinomial, PointMass, Poisson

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
    "ScalarComponents",
    "StudentT",
    "Uniform",
    "Variable",
    "Weibull",
    "assemble",
]

_COMPONENTS: dict[type[Kernel], type[Components]] = {}


def assemble(kernels: tuple[Kernel, ...]) -> Components:
    """Take kernels together, as the class for their shape of data."""
    special = (_COMPONENTS[type(kernel)] for kernel in kernels if type(kernel) in _COMPONENTS)
    return next(special, ScalarComponents)(kernels)
