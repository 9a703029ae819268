"""New rows are read as the training rows were. Draws from the prior are enough to show it."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special, stats

import pymix_stan as mx
from pymix_stan import priors

ROW = np.arange(24)
TABLE = pd.DataFrame(
    {
        "x": 2 + np.sin(ROW),
        "a.b": np.cos(ROW),
        "a_b": np.cos(2 * ROW),
        "y": 5 + np.sin(ROW**2),
        "hits": ROW % 4,
        "n": 4 + ROW % 5,
        "id": ROW // 3,
        "site": np.array(["east", "west", "north"])[ROW % 3],
        "flag": ROW % 2 == 0,
    },
    index=ROW * 10,
)


def drawn(kernel, weights=2, data=TABLE, **given):
    return mx.Mixture(kernel, weights).sample_prior(data, chains=1, draws=20, **given)


def line(formula, family="normal"):
    return mx.Regression(formula, family, priors.Normal(0, 0.3))


def design(fit):
    return fit.idata.observed_data["x"].to_numpy()


def linear_predictor(fit):
    return fit.idata.posterior["coef"].to_numpy()[0, :, 0] @ design(fit).T


FORMS = [pd.DataFrame, lambda t: t.to_dict("list"), lambda t: t.to_dict("records"), pa.table]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("family", "argument", "mean"),
    [("poisson", "exposure", np.exp), ("binomial", "trials", special.expit)],
)
def test_named_sizes_are_found_again(family, argument, mean, form):
    fit = drawn(line("hits ~ x + log(n)", family), 1, **{argument: "n"})
    rate = mean(linear_predictor(fit)).mean(axis=0)
    np.testing.assert_allclose(fit.predict(form(TABLE))["mean"], rate * TABLE.n)
    np.testing.assert_allclose(fit.predict(form(TABLE), **{argument: 1})["mean"], rate)
    np.testing.assert_array_equal(
        fit.log_density(form(TABLE)), fit.log_density(TABLE, **{argument: TABLE.n})
    )
    assert np.isfinite(fit.log_density(fit.simulate(5))).all()


def test_an_exposure_that_varied_is_needed_and_one_that_did_not_is_remembered():
    kernel, new = line("hits ~ x", "poisson"), TABLE[["x"]]
    with pytest.raises(ValueError, match="exposure='n', which data lacks"):
        drawn(kernel, exposure="n").predict(new)
    with pytest.raises(ValueError, match="exposure varied"):
        drawn(kernel, exposure=TABLE.n).predict(TABLE)
    with pytest.raises(ValueError, match="exposure varied"):
        drawn("poisson", 2, TABLE.hits, exposure=TABLE.n).density([0, 1])
    fit = drawn(kernel, 2, TABLE.assign(n=3), exposure="n")
    np.testing.assert_allclose(2 * fit.predict(new), fit.predict(new.assign(n=6)))


@pytest.mark.parametrize(
    ("kernel", "weights", "columns", "given"),
    [
        (line("y ~ x"), 2, ["x", "y"], {"subject": "id"}),
        (line("y ~ x"), mx.LogitWeights(2, "~ id"), ["x", "y"], {"subject": "id"}),
        ("latent_class", 2, ["site", "flag"], {"subject": "id"}),
        ("normal", 2, ["y"], {"se": "x"}),
        ("normal", mx.HierarchicalDP(), ["y"], {"groups": "site"}),
        ("multivariate_normal", mx.NestedDP(), ["x", "y"], {"groups": "site"}),
        ("normal", mx.LatentSticks(), ["y"], {"coords": "n"}),
        ("normal", mx.LatentSticks(), ["y"], {"coords": ["n", "id"]}),
    ],
)
def test_named_columns_are_found_again_or_asked_for(kernel, weights, columns, given, tmp_path):
    ((argument, name),) = given.items()
    table = TABLE[[*columns, *np.ravel(name)]]
    drawn(kernel, weights, table, **given).save(tmp_path / "fit.nc")
    fit = mx.load(tmp_path / "fit.nc")
    found = fit.density(TABLE)
    pd.testing.assert_frame_equal(found, fit.density(table, **{argument: TABLE[name]}))
    assert not found.equals(fit.density(table, **{argument: None}))
    with pytest.raises(ValueError, match=f"The fit had {argument}="):
        fit.density(table[columns])


def test_a_marginal_is_of_the_group_that_its_frame_names():
    fit = drawn(
        "multivariate_normal", mx.HierarchicalDP(), TABLE[["x", "y", "site"]], groups="site"
    )
    for new, given in [(TABLE, {}), (TABLE[["x", "y"]], {"groups": None})]:
        pd.testing.assert_frame_equal(fit.marginal(new), fit.density(new, **given))
    np.testing.assert_allclose(fit.log_density(TABLE.iloc[1]), fit.log_density(TABLE)[1])


def test_a_difference_takes_its_groups_from_its_own_arguments():
    fit = drawn("normal", mx.HierarchicalDP(), TABLE[["y", "site"]], groups="site")
    east, west = (fit.density(TABLE.y, group=name)["mean"] for name in ("east", "west"))
    for new in (TABLE, TABLE[["y"]]):
        np.testing.assert_allclose(
            fit.difference(new, "east", "west")["mean"], east - west, atol=1e-12
        )
    with pytest.raises(TypeError, match="group="):
        fit.difference(TABLE, "east", "west", group="north")


@pytest.mark.parametrize(
    ("use", "argument"),
    [
        *(("predict", name) for name in ("labels", "subject", "counts", "truncate", "se")),
        *(("simulate", name) for name in ("labels", "counts", "truncate")),
        *(("cdf", name) for name in ("labels", "subject")),
    ],
)
def test_an_argument_that_a_method_cannot_use_is_refused(use, argument):
    fit = drawn(line("y ~ x")) if use == "predict" else drawn("normal", 2, TABLE.y)
    first = {"predict": TABLE, "simulate": 3, "cdf": [4, 5]}[use]
    with pytest.raises(TypeError, match=f"{argument}="):
        getattr(fit, use)(first, **{argument: (0, 9) if argument == "truncate" else 1})


@pytest.mark.parametrize(
    "formula",
    [
        "scale(y) ~ x",
        "center(log(y)) ~ standardize(x)",
        "y ~ I(scale(x) * scale(x))",
        "y ~ scale(`a.b`) + a_b",
        "y ~ bs(x, df=4):flag + poly(n, 2)",
        "y ~ cr(x, df=3) - 1",
        "y ~ C(n, contr.sum) + C(site, Treatment('west'))",
        "y ~ np.where(x > 2, site, 'none')",
    ],
)
def test_a_row_does_not_depend_on_the_rows_beside_it(formula):
    fit = drawn(line(formula))
    alone = [fit.log_density(TABLE.iloc[[i]])[0] for i in (0, 7, 23)]
    np.testing.assert_allclose(alone, fit.log_density(TABLE)[[0, 7, 23]])
    assert pickle.loads(pickle.dumps(fit)).log_density(TABLE[:1]) == alone[0]


def test_a_scaled_response_keeps_its_training_mean_and_sd():
    fit = drawn(mx.Regression("scale(y) ~ x", sigma=1), 1)
    value = (9 - TABLE.y.mean()) / TABLE.y.std()
    exact = stats.norm.pdf(value, linear_predictor(fit)).mean(axis=0)
    np.testing.assert_allclose(fit.density(TABLE.assign(y=9))["mean"], exact)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("abs(`a.b`)", TABLE["a.b"].abs()),
        ("np.exp(`a.b`)", np.exp(TABLE["a.b"])),
        ("I(~flag)", ROW % 2),
        ("I(flag & (site == 'east'))", ROW % 6 == 0),
        ("I((x > 2) + flag)", 1 * (TABLE.x > 2) + TABLE.flag),
        ("{x ** -2 / 3}", TABLE.x**-2 / 3),
        ("sin(2 * np.pi * x)", np.sin(2 * np.pi * TABLE.x)),
        ("np.clip(x, 2, None)", TABLE.x.clip(2)),
        ("np.isin(site, ['east', 'west'])", ROW % 3 < 2),
        ("round(x, 1)", TABLE.x.round(1)),
    ],
)
def test_ordinary_terms(term, values):
    np.testing.assert_allclose(design(drawn(line(f"y ~ {term}")))[:, 1], values)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / np.max(x))",
        "lag(x)",
        "np.cumsum(x)",
        "I(x[0])",
        "I(x @ x)",
        "np.isin(x, y)",
        "bs(x, knots=y)",
        "scale(x, _state={})",
        "np.log(x, out=y)",
        "I([v for v in x])",
        "I(x.__class__)",
        "print(x)",
    ],
)
def test_other_code_is_refused_on_either_side_and_in_the_weights(term):
    for make in (
        lambda: mx.Regression(f"y ~ {term}"),
        lambda: mx.Regression(f"{term} ~ x"),
        lambda: mx.LogitWeights(2, f"~ {term}"),
    ):
        with pytest.raises(ValueError, match="A formula cannot hold"):
            make()


def test_text_is_levels_unless_it_spells_amounts():
    table = pd.read_csv(io.StringIO(TABLE.to_csv()), dtype_backend="pyarrow")
    table = table.assign(code=np.array(["01", "10"])[ROW % 2], x=table.x.astype(str))
    terms = drawn(line("y ~ site + code + x"), 1, table).idata.posterior["term"]
    assert list(terms) == ["Intercept", "site[T.north]", "site[T.west]", "code[T.10]", "x"]


@pytest.mark.parametrize("term", ["text", "kind", "C(number)", "C(number % 200):C(number // 200)"])
def test_a_factor_of_very_many_levels_is_refused_at_once(term):
    number = np.arange(60_000) // 2
    table = pd.DataFrame({"y": np.sin(number), "number": number, "kind": pd.Categorical(number)})
    with pytest.raises(ValueError, match=f"The term {term[:4].replace('(', '.')}.* 30,000 levels"):
        drawn(line(f"y ~ {term}"), 1, table.assign(text="s" + table.number.astype(str)))
