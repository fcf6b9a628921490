"""Pairs of rows that share a code, in rounds that each have codes of their own."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from knnstore.index.pairs.links import BATCH, STAGE, STEPS_PER_BATCH, Batch, new_links, written
from knnstore.kernels.collisions import Walk
from knnstore.values.progress import advance


class Round(NamedTuple):
    entries: np.ndarray  # as a Walk has them
    scan: Callable[[Walk], None]


def walked(this: Round, row_count: int, radius: float, forest: np.ndarray | None) -> Iterator[Walk]:
    """The walk, each time that it has new links."""
    count, entry, runs = len(this.entries), 0, np.empty(len(this.entries), np.int64)
    start = Walk(entries=this.entries, count=count, radius=radius, runs=runs)
    while entry < count:
        links = new_links(forest, BATCH + row_count)
        walk = start.replaced(links=links, most_links=BATCH, most_steps=STEPS_PER_BATCH, entry=entry)
        this.scan(walk)
        entry = walk.current("entry")
        yield walk


def round_pairs(
    make: Callable[[int], Round], rounds: int, row_count: int, radius: float, forest: np.ndarray | None
) -> Iterator[Batch]:
    reported = 0
    for number in range(rounds):
        for walk in walked(make(number), row_count, radius, forest):
            yield written(walk.links)
            done = int(row_count * (number + walk.current("entry") / walk.count) / rounds)
            advance(STAGE, done - reported, row_count)
            reported = done
    advance(STAGE, row_count - reported, row_count)
