"""Write a program, its data and its starts for plain CmdStan."""

from pathlib import Path

import numpy as np

from pymix_stan import backend
from pymix_stan.data.observations import clipped
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import Data
from pymix_stan.posterior.problem import Problem


def rows_of(problem: Problem) -> Rows:
    """The user's rows in the user's order, so that pointwise output lines up with them.

    Copies of a heaped value differ in their cells, so such rows are merged and sorted.
    """
    rows, truncate = problem.observed.rows, problem.observed.truncate
    if "resolution" in rows.extras:
        sampled, recorded = problem.rows.extras, problem.observed.distinct.extras
        if not np.array_equal(sampled["resolution"], recorded["resolution"]):
            return problem.rows
    return clipped(rows, truncate)


def write(folder: Path, program: str, data: Data, inits: list[Data], method: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    backend.write_json(folder / "data.json", data)
    for chain, init in enumerate(inits, start=1):
        backend.write_json(folder / f"init_{chain}.json", init)
    source = backend.flatten(program)
    # The shipped file's last opening comment is about building it with its includes.
    equations, _, rest = source.partition("// From a CmdStan folder")
    commands = (
        "// From a CmdStan folder, with this folder at DIR:\n"
        f"//   make {'' if 'fixed_param' in method else 'STANCFLAGS=--O1 '}DIR/{program}\n"
        f"//   DIR/{program} sample {method}num_chains={len(inits)} \\\n"
        "//     data file=DIR/data.json init=DIR/init.json output sig_figs=17\n"
    )
    path = folder / f"{program}.stan"
    path.write_text(
        equations + commands + rest[rest.index("\nfunctions {") + 1 :], encoding="utf-8"
    )
    return path
