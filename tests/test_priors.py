import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from pymix_stan import priors as p

HIERARCHICAL = p.HierarchicalPrecision(2, p.Gamma(0.2, 0.5))

# Each prior, with a way to draw from it that follows its definition.
DEFINITIONS = {
    p.Normal(1, 2): lambda r, n: r.normal(1, 2, n),
    p.HalfNormal(2): lambda r, n: abs(r.normal(0, 2, n)),
    p.Cauchy(1, 2): lambda r, n: 1 + 2 * r.standard_cauchy(n),
    p.HalfCauchy(2): lambda r, n: abs(2 * r.standard_cauchy(n)),
    p.LogNormal(1, 0.5): lambda r, n: np.exp(r.normal(1, 0.5, n)),
    p.Gamma(3, 2): lambda r, n: r.gamma(3, size=n) / 2,
    p.InverseGamma(3, 2): lambda r, n: 2 / r.gamma(3, size=n),
    p.Beta(2, 5): lambda r, n: r.beta(2, 5, n),
    p.BetaPrime(2, 5): lambda r, n: r.gamma(2, size=n) / r.gamma(5, size=n),
    p.Uniform(2, 5): lambda r, n: r.uniform(2, 5, n),
    p.Precision(p.Gamma(3, 2)): lambda r, n: (r.gamma(3, size=n) / 2) ** -0.5,
    p.Variance(p.InverseGamma(3, 2)): lambda r, n: (2 / r.gamma(3, size=n)) ** 0.5,
    HIERARCHICAL: lambda r, n: (r.gamma(2, size=n) / r.gamma(0.2, 2, n)) ** -0.5,
    p.Truncated(p.Normal(0, 1), -1, 2): lambda r, n: stats.truncnorm(-1, 2).rvs(n, r),
    p.Truncated(p.Normal(0, 1), 20, 21): lambda r, n: stats.truncnorm(20, 21).rvs(n, r),
    p.Truncated(p.Gamma(1, 2), low=3): lambda r, n: 3 + r.exponential(0.5, n),
    p.Truncated(p.BetaPrime(1, 9), low=99): lambda r, n: 100 * (1 + r.pareto(9, n)) - 1,
    p.Truncated(HIERARCHICAL, low=0.3): lambda r, n: floored_sigma(r, r.gamma(0.2, 2, n), 0.3),
}
COUNTS = [p.DiscreteUniform(2, 5), p.Poisson(3), p.Geometric(0.3, 9), p.Categorical([0.25, 0.75])]


def floored_sigma(rng, b, floor):
    precision = stats.gamma(2, scale=1 / b)
    return precision.ppf(rng.random(len(b)) * precision.cdf(floor**-2)) ** -0.5


def test_every_public_prior_is_tested():
    tested = {type(prior).__name__ for prior in [*DEFINITIONS, *COUNTS]}
    tested |= {"FittedValues", "HierarchicalWishart", "InverseWishart"}  # in tests/tables
    assert tested == set(p.__all__) - {"Prior", "CountPrior", "richardson_green"}


@pytest.mark.parametrize("prior", DEFINITIONS, ids=repr)
class TestEveryPrior:
    def test_cdf_and_draws_follow_the_definition(self, prior):
        rng = np.random.default_rng(1)
        truth = DEFINITIONS[prior](rng, 1000)
        assert stats.kstest(truth, prior.cdf).pvalue > 1e-4
        assert stats.ks_2samp(truth, prior.sample(rng, 1000)).pvalue > 1e-4

    def test_density_cdf_and_quantile_agree(self, prior):
        x = prior.quantile([0.1, 0.8])
        assert_allclose(prior.cdf(x), [0.1, 0.8])
        area, _ = integrate.fixed_quad(lambda x: np.exp(prior.log_density(x)), *x, n=200)
        assert area == pytest.approx(0.7, rel=1e-6)

    @pytest.mark.filterwarnings("error")
    def test_support(self, prior):
        low, high = prior.support
        assert_allclose(prior.quantile([0, 1]), [low, high])
        assert_allclose(prior.cdf([low - 1, high + 1]), [0, 1])
        assert prior.log_density(low - 1) == -np.inf
        assert not np.isnan(prior.log_density(low))

    def test_shapes_are_kept(self, prior):
        x = prior.sample(np.random.default_rng(1), (2, 3))
        assert prior.log_density(x).shape == prior.quantile(prior.cdf(x)).shape == (2, 3)


