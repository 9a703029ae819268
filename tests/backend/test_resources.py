"""A container's limits, in imitations of the kernel's files; and BLAS's threads."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pymix_stan.backend import resources
from pymix_stan.backend.threads import one_blas_thread

GB = 10**9
VERSION_1 = "4:memory:/docker/a\n3:cpuset:/\n2:cpu,cpuacct:/docker/a\n0::/\n"
PERIOD = {"cpu/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "cores", "of_3_gb"),
    [
        (None, {}, 64, 33),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 33),
        ("0::/\n", {"cpu.max": "250000 100000"}, 3, 3),
        ("0::/\n", {"cpu.max": "10000 100000"}, 1, 1),
        ("0::/\n", {"memory.max": 7 * GB}, 64, 2),
        ("0::/\n", {"memory.max": GB}, 64, 1),
        ("0::/a/b\n", {"a/cpu.max": "200000 50000", "a/b/cpu.max": "800000 100000"}, 4, 4),
        ("0::/a/b\n", {"a/b/memory.max": 9 * GB, "a/c/memory.max": GB}, 64, 3),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": 200000, **PERIOD}, 2, 2),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": -1, **PERIOD}, 64, 33),
        (VERSION_1, {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64, 33),
        (VERSION_1, {"memory/docker/a/memory.limit_in_bytes": 6 * GB}, 64, 2),
    ],
)
def test_the_tightest_limit_decides(membership, files, cores, of_3_gb, tmp_path, monkeypatch):
    for name, text in (files | ({"membership": membership.strip()} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": GB, "SC_PAGE_SIZE": 100}.get)
    assert (resources.usable_cores(), resources.at_once(3 * GB)) == (cores, of_3_gb)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_fits_that_overlap_in_threads_leave_blas_as_they_found_it():
    entered, may_leave = threading.Event(), threading.Event()

    def second():
        with one_blas_thread():
            entered.set()
            may_leave.wait(30)

    with ThreadPoolExecutor(1) as pool:
        # Not a block: within one, threadpoolctl would disregard the other thread.
        original = threadpool_limits(3, "blas")
        try:
            with one_blas_thread():
                assert 1 in blas_threads()
                later = pool.submit(second)
                entered.wait(30)
            may_leave.set()
            later.result()
            assert blas_threads() == {3}
        finally:
            original.restore_original_limits()
