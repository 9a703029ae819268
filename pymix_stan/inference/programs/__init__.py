"""Translate between a problem and the Stan programs that sample it."""

from pymix_stan import kernels
from pymix_stan.inference.programs.base import Program
from pymix_stan.inference.programs.latent_class import LatentClassProgram
from pymix_stan.inference.programs.multivariate import BivariateBetaProgram, MultivariateProgram
from pymix_stan.inference.programs.regression import RegressionProgram
from pymix_stan.inference.programs.scalar import ScalarProgram

_PROGRAMS: dict[type[kernels.Components], type[Program]] = {
    kernels.ScalarComponents: ScalarProgram,
    kernels.MultivariateComponents: MultivariateProgram,
    kernels.BivariateBetaComponents: BivariateBetaProgram,
    kernels.LatentClassComponents: LatentClassProgram,
    kernels.RegressionComponents: RegressionProgram,
}


def program_for(components: kernels.Components) -> type[Program]:
    return next(_PROGRAMS[kind] for kind in type(components).__mro__ if kind in _PROGRAMS)
