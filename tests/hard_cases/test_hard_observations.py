"""Counts, censoring, truncation, errors, labels and subjects, against SciPy on the fit's draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymix_stan as mx

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def draws(fit, *names):
    """Arrays shaped (draw, component, 1)."""
    posterior = fit.idata.posterior
    return [posterior[n].values.reshape(-1, posterior.sizes["component"], 1) for n in names]


def check_rows(fit, terms, seen=1.0):
    """Hold memberships and leave-one-out to `terms`: weight times likelihood, for each unit."""
    shares = terms / terms.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(fit.membership(), shares.mean(axis=0).T, atol=1e-9)
    return np.log(len(terms)) - logsumexp(-np.log(terms.sum(axis=1) / seen), axis=0)


def test_counts_equal_expanded_rows(fit):
    values, counts = np.arange(12), [20, 30, 22, 9, 0, 5, 8, 12, 14, 11, 8, 5]
    short = fit("poisson", 2, values, counts=counts)
    long = fit("poisson", 2, np.repeat(values, counts))
    pd.testing.assert_frame_equal(short.summary(), long.summary())
    np.testing.assert_allclose(short.loo().elpd_i, long.loo().elpd_i)
    assert short.loo().se == pytest.approx(long.loo().se)


def test_positive_counts_are_never_in_the_point_mass(fit, rng, recovers):
    y = rng.poisson(3, 300) * (rng.random(300) > 0.3)
    result = fit([mx.PointMass(0), mx.Poisson()], None, y)
    recovers(result, {"weight[0]": 0.3, "rate[1]": 3})
    assert (result.membership()[0][y > 0] == 0).all()


def test_a_value_outside_the_support(fit, rng):
    y = rng.lognormal(np.repeat([0, 4], 50))
    with pytest.raises(ValueError, match=r"row 100 \(-1"):
        fit("log_normal", 2, np.append(y, -1))
    result = fit("log_normal", 2, y)
    assert (result.density([-1, 0]) == 0).all(axis=None)
    assert result.log_density([-1]) == -np.inf


def test_the_whole_mixture_is_truncated(fit, rng, recovers):
    y = rng.normal(rng.choice([0, 4], 4000)).round(2)
    values, counts = np.unique(y[y > 0], return_counts=True)
    kernels = [mx.Normal(0, 1), mx.Normal(sigma=1)]
    result = fit(kernels, None, values, counts=counts, truncate=(0, np.inf))
    recovers(result, {"weight[0]": 0.5, "mu[1]": 4})
    assert result.summary().loc["weight[0]", "sd"] < 0.02
    weight, mu = draws(result, "weight", "mu")
    seen = np.sum(weight * stats.norm.sf(0, mu), axis=1)
    loo = check_rows(result, weight * stats.norm.pdf(values, mu), seen)
    np.testing.assert_allclose(result.loo().elpd_i, np.repeat(loo, counts), atol=1e-3)


def test_truncated_counts_sum_to_one(fit, rng):
    y = rng.poisson(rng.choice([2, 7], 600))
    y = y[(y >= 2) & (y <= 6)]
    result = fit("poisson", mx.DirichletProcess(), y, truncate=(2, 6))
    mass = result.density(range(9))["mean"].to_numpy()
    assert mass[2:7].sum() == pytest.approx(1)
    assert mass.sum() == pytest.approx(1)
    np.testing.assert_allclose(result.cdf(range(9))["mean"], mass.cumsum())
    assert stats.chisquare(np.bincount(y)[2:], len(y) * mass[2:7]).pvalue > 0.001
    simulated = np.bincount(result.simulate(5000, seed=1).astype(int))
    assert stats.chisquare(simulated[2:], 5000 * mass[2:7]).pvalue > 0.001


def test_far_tails_keep_their_digits(fit):
    data = mx.Intervals([10, -np.inf, 0, 40], [10.1, 0, 1, 41])
    result = fit([mx.Normal(0, 1), mx.Normal(40, 1)], None, data, labels=[0, 1, 0, 1])
    far = mx.Intervals([10, -np.inf], [10.1, 0])
    scores = result.log_density(far, labels=[0, 1]) - np.log(
        result.summary()["mean"].to_numpy()[:2]
    )
    np.testing.assert_allclose(scores, [-53.68147, -804.60844], atol=1e-4)


def test_censored_rows_use_the_survival_function(fit, rng, recovers):
    y = rng.gamma(8, np.repeat([2, 10], 150) / 8)
    result = fit("gamma", 2, mx.Intervals(y.clip(max=8), np.where(y > 8, np.inf, y)))
    recovers(result, {"weight[0]": 0.5, "shape[0]": 8, "rate[0]": 4, "rate[1]": 0.8})
    weight, shape, rate = draws(result, "weight", "shape", "rate")
    law = stats.gamma(shape, scale=1 / rate)
    check_rows(result, weight * np.where(y > 8, law.sf(8), law.pdf(y)))


def test_a_far_point_mass_is_the_cured_share(fit, rng, recovers):
    failure = np.where(rng.random(600) < 0.3, np.inf, 2 * rng.weibull(1.5, 600))
    last_seen = np.minimum(failure, rng.uniform(2, 12, 600))
    y = mx.Intervals(last_seen, np.where(failure == last_seen, failure, np.inf))
    result = fit([mx.Weibull(), mx.PointMass(1e9)], None, y)
    recovers(result, {"weight[1]": 0.3, "shape[0]": 1.5, "scale[0]": 2})


@pytest.fixture
def table(rng):
    """30 subjects with 1 to 15 shuffled rows, observed in every way at once."""
    subject = rng.permutation(np.repeat(np.arange(30), np.arange(30) % 15 + 1))
    se = rng.uniform(0.1, 0.5, len(subject))
    y = rng.normal(1 + 2 * (subject % 2), np.hypot(1, se))
    columns = {"y": y, "se": se, "id": [f"s{s:02}" for s in subject], "n": 1 + (subject == 4)}
    # The labelled subjects have many rows, or the components could trade places.
    labels = np.where(np.isin(subject, [13, 14]), subject % 2, np.nan)
    return pd.DataFrame(columns | {"z": labels})[y > 0]


@pytest.mark.filterwarnings("ignore:Leave-one-out is unreliable")
def test_everything_at_once(fit, table, recovers):
    y, censored = table.y.clip(upper=4), table.y > 4
    data = mx.Intervals(y, y.mask(censored, np.inf))
    given = {"se": table.se, "subject": table.id, "labels": table.z, "counts": table.n}
    result = fit("normal", 2, data, truncate=(0, None), **given)
    recovers(result, {"mu[0]": 1, "mu[1]": 3, "sigma[0]": 1, "sigma[1]": 1})
    weight, mu, sigma = draws(result, "weight", "mu", "sigma")
    law = stats.norm(mu, np.hypot(sigma, table.se.to_numpy()))
    rows = pd.get_dummies(table.id).mul(table.n, axis=0)
    terms = weight * np.exp(np.where(censored, law.logsf(4), law.logpdf(y)) @ rows.to_numpy())
    terms *= (table.groupby("id").z.max().fillna(-1).to_numpy() != [[1], [0]])[None]
    loo = check_rows(result, terms, np.sum(weight * np.exp(law.logsf(0) @ rows.to_numpy()), axis=1))
    assert result.membership().index.tolist() == rows.columns.tolist()
    np.testing.assert_allclose(result.loo().elpd_i, loo, atol=0.1)


def test_subjects_under_a_dirichlet_process(fit, rng):
    subject = rng.permutation(np.repeat(np.arange(30), np.arange(30) % 15 + 1))
    frame = pd.DataFrame({"y": rng.normal(8 * (subject % 2)), "id": subject})
    result = fit("normal", mx.DirichletProcess(), frame, subject="id")
    assert result.partition().to_dict() == {s: s % 2 for s in range(30)}
    assert result.similarity().shape == (30, 30)
