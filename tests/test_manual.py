"""The code in the README, the docs and the examples runs, and the manual covers the interface."""

import inspect
import re
import runpy
from dataclasses import is_dataclass
from pathlib import Path

import pytest

import pymix_stan as mx

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if CODE.search(read(p))], ids=lambda p: p.name)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in CODE.findall(read(page)):
        exec(compile(block, page.name, "exec"), names)
    assert len(names) > 1


@pytest.mark.filterwarnings("error::pymix_stan.ConvergenceWarning")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_an_example_prints_its_results(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.strip()
    assert bool(list(tmp_path.glob("*.png"))) == ("savefig" in read(example))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name == "README.md" or f"docs/{page.name}" in read(PAGES[0])


def test_every_public_name_is_in_the_reference():
    names = [*mx.__all__, *mx.priors.__all__, *(n for n in dir(mx.Fit) if not n.startswith("_"))]
    reference = read(ROOT / "docs/api.md")
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_every_public_signature_can_be_shown():
    """Annotations are evaluated only now, where a method or a lazy import can hide their names."""
    public = [getattr(module, name) for module in (mx, mx.priors) for name in module.__all__]
    public += [each for _, each in inspect.getmembers(mx.Fit, inspect.isfunction)]
    shown = [each for each in public if inspect.isfunction(each) or is_dataclass(each)]
    assert all(str(inspect.signature(each)).startswith("(") for each in shown)
