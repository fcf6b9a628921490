"""Points into sketches, and sketches into tiles or blocks. `kernels.sketches` and `kernels.signs` have the layouts."""

import struct

import numpy as np

from knnstore.index.tiling import tiled
from knnstore.kernels import sketches
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import StructArray, aligned, in_python
from knnstore.kernels.signs import restore_biases, write_blocks

# In LMDB a block follows its counts of own entries and of all, and whether it is central. Large values start 16 bytes
# into a page, and so the block on a cache line.
HEADER = struct.Struct("<II?39x")

sketch_words = in_python(sketches.sketch_words)


def new_probes(count: int, rank: int) -> StructArray:
    codes = sketches.Code.array(count, values=aligned((count, rank), np.uint8))
    return sketches.Probe.array(count, own_code=codes, code=codes)


def entry_bytes(rank: int) -> int:
    """Signs with their word, the row, and the sketch."""
    return rank // 8 + 4 * (1 + 1 + sketch_words(rank))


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


def residuals(made: np.ndarray) -> np.ndarray:
    """What sketches stand for."""
    both = np.ascontiguousarray(made[:, : -sketches.TRAILER_WORDS]).view(np.uint8)
    scales = made[:, trailer_word(sketches.SCALE), None].view(np.float32)
    return scales * (np.hstack([both & 15, both >> 4]) - np.float32(7.5))


def tile(made: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Consecutive groups of sketches, of these sizes, as tiles; and each group's first tile."""
    starts = np.concatenate([[0], np.cumsum(-(-sizes // LANES))])
    slots = np.zeros((starts[-1] * LANES, made.shape[1]), np.int32)
    slots[:, trailer_word(sketches.BIAS)] = np.float32(np.inf).view(np.int32)
    slots[np.arange(len(made)) + np.repeat(starts[:-1] * LANES - (np.cumsum(sizes) - sizes), sizes)] = made
    return tiled(slots), starts


def pack(
    encoded: np.ndarray, order: np.ndarray, sizes: np.ndarray, offsets: np.ndarray, agreement: float
) -> tuple[np.ndarray, np.ndarray]:
    """The sketches that begin `encoded[order]`, as consecutive blocks of these sizes; and each block's first byte.

    `offsets` has the centre of each block that is central, and zeros for the others.
    """
    rank = offsets.shape[1]
    starts = np.concatenate([[0], np.cumsum(byte_lengths(sizes, rank))])
    packed = aligned(int(starts[-1]), np.uint8)
    write_blocks(
        encoded, encoded.shape[1], rank, order, np.ascontiguousarray(sizes), offsets, agreement, len(sizes), packed
    )
    return packed, starts


def unpack(block: bytes, centre: np.ndarray) -> tuple[np.ndarray, int]:
    """The sketches of a block in LMDB, as `pack` was given them, and how many are of its own points."""
    (own, count, is_central), words = HEADER.unpack_from(block), sketch_words(len(centre))
    entries = np.frombuffer(block, np.int32)[-(count + -count % LANES) * words :].reshape(-1, words)[:count].copy()
    restore_biases(entries, len(centre), centre, len(entries) * is_central)
    return entries, own


def own_rows(block: bytes, rank: int) -> np.ndarray:
    own, count, _ = HEADER.unpack_from(block)
    return np.frombuffer(block, np.int32)[-(count + -count % LANES) * (sketch_words(rank) + 1) :][:own]
