"""Makes tiles. `kernels/bit_tiles.py` has their layout."""

import numpy as np

from knnstore.kernels.bit_tiles import GROUP, PLANE_WORDS, TILE_ROWS, WORD_BITS, Codes, fill_tiles
from knnstore.kernels.language.memory import aligned
from knnstore.kernels.top_k import NO_ROW


def codes_of(vectors: np.ndarray) -> Codes:
    words = vectors.shape[1] // 8
    levels = (3 * words * WORD_BITS // 2).bit_length()
    return Codes(vectors=vectors, words=words, levels=levels, planes=words * WORD_BITS + levels + 1)


def tile_bytes(codes: Codes) -> int:
    return 8 * PLANE_WORDS * codes.planes + 4 * TILE_ROWS


def offset_room(codes: Codes) -> int:
    """For the planes of one query."""
    return codes.words * WORD_BITS // 2 + GROUP


def make_tiles(codes: Codes, listed: np.ndarray) -> np.ndarray:
    """A matrix of bytes, with a tile in each row."""
    slots = np.append(listed, np.full(-len(listed) % TILE_ROWS, NO_ROW))
    tiles = aligned((len(slots) // TILE_ROWS, tile_bytes(codes)), np.uint8)
    fill_tiles(codes, slots, len(slots), np.empty(WORD_BITS, np.int64), tiles)
    return tiles


def slot_rows(tiles: np.ndarray) -> np.ndarray:
    return tiles[:, -4 * TILE_ROWS :].copy().view("<i4").ravel()
