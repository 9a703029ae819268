"""Everything that touches CmdStan: finding it, compiling programs and running them.

A *program* is the name of a file in `stan_path()` without its suffix, or a `Path` to any
``.stan`` file. Importing this package downloads, compiles and writes nothing.
"""

from pymix_stan.backend.build import executable, install
from pymix_stan.backend.files import write_json
from pymix_stan.backend.methods import Mode, Run, generate, log_densities, log_density, mode, nuts
from pymix_stan.backend.processes import interrupt_held, stopped_by, ticking
from pymix_stan.backend.resources import at_once, one_core, usable_cores
from pymix_stan.backend.sources import flatten, stan_path
from pymix_stan.backend.toolchain import SetupError, progress_bar, stanc

__all__ = [
    "Mode",
    "Run",
    "SetupError",
    "at_once",
    "executable",
    "flatten",
    "generate",
    "install",
    "interrupt_held",
    "log_densities",
    "log_density",
    "mode",
    "nuts",
    "one_core",
    "progress_bar",
    "stan_path",
    "stanc",
    "stopped_by",
    "ticking",
    "usable_cores",
    "write_json",
]
