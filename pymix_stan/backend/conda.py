"""A script that installs conda-forge's CmdStan: ``python conda.py PREFIX CHANNEL``.

It has a process to itself because rattler's threads cannot be interrupted, do not survive a fork
and need an event loop, which a notebook has already taken. It reports on standard error, with a
line ``progress DONE TOTAL`` (in bytes) after each package.
"""

import asyncio
import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

REQUIREMENT = "cmdstan 2.39.*"
# Written last, so a prefix that lacks it is the remains of an installation that was cut short.
RECEIPT = "environment.json"
_BYTES_NEEDED = 1_200_000_000


def read_receipt(prefix: Path) -> dict[str, str] | None:
    """Give the compiler's environment, or None unless a whole installation was made at `prefix`."""
    try:
        environment: dict[str, str] = json.loads((prefix / RECEIPT).read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    # The files hold absolute paths, so an installation that has been moved is of no use.
    return environment if environment["CONDA_PREFIX"] == str(prefix) else None


class _Progress:
    """Answers all of rattler's installer callbacks, and reports each finished package."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self._sizes = sizes
        self._names: dict[int, str] = {}
        self._done = 0

    def on_link_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_link_complete(self, index: int) -> None:
        self._done += self._sizes.get(self._names[index], 0)
        os.write(2, f"progress {self._done} {sum(self._sizes.values())}\n".encode())

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: 0


async def _download(prefix: Path, channel: str, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        [channel],
        [REQUIREMENT],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    progress: Any = _Progress({record.name.normalized: record.size or 0 for record in records})
    await rattler.install(records, prefix, cache_dir=downloads / "packages", reporter=progress)


def _activated_environment(prefix: Path) -> dict[str, str]:
    from rattler.shell import ActivationVariables, activate

    script = activate(prefix, ActivationVariables()).script
    dump = "import json, os; print(json.dumps(dict(os.environ)))"
    shell = subprocess.run(
        ["bash", "-c", f'{{\n{script}\n}} >&2\n"$0" -I -c "$1"', sys.executable, dump],
        # A bare start keeps the user's own compiler flags out of every later build.
        env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
        stdout=subprocess.PIPE,
        check=True,
    )
    environment: dict[str, str] = json.loads(shell.stdout)
    for name in ("PATH", "LD_LIBRARY_PATH", "PWD", "SHLVL", "_"):
        environment.pop(name, None)
    return environment


def _install(prefix: Path, channel: str) -> None:
    from filelock import FileLock

    # The lock is held here, not by the parent, which may be killed while this process writes on.
    with FileLock(prefix.with_suffix(".lock")):
        if read_receipt(prefix) is not None:
            return
        downloads = prefix.with_name("downloads")
        for remains in (prefix, downloads):
            shutil.rmtree(remains, ignore_errors=True)
        if shutil.disk_usage(prefix.parent).free < _BYTES_NEEDED:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        try:
            asyncio.run(_download(prefix, channel, downloads))
        finally:
            shutil.rmtree(downloads, ignore_errors=True)
        unfinished = prefix / f"{RECEIPT}.partial"
        unfinished.write_text(json.dumps(_activated_environment(prefix)))
        unfinished.replace(prefix / RECEIPT)


if __name__ == "__main__":
    try:
        _install(Path(sys.argv[1]), sys.argv[2])
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads may still call into an interpreter that is shutting down
