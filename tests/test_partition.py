"""Partition summaries against their definitions, and against enumeration of all partitions."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pymix_stan import partition

losses = pytest.mark.parametrize("loss", ["vi", "binder"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def all_partitions(rows):
    found = [[0]]
    for _ in range(rows - 1):
        found = [[*labels, new] for labels in found for new in range(max(labels) + 2)]
    return np.array(found)


def together(labels):
    labels = np.asarray(labels)
    return labels[..., :, None] == labels[..., None, :]


def defined_losses(candidates, allocations, loss, counts=None):
    """The loss of each candidate against each draw, from the pairs of rows."""
    a, b = together(candidates)[:, None], together(allocations)[None]
    shares = np.ones(a.shape[-1]) if counts is None else counts
    shares = shares / shares.sum()
    if loss == "binder":
        return (a != b) @ shares @ shares
    return np.log2((a @ shares) * (b @ shares) / ((a & b) @ shares) ** 2) @ shares


def noisy_draws(rng, truth, draws, noise):
    """Draws in which some rows stray, under labels that change from draw to draw."""
    k = truth.max() + 3
    strays = rng.random((draws, len(truth))) < noise
    labels = np.where(strays, rng.integers(k, size=strays.shape), truth)
    return np.take_along_axis(np.argsort(rng.random((draws, k))), labels, axis=1)


def overlapping_draws(rng, rows=40, draws=60):
    y, centres = rng.uniform(0, 10, rows), rng.normal([1, 3, 5, 7, 9], 0.6, (draws, 1, 5))
    return (rng.gumbel(size=(draws, rows, 5)) - (y[:, None] - centres) ** 2).argmax(axis=2)


def test_counts_and_similarity_accept_arbitrary_labels(rng):
    allocations = rng.choice([-7, 0, 3, 2**62, 2**62 + 1], (900, 9))
    assert partition.n_clusters(allocations).tolist() == [len(set(z)) for z in allocations]
    assert_array_equal(partition.similarity(allocations), together(allocations).mean(axis=0))


@losses
@pytest.mark.parametrize("weighted", [False, True])
def test_losses_match_their_definitions(rng, loss, weighted):
    counts = rng.uniform(0.1, 5, 20) if weighted else None
    labels, allocations = 5 * rng.integers(4, size=20), rng.integers(-3, 3, (15, 20))
    truth = defined_losses([labels], allocations, loss, counts)[0]
    assert_allclose([partition.distance(labels, z, loss, counts) for z in allocations], truth)
    assert_allclose(partition.expected_loss(labels, allocations, loss, counts), truth.mean())
    assert partition.distance(labels, 9 - labels, loss, counts) == 0


def test_variation_of_information_is_in_bits():
    assert partition.distance(np.arange(8), np.zeros(8)) == pytest.approx(3)


@losses
@pytest.mark.parametrize("weighted", [False, True])
def test_estimate_is_the_best_of_all_partitions(rng, loss, weighted):
    candidates = all_partitions(7)
    assert len(candidates) == 877
    misses = 0
    for _ in range(30):
        counts = rng.lognormal(0, 1, 7) if weighted else None
        allocations = noisy_draws(rng, rng.integers(3, size=7), 12, rng.uniform(0.2, 0.8))
        found = partition.estimate(allocations, loss, counts=counts)
        scores = defined_losses([found, *candidates], allocations, loss, counts).mean(axis=1)
        misses += scores[0] > scores.min() + 1e-10
    assert misses <= 1  # the search is local, and misses about one such problem in 400


@losses
def test_no_draw_and_no_move_of_one_row_beats_the_estimate(rng, loss):
    allocations = overlapping_draws(rng)
    found = partition.estimate(allocations, loss)
    moves = [
        np.where(np.arange(40) == i, c, found) for i in range(40) for c in range(found.max() + 2)
    ]
    scores = [defined_losses([c], allocations, loss).mean() for c in [found, *moves, *allocations]]
    assert scores[0] == pytest.approx(min(scores), abs=1e-10)


@losses
def test_estimate_recovers_clusters_that_every_draw_gets_wrong(rng, loss):
    truth = np.repeat(np.arange(24), 8)
    allocations = noisy_draws(rng, truth, 100, 0.05)
    for draw in allocations:
        for a, b in rng.choice(draw, (6, 2)):
            draw[draw == a] = b
    assert_array_equal(together(partition.estimate(allocations, loss)), together(truth))


@losses
def test_estimate_ignores_row_order_and_treats_counts_as_repeats(rng, loss):
    allocations, counts = overlapping_draws(rng), rng.integers(1, 5, 40)
    rows = rng.permutation(np.repeat(np.arange(40), counts))
    weighted = partition.estimate(allocations, loss, counts=counts)
    expanded = partition.estimate(allocations[:, rows], loss)
    assert_array_equal(together(expanded), together(weighted[rows]))
    assert (np.diff(np.bincount(expanded)) <= 0).all()


@pytest.mark.parametrize(
    ("allocations", "clusters"), [([[5]], 1), ([[2, 2, 2]] * 2, 1), ([[3, 1, 2]], 3)]
)
def test_a_certain_partition_is_returned_with_no_doubt(allocations, clusters):
    found = partition.estimate(allocations)
    assert set(found) == set(range(clusters))
    assert not partition.uncertainty(found, allocations).any()
    assert partition.credible_ball(found, allocations).radius == 0


def test_estimate_builds_nothing_of_rows_by_rows(rng):
    truth = rng.integers(3, size=10_000)
    allocations = noisy_draws(rng, truth, 20, 0.1)
    tracemalloc.start()
    found = partition.estimate(allocations)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(truth) ** 2
    assert partition.distance(found, truth) == 0


def test_uncertainty_is_the_share_of_draws_in_which_a_row_strays(rng):
    truth = np.repeat([0, 1, 2], 30)
    strays = rng.random((50, 90)) < np.tile(np.linspace(0, 0.3, 30), 3)
    allocations = (truth + strays * rng.integers(1, 5, strays.shape) + np.arange(50)[:, None]) % 5
    assert_allclose(partition.uncertainty(truth, allocations), strays.mean(axis=0))


def test_uncertainty_falls_on_the_lighter_of_two_joined_clusters():
    labels, allocations = [0, 0, 1], [[0, 0, 1], [4, 4, 4]]
    assert partition.uncertainty(labels, allocations).tolist() == [0, 0, 0.5]
    assert partition.uncertainty(labels, allocations, [1, 1, 2.5]).tolist() == [0.5, 0.5, 0]


@losses
@pytest.mark.parametrize(("prob", "needed"), [(0.07, 7), (0.5, 50), (0.955, 96), (1, 100)])
def test_credible_ball_matches_its_definition(rng, loss, prob, needed):
    centre, counts = np.repeat([0, 1, 2], 4), rng.uniform(0.5, 2, 12)
    allocations = noisy_draws(rng, centre, 100, 0.3)
    distances = defined_losses([centre], allocations, loss, counts)[0]
    ball = partition.credible_ball(centre, allocations, loss, prob, counts)
    assert ball.radius == pytest.approx(np.sort(distances)[needed - 1])
    inside = [
        (len(set(z)), d)
        for z, d in zip(allocations, distances, strict=True)
        if d < ball.radius + 1e-9
    ]
    for bound, (clusters, distance) in [
        (ball.upper, max(inside, key=lambda draw: (-draw[0], draw[1]))),
        (ball.lower, max(inside)),
    ]:
        assert len(set(bound)) == clusters
        assert partition.distance(centre, bound, loss, counts) == pytest.approx(distance)
    assert partition.distance(centre, ball.horizontal, loss, counts) == pytest.approx(ball.radius)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: partition.estimate([0, 1]), r"shape \(draws, rows\)"),
        (lambda: partition.similarity(np.empty((0, 3))), "none 0"),
        (lambda: partition.n_clusters([[0, np.nan]]), r"allocations\[0, 1\] is NaN"),
        (lambda: partition.estimate([[0.2, 0.8]]), "not probabilities"),
        (lambda: partition.estimate([[0, 1]], "rand"), "'vi' or 'binder'"),
        (lambda: partition.estimate([[0, 1]], counts=[1, 0]), "positive"),
        (lambda: partition.estimate([[0, 1]], counts=[1]), "one per row"),
        (lambda: partition.distance([0, 1], [0]), "b needs one label per row"),
        (lambda: partition.uncertainty([0], [[0, 1]]), "labels needs one label per row"),
        (lambda: partition.credible_ball([0], [[0]], prob=95), "such as 0.95"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_text_is_refused():
    with pytest.raises(TypeError, match="must hold numbers"):
        partition.estimate([["a", "b"]])
