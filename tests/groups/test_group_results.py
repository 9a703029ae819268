"""Planted structure under default settings, every result of such fits, and bad input."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats

import pymix_stan as mx
from pymix_stan import backend, priors
from pymix_stan.weights.base import WeightPrior
from pymix_stan.weights.groups import GroupWeights

few_draws = pytest.mark.filterwarnings("ignore::pymix_stan.ConvergenceWarning")

QUIET = {"seed": 1, "progress": False}
BRIEF = QUIET | {"chains": 2, "draws": 60}
GRID = np.linspace(-15, 25, 201)


def planted(means_by_group):
    """Each cluster's noise is normal quantiles in a random order, so no row strays from it."""
    rows = [
        (name, mean)
        for name, sizes in means_by_group.items()
        for mean, n in sizes.items()
        for _ in range(n)
    ]
    table = pd.DataFrame(rows, columns=["place", "mean"]).sample(frac=1, random_state=0)
    cluster = table.groupby("mean")["mean"]
    noise = stats.norm.ppf((cluster.cumcount() + 0.5) / cluster.transform("size"))
    return table.assign(y=table["mean"] + noise)


SHARED = planted({"a": {0: 45, 6: 5}, "b": {0: 10, 6: 40}, "c": {6: 20, 12: 20}, "lone": {12: 1}})
TWINS = planted({"a": {0: 15, 6: 15}, "b": {12: 30}, "c": {0: 15, 6: 15}, "d": {12: 30}})
OWN = planted({"a": {0: 35, 6: 15}, "b": {0: 35, 12: 15}, "c": {0: 35, -6: 15}})
STEPS = planted({t: {[0, 6, 0][t // 15]: 1} for t in range(45)})
CASES = {
    "hierarchical": (mx.HierarchicalDP(), SHARED),
    "nested": (mx.NestedDP(), TWINS),
    "common": (mx.CommonPlusGroupDP(), OWN),
    "latent": (mx.LatentSticks(), STEPS),
}


@pytest.fixture(scope="module")
def fits():
    return {
        name: mx.Mixture("normal", prior).fit(table.y, **{prior.argument: table.place}, **QUIET)
        for name, (prior, table) in CASES.items()
    }


def test_hierarchical_weights_are_recovered(fits):
    fit = fits["hierarchical"]
    clusters = fit.summary().filter(like="mu[", axis=0)
    # The partition with the least expected VI sets apart a row that could join either neighbour.
    main = (clusters["size"] > 2).to_numpy()
    assert clusters["size"][~main].sum() <= 2
    np.testing.assert_allclose(clusters["mean"][main], [0, 6, 12], atol=0.6)
    expected = [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0.5, 0.5]]
    np.testing.assert_allclose(fit.weights().loc[["a", "b", "c"], main], expected, atol=0.06)
    gap = fit.difference([0, 6], "a", "b")
    assert gap["lower"][0] > 0 > gap["upper"][1]
    means = [fit.cdf([3], group=name)["mean"] for name in "ab"]
    np.testing.assert_allclose(fit.difference([3], "a", "b", cdf=True)["mean"], np.subtract(*means))
    # A new group is less certain than one that was seen.
    widths = [np.ptp(fit.cdf([3], group=name).to_numpy()) for name in ("a", None)]
    assert widths[1] > 3 * widths[0]


def test_nested_twins_are_recovered(fits):
    same = fits["nested"].group_similarity()
    assert list(same.index) == list("abcd")
    np.testing.assert_allclose(same, np.tile(np.eye(2), (2, 2)), atol=0.1)


def test_common_share_is_recovered(fits):
    share = fits["common"].summary().loc["share"]
    assert 0.5 < share["lower"] < 0.7 < share["upper"] < 0.85


def test_latent_steps_are_recovered_and_carry_to_new_sites(fits):
    fit = fits["latent"]
    np.testing.assert_array_equal(fit.partition(), STEPS["mean"] > 0)
    raised = fit.weights([7.5, 22.5, 1e4])[1].to_numpy()
    assert raised[0] < 0.1 < raised[2] < 0.9 < raised[1]
    np.testing.assert_allclose(fit.density([0, 6], coords=1e6), fit.density([0, 6]), atol=1e-9)


@pytest.mark.parametrize("name", CASES)
class TestEveryResult:
    def test_diagnostics_are_clean(self, fits, name):
        assert fits[name].diagnostics.problems == []

    def test_density_cdf_and_simulation_agree(self, fits, name):
        fit = fits[name]
        for place in ({}, {"coords": 14.5} if name == "latent" else {"group": "a"}):
            below = fit.cdf([GRID[0], 3, GRID[-1]], **place)["mean"].to_numpy()
            mass = integrate.trapezoid(np.exp(fit.log_density(GRID, **place)), GRID)
            assert mass == pytest.approx(below[2] - below[0], abs=1e-3)
            by_draw = fit.density_draws([3], **place).mean().item()
            assert fit.density([3], **place)["mean"].item() == pytest.approx(by_draw)
            simulated = fit.simulate(4000, seed=1, **place)
            assert stats.binomtest(np.sum(simulated < 3), 4000, below[1]).pvalue > 1e-4

    @pytest.mark.filterwarnings("ignore:Leave-one-out is unreliable")
    def test_leaving_a_row_out_lowers_its_score_a_little(self, fits, name):
        fit, (prior, table) = fits[name], CASES[name]
        within = fit.log_density(table.y, **{prior.argument: table.place})
        assert 0 < np.median(within - fit.loo().elpd_i) < 0.3

    def test_rows_keep_their_index_and_clusters(self, fits, name):
        fit, table = fits[name], CASES[name][1]
        assert fit.membership().index.equals(table.index)
        assert pd.crosstab(fit.partition(), table["mean"]).max(axis=1).sum() >= len(table) - 1
        assert fit.n_clusters().sum() == pytest.approx(1)
        np.testing.assert_allclose(fit.weights().sum(axis=1), 1)
        assert type(CASES[name][0]).__name__ in repr(fit)

    def test_save_and_load_lose_nothing(self, fits, name, tmp_path):
        fit, (prior, table) = fits[name], CASES[name]
        fit.save(tmp_path / "fit.nc")
        loaded, some = mx.load(tmp_path / "fit.nc"), table.head(3)
        assert loaded.model == fit.model
        xr.testing.assert_equal(loaded.idata, fit.idata)
        scores = [f.log_density(some.y, **{prior.argument: some.place}) for f in (loaded, fit)]
        np.testing.assert_array_equal(*scores)

    def test_export_runs_and_reports_the_likelihood_of_its_draws(self, fits, name, tmp_path):
        prior, table = CASES[name]
        path = mx.Mixture("normal", prior).export(
            tmp_path, table.y, seed=1, **{prior.argument: table.place}
        )
        data, init = (json.loads((tmp_path / f).read_text()) for f in ("data.json", "init_1.json"))
        run = backend.generate(path.stem, data | {"n_draws": 100}, [init], seed=1)
        draws = fits[name]._described.sampled.draws
        log_lik = draws.stats["log_lik"]
        assert abs(run.values["total_log_lik"].mean() - log_lik.mean()) < 2 * log_lik.std()
        some, problem = draws.thinned(10), fits[name]._described.sampled.problem
        rows = problem.observed.rows
        density = stats.norm(*(some.parameters[p][..., None] for p in ("mu", "sigma"))).pdf(rows.y)
        mixed = np.sum(np.exp(some.log_weights(rows)) * density, axis=1)
        np.testing.assert_allclose(np.log(mixed).sum(axis=1), some.stats["log_lik"], atol=2e-3)

    def test_prior_fit_has_results_and_pictures(self, name):
        prior, table = CASES[name]
        fit = mx.Mixture("normal", prior).sample_prior(
            table.y, seed=1, draws=10, **{prior.argument: table.place}
        )
        assert fit.cdf([1e9])["mean"].item() == pytest.approx(1)
        assert "alpha" in fit.summary().index
        assert fit.plot().has_data()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("nested", "group_similarity"),
        ("common", "weights"),
        ("common", "clusters"),
        ("latent", "density"),
    ],
)
def test_other_pictures(fits, name, kind):
    assert fits[name].plot(kind).has_data()


@few_draws
def test_small_groups_predict_better_than_pooled_or_apart():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(10), 106)
    weight = rng.dirichlet([0.5] * 3, 10)
    y = rng.normal(6.0 * rng.multinomial(1, weight[group]).argmax(axis=1))
    seen = np.arange(len(y)) % 106 < 6
    options, alone = (
        QUIET | {"chains": 1, "draws": 300},
        mx.Mixture("normal", mx.DirichletProcess()),
    )
    fit = mx.Mixture("normal", mx.HierarchicalDP()).fit(y[seen], groups=group[seen], **options)
    score = fit.log_density(y[~seen], groups=group[~seen])
    pooled = alone.fit(y[seen], **options)
    # The separate fits get the pooled priors, or six rows would have to scale their own.
    apart = [
        pooled.model.fit(y[seen & (group == j)], **options).log_density(y[~seen & (group == j)])
        for j in range(10)
    ]
    for other in (pooled.log_density(y[~seen]), np.concatenate(apart)):
        assert np.mean(score - other) > 3 * stats.sem(score - other)


