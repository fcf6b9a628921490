"""Texts as sets of shingles: all their runs of five characters, without regard to case, accents or punctuation."""

import mmap
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from knnstore.index.keywords import characters
from knnstore.kernels.minhash import SIGNIFICANT, SPACING, UNKNOWN_CHARACTER, SetTable, keep_distinct, shingle
from knnstore.values.progress import tracked

_CHARACTERS_AT_ONCE = 1 << 14
_KINDS = np.zeros(sys.maxunicode + 1, np.uint8)


def shingle_sets(texts: list[str]) -> SetTable:
    """The keys, which take several times the room of the texts, lie in a temporary file."""
    sizes = [np.zeros(0, np.int64)]
    with tempfile.TemporaryFile(prefix="knnstore-") as file:
        for some in tracked("Shingling", _portions(texts), len(texts)):
            plain = [text.lower() if text.isascii() else _folded(text) for text in some]
            points = np.frombuffer("".join(plain).encode("utf-32-le"), np.int32)
            for point in np.unique(points[_KINDS.take(points) == UNKNOWN_CHARACTER]).tolist():
                category = unicodedata.category(chr(point))
                _KINDS[point] = SPACING if category[0] in "PZ" or category == "Cc" else SIGNIFICANT
            lengths, keys = np.fromiter(map(len, plain), np.int64, len(plain)), np.empty(len(points) + 1, np.int64)
            keys = keys[: shingle(points, lengths, len(plain), _KINDS, keys)]
            keys.sort()
            sizes.append(np.zeros(len(plain), np.int64))
            file.write(keys[: keep_distinct(keys, len(keys), sizes[-1])].data)
        file.write(bytes(8))  # an empty file cannot be mapped
        file.flush()
        keys = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.int64)
    joined = np.concatenate(sizes)
    return SetTable(keys=keys, starts=np.cumsum(joined) - joined, sizes=joined)


def _portions(texts: list[str]) -> Iterator[list[str]]:
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))) // _CHARACTERS_AT_ONCE
    cuts = [0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(texts)]
    return (texts[start:end] for start, end in pairwise(cuts))


def _folded(text: str) -> str:
    """As for keywords. Lone surrogates become question marks."""
    return characters.folded(characters.normalized(text.encode(errors="replace").decode())).decode().lower()
