"""Compile programs into the cache.

Each product is made in a scratch folder under its own lock and then renamed into place, so a file
that exists is whole and a look-up needs no lock. Nothing is written in CmdStan's own folder.
"""

import hashlib
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from pymix_stan.backend.processes import Job, Outcome, run, running
from pymix_stan.backend.resources import at_once
from pymix_stan.backend.sources import Program, all_programs, flatten, source_file
from pymix_stan.backend.toolchain import (
    Toolchain,
    cache_folder,
    failure,
    find_toolchain,
    progress_bar,
    say,
    stanc,
    writing_to_cache,
)

_NATIVE = "-march=native -mtune=native" if platform.machine() == "x86_64" else "-mcpu=native"
# Eigen aligns memory to suit the instruction set, so main.o must be built with these flags too.
_MAKE_FLAGS = (f"CXXFLAGS_OPTIM={_NATIVE} -fno-stack-protector", "PRECOMPILED_HEADERS=false")
_NO_RANGE_CHECKS = ("STAN_NO_RANGE_CHECKS=true",)
# Gradients multiply many rows by a few columns, where Eigen's blocked product mostly copies.
_THIN_PRODUCTS = ("CXXFLAGS_PROGRAM=-DEIGEN_GEMM_TO_COEFFBASED_THRESHOLD=2000000000",)
_BYTES_PER_COMPILER = 3_000_000_000


def install(*programs: Program) -> Path:
    """Set up CmdStan and compile programs now, instead of during the first fit.

    Uses your own CmdStan (2.37 or later) if there is one. Otherwise it downloads CmdStan and a
    C++ compiler from conda-forge into the cache, whose place ``PYMIX_STAN_CACHE`` can change.
    Work that is already done is not repeated.

    Parameters
    ----------
    *programs : str or Path
        Names of the package's programs, or paths of ``.stan`` files. By default, all the
        package's programs.

    Returns
    -------
    Path
        The folder of the CmdStan in use.

    Examples
    --------
    >>> (install("finite_mixture") / "makefile").is_file()
    True
    """
    files = [source_file(program) for program in programs] or all_programs()
    toolchain = find_toolchain()
    _executables(files, toolchain)
    return toolchain.cmdstan


def executable(program: Program) -> Path:
    """Give the path of a program's executable, compiling it if the cache does not hold it."""
    return _executables([source_file(program)], find_toolchain())[0]


def _executables(files: Sequence[Path], toolchain: Toolchain) -> list[Path]:
    key = _digest(toolchain.identity(), _processor(), *_MAKE_FLAGS)
    folder = cache_folder() / "programs" / key
    # A second pass is needed only for a file that was edited while it waited to be compiled.
    while True:
        targets = [folder / _executable_name(file) for file in files]
        missing = {
            target: file for target, file in zip(targets, files, strict=True) if not target.exists()
        }
        if not missing:
            return targets
        with writing_to_cache("compile a Stan program"):
            _build(missing, folder / "main.o", toolchain)


def _executable_name(file: Path) -> str:
    source = flatten(file)
    return f"{_plain_name(file)}-{_digest(source, *_stanc_flags(source), *_program_flags(source))}"


def _has_gradient(source: str) -> bool:
    return bool(re.search(r"^\s*model\s*{", source, re.MULTILINE))


def _stanc_flags(source: str) -> tuple[str, ...]:
    # --O1 speeds up gradients. Where there is no model block it only inlines, to no gain.
    return ("--O1",) if _has_gradient(source) else ()


def _plain_name(file: Path) -> str:
    """Reduce a file's name to what is safe in make and in C++."""
    return re.sub(r"\W", "_", file.stem, flags=re.ASCII)


def _program_flags(source: str) -> tuple[str, ...]:
    checks = () if os.environ.get("PYMIX_STAN_RANGE_CHECKS") == "1" else _NO_RANGE_CHECKS
    return checks + (_THIN_PRODUCTS if _has_gradient(source) else ())


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@cache
def _processor() -> str:
    """Identify the instruction set, as unlike machines may share a home folder."""
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        with cpuinfo.open() as lines:
            for line in lines:
                if line.startswith(("flags", "Features")):
                    return line
    return f"{platform.machine()} {platform.node()}"


