"""Groups of near-duplicates among a store's rows, and among texts. Copies are set aside first."""

import math
from collections.abc import Iterator
from hashlib import blake2b

import numpy as np

from knnstore.index.pairs.bands import set_pairs, suits_bands
from knnstore.index.pairs.join import Join
from knnstore.index.pairs.links import Batch, linked_groups
from knnstore.index.pairs.prefixes import PrefixJoin
from knnstore.index.pairs.shingles import shingle_sets
from knnstore.kernels.minhash import SetTable
from knnstore.kernels.prefix_pairs import Compared
from knnstore.values.progress import tracked
from knnstore.values.ragged import Ragged, bounds_of, spans

_SAMPLE = 512
_LEAST_RANK = 4  # within the sample, of a neighbour that stands for unrelated points
_MOST_VERSIONS = 32  # that the usual point may have in the store, and still not be that neighbour
_CHANCE = 0.001  # that a point has an unrelated one within the usual radius
_MOST_SHARE = 0.25  # of the length to that neighbour


def point_groups(join: Join, radius: float | None, recall: float) -> tuple[list[np.ndarray], float]:
    """Rows, in order of insertion; and the radius, which by default suits the data."""
    records, forest, originals = join.records, np.arange(join.records.rows), _originals(join)
    forest[join.rows] = originals
    is_original = originals == join.rows
    distinct = join if is_original.all() else join.among(join.rows[is_original])
    radius = _usual_radius(distinct) if radius is None else radius
    in_order = records.in_insertion_order(join.rows)
    return linked_groups(distinct.batches(radius, recall, forest), forest, in_order), radius


def _originals(join: Join) -> np.ndarray:
    """For each row, the first with the same vector."""
    records, rows, kind = join.records, join.rows, join.records.settings.kind
    digests = [
        b"".join([blake2b(row, digest_size=16).digest() for row in kind.row_bytes(records.vectors_in_order[some])])
        for some in tracked("Finding copies", records.chunks(rows), len(rows))
    ]
    _, firsts, numbers = np.unique(np.frombuffer(b"".join(digests), "V16"), return_index=True, return_inverse=True)
    if kind.name == "sparse" and records.settings.metric == "cosine":  # an empty row is far even from another
        return np.where(records.vectors.sizes[rows] > 0, rows[firsts][numbers], rows)
    return rows[firsts][numbers]


def _usual_radius(join: Join) -> float:
    """Far less than the distances between unrelated points, and so small that chance seldom brings two within it.

    The count of points within a distance is taken to go on falling by the power that a sample shows.
    """
    if len(join.rows) < 2:
        return 0.0
    sample = join.sample(_SAMPLE)
    size, count = len(sample.rows), len(join.rows)
    later = max(min(_MOST_VERSIONS * size // count, size // 4), _LEAST_RANK)
    usual = np.median(sample.planner.nearest(sample.queries(sample.rows), 4 * later, 1.0, 1.0)[1], axis=0)
    share = _MOST_SHARE ** (2 if join.records.settings.metric in ("cosine", "sqeuclidean") else 1)
    has_versions = later > _LEAST_RANK and usual[_LEAST_RANK] < share * usual[later]
    rank = later if has_versions else _LEAST_RANK
    near, far = usual.take([rank, 4 * rank], mode="clip").tolist()
    if near and size >= 4 * rank:
        share = min(share, (_CHANCE * size / (rank * count)) ** math.log(far / near, 4))
    return float(f"{near * share:.2g}")


def text_groups(texts: list[str], radius: float, recall: float, threads: int | None) -> list[np.ndarray]:
    """Positions, ascending. A text without shingles is in no group."""
    seen: dict[str, int] = {}
    forest = np.fromiter(map(seen.setdefault, texts, range(len(texts))), np.int64, len(texts))
    sets, firsts = shingle_sets(list(seen)), np.fromiter(seen.values(), np.int64, len(seen))
    is_filled = sets.sizes > 0
    sets, firsts = sets.replaced(starts=sets.starts[is_filled], sizes=sets.sizes[is_filled]), firsts[is_filled]
    batches = _set_links(sets, radius, recall, threads) if len(firsts) else ()
    linked = (Batch(firsts[left], firsts[right], distances) for left, right, distances in batches)
    return linked_groups(linked, forest, np.flatnonzero(np.isin(forest, firsts)))


def _set_links(sets: SetTable, radius: float, recall: float, threads: int | None) -> Iterator[Batch]:
    rows, forest = np.arange(len(sets.sizes)), np.arange(len(sets.sizes))
    if suits_bands(len(rows), radius, recall):
        return set_pairs(sets, radius, recall, threads, forest)

    def read(some: np.ndarray) -> Ragged:
        return Ragged(bounds_of(sets.sizes[some]), sets.keys[spans(sets.starts[some], sets.sizes[some])])

    return PrefixJoin(Compared(is_sets=True, sets=sets), read, rows, sets.sizes, "jaccard", radius).batches(forest)