@few_draws
@pytest.mark.parametrize(
    "prior", [mx.HierarchicalDP(), mx.NestedDP(), mx.CommonPlusGroupDP()], ids=repr
)
def test_tables_and_counts_find_their_groups(prior):
    table = TWINS.assign(x=np.random.default_rng(1).normal(size=len(TWINS)))[["x", "y", "place"]]
    fit = mx.Mixture("multivariate_normal", prior).fit(table, groups="place", **BRIEF)
    assert fit.difference({"x": 0, "y": 12}, "b", "a")["lower"].item() > 0
    assert fit.simulate(200, seed=1, group="b").y.median() == pytest.approx(12, abs=1)
    counts = np.random.default_rng(1).poisson(1 + 4 * TWINS["mean"])
    fit = mx.Mixture("poisson", prior).fit(counts, groups=TWINS.place, **BRIEF)
    assert fit.difference([38], "a", "b", cdf=True)["lower"].item() > 0.6


@few_draws
@pytest.mark.parametrize(
    "names",
    [
        [("x", 1), ("x", 2)],
        [7, "7x"],
        [False, True],
        list(pd.to_datetime(["2020-01-01", "2021-01-01"])),
    ],
    ids=["tuples", "mixed", "booleans", "dates"],
)
def test_groups_may_be_named_by_anything(names, tmp_path):
    y, group = [0.0, 0.4, 0.9, 0.2, 9.0, 9.3, 9.9, 9.5], [names[0]] * 4 + [names[1]] * 4
    mx.Mixture("normal", mx.HierarchicalDP()).fit(y, groups=group, **BRIEF).save(
        tmp_path / "fit.nc"
    )
    fit = mx.load(tmp_path / "fit.nc")
    assert fit.cdf([5], group=names[0])["mean"].item() > fit.cdf([5], group=names[1])["mean"].item()


