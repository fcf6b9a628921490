"""The centres that a voronoi index learns, and the buckets that points get."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import knnstore
from knnstore.index.voronoi import centres
from knnstore.index.voronoi.centres import learn_codebook

RANK, COUNT = 128, 60


def learned(points):
    return learn_codebook(points.astype(np.float32), COUNT, np.random.default_rng(0), 1)


def test_short_centres_do_not_take_the_points_that_are_far_from_all(monkeypatch):
    random = np.random.default_rng(0)
    topics = random.normal(size=(600, RANK)) * random.uniform(0.2, 1.2, size=(600, 1))
    points = (topics[random.integers(600, size=16_000)] + random.normal(size=(16_000, RANK))) / 14
    trained, unseen = np.split(points, 2)

    def usual_bucket():
        """The size of the bucket that a point is likely to be in."""
        sizes = np.bincount(cdist(unseen, learned(trained).points).argmin(1))
        return (sizes**2).sum() / sizes.sum()

    levelled = usual_bucket()
    monkeypatch.setattr(centres, "_levelled", lambda means, spreads: means)
    assert levelled < 0.9 * usual_bucket() and levelled < 1.5 * len(unseen) / COUNT


def test_tight_clusters_keep_their_centres_whatever_their_lengths():
    random = np.random.default_rng(0)
    places = random.normal(size=(5, RANK)) * np.geomspace(1e-3, 1, 5)[:, None]
    points = places[random.integers(5, size=6000)] + 1e-5 * random.normal(size=(6000, RANK))
    assert cdist(points, learned(points).points).min(1).max() < 2e-5 * RANK**0.5


@pytest.mark.parametrize("copies", [1, 500])
def test_copies_of_one_point_get_one_finite_centre(copies):
    for point in np.zeros(RANK), np.ones(RANK):
        np.testing.assert_allclose(learned(np.tile(point, (copies, 1))).points, [point])


def test_a_second_bucket_is_near_and_lies_in_another_direction():
    random = np.random.default_rng(0)
    points = (random.normal(size=(6000, 10)) @ random.normal(size=(10, RANK)) / 36).astype(np.float32)
    codebook = learned(points)
    homes, gaps, seconds, costs = codebook.assign(points[:500], wants_seconds=True)
    offsets = points[:500, None].astype(np.float64) - codebook.points
    squares, own = np.square(offsets).sum(2), offsets[np.arange(500), homes]
    along = np.einsum("pcr,pr->pc", offsets, own) / gaps[:, None]
    expected = squares / gaps[:, None] + 2.5 * along**2
    expected[np.arange(500), homes] = np.inf
    assert (homes == squares.argmin(1)).mean() > 0.97 and (seconds != homes).all()
    np.testing.assert_allclose(costs, expected[np.arange(500), seconds], rtol=1e-3)
    assert (seconds == expected.argmin(1)).mean() > 0.97
    assert (seconds != squares.argsort(1)[:, 1]).mean() > 0.2


@pytest.mark.parametrize("damage", [np.nan, np.inf])
def test_a_damaged_row_spoils_no_centre(damage, tmp_path):
    points = np.random.default_rng(0).normal(size=(12_500, 32)).astype(np.float32)
    with knnstore.open(tmp_path / "store", "x") as store:
        store.add(points[:6000])
    vectors = np.memmap(next(tmp_path.rglob("vectors.bin")), np.float32, "r+")
    vectors[: 32 * 10 : 32] = damage
    del vectors
    with knnstore.open(tmp_path / "store", "r+") as store:
        store.add(points[6000:])
        assert store.info()["index"]["buckets"] > 80 and not store.verify().ok
        np.testing.assert_array_equal(store.search(points[10:50], 1).ids[:, 0], range(10, 50))
