"""Stan's methods: sampling, optimising and evaluating a log density.

cmdstanpy checks the arguments and composes each command. Its `CmdStanModel` is not used, because
it cannot stop its chains, writes to ``os.environ``, and reads output one column at a time.
"""

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymix_stan.backend.build import executable
from pymix_stan.backend.files import Values, read_csv, split_variables, without_empty, write_json
from pymix_stan.backend.processes import Job, Outcome, run, running
from pymix_stan.backend.resources import at_once
from pymix_stan.backend.sources import Program
from pymix_stan.backend.toolchain import DISK_FULL

Variables = Mapping[str, Any]

_ALL_DIGITS = 17
_BYTES_PER_CHAIN = 250_000_000
# cmdstanpy asks for these files, which nothing here reads.
_UNWANTED = ("save_cmdstan_config=1", "save_metric=1")


@dataclass(frozen=True)
class Run:
    """Draws by name, each shaped ``(chain, iteration, *stan_shape)``.

    The sampler's own columns, such as ``lp__``, are included, and zero-size variables are not.
    Integers come back as floats.
    """

    values: Values


@dataclass(frozen=True)
class Mode:
    """A maximum of the log density on the unconstrained scale.

    `values` are constrained and have their Stan shapes. `hessian` holds the second derivatives of
    the log density on the unconstrained scale: negative definite, if the search converged.
    """

    log_density: float
    values: Values
    hessian: NDArray[np.float64]


def nuts(
    program: Program,
    data: Variables,
    inits: Sequence[Variables],
    *,
    seed: int,
    warmup: int,
    draws: int,
    thin: int = 1,
    inv_metric: Sequence[NDArray[np.float64]] | None = None,
    step_size: Sequence[float] | None = None,
    adapt_delta: float = 0.8,
    max_treedepth: int = 10,
    digits: int = 9,
) -> Run:
    """Run one chain of NUTS from each of `inits`, keeping `draws` draws of each.

    With `inv_metric` (one per chain; 1-D for diagonal, 2-D for dense) warm-up adapts only the
    step size. With ``warmup=0`` nothing is adapted.
    """
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}.")
    options: dict[str, Any] = {"adapt_delta": adapt_delta} if warmup else {"adapt_engaged": False}
    if step_size is not None:
        options["step_size"] = [float(size) for size in step_size]
    with _workspace(program, data) as space:
        if inv_metric is not None:
            options["metric_type"] = _metric_type(inv_metric, len(inits))
            options["metric_file"] = space.write_each(
                "metric", [{"inv_metric": metric} for metric in inv_metric]
            )
            if warmup:
                # The last phase adapts only the step size, and here it is the whole of warm-up.
                options.update(adapt_init_phase=0, adapt_metric_window=0, adapt_step_size=warmup)
        method = _cmdstanpy().SamplerArgs(
            iter_warmup=warmup,
            iter_sampling=draws * thin,
            thin=thin,
            max_treedepth=max_treedepth,
            **options,
        )
        return _sample(space, method, inits, seed, digits)


def generate(
    program: Program,
    data: Variables,
    inits: Sequence[Variables],
    *,
    seed: int,
    digits: int = 9,
) -> Run:
    """Run ``generated quantities`` once from each of `inits`, each with its own random stream."""
    method = _cmdstanpy().SamplerArgs(
        iter_warmup=0, iter_sampling=1, adapt_engaged=False, fixed_param=True
    )
    with _workspace(program, data) as space:
        return _sample(space, method, inits, seed, digits)


def mode(program: Program, data: Variables, init: Variables) -> Mode | None:
    """Climb from `init` to a mode, Jacobian included, and find the Hessian there.

    A search that stalls gives its last point. The result is None if the search cannot start, or
    ends where the Hessian is not finite.
    """
    with _workspace(program, data) as space:
        point, curvature = space.folder / "mode.csv", space.folder / "hessian.json"
        arguments = space.arguments(_cmdstanpy().OptimizeArgs(jacobian=True), [init])
        # Exit statuses are no guide: both steps can fail after writing what is needed.
        run(space.job(arguments.compose_command(0, str(point)), point))
        try:
            header, table = read_csv(point)
        except FileNotFoundError, EOFError:
            return None
        values = {name: value[0, ...] for name, value in split_variables(header, table).items()}
        _check_names([init], values)

        draw = space.folder / "laplace.csv"
        arguments = space.arguments(_cmdstanpy().LaplaceArgs(str(point), draws=1), [{}])
        command = arguments.compose_command(0, str(draw), diagnostic_file=str(curvature))
        run(space.job([*command, "calculate_lp=0"], draw))
        try:
            hessian = np.array(json.loads(curvature.read_bytes())["Hessian"], dtype=float)
        except FileNotFoundError, ValueError:
            return None
    if not np.isfinite(hessian).all():
        return None
    variables = {name: value for name, value in values.items() if not name.endswith("__")}
    return Mode(float(values["lp__"]), variables, hessian)


def log_density(
    program: Program, data: Variables, params: Variables, jacobian: bool = True
) -> tuple[float, NDArray[np.float64]]:
    """Give the log density at constrained `params`, and its gradient on the unconstrained scale.

    As in sampling, ``~`` statements drop their constants and ``target +=`` statements keep them.
    """
    (row,) = _log_prob(program, data, "constrained_params", params, jacobian)
    return float(row[0]), row[1:]


