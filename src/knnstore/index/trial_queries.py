"""The queries that calibration tries: the store's own rows, and several kinds unlike them that are made from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knnstore.index import codec
from knnstore.index.flat import kernel_rows
from knnstore.index.header import Header
from knnstore.index.voronoi.model import Voronoi, is_held_out
from knnstore.kernels.distances import Rows
from knnstore.storage import Records, View
from knnstore.values.metrics import LARGEST_LATITUDE, LARGEST_LONGITUDE, LARGEST_VALUE, SMALLEST_COSINE_NORM
from knnstore.values.vectors import query_dtype

_ROWS_IN_A_MEAN = 64
_LONGEST_SHRUNK = 0.25  # of a row's length
_HOLES = 16
_LARGEST_HOLE = 1 / 16  # of the buckets


class Kind(NamedTuple):
    queries: np.ndarray
    rows: Rows  # those that the queries search
    is_made_up: bool


def trial_kinds(view: View, records: Records, voronoi: Voronoi, header: Header, count: int) -> Iterator[Kind]:
    """Up to `count` queries of each kind. The store's own rows come first."""
    random, live, drifted_from = np.random.default_rng(records.settings.seed), records.live_mask(), header.drifted_from
    # Long rows are found with no effort, and would hide how much it takes once a filter or a delete removes them.
    live[header.long_rows] = False
    mask = live.copy()
    # Rows that trained a centre lie nearer to it than any query will.
    spare = random.permutation(np.flatnonzero(mask & is_held_out(records.serials)))
    own, recent = spare[:count], spare[spare >= drifted_from][: count if drifted_from else 0]
    mask[own] = mask[recent] = False
    others, vectors = _rows(records, mask), _searchable(records.vectors[own], records).astype(np.float64)

    stored = np.flatnonzero(mask)

    def means_of(size: int) -> np.ndarray:
        return np.asarray(
            sum(records.vectors[random.choice(stored, count)].astype(np.float64) for _ in range(size)) / size
        )

    scale = _scale(records)

    def noise_around(centres: np.ndarray, middle: np.ndarray) -> np.ndarray:
        """As large as the rows' spread about `middle`, and alike in every direction."""
        spread = np.sqrt(np.mean(((vectors - middle) * scale) ** 2))
        return random.normal(centres, spread / np.where(scale > 0, scale, np.inf))

    for real in own, recent:
        yield Kind(_searchable(records.vectors[real], records), others, False)
    for made in means_of(2), means_of(_ROWS_IN_A_MEAN), noise_around(vectors, vectors.mean(0)):
        yield Kind(_searchable(made, records), others, True)
    ignores_length = records.settings.metric in ("cosine", "dot")
    middle = np.zeros(len(scale)) if ignores_length else vectors.mean(0)
    noise = noise_around(np.tile(middle, (count // 2, 1)), middle)  # fewer, since each reads much of the store
    yield Kind(_searchable(noise, records), others, True)
    if not ignores_length:
        # Rows of one length are all about equally far from the origin, and means do not come near it.
        few = vectors[: count // 8]  # each can read most of the store
        shrunk = few * random.uniform(0, _LONGEST_SHRUNK, (len(few), 1))
        yield Kind(_searchable(shrunk, records), others, True)
    if records.settings.metric == "manhattan" and len(vectors):  # where it agrees least with the sketches' distance
        lows = vectors.min(0)
        shuffled = lows + random.permuted((vectors - lows) * scale, axis=1) / np.where(scale > 0, scale, np.inf)
        yield Kind(_searchable(shuffled, records), others, True)
    yield _from_holes(view, records, voronoi, live.copy(), count, random)
    if (given := view.calibration_queries()) is not None:
        yield Kind(random.permutation(given), _rows(records, live), False)


def _from_holes(
    view: View, records: Records, voronoi: Voronoi, mask: np.ndarray, count: int, random: np.random.Generator
) -> Kind:
    """Rows whose surroundings are gone, as under a filter or after a delete. Holes range from 2 buckets to many."""
    centres, inside = voronoi.codebook.points, []
    for size in np.geomspace(2, max(_LARGEST_HOLE * len(centres), 2), _HOLES).astype(int):
        nearest = np.square(centres - random.choice(centres)).sum(1).argsort()[:size]
        blocks = (view.index_get(voronoi.name, codec.bucket_key(0, bucket)) for bucket in nearest.tolist())
        rows = np.concatenate([np.zeros(0, int), *map(voronoi.block_rows, filter(None, blocks))])
        if len(rows) < mask.sum() / 2:  # copies of one point can fill a bucket with most of the store
            mask[rows] = False
            inside.append(random.permutation(rows)[: count // _HOLES])
    queries = records.vectors[random.permutation(np.concatenate([np.zeros(0, int), *inside]))]
    return Kind(_searchable(queries, records), _rows(records, mask), True)


def _searchable(queries: np.ndarray, records: Records) -> np.ndarray:
    """Those of the queries that a search takes: means can cancel, noise can overflow, and rows can be damaged."""
    if records.settings.metric == "haversine":
        queries = queries[(np.abs(queries) <= (LARGEST_LATITUDE, LARGEST_LONGITUDE)).all(1)]
    with np.errstate(over="ignore"):
        queries = queries.astype(query_dtype(records.vectors.dtype))
        scaled = np.abs(queries * _scale(records))
        is_long_enough = np.linalg.norm(scaled, axis=1) >= SMALLEST_COSINE_NORM * (records.settings.metric == "cosine")
    return queries[is_long_enough & (scaled <= LARGEST_VALUE).all(1)]


def _rows(records: Records, mask: np.ndarray) -> Rows:
    return kernel_rows(records, mask, int(mask.sum()))


def _scale(records: Records) -> np.ndarray:
    return np.ones(records.vectors.shape[1]) if records.settings.scale is None else records.settings.scale
