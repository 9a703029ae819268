"""The Stan files on their own: example data, codes, export and the fast memory layout."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest
import scipy_truth as truth
from monte_carlo import assert_same_mean
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import backend
from pymix_stan.backend.files import read_csv, split_variables
from pymix_stan.data.stan_data import Family, Grouping, Kind, Option, TableKernel

STAN = mx.stan_path()


def example(program):
    return json.loads((STAN / "data" / f"{program}.json").read_text())


def run_header(source, program, folder, workplace):
    """Run the sampling command in a file's opening comment, and return each chain's output."""
    comment = source.partition("\nfunctions {")[0].replace("\\\n//", "")
    (line,) = re.findall(rf"^//\s+DIR/{program} (.*)$", comment, re.MULTILINE)
    words = [word.replace("DIR", str(folder)) for word in shlex.split(line)]
    command = [backend.executable(program), *words, "random", "seed=1"]
    subprocess.run(command, cwd=workplace, check=True, capture_output=True)
    return [split_variables(*read_csv(path)) for path in sorted(workplace.glob("output*.csv"))]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    names = ["finite_mixture", "dp_mixture", "gibbs_mixture", "batting_mixture"]
    return {
        name: run_header(mx.stan_path(name).read_text(), name, STAN, tmp_path_factory.mktemp(name))[
            0
        ]
        for name in names
    }


def test_finite_example_finds_its_two_groups(outputs):
    y = np.array(example("finite_mixture")["y"])
    means = np.median(np.sort(outputs["finite_mixture"]["theta"][..., 0]), axis=0)
    np.testing.assert_allclose(means, [y[y < 0].mean(), y[y > 0].mean()], atol=0.15)


def test_dp_and_gibbs_examples_agree(outputs):
    nuts, gibbs = outputs["dp_mixture"], {n: x[0] for n, x in outputs["gibbs_mixture"].items()}
    assert_same_mean(nuts["total_log_lik"], gibbs["total_log_lik"], resolves=0.8)
    assert_same_mean(nuts["alpha"], gibbs["alpha"], resolves=0.2)


@pytest.mark.parametrize(
    "file", ["table_gibbs", "kernels/categorical", "kernels/regression", "kernels/bivariate_beta"]
)
def test_examples_for_tables_run_and_agree(file, tmp_path):
    def log_lik(name):
        source = mx.stan_path(name).read_text().replace(f"data/{name}.json", f"data/{file}.json")
        return run_header(source, name, STAN, tmp_path)[0]["total_log_lik"].ravel()

    gibbs = log_lik("table_gibbs")
    assert np.isfinite(gibbs).all()
    assert gibbs.std() > 0
    if "beta" not in file:
        assert_same_mean(log_lik("table_mixture"), gibbs, resolves=1.5)


def test_every_program_has_example_data():
    assert {p.stem for p in STAN.glob("*.stan")} == {p.stem for p in STAN.glob("data/*.json")}


def test_batting_example_holds_the_data_set_and_is_ordered(outputs):
    assert example("batting_mixture")["hits"] == mx.datasets.batting().hits.tolist()
    assert (np.diff(outputs["batting_mixture"]["p"]) >= 0).all()


@pytest.mark.parametrize(
    ("program", "log_density"),
    [
        ("finite_mixture", lambda d, v: stats.norm(*v["theta"].T[..., None]).logpdf(d["y"])),
        ("dp_mixture", lambda d, v: stats.poisson(*v["theta"].T[..., None]).logpmf(d["y"])),
        ("batting_mixture", lambda d, v: stats.binom(45, v["p"].T[..., None]).logpmf(d["hits"])),
    ],
)
def test_pointwise_output_equals_scipy(program, log_density):
    data = example(program) | {"n_options": 1, "options": [Option.POINTWISE]}
    run = backend.nuts(program, data, [{}], seed=1, warmup=50, draws=5, digits=17)
    values = {name: each[0] for name, each in run.values.items()}
    terms = log_density(data, values).swapaxes(0, 1) + np.log(values["weight"])[..., None]
    truth.assert_same_likelihood(values, terms, special.logsumexp(terms, axis=1).sum(axis=1))


@pytest.mark.parametrize("program", ["finite_mixture", "dp_mixture", "gibbs_mixture"])
def test_no_rows_is_allowed(program):
    data = example(program) | {"N": 0, "y": []}
    assert (backend.generate(program, data, [{}], seed=1).values["total_log_lik"] == 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [-1] * 16}, r"no kernel can give y\[1\]"),
        ({"prior": [[[11, 1, 1]]]}, "unknown kind of prior"),
        ({"n_options": 1, "options": [Option.GROUPS]}, "does not take the option 18"),
        ({"family": [Family.BINOMIAL]}, "need the option SIZES"),
    ],
)
def test_bad_data_are_named(change, message):
    with pytest.raises(RuntimeError, match=message):
        backend.generate("dp_mixture", example("dp_mixture") | change, [{}], seed=1)


@pytest.mark.parametrize(
    "program",
    [
        p.stem
        for p in sorted(STAN.glob("*.stan"))
        if "options" in p.read_text().partition("\ndata {")[2]
    ],
)
def test_every_program_rejects_an_option_that_it_would_ignore(program):
    data = example(program)
    if "y" in data:
        data["y"] = np.array(data["y"], float if "NaN" in str(data["y"]) else None)
    data |= {"n_options": data["n_options"] + 1, "options": [*data.get("options", []), 99]}
    with pytest.raises(RuntimeError, match="does not take the option 99"):
        backend.generate(program, data, [{}], seed=1)


FAITHFUL, HITS = mx.datasets.faithful().eruptions[:60], mx.datasets.batting().hits


@pytest.mark.parametrize(
    ("model", "data", "given", "program"),
    [
        (mx.Mixture("normal", 2), FAITHFUL, {"resolution": 0}, "finite_mixture"),
        (mx.Mixture("poisson", mx.DirichletProcess(0.5, 8)), HITS, {}, "dp_mixture"),
        (
            mx.Mixture("normal", mx.RandomK(range(1, 5))),
            FAITHFUL,
            {"resolution": 0},
            "gibbs_mixture",
        ),
        (mx.BattingMixture(2), HITS, {"at_bats": 45}, "batting_mixture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_export_runs_as_its_header_says(model, data, given, program, tmp_path):
    path = model.export(tmp_path / "exported", data, seed=1, **given)
    source = path.read_text()
    # The cached executable stands in for `make`, so the code must be the same.
    assert source.endswith(backend.flatten(program).partition("\nfunctions {")[2])
    assert path.name == f"{program}.stan"
    assert "#include" not in source
    chains = run_header(source, program, path.parent, tmp_path)
    assert len(chains) == 4
    draws = np.concatenate([chain["total_log_lik"].ravel() for chain in chains])
    fit = model.fit(data, seed=1, progress=False, **given)
    assert_same_mean(draws, fit._described.sampled.draws.stats["log_lik"], resolves=0.5)


def codes(file):
    text = (STAN / f"{file}.stanfunctions").read_text()
    found = re.findall(r"^int ([A-Z_]+)\(\) \{\s+return (\d+);", text, re.MULTILINE)
    return {name: int(code) for name, code in found}


@pytest.mark.parametrize(
    ("enum", "file", "stan_only"),
    [
        (Option, "options", set()),
        (Kind, "math/priors", {"FIXED", "KIND", "A", "B", "LOW", "HIGH"}),
        (Family, "kernels/scalar/families", {"LINEAR", "RESIDUAL"}),
        (Grouping, "weights/groups", set()),
        (TableKernel, "kernels/tables", set()),
    ],
)
def test_python_codes_equal_stans(enum, file, stan_only):
    in_stan = {name: code for name, code in codes(file).items() if name not in stan_only}
    assert {member.name: member.value for member in enum} == in_stan


SCALAR_MATRICES = ["density", "terms", "inner", "variances", "copy"]
LARGE_MATRICES = {
    "finite_mixture": [rf"inline_mixture_log_lik_\w*{name}_sym\w+" for name in SCALAR_MATRICES],
    "dp_mixture": [rf"inline_mixture_log_lik_\w*{name}_sym\w+" for name in SCALAR_MATRICES],
    "batting_mixture": [r"inline_batting_terms_return_sym\w+"],
    "table_mixture": [
        "by_unit",
        "log_odds",
        r"inline_regression_terms_(?:inner|terms|scaled|softplus|total)_sym\w+",
        r"inline_table_log_lik_(?:left|right)_sym\w+",
        r"inline_sum_out_labels_(?:density|terms|top|rest)_sym\w+",
    ],
    "pk_mixture": ["theta", "share", "sums", "terms", "added", "level", "z"],
}


@pytest.mark.parametrize(
    "program", [p.stem for p in sorted(STAN.glob("*.stan")) if "\nmodel {" in p.read_text()]
)
def test_every_nuts_program_keeps_its_memory_layout(program, tmp_path):
    report = backend.stanc(
        "--O1", "--debug-mem-patterns", f"--o={tmp_path / 'model.hpp'}", mx.stan_path(program)
    )
    for name in LARGE_MATRICES[program]:
        layouts = set(re.findall(rf"\] {name}: (SoA|AoS)$", report, re.MULTILINE))
        assert layouts == {"SoA"}, f"{name} has lost its struct-of-arrays layout"


@pytest.mark.parametrize("file", sorted(STAN.rglob("*.stanpart")), ids=lambda file: file.stem)
def test_an_included_fragment_only_declares(file):
    *statements, rest = re.sub(r"(//|#include).*", "", file.read_text()).split(";")
    assert not rest.strip()
    for statement in statements:
        assert re.match(r"\s*(int|real|(row_)?vector|matrix|array|tuple)\b", statement), statement
