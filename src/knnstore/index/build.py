"""Builds the index and keeps it level with the records. The caller holds the upkeep lock, never the writer's."""

import copy
import itertools
import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec, kinds
from knnstore.index.boxes import Boxes
from knnstore.index.calibration import QUERIES_FOR_K, calibrate
from knnstore.index.family import Part, stored_buckets
from knnstore.index.flat import kernel_rows
from knnstore.index.header import HEADER_KEY, Header, read_header
from knnstore.index.hyperplane.model import Hyperplanes
from knnstore.index.hyperplane.signatures import Signatures
from knnstore.index.keywords.recipe import recipe_of
from knnstore.index.opened import CALIBRATION_KEY, Opened, part_key, read_contents, read_parts, summary_key
from knnstore.index.schedule import (
    CALIBRATE_FROM,
    Step,
    changes_of,
    needs_calibration,
    next_step,
    ongoing_drift,
    parts_for,
)
from knnstore.index.threads import in_parallel, spans
from knnstore.index.trial_queries import trial_kinds
from knnstore.index.voronoi.model import Voronoi
from knnstore.index.voronoi.projection import MOST_LONG_ROWS
from knnstore.storage import Generation, IndexDraft, Records, Settings, View
from knnstore.values.progress import advance

_ROWS_PER_PIECE = 1 << 16
_MOST_ROUNDS = 3  # other writers may add as fast as we catch up


class _OutgrownError(Exception):
    """What was learned no longer fits the data."""


def catch_up(generation: Generation, threads: int | None) -> None:
    for _ in range(_MOST_ROUNDS):
        with generation.read() as view:
            step, drifted_from = next_step(view), ongoing_drift(view)
        if step is None:
            return
        try:
            if step is not Step.LEARN:
                (_log if step is Step.LOG else _merge)(generation, threads)
        except (_OutgrownError, DamagedError):
            step = Step.LEARN
        if step is Step.LEARN:
            build_index(generation, threads, None, drifted_from)


def build_index(
    generation: Generation, threads: int | None, settings: Settings | None = None, drifted_from: int = 0
) -> None:
    records = generation.records()
    if settings is not None:
        records = copy.copy(records)
        records.settings = settings
    rows, live, names = kernel_rows(records, in_order=True), records.live_rows(), parts_for(records)
    parts: dict[str, Any] = {}
    advance("Learning")
    if "hyperplane" in names:
        parts["hyperplane"] = Hyperplanes.learn(rows, live, records.settings)
    if "voronoi" in names:
        approximate = names == ["voronoi"] and records.live >= CALIBRATE_FROM
        parts["voronoi"] = Voronoi.learn(rows, live, records.settings.seed, approximate, threads)
    if "signatures" in names:
        parts["signatures"] = Signatures.learn(rows, live, parts["voronoi"].projection, parts["hyperplane"])
    if "boxes" in names:
        parts["boxes"] = Boxes.learn(rows)
    planes, sketched = parts.get("hyperplane"), parts.get("voronoi")
    header = Header(
        model=os.urandom(8),
        parts=names,
        learned_live=records.live,
        learned_rows=records.rows,
        drifted_from=drifted_from,
        tables=planes.tables if planes else 1,
        bits=planes.bits if planes else None,
        sketch_dim=sketched.projection.rank if sketched else None,
        long_rows=sketched.projection.long_rows(rows, live) if sketched else [],
        text=recipe_of(records.settings),
    )
    with generation.new_index() as draft:
        for upkeep in kinds.upkeeps(header.parts, header.text).values():
            header = replace(header, **upkeep.build(draft, records, threads))
        encoded = {name: _encoded(part, records, live, threads) for name, part in parts.items()}
        header = _write_blocks(generation, draft, records, header, parts, encoded)
        _write_calibration(draft, records, header, parts, threads)
        draft.publish(settings, codec.pack(planes.fields()) if planes else None)


def recalibrate(generation: Generation, threads: int | None) -> None:
    try:
        _merge(generation, threads, recalibrating=True)
    except (_OutgrownError, DamagedError):
        build_index(generation, threads)


def _current(view: View) -> tuple[Header, dict[str, Any], np.ndarray]:
    """The index's state, and the live rows of the tail."""
    header, records = read_header(view), view.records
    if header is None or header.text != recipe_of(records.settings):
        raise _OutgrownError
    parts, tail = read_parts(view, header), np.arange(header.indexed, records.rows)
    tail = tail[records.are_alive(tail)]
    if sketched := parts.get("voronoi"):
        header = replace(header, long_rows=header.long_rows + sketched.projection.long_rows(kernel_rows(records), tail))
        if len(header.long_rows) > MOST_LONG_ROWS:
            raise _OutgrownError
    return header, parts, tail


def _encoded(part: Part, records: Records, listed: np.ndarray, threads: int | None) -> Iterator[np.ndarray]:
    rows = kernel_rows(records, in_order=True)

    def encode(piece: np.ndarray, span: slice) -> np.ndarray:
        return part.encode(rows, piece[span])

    for span in spans(len(listed), _ROWS_PER_PIECE):
        yield from in_parallel(partial(encode, listed[span]), span.stop - span.start, threads, 256, 4096)
        advance("Indexing", span.stop - span.start, len(listed))


