"""What the theory of locality-sensitive hashing says about codes, planes and candidates."""

import itertools

import numpy as np
import pytest
from scipy import stats

import knnstore
from tests.support.oracles import METRICS, BruteForce
from tools.bench.hard_data import blobs, split

X, Q = split(lambda rng, rows: 3 + blobs(rng, rows, dim=10), 5000, 10)


def sign_patterns(rows, w, b):
    above = np.einsum("tbd,nd->ntb", w.astype(np.float64), rows.astype(np.float64)) + b > 0
    return (above.astype(np.uint64) << np.arange(w.shape[1], dtype=np.uint64)).sum(axis=2)


@pytest.fixture(scope="module")
def store():
    """Six tables of eight bits, with points added in bulk and singly, and every tenth deleted."""
    with knnstore.temporary(tables=6, bits=8) as store:
        for part in np.split(X, [4000, 4998, 4999]):
            store.add(part, targets=part[:, 0])
        store.delete(range(0, 5000, 10))
        yield store


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("bits", [1, 13, 32])
def test_codes_are_the_sign_pattern_of_the_planes(metric, bits):
    with knnstore.temporary(metric=metric, tables=3, bits=bits) as store:
        store.add(X[:200])
        w, b = store.planes
        assert (w.shape, b.shape) == ((3, bits, 10), (3, bits))
        np.testing.assert_array_equal(store.codes(X[:500]), sign_patterns(X[:500], w, b))
        if metric == "cosine":
            assert not b.any()


def test_planes_pass_through_data_that_is_far_from_the_origin():
    with knnstore.temporary(tables=4, bits=8) as store:
        store.add(X + 4e6)
        shares = (store.codes(X + 4e6)[..., None] >> np.arange(8, dtype=np.uint64) & 1).mean(axis=0)
    assert ((shares > 0) & (shares < 1)).all()
    assert abs(shares.mean() - 0.5) < 0.15


def test_planes_are_standard_normal_and_follow_the_seed():
    def weights(seed):
        with knnstore.temporary(metric="cosine", tables=16, bits=16, seed=seed) as store:
            store.add(X[:5])
            return store.planes[0]

    np.testing.assert_array_equal(weights(1), weights(1))
    assert not np.array_equal(weights(1), weights(2))
    assert stats.kstest(weights(1).ravel(), "norm").pvalue > 0.001


def test_chosen_planes_survive_growth_reopening_and_compaction(tmp_path):
    with knnstore.open(tmp_path / "store", "x", metric="cosine", tables=2, bits=6) as store:
        store.add(X[:100])
        codes = store.codes(Q)
        store.add(X[100:])
    with knnstore.open(tmp_path / "store", "r+") as store:
        store.delete(range(50))
        store.compact()
        np.testing.assert_array_equal(store.codes(Q), codes)


def test_eight_planes_through_the_origin_cut_the_plane_into_sixteen_buckets():
    angles = np.linspace(0, 2 * np.pi, 20_000, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    with knnstore.temporary(metric="cosine", tables=1, bits=8) as store:
        store.add(circle)
        assert len(np.unique(store.codes(circle))) == len(store.buckets().codes) == 16


def test_two_vectors_agree_on_a_bit_as_often_as_their_angle_says():
    angles = np.array([0, 0.1, 0.5, 1, np.pi / 2, 2.5, np.pi])
    plane, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 2)))
    vectors = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane.T
    differing = []
    for seed in range(16):
        with knnstore.temporary(metric="cosine", tables=16, bits=16, seed=seed) as store:
            store.add(vectors)
            codes = store.codes(vectors)
        differing.append(np.bitwise_count(codes ^ codes[0]).mean(axis=1) / 16)
    # 4,096 planes: the standard error is at most 0.008.
    np.testing.assert_allclose(1 - np.mean(differing, axis=0), 1 - angles / np.pi, atol=0.03)


@pytest.mark.parametrize(("combine", "least"), [("union", 1), ("intersection", 6), (1, 1), (3, 3), (6, 6)])
def test_candidates_are_the_points_that_share_enough_codes(store, combine, least):
    ids = store.ids()
    codes = sign_patterns(X[ids], *store.planes)
    for query in [*Q, X[4999]]:
        shared = (codes == sign_patterns(query[None], *store.planes)).sum(axis=1)
        assert sorted(store.candidates(query, combine=combine)) == ids[shared >= least].tolist()


@pytest.mark.parametrize("combine", ["both", 0, 7, 1.5, True])
def test_a_bad_combine_is_refused(store, combine):
    with pytest.raises(knnstore.Error, match="combine"):
        store.candidates(Q[0], combine=combine)


def test_more_tables_narrow_the_intersection_and_widen_the_union():
    intersections, unions = [], []
    for tables in (1, 2, 4, 8):
        with knnstore.temporary(tables=tables, bits=5) as store:
            store.add(X[:1000])
            intersections.append(set(store.candidates(X[0], combine="intersection")))
            unions.append(set(store.candidates(X[0], combine="union")))
    assert all(fewer >= more for fewer, more in itertools.pairwise(intersections))
    assert all(fewer <= more for fewer, more in itertools.pairwise(unions))
    assert {0} <= intersections[-1] < intersections[0] == unions[0] < unions[-1]


def test_a_neighbourhood_can_be_ranked_and_predicted_from(store):
    neighbourhood = store.candidates(Q[0], combine=2)
    nearest = BruteForce(Q[:1], X, allowed=np.isin(range(5000), neighbourhood)).nearest(5)[0]
    np.testing.assert_array_equal(store.search(Q[0], k=5, among=neighbourhood).ids, nearest)
    assert store.regress(Q[0], k=5, among=neighbourhood) == pytest.approx(X[nearest, 0].mean())


def test_buckets_hold_the_live_points_with_their_code(store):
    ids = store.ids()
    codes = sign_patterns(X[ids], *store.planes)
    buckets = store.buckets()
    assert buckets.sizes.sum() == 6 * len(ids)
    for table, code, size in list(zip(*buckets, strict=True))[::20]:
        members = ids[codes[:, table] == code].tolist()
        assert sorted(store.bucket(code, table)) == members
        assert size == len(members)


def test_a_voronoi_store_has_one_bucket_until_it_learns_more():
    with knnstore.temporary() as store:
        store.add(X[:100])
        assert store.codes(Q).tolist() == [[0]] * len(Q)
        assert sorted(store.candidates(Q[0])) == list(range(100))
        store.add(X[100:])
        assert len(np.unique(store.codes(X))) > 10
        for row in range(0, 5000, 250):
            assert row in store.candidates(X[row])
            assert len(store.candidates(X[row])) < 2500


@pytest.mark.parametrize("dim", [2, 16])
def test_voronoi_buckets_stay_small_in_tight_clusters(dim):
    points = blobs(np.random.default_rng(0), 12_000, dim=dim, clusters=6, spread=0.005)
    with knnstore.temporary() as store:
        store.add(points)
        assert np.unique(store.codes(points), return_counts=True)[1].max() < 400
