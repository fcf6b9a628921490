"""Trees of bounding boxes, which serve every search in few dimensions. `kernels.box_tree` has the layout."""

import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.engine import Engine
from knnstore.index.family import Contents, locate
from knnstore.index.flat import new_target, padded
from knnstore.index.scratch import ScratchPool
from knnstore.index.threads import spans
from knnstore.index.tiling import tiled
from knnstore.index.voronoi.projection import uncentred
from knnstore.kernels.box_tree import TREE_SIZE, BoxSearch, Tree, halve_ranges, search_boxes
from knnstore.kernels.distances import Rows
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned
from knnstore.kernels.projector import Projector, Space
from knnstore.kernels.top_k import NO_ROW, Nearest
from knnstore.storage import View
from knnstore.values.metrics import HAVERSINE

_HEADER = struct.Struct("<Q40x")  # a tree's size. LMDB puts large values 16 bytes into a page
_BATCH_RESULTS = 1 << 17


def _packed(records: np.ndarray) -> tuple[bytes, np.ndarray]:
    """One tree, and the box around it."""
    points, rows = records[:, :-1], tiled(records[:, -1:].astype(np.int32), NO_ROW)
    levels = [tiled(np.hstack([points, -points]))]
    for _ in range(3):
        levels.insert(0, tiled(levels[0].min(2)))
    leaves = np.hstack([tiled(points).reshape(len(rows), -1).view(np.int32), rows[:, 0]])
    block = b"".join([_HEADER.pack(len(records)), *(level.tobytes() for level in levels[:-1]), leaves.tobytes()])
    return block, levels[0].min(2)[0]


@dataclass
class Boxes:
    """An encoded record is a point, scaled or as a unit vector, and then its row. A block is one tree."""

    axes: int

    name = "boxes"
    tables = 1
    record_dtype = np.dtype(np.float64)

    def __post_init__(self) -> None:
        self.record_width = self.axes + 1

    @classmethod
    def learn(cls, rows: Rows) -> Self:
        return cls(rows.dim + (rows.metric == HAVERSINE))

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)

    def encode(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        return np.column_stack([uncentred(rows, listed, 0.0), listed])

    def blocks(self, encoded: np.ndarray) -> tuple[Iterator[tuple[bytes, bytes]], dict[str, Any]]:
        """The summary is whole only once the blocks have all been taken."""
        count = len(encoded)
        order, keys = np.arange(count), np.empty(count)
        for level in reversed(range(LANES.bit_length() - 1, count.bit_length())):
            halve_ranges(encoded, self.record_width, self.axes, order, keys, count, 1 << level)
        pieces = list(spans(count, TREE_SIZE))
        sizes = np.array([piece.stop - piece.start for piece in pieces], np.int64)
        summary = {"sizes": sizes, "lengths": np.zeros_like(sizes), "boxes": np.zeros((len(sizes), 2 * self.axes))}

        def packed() -> Iterator[tuple[bytes, bytes]]:
            for tree, piece in enumerate(pieces):
                block, summary["boxes"][tree] = _packed(encoded[order[piece]])
                summary["lengths"][tree] = len(block)
                yield codec.bucket_key(0, tree), block

        return packed(), summary

    def block_rows(self, block: bytes) -> np.ndarray:
        (size,), width = _HEADER.unpack_from(block), (2 * self.axes + 1) * LANES
        leaves = np.frombuffer(block, np.int32)[-padded(size) // LANES * width :].reshape(-1, width)
        return leaves[:, -LANES:].ravel()[:size]

    def logged_codes(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return encoded[:, -1].astype(np.int64), np.zeros((len(encoded), 1), np.uint64)


class BoxEngine(Engine):
    """The log's rows get trees of their own, in memory."""

    def __init__(self, view: View, part: Boxes, contents: Contents, indexed: int) -> None:
        located, (summary, recent) = locate(view, part.name), contents
        if not np.array_equal(located.lengths, summary["lengths"]):
            raise DamagedError("the index's trees are not those that it lists")
        blocks, logged = part.blocks(recent)
        self._recent = [np.frombuffer(block, np.uint8) for _, block in blocks]
        starts = np.array([*located.addresses, *(block.ctypes.data for block in self._recent)], np.int64)
        trees = Tree.from_columns(root=starts + _HEADER.size, size=np.append(summary["sizes"], logged["sizes"]))
        boxes = tiled(np.vstack([summary["boxes"], logged["boxes"]]))
        shared = {"axes": part.axes, "trees": trees, "tree_count": len(starts), "tree_boxes": boxes, "indexed": indexed}
        super().__init__(search_boxes, ScratchPool(partial(_new_search, shared)))

    def batch_size(self, k: int) -> int:
        return _BATCH_RESULTS // k + 1


def _new_search(shared: dict[str, Any], count: int, k: int) -> BoxSearch:
    return BoxSearch(
        **shared,
        projector=Projector(
            space=Space(stride=LANES, mean=np.zeros(LANES + 1)),
            target=new_target(LANES),
            centred=aligned(LANES, np.float64),
            lengths=np.empty(1),
        ),
        nearest=Nearest(),
        by_gap=Nearest(rows=np.empty(k + 1, np.int64), distances=np.empty(k + 1)),
        gaps=aligned(4 * LANES + padded(shared["tree_count"]), np.float64),
    )
