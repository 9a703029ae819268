"""What must not change an answer: units, the order of rows, labels and running again."""

import numpy as np
import pandas as pd
import pytest

import pymix_stan as mx

pytestmark = pytest.mark.filterwarnings("error")
Y = np.random.default_rng(0).normal([[1000], [2000]], [[50], [60]], (2, 200)).ravel()
X = np.array([950.0, 1000, 1100, 1900, 2000])
DP = mx.DirichletProcess()


def fit(kernel, weights, y, seed=1, **options):
    return mx.Mixture(kernel, weights).fit(y, seed=seed, progress=False, **options)


def assert_same_density(first, second, scale=1.0, shift=0.0):
    a, b = first.density_draws(X), second.density_draws(X * scale + shift) * scale
    error = a.std(["chain", "draw"]) * np.sqrt(
        1 / first.diagnostics.ess + 1 / second.diagnostics.ess
    )
    assert (abs((a - b).mean(["chain", "draw"])) < 4 * error).all()


@pytest.fixture(scope="module", params=[2, DP], ids=["finite", "dp"])
def base(request):
    return fit("normal", request.param, Y)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1, 1e9)])
def test_units(base, scale, shift):
    moved = fit("normal", base.model.weights, Y * scale + shift, seed=2)
    assert_same_density(base, moved, scale, shift)
    assert moved.partition().equals(base.partition())


@pytest.mark.parametrize("kernel", ["student_t", "log_normal", "gamma", "weibull"])
def test_units_of_other_kernels(kernel):
    assert_same_density(fit(kernel, 2, Y[::4]), fit(kernel, 2, Y[::4] * 1e-6, seed=2), 1e-6)


def test_shuffled_rows_keep_their_index_and_clusters(base):
    order = np.random.default_rng(1).permutation(len(Y))
    y = pd.Series(Y[order], [f"r{i // 2}" for i in order])
    shuffled = fit("normal", base.model.weights, y)
    assert shuffled.partition().tolist() == base.partition()[order].tolist()
    np.testing.assert_allclose(shuffled.membership(), base.membership().iloc[order], atol=1e-12)
    for result in (shuffled.partition(), shuffled.membership(), shuffled.similarity()):
        assert result.index.equals(y.index)


def test_permuted_labels_permute_the_components():
    labels = np.full(len(Y), np.nan)
    labels[[0, -1]] = 0, 1
    first, second = (fit("normal", 2, Y, labels=given).summary() for given in (labels, 1 - labels))
    a, b = first.loc[["mu[0]", "mu[1]"]], second.loc[["mu[1]", "mu[0]"]]
    error = np.hypot(a["mcse_mean"].to_numpy(), b["mcse_mean"].to_numpy())
    assert (abs(a["mean"].to_numpy() - b["mean"].to_numpy()) < 4 * error).all()


def test_the_order_of_a_list_of_kernels_is_only_a_labelling():
    kernels = [mx.Normal(mu=mx.priors.Normal(centre, 100)) for centre in (1000, 2000)]
    first, second = fit(kernels, None, Y), fit(kernels[::-1], None, Y)
    np.testing.assert_allclose(first.membership(), second.membership()[[1, 0]], atol=1e-9)


def test_the_recorded_seed_gives_the_same_draws(base):
    def draws(seed):
        with pytest.warns(mx.ConvergenceWarning):
            result = fit("normal", base.model.weights, Y, seed=seed, draws=20)
        return result.sampling.seed, result.idata.posterior.to_dataset()

    seed, first = draws(np.random.default_rng(0))
    assert draws(seed)[1].equals(first)
    assert not draws(seed + 1)[1].equals(first)