def log_densities(
    program: Program, data: Variables, points: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The same at each row of `points`, which are on the unconstrained scale."""
    table = _log_prob(program, data, "unconstrained_params", {"params_r": points}, True)
    return table[:, 0], table[:, 1:]


def _log_prob(
    program: Program, data: Variables, scale: str, params: Variables, jacobian: bool
) -> NDArray[np.float64]:
    with _workspace(program, data) as space:
        output = space.folder / "log_density.csv"
        (points,) = space.write_each("params", [params])
        # cmdstanpy has no argument class for this method.
        command = [str(space.executable), "log_prob", f"{scale}={points}"]
        command += [f"jacobian={int(jacobian)}", "data", f"file={space.data}"]
        command += ["output", f"file={output}", f"sig_figs={_ALL_DIGITS}"]
        job = space.job(command, output)
        _check_outcome(run(job), job, "The log density")
        return read_csv(output)[1]


@dataclass(frozen=True)
class _Workspace:
    """An executable, and a temporary folder that holds its data."""

    executable: Path
    folder: Path
    data: str

    def write_each(self, stem: str, contents: Sequence[Variables]) -> list[str]:
        return [
            write_json(self.folder / f"{stem}{i}.json", each) for i, each in enumerate(contents)
        ]

    def arguments(
        self, method: Any, inits: Sequence[Variables], seed: int = 1, digits: int = _ALL_DIGITS
    ) -> Any:
        arguments = _cmdstanpy().CmdStanArgs(
            self.executable.name,
            str(self.executable),
            chain_ids=list(range(1, len(inits) + 1)),
            method_args=method,
            data=self.data,
            seed=seed,
            inits=self.write_each("init", inits),
            sig_figs=digits,
        )
        arguments.refresh = 0  # no progress lines; CmdStan allows it, the constructor does not
        return arguments

    def job(self, command: Sequence[str], output: Path) -> Job:
        return Job([word for word in command if word not in _UNWANTED], output.with_suffix(".log"))


@contextmanager
def _workspace(program: Program, data: Variables) -> Iterator[_Workspace]:
    compiled = executable(program)
    try:
        with tempfile.TemporaryDirectory(prefix="pymix_stan-") as name:
            folder = Path(name)
            yield _Workspace(compiled, folder, write_json(folder / "data.json", data))
    except (OSError, RuntimeError) as error:
        if not DISK_FULL.search(str(error)):
            raise
        raise RuntimeError(
            f"There is no room for Stan's files in {tempfile.gettempdir()}. Free some space, or "
            "set TMPDIR to another folder."
        ) from error


@cache
def _cmdstanpy() -> ModuleType:
    """Import cmdstanpy's argument classes."""
    first = "cmdstanpy" not in sys.modules
    from multiprocessing.util import Finalize

    import cmdstanpy.cmdstan_args

    if first:
        # The import makes a temporary folder for atexit to remove, which forked workers skip.
        Finalize(None, cmdstanpy._cleanup_tmpdir, exitpriority=0)
    return cmdstanpy.cmdstan_args


def _sample(
    space: _Workspace,
    method: Any,
    inits: Sequence[Variables],
    seed: int,
    digits: int,
) -> Run:
    arguments = space.arguments(method, inits, seed, digits)
    outputs = [space.folder / f"chain{chain}.csv" for chain in range(len(inits))]
    jobs = [
        space.job(arguments.compose_command(chain, str(output)), output)
        for chain, output in enumerate(outputs)
    ]
    with running(jobs, at_once(_BYTES_PER_CHAIN)) as outcomes:
        for finished, outcome in enumerate(outcomes, start=1):
            chain = outcome.index
            _check_outcome(outcome, jobs[chain], f"Chain {chain + 1}")
            header, rows = read_csv(outputs[chain])
            outputs[chain].unlink()
            if finished == 1:
                table = np.empty((len(jobs), *rows.shape))
            table[chain] = rows
    values = split_variables(header, table)
    _check_names(inits, values)
    return Run(values)


def _metric_type(inv_metric: Sequence[NDArray[np.float64]], chains: int) -> str:
    dimensions = {np.ndim(metric) for metric in inv_metric}
    if len(inv_metric) != chains or dimensions not in ({1}, {2}):
        raise ValueError(
            f"inv_metric must hold {chains} vectors or {chains} matrices, one a chain."
        )
    return "diag_e" if dimensions == {1} else "dense_e"


def _check_outcome(outcome: Outcome, job: Job, what: str) -> None:
    # After an error in generated quantities Stan prints it, writes NaN and reports success.
    _, found, rest = job.log.read_text(errors="replace").partition("Exception: ")
    messages = [found + rest.partition("\n")[0]] if found else []
    if outcome.status != 0:
        messages.append(outcome.message)
    if messages:
        raise RuntimeError(f"{what} failed in Stan:\n" + "\n".join(messages))


def _check_names(inits: Sequence[Variables], values: Values) -> None:
    """Refuse a misspelt starting value, which Stan would replace by a random one in silence."""
    unknown = without_empty({k: v for init in inits for k, v in init.items() if k not in values})
    if unknown:
        raise ValueError(
            f"The program has no parameter for the starting values {sorted(unknown)}. "
            "Correct their names or leave them out."
        )
