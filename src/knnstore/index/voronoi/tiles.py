"""Points into sketch entries, and entries into tiles. `kernels.sketches` has the layout."""

import numpy as np

from knnstore.kernels import sketches
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned

_INFINITY_BITS = np.float32(np.inf).view(np.int32)


def entry_words(rank: int) -> int:
    return rank // sketches.COORDINATES_PER_WORD + sketches.TRAILER_WORDS


def trailer_word(name: int) -> int:
    """Where SCALE, BIAS, BOUNDS or ROW stands, counted from an entry's end."""
    return name - sketches.TRAILER_WORDS


def sketch(
    points: np.ndarray, dropped: np.ndarray, centres: np.ndarray, rank: int, sources: np.ndarray, buckets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Entries for `points[sources]` relative to `centres[buckets]`, and the lengths of their residuals."""
    count, width = len(sources), points.shape[1]
    entries, lengths = np.empty((count, entry_words(rank)), np.int32), np.empty(count, np.float32)
    levels = aligned(width, np.uint8)
    sketches.encode(points, dropped, centres, width, rank, sources, buckets, count, levels, entries, lengths)
    return entries, lengths


def pack(entries: np.ndarray, order: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay `entries[order]` out as consecutive blocks of these sizes. Returns the tiles, and where each block starts.

    `entries` may be some leading columns of a wider array.
    """
    starts = np.concatenate([[0], np.cumsum(-(-sizes // LANES))])
    words = entries.shape[1]
    packed = aligned((int(starts[-1]), words, LANES), np.int32)
    packed[:, trailer_word(sketches.BIAS)], packed[:, trailer_word(sketches.ROW)] = _INFINITY_BITS, -1
    slots = np.arange(len(order)) + np.repeat(starts[:-1] * LANES - (np.cumsum(sizes) - sizes), sizes)
    sketches.interleave(entries, entries.strides[0] // entries.itemsize, words, order, slots, len(order), packed)
    return packed, starts


def unpack(packed: bytes | memoryview, words: int, count: int) -> np.ndarray:
    """The first `count` entries of one block's tiles."""
    return np.frombuffer(packed, np.int32).reshape(-1, words, LANES).transpose(0, 2, 1).reshape(-1, words)[:count]