def _log(generation: Generation, threads: int | None) -> None:
    with generation.read() as view:
        records, (header, parts, tail) = view.records, _current(view)
    items = [
        ("log", codec.log_key(name, header.indexed), b"".join(map(bytes, _encoded(part, records, tail, threads))))
        for name, part in parts.items()
    ]
    words: list[tuple[str, bytes, bytes]] = []
    for name, upkeep in kinds.upkeeps(header.parts, header.text).items():
        (words if name == "words" else items).extend(upkeep.log_items(records, header.indexed))
    header = replace(
        header,
        indexed=records.rows,
        log_bytes=header.log_bytes + sum(len(item[2]) for item in items),
        text_log_bytes=header.text_log_bytes + sum(len(item[2]) for item in words),
    )
    generation.extend_index([*items, *words, ("head", HEADER_KEY, header.packed())])


def _merge(generation: Generation, threads: int | None, recalibrating: bool = False) -> None:
    """Blocks are never rewritten in place: a new file has no free pages, and readers' addresses stay good."""
    with generation.new_index() as draft, ExitStack() as readers:
        with generation.read() as view:
            records, (header, parts, tail) = view.records, _current(view)
            carried = {}
            if sketched := parts.get("voronoi"):
                summary, logged = read_contents(view, sketched)
                recent = np.concatenate([logged, *_encoded(sketched, records, tail, threads)])
                if sketched.has_drifted(recent, summary["own"]):
                    unlike, earlier = (
                        np.unique(sketched.encoded_rows(recent)).astype(np.int64),
                        int(summary["own"].sum()),
                    )
                    sketched = sketched.extended(kernel_rows(records), unlike, earlier, records.settings.seed, threads)
                    parts["voronoi"], recent = sketched, np.concatenate([*_encoded(sketched, records, unlike, threads)])
                    header = replace(header, model=os.urandom(8), drifted_from=int(unlike[0]))
                surviving = _surviving(generation, records, sketched, summary["radii"], recent)
                carried["voronoi"] = readers.enter_context(closing(surviving))
            calibration = view.index_get("head", CALIBRATION_KEY)
        for upkeep in kinds.upkeeps(header.parts, header.text).values():
            header = replace(header, **upkeep.merge(generation, draft, records, header.indexed, threads))
        # Only sketches are worth carrying over. The other parts cost little more to encode again.
        live = records.live_rows()
        encoded = {name: _encoded(part, records, live, threads) for name, part in parts.items()} | carried
        header = _write_blocks(generation, draft, records, header, parts, encoded)
        if recalibrating or calibration is None or needs_calibration(records, header):
            _write_calibration(draft, records, header, parts, threads)
        else:
            draft.replace("head", CALIBRATION_KEY, calibration)
            draft.replace("head", HEADER_KEY, header.packed())
        draft.publish()


def _surviving(
    generation: Generation, records: Records, family: Voronoi, radii: np.ndarray, recent: np.ndarray
) -> Generator[np.ndarray, None, None]:
    """It holds a view until it is closed."""

    def alive(encoded: np.ndarray) -> np.ndarray:
        return encoded if records.alive is None else encoded[records.are_alive(family.encoded_rows(encoded))]

    with generation.read() as view:
        for _, bucket, block in stored_buckets(view, family):
            yield alive(family.decode(bucket, block, radii[bucket]))
    yield alive(recent)


@contextmanager
def _spooled(folder: str, part: Part, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The pieces as one matrix in a nameless file, so that sorting a large index takes little private memory."""
    with tempfile.TemporaryFile(dir=folder, buffering=1 << 20) as file:
        for piece in pieces:
            file.write(piece.data)
        file.flush()
        records = np.memmap(file, part.record_dtype, "r") if file.tell() else np.zeros(0, part.record_dtype)
        yield np.asarray(records).reshape(-1, part.record_width)


def _write_blocks(
    generation: Generation,
    draft: IndexDraft,
    records: Records,
    header: Header,
    parts: dict[str, Any],
    encoded: dict[str, Any],
) -> Header:
    counts = []
    for name, part in parts.items():
        with _spooled(generation.path, part, encoded[name]) as matrix:
            blocks, summary = part.blocks(matrix)
            counter = itertools.count()
            draft.put(name, (block for block, _ in zip(blocks, counter, strict=False)))
        counts.append(next(counter))
        draft.replace("head", part_key(name), codec.pack(part.fields()))
        draft.replace("head", summary_key(name), codec.pack(summary))
    return replace(
        header,
        indexed=records.rows,
        log_bytes=0,
        text_log_bytes=0,
        merged_changes=changes_of(records),
        buckets=counts[0] if counts else header.buckets,
    )


def _write_calibration(
    draft: IndexDraft, records: Records, header: Header, parts: dict[str, Any], threads: int | None
) -> None:
    header, calibration = replace(header, calibrated_changes=changes_of(records)), None
    if parts:  # or else the kind's own part has said whether it is calibrated
        header = replace(header, calibrated=False)
    if records.live >= CALIBRATE_FROM and ("signatures" in parts or list(parts) == ["voronoi"]):
        advance("Calibrating")
        with draft.read() as view:
            opened = Opened(view, header, parts)
            assert opened.sketches is not None and opened.approximate is not None
            kinds = trial_kinds(view, records, parts["voronoi"], header, max(QUERIES_FOR_K.values()))
            calibration = calibrate(opened.approximate, opened.sketches, kinds, records.vectors_in_order, threads)
    if calibration is not None:
        draft.replace("head", CALIBRATION_KEY, codec.pack(calibration.fields()))
        header = replace(header, calibrated=True)
    draft.replace("head", HEADER_KEY, header.packed())
