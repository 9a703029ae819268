import dataclasses
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from pymix_stan import priors, weights
from pymix_stan.priors import BetaPrime, Gamma, InverseGamma
from pymix_stan.weights import (
    Dirichlet,
    DirichletProcess,
    PitmanYor,
    RandomK,
    SparseDirichlet,
    StickBreaking,
)

EXAMPLES = [
    Dirichlet(1),
    Dirichlet(4, 0.5),
    Dirichlet(3, [3, 1, 0.5]),
    Dirichlet(4, Gamma(2, 1)),
    SparseDirichlet(6),
    StickBreaking([1, 2, 0.5], 3),
    DirichletProcess(),
    DirichletProcess(BetaPrime(1, 1), truncation=4),
    PitmanYor(0.25, -0.125),
    PitmanYor(0.5, InverseGamma(3, 2), truncation=5),
    RandomK(),
    RandomK(priors.Poisson(2), Gamma(2, 2)),
]


def moments(probability):
    mean = probability @ probability.index
    return mean, np.sqrt(probability @ (probability.index - mean) ** 2)


def urn(n, alpha, discount, most):
    """Seat the rows one at a time."""
    probability = np.eye(most)[0]
    for i in range(1, n):
        opened = probability * (alpha + discount * np.arange(1, most + 1)) / (alpha + i)
        probability = probability - opened + np.append(0, opened[:-1])
    return probability


def test_every_registered_prior_has_an_example():
    # tests/groups has the priors for groups and sites, and tests/tables those for covariates.
    kinds = [kind for kind in weights.REGISTRY.values() if not kind.argument]
    plain = {kind for kind in kinds if not issubclass(kind, weights.covariates.CovariateWeights)}
    assert {type(prior) for prior in EXAMPLES} == plain


@pytest.mark.parametrize("prior", EXAMPLES, ids=repr)
class TestEveryWeightPrior:
    def test_it_is_a_value(self, prior):
        fields = {field.name: getattr(prior, field.name) for field in dataclasses.fields(prior)}
        printed = eval(repr(prior), vars(priors) | vars(weights))
        assert {type(prior)(**fields), pickle.loads(pickle.dumps(prior)), printed} == {prior}

    def test_draws_give_the_prior_clusters(self, prior):
        rng, draws, n = np.random.default_rng(1), 5000, 7
        log_weight, learned = prior.sample(rng, draws, prior.size or 150)
        assert_allclose(special.logsumexp(log_weight, axis=1), 0, atol=1e-12)
        assert ("alpha" in learned) == isinstance(prior.concentration, priors.Prior)
        clusters = np.count_nonzero(rng.multinomial(n, np.exp(log_weight)), axis=1)
        for count, probability in prior.prior_clusters(n).items():
            assert stats.binomtest(np.sum(clusters == count), draws, probability).pvalue > 1e-4

    def test_one_row_is_one_cluster(self, prior):
        assert prior.prior_clusters(1).to_dict() == {1: 1}


@pytest.mark.parametrize(
    ("prior", "a", "b", "exchangeable"),
    [
        (Dirichlet(3, 2), [2, 2], [4, 2], True),
        (Dirichlet(3, [3, 1, 0.5]), [3, 1], [1.5, 0.5], False),
        (Dirichlet(3, [2, 2, 2]), [2, 2], [4, 2], True),
        (SparseDirichlet(3, 6), [2, 2], [4, 2], True),
        (StickBreaking(2, [4, 2]), [2, 2], [4, 2], True),
        (StickBreaking([1, 2], 3), [1, 2], [3, 3], False),
        (DirichletProcess(2), [1, 1], [2, 2], False),
        (PitmanYor(0.25, 2), [0.75, 0.75], [2.25, 2.5], False),
        (RandomK(alpha=2), [2, 2], [4, 2], True),
    ],
)
def test_stick_shapes(prior, a, b, exchangeable):
    assert_allclose(np.array(prior.stick_shapes(3)) @ [1, prior.concentration], [a, b])
    assert prior.exchangeable == exchangeable


@pytest.mark.parametrize(
    "prior", [Dirichlet(15, 0.001), DirichletProcess(0.001), DirichletProcess(Gamma(0.001, 0.001))]
)
def test_a_tiny_concentration_stays_finite(prior):
    log_weight, _ = prior.sample(np.random.default_rng(1), 200, 15)
    assert np.isfinite(log_weight).all()
    assert_allclose(np.exp(log_weight).sum(axis=1), 1)


def test_absent_components_have_no_weight():
    log_weight, learned = RandomK(range(2, 5)).sample(np.random.default_rng(1), 200, 6)
    assert set(learned["n_components"]) == {2, 3, 4}
    assert (np.isfinite(log_weight) == (np.arange(6) < learned["n_components"][:, None])).all()


def test_random_k_converts_its_prior():
    assert RandomK(range(1, 31)).k == priors.DiscreteUniform(1, 30)
    assert RandomK(range(2, 5, 2)).k == priors.Categorical([0, 0.5, 0, 0.5])
    assert_allclose(RandomK(stats.binom(2, 0.5, loc=1)).k.probabilities(), [0.25, 0.5, 0.25])


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (DirichletProcess(1), 4.990020),
        (PitmanYor(0.25, 1), 9.305077),
        (Dirichlet(10, 0.01), 1.424603),
        (SparseDirichlet(10, 0.1), 1.424603),
        (Dirichlet(10, 1), 9.010989),
    ],
)
def test_expected_clusters_among_82_rows(prior, mean):
    assert moments(prior.prior_clusters(82))[0] == pytest.approx(mean, abs=1e-6)


