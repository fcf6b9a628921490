"""Points that tie at the k-th distance share its weight, so the order of the rows never decides."""

import tracemalloc
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import knnstore


def exact_shares(distances, k):
    last = np.sort(distances)[k - 1]
    nearer, tied = int((distances < last).sum()), int((distances == last).sum())
    return [Fraction(1) if d < last else Fraction(k - nearer, tied) * int(d == last) for d in distances]


def slow_vote(labels, distances, k):
    totals = Counter()
    for label, share in zip(labels, exact_shares(distances, k), strict=True):
        totals[label] += share
    return min(totals, key=lambda label: (-totals[label], distances[labels == label].min(), label))


def slow_average(targets, distances, k, how):
    shares = exact_shares(distances, k)
    copies = [int(share * max(each.denominator for each in shares)) for share in shares]
    return getattr(np, how)(np.repeat(targets, copies, axis=0), axis=0)


@pytest.fixture(params=[(60, 5), (170, 2)], ids=["few tie", "many tie"])
def grid(request):
    count, side = request.param
    rng = np.random.default_rng(0)
    points = rng.integers(side, size=(count, 2)).astype(float)
    points[0] = -1  # alone, so that its nearest tie at some distance
    return rng, points, np.abs(points[:, None] - points).sum(axis=2)


def others(values, own):
    return np.delete(values, own, axis=0)


def test_votes_equal_exact_fractions(grid):
    rng, points, distances = grid
    labels = rng.choice(["z", "a", "m"], len(points))
    with knnstore.temporary(metric="manhattan") as store:
        store.add(points, targets=labels)
        for k in (1, 2):
            assert store.classify(points[:30], k).tolist() == [slow_vote(labels, row, k) for row in distances[:30]]
        hits = {
            k: np.mean(
                [slow_vote(others(labels, i), others(row, i), k) == labels[i] for i, row in enumerate(distances)]
            )
            for k in (1, 2)
        }
        assert store.choose_k([1, 2]).scores == pytest.approx(hits)


@pytest.mark.parametrize(("how", "width"), [("mean", ()), ("median", ()), ("mean", (2,)), ("median", (2,))])
def test_averages_equal_those_of_whole_copies(grid, how, width):
    rng, points, distances = grid
    targets = rng.integers(40, size=(len(points), *width)) / 4
    with knnstore.temporary(metric="manhattan") as store:
        store.add(points, targets=targets)
        expected = [slow_average(targets, row, 2, how) for row in distances[:30]]
        np.testing.assert_allclose(store.regress(points[:30], 2, average=how), expected)
        left_out = [slow_average(others(targets, i), others(row, i), 2, how) for i, row in enumerate(distances)]
        rmse = np.sqrt(np.mean((left_out - targets) ** 2))
        assert store.choose_k([2], "regress", average=how).scores[2] == pytest.approx(rmse)


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_the_order_of_the_rows_decides_nothing_tuned_or_not(grid, task):
    rng, points, _ = grid
    targets = points.sum(axis=1) + rng.normal(size=len(points))
    targets, results = np.where(targets > 2, "yes", "no") if task == "classify" else targets, []
    for order in np.argsort(targets), np.argsort(targets)[::-1]:
        with knnstore.temporary(standardize=True) as store:
            store.add(points[order], targets=targets[order])
            answer = store.regress if task == "regress" else lambda *a, **k: store.class_probabilities(*a, **k)[1]
            by_rank = answer(points + 0.5, 3, weights=lambda distances: distances * 0 + [3, 2, 1])
            scores = list(store.choose_k([1, 4], task, sample=40).scores.values())
            store.tune(task)
            results.append([by_rank, scores, answer(points + 0.5), answer(points)])
    for first, second in zip(*results, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-6, atol=1e-9)


def test_memory_does_not_grow_with_the_queries_that_tie():
    count = 20_000
    with knnstore.temporary() as store:
        store.add(np.zeros((count, 1)), targets=np.arange(count))
        store.regress([[1.0]] * 20)
        tracemalloc.start()
        means = store.regress(np.r_[np.arange(60.0), np.zeros(340)][:, None])
        choice = store.choose_k([1, 5], "regress", sample=400)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    np.testing.assert_allclose(means, (count - 1) / 2)
    assert choice.scores[1] == pytest.approx(np.arange(count).std(), rel=0.1)
    assert peak < 64e6  # all the ties of all the queries would take 128 MB, before any work on them
