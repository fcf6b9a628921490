"""Builds the index and keeps it level with the records. The caller holds the upkeep lock, never the writer's."""

import copy
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.calibration import CALIBRATE_FROM, calibrate
from knnstore.index.family import Family, stored_buckets
from knnstore.index.flat import rows_of
from knnstore.index.head import PROGRESS_KEY, Progress, read_part, read_progress
from knnstore.index.hyperplane import Hyperplanes
from knnstore.index.opened import CALIBRATION_KEY, Opened, family_key, read_families, read_log, summary_key
from knnstore.index.schedule import Step, changes_of, families_for, needs_calibration, next_step
from knnstore.index.voronoi import Voronoi
from knnstore.index.workers import in_parallel, spans

if TYPE_CHECKING:
    from knnstore.storage import Generation, IndexDraft, Reading, Records, Settings

_ROWS_PER_PIECE = 1 << 16
_DRIFT_GROWTH = 0.35  # drifting data is relearned whenever it has grown by this share
_MOST_ROUNDS = 3  # other writers may add as fast as we catch up


class _OutgrownError(Exception):
    """What was learned no longer fits the data."""


def keep_up(generation: "Generation", threads: int | None) -> None:
    for _ in range(_MOST_ROUNDS):
        with generation.read() as reading:
            step = next_step(reading)
        if step is None:
            return
        try:
            if step is not Step.LEARN:
                (_log if step is Step.LOG else _merge)(generation, threads)
        except (_OutgrownError, DamagedError):
            step = Step.LEARN
        if step is Step.LEARN:
            rebuild(generation, threads)


def rebuild(generation: "Generation", threads: int | None, settings: "Settings | None" = None) -> None:
    records = generation.records()
    if settings is not None:
        records = copy.copy(records)
        records.settings = settings
    rows, live, names = rows_of(records, in_order=True), records.live_rows(), families_for(records)
    families: dict[str, Any] = {}
    if "hyperplane" in names:
        families["hyperplane"] = Hyperplanes.learn(rows, live, records.settings)
    if "voronoi" in names:
        approximate = not families and records.live >= CALIBRATE_FROM
        families["voronoi"] = Voronoi.learn(rows, live, records.settings.seed, approximate, threads)
    planes, sketched = families.get("hyperplane"), families.get("voronoi")
    progress = Progress(
        model=os.urandom(8),
        families=names,
        learned_live=records.live,
        learned_rows=records.rows,
        tables=planes.tables if planes else 1,
        bits=planes.bits if planes else None,
        sketch_dim=sketched.projection.rank if sketched else None,
    )
    with generation.new_index() as draft:
        encoded = {name: _encoded(family, records, live, threads) for name, family in families.items()}
        progress = _write_blocks(generation, draft, records, progress, families, encoded)
        _write_calibration(draft, records, progress, families, threads)
        draft.publish(settings, codec.pack(planes.fields()) if planes else None)


def recalibrate(generation: "Generation", threads: int | None) -> None:
    try:
        _merge(generation, threads, recalibrating=True)
    except (_OutgrownError, DamagedError):
        rebuild(generation, threads)


def _current(reading: "Reading") -> tuple[Progress, dict[str, Any], np.ndarray]:
    """The index's state, and the live rows of the tail."""
    progress, records = read_progress(reading), reading.records
    if progress is None:
        raise _OutgrownError
    families, tail = read_families(reading, progress), np.arange(progress.indexed, records.rows)
    tail = tail[records.are_alive(tail)]
    if "voronoi" in families and not families["voronoi"].projection.holds(rows_of(records), tail):
        raise _OutgrownError
    return progress, families, tail


def _encoded(family: Family, records: "Records", listed: np.ndarray, threads: int | None) -> Iterator[np.ndarray]:
    rows = rows_of(records, in_order=True)
    for span in spans(len(listed), _ROWS_PER_PIECE):
        piece = listed[span]
        yield from in_parallel(
            lambda part, piece=piece: family.encode(rows, piece[part]), len(piece), threads, 256, 4096
        )


def _log(generation: "Generation", threads: int | None) -> None:
    with generation.read() as reading:
        records, (progress, families, tail) = reading.records, _current(reading)
    items = [
        ("log", codec.log_key(name, progress.indexed), b"".join(_encoded(family, records, tail, threads)))
        for name, family in families.items()
    ]
    progress = replace(
        progress, indexed=records.rows, log_bytes=progress.log_bytes + sum(len(item[2]) for item in items)
    )
    generation.extend_index([*items, ("head", PROGRESS_KEY, progress.packed())])


