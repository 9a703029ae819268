"""Relabelling against enumeration of all permutations, and against known scrambles."""

from itertools import permutations as orderings
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special, stats

from pymix_stan import relabel

GROUPS = [None, ["a", "b", "a", "a"], [1, 0, 0, 1], [0, 1, 2, 3]]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def allowed(k, groups=None):
    groups = np.zeros(k) if groups is None else np.array(groups)
    return [list(p) for p in orderings(range(k)) if (groups[list(p)] == groups).all()]


def posterior(rng, mu, sigma, draws=200, rows=60):
    """Parameters, memberships and allocations of a normal mixture, with consistent labels."""
    k = len(mu)
    y = rng.normal(mu, sigma, (rows // k, k)).ravel()
    mu = rng.normal(mu, 0.1 * np.array(sigma), (draws, k))
    sigma = sigma * rng.lognormal(0, 0.07, (draws, k))
    logs = stats.norm.logpdf(y[:, None], mu[:, None], sigma[:, None])
    allocations = (logs + rng.gumbel(size=logs.shape)).argmax(axis=2)
    return np.stack([mu, sigma], axis=2), special.softmax(logs, axis=2), allocations


def relabelled(method, sample, scramble, **options):
    """The original component that ends at each label, after scrambling and relabelling."""
    parameters, memberships, allocations = sample
    scrambled = {
        "pivot": np.take_along_axis(parameters, scramble[:, :, None], axis=1),
        "stephens": np.take_along_axis(memberships, scramble[:, None], axis=2),
        "ecr": np.take_along_axis(np.argsort(scramble), allocations, axis=1),
    }
    found = getattr(relabel, method)(scrambled[method], **options)
    return np.take_along_axis(scramble, found, axis=1)


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("levels", [3, 10**6], ids=["ties", "distinct"])
def test_assign_finds_the_cheapest_allowed_permutation(rng, groups, levels):
    cost = rng.integers(-levels, levels, (200, 4, 4))
    for draw, found in zip(cost, relabel.assign(cost, groups), strict=True):
        assert found.tolist() in allowed(4, groups)
        assert draw[range(4), found].sum() == min(
            draw[range(4), p].sum() for p in allowed(4, groups)
        )


def test_order_sorts_within_groups_and_leaves_ties_alone():
    values = [[3, 9, 1, 2], [5, 5, 5, 5]]
    assert relabel.order(values).tolist() == [[2, 3, 0, 1], [0, 1, 2, 3]]
    assert relabel.order(values, groups=list("abba")).tolist() == [[3, 2, 1, 0], [0, 1, 2, 3]]
    assert relabel.order(values, groups=list("aabb")).tolist() == [[0, 1, 2, 3], [0, 1, 2, 3]]


def test_permute_moves_trailing_axes_together(rng):
    values = rng.normal(size=(2, 3, 4, 5))
    moved = relabel.permute(values, [[1, 2, 0], [0, 2, 1]])
    assert_array_equal(moved, [values[0][[1, 2, 0]], values[1][[0, 2, 1]]])


def test_pivot_minimises_the_standardised_distance(rng):
    units = np.array([1e-6, 1, 1e6])
    parameters, reference = rng.normal(size=(50, 4, 3)) * units, rng.normal(size=(4, 3)) * units
    scale = np.sqrt(np.sort(parameters, axis=1).var(axis=0).mean(axis=0))
    best = [
        min(allowed(4), key=lambda p: (((draw[p] - reference) / scale) ** 2).sum())
        for draw in parameters
    ]
    assert_array_equal(relabel.pivot(parameters, reference), best)


def test_pivot_is_not_misled_by_a_parameter_that_all_components_share(rng):
    means, sds = 10 * np.arange(5) + rng.normal(0, 0.1, (400, 5)), rng.normal(1, 0.1, (400, 5))
    switched = relabel.permute(np.dstack([means, sds]), rng.random((400, 5)).argsort(axis=1))
    restored = relabel.permute(switched, relabel.pivot(switched))
    assert restored[..., 0].std(axis=0).max() < 0.2


def test_pivot_ignores_units_constants_and_other_groups(rng):
    parameters = rng.normal(size=(100, 4, 2))
    changed = np.dstack([parameters * [1e-6, 50] + [0, 1e9], np.full((100, 4), 0.1)])
    changed[:, 3] *= 1e4
    groups = [0, 0, 0, 1]
    assert_array_equal(
        relabel.pivot(changed, groups=groups), relabel.pivot(parameters, groups=groups)
    )


@pytest.mark.parametrize("groups", GROUPS)
def test_ecr_maximises_weighted_agreement(rng, groups):
    allocations, reference = rng.integers(4, size=(40, 15)), rng.integers(4, size=15)
    counts = rng.uniform(0.1, 5, 15)
    found = relabel.ecr(allocations, reference, k=4, counts=counts, groups=groups)
    for draw, permutation in zip(allocations, found, strict=True):
        agreement = {
            tuple(p): counts @ (np.array(p)[reference] == draw) for p in allowed(4, groups)
        }
        assert agreement[tuple(permutation)] == pytest.approx(max(agreement.values()))


def test_ecr_keeps_components_that_are_never_occupied():
    assert relabel.ecr([[0, 1], [1, 0]], [0, 1], k=3).tolist() == [[0, 1, 2], [1, 0, 2]]
    assert relabel.ecr([[0, 1]], groups=[0, 0, 1]).tolist() == [[0, 1, 2]]


def test_stephens_reaches_the_least_divergence_over_all_labellings(rng):
    def divergence(memberships, counts, permutations):
        moved = np.take_along_axis(memberships[None], np.array(permutations)[:, :, None], axis=3)
        return special.rel_entr(moved, moved.mean(axis=1, keepdims=True)).sum(axis=(1, 3)) @ counts

    everything, misses = list(product([[0, 1, 2]], *[allowed(3)] * 3)), 0
    for _ in range(100):
        centre, counts = rng.normal(size=(8, 3)), rng.uniform(0.1, 5, 8)
        logs = rng.normal(centre, 0.7, (4, 8, 3))
        memberships = special.softmax([m[:, rng.permutation(3)] for m in logs], axis=2)
        found = relabel.stephens(memberships, counts=counts)
        scores = divergence(memberships, counts, [found, *everything])
        misses += scores[0] > scores.min() + 1e-10
    assert misses <= 7  # the search is local, and misses about one such problem in 60


def test_stephens_counts_equal_repeated_rows(rng):
    memberships, counts = rng.dirichlet(np.ones(3), (50, 6)), [1, 9, 0, 2, 1, 4]
    weighted = relabel.stephens(memberships, counts=counts)
    assert_array_equal(weighted, relabel.stephens(memberships.repeat(counts, axis=1)))
    assert (weighted != relabel.stephens(memberships)).any()


@pytest.mark.parametrize("method", ["pivot", "stephens", "ecr"])
class TestEveryMethod:
    @pytest.mark.parametrize(
        ("mu", "sigma"),
        [([-4, 0, 3, 9], [1, 0.5, 1, 2]), ([0, 0], [1, 5]), ([0, 1e3, 2e3], [1, 1, 1])],
        ids=["overlapping", "equal means", "memberships of zero"],
    )
    def test_undoes_a_scramble(self, rng, method, mu, sigma):
        sample = posterior(rng, mu, sigma, draws=400, rows=120)
        scramble = np.argsort(rng.random((400, len(mu))))
        assert len(np.unique(relabelled(method, sample, scramble), axis=0)) == 1

    def test_separates_chains_that_are_exact_mirrors(self, rng, method):
        sample = [np.concatenate([x, x]) for x in posterior(rng, [0, 4], [1, 1])]
        scramble = np.repeat([[0, 1], [1, 0]], 200, axis=0)
        assert len(np.unique(relabelled(method, sample, scramble), axis=0)) == 1

    def test_keeps_the_labels_of_most_draws(self, rng, method):
        scramble = np.repeat([[2, 0, 1], [0, 1, 2]], [60, 140], axis=0)
        assert (
            relabelled(method, posterior(rng, [0, 5, 10], [1, 1, 1]), scramble) == [0, 1, 2]
        ).all()

    def test_exchanges_only_within_groups(self, rng, method):
        sample, groups = posterior(rng, [0, 5, 10, 15], [1] * 4), np.array([0, 1, 0, 1])
        scramble = np.argsort(rng.random((200, 4)))
        origins = relabelled(method, sample, scramble, groups=groups)
        found = np.take_along_axis(np.argsort(scramble), origins, axis=1)
        assert (groups[found] == groups).all()
        assert (found != np.arange(4)).any()

    def test_handles_many_components_in_blocks(self, rng, method, monkeypatch):
        monkeypatch.setattr(relabel, "_BLOCK_COSTS", 7 * 30**2)
        sample = posterior(rng, 10 * np.arange(30), [1] * 30, draws=20, rows=90)
        sample[0][..., 1] = 1
        scramble = np.argsort(rng.random((20, 30)))
        assert len(np.unique(relabelled(method, sample, scramble), axis=0)) == 1

    def test_accepts_one_draw_of_one_component(self, rng, method):
        sample = posterior(rng, [0], [1], draws=1, rows=1)
        assert relabelled(method, sample, np.array([[0]])).tolist() == [[0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: relabel.order([1, 2]), r"values must have shape \(draws, K\)"),
        (lambda: relabel.order(np.empty((0, 2))), "none 0"),
        (lambda: relabel.order([[1, np.nan]]), r"values\[0, 1\] is NaN"),
        (lambda: relabel.order([[1, 2]], groups=[0]), "one label per component"),
        (lambda: relabel.assign(np.ones((1, 2, 3))), r"\(draws, K, K\)"),
        (lambda: relabel.pivot(np.ones((5, 2, 3)), np.ones((3, 2))), "one draw's shape"),
        (lambda: relabel.stephens([[[-0.1, -2.3]]]), "not their logs"),
        (lambda: relabel.stephens([[[0.5, 0.5]]], counts=[-1]), "non-negative"),
        (lambda: relabel.stephens([[[0.5, 0.5]]], counts=[1, 1]), "one per row"),
        (lambda: relabel.ecr([[0, 0.5]]), "whole numbers"),
        (lambda: relabel.ecr([[1, 2]], k=2), "count from 0"),
        (lambda: relabel.ecr([[0, 1]], [0]), "one label per row"),
        (lambda: relabel.permute([[1, 2]], [[0, 0]]), "once"),
        (lambda: relabel.permute([[1, 2, 3]], [[0, 1]]), "first two axes"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_text_is_refused():
    with pytest.raises(TypeError, match="real numbers"):
        relabel.order([["1", "2"]])
