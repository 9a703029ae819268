import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pymix_stan as mx

QUIET = {"seed": 1, "progress": False}
LEVELS = {
    "smokes": [False, True],
    "diet": ["fish", "meat", "plants"],
    "score": [1, 2, 3, 4, 5],
    "town": ["no", "yes"],
}
TRUTH = {
    "smokes": [[0.9, 0.1], [0.2, 0.8]],
    "diet": [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]],
    "score": [[0.5, 0.3, 0.1, 0.05, 0.05], [0.05, 0.05, 0.1, 0.3, 0.5]],
    "town": [[0.8, 0.2], [0.3, 0.7]],
}


@pytest.fixture(scope="module")
def items():
    rng = np.random.default_rng(1)
    classes = (rng.random(900) < 0.35).astype(int)
    table = pd.DataFrame(
        {
            name: [LEVELS[name][rng.choice(len(p[0]), p=p[k])] for k in classes]
            for name, p in TRUTH.items()
        }
    )
    return table.astype(object).mask(rng.random(table.shape) < 0.1)


@pytest.fixture(scope="module")
def fit(items):
    return mx.Mixture("latent_class", 2).fit(items, **QUIET)


def test_the_truth_is_recovered_through_the_gaps(fit):
    assert fit.diagnostics.ok
    summary = fit.summary()
    for name, k in itertools.product(TRUTH, range(2)):
        rows = summary.loc[[f"p[{k}, {name}={level}]" for level in LEVELS[name]]]
        assert (abs(rows["mean"] - TRUTH[name][k]) < 4 * rows["sd"]).all()


def test_every_way_of_holding_the_items_gives_the_same_draws(fit, items):
    held = items.astype(
        {"smokes": "boolean", "diet": "category", "score": float, "town": "string[pyarrow]"}
    )
    held["town"] = held["town"].fillna("")
    again = mx.Mixture("latent_class", 2).fit(held, **QUIET)
    pd.testing.assert_frame_equal(again.summary(), fit.summary())


def test_the_coding_is_remembered_for_one_new_row(fit):
    row = {"town": "yes", "score": 5.0, "diet": None, "smokes": True}
    assert fit.membership(pd.DataFrame([row])).iloc[0, 1] > 0.95
    with pytest.raises(ValueError, match=r"'diet' has a level that the fit never saw.*insects"):
        fit.membership(pd.DataFrame([row | {"diet": "insects"}]))


def test_probabilities_sum_to_one_and_a_gap_sums_its_levels(fit):
    every = pd.MultiIndex.from_product(LEVELS.values(), names=LEVELS).to_frame(index=False)
    probability = fit.density(every)["mean"]
    assert probability.sum() == pytest.approx(1)
    gap = fit.density(pd.DataFrame([{"smokes": True, "diet": None, "score": None, "town": None}]))
    assert gap["mean"].item() == pytest.approx(probability[every.smokes].sum())
    share = fit.simulate(20_000, seed=1).smokes
    assert abs(share.mean() - gap["mean"].item()) < 4 * share.sem()


def test_a_dirichlet_process_equals_enumeration():
    y = np.array([[0, 0, 0], [0, 0, 1], [0, 0, 0], [1, 1, 1], [1, 1, 0], [1, 1, 1]])
    exact = np.zeros(len(y))
    for labels in itertools.product(*map(range, range(1, len(y) + 1))):
        if all(label <= max(labels[:i], default=-1) + 1 for i, label in enumerate(labels)):
            parts = [y[np.equal(labels, k)] for k in set(labels)]
            each = [
                special.gamma(len(p)) * special.beta(1 + p.sum(0), 1 + len(p) - p.sum(0)).prod()
                for p in parts
            ]
            exact[len(parts) - 1] += np.prod(each)
    found = mx.Mixture("latent_class", mx.DirichletProcess(1, truncation=20)).fit(y, **QUIET)
    exact /= exact.sum()
    error = np.sqrt(exact * (1 - exact) / found.diagnostics.ess)
    assert (abs(found.n_clusters().reindex(range(1, 7), fill_value=0) - exact) < 4 * error).all()


def test_covariates_can_set_the_classes(items):
    rng = np.random.default_rng(2)
    age = rng.normal(50, 10, 1500)
    second = rng.random(1500) < special.expit(0.1 * (age - 55))
    table = pd.DataFrame(
        rng.random((1500, 5)) < np.where(second, 0.85, 0.15)[:, None], columns=[*"abcde"]
    )
    fit = mx.Mixture("latent_class", mx.LogitWeights(2, "~ age")).fit(
        table.assign(age=age), **QUIET
    )
    slope = fit.summary().loc["weight_coef[1, age]"]
    assert abs(slope["mean"] - 0.1) < 3.5 * slope["sd"] < 0.04
    assert fit.weights({"age": [55, 90]})[1].tolist() == pytest.approx([0.5, 0.97], abs=0.06)


def test_too_few_items_are_reported():
    y = np.random.default_rng(3).integers(2, size=(100, 2))
    with pytest.warns(mx.ConvergenceWarning, match="not identified"):
        mx.Mixture("latent_class", 2).fit(y, draws=100, **QUIET)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["yes", "Yes ", "no"] * 300, "has both 'Yes ' and 'yes'"),
        (np.linspace(0, 1, 900), "looks like a measurement"),
        ("same", "constant"),
    ],
)
def test_bad_items_are_named(items, column, message):
    with pytest.raises(ValueError, match=f"'extra'.*{message}"):
        mx.Mixture("latent_class", 2).fit(items.assign(extra=column))
