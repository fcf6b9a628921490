"""What the index does about an older version of itself, about threads, and about uneven data."""

import threading

import numpy as np
import pytest

import knnstore
from knnstore.index import flat, header
from tests.support.oracles import BruteForce
from tools.bench.hard_data import blobs, split

X, Q = split(blobs, 5000, 600)


def test_an_outdated_index_gives_exact_answers_and_a_warning_until_the_next_write(tmp_path, monkeypatch):
    with monkeypatch.context() as patched, knnstore.open(tmp_path / "s", "x") as store:
        patched.setattr(header, "VERSION", header.VERSION - 1)
        store.add(X[1:], np.arange(1, len(X)))
    with knnstore.open(tmp_path / "s", "r+") as store:
        assert store.info()["index"]["state"] == "outdated" and store.verify().ok
        with pytest.warns(knnstore.IndexWarning, match="version.*rebuild"):
            BruteForce(Q, X, allowed=np.arange(len(X)) > 0).check_nearest(store.search(Q, recall=0.5), 10)
        store.add(X[:1], [0])
        assert store.info()["index"]["state"] == "ready"


@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_uses_as_many_threads_as_asked(threads, monkeypatch):
    """Each piece of the batch waits until all the threads have one."""
    meeting, seen, scan = threading.Barrier(threads, timeout=30), set(), flat.FlatEngine.search

    def watched(*arguments):
        seen.add(threading.get_ident())
        meeting.wait()
        return scan(*arguments)

    monkeypatch.setattr(flat.FlatEngine, "search", watched)
    with knnstore.temporary(threads=threads) as store:
        store.add(X[:3000])
        BruteForce(Q, X[:3000]).check_nearest(store.search(Q), 10)
    assert len(seen) == threads


def test_buckets_stay_even_where_lengths_vary():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(12_000, 128)) * rng.uniform(0.5, 1.5, size=(12_000, 1))
    with knnstore.temporary() as store:
        store.add(points.astype(np.float32))
        sizes = store.buckets().sizes
    assert sizes.max() < 5 * len(points) / (len(points) // 128)


def test_a_repeated_lone_search_still_checks_each_query():
    with knnstore.temporary() as store:
        store.add(X)
        for _ in range(3):
            first = store.search(Q[0])
        second = store.search(Q[1])
        assert first.ids.tolist() == store.search(Q[:1]).ids[0].tolist() != second.ids.tolist()
        for form in Q[1].astype(np.float64), np.repeat(Q[1], 2)[::2], Q[1].tolist():
            assert store.search(form).ids.tolist() == second.ids.tolist()
        for bad, cause in (Q[1] * np.nan, "NaN"), (Q[1, 1:], "dimensions"):
            with pytest.raises(knnstore.InputError, match=cause):
                store.search(bad)
