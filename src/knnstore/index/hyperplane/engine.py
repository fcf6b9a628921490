"""Searches a hyperplane family's blocks where they lie in LMDB's map."""

from functools import partial
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import costs
from knnstore.index.family import ApproximateEngine, Contents, Effort, Located, locate
from knnstore.index.flat import padded
from knnstore.index.hyperplane.model import ROW, Hyperplanes
from knnstore.index.hyperplane.signatures import Signatures, by_row
from knnstore.index.scratch import ScratchPool
from knnstore.index.voronoi.engine import VoronoiEngine
from knnstore.kernels.hyperplane_probes import PLANES_AT_ONCE, Flip, Probes
from knnstore.kernels.hyperplane_ranking import (
    HEAD_SCORES,
    PIECE,
    SCORES,
    SIGNATURE_WORDS,
    SPARE_SLOTS,
    Ranking,
    Signed,
    Tally,
)
from knnstore.kernels.hyperplane_search import PROBE_COST, BucketTable, Members, Probing, home_slot, search_tables
from knnstore.kernels.language.memory import aligned, aligned_copy, in_python
from knnstore.kernels.projector import TOGETHER, Projector
from knnstore.kernels.top_k import Nearest, Request
from knnstore.storage import View

_ROWS_PER_MEASURED = 16  # measuring a greater share of the rows takes longer than an exact search
_HEADS_PER_SIGNATURE = 3  # in cost
_BATCH = 256
_LEAD_ROWS, _MOST_LEADS = 2048, 8  # of a first round

_home_slots: Any = in_python(home_slot)  # type: ignore[arg-type]


class HyperplaneEngine(ApproximateEngine):
    least_effort = Effort(0.9, 1.0)
    cost_allowance = 4.0  # whoever chose hyperplanes wants them used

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
        self._sketches = sketches
        stored, boundary = locate(view, family.name), signed.summary["end_row"]
        totals = np.bincount(stored.tables, stored.lengths, minlength=family.tables)
        if len(totals) != family.tables or (totals != contents.summary["rows"] * ROW.itemsize).any():
            raise DamagedError("the index's hyperplane tables do not hold the rows that it lists")
        self._stored = _bucket_table(stored, signatures.stored(view, boundary))
        self._recent_rows, parts = [], []
        for table, (codes, starts, rows) in enumerate(family.grouped(contents.recent)):
            self._recent_rows.append(rows)
            offsets = starts * ROW.itemsize
            parts.append((np.full(len(codes), table), codes, rows.ctypes.data + offsets[:-1], np.diff(offsets)))
        recent = Located(*map(np.concatenate, zip(*parts, strict=True)))
        self._recent = _bucket_table(recent, by_row(signed.recent, boundary, indexed))
        sizes = stored.lengths / ROW.itemsize
        own_size = (sizes @ sizes + 1) / (sizes.sum() + 1)  # of the bucket that a row is in, on average
        leads = int(np.clip(_LEAD_ROWS / own_size, 1, _MOST_LEADS))
        pool = ScratchPool(partial(_new_probing, family, signatures, self._stored, self._recent, leads))
        super().__init__(search_tables, pool)

    def successor(self, request: Request) -> VoronoiEngine:
        return self._sketches

    def batch_size(self, k: int) -> int:
        return min(_BATCH, self._sketches.batch_size(k))

    def cost(self, scratch: Probing, request: Request) -> float:
        ranked = scratch.current("ranked") / _HEADS_PER_SIGNATURE + scratch.ranking.current("scored")
        return costs.signature_ranking(ranked) + costs.reranking(scratch.current("measured"), request.rows.dim)


def _bucket_table(located: Located, signed: Signed) -> BucketTable:
    codes, count = located.codes.view(np.int64), len(located.codes)  # kernels take them signed
    home_count = 3 * count // 2 + 1
    homes = _home_slots(located.tables, codes, home_count)
    order, places = np.argsort(homes), np.arange(count)
    slots = np.maximum.accumulate(homes[order] - places) + places  # each at home, or else after the one before
    buckets = Members.array(max(home_count, int(slots.max(initial=0)) + 1) + 1)
    columns = {
        "table": located.tables,
        "code": codes,
        "rows": located.addresses,
        "size": located.lengths // ROW.itemsize,
    }
    for name, column in columns.items():
        buckets.slots[name][slots] = column[order]
    return BucketTable(buckets=buckets, homes=home_count, signed=signed)


def _new_probes(family: Hyperplanes, signatures: Signatures, projector: Projector, most: int) -> Probes:
    tables, planes, space = family.tables, len(signatures.offsets), signatures.planes.space
    sums = aligned((TOGETHER, PLANES_AT_ONCE), np.int32)
    return Probes(
        tables=tables,
        bits=family.bits,
        hasher=projector.replaced(space=space.replaced(rank=PLANES_AT_ONCE), sums=sums),
        planes=space.basis,
        offsets=aligned_copy(signatures.offsets),
        margins=aligned(planes, np.float32),
        own_codes=np.empty(tables, np.int64),
        bit_order=np.zeros(planes, np.int32),
        bit_costs=aligned(planes + padded(family.bits), np.float32),
        flips=Flip.array(tables + most + 2),
        made=Flip.array(most),
        odds=aligned(planes, np.float32),
        own_chances=np.empty(tables),
        escapes=np.empty(tables),
    )


def _new_probing(
    family: Hyperplanes,
    signatures: Signatures,
    stored: BucketTable,
    recent: BucketTable,
    leads: int,
    count: int,
    k: int,
) -> Probing:
    rows, projector = recent.signed.first_row + recent.signed.count, signatures.projection.new_projector(1)
    most_probes, most_measured = rows // PROBE_COST + 1, rows // _ROWS_PER_MEASURED + 4 * padded(k + 1)
    ranking = Ranking(
        thresholds=aligned_copy(signatures.thresholds),
        signature=aligned(SIGNATURE_WORDS, np.int64),
        sure=aligned(SIGNATURE_WORDS, np.int64),
        stamps=np.zeros(rows, np.uint8),
        stamp_count=rows,
        head_scores=aligned(PIECE, np.int32),
        waiting=np.empty(PIECE, np.int32),
        listed=np.empty(rows, np.int64),
        best_heads=Tally(counts=np.empty(HEAD_SCORES, np.int32), size=HEAD_SCORES),
        best=Tally(counts=np.empty(SCORES, np.int32), size=SCORES),
    )
    return Probing(
        stored=stored,
        recent=recent,
        projector=projector,
        other=signatures.projection.new_projector(1),
        point=aligned(signatures.projection.rank, np.float32),
        probes=_new_probes(family, signatures, projector, most_probes),
        ranking=ranking,
        nearest=Nearest(),
        leads=leads,
        most_rows=rows,
        most_measured=most_measured,
        blocks=np.empty(most_probes, np.int64),
        slots=np.empty(rows + SPARE_SLOTS, np.int32),
        taken=np.empty(most_measured, np.int64),
    )
