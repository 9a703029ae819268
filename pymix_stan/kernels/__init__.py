"""Kernels: the distribution of a row, given its component."""

from pymix_stan.kernels.base import REGISTRY, Components, Kernel, Parameters, Variable
from pymix_stan.kernels.latent_class import LatentClass, LatentClassComponents
from pymix_stan.kernels.multivariate.beta import BivariateBeta, BivariateBetaComponents
from pymix_stan.kernels.multivariate.normal import MultivariateComponents, MultivariateNormal
from pymix_stan.kernels.regression import Regression, RegressionComponents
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
    "BivariateBeta",
    "BivariateBetaComponents",
    "Components",
    "Exponential",
    "Gamma",
    "Kernel",
    "LatentClass",
    "LatentClassComponents",
    "LogNormal",
    "MultivariateComponents",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Parameters",
    "PointMass",
    "Poisson",
    "Regression",
    "RegressionComponents",
    "ScalarComponents",
    "StudentT",
    "Uniform",
    "Variable",
    "Weibull",
    "assemble",
]

_COMPONENTS: dict[type[Kernel], type[Components]] = {
    MultivariateNormal: MultivariateComponents,
    BivariateBeta: BivariateBetaComponents,
    LatentClass: LatentClassComponents,
    Regression: RegressionComponents,
}


def assemble(kernels: tuple[Kernel, ...]) -> Components:
    """Take kernels together, as the class for their shape of data."""
    special = (_COMPONENTS[type(kernel)] for kernel in kernels if type(kernel) in _COMPONENTS)
    return next(special, ScalarComponents)(kernels)