@few_draws
def test_too_few_distributions_or_components_are_added(monkeypatch):
    monkeypatch.setattr(
        mx.weights.group_starts, "alike", lambda taken, _: np.zeros(len(taken), int)
    )
    monkeypatch.setattr(mx.inference.grouped_starts, "_SPARE_STICKS", 0)
    group = np.repeat(np.arange(8), 10)
    y = np.random.default_rng(0).normal(20 * group)
    fit = mx.Mixture("normal", mx.NestedDP(beta=3)).fit(y, groups=group, **BRIEF)
    assert fit.summary().loc["n_distributions", "median"] == 8
    assert {repair.split()[0] for repair in fit.sampling.repairs} >= {"made", "raised"}


def test_groups_that_always_share_a_distribution_are_merged(monkeypatch):
    monkeypatch.setattr(mx.inference.grouped_starts, "_SPARE_STICKS", 1)  # so that it runs again
    rng, group = np.random.default_rng(0), np.repeat(np.arange(12), 150)
    y = rng.poisson(rng.choice([2, 15, 40, 80], len(group)) * (1 + group % 2))
    fit = mx.Mixture("poisson", mx.NestedDP()).fit(y, groups=group, **QUIET)
    assert fit.sampling.repairs[0].startswith("merged the groups")
    assert fit.sampling.rows <= 2 * len(np.unique(y))
    np.testing.assert_array_equal(fit.group_similarity(), np.tile(np.eye(2), (6, 6)))
    for j in (3, 10):
        band = fit.cdf([5], 0.999, group=j).iloc[0]
        assert band["lower"] < np.mean(y[group % 2 == j % 2] <= 5) < band["upper"]


@few_draws
def test_groups_are_not_merged_for_want_of_room(monkeypatch):
    monkeypatch.setattr(
        mx.weights.group_starts, "alike", lambda taken, _: np.zeros(len(taken), int)
    )
    p = np.repeat([0.1, 0.115, 0.3, 0.5, 0.7, 0.9], 3)
    placed = {"groups": np.tile(range(18), 2), "counts": np.round(30_000 * np.append(p, 1 - p))}
    model = mx.Mixture("binomial", mx.NestedDP(truncation=1))
    fit = model.fit(np.repeat([1, 0], 18), trials=1, draws=500, **placed, **QUIET)
    assert any(repair.startswith("made room") for repair in fit.sampling.repairs)
    assert fit.group_similarity().loc[0, 3] < 0.01


