"""Summaries, partitions and comparisons say what their names promise."""

from dataclasses import replace

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import special

import pymix_stan as mx
from pymix_stan.results import scoring

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning",
    "ignore::pymix_stan.ConvergenceWarning",
    "ignore:Leave-one-out is unreliable",
)
DP = mx.DirichletProcess()
GALAXIES = mx.datasets.galaxies()


def fit(kernel, weights, data, draws=250, **options):
    return mx.Mixture(kernel, weights).fit(data, seed=1, draws=draws, progress=False, **options)


@pytest.mark.parametrize("kernel", ["normal", "log_normal", "multivariate_normal"])
def test_a_small_cluster_is_centred_among_its_rows(kernel):
    y = np.log(GALAXIES) if kernel == "log_normal" else GALAXIES
    data = GALAXIES
    if kernel == "multivariate_normal":
        data = pd.DataFrame({"y": y, "noise": np.random.default_rng(0).normal(size=len(y))})
    result = fit(kernel, DP, data, draws=500)
    rows = y.groupby(result.partition()).agg(["min", "max", "size"])
    centre = result.idata.posterior["mu"].mean(["chain", "draw"]).values.reshape(len(rows), -1)
    # Two rows can lie closer together than any estimate is to them.
    is_among = (rows["min"] <= centre[:, 0]) & (centre[:, 0] <= rows["max"])
    assert is_among[rows["size"] > 2].all(), (rows, centre)


def test_an_outlier_is_not_centred_on_the_other_rows():
    y = np.append(np.random.default_rng(0).normal(size=60), 15)
    result = fit("normal", DP, y, draws=1000)
    centre = result.summary().loc[f"mu[{result.partition().iloc[-1]}]", "mean"]
    assert abs(centre - 15) < y[:-1].std()


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        (DP, {"counts": np.arange(82) % 3}),
        (mx.PitmanYor(0.1), {}),
        (mx.RandomK(), {}),
        (mx.HierarchicalDP(), {"groups": np.arange(82) % 2}),
        (mx.NestedDP(), {"groups": np.arange(82) % 2}),
        (mx.LatentSticks(), {"coords": np.arange(82) % 5}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_summary_and_idata_share_their_names_and_give_sizes(weights, options):
    result = fit("normal", weights, GALAXIES, draws=50, **options)
    summary, posterior = result.summary(), result.idata.posterior
    theirs = arviz_stats.summary(result.idata, kind="stats", round_to="none")
    np.testing.assert_allclose(theirs.loc[summary.index, "mean"], summary["mean"])
    np.testing.assert_allclose(posterior["raw_weight"].sum("raw_component"), 1)
    sizes = np.bincount(result.partition(), options.get("counts"))
    for name in ("weight[", "sigma["):
        assert summary["size"][summary.index.str.startswith(name)].tolist() == sizes.tolist()
    assert np.isnan(summary.loc["precision_rate", "size"])
    assert "size" in str(result)


def test_a_fixed_partition_is_the_most_probable_component():
    result = fit("poisson", 2, np.random.default_rng(0).poisson([3, 6] * 150))
    membership = result.membership()
    assert result.partition().tolist() == membership.idxmax(axis=1).tolist()
    np.testing.assert_allclose(result.uncertainty(), 1 - membership.max(axis=1))
    ball = result.credible_ball()
    assert mx.partition.distance(result.partition(), ball.horizontal) == pytest.approx(ball.radius)
    with pytest.raises(ValueError, match="loss must be"):
        result.partition("map")


@pytest.mark.parametrize(
    ("kernel", "name", "sign"),
    [
        (mx.Normal(shared="sigma"), "mu", 1),
        (mx.Normal(shared="mu"), "sigma", 1),
        ("exponential", "rate", -1),
        ([mx.PointMass(1), *[mx.LogNormal(sigma=0.5)] * 3], "mu", 1),
    ],
)
def test_components_that_differ_in_one_parameter_are_sorted_by_it(kernel, name, sign):
    y = np.random.default_rng(0).lognormal(0, 0.6, 40)
    result = fit(kernel, None if isinstance(kernel, list) else 3, y, sampler="gibbs")
    assert (sign * np.diff(result.idata.posterior[name][..., -3:]) >= 0).all()


@pytest.mark.parametrize("shift", [0, -5000, 5000])
def test_stacking_meets_the_conditions_for_a_maximum_in_any_units(shift):
    rng = np.random.default_rng(0)
    for spread in (0.01, 1, 300):
        log_density = spread * (rng.normal(size=(5, 40)) - np.arange(5)[:, None] / 2)
        weight = scoring.stacking(log_density + shift)
        blend = special.logsumexp(log_density, axis=0, b=weight[:, None])
        slope = np.exp(log_density - blend).mean(axis=1)
        assert weight.sum() == pytest.approx(1)
        assert slope.max() < 1 + 1e-5


def test_compare_equals_arviz_and_sets_failed_fits_aside():
    waiting = mx.datasets.faithful().waiting
    kernels = {"one": ("normal", 1), "two": ("normal", 2), "shared": (mx.Normal(shared="sigma"), 2)}
    fits = {name: fit(*model, waiting, draws=None) for name, model in kernels.items()}
    table = mx.compare(fits)
    assert " ".join(table) == "rank elpd p elpd_diff weight se dse warning ok"
    theirs = arviz_stats.compare({name: each.loo() for name, each in fits.items()})
    assert table.index.tolist() == theirs.index.tolist()
    pointwise = {name: each.loo().elpd_i.values for name, each in fits.items()}
    gap = pointwise[table.index[0]] - pointwise["one"]
    expected = [2, gap.sum(), np.sqrt(len(gap)) * gap.std()]
    assert table.loc["one", ["rank", "elpd_diff", "dse"]].tolist() == pytest.approx(expected)

    failed = replace(fits["two"], diagnostics=replace(fits["two"].diagnostics, problems=["No."]))
    table = mx.compare({"two": failed, "one": fits["one"]})
    assert table.index.tolist() == ["one", "two"]
    assert (table.ok.tolist(), table.weight.tolist()) == ([True, False], [1, 0])
    assert table["rank"].isna().tolist() == [False, True]
    assert mx.compare({"a": failed, "b": failed})["rank"].isna().all()
