"""How many processes may run at once, given the machine and its container's limits (cgroups)."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
_IS_WORKER = ContextVar("is_worker", default=False)


@contextmanager
def one_core() -> Iterator[None]:
    """Run one child at a time from this thread, as other workers have the other cores."""
    token = _IS_WORKER.set(True)
    try:
        yield
    finally:
        _IS_WORKER.reset(token)


def at_once(bytes_each: int) -> int:
    """Count the processes of this size for which there are both cores and memory; at least 1."""
    return max(1, min(usable_cores(), _usable_memory() // bytes_each))


def usable_cores() -> int:
    """Count the cores that this process may keep busy."""
    if _IS_WORKER.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def _usable_memory() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([installed, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that holds this process and sets a limit.

    Version 2 of cgroups has one tree, whose `controller` is "". A container may see its own group
    as the root of a tree, under whatever name, so all the groups above are tried too.
    """
    lines = _MEMBERSHIP.read_text().splitlines() if os.access(_MEMBERSHIP, os.R_OK) else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError):
                    folder = _GROUPS / controller / group
                    words = " ".join((folder / file).read_text() for file in files).split()
                    if words and all(map(str.isdigit, words)):  # no limit is "max", or -1
                        yield list(map(int, words))
