"""Translate between a problem and the Stan programs that sample it."""

from pymix_stan.kernels import Components, ScalarComponents
from pymix_stan.models.programs.base import Program
from pymix_stan.models.programs.scalar import ScalarProgram

_PROGRAMS: dict[type[Components], type[Program]] = {ScalarComponents: ScalarProgram}


def program_for(components: Components) -> type[Program]:
    return _PROGRAMS[type(components)]
