"""Points into sketches, and sketches into tiles or blocks. `kernels.sketches` and `kernels.signs` have the layouts."""

import struct

import numpy as np

from knnstore.kernels import sketches
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned, aligned_copy
from knnstore.kernels.signs import write_blocks

# In LMDB a block follows its counts: own entries, and all. Large values start 16 bytes into a page, and so the block
# on a cache line.
HEADER = struct.Struct("<II40x")


def sketch_words(rank: int) -> int:
    return rank // sketches.COORDINATES_PER_WORD + sketches.TRAILER_WORDS


def entry_bytes(rank: int) -> int:
    """Signs with their two words, the row, and the sketch."""
    return rank // 8 + 4 * (2 + 1 + sketch_words(rank))


def byte_lengths(sizes: np.ndarray, rank: int) -> np.ndarray:
    return (sizes + -sizes % LANES) * entry_bytes(rank)


def trailer_word(name: int) -> int:
    """Where SCALE, BIAS, BOUNDS or ROW stands, counted from a sketch's end."""
    return name - sketches.TRAILER_WORDS


def sketch(
    points: np.ndarray, dropped: np.ndarray, centres: np.ndarray, sources: np.ndarray, buckets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sketches of `points[sources]` relative to `centres[buckets]`, and the lengths of their residuals."""
    count, rank = len(sources), points.shape[1]
    made, lengths = np.empty((count, sketch_words(rank)), np.int32), np.empty(count, np.float32)
    sketches.encode(points, dropped, centres, rank, sources, buckets, count, aligned(rank, np.uint8), made, lengths)
    return made, lengths


def tile(made: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Consecutive groups of sketches, of these sizes, as tiles; and each group's first tile."""
    starts = np.concatenate([[0], np.cumsum(-(-sizes // LANES))])
    slots = np.zeros((starts[-1] * LANES, made.shape[1]), np.int32)
    slots[:, trailer_word(sketches.BIAS)] = np.float32(np.inf).view(np.int32)
    slots[np.arange(len(made)) + np.repeat(starts[:-1] * LANES - (np.cumsum(sizes) - sizes), sizes)] = made
    return aligned_copy(slots.reshape(-1, LANES, made.shape[1]).transpose(0, 2, 1)), starts


def pack(encoded: np.ndarray, rank: int, order: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sketches that begin `encoded[order]`, as consecutive blocks of these sizes; and each block's first byte."""
    starts = np.concatenate([[0], np.cumsum(byte_lengths(sizes, rank))])
    packed = aligned(int(starts[-1]), np.uint8)
    write_blocks(encoded, encoded.shape[1], rank, order, np.ascontiguousarray(sizes), len(sizes), packed)
    return packed, starts


def unpack(block: bytes, rank: int) -> tuple[np.ndarray, int]:
    """The sketches of a block in LMDB, and how many are of its own points."""
    (own, count), words = HEADER.unpack_from(block), sketch_words(rank)
    return np.frombuffer(block, np.int32)[-(count + -count % LANES) * words :].reshape(-1, words)[:count], own
