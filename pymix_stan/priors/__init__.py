"""Priors on parameters and on the number of components, as immutable, checked values."""

from pymix_stan.priors.continuous import (
    Beta,
    BetaPrime,
    Cauchy,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Normal,
    Prior,
    Uniform,
)
from pymix_stan.priors.counts import Categorical, CountPrior, DiscreteUniform, Geometric, Poisson
from pymix_stan.priors.multivariate import FittedValues, HierarchicalWishart, InverseWishart
from pymix_stan.priors.precision import HierarchicalPrecision, Precision, Variance, richardson_green
from pymix_stan.priors.truncated import Truncated

# For the rest of the package, and no part of the public interface.
# isort: split
from pymix_stan.priors.counts import MOST_COMPONENTS as MOST_COMPONENTS
from pymix_stan.priors.counts import tabulate as tabulate
from pymix_stan.priors.specification import Specification as Specification
from pymix_stan.priors.specification import positive as positive
from pymix_stan.priors.specification import real as real
from pymix_stan.priors.specification import show as show
from pymix_stan.priors.specification import whole as whole
from pymix_stan.priors.truncated import untruncated as untruncated

__all__ = [
    "Beta",
    "BetaPrime",
    "Categorical",
    "Cauchy",
    "CountPrior",
    "DiscreteUniform",
    "FittedValues",
    "Gamma",
    "Geometric",
    "HalfCauchy",
    "HalfNormal",
    "HierarchicalPrecision",
    "HierarchicalWishart",
    "InverseGamma",
    "InverseWishart",
    "LogNormal",
    "Normal",
    "Poisson",
    "Precision",
    "Prior",
    "Truncated",
    "Uniform",
    "Variance",
    "richardson_green",
]