def _build(sources: dict[Path, Path], main: Path, toolchain: Toolchain) -> None:
    """Make each executable in `sources`, and CmdStan's `main` object beside them if need be."""
    main.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # Locks are taken in one order everywhere, so that two builds cannot deadlock.
        claims = {target: stack.enter_context(ExitStack()) for target in [*sorted(sources), main]}
        scratch: dict[Path, Path] = {}  # a folder for each target that is still to be made
        for target, claim in claims.items():
            folder = claim.enter_context(_claimed(target))
            if not target.exists() and (
                target == main or _translate(sources[target], target, folder)
            ):
                scratch[target] = folder
            else:
                claim.close()
        programs = [target for target in scratch if target != main]
        if not programs:
            return

        def make(target: Path, goal: str) -> Job:
            main_object = scratch[main] / goal if target == main else main
            # main.o indexes none of a program's variables, so one build serves both settings.
            flags = _NO_RANGE_CHECKS if target == main else _program_flags(flatten(sources[target]))
            return _make_job(toolchain, scratch[target] / goal, main_object, flags)

        def publish(target: Path, product: str) -> None:
            (scratch[target] / product).replace(target)
            claims[target].close()

        names = ", ".join(sources[target].stem for target in programs)
        say(f"compiling {names} into {main.parent} (once; a few minutes for each).")
        order = [main, *programs] if main in scratch else programs
        jobs = [make(target, "main.o" if target == main else "model.o") for target in order]
        layout = "Compiled {n} of {total} [{elapsed}]"
        bar = stack.enter_context(progress_bar(total=len(programs), bar_format=layout))
        compilers = at_once(_BYTES_PER_COMPILER)
        outcomes = stack.enter_context(running(jobs, compilers, lambda chunk: bar.update(0)))
        compiled: list[Path] = []  # waiting for main.o, to be linked
        for outcome in outcomes:
            _check(outcome, toolchain)
            if order[outcome.index] == main:
                publish(main, "main.o")
            else:
                compiled.append(order[outcome.index])
            while compiled and main.exists():
                target = compiled.pop()
                _check(run(make(target, "model")), toolchain)
                publish(target, "model")
                bar.update()


@contextmanager
def _claimed(target: Path) -> Iterator[Path]:
    """Lock `target`, and give a scratch folder in which to make it."""
    from filelock import FileLock, Timeout

    lock = FileLock(f"{target}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"waiting for another process or thread to compile {target.name}.")
        lock.acquire()
    try:
        prefix = f"{target.name}.partial-"
        for remains in target.parent.glob(f"{prefix}*"):
            shutil.rmtree(remains, ignore_errors=True)
        # The name is new each time, as the compiler of a killed build may still be writing.
        with tempfile.TemporaryDirectory(
            prefix=prefix, dir=target.parent, ignore_cleanup_errors=True
        ) as folder:
            yield Path(folder)
    finally:
        lock.release()


def _translate(file: Path, target: Path, folder: Path) -> bool:
    """Write the C++ for `file`, and say whether the source is still that of `target`."""
    names = (f"--name=stan_{_plain_name(file)}", f"--filename-in-msg={file.name}")
    stanc(*_stanc_flags(flatten(file)), *names, f"--o={folder / 'model.hpp'}", file)
    return _executable_name(file) == target.name


def _make_job(toolchain: Toolchain, goal: Path, main: Path, flags: Sequence[str]) -> Job:
    environment = {**toolchain.environment(), "TMPDIR": str(goal.parent), "LC_ALL": "C"}
    make = shutil.which(environment.get("MAKE", "make"), path=environment.get("PATH"))
    if make is None:
        raise failure("compile a Stan program", "make was not found.", toolchain.remedy())
    command = [make, "-C", str(toolchain.cmdstan), f"CMDSTAN_MAIN_O={main}", *_MAKE_FLAGS, *flags]
    if goal != main:
        command.append(f"--old-file={main}")  # other builds may be reading it
    return Job([*command, str(goal)], environment=environment, has_children=True)


def _check(outcome: Outcome, toolchain: Toolchain) -> None:
    if outcome.status != 0:
        raise failure("compile a Stan program", outcome.message, toolchain.remedy())
