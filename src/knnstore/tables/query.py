"""The rows of a table as queries for a store."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np

from knnstore import Store
from knnstore.errors import InputError, StateError
from knnstore.predict.tasks import Task, checked_task
from knnstore.tables.cells import PLAIN_INTEGER, as_list, builtin_value
from knnstore.tables.point_cells import stacked
from knnstore.tables.readers import Source, open_side_table
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.schema.infer import Choices, ColumnKeys, as_columns
from knnstore.tables.schema.match import Match, chosen_table, match_columns
from knnstore.tables.schema.point_parts import read_ids
from knnstore.tables.schema.target import infer_task
from knnstore.tables.table import NoRowsError, Reading, Table
from knnstore.values.arguments import checked_integer


@contextmanager
def matched_table(
    store: Store, source: Source, choices: Choices, reading: Reading | None
) -> Iterator[tuple[Table, Match]]:
    """A table matched to a store's columns. On leaving, `table.notes` also tells what was filled in."""
    if store.dim is None and store.kind != "sets":
        raise StateError(f"{store.path} has no points yet")
    schema = schema_of(store)
    with chosen_table(source, reading, schema, choices, store.metric, store.dim, as_queries=True) as table:
        match = match_columns(table, schema, store.dim, choices, None if schema else store.info()["columns"])
        yield table, match
        table.notes += match.encoder.notes()


class Queries:
    """The rows of an open table. `columns` names the kept columns, and `notes` is complete once it is closed."""

    def __init__(self, table: Table, match: Match, keep: ColumnKeys) -> None:
        self._table, self._encoder = table, match.encoder
        self._kept = table.select(as_columns(keep)) or ([] if match.id is None else [match.id])
        self.columns = [table.names[at] for at in self._kept]
        self.notes = table.notes

    def batches(self, size: int = 8192) -> Iterator[tuple[Any, list[tuple[Any, ...]]]]:
        """The vectors of at most `size` rows, and each row's kept cells, or its number from 1 if none are kept."""
        done, size = 0, checked_integer(size, "size")
        for chunk in self._table.chunks(sorted({*self._encoder.positions, *self._kept})):
            vectors = self._encoder.vectors(chunk)
            columns = [builtin_value(as_list(chunk.columns[at]), keeps_types=True) for at in self._kept]
            cells = list(zip(*columns or [range(done + 1, done + 1 + len(chunk))], strict=True))
            done += len(chunk)
            for start in range(0, len(chunk), size):
                yield vectors[start : start + size], cells[start : start + size]

    def first(self, count: int) -> Any:
        """The vectors of at most so many rows, or None if there are no rows."""
        rows = [vector for vector, _ in islice(self.batches(1), count)]
        return stacked(rows) if rows else None


@contextmanager
def open_queries(
    store: Store,
    source: Source,
    *,
    features: ColumnKeys = None,
    keep: ColumnKeys = None,
    reading: Reading | None = None,
) -> Iterator[Queries]:
    """Stream a file or a DataFrame as queries for `store`. `keep` names columns to pass on, by default the IDs."""
    with matched_table(store, source, Choices(features=as_columns(features)), reading) as (table, match):
        yield Queries(table, match, keep)


def encode_table(
    store: Store, source: Source, *, features: ColumnKeys = None, reading: Reading | None = None
) -> np.ndarray | Any:
    """The rows of a file or a DataFrame as vectors for `store`: shape (rows, dim), or as its kind of vector has it.

    Whatever the command line would note, such as filled cells and unseen categories, is given as a warning.
    """
    return _encoded(store, source, features, reading)


def _encoded(store: Store, source: Source, features: ColumnKeys, reading: Reading | None) -> np.ndarray:
    with matched_table(store, source, Choices(features=as_columns(features)), reading) as (table, match):
        blocks = [match.encoder.vectors(chunk) for chunk in table.chunks(match.encoder.positions)]
    for note in table.notes:
        warnings.warn(note, stacklevel=3)
    return stacked(blocks) if blocks else np.empty((0, store.dim or 0))


def predict_table(
    store: Store,
    source: Source,
    k: int | None = None,
    *,
    task: Task | None = None,
    reading: Reading | None = None,
    **options: Any,
) -> np.ndarray:
    """One prediction for each row. `task` is inferred if not given; `options` go to `classify` or `regress`."""
    task = checked_task(task or infer_task(store)[0])
    predict = store.classify if task == "classify" else store.regress
    return predict(_encoded(store, source, None, reading), k, **options)


def parse_ids(store: Store, texts: Sequence[str] = (), source: Source = None) -> list[Any]:
    """IDs as typed, then those in `source` (one on each line, or a 1-D array), in the type that the store has."""
    kind = store.info()["ids"] or "str"
    for text in texts if kind == "int" else ():
        if not PLAIN_INTEGER.fullmatch(text):
            raise InputError(f"the store has integer IDs, unlike {text!r}")
    ids: list[Any] = [int(text) if kind == "int" else text for text in texts]
    if source is not None:
        with suppress(NoRowsError), open_side_table(source) as table:
            for chunk in table.chunks([0]):
                found = as_list(read_ids(table, chunk, 0, kind))
                if kind == "str" and table.is_text:
                    # Spaces around an ID are padding, unless they are part of a stored one: " a" must not delete "a".
                    cells = zip(as_list(chunk.columns[0]), found, strict=True)
                    found = [cell if cell != bare and cell in store else bare for cell, bare in cells]
                ids += found
    return ids
