import subprocess
import sys

import pytest

from pymix_stan import backend
from pymix_stan.backend import sources


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_FOLDER", tmp_path)
    (tmp_path / "functions").mkdir()
    (tmp_path / "functions/one.stanfunctions").write_text("real one() { return 1; }\n")
    (tmp_path / "functions/two.stanfunctions").write_text(
        '#include "functions/one.stanfunctions"\nreal two() { return 2 * one(); }\n'
    )
    (tmp_path / "program.stan").write_text(
        "/* The equations.\n#include nothing\n*/\n"
        "functions {\n  #include functions/two.stanfunctions\n}\n"
        '// #include nothing\ntransformed data { print("#include nothing", two()); }\n'
    )
    return tmp_path


def test_flatten_agrees_with_stanc_and_keeps_comments(folder):
    flat = folder / "flat.stan"
    flat.write_text(backend.flatten("program"))
    canonical = ("--auto-format", "--canonicalize=includes,strip-comments")
    expected = backend.stanc(*canonical, folder / "program.stan")
    assert backend.stanc(*canonical, flat).split() == expected.split()
    assert flat.read_text().startswith("/* The equations.")
    assert "stanfunctions" not in flat.read_text()


@pytest.mark.parametrize(
    ("name", "message"), [("absent.stan", "not in the include path"), ("bad.stan", "itself")]
)
def test_flatten_refuses_a_bad_include(folder, name, message):
    (folder / "bad.stan").write_text(f"#include <{name}>\n")
    with pytest.raises(ValueError, match=message):
        backend.flatten("bad")


def test_an_unknown_program_is_refused(folder):
    with pytest.raises(ValueError, match="Choose one of: program"):
        backend.stan_path("programme")
    with pytest.raises(ValueError, match="no Stan program at"):
        backend.executable(folder / "absent.stan")


def test_a_syntax_error_carries_stancs_message(folder):
    (folder / "bad.stan").write_text("model { target += undeclared; }")
    with pytest.raises(RuntimeError, match="undeclared"):
        backend.stanc("--auto-format", folder / "bad.stan")


def test_importing_sets_nothing_up(tmp_path, monkeypatch):
    monkeypatch.setenv("PYMIX_STAN_CACHE", str(tmp_path / "cache"))
    script = "import sys, pymix_stan.backend; assert not {'cmdstanpy', 'rattler'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not (tmp_path / "cache").exists()