def test_rows_meet_only_their_own_components_with_no_change_in_results(fits, monkeypatch):
    for name in ("nested", "common"):
        fit, table = fits[name], CASES[name][1]
        results = []
        for by_reach in (GroupWeights.by_reach, WeightPrior.by_reach):
            with monkeypatch.context() as patch:
                patch.setattr(GroupWeights, "by_reach", by_reach)
                placed = {"x": table.y, "groups": table.place}
                results.append([fit.density(**placed), fit.membership(**placed), fit.weights()])
        for packed, whole in zip(*results, strict=True):
            np.testing.assert_allclose(packed, whole, atol=1e-12)


def test_the_stan_example_finds_its_two_levels():
    text = (mx.stan_path() / "data" / "latent_sticks_gibbs.json").read_text()
    data = json.loads(text.replace('"Inf"', "Infinity"))
    values = backend.generate("latent_sticks_gibbs", data, [{}], seed=1).values
    mu, component = values["theta"][0, 0, ..., 0], values["component"][0, 0].astype(int) - 1
    level = np.take_along_axis(mu, component, axis=1).mean(axis=0)
    np.testing.assert_allclose(level, np.sign(data["y"]), atol=0.25)


def test_a_short_truncation_is_reported():
    model = mx.Mixture("normal", mx.CommonPlusGroupDP(truncation=2))
    with pytest.warns(mx.ConvergenceWarning, match="truncation at 2 components is too small"):
        model.fit(SHARED.y, groups=SHARED.place, **BRIEF)


Y = [0.1, 0.5, 2.0, 3.1]


@pytest.mark.parametrize(
    ("prior", "given", "message"),
    [
        (mx.HierarchicalDP(), {}, "need groups="),
        (mx.LatentSticks(), {}, "need coords="),
        (mx.DirichletProcess(), {"groups": [0, 0, 1, 1]}, "HierarchicalDP, NestedDP or"),
        (mx.NestedDP(), {"group": [0, 0, 1, 1]}, "pass groups="),
        (mx.NestedDP(), {"groups": [0, 1]}, "groups has 2 values"),
        (mx.NestedDP(), {"groups": ["a", None, "b", "b"]}, "groups has missing values: row 1"),
        (mx.NestedDP(), {"groups": Y, "sampler": "nuts"}, "NestedDP.* has only a Gibbs sampler"),
        (mx.LatentSticks(), {"coords": Y, "truncate": (0, 9)}, "truncate= cannot be combined"),
        (mx.NestedDP(), {"groups": Y, "subject": [0, 0, 1, 1]}, "a subject in several groups"),
        (mx.LatentSticks(), {"coords": [0, 1, np.nan, 2]}, "coords has missing values"),
        (mx.LatentSticks(), {"coords": [1, 1, 1, 1]}, "same value in every row"),
        (mx.LatentSticks(), {"coords": Y, "se": 1}, "takes exact values"),
        (mx.LatentSticks(range=[1, 2]), {"coords": Y}, "2 ranges but coords has 1"),
    ],
)
def test_bad_data_are_named(prior, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mx.Mixture("normal", prior).fit(Y, **given)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mx.HierarchicalDP(gamma=-1), "gamma must be positive"),
        (lambda: mx.NestedDP(beta=priors.Normal(0, 1)), "beta needs a prior on the positive"),
        (lambda: mx.CommonPlusGroupDP(share=1), "above 0 and below 1"),
        (lambda: mx.LatentSticks(range=priors.Normal(0, 1)), "priors on the positive"),
        (lambda: mx.Mixture("poisson", mx.LatentSticks()), "needs a Normal kernel"),
    ],
)
def test_bad_models_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_bad_questions_are_named(fits):
    with pytest.raises(
        ValueError, match=r"no group 'z' in the fit. It has \['a', 'b', 'c', 'lone'\]"
    ):
        fits["hierarchical"].density([0], group="z")
    with pytest.raises(ValueError, match="Only under NestedDP"):
        fits["common"].group_similarity()
    with pytest.raises(TypeError, match="groups= is for a model"):
        fits["latent"].density([0], group="a")
