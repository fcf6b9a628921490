"""Searches among bits, sparse vectors and sets, against brute force in float64."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import knnstore
from knnstore.index import schedule
from knnstore.index.ragged import segments

SPARSE_METRICS = ["cosine", "dot", "euclidean", "sqeuclidean", "manhattan"]
METRICS = ["hamming", "jaccard", *SPARSE_METRICS]


def points(metric, count, rng, dim=200, signed=True):
    """Dense rows. Columns range from common to rare, and small whole values make many ties."""
    if metric == "hamming":
        return rng.random((count, dim)) < rng.choice([0.02, 0.5, 0.9], (count, 1))
    present = rng.random((count, dim)) < 0.6 / np.arange(1, dim + 1)
    return (
        present
        if metric == "jaccard"
        else present * rng.choice([1.0, 2, 3, 9, -1, -4][: 6 if signed else 4], present.shape)
    )


def given(metric, rows):
    return rows if metric == "hamming" else sparse.csr_array(rows)


def true_distances(metric, queries, rows):
    if metric == "hamming":
        return cdist(queries, rows, "cityblock")
    if metric == "dot":
        return -(queries @ rows.T)
    distances = cdist(queries, rows, {"manhattan": "cityblock"}.get(metric, metric))
    return np.nan_to_num(distances, nan=1.0) if metric == "cosine" else distances


def check(store, metric, queries, rows, ids, k, **options):
    """`ids` are the eligible ones in order of insertion, and index `rows`."""
    truth, found = true_distances(metric, queries, rows[ids]), store.search(given(metric, queries), k, **options)
    order = np.argsort(truth, axis=1, kind="stable")[:, :k]
    scale = 1e-12 if metric == "cosine" else 0
    np.testing.assert_allclose(found.distances, np.take_along_axis(truth, order, 1), rtol=1e-9, atol=scale)
    np.testing.assert_allclose(
        found.distances, np.take_along_axis(true_distances(metric, queries, rows), found.ids, 1), rtol=1e-9, atol=scale
    )
    assert all(len(set(row)) == len(row) for row in found.ids.tolist()) and np.isin(found.ids, ids).all()
    return found, ids[order]


@pytest.mark.parametrize(("metric", "seed"), [*((metric, 0) for metric in METRICS), ("hamming", 1), ("cosine", 1)])
def test_any_mix_of_writes_and_filters(monkeypatch, metric, seed):
    monkeypatch.setattr(schedule, "LEARN_FROM", 600)
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 1500)
    rng, dim = np.random.default_rng(seed), [200, 61][seed]
    rows, ids, groups = points(metric, 4000, rng, dim, seed == 0), [], rng.integers(100, size=4000)
    with knnstore.temporary(metric=metric) as store:
        for step, size in enumerate([3, 530, 2000, 100, 10, 70, 400, 600]):
            new = np.arange(size) + (max(ids) + 1 if ids else 0)
            written = np.append(new, rng.permutation(ids)[:5]).astype(int) if step > 3 else new
            rows[written] = points(metric, len(written), rng, dim, seed == 0)
            store.upsert(given(metric, rows[written]), written, metadata=[{"g": g} for g in groups[written].tolist()])
            ids += new.tolist()
            if step > 2:
                gone = set(rng.permutation(ids[:-1])[:40].tolist())
                store.delete(list(gone))
                ids = [id for id in ids if id not in gone]
                store.update(ids[:30], metadata=[{"g": g} for g in groups[ids[:30]].tolist()])  # moves them to new rows
            live, queries = store.ids(), points(metric, 8, rng, dim)
            queries[0], queries[1], queries[2] = 0, np.arange(dim) == dim - 1, rows[ids[0]]
            for k, limit in (1, 100), (10, 100), (300, 100), (10, 50), (7, 1):
                eligible = live[groups[live] < limit]
                if len(eligible):
                    where = None if limit == 100 else {"g": {"$lt": limit}}
                    found, expected = check(store, metric, queries, rows, eligible, k, where=where)
                    exact = slice(0, 1) if metric == "cosine" else slice(None)  # rounding decides its other ties
                    np.testing.assert_array_equal(found.ids[exact], expected[exact])
            truth = true_distances(metric, queries, rows[live])
            radius = np.quantile(truth, 0.05, method="lower") + 1e-9
            for near, own in zip(store.within(given(metric, queries), radius), truth, strict=True):
                assert sorted(near.ids.tolist()) == sorted(live[own <= radius].tolist())
        assert store.verify().ok and store.info()["index"]["state"] == "ready"


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize("powers", [(0, 0), (-4, 4), (-30, 0), (-25, -25), (20, 20), (-40, 40)])
def test_values_of_any_size(metric, powers):
    rng = np.random.default_rng(0)
    rows = points(metric, 1220, rng) * rng.random((1220, 200)) * 10 ** rng.uniform(*powers, (1220, 1))
    with knnstore.temporary(metric=metric, dtype="float64") as store:
        store.add(given(metric, rows[:1200]))
        check(store, metric, rows[1190:], rows, np.arange(1200), 5)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "jaccard"])
def test_the_last_columns_and_a_very_long_query(metric):
    rng, size = np.random.default_rng(0), 20_000
    rows = (rng.random((12, size)) < rng.random((12, 1))) * 1.0
    rows[0] = 1
    narrow = sparse.csr_array(rows)
    wide = sparse.csr_array((narrow.data, narrow.indices + np.int64(2**31 - size), narrow.indptr), (12, 2**31))
    with knnstore.temporary(metric=metric) as store:
        store.add(wide)
        np.testing.assert_allclose(
            store.search(wide, 4).distances, np.sort(cdist(rows, rows, metric))[:, :4], atol=1e-12
        )


@pytest.mark.parametrize("dim", [1, 64, 65, 1000, 5000])
def test_bits_of_any_width_with_thousands_of_ties(dim):
    rng = np.random.default_rng(dim)
    rows = points("hamming", 300, rng, dim)[np.append(np.zeros(4500, int), np.arange(300))]
    queries = np.vstack([rows[-3:], rows[:1], np.zeros((1, dim), bool), np.ones((1, dim), bool)])
    with knnstore.temporary(metric="hamming") as store:
        store.add(rows)
        found, expected = check(store, "hamming", queries, rows, np.arange(len(rows)), 20)
        np.testing.assert_array_equal(found.ids, expected)
        for lone in *[queries[0]] * 2, *[np.packbits(queries[0])] * (dim > 1):  # a repeated search takes a shorter way
            assert store.search(lone, 20).ids.tolist() == expected[0].tolist()


def clustered_bits(count, rng):
    centres = np.random.default_rng(0).normal(size=(40, 12))
    classes = rng.integers(40, size=count)
    planes = np.random.default_rng(1).normal(size=(12, 256))
    return (centres[classes] + rng.normal(size=(count, 12)) / 2) @ planes > 0, classes


def test_clustered_bits_meet_the_target_for_any_query():
    rng = np.random.default_rng(0)
    (rows, classes), (usual, usual_classes) = clustered_bits(24_000, rng), clustered_bits(1000, rng)
    kinds = [
        usual,
        usual ^ (rng.random(usual.shape) < 0.3),
        ~usual ^ (rng.random(usual.shape) < 0.1),
        usual & (np.arange(256) < 80),
        usual[usual_classes < 3],
    ]

    def recalls(store, recall):
        pairs = ((store.search(some, recall=recall), store.search(some, recall=1)) for some in kinds)
        return [(found.ids[:, :, None] == true.ids[:, None]).any(2).mean() for found, true in pairs]

    with knnstore.temporary(metric="hamming") as store:
        for part in np.split(rows, [20_000, 23_000]):  # a build, a merge, and rows outside the blocks
            store.add(part)
        assert store.info()["index"]["calibrated"] and store.verify().ok
        found, expected = check(store, "hamming", usual[:20], rows, np.arange(len(rows)), 10, recall=1)
        np.testing.assert_array_equal(found.ids, expected)
        assert 0.9 <= min(recalls(store, 0.9)) < 1 and min(recalls(store, 0.99)) >= 0.99
        lone = [store.search(query, recall=0.5).ids for query in np.packbits(kinds[1][:200], axis=1)]
        np.testing.assert_array_equal(lone, store.search(kinds[1][:200], recall=0.5).ids)
        store.delete(np.flatnonzero(classes < 3))
        assert min(recalls(store, 0.9)) >= 0.9 and min(recalls(store, 0.99)) >= 0.99


def test_queries_that_no_trial_is_like_are_searched_exactly():
    rng = np.random.default_rng(0)
    rows = clustered_bits(17_000, rng)[0]

    def is_exact(queries):
        return np.array_equal(*(store.search(queries, recall=recall).ids for recall in (0.1, 1)))

    with knnstore.temporary(metric="hamming") as store:
        store.add(rows)
        assert not is_exact(rng.random((200, 256)) < 0.5)
        assert is_exact(rng.random((200, 256)) < 0.05) and is_exact(rng.random((200, 256)) < 0.95)
        region = store.search(rows[0], 1500).ids
        store.delete(region)
        assert is_exact(rows[region[:100]])


def test_bits_are_calibrated_on_the_users_queries(tmp_path):
    rng = np.random.default_rng(0)
    rows = clustered_bits(17_000, rng)[0]
    queries = rng.random((2000, 256)) < 0.5

    def recall(store, queries):
        found, true = (store.search(queries, 1, recall=recall).distances for recall in (0.5, 1))
        return found[:, 0] == true[:, 0]

    with knnstore.temporary(metric="hamming") as store:
        store.add(rows)
        hard = queries[~recall(store, queries)]
        store.calibrate(hard)
        assert len(hard) > 20 and recall(store, hard).mean() >= 0.5
        store.compact()
        assert recall(store, hard).mean() >= 0.5
        store.delete(np.arange(10, len(rows)))
        store.convert(tmp_path / "dense", metric="cosine")  # which has no use for those queries


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "euclidean"])
@pytest.mark.parametrize("damage", ["file", "noise"])
def test_a_damaged_index_is_found_and_mended(tmp_path, metric, damage):
    rng = np.random.default_rng(0)
    rows, ids = points(metric, 5000, rng), np.arange(5000)
    with knnstore.open(tmp_path / "s", "x", metric=metric) as store:
        store.add(given(metric, rows))
        with store._folder.read() as view:
            blocks = [block for table in ("tiles", "keys") for _, block in view.index_items(table)]
        del view  # it keeps the file mapped, and Windows would refuse the write
    (file,) = Path(tmp_path, "s").glob("gen-*/index-*/data.mdb")
    content = b"" if damage == "file" else file.read_bytes()
    for block in blocks:
        content = content.replace(block, block[: len(block) // 4] + rng.bytes(len(block) - len(block) // 4))
    file.write_bytes(content)
    with knnstore.open(tmp_path / "s", "r+") as store:
        assert not store.verify().ok
        if damage == "file":
            with pytest.warns(knnstore.IndexWarning, match="rebuild"):
                check(store, metric, rows[:5], rows, ids, 10)
        else:
            with warnings.catch_warnings(), suppress(knnstore.DamagedError):
                warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about noise
                found = store.search(given(metric, rows[:5]), 3)
                true = np.take_along_axis(true_distances(metric, rows[:5], rows), found.ids, 1)
                np.testing.assert_allclose(found.distances, true)
        store.rebuild()
        assert store.verify().ok
        check(store, metric, rows[:5], rows, ids, 10)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "cosine"])
def test_words_and_vectors_are_indexed_side_by_side(metric):
    rows = points(metric, 4400, np.random.default_rng(0))
    with knnstore.temporary(metric=metric, text="body") as store:
        for ids in np.split(np.arange(4400), [4200, 4390]):
            store.add(given(metric, rows[ids]), metadata=[{"body": f"n{id}"} for id in ids])
        assert store.search(text="n3 n4300 n4399").ids.tolist() == [3, 4300, 4399] and store.verify().ok
        check(store, metric, rows[-5:], rows, np.arange(4400), 10)