def _merge(generation: "Generation", threads: int | None, recalibrating: bool = False) -> None:
    """Blocks are never rewritten in place: a new file has no free pages, and readers' addresses stay good."""
    with generation.new_index() as draft:
        with generation.read() as reading:
            records, (progress, families, tail) = reading.records, _current(reading)
            encoded: dict[str, Iterable[np.ndarray]] = {}
            if planes := families.get("hyperplane"):
                encoded["hyperplane"] = _encoded(planes, records, records.live_rows(), threads)
            if sketched := families.get("voronoi"):
                summary = read_part(reading, summary_key("voronoi"))
                recent = np.concatenate([read_log(reading, sketched), *_encoded(sketched, records, tail, threads)])
                if sketched.has_drifted(recent, summary["own"]):
                    if records.rows - progress.learned_rows >= _DRIFT_GROWTH * progress.learned_live:
                        raise _OutgrownError
                    recalibrating, progress = True, replace(progress, drifted=True)
                encoded["voronoi"] = _surviving(generation, records, sketched, summary["radii"], recent)
            calibration = reading.index_get("head", CALIBRATION_KEY)
        progress = _write_blocks(generation, draft, records, progress, families, encoded)
        if recalibrating or calibration is None or needs_calibration(records, progress):
            _write_calibration(draft, records, progress, families, threads)
        else:
            draft.replace("head", CALIBRATION_KEY, calibration)
            draft.replace("head", PROGRESS_KEY, progress.packed())
        draft.publish(None, codec.pack(planes.fields()) if planes else None)


def _surviving(
    generation: "Generation", records: "Records", family: Voronoi, radii: np.ndarray, recent: np.ndarray
) -> Iterator[np.ndarray]:
    def alive(encoded: np.ndarray) -> np.ndarray:
        return encoded if records.alive is None else encoded[records.are_alive(family.rows_of(encoded))]

    with generation.read() as reading:
        for _, bucket, block in stored_buckets(reading, family):
            yield alive(family.decode(bucket, block, radii[bucket]))
    yield alive(recent)


@contextmanager
def _spooled(folder: str, family: Family, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The pieces as one matrix in a nameless file, so that sorting a large index takes little private memory."""
    with tempfile.TemporaryFile(dir=folder, buffering=1 << 20) as file:
        for piece in pieces:
            file.write(piece.data)
        file.flush()
        records = np.memmap(file, family.record_dtype, "r") if file.tell() else np.zeros(0, family.record_dtype)
        yield np.asarray(records).reshape(-1, family.record_width)


def _write_blocks(
    generation: "Generation",
    draft: "IndexDraft",
    records: "Records",
    progress: Progress,
    families: dict[str, Any],
    encoded: dict[str, Any],
) -> Progress:
    counts = []
    for name, family in families.items():
        with _spooled(generation.path, family, encoded[name]) as matrix:
            blocks, summary = family.blocks(matrix)
            counter = itertools.count()
            draft.put(name, (block for block, _ in zip(blocks, counter, strict=False)))
        counts.append(next(counter))
        draft.replace("head", family_key(name), codec.pack(family.fields()))
        draft.replace("head", summary_key(name), codec.pack(summary))
    return replace(
        progress,
        indexed=records.rows,
        log_bytes=0,
        merged_changes=changes_of(records),
        buckets=counts[0] if counts else 0,
    )


def _write_calibration(
    draft: "IndexDraft", records: "Records", progress: Progress, families: dict[str, Any], threads: int | None
) -> None:
    progress, calibration = replace(progress, calibrated=False, calibrated_changes=changes_of(records)), None
    # Planes cannot tell which rows have a large inner product with a query, so such a store searches exactly.
    is_hopeless = "hyperplane" in families and records.settings.metric == "dot"
    if "voronoi" in families and records.live >= CALIBRATE_FROM and not is_hopeless:
        with draft.read() as reading:
            opened = Opened(reading, progress, families)
            assert opened.sketches is not None and opened.approximate is not None
            queries, drifted_from = reading.calibration_queries(), progress.learned_rows if progress.drifted else None
            calibration = calibrate(records, opened.approximate, opened.sketches, queries, drifted_from, threads)
    if calibration is not None:
        draft.replace("head", CALIBRATION_KEY, codec.pack(calibration.fields()))
    draft.replace("head", PROGRESS_KEY, replace(progress, calibrated=calibration is not None).packed())
