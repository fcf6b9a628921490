"""The tiles of one commit, ready to be searched."""

import math
from typing import Self

import numpy as np

from knnstore.index.bits.blocks import SUMMARY_KEY, Blocks
from knnstore.index.bits.tiles import codes_of, make_tiles, offset_room
from knnstore.index.header import read_entry
from knnstore.index.scratch import ScratchPool
from knnstore.kernels.bit_router import BitCentres
from knnstore.kernels.bit_search import (
    POOL,
    RANKED,
    STAGES,
    UNCACHED_FROM,
    BitRequest,
    BitScan,
    Team,
    Tiles,
    search_bits,
)
from knnstore.kernels.bit_tiles import PLANE_WORDS, TILE_ROWS, WORD_BITS, BitQuery
from knnstore.kernels.distances import Rows
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import addresses_of, aligned
from knnstore.kernels.top_k import Nearest
from knnstore.storage import Records, View

_TEAM, _LARGE_TEAM = 64, 256  # the latter where tiles come from memory, and each query reads only some


class OpenedTiles:
    """Rows that the blocks do not cover are tiled in memory, in their own order. Every search reads all of those."""

    def __init__(self, records: Records, blocks: Blocks | None, earlier: Self | None = None) -> None:
        """`earlier` saves work, if it has the same blocks and no more rows."""
        self.records, self.blocks, codes = records, blocks, codes_of(records.vectors)
        self._recent: list[np.ndarray] = earlier._recent if earlier else []
        addresses = earlier._addresses if earlier else blocks.addresses if blocks else np.zeros(0, np.int64)
        loose = earlier.tiles.loose if earlier else blocks.covered if blocks else 0
        if more := (records.rows - loose) // TILE_ROWS * TILE_ROWS:
            made = make_tiles(codes_of(records.vectors_in_order), np.arange(loose, loose + more))
            self._recent, addresses = [*self._recent, made], np.append(addresses, addresses_of(made))
        self._addresses: np.ndarray = addresses
        self.tiles: Tiles = Tiles(
            codes=codes,
            addresses=addresses,
            count=len(addresses),
            clustered=len(blocks.addresses) if blocks else 0,
            loose=loose + more,
            centres=blocks.kernel_centres if blocks else BitCentres(count=0),
        )
        tiles = self.tiles
        self._team_size = _LARGE_TEAM if tiles.centres.count and codes.words >= UNCACHED_FROM else _TEAM
        self.pool = ScratchPool(lambda count, k: _new_team(tiles, count))

    @classmethod
    def of(cls, view: View, indexed: int, earlier: Self | None) -> Self:
        records = view.records
        # Another thread's later commit has more rows, and may have dropped some that are still alive here.
        if earlier is not None and earlier.records.state.commit <= records.state.commit:
            return cls(records, earlier.blocks, earlier)
        return cls(records, Blocks(view, codes_of(records.vectors), read_entry(view, SUMMARY_KEY)) if indexed else None)

    def passed_over(self, k: int) -> np.ndarray:
        """A cluster is no measure of what is near if it has fewer than k live rows, or has been thinned."""
        penalties = np.zeros(self.tiles.centres.count, np.float32)
        if self.blocks is not None and len(penalties):
            live, is_thinned = self.blocks.survivors(self.records.alive)
            penalties[np.flatnonzero((live < k) | is_thinned)] = np.inf
        return penalties

    def request(self, rows: Rows, k: int, radius: float = math.inf) -> BitRequest:
        """For an exact search."""
        none = np.zeros(self.tiles.centres.count, np.float32)
        return BitRequest(rows=rows, k=k, radius=radius, tiles=self.tiles, margin=math.inf, passed_over=none)

    def search(self, request: BitRequest, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> int:
        lent = self.pool.take(min(len(queries), self._team_size), 1)
        outcome = search_bits(lent[0], request, queries, len(queries), found, distances)
        self.pool.give_back(lent)
        return outcome


def _new_team(tiles: Tiles, size: int) -> Team:
    codes, words = tiles.codes, -(-size // WORD_BITS)
    scans = BitScan.array(
        size,
        query=BitQuery.array(size, offsets=np.empty((size, offset_room(codes)), np.int32)),
        nearest=Nearest.array(size),
        # A member is done with these two before the next one reads the tile.
        sums=np.broadcast_to(aligned(2 * codes.levels * LANES, np.int32), (size, 2 * codes.levels * LANES)),
        hits=np.broadcast_to(aligned(PLANE_WORDS, np.int64), (size, PLANE_WORDS)),
        tallies=np.empty((size, codes.words * WORD_BITS + 1), np.int32),
        pool=np.empty((size, 2 * POOL), np.int32),
    )
    return Team(
        scans=scans,
        size=size,
        words=words,
        scores=aligned(tiles.centres.count, np.float32),
        readers=np.zeros((tiles.count, STAGES, words + 1), np.int64),
        order=np.empty((STAGES, tiles.count + 1), np.int32),
        counts=np.zeros(STAGES, np.int64),
        keys=aligned(RANKED + LANES, np.float64),
    )
