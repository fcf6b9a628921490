"""Hashes of whole numbers. The arithmetic is unsigned, since a signed product may not overflow."""

from typing import Any

import numpy as np

from knnstore.kernels.language.compiler import inline

HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)

_HALF = np.uint64(32)


@inline
def _folded(value: int) -> int:
    bits: Any = np.uint64(value)
    return int(np.int64(bits ^ bits >> _HALF))


@inline
def _multiplied(value: int) -> int:
    return int(np.int64(np.uint64(value) * HASH_FACTOR))


@inline
def mixed(value: int) -> int:
    """Stored posting lists are keyed by this, so a change needs a new version of the index."""
    return _multiplied(_folded(_multiplied(value)))


@inline
def scrambled(value: int) -> int:
    """Its low bits are as good as its high ones."""
    return _folded(mixed(value))
