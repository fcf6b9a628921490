"""The step that quicksort and quickselect share. No branch in its loop depends on the keys."""

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.memory import Doubles, Longs


@inline
def _move_left(keys: Doubles, items: Longs, start: int, end: int, pivot: float, takes_equal: bool) -> int:
    cut = start
    for place in range(start, end):
        key, item = keys[place], items[place]
        keys[place], items[place] = keys[cut], items[cut]
        keys[cut], items[cut] = key, item
        cut += key <= pivot if takes_equal else key < pivot
    return cut


@routine
def partition(keys: Doubles, items: Longs, start: int, end: int) -> int:
    """Reorder a range, and return a cut inside it before which all keys are smaller; `start` if all are equal."""
    size = end - start
    drawn = ((start + 1) * 40503 + end) * 2654435761 >> 16 & 0xFFFFFFFF  # so that no usual order is a bad one
    first, second = keys[start + drawn % size], keys[start + (drawn + size // 3) % size]
    pivot = max(min(first, second), min(max(first, second), keys[start + (drawn + 2 * size // 3) % size]))
    cut = _move_left(keys, items, start, end, pivot, False)
    if cut == start:
        cut = _move_left(keys, items, start, end, pivot, True)
    return start if cut == end else cut
