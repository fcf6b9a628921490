"""Exact pairs of sets or sparse vectors, by their rarest keys.

Put every row's keys in one order, rarest first. The keys of two rows that come before their first common one are not
shared, and so use up part of the radius. A row's prefix ends where its own have used up all of it, and two rows are
measured only if some key is in both prefixes with enough left. Every row ends in one made-up key, for those that are
near without sharing any.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from knnstore.index.pairs.links import SEARCHED_PAIR, Batch
from knnstore.index.pairs.rounds import Round, round_pairs, walked
from knnstore.kernels.hashing import HASH_FACTOR
from knnstore.kernels.prefix_pairs import KEY_STEPS, PAIR_STEPS, Compared, Prefixes, scan_prefixes
from knnstore.values.progress import tracked
from knnstore.values.ragged import Ragged, bounds_of, spans

_SLOT_BITS = 24  # keys that share a slot count as one, which only brings more rows together
_LAST_CODE = 127 << _SLOT_BITS
_WHOLE = 1 << 15  # the radius, in the steps that its use is kept in
_ROUNDING = 1e-9
_CHUNK_KEYS = 1 << 16
_ROUND_KEYS = 1 << 22
_TRIAL_STEPS = 1 << 26


class PrefixJoin:
    """Of `rows`, which have these `sizes` and which `read` gives. It holds 6 bytes for each key of a prefix."""

    def __init__(
        self,
        compared: Compared,
        read: Callable[[np.ndarray], Ragged],
        rows: np.ndarray,
        sizes: np.ndarray,
        metric: str,
        radius: float,
    ) -> None:
        self._compared, self._rows, self._metric, self._radius = compared, rows, metric, radius
        self._pair_steps = PAIR_STEPS + KEY_STEPS * float(sizes.mean())
        self._slot_bits = min(int(sizes.sum()).bit_length() + 1, _SLOT_BITS)
        chunks = np.split(rows, np.flatnonzero(np.diff((sizes + 1).cumsum() // _CHUNK_KEYS)) + 1)
        self._counts, self._most_squares = self._tallies(map(read, tracked("Counting keys", chunks, len(rows))))
        parts = [self._prefixes(read(some)) for some in tracked("Ordering keys", chunks, len(rows))]
        self._codes, self._used, self._sizes = map(np.concatenate, zip(*parts, strict=True))
        self._bounds = bounds_of(self._sizes)

    def beats(self, search_cost: float) -> bool:
        """Whether a trial on a sample shows it quicker than a search around each row, which has that cost in all."""
        count = len(self._rows)
        size = min(math.isqrt(int(2 * _TRIAL_STEPS / self._pair_steps)) + 2, count)
        sample = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
        trial, saved = self._round(spans(self._bounds[sample], self._sizes[sample])), search_cost * (size / count) ** 2
        for walk in walked(trial, size, self._radius, None):
            saved += walk.links.current("count") * (SEARCHED_PAIR + 3 * self._pair_steps) - walk.links.current("steps")
        return saved > 0

    def batches(self, forest: np.ndarray | None) -> Iterator[Batch]:
        rounds = len(self._codes) // _ROUND_KEYS + 1

        def make(number: int) -> Round:
            return self._round(np.flatnonzero(self._codes % rounds == number))

        return round_pairs(make, rounds, len(self._rows), self._radius, forest)

    def _round(self, places: np.ndarray) -> Round:
        """Among the entries of one code, those that have used less come first."""
        owners = self._bounds.searchsorted(places, "right") - 1
        keys = self._codes[places].astype(np.int64) << 32 | self._used[places]
        order = np.argsort(keys)
        keys, owners, codes = keys[order], owners[order], keys[order] >> 32 << 32
        lasts = np.minimum(keys.searchsorted(codes + _WHOLE - (keys - codes), "right"), np.arange(len(keys))) - 1
        prefixes = Prefixes(codes=self._codes, firsts=self._bounds[owners], places=places[order], lasts=lasts)
        return Round(codes | self._rows[owners], partial(scan_prefixes, self._compared, prefixes))

    def _slots(self, keys: np.ndarray) -> np.ndarray:
        return (keys.view(np.uint64) * HASH_FACTOR >> np.uint64(64 - self._slot_bits)).view(np.int64)

    def _tallies(self, chunks: Iterable[Ragged]) -> tuple[np.ndarray, float]:
        """How many keys each slot has, and the greatest squared length of a row."""
        counts, most_squares = np.zeros(1 << self._slot_bits, np.uint32), 1e-300
        for chunk in chunks:
            np.add.at(counts, self._slots(chunk.keys), np.uint32(1))
            if self._metric == "dot":
                squares = np.bincount(chunk.owners, np.square(chunk.values, dtype=np.float64))
                most_squares = max(most_squares, float(squares.max(initial=0)))
        return counts, most_squares

    def _prefixes(self, chunk: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their codes, what is used up before each, and how many each row has. A key of just one row is left out."""
        slots, count = self._slots(chunk.keys), len(chunk)
        levels = (3.9 * np.log2(self._counts[slots], dtype=np.float32)).astype(np.int64)
        keys = np.append(chunk.owners << 32 | levels << _SLOT_BITS | slots, np.arange(count) << 32 | _LAST_CODE)
        values = np.append(np.ones(len(slots)) if chunk.values is None else np.abs(chunk.values), np.zeros(count))
        order = np.argsort(keys)
        keys = keys[order]
        owners, codes = keys >> 32, keys.astype(np.int32)
        with np.errstate(divide="ignore", over="ignore"):
            used = self._use(values[order], owners, bounds_of(chunk.sizes + 1))
        kept = np.flatnonzero((used <= 1) & (codes >> _SLOT_BITS > 0) & (np.diff(keys, prepend=-1) > 0))
        return codes[kept], (used[kept] * _WHOLE).astype(np.uint16), np.bincount(owners[kept], minlength=count)

    def _use(self, values: np.ndarray, owners: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """The share of the radius that is gone if a row shares none of its earlier keys. Two rows' shares add up."""
        metric, radius = self._metric, self._radius

        def before(amounts: np.ndarray) -> np.ndarray:
            sums = np.append(0, amounts.cumsum())
            error = _ROUNDING + np.spacing(sums[-1]) * np.diff(bounds).max()
            return (sums[:-1] - sums[bounds[owners]] - error).clip(min=0)

        if metric in ("euclidean", "sqeuclidean", "manhattan"):
            reach = max(math.sqrt(radius) if metric == "sqeuclidean" else radius, 1e-150)
            return before(np.minimum(values / reach, 2) ** (1 if metric == "manhattan" else 2))
        squares = np.bincount(owners, np.square(values))[owners]
        lost = before(np.square(values) / np.where(squares, squares, 1))
        if metric == "jaccard":
            return lost / (1 - lost) * (max(1 - radius, 0) / max(radius, 1e-100))
        # The product of two rows is at most that of the lengths that they have left.
        least = min(1 - radius if metric == "cosine" else -radius / self._most_squares, 1) - _ROUNDING
        left = (1 - lost) * (squares > 0 if metric == "cosine" else (squares / self._most_squares).clip(max=1))
        return np.log(left) / (2 * math.log(least)) if least > 0 else np.zeros(len(values))
