"""A tuning does not outlive the points or the scale that it was learned from."""

from pathlib import Path

import numpy as np
import pytest

import knnstore

X = np.random.default_rng(0).normal(size=(80, 3))
Y = 3 * X[:, 0]


@pytest.fixture
def store():
    with knnstore.temporary() as store:
        yield store


def is_on_disk(store, trace):
    return any(trace in file.read_bytes() for file in Path(store.path).rglob("*") if file.is_file())


def test_a_compaction_erases_a_deleted_label_from_the_tuning(store):
    store.add(X, targets=["private"] * 10 + ["a", "b"] * 35)
    store.tune()
    store.delete(range(10))
    assert is_on_disk(store, b"private")
    store.compact()
    assert not is_on_disk(store, b"private") and store.tuning.points == 70


def test_a_compaction_erases_a_deleted_extreme_and_keeps_the_task(store):
    store.add(X, targets=[987_654] + [0, 1] * 39 + [1])
    store.tune("regress")
    store.delete(0)
    assert "987654" in str(store.attributes)
    store.compact()
    assert "987654" not in str(store.attributes) and store.tuning.task == "regress"


@pytest.mark.parametrize("left", [0, 9])
def test_a_store_with_too_few_points_left_is_untuned(store, left):
    store.add(X, targets=Y)
    store.tune()
    store.delete(range(left, 80))
    assert store.tuning is None and store.attributes == {}


def test_a_store_whose_points_were_replaced_follows_the_new_ones(store):
    store.add(X[:60], targets=Y[:60])
    store.tune()
    store.upsert(X, range(80), targets=3 * X[:, 1])
    store.delete(range(60, 80))
    assert next(iter(store.tuning.columns)) == "1"


def test_new_metadata_leaves_the_tuning_alone(store):
    store.add(X[:40], targets=Y[:40])
    first = store.tune()
    store.add(X[40:], targets=Y[40:])
    store.update([0], metadata=[{"seen": True}])
    store.compact()
    assert store.tuning == first


def test_upkeep_does_not_tune_an_untuned_store(store):
    store.add(X, targets=Y)
    store.delete(0)
    store.compact()
    store.rebuild(standardize=True)
    assert store.tuning is None


def test_a_scale_that_a_rebuild_sets_is_not_overridden(store):
    store.add(X, targets=Y)
    assert store.tune().columns
    store.rebuild(standardize=False)
    assert store.tuning.columns == {}
