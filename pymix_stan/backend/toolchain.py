"""Find the user's CmdStan, or install one in the cache."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from pymix_stan.backend import conda
from pymix_stan.backend.processes import Job, run
from pymix_stan.backend.sources import stan_path

DISK_FULL = re.compile("No space left|quota exceeded", re.IGNORECASE)

_OLDEST = (2, 37)
_COMPILER_VARIABLES = re.compile(r"(CXX|CPPFLAGS|LDFLAGS|LDLIBS|STAN_(?!NUM_THREADS)|TBB_)|O$")
_SAFE_FOR_MAKE = re.compile(r"[\w/.+@~-]+")
_PROGRESS = re.compile(rb"^progress (\d+) (\d+)$\n?", re.MULTILINE)


class SetupError(RuntimeError):
    """CmdStan could not be installed or could not compile. The message says what to do."""


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan, and the environment variables that choose and configure its compiler."""

    cmdstan: Path
    settings: Mapping[str, str]
    prefix: Path | None = None  # the conda prefix, if the installation is the cache's own

    def environment(self) -> dict[str, str]:
        """Give the environment in which to run make."""
        if self.prefix is None:
            return dict(os.environ)
        path = f"{self.prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return {**self.settings, "PATH": path}

    def identity(self) -> str:
        """Describe all that makes one toolchain's object files differ from another's."""
        local = self.cmdstan / "make" / "local"
        options = local.read_text(errors="replace") if local.is_file() else ""
        return repr((self.cmdstan, _version(self.cmdstan), sorted(self.settings.items()), options))

    def remedy(self) -> str:
        """Say what to do when this toolchain does not work."""
        if self.prefix is not None:
            return f"Delete {self.prefix} and try again, which installs CmdStan afresh."
        return (
            f"Check that `make build` works in {self.cmdstan}; it needs make and a C++17 compiler. "
            "Or set PYMIX_STAN_CMDSTAN=cache to install a CmdStan that has its own compiler."
        )


def cache_folder() -> Path:
    """Locate the cache, without making it."""
    chosen = os.environ.get("PYMIX_STAN_CACHE") or platformdirs.user_cache_dir("pymix_stan")
    folder = Path(chosen).expanduser().resolve()
    if not _SAFE_FOR_MAKE.fullmatch(str(folder)):
        raise SetupError(
            f"CmdStan cannot build in {str(folder)!r}, as make does not accept a space or most "
            "punctuation in a path. Set PYMIX_STAN_CACHE to a folder with a plainer path."
        )
    return folder


def say(message: str) -> None:
    """Tell the user about set-up, away from their program's own output."""
    print(f"pymix_stan: {message}", file=sys.stderr, flush=True)


def progress_bar(**options: Any) -> Any:
    """Make a tqdm bar that ``update(0)`` redraws: often in a terminal, seldom in a log."""
    from tqdm.auto import tqdm

    seconds = 0.2 if sys.stderr.isatty() else 10
    return tqdm(mininterval=seconds, maxinterval=60, miniters=0, smoothing=0, **options)


def failure(action: str, details: str, remedy: str) -> SetupError:
    """Make the error for a failed step. A cause that `details` reveals replaces `remedy`."""
    elsewhere = "set PYMIX_STAN_CACHE to another folder"
    if DISK_FULL.search(details):
        remedy = f"The disk is full. Free 1.2 GB for {cache_folder()}, or {elsewhere}."
    elif re.search("Killed|out of memory|memory exhausted", details):
        remedy = "Memory ran out: a compiler needs up to 3 GB. Close other programs and try again."
    return SetupError(f"Could not {action}. {remedy}\n\n{details}")


@contextmanager
def writing_to_cache(action: str) -> Iterator[None]:
    """Explain the file system's errors."""
    try:
        yield
    except OSError as error:
        remedy = f"Make {cache_folder()} writable, or set PYMIX_STAN_CACHE to another folder."
        raise failure(action, str(error), remedy) from error


