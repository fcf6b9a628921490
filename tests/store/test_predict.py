"""Votes, averages and weights as pure functions, against slow and obvious versions."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest

from knnstore.errors import InputError
from knnstore.predict.averages import average
from knnstore.predict.votes import class_shares, running_votes, vote
from knnstore.predict.weights import neighbor_weights


def ranks(labels):
    """As distances, none of which tie."""
    return np.broadcast_to(np.arange(1.0, labels.shape[1] + 1), labels.shape)


def tally(labels, weights):
    totals = Counter()
    for label, weight in zip(labels, weights, strict=True):
        totals[label] += weight
    return totals


@pytest.mark.parametrize("k", [1, 2, 4, 9, 40])
@pytest.mark.parametrize("weighted", [False, True])
def test_votes_and_shares_equal_a_tally(k, weighted):
    rng = np.random.default_rng(k)
    labels = rng.integers(4, size=(300, k))
    weights = rng.integers(1, 4, size=labels.shape).astype(float) if weighted else np.ones(labels.shape)
    tallies = [tally(*row) for row in zip(labels, weights, strict=True)]
    given = weights if weighted else None
    # A Counter ranks equal counts in the order it met them, which is nearest first.
    assert vote(labels, given, ranks(labels)).tolist() == [totals.most_common(1)[0][0] for totals in tallies]
    expected = [[totals[label] / totals.total() for label in range(5)] for totals in tallies]
    np.testing.assert_allclose(class_shares(labels, given, 5), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_running_votes_equal_one_vote_for_each_k(weighted):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(4, size=(2, 500, 20))
    expected = [vote(labels[:, :k], weights[:, :k] if weighted else None, ranks(labels[:, :k])) for k in range(1, 21)]
    np.testing.assert_array_equal(list(running_votes(labels, weights if weighted else None)), expected)


def test_voting_among_very_many_classes_takes_little_memory():
    labels = np.random.default_rng(0).integers(2**62, size=(5000, 5))
    distances = ranks(labels)
    tracemalloc.start()
    winners = vote(labels, None, distances)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(winners, labels[:, 0])
    assert peak < 20 * labels.nbytes


@pytest.mark.parametrize("k", [1, 2, 5, 6])
@pytest.mark.parametrize("width", [(), (3,)])
@pytest.mark.parametrize(("how", "plain"), [("mean", np.mean), ("median", np.median)])
def test_a_whole_weight_counts_as_that_many_copies(k, width, how, plain):
    rng = np.random.default_rng(k)
    targets = rng.normal(size=(200, k, *width))
    copies = rng.integers(3, size=(200, k))
    copies[np.arange(200), rng.integers(k, size=200)] += 1
    expected = [plain(np.repeat(row, counts, axis=0), axis=0) for row, counts in zip(targets, copies, strict=True)]
    np.testing.assert_allclose(average(targets, copies.astype(float), how), expected)
    np.testing.assert_allclose(average(targets, None, how), plain(targets, axis=1))


@pytest.mark.parametrize("k", range(1, 30))
def test_equal_weights_give_the_plain_median_despite_rounding(k):
    rng = np.random.default_rng(k)
    targets = rng.normal(size=(50, k))
    weights = np.repeat(rng.random((50, 1)), k, axis=1)
    np.testing.assert_allclose(average(targets, weights, "median"), np.median(targets, axis=1))


@pytest.mark.parametrize("weighting", ["distance", lambda distances: 1 / distances])
def test_exact_matches_share_all_the_weight(weighting):
    weights = neighbor_weights(np.array([[0.0, 0.0, 1e-300], [1.0, 2.0, 4.0]]), weighting)
    np.testing.assert_allclose(weights / weights.sum(axis=1, keepdims=True), [[0.5, 0.5, 0], [4 / 7, 2 / 7, 1 / 7]])


def test_huge_weights_do_not_overflow():
    weights = neighbor_weights(np.ones((1, 3)), lambda distances: distances * 1e308)
    assert average(np.array([[1.0, 2.0, 6.0]]), weights, "mean") == pytest.approx([3])


@pytest.mark.parametrize(
    ("weighting", "message"),
    [
        ("inverse", "'inverse'"),
        (np.ones(2), "a function of the distances"),
        (lambda distances: 1.0, r"shaped like the distances, \(2, 2\)"),
        (lambda distances: 3.5 - distances, "-0.5 for query 1"),
        (lambda distances: distances * np.nan, "nan for query 0"),
        (lambda distances: distances < 3, "query 1 are all zero"),
    ],
)
def test_unusable_weights_are_refused(weighting, message):
    with pytest.raises(InputError, match=message):
        neighbor_weights(np.array([[1.0, 2.0], [3.0, 4.0]]), weighting)


def test_no_queries_give_no_predictions():
    labels = np.empty((0, 3), dtype=int)
    weights = neighbor_weights(np.empty((0, 3)), "distance")
    assert vote(labels, weights, ranks(labels)).shape == average(labels, weights, "median").shape == (0,)
    assert class_shares(labels, weights, 2).shape == (0, 2)
