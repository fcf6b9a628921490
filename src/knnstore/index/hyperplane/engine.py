"""Searches a hyperplane family's blocks where they lie in LMDB's map."""

from functools import partial

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import costs
from knnstore.index.family import ApproximateEngine, Contents, Effort, Located, locate
from knnstore.index.flat import padded
from knnstore.index.hyperplane.model import ROW, Hyperplanes
from knnstore.index.hyperplane.signatures import Signatures
from knnstore.index.scratch import ScratchPool
from knnstore.index.voronoi.engine import VoronoiEngine
from knnstore.kernels.hyperplane_search import (
    PROBE_COST,
    SIGNATURE_BITS,
    SIGNATURE_WORDS,
    Flip,
    Members,
    Probing,
    Shelf,
    search_tables,
)
from knnstore.kernels.language.memory import aligned
from knnstore.kernels.top_k import Nearest, Request
from knnstore.storage import View

_ROWS_PER_MEASURED = 16  # measuring a greater share of the rows takes longer than an exact search


class HyperplaneEngine(ApproximateEngine):
    least_effort = Effort(0.9, 2.25)
    indulgence = 4.0  # whoever chose hyperplanes wants them used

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
        pool = ScratchPool(partial(_new_probing, family, signatures, self._stored, self._recent))
        super().__init__(partial(_probe, family), pool)

    def successor(self, request: Request) -> VoronoiEngine:
        return self._sketches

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

    def cost(self, scratch: Probing, request: Request) -> float:
        ranking = costs.signature_ranking(scratch.current("ranked"))
        return ranking + costs.reranking(scratch.current("measured"), request.rows.dim)


def _probe(
    family: Hyperplanes,
    probing: Probing,
    request: Request,
    queries: np.ndarray,
    count: int,
    found: np.ndarray,
    distances: np.ndarray,
) -> int:
    probing.margins[:count] = family.margins(queries.reshape(count, -1))
    return search_tables(probing, request, queries, count, found, distances)


def _new_probing(
    family: Hyperplanes, signatures: Signatures, stored: Shelf, recent: Shelf, count: int, k: int
) -> Probing:
    tables, bits, most_rows = family.tables, family.bits, recent.end_row  # a query that needs more is answered exactly
    probes, most_measured = most_rows // PROBE_COST + 2, most_rows // _ROWS_PER_MEASURED + 4 * padded(k + 1)
    return Probing(
        tables=tables,
        bits=bits,
        stored=stored,
        recent=recent,
        projector=signatures.projection.new_projector(1),
        thresholds=signatures.thresholds,
        point=aligned(signatures.projection.rank, np.float32),
        signature=aligned(SIGNATURE_WORDS, np.int64),
        nearest=Nearest(),
        margins=np.empty((count, tables * bits)),
        most_rows=most_rows,
        most_measured=most_measured,
        own_chances=np.empty(tables),
        escapes=np.empty(tables),
        bit_order=np.empty((tables, bits), np.int32),
        bit_costs=np.empty((tables, bits)),
        flips=Flip.array(tables + probes + 2),
        blocks=Members.array(2 * probes),
        is_listed=np.zeros(recent.end_row, np.uint8),
        listed=np.empty(2 * most_measured, np.int64),
        tally=np.empty(SIGNATURE_BITS + 2, np.int64),
    )
