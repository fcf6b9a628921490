"""What every way of finding pairs has in common."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from knnstore.index.threads import in_parallel, thread_count
from knnstore.kernels.forest import Links, flatten, unite_pairs

STAGE = "Pairing"
STEPS_PER_BATCH = 100_000_000  # Ctrl-C waits for one batch
BATCH = 1 << 18
SEARCHED_PAIR = 500  # modelled nanoseconds that a pair adds to a search around each row


class Batch(NamedTuple):
    """Some pairs of rows, each either way round. A later batch may have a pair again, once."""

    left: np.ndarray
    right: np.ndarray
    distances: np.ndarray


def new_links(forest: np.ndarray | None, capacity: int = BATCH) -> Links:
    return Links(
        left=np.empty(capacity, np.int64),
        right=np.empty(capacity, np.int64),
        distances=np.empty(capacity),
        capacity=capacity,
        has_forest=forest is not None,
        forest=0 if forest is None else forest,
    )


def written(links: Links) -> Batch:
    return Batch(*(part[: links.current("count")].copy() for part in (links.left, links.right, links.distances)))


def side_by_side(sources: Iterable[Iterator[Batch]], threads: int | None) -> Iterator[Batch | None]:
    """The batches of all sources, of which each thread works on one. None marks the end of a source."""
    waiting, count = iter(sources), thread_count(threads)
    active = list(islice(waiting, count))

    def step(span: slice) -> Batch | None:
        return next(active[span.start], None)

    while active:
        batches = in_parallel(step, len(active), len(active), 1, 1)
        yield from batches
        active[:] = [source for source, batch in zip(active, batches, strict=True) if batch is not None]
        active += islice(waiting, count - len(active))


def linked_groups(batches: Iterable[Batch], forest: np.ndarray, in_order: np.ndarray) -> list[np.ndarray]:
    """The groups of two or more that the forest and the batches make of the rows `in_order`, and in that order."""
    for left, right, _ in batches:
        unite_pairs(forest, np.ascontiguousarray(left), np.ascontiguousarray(right), len(left))
    flatten(forest, len(forest))
    rows = in_order[np.bincount(forest)[forest[in_order]] > 1]
    _, firsts, numbers = np.unique(forest[rows], return_index=True, return_inverse=True)
    order = np.argsort(firsts[numbers], kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(numbers[order])) + 1) if len(rows) else []