@pytest.mark.parametrize("prior", [*DEFINITIONS, *COUNTS], ids=repr)
def test_priors_are_values(prior):
    fields = {field.name: getattr(prior, field.name) for field in dataclasses.fields(prior)}
    copies = type(prior)(**fields), pickle.loads(pickle.dumps(prior)), eval(repr(prior), vars(p))
    assert set(copies) == {prior}
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(prior, next(iter(fields)), 1)


@pytest.mark.parametrize(
    ("prior", "text"),
    [
        (p.Gamma(np.float32(2), 1 / 3), "Gamma(shape=2, rate=0.3333)"),
        (p.Normal(1000001500.01, 500.01), "Normal(mu=1000001500, sigma=500)"),
        (p.Uniform(1e9 + 1, 1e9 + 2), "Uniform(low=1000000001, high=1000000002)"),
        (p.HalfNormal(1.23456e-9), "HalfNormal(sigma=1.235e-09)"),
    ],
)
def test_repr_is_short_but_hides_no_difference(prior, text):
    assert repr(prior) == text


@pytest.mark.parametrize("prior", [HIERARCHICAL, p.Truncated(HIERARCHICAL, low=0.3)], ids=repr)
def test_an_array_of_b_broadcasts(prior):
    each = [prior.given(b).log_density(0.7) for b in (0.1, 2.0)]
    assert_allclose(prior.given(np.array([0.1, 2.0])).log_density(0.7), each)


def test_a_floor_far_above_b_leaves_a_pareto_tail():
    floored = p.Truncated(HIERARCHICAL, low=0.3).given(np.array([0.0, 1e-250, 1e-20]))
    assert_allclose(floored.cdf(0.6), 1 - 2.0**-4)


def test_truncating_twice_intersects():
    twice = p.Truncated(p.Truncated(p.Normal(0, 1), 0, 3), -1, 2)
    assert twice == p.Truncated(p.Normal(0, 1), 0, 2)


def test_richardson_green_uses_the_range():
    assert p.richardson_green([10, 11, 30]) == {
        "mu": p.Normal(20, 20),
        "sigma": p.HierarchicalPrecision(2, p.Gamma(0.2, 10 / 400)),
    }


def test_count_priors_start_at_one_and_stop_at_a_negligible_tail():
    poisson, geometric = p.Poisson(3).probabilities(), p.Geometric(0.5).probabilities()
    assert_allclose(poisson[:3], np.exp(-3) * np.array([1, 3, 4.5]), rtol=1e-6)
    assert stats.poisson.sf(len(poisson) - 1, 3) < 1e-6 < stats.poisson.sf(len(poisson) - 2, 3)
    assert_allclose(geometric, 0.5 ** np.arange(1, 21), rtol=1e-6)
    assert_allclose(p.Categorical([0, 1, 0]).probabilities(), [0, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: p.Normal(0, 0), ValueError, "Normal's sigma must be positive"),
        (lambda: p.Normal(np.nan, 1), ValueError, "mu must be a finite"),
        (lambda: p.Gamma("2", 1), TypeError, "shape must be a number"),
        (lambda: p.Beta(True, 1), TypeError, "a must be a number"),
        (lambda: p.Uniform(1, 1), ValueError, "below its high"),
        (lambda: p.Precision(p.HalfNormal(1)), TypeError, "Gamma, not HalfNormal"),
        (lambda: p.Variance(p.Gamma(1, 1)), TypeError, "InverseGamma, not Gamma"),
        (lambda: p.HierarchicalPrecision(), TypeError, "richardson_green"),
        (lambda: p.Truncated(HIERARCHICAL, high=1), ValueError, "only be truncated below"),
        (lambda: p.Truncated(p.Beta(1, 1), low=2), ValueError, "no probability"),
        (lambda: p.Truncated(3, low=2), TypeError, "takes a prior"),
        (lambda: p.richardson_green([1, 1]), ValueError, "different"),
        (lambda: p.DiscreteUniform(0, 3), ValueError, "at least 1"),
        (lambda: p.Geometric(1), ValueError, "below 1"),
        (lambda: p.Geometric(1e-9).probabilities(), ValueError, "upper limit"),
        (lambda: p.Categorical([1, 2]), ValueError, "sum to 1"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
