"""Adding a table to a store, new or not, as one transaction."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

import knnstore
from knnstore.errors import InputError
from knnstore.predict.tasks import Task, checked_task
from knnstore.tables.cells import folded, twin_texts
from knnstore.tables.readers import Source
from knnstore.tables.restore import Batch, find_manifest, restored_batches
from knnstore.tables.schema import point_parts
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.schema.encoder import VectorEncoder
from knnstore.tables.schema.infer import Choices, ColumnKey, ColumnKeys, Learner, as_columns
from knnstore.tables.schema.match import Match, chosen_table, match_columns
from knnstore.tables.table import VECTOR, Reading, Table, has_exported_columns, name_key
from knnstore.tables.tuning import tune_if_due
from knnstore.values.arguments import checked_integer
from knnstore.values.limits import MAX_SPARSE_DIM
from knnstore.values.messages import RowError, listed
from knnstore.values.metrics import DEFAULT_METRIC, checked_metric, is_metric
from knnstore.values.options import BaseSettings, HandleOptions, Progress, Watcher
from knnstore.values.progress import listener
from knnstore.values.table_layout import TABLE_ATTRIBUTE, TUNING_ATTRIBUTE


class Added(NamedTuple):
    """How many rows went in, how many points the store now has, and each thing that was decided on the way."""

    rows: int
    total: int
    notes: list[str]


class _OpenOptions(BaseSettings, HandleOptions):
    """Those of `knnstore.open`, but for `standardize`."""


@dataclass
class _Plan:
    batches: Iterator[Batch]
    settings: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    # The encoder of a later table, whose rows may widen the remembered bounds.
    later: VectorEncoder | None = None
    text_field: str | None = None


def add_table(
    path: str | os.PathLike[str],
    source: Source,
    *,
    target: ColumnKey | None = None,
    id: ColumnKey | None = None,
    features: ColumnKeys = None,
    metadata: ColumnKeys = None,
    categorical: ColumnKeys = None,
    ignore: ColumnKeys = None,
    targets_from: Source = None,
    ids_from: Source = None,
    task: Task | None = None,
    standardize: bool | None = None,
    tune: bool | None = None,
    upsert: bool = False,
    skip_unlabelled: bool = False,
    reading: Reading | None = None,
    progress: Watcher = None,
    **settings: Unpack[_OpenOptions],
) -> Added:
    """Add every row of a file or a DataFrame to the store at `path`, which is made if need be; or add none.

    Columns go by name, or by number from 1. The options are those of `knnstore add`, and `settings` go to
    `knnstore.open`. The first table fixes how columns become vectors; later ones are matched to it. A store with
    targets is tuned when it is made and whenever it has doubled; `tune` says always or not now.
    """
    roles = map(as_columns, (target, id, features, metadata, categorical, ignore))
    choices = Choices(*roles, task=task and checked_task(task), targets_from=targets_from, ids_from=ids_from, tune=tune)
    choices = replace(choices, text=settings.pop("text", None))
    with ExitStack() as cleanup:
        store = None
        with suppress(knnstore.StoreNotFoundError):
            store = cleanup.enter_context(knnstore.open(path, "r+", **settings))
        schema = None if store is None else schema_of(store)
        metric = settings.get("metric") if store is None else store.metric
        dim = (None if store is None else store.dim) or settings.get("dim")
        dim = None if dim is None else checked_integer(dim, "dim", most=MAX_SPARSE_DIM)
        table = cleanup.enter_context(
            chosen_table(source, reading, schema, choices, metric and checked_metric(metric), dim)
        )
        listen = cleanup.enter_context(listener(progress)) or (lambda stage, rows, total: None)
        job = _Job(table, source, choices, standardize, skip_unlabelled, upsert, listen)
        if store is None:
            return job.create(Path(path), dict(settings))
        return job.write(store, job.plan_for(store))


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
        if (metric := self.table.metric) and not is_metric(metric):
            raise InputError(f"{self.table.label} is meant for the distance {metric!r}; pick one of ours with --metric")
        plan = self._first_plan(metric)
        settings = plan.settings | {name: value for name, value in settings.items() if value is not None}
        settings["text"] = plan.text_field or self.choices.text or settings.get("text")
        with knnstore.create(folder, **settings) as store:
            return self.write(store, plan)

    def _first_plan(self, metric: str | None, can_scale: bool = True) -> _Plan:
        table = self.table
        if manifest := self._manifest():
            table.notes = ["Restored the settings of the exported store."]
            return _Plan(
                restored_batches(table, self.source, manifest), _restored_settings(manifest), manifest["attributes"]
            )
        if has_exported_columns(table):
            table.notes.append("This looks like an export, but was read without its settings, such as the metric.")
        learner = Learner(table, self.choices, lambda rows: self.progress("Reading", rows, table.row_count))
        match = match_columns(table, learner.schema, learner.schema.dim, Choices())
        settings: dict[str, Any] = {"metric": metric, "dtype": learner.dtype}
        if (deviations := learner.deviations(self.standardize, metric, can_scale)) is not None:
            settings["standardize"] = deviations
        elif self.standardize is False:
            settings["standardize"] = False
        batches = self._batches(match, None, learner.target_kind)
        return _Plan(batches, settings, {TABLE_ATTRIBUTE: learner.schema.as_attribute()}, text_field=learner.text_field)

    def _manifest(self) -> dict[str, Any] | None:
        """Giving an export's columns the roles that they have anyway changes nothing."""
        choices = self.choices
        roles = {"id": choices.id, "target": choices.target, VECTOR: choices.features, "metadata": choices.metadata}
        if choices.categorical or choices.ignore or any(set(given) - {name} for name, given in roles.items()):
            return None
        return find_manifest(self.table, self.source)

    def plan_for(self, store: knnstore.Store) -> _Plan:
        table, info, schema = self.table, store.info(), schema_of(store)
        if self.standardize not in (None, bool(info["standardize"])):
            raise InputError(f"the scaling of {store.path} was fixed when it was made; see rebuild --standardize")
        if (text := self.choices.text) is not None and name_key(text) != name_key(info["text"] or ""):
            raise InputError(f"{store.path} does not index {text!r} for keywords; see rebuild --text")
        if info["ids"] is None:
            return self._first_plan(store.metric, can_scale=False)
        if manifest := self._manifest():
            theirs = manifest["attributes"].get(TABLE_ATTRIBUTE)
            if schema and theirs and _coordinates(theirs) != _coordinates(schema.as_attribute()):
                raise InputError(f"{table.label} was exported from a store with other columns than {store.path}")
            plan = _Plan(restored_batches(table, self.source, manifest))
            if schema and schema.marks_filled and theirs and not theirs.get("marks_filled"):
                plan.attributes[TABLE_ATTRIBUTE] = replace(schema, marks_filled=False).as_attribute()
            return plan
        if self.choices.categorical or self.choices.task not in (None, schema and schema.task):
            table.notes.append("--categorical and --task count only when a store is made.")
        match = match_columns(table, schema, info["dim"], self.choices, info["columns"])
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
        return _Plan(self._batches(match, info["ids"], info["targets"] or "float"), later=match.encoder)

    def _batches(self, match: Match, id_kind: str | None, target_kind: str | None) -> Iterator[Batch]:
        table = self.table
        if match.id is not None:
            id_kind = id_kind or point_parts.id_kind(table, match.id)
        rows = point_parts.labelled(table, match.positions, match.target, target_kind, self.skip_unlabelled)
        for chunk, targets in rows:
            ids = None if match.id is None else point_parts.read_ids(table, chunk, match.id, id_kind or "str")
            metadata = point_parts.read_metadata(table, chunk, match.metadata) if match.metadata else None
            vectors = match.encoder.vectors(chunk)
            yield Batch(vectors, ids, targets, match.encoder.marked(metadata, len(chunk)), chunk.places)
        table.notes += match.encoder.notes()

    def _report_upkeep(self, stage: str, steps: int, total: int | None) -> None:
        """The store counts each batch's rows apart, whereas `write` counts those of the table."""
        if stage != "Adding":
            self.progress(stage, steps, total)

    def write(self, store: knnstore.Store, plan: _Plan) -> Added:
        rows, labels = 0, set()
        known = set(store.classes()) if store.info()["targets"] == "str" else set()
        attributes, tunes = dict(plan.attributes), self.choices.tune
        # An export's tuning would override a metric or weights that the user chose for the new store.
        if TUNING_ATTRIBUTE in attributes and not _has_distance(store, plan.settings):
            del attributes[TUNING_ATTRIBUTE]
            tunes = tunes is not False
        with store.transaction(progress=self._report_upkeep) as transaction:
            for name, value in attributes.items():
                transaction.set_attribute(name, value)
            for batch in plan.batches:
                if self.upsert and batch.ids is None:
                    raise InputError("--upsert needs IDs; name their column with --id")
                put = transaction.upsert if self.upsert else transaction.add
                try:
                    put(batch.vectors, batch.ids, targets=batch.targets, metadata=batch.metadata)
                except InputError as error:
                    cause = error.worded(self.table.unit, batch.places) if isinstance(error, RowError) else str(error)
                    cause = cause.replace("; upsert ", "; --upsert ").replace(" with dim=", " with --dim")
                    raise InputError(f"{self.table.label}: {cause}") from error
                rows += len(batch.places)
                if batch.targets is not None and isinstance(batch.targets[0], str):
                    labels.update(batch.targets)
                self.progress("Adding", len(batch.places), self.table.row_count)
            if not rows:
                raise InputError(f"{self.table.label} has no rows to add")
            if plan.later and (schema := schema_of(store)) and (widened := plan.later.widened(schema)) != schema:
                transaction.set_attribute(TABLE_ATTRIBUTE, widened.as_attribute())
            self.progress("Indexing", 0, None)
        keys = {folded(label) for label in labels - known}
        if twins := twin_texts(label for label in labels | known if folded(label) in keys):
            self.table.notes.append(f"These are separate classes, although they look alike: {listed(twins)}.")
        self.table.notes += tune_if_due(store, tunes, self.progress)
        return Added(rows, len(store), self.table.notes)


def _restored_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    """A default is passed on only if the user had given it, since tuning then leaves it alone."""
    settings, given = dict(manifest["settings"]), manifest.get("given", ())
    if settings.get("metric") == DEFAULT_METRIC and "metric" not in given:
        settings["metric"] = None
    return settings | ({"standardize": False} if "standardize" in given else {})


def _has_distance(store: knnstore.Store, exported: dict[str, Any]) -> bool:
    """Whether the store has the exported metric and weights, and the metric is the user's choice in both or neither."""
    info = store.info()
    metric = None if info["metric"] == DEFAULT_METRIC and "metric" not in info["given"] else info["metric"]
    weights: Any = exported.get("feature_weights")
    return metric == exported.get("metric") and np.array_equal(info["feature_weights"], weights)


def _coordinates(attribute: dict[str, Any]) -> list[Any]:
    return [
        (feature["name"], feature["categories"], feature.get("parts", []))
        for feature in attribute["features"]
        if feature["kind"] != "vector"
    ]
