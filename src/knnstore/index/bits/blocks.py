"""The tiles that the index holds, with their clusters. They cover the rows that lived below `covered` at the time."""

import ctypes
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.bits.clusters import kernel_centres
from knnstore.index.bits.tiles import make_tiles, slot_rows, tile_bytes
from knnstore.kernels.bit_router import STEPS
from knnstore.kernels.bit_tiles import TILE_ROWS, Codes
from knnstore.kernels.language.memory import addresses_of
from knnstore.storage import View
from knnstore.values.progress import advance

TABLE = "tiles"
SUMMARY_KEY = b"tiles"

_PADDING = 48  # LMDB starts a large value 16 bytes into a page, so that this puts the tiles on a cache line
_BLOCK_BYTES = 8 << 20
_UNEVEN_LOSS = 0.05  # of a cluster's rows, beyond the share that all have lost


def encoded_blocks(codes: Codes, listed: np.ndarray) -> Iterator[tuple[bytes, bytes]]:
    step = (_BLOCK_BYTES // tile_bytes(codes) + 1) * TILE_ROWS
    for start in range(0, len(listed), step):
        some = listed[start : start + step]
        yield codec.log_key(TABLE, start), b"".join([bytes(_PADDING), make_tiles(codes, some).ravel().data])
        advance("Indexing", len(some), len(listed))


class Blocks:
    """Read in place, with no checksum tested."""

    def __init__(self, view: View, codes: Codes, summary: dict[str, Any]) -> None:
        """`sizes` are those of the clusters. A store with no centres has one."""
        self.summary, self._stamp = summary, view.index_stamp  # which keeps the blocks mapped
        self.covered, self.centres, self.sizes = summary["covered"], summary["centres"], summary["sizes"]
        _, addresses, lengths = view.index_locate(TABLE)
        counts, spare = np.divmod(lengths.astype(np.int64) - _PADDING, size := tile_bytes(codes))
        if spare.any() or counts.min(initial=0) < 0 or counts.sum() != -(-self.sizes.sum() // TILE_ROWS):
            raise DamagedError("the index has lost some of its tiles")
        self._tiles = [
            np.frombuffer((ctypes.c_uint8 * (count * size)).from_address(start + _PADDING), np.uint8).reshape(-1, size)
            for start, count in zip(addresses.tolist(), counts.tolist(), strict=True)
        ]
        self.addresses = np.concatenate([np.zeros(0, np.int64), *map(addresses_of, self._tiles)])
        self.kernel_centres = kernel_centres(codes, self.centres, self.sizes[: len(self.centres)])

    def rows(self) -> np.ndarray:
        """By slot."""
        return np.concatenate([np.zeros(0, np.int32), *map(slot_rows, self._tiles)])[: self.sizes.sum()]

    def survivors(self, alive: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The live rows of each cluster, and whether deletes have *thinned* it more than the others."""
        live = self.sizes
        if alive is not None:
            live = live - np.bincount(self.homes[np.flatnonzero(~alive[: self.covered])], minlength=len(live) + 1)[:-1]
        return live, live < (live.sum() / max(self.sizes.sum(), 1) - _UNEVEN_LOSS) * self.sizes

    @cached_property
    def mean_ones(self) -> float:
        """Of a row, as the centres tell it."""
        return float(np.average(self.centres.sum(1), weights=self.sizes)) / STEPS

    @cached_property
    def homes(self) -> np.ndarray:
        """The cluster of each covered row, or one past the last for a row that was dead."""
        homes, rows = np.full(self.covered, len(self.sizes), np.int32), self.rows()
        homes.put(rows, np.arange(len(self.sizes), dtype=np.int32).repeat(self.sizes), mode="clip")
        return homes