def test_sticks_equal_enumeration_of_every_labelling():
    a, b, n = np.array([1, 2, 0.5]), np.array([3, 0.2, 1]), 5
    expected = np.zeros(4)
    for labels in itertools.product(range(4), repeat=n):
        counts = np.bincount(labels, minlength=4)
        ratios = special.beta(a + counts[:-1], b + n - np.cumsum(counts)[:-1]) / special.beta(a, b)
        expected[len(set(labels)) - 1] += ratios.prod()
    assert_allclose(StickBreaking(a, b).prior_clusters(n), expected)


@pytest.mark.parametrize(
    ("prior", "alpha", "discount"),
    [
        *((DirichletProcess(alpha), alpha, 0) for alpha in (1e-6, 1, 300, 2e4, 1e12)),
        (PitmanYor(0.9, -0.5), -0.5, 0.9),
        (Dirichlet(40, 0.05), 2, -0.05),
        (Dirichlet(40, 1000), 40000, -1000),
    ],
)
@pytest.mark.parametrize("n", [2, 30, 1500])
def test_prior_clusters_equal_the_urn(prior, alpha, discount, n):
    ours = prior.prior_clusters(n)
    assert_allclose(ours, urn(n, alpha, discount, len(ours)), atol=1e-10)


@pytest.mark.parametrize(
    ("sticks", "closed_form"),
    [
        (Dirichlet(20, [0.1] * 20), Dirichlet(20, 0.1)),
        (Dirichlet(60, [20] * 60), Dirichlet(60, 20)),
        (DirichletProcess(3, truncation=150), DirichletProcess(3)),
    ],
)
def test_interpolating_between_row_counts_loses_nothing(sticks, closed_form):
    for n in (129, 400, 3000):
        ours = sticks.prior_clusters(n)
        assert_allclose(ours, closed_form.prior_clusters(n).loc[ours.index], atol=1e-7)


def test_random_k_averages_dirichlets():
    expected = 0.3 * urn(20, 1.0, -0.5, 4) + 0.7 * urn(20, 2.0, -0.5, 4)
    assert_allclose(RandomK(priors.Categorical([0, 0.3, 0, 0.7]), 0.5).prior_clusters(20), expected)


@pytest.mark.parametrize(
    "alpha",
    [
        Gamma(2, 2),
        Gamma(0.01, 0.01),
        BetaPrime(1, 0.5),
        priors.Uniform(0.3, 10),
        priors.Beta(0.5, 0.5),
    ],
    ids=repr,
)
def test_a_prior_on_alpha_is_integrated_out(alpha):
    def given(q):
        return urn(12, min(alpha.quantile(q), 1e100), 0, 12)

    expected, _ = integrate.quad_vec(given, 0, 1, epsabs=1e-8)
    assert_allclose(DirichletProcess(alpha).prior_clusters(12), expected, atol=1e-6)


def test_a_million_rows():
    n = 1_000_000
    opening = 2 / (2 + np.arange(n))
    expected = opening.sum(), np.sqrt(opening @ (1 - opening))
    assert_allclose(moments(DirichletProcess(2).prior_clusters(n)), expected, rtol=1e-6)


@pytest.mark.parametrize(("clusters", "n", "sd"), [(5, 82, 3), (1.5, 20, 1), (30, 1000, 20)])
def test_expecting_meets_its_targets(clusters, n, sd):
    for prior in (
        DirichletProcess.expecting(clusters, n),
        PitmanYor.expecting(clusters, n, discount=0.3),
    ):
        assert moments(prior.prior_clusters(n))[0] == pytest.approx(clusters)
    for process in DirichletProcess, PitmanYor:
        prior = process.expecting(clusters, n, sd=sd)
        assert_allclose(moments(prior.prior_clusters(n)), [clusters, sd], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dirichlet(0), ValueError, "k must be a whole number"),
        (lambda: Dirichlet(2.5), ValueError, "k must be a whole number"),
        (lambda: Dirichlet(3, [1, 1]), ValueError, "2 values for 3 components"),
        (lambda: Dirichlet(2, [1, 0]), ValueError, "must be positive"),
        (lambda: Dirichlet(2, "1"), TypeError, "must be a number"),
        (lambda: Dirichlet(2).stick_shapes(3), ValueError, "has 2 components"),
        (lambda: Dirichlet(2).prior_clusters(0), ValueError, "n must be"),
        (lambda: StickBreaking(1, 2), ValueError, "only one of them"),
        (lambda: StickBreaking([1], [2, 3]), ValueError, "one length"),
        (lambda: DirichletProcess(priors.Normal(1, 1)), ValueError, "positive numbers"),
        (lambda: DirichletProcess(truncation=0), ValueError, "truncation"),
        (lambda: PitmanYor(1), ValueError, "discount"),
        (lambda: PitmanYor(0.25, -0.25), ValueError, "above minus the discount"),
        (lambda: RandomK(3), TypeError, "use Dirichlet"),
        (lambda: RandomK(range(5)), ValueError, "from 1"),
        (lambda: RandomK(stats.poisson(3)), ValueError, "loc=1"),
        (lambda: DirichletProcess.expecting(90, 82), ValueError, "below n"),
        (lambda: DirichletProcess.expecting(5, 82, sd=1), ValueError, "between 1.8"),
        (lambda: PitmanYor.expecting(5, 82), TypeError, "exactly one"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
