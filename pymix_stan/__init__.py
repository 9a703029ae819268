"""Bayesian mixture models in Stan.

>>> import pymix_stan as mx
>>> fit = mx.Mixture("normal", mx.DirichletProcess()).fit(mx.datasets.galaxies(), progress=False)
>>> fit.density([10, 20]).columns.tolist()
['mean', 'lower', 'upper']
"""

from importlib import import_module
from types import ModuleType

from pymix_stan import datasets, partition, priors, relabel
from pymix_stan.backend import SetupError, install, stan_path
from pymix_stan.data.observations import Intervals
from pymix_stan.inference.diagnostics import ConvergenceWarning
from pymix_stan.kernels import (
    Beta,
    Binomial,
    BivariateBeta,
    Exponential,
    Gamma,
    LatentClass,
    LogNormal,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    PointMass,
    Poisson,
    Regression,
    StudentT,
    Uniform,
    Weibull,
)
from pymix_stan.models.batting import BattingMixture
from pymix_stan.models.many import FitFailure, fit_many
from pymix_stan.models.mixture import Mixture
from pymix_stan.models.pk import PopulationPK
from pymix_stan.models.random_cdf import RandomCDF
from pymix_stan.results.fit import Fit, compare, load
from pymix_stan.weights import (
    CommonPlusGroupDP,
    Dirichlet,
    DirichletProcess,
    HierarchicalDP,
    LatentSticks,
    LogitWeights,
    NestedDP,
    PitmanYor,
    ProbitSticks,
    RandomK,
    SparseDirichlet,
    StickBreaking,
)

__version__ = "0.1.0"

__all__ = [
    "BattingMixture",
    "Beta",
    "Binomial",
    "BivariateBeta",
    "CommonPlusGroupDP",
    "ConvergenceWarning",
    "Dirichlet",
    "DirichletProcess",
    "Exponential",
    "Fit",
    "FitFailure",
    "Gamma",
    "HierarchicalDP",
    "Intervals",
    "LatentClass",
    "LatentSticks",
    "LogNormal",
    "LogitWeights",
    "Mixture",
    "MultivariateNormal",
    "NegativeBinomial",
    "NestedDP",
    "Normal",
    "PitmanYor",
    "PointMass",
    "Poisson",
    "PopulationPK",
    "ProbitSticks",
    "RandomCDF",
    "RandomK",
    "Regression",
    "SetupError",
    "SparseDirichlet",
    "StickBreaking",
    "StudentT",
    "Uniform",
    "Weibull",
    "compare",
    "datasets",
    "fit_many",
    "install",
    "load",
    "partition",
    "priors",
    "relabel",
    "stan_path",
]


def __getattr__(name: str) -> ModuleType:
    # scikit-learn is optional and slow to import, so its module loads on first use.
    if name == "sklearn":
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
