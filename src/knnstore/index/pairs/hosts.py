"""Members of cells, cut into pieces and encoded for their visitors."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from knnstore.index.flat import new_target, padded
from knnstore.index.pairs.links import BATCH, STEPS_PER_BATCH, Batch, new_links, written
from knnstore.kernels.cell_routes import TOGETHER, Visitors
from knnstore.kernels.cell_scan import PIECE, CellPiece, CellScan, code_words, fill_piece, scan_cells
from knnstore.kernels.distances import Rows
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import addresses_of, aligned, in_python

Points = tuple[np.ndarray, np.ndarray]  # as `Axes.project` gives them

_code_words: Any = in_python(code_words)  # type: ignore[arg-type]


class Effort(NamedTuple):
    """How far a search looks, in shares of a point's reach."""

    depth: float  # it visits the cells whose border is this near. With 1 the search is exact
    spreads: np.ndarray  # it drops a pair that is farther apart than this on the axes up to each block


class Hosts:
    """The members in a `span` of places. `rows` are theirs, and `points` takes a slice of those."""

    def __init__(
        self,
        span: slice,
        cell_ends: np.ndarray,
        rows: np.ndarray,
        rank: int,
        effort: Effort,
        points: Callable[[slice], Points],
    ) -> None:
        ends = np.unique(np.append(cell_ends, span.start).clip(span.start, span.stop)).tolist()
        firsts = np.concatenate([np.arange(start, end, PIECE) for start, end in pairwise(ends)])
        sizes, cells = np.diff(firsts, append=span.stop), np.searchsorted(cell_ends, firsts, "right")
        first_tiles = np.append(0, np.cumsum(-(-sizes // LANES)))
        self._rank, self._words, self._count = rank, _code_words(rank, False), len(firsts)
        tiles, united = aligned((first_tiles[-1], self._words, LANES), np.int32), np.zeros(first_tiles[-1], np.uint8)
        middles, code = np.zeros((len(firsts), padded(rank)), np.float32), np.empty(self._words + LANES, np.int32)
        self._buffers = rows, tiles, united, middles
        self._pieces = CellPiece.from_columns(
            cell=cells,
            first=firsts,
            cell_end=cell_ends[cells],
            size=sizes,
            rows=addresses_of(rows)[firsts - span.start],
            tiles=addresses_of(tiles)[first_tiles[:-1]],
            is_united=addresses_of(united)[first_tiles[:-1]],
            middle=addresses_of(middles),
        )
        for number, (start, size) in enumerate(zip((firsts - span.start).tolist(), sizes.tolist(), strict=True)):
            members, limits = points(slice(start, start + size))
            middles[number, :rank] = members[:: size // LANES + 1].mean(0)
            pieces, reach = cast(CellPiece, self._pieces), float(limits.max()) ** 0.5
            fill_piece(pieces, number, members, rank, reach, effort.spreads, effort.depth == 1, code)

    def meet(
        self, visitors: Visitors, rows: Rows, radius: float, is_one_way: bool, forest: np.ndarray | None
    ) -> Iterator[Batch]:
        scan = CellScan(
            rows=rows,
            target=new_target(rows.dim),
            radius=radius,
            rank=self._rank,
            visitors=visitors,
            pieces=self._pieces,
            piece_count=self._count,
            links=new_links(forest, BATCH + TOGETHER * PIECE),
            party=np.empty(TOGETHER, np.int64),
            codes=np.empty(TOGETHER * self._words + LANES, np.int32),
        )
        is_done = False
        while not is_done:
            is_done = scan_cells(scan, is_one_way, STEPS_PER_BATCH)
            yield written(scan.links)