def find_toolchain() -> Toolchain:
    """Give the user's CmdStan if there is one, or else the cache's, installing it if need be."""
    if os.name != "posix":
        raise SetupError("pymix_stan runs Stan on Linux and macOS. On Windows, use it in WSL.")
    if (cmdstan := _users_cmdstan()) is not None:
        settings = {
            name: os.environ[name] for name in os.environ if _COMPILER_VARIABLES.match(name)
        }
        return Toolchain(cmdstan, settings)
    prefix = cache_folder() / "toolchain"
    receipt = conda.read_receipt(prefix) or _install_cmdstan(prefix)
    return Toolchain(Path(receipt["CMDSTAN"]), receipt, prefix)


def stanc(*arguments: str | Path) -> str:
    """Run the Stan compiler, with `stan_path()` as its include path, and return what it prints.

    Warnings are left out. If stanc refuses the program, RuntimeError carries its message.
    """
    toolchain = find_toolchain()
    command = [toolchain.cmdstan / "bin" / "stanc", f"--include-paths={stan_path()}", *arguments]
    try:
        result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    except OSError as error:
        raise failure("run stanc", str(error), toolchain.remedy()) from error
    if result.returncode != 0:
        raise RuntimeError(f"stanc failed:\n{result.stderr}")
    return result.stdout


def _users_cmdstan() -> Path | None:
    """Look where cmdstanpy does. Its own search is not used because it writes to os.environ."""
    chosen = os.environ.get("PYMIX_STAN_CMDSTAN") or os.environ.get("CMDSTAN")
    if chosen == "cache":
        return None
    if not chosen:
        usable = filter(_is_usable, Path.home().glob(".cmdstan/cmdstan-*"))
        return max(usable, key=_version, default=None)
    cmdstan = Path(chosen).expanduser().absolute()
    if not _is_usable(cmdstan):
        raise SetupError(
            f"{cmdstan} is not a built CmdStan of version {_OLDEST[0]}.{_OLDEST[1]} or later. Set "
            "PYMIX_STAN_CMDSTAN to the folder of one, or to `cache` to have one installed."
        )
    return cmdstan


def _is_usable(cmdstan: Path) -> bool:
    return (cmdstan / "bin" / "stanc").is_file() and _version(cmdstan) >= _OLDEST


def _version(cmdstan: Path) -> tuple[int, ...]:
    makefile = cmdstan / "makefile"
    text = makefile.read_bytes() if makefile.is_file() else b""
    match = re.search(rb"CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def _install_cmdstan(prefix: Path) -> dict[str, str]:
    channel = os.environ.get("PYMIX_STAN_CHANNEL") or "conda-forge"
    say(
        f"installing CmdStan and a C++ compiler from {channel} into {prefix} (once; about 210 MB "
        "to download, 950 MB on disk). PYMIX_STAN_CACHE chooses another folder."
    )
    job = Job(
        [sys.executable, "-P", conda.__file__, str(prefix), channel],
        environment={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    with (
        writing_to_cache("install CmdStan"),
        progress_bar(desc="CmdStan", unit="B", unit_scale=True) as bar,
    ):

        def watch(chunk: bytes) -> None:
            for done, total in _PROGRESS.findall(chunk):
                bar.n, bar.total = int(done), int(total)
            bar.update(0)

        prefix.parent.mkdir(parents=True, exist_ok=True)
        prefix.with_suffix(".lock").touch()  # tells a read-only cache from a failed download
        outcome = run(job, watch)
    receipt = conda.read_receipt(prefix)
    if receipt is None:
        raise failure(
            f"install CmdStan from {channel}",
            _PROGRESS.sub(b"", outcome.message.encode()).decode(),
            "Check the network connection (and HTTPS_PROXY, behind a proxy) and try again. Or set "
            "PYMIX_STAN_CHANNEL to a mirror of conda-forge, or CMDSTAN to a CmdStan of your own.",
        )
    return receipt
