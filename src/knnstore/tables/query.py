"""The rows of a table as queries for a store."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from knnstore import Store
from knnstore.errors import StateError
from knnstore.predict.tasks import checked_task
from knnstore.tables.readers import Source, open_side_table, open_table
from knnstore.tables.readers.joined import JoinedTable
from knnstore.tables.readers.matrices import ArrayTable
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.schema.infer import Choices, Columns, as_columns
from knnstore.tables.schema.match import Match, match_columns, split_if_chosen
from knnstore.tables.schema.target import infer_task
from knnstore.tables.table import Reading, Table


@contextmanager
def open_queries(
    store: Store, source: Source, choices: Choices, reading: Reading | None, targets_from: Source = None
) -> Iterator[tuple[Table, Match]]:
    """A table matched to a store's columns. On leaving, `table.notes` also tells what was filled in."""
    if store.dim is None:
        raise StateError(f"{store.path} has no points yet")
    schema = schema_of(store)
    expected = choices.names() + (schema.columns if schema and schema.has_header else [])
    with ExitStack() as cleanup:
        table = cleanup.enter_context(open_table(source, reading, expected=expected, as_queries=True))
        if isinstance(table, ArrayTable) and table.shape == (store.dim,):
            table.take_as_one_row()
        split_if_chosen(table, choices)
        if targets_from is not None:
            table = JoinedTable(table, cleanup.enter_context(open_side_table(targets_from)), "target")
        match = match_columns(table, schema, store.dim, choices)
        yield table, match
        table.notes += match.encoder.notes()


def encode_table(
    store: Store, source: Source, *, features: Columns = None, reading: Reading | None = None
) -> np.ndarray:
    """The rows of a file or a DataFrame as vectors for `store`, of shape (rows, dim).

    Filled cells and categories that the store has not seen are reported as warnings.
    """
    with open_queries(store, source, Choices(features=as_columns(features)), reading) as (table, match):
        blocks = [match.encoder.vectors(chunk) for chunk in table.chunks(match.encoder.positions)]
    for note in match.encoder.notes():
        warnings.warn(note, stacklevel=2)
    return np.concatenate(blocks) if blocks else np.empty((0, store.dim or 0))


def predict_table(
    store: Store,
    source: Source,
    k: int = 5,
    *,
    task: str | None = None,
    reading: Reading | None = None,
    **options: Any,
) -> np.ndarray:
    """One prediction for each row. `task` is inferred if not given; `options` go to `classify` or `regress`."""
    task = checked_task(task or infer_task(store)[0])
    predict = store.classify if task == "classify" else store.regress
    return predict(encode_table(store, source, reading=reading), k, **options)
