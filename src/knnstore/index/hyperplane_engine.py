"""Searches a hyperplane family's blocks where they lie in LMDB's map."""

from typing import TYPE_CHECKING, Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index.family import Effort, Located, locate, measuring_cost
from knnstore.index.flat import new_target
from knnstore.index.hyperplane import ROW, Hyperplanes
from knnstore.index.voronoi_engine import EXACTLY, VoronoiEngine
from knnstore.kernels.distances import Rows
from knnstore.kernels.multiprobe import MOST_VOTES, PROBE_COST, Block, Flip, Probing, Shelf, search_tables
from knnstore.kernels.nearest import Nearest
from knnstore.metrics import COSINE, SQEUCLIDEAN

if TYPE_CHECKING:
    from knnstore.storage import Reading

TUNE = {"share": 1 / 64}
_USUAL_SHARE = 0.95


def _angles(rows: Rows, margins: np.ndarray, kth: np.ndarray) -> np.ndarray:
    """Grows with the chance that a plane passes between a query and its k-th neighbour."""
    if rows.metric == COSINE:
        return kth
    spread = np.einsum("ij,ij->i", margins, margins) + 1e-300
    return np.asarray(kth / (spread if rows.metric == SQEUCLIDEAN else np.sqrt(spread)))


class HyperplaneEngine:
    """An effort is the base-2 logarithms of the entries counted and the rows measured."""

    def __init__(
        self,
        reading: "Reading",
        family: Hyperplanes,
        summary: dict[str, Any],
        recent: np.ndarray,
        indexed: int,
        sketches: VoronoiEngine,
    ) -> None:
        self.family, self._indexed, self._sketches = family, indexed, sketches
        stored = locate(reading, family)
        totals = np.bincount(stored.tables, stored.lengths, minlength=family.tables)
        if len(totals) != family.tables or (totals != summary["rows"] * ROW.itemsize).any():
            raise DamagedError("the index's hyperplane tables do not hold the rows that it lists")
        self._stored = self._shelf(stored)
        self._recent_rows, parts = [], []
        for table, (codes, starts, rows) in enumerate(family.grouped(recent)):
            self._recent_rows.append(rows)
            offsets = starts * ROW.itemsize
            parts.append((np.full(len(codes), table), codes, rows.ctypes.data + offsets[:-1], np.diff(offsets)))
        self._recent = self._shelf(Located(*map(np.concatenate, zip(*parts, strict=True))))
        self._spare: list[tuple[int, Probing]] = []

    def _shelf(self, located: Located) -> Shelf:
        codes = located.codes.view(np.int64)  # kernels compare them signed
        order = np.lexsort((codes, located.tables))
        return Shelf(
            table_starts=np.searchsorted(located.tables[order], np.arange(self.family.tables + 1)),
            codes=codes[order],
            addresses=located.addresses[order],
            sizes=located.lengths[order] // ROW.itemsize,
        )

    def batch_size(self, k: int) -> int:
        return min(self.family.chunk_rows, 256, self._sketches.batch_size(k))

    def search(self, rows: Rows, effort: Effort, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> int:
        budget, measured, (count, k) = int(2**effort.reach), int(2**effort.depth), found.shape
        try:
            scratch = self._spare.pop()
        except IndexError:
            scratch = None
        if scratch is None or scratch[0] < budget:
            scratch = budget, self._new_probing(rows.dim, budget)
        margins = self.family.margins(queries)
        outcome = search_tables(scratch[1], rows, budget, measured, k, queries, margins, count, found, distances)
        self._spare.append(scratch)
        if outcome >= 0:
            return outcome
        # No number of probes makes up for an unusually wide angle, so such a query is answered exactly.
        hard = np.flatnonzero(~(_angles(rows, margins, distances[:, -1]) <= effort.usual))
        if len(hard):
            again = found[hard], distances[hard]
            outcome = self._sketches.search(rows, EXACTLY, queries[hard], *again)
            found[hard], distances[hard] = again
        return outcome

    def trial(self, rows: Rows, effort: Effort, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> float:
        self.search(rows, effort, queries, found, distances)
        return len(queries) * (2 * 2**effort.reach + 2**effort.depth * 3 * measuring_cost(rows))

    def usual_hardness(self, rows: Rows, queries: np.ndarray, k: int, true_kth: np.ndarray) -> float:
        return float(np.quantile(_angles(rows, self.family.margins(queries), true_kth), _USUAL_SHARE))

    def effort(self, k: int, level: float, missed: float, usual: float) -> Effort:
        budget = (self.family.tables * 256 + 16 * k) * 2 ** (0.75 * level)
        return Effort(np.log2(budget), np.log2(budget * TUNE["share"] + 2 * k), usual)

    def _new_probing(self, dim: int, budget: int) -> Probing:
        tables, bits, probes = self.family.tables, self.family.bits, budget // PROBE_COST + 1
        return Probing(
            tables=tables,
            bits=bits,
            stored=self._stored,
            recent=self._recent,
            indexed=self._indexed,
            target=new_target(dim),
            nearest=Nearest(),
            bit_order=np.empty((tables, bits), np.int32),
            bit_costs=np.empty((tables, bits)),
            flips=Flip.array(tables + probes + 2),
            blocks=Block.array(2 * probes),
            votes=np.zeros(self._indexed, np.uint8),
            voted=np.empty(self._indexed + 1, np.int64),
            tally=np.empty(MOST_VOTES + 1, np.int64),
        )
