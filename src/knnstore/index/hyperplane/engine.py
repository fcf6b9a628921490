"""Searches a hyperplane family's blocks where they lie in LMDB's map."""

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index.family import Contents, Effort, Located, locate, measuring_cost
from knnstore.index.hyperplane.model import ROW, Hyperplanes
from knnstore.index.hyperplane.signatures import Signatures
from knnstore.index.voronoi.engine import EXACTLY, VoronoiEngine
from knnstore.kernels.distances import Rows
from knnstore.kernels.hyperplane_search import (
    PROBE_COST,
    SIGNATURE_BITS,
    SIGNATURE_WORDS,
    Block,
    Flip,
    Probing,
    Shelf,
    search_tables,
)
from knnstore.kernels.language.memory import aligned
from knnstore.kernels.top_k import Nearest
from knnstore.storage import View
from knnstore.values.metrics import COSINE, SQEUCLIDEAN

_MEASURED_SHARE = 1 / 384  # of the rows ranked
_USUAL_SHARE = 0.95


def _angles(rows: Rows, margins: np.ndarray, kth: np.ndarray) -> np.ndarray:
    """Grows with the chance that a plane passes between a query and its k-th neighbour."""
    if rows.metric == COSINE:
        return kth
    spread = np.einsum("ij,ij->i", margins, margins) + 1e-300
    return np.asarray(kth / (spread if rows.metric == SQEUCLIDEAN else np.sqrt(spread)))


class HyperplaneEngine:
    """An effort is the base-2 logarithms of the rows ranked and the rows measured."""

    def __init__(
        self,
        view: View,
        family: Hyperplanes,
        contents: Contents,
        signatures: Signatures,
        signed: Contents,
        indexed: int,
        sketches: VoronoiEngine,
    ) -> None:
        self.family, self._signatures, self._sketches = family, signatures, sketches
        stored, boundary = locate(view, family.name), signed.summary["end_row"]
        totals = np.bincount(stored.tables, stored.lengths, minlength=family.tables)
        if len(totals) != family.tables or (totals != contents.summary["rows"] * ROW.itemsize).any():
            raise DamagedError("the index's hyperplane tables do not hold the rows that it lists")
        self._stored = self._shelf(stored, 0, boundary, signatures.address(view, boundary))
        self._recent_rows, parts = [], []
        for table, (codes, starts, rows) in enumerate(family.grouped(contents.recent)):
            self._recent_rows.append(rows)
            offsets = starts * ROW.itemsize
            parts.append((np.full(len(codes), table), codes, rows.ctypes.data + offsets[:-1], np.diff(offsets)))
        recent = Located(*map(np.concatenate, zip(*parts, strict=True)))
        self._recent = self._shelf(recent, boundary, indexed, signatures.by_row(signed.recent, boundary, indexed))
        self._spare: list[tuple[int, int, Probing]] = []

    def _shelf(self, located: Located, first_row: int, end_row: int, signatures: int | np.ndarray) -> Shelf:
        codes = located.codes.view(np.int64)  # kernels compare them signed
        order = np.lexsort((codes, located.tables))
        return Shelf(
            table_starts=np.searchsorted(located.tables[order], np.arange(self.family.tables + 1)),
            codes=codes[order],
            addresses=located.addresses[order],
            sizes=located.lengths[order] // ROW.itemsize,
            first_row=first_row,
            end_row=end_row,
            signatures=signatures,
        )

    def batch_size(self, k: int) -> int:
        return min(self.family.chunk_rows, 256, self._sketches.batch_size(k))

    def search(self, rows: Rows, effort: Effort, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> int:
        budget, measured, (count, k) = int(2**effort.reach), int(2**effort.depth), found.shape
        try:
            scratch = self._spare.pop()
        except IndexError:
            scratch = None
        if scratch is None or scratch[0] < budget or scratch[1] < measured:
            scratch = budget, measured, self._new_probing(budget, measured)
        margins = self.family.margins(queries)
        outcome = search_tables(scratch[2], rows, budget, measured, k, queries, margins, count, found, distances)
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
        return len(queries) * (4 * 2**effort.reach + 2**effort.depth * 3 * measuring_cost(rows))

    def hardness(self, rows: Rows, queries: np.ndarray, k: int, true_kth: np.ndarray) -> np.ndarray:
        return _angles(rows, self.family.margins(queries), true_kth)

    def effort(self, k: int, level: float, missed: float, hardness: np.ndarray) -> Effort:
        usual = float(np.quantile(hardness, _USUAL_SHARE))
        budget = (1024 + 32 * k) * 2 ** (0.75 * level)
        return Effort(np.log2(budget), np.log2(budget * _MEASURED_SHARE + 4 * k), usual)

    def _new_probing(self, budget: int, measured: int) -> Probing:
        tables, bits, probes = self.family.tables, self.family.bits, budget // PROBE_COST + 1
        projection = self._signatures.projection
        return Probing(
            tables=tables,
            bits=bits,
            stored=self._stored,
            recent=self._recent,
            projector=projection.new_projector(1),
            thresholds=self._signatures.thresholds,
            point=aligned(projection.space.width, np.float32),
            signature=aligned(SIGNATURE_WORDS, np.int64),
            nearest=Nearest(),
            bit_order=np.empty((tables, bits), np.int32),
            bit_costs=np.empty((tables, bits)),
            flips=Flip.array(tables + probes + 2),
            blocks=Block.array(2 * probes),
            is_listed=np.zeros(self._recent.end_row, np.uint8),
            listed=np.empty(2 * measured, np.int64),
            tally=np.empty(SIGNATURE_BITS + 2, np.int64),
        )
