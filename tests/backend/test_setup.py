"""Installing and caching, with real rattler and make, and a stand-in CmdStan that copies files."""

import hashlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from pymix_stan import backend
from pymix_stan.backend import build, conda, sources
from pymix_stan.backend.toolchain import find_toolchain

# Products are noted in the file `made`; a build stalls, holding it open, if the pipe exists.
MAKEFILE = """CMDSTAN_VERSION := {version}
-include make/local
$(CMDSTAN_MAIN_O):
\techo main >> {folder}/made; echo main > $@
%.o: %.hpp
\t$(COMPILER)
\tif test -p {folder}/pipe; then (echo $$$$; sleep 20; echo survived) > {folder}/pipe; fi
\techo program >> {folder}/made; cp $< $@
%/model: %/model.o $(CMDSTAN_MAIN_O)
\tcat $^ > $@
"""
STANC = """#!/bin/sh
for word; do case $word in --o=*) output=${word#--o=};; esac; done
cp "$word" "$output"
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def make_cmdstan(cmdstan, folder, version="2.39.0"):
    write(cmdstan / "makefile", MAKEFILE.format(version=version, folder=folder))
    write(cmdstan / "bin/stanc", STANC).chmod(0o755)
    return cmdstan


def make_channel(folder):
    package = folder / "package"
    make_cmdstan(package / "bin/cmdstan", folder)
    write(package / "etc/conda/activate.d/cmdstan.sh", "export CMDSTAN=$CONDA_PREFIX/bin/cmdstan")
    files = [str(path.relative_to(package)) for path in package.rglob("*") if path.is_file()]
    index = {"name": "cmdstan", "version": "2.39.0", "build": "0", "build_number": 0, "depends": []}
    write(package / "info/index.json", json.dumps(index))
    write(package / "info/files", "\n".join(files))
    archive = write(folder / "channel/noarch/cmdstan-2.39.0-0.tar.bz2", "")
    with tarfile.open(archive, "w:bz2") as tar:
        for entry in package.iterdir():
            tar.add(entry, entry.name)
    content = archive.read_bytes()
    index.update(subdir="noarch", size=len(content), sha256=hashlib.sha256(content).hexdigest())
    write(archive.with_name("repodata.json"), json.dumps({"packages": {archive.name: index}}))
    return (folder / "channel").as_uri()


@pytest.fixture(scope="module")
def path_with_make():
    return find_toolchain().environment()["PATH"]


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch, path_with_make):
    monkeypatch.setenv("PATH", path_with_make)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYMIX_STAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYMIX_STAN_CHANNEL", make_channel(tmp_path))
    for name in ("CMDSTAN", "PYMIX_STAN_CMDSTAN", "PYMIX_STAN_RANGE_CHECKS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def program(tmp_path):
    return write(tmp_path / "my programs" / "it's $(mine).stan", "model {}\n")


@pytest.fixture
def own_cmdstan(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "cmdstan"))
    return make_cmdstan(tmp_path / "cmdstan", tmp_path)


def made(folder):
    return sorted((folder / "made").read_text().split())


def start_install(program):
    script = (
        "import pathlib, signal, sys; from pymix_stan import backend\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "backend.install(pathlib.Path(sys.argv[1]))"
    )
    return subprocess.Popen([sys.executable, "-c", script, program])


def test_the_first_use_installs_and_says_so_and_later_uses_are_silent(tmp_path, program, capfd):
    before = dict(os.environ)
    assert backend.install(program) == tmp_path / "cache/toolchain/bin/cmdstan"
    printed = capfd.readouterr()
    assert not printed.out
    assert printed.err.index(f"into {tmp_path / 'cache/toolchain'}") < printed.err.index("100%")
    assert backend.executable(program).read_text() == "model {}\nmain\n"
    assert capfd.readouterr() == ("", "")
    assert dict(os.environ) == before
    assert not (tmp_path / "cache/downloads").exists()


def test_two_processes_share_a_cold_cache(tmp_path, program):
    processes = [start_install(program) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert made(tmp_path) == ["main", "program"]


@pytest.mark.usefixtures("own_cmdstan")
def test_threads_share_a_cold_cache(tmp_path, program):
    other = write(tmp_path / "other.stan", "data {}")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda pair: backend.install(*pair), [(program, other), (other, program)]))
    assert made(tmp_path) == ["main", "program", "program"]


def test_an_unfinished_installation_is_replaced(tmp_path, program):
    remains = write(tmp_path / "cache/toolchain/conda-meta/cmdstan-2.39.0-0.json", '{"na')
    backend.install(program)
    assert json.loads(remains.read_text())["name"] == "cmdstan"


def test_a_moved_cache_is_installed_again(tmp_path, program, monkeypatch):
    backend.install(program)
    monkeypatch.setenv("PYMIX_STAN_CACHE", str((tmp_path / "cache").rename(tmp_path / "moved")))
    assert backend.install(program) == tmp_path / "moved/toolchain/bin/cmdstan"


@pytest.mark.usefixtures("own_cmdstan")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_leaves_a_usable_cache(tmp_path, program, stop):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        python = start_install(program)
        select.select([pipe], [], [], 120)
        os.set_blocking(pipe.fileno(), True)
        compiler = int(pipe.readline())
        python.send_signal(stop)
        python.wait()
        if stop == signal.SIGKILL:  # Python had no chance to stop it
            os.killpg(os.getpgid(compiler), stop)
        else:
            assert not list((tmp_path / "cache").rglob("*.partial-*"))
        assert pipe.read() == ""
    (tmp_path / "pipe").unlink()
    assert backend.executable(program).read_text() == "model {}\nmain\n"
    assert not list((tmp_path / "cache").rglob("*.partial-*"))


def test_the_cache_follows_everything_that_changes_an_executable(
    tmp_path, own_cmdstan, monkeypatch
):
    monkeypatch.setattr(sources, "_FOLDER", tmp_path)
    program = write(tmp_path / "program.stan", "#include part.stanfunctions\n")
    write(tmp_path / "part.stanfunctions", "first")
    seen = [backend.executable(program)]
    for change in (
        lambda: write(tmp_path / "part.stanfunctions", "second"),
        lambda: monkeypatch.setenv("PYMIX_STAN_RANGE_CHECKS", "1"),
        lambda: monkeypatch.setenv("CXXFLAGS", "-g"),
        lambda: write(own_cmdstan / "make/local", "STAN_THREADS=true"),
        lambda: make_cmdstan(own_cmdstan, tmp_path, "2.40.0"),
        lambda: monkeypatch.setattr(build, "_processor", lambda: "another"),
    ):
        change()
        assert backend.executable(program) not in seen
        seen.append(backend.executable(program))
    assert made(tmp_path) == ["main"] * 5 + ["program"] * 7


@pytest.mark.usefixtures("own_cmdstan")
def test_a_program_edited_during_a_build_is_not_filed_under_its_old_text(program, monkeypatch):
    def edit_first(*arguments):
        program.write_text("edited\n")
        return backend.stanc(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(build, "stanc", edit_first)
        assert backend.executable(program).read_text() == "edited\nmain\n"
    program.write_text("model {}\n")
    assert backend.executable(program).read_text() == "model {}\nmain\n"


def test_the_newest_usable_cmdstan_at_home_is_chosen(tmp_path, program):
    home = tmp_path / "home/.cmdstan"
    for version in ("2.9.0", "2.37.0", "2.38.0", "2.39.0"):
        make_cmdstan(home / f"cmdstan-{version}", tmp_path, version)
    (home / "cmdstan-2.39.0/bin/stanc").unlink()  # unpacked but never built
    assert backend.install(program) == home / "cmdstan-2.38.0"
    assert not (tmp_path / "cache/toolchain").exists()


def test_an_old_cmdstan_is_refused_with_a_remedy_that_works(
    tmp_path, program, own_cmdstan, monkeypatch
):
    make_cmdstan(own_cmdstan, tmp_path, "2.36.0")
    with pytest.raises(backend.SetupError, match=r"2\.37 or later.*PYMIX_STAN_CMDSTAN"):
        backend.install(program)
    monkeypatch.setenv("PYMIX_STAN_CMDSTAN", "cache")
    assert backend.install(program).is_relative_to(tmp_path / "cache")


@pytest.mark.parametrize(
    ("compiler", "remedy"),
    [
        ("no-such-compiler", r"(?s)make build.*no-such-compiler"),
        ("echo No space left on device >&2; false", "disk is full"),
        ("echo Killed signal terminated program cc1plus >&2; false", "Memory ran out"),
    ],
)
def test_a_failed_compiler_is_explained(tmp_path, program, own_cmdstan, compiler, remedy):
    write(own_cmdstan / "make/local", f"COMPILER = {compiler}")
    with pytest.raises(backend.SetupError, match=remedy):
        backend.install(program)
    assert not list((tmp_path / "cache").rglob("*.partial-*"))


@pytest.mark.usefixtures("own_cmdstan")
def test_a_missing_make_is_explained(program, monkeypatch):
    monkeypatch.setenv("MAKE", "no-such-make")
    with pytest.raises(backend.SetupError, match="make was not found"):
        backend.install(program)


def test_an_unreachable_channel_is_explained(program, monkeypatch):
    with socket.socket() as deaf:  # bound but not listening, so it refuses connections
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PYMIX_STAN_CHANNEL", f"http://127.0.0.1:{deaf.getsockname()[1]}/c")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(backend.SetupError, match="Check the network"):
            backend.install(program)


def test_too_small_a_disk_is_noticed_before_the_download(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OSError, match="No space left"):
        conda._install(tmp_path / "toolchain", os.environ["PYMIX_STAN_CHANNEL"])


@pytest.mark.parametrize(("cache", "cause"), [("a b", "a space"), ("file/cache", "writable")])
def test_an_unusable_cache_is_explained(tmp_path, program, monkeypatch, cache, cause):
    write(tmp_path / "file", "")
    monkeypatch.setenv("PYMIX_STAN_CACHE", str(tmp_path / cache))
    with pytest.raises(backend.SetupError, match=f"{cause}.*PYMIX_STAN_CACHE"):
        backend.install(program)
