"""Adding a table to a store, new or not, as one transaction."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import knnstore
from knnstore.errors import InputError, StorageError
from knnstore.predict.choice import checked_task
from knnstore.storage.disk import sync_folder
from knnstore.tables import encoding
from knnstore.tables.learning import Choices, Column, Learner
from knnstore.tables.matching import Match, match_columns, split_if_chosen
from knnstore.tables.readers import Source, open_table
from knnstore.tables.readers.arrays import ArrayTable
from knnstore.tables.readers.joined import JoinedTable
from knnstore.tables.restoring import Batch, find_manifest, restored_batches
from knnstore.tables.schema import SCHEMA_ATTRIBUTE, schema_of
from knnstore.tables.table import Chunk, Reading, Table, counted, listed

Columns = Column | Sequence[Column] | None
# Called with the name of a stage, the rows just done, and the rows in all if that is known.
Progress = Callable[[str, int, int | None], None]


class Added(NamedTuple):
    """How many rows went in, how many points the store now has, and each thing that was decided on the way."""

    rows: int
    total: int
    notes: list[str]


@dataclass
class _Plan:
    batches: Iterator[Batch]
    settings: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)


def as_columns(columns: Columns) -> list[Column]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def add_table(
    path: str | os.PathLike[str],
    source: Source,
    *,
    target: Column | None = None,
    id: Column | None = None,
    features: Columns = None,
    metadata: Columns = None,
    categorical: Columns = None,
    ignore: Columns = None,
    targets_from: Source = None,
    ids_from: Source = None,
    task: str | None = None,
    standardize: bool | None = None,
    upsert: bool = False,
    skip_unlabelled: bool = False,
    reading: Reading | None = None,
    progress: Progress = lambda stage, rows, total: None,
    **settings: Any,
) -> Added:
    """Add every row of a file or a DataFrame to the store at `path`, which is made if need be; or add none.

    Columns go by name, or by number from 1. The options are those of `knnstore add`, and `settings` go to
    `knnstore.open`. The first table fixes how columns become vectors; later ones are matched to it.
    """
    roles = {
        "target": target,
        "id": id,
        "features": features,
        "metadata": metadata,
        "categorical": categorical,
        "ignore": ignore,
    }
    choices = Choices(task=task and checked_task(task), **{role: as_columns(given) for role, given in roles.items()})
    folder = Path(path)
    with ExitStack() as cleanup:
        store = None
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            store = cleanup.enter_context(knnstore.open(folder, "r+", **settings))
        schema = None if store is None else schema_of(store)
        expected = choices.names() + (schema.columns if schema and schema.has_header else [])
        table = cleanup.enter_context(open_table(source, reading, expected=expected))
        if isinstance(table, ArrayTable) and len(table.shape) == 1:
            raise InputError(
                f"{table.label} is 1-D; use reshape(1, -1) for one point, or reshape(-1, 1) for one feature"
            )
        split_if_chosen(table, choices)
        for side, name in ((targets_from, "target"), (ids_from, "id")):
            if side is not None:
                table = JoinedTable(table, cleanup.enter_context(open_side_table(side)), name)
        job = _Job(table, source, choices, standardize, skip_unlabelled, upsert, progress)
        if store is None:
            return job.create(folder, settings)
        return job.write(store, job.plan_for(store))


def open_side_table(source: Source) -> Any:
    """A file of targets or IDs: a 1-D array, or text with one value on each line and no header."""
    return open_table(source, Reading(separator="\t", header=False, skip=0, skip_footer=0))


@dataclass
class _Job:
    table: Table
    source: Source
    choices: Choices
    standardize: bool | None
    skip_unlabelled: bool
    upsert: bool
    progress: Progress

    def create(self, folder: Path, settings: dict[str, Any]) -> Added:
        """Fill the store under another name, so that a failure or a crash leaves none behind."""
        plan = self._first_plan(settings.get("metric") or self.table.metric)
        settings = plan.settings | {name: value for name, value in settings.items() if value is not None}
        if folder.exists():
            # An empty folder may be a mount point, which cannot be replaced.
            return self._fill_empty_folder(folder, settings, plan)
        if not folder.parent.is_dir():
            raise StorageError(f"cannot make {folder}: there is no folder {folder.parent}")
        draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with knnstore.open(draft, "x", **settings) as store:
                added = self.write(store, plan)
            try:
                draft.rename(folder)
            except OSError as error:
                raise StorageError(f"{folder} was made by someone else meanwhile, so nothing was added") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        sync_folder(str(folder.parent))
        return added

    def _fill_empty_folder(self, folder: Path, settings: dict[str, Any], plan: _Plan) -> Added:
        with knnstore.open(folder, "x", **settings) as store:
            try:
                return self.write(store, plan)
            except BaseException:
                if not len(store):
                    store.close()
                    for entry in folder.iterdir():
                        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
                raise

    def _first_plan(self, metric: str | None, can_scale: bool = True) -> _Plan:
        table = self.table
        if manifest := self._manifest():
            table.notes = ["Restored the settings of the exported store."]
            return _Plan(restored_batches(table, self.source, manifest), manifest["settings"], manifest["attributes"])
        learner = Learner(table, self.choices, lambda rows: self.progress("Reading", rows, table.row_count))
        match = match_columns(table, learner.schema, learner.schema.dim, Choices())
        settings: dict[str, Any] = {"metric": metric, "dtype": learner.dtype}
        if (deviations := learner.deviations(self.standardize, metric, can_scale)) is not None:
            settings["standardize"] = deviations
        batches = self._batches(match, None, learner.target_kind)
        return _Plan(batches, settings, {SCHEMA_ATTRIBUTE: learner.schema.as_attribute()})

    def _manifest(self) -> dict[str, Any] | None:
        return None if self.choices.names() else find_manifest(self.table, self.source)

    def plan_for(self, store: "knnstore.Store") -> _Plan:
        table, info, schema = self.table, store.info(), schema_of(store)
        if self.standardize not in (None, bool(info["standardize"])):
            raise InputError(f"the scaling of {store.path} was fixed when it was made; see rebuild --standardize")
        if info["ids"] is None:
            return self._first_plan(store.metric, can_scale=False)
        if manifest := self._manifest():
            theirs = manifest["attributes"].get(SCHEMA_ATTRIBUTE)
            if schema and theirs and _coordinates(theirs) != _coordinates(schema.as_attribute()):
                raise InputError(f"{table.label} was exported from a store with other columns than {store.path}")
            return _Plan(restored_batches(table, self.source, manifest))
        if self.choices.categorical or self.choices.task not in (None, schema and schema.task):
            table.notes.append("--categorical and --task count only when a store is made.")
        match = match_columns(table, schema, info["dim"], self.choices)
        needed = {
            "--target": info["targets"] and match.target is None,
            "--id": schema and schema.id and match.id is None,
        }
        for option in compress(needed, needed.values()):
            name = schema and (schema.id if option == "--id" else schema.target)
            column = f"the store's {option[2:]} column" + (f" {name!r}" if name else "")
            raise InputError(f"{table.label} lacks {column}; if it has another name, give that with {option}")
        known = {*match.positions, *table.select(self.choices.ignore)}
        unused = [name for at, name in enumerate(table.names) if at not in known]
        if unused := [name for name in unused if not schema or name not in schema.columns]:
            table.notes.append(
                f"Left out, since the store has no such column (--metadata keeps one): {listed(unused)}."
            )
        return _Plan(self._batches(match, info["ids"], info["targets"] or "float"))

    def _batches(self, match: Match, id_kind: str | None, target_kind: str | None) -> Iterator[Batch]:
        table, skipped = self.table, 0
        if match.id is not None:
            id_kind = id_kind or encoding.id_kind(table, match.id)
        for chunk in table.chunks(match.positions):
            targets = None
            if match.target is not None and target_kind:
                labelled = labelled_rows(table, chunk, match.target, target_kind, self.skip_unlabelled)
                skipped += len(chunk) - len(labelled)
                if not (chunk := labelled):
                    continue
                targets = encoding.read_targets(table, chunk, match.target, target_kind)
            ids = None if match.id is None else encoding.read_ids(table, chunk, match.id, id_kind or "str")
            metadata = encoding.read_metadata(table, chunk, match.metadata) if match.metadata else None
            yield Batch(match.encoder.vectors(chunk), ids, targets, metadata, chunk.places)
        table.notes += match.encoder.notes()
        if skipped:
            table.notes.append(f"Skipped {counted(skipped, 'row')} without a target.")

    def write(self, store: "knnstore.Store", plan: _Plan) -> Added:
        rows = 0
        with store.transaction() as transaction:
            for name, value in plan.attributes.items():
                transaction.set_attribute(name, value)
            for batch in plan.batches:
                if self.upsert and batch.ids is None:
                    raise InputError("--upsert needs IDs; name their column with --id")
                put = transaction.upsert if self.upsert else transaction.add
                try:
                    put(batch.vectors, batch.ids, targets=batch.targets, metadata=batch.metadata)
                except InputError as error:
                    raise InputError(_in_file_terms(str(error), self.table, batch)) from error
                rows += len(batch.vectors)
                self.progress("Adding", len(batch.vectors), self.table.row_count)
            if not rows:
                raise InputError(f"{self.table.label} has no rows to add")
            self.progress("Indexing", 0, None)
        return Added(rows, len(store), self.table.notes)


def _in_file_terms(message: str, table: Table, batch: Batch) -> str:
    """The store counts rows from 0 within a batch. Quoted text, such as an ID, is left alone."""

    def renumbered(match: re.Match[str]) -> str:
        if not match["rows"]:
            return match[0]
        numbers = re.sub(r"[0-9]+", lambda row: str(batch.places[int(row[0])]), match["rows"])
        return f"{table.unit}{match['plural']} {numbers}"

    pattern = r"""(?<!\w)('.*?'|".*?")|\brow(?P<plural>s?) (?P<rows>[0-9]+(?: and [0-9]+)?)"""
    return f"{table.label}: {re.sub(pattern, renumbered, message)}"


def labelled_rows(table: Table, chunk: Chunk, position: int, kind: str, may_skip: bool) -> Chunk:
    """The rows of a chunk that have a target. The others are refused, unless they may be skipped."""
    keep = ~encoding.unlabelled_rows(table, chunk, position, kind)
    if keep.all():
        return chunk
    if not may_skip:
        raise InputError(
            f"{table.place(chunk, int(keep.argmin()), position)}: the target is missing; "
            "fill it in, or pass --skip-unlabelled to leave such rows out"
        )
    columns = {
        at: cells[keep] if isinstance(cells, np.ndarray) else list(compress(cells, keep))
        for at, cells in chunk.columns.items()
    }
    return Chunk(columns, list(compress(chunk.places, keep)))


def _coordinates(attribute: dict[str, Any]) -> list[Any]:
    return [
        (feature["name"], feature["categories"]) for feature in attribute["features"] if feature["kind"] != "vector"
    ]
