"""The stored vectors as kernels see them, and exact search by measuring every eligible row."""

from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from knnstore.index import costs
from knnstore.index.engine import Engine
from knnstore.index.scratch import ScratchPool
from knnstore.kernels.distances import Rows, Target
from knnstore.kernels.flat_scan import LIST_ROOM, Scan, scan_flat
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned
from knnstore.kernels.projector import TOGETHER, Projector, Space, rounding_of
from knnstore.kernels.screen import Screen, scan_screened
from knnstore.kernels.top_k import Nearest, Request
from knnstore.storage import Records
from knnstore.values.metrics import CHEBYSHEV, HAVERSINE, MANHATTAN, Metric, metric_number, power_of
from knnstore.values.vectors import query_dtype

_BATCH, _BATCH_RESULTS = 1024, 1 << 21
_SCREENED_WORDS = 1 << 15  # in one block of rows
_NO_MARKS = np.zeros(0, bool)

_live_rows: "WeakKeyDictionary[Records, Rows]" = WeakKeyDictionary()


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def vector_fields(vectors: np.ndarray) -> dict[str, Any]:
    """What `Rows` must know to read these vectors, and queries for them."""
    dim, item_bytes, query_item_bytes = vectors.shape[1], vectors.itemsize, query_dtype(vectors.dtype).itemsize
    return {
        "vectors": vectors,
        "dim": dim,
        "item_bytes": item_bytes,
        "row_bytes": dim * item_bytes,
        "query_item_bytes": query_item_bytes,
        "query_bytes": dim * query_item_bytes,
        "byte_mask": 255 if vectors.dtype.kind == "u" else -1,
    }


def _stretch(metric: Metric, dim: int) -> float:
    power = power_of(metric)
    return float(metric == "haversine") if power is None else max(dim ** (0.5 - 1 / power), 1.0)


def kernel_rows(records: Records, mask: np.ndarray | None = None, eligible: int = 0, in_order: bool = False) -> Rows:
    """The live rows, or the `eligible` ones of `mask`. `in_order` reads ahead, for a pass over most of them."""
    if (rows := _live_rows.get(records)) is None:
        rows = _live_rows[records] = _new_rows(records)
    if mask is not None:
        rows = rows.replaced(mask=mask, mask_length=len(mask), eligible=eligible)
    return rows.replaced(vectors=records.vectors_in_order) if in_order and rows.dim else rows


def _new_rows(records: Records) -> Rows:
    settings, vectors, mask = records.settings, records.vectors, records.alive
    is_dense = settings.kind.name == "dense"  # the other kinds' kernels have their own way to their vectors
    return Rows(
        **(vector_fields(vectors) if is_dense else {}),
        count=records.rows,
        metric=metric_number(settings.metric),
        power=power_of(settings.metric) or 0.0,
        stretch=_stretch(settings.metric, vectors.shape[1] if is_dense else 1),
        scaled=settings.scale is not None,
        scale=0 if settings.scale is None else np.concatenate([settings.scale, np.zeros(LANES)]),
        serials=records.serials,
        serial_stride=records.serials.strides[0],
        mask=0 if mask is None else mask,
        mask_length=0 if mask is None else len(mask),
        eligible=records.live,
    )


def new_target(dim: int) -> Target:
    return Target(values=aligned(padded(dim), np.float64), spare=aligned(padded(dim), np.float64))


def _new_scan(dim: int) -> Scan:
    listed, distances = np.empty(LIST_ROOM, np.int64), np.empty(LIST_ROOM)
    return Scan(target=new_target(dim), nearest=Nearest(), listed=listed, distances=distances)


def _new_screen(rows: Rows, count: int) -> Screen:
    by_gaps, inputs = rows.metric in (MANHATTAN, CHEBYSHEV), rows.dim + (rows.metric == HAVERSINE)
    words, lanes = inputs if by_gaps else (inputs + 1) // 2, padded(count)
    stride, capacity = padded(words) * (1 if by_gaps else 2), padded(min(_SCREENED_WORDS // words, 1024) + 1)
    block, spare = aligned((capacity, padded(words)), np.int32), np.empty(stride)
    space = Space(stride=stride, parts=1, mean=np.zeros(stride + 1), rounding=rounding_of(inputs, 1))
    lengths, squares, gains, biases, limits = np.zeros((5, lanes))
    return Screen(
        projector=Projector(
            space=space,
            target=new_target(rows.dim),
            centred=aligned(stride, np.float64),
            parts=block,
            lengths=np.empty(capacity),
        ),
        by_gaps=by_gaps,
        words=words,
        pitch=padded(words),
        nearest=Nearest(),
        targets=Target.array(
            count, values=aligned((count, padded(inputs)), np.float64), spare=np.broadcast_to(spare, (count, stride))
        ),
        strips=aligned((lanes, words), np.int32),
        lengths=lengths,
        squares=squares,
        gains=gains,
        biases=biases,
        limits=limits,
        capacity=capacity,
        members=np.empty(capacity, np.int64),
        block=block,
        row_steps=np.zeros(capacity),
        row_squares=np.zeros(capacity),
        sums=aligned((TOGETHER, LANES), np.int32),
    )


class FlatEngine(Engine):
    def __init__(self, dim: int) -> None:
        super().__init__(_scan, ScratchPool(lambda count, k: _new_scan(dim)))

    def batch_size(self, k: int) -> int:
        return min(_BATCH, _BATCH_RESULTS // k + LANES)

    def cost(self, scratch: Scan, request: Request) -> float:
        return scratch.query_count * costs.flat_scan(request.rows.count, request.rows.dim)


flat_engine = lru_cache(maxsize=16)(FlatEngine)


def _scan(
    scan: Scan, request: Request, queries: np.ndarray, count: int, found: np.ndarray, distances: np.ndarray
) -> int:
    rows, size, scan.query_count = request.rows, request.listed_count or request.rows.eligible, count
    may_screen = count > 1 and not request.has_marks
    if may_screen and costs.batched_scan(size, rows.dim, request.k, count) < costs.flat_scan(size, rows.dim):
        return scan_screened(_new_screen(rows, count), request, queries, count, found, distances)
    return scan_flat(scan, request, request.marks if request.has_marks else _NO_MARKS, queries, count, found, distances)
