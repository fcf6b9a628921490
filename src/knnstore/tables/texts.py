"""One column of texts, from a file or from a store's metadata."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from knnstore import Store
from knnstore.errors import InputError
from knnstore.tables.cells import CellReader, as_list, builtin_value
from knnstore.tables.readers import Source, open_table
from knnstore.tables.readers.formats import name_suffix
from knnstore.tables.readers.input_file import InputFile
from knnstore.tables.stored_columns import StoredColumns
from knnstore.tables.table import Reading
from knnstore.values.messages import listed, shown
from knnstore.values.options import Where

_LONGEST_MISSING_WORD = 40


class TextColumn(NamedTuple):
    """`texts` has None for an empty cell. `columns` has the cells of the ID column, if any, and of those kept."""

    texts: list[str | None]
    columns: dict[str, list[Any]]
    id_column: str | None
    notes: list[str]


def read_texts(
    source: Source, name: str | None, keep: Sequence[str] = (), reading: Reading | None = None
) -> TextColumn:
    """Without a name, the texts are a .txt file's lines, or a table's only column. By default they are kept."""
    reading = reading or Reading()
    is_plain = not (name or keep) and reading == Reading(encoding=reading.encoding)
    if (
        is_plain
        and isinstance(source, str | os.PathLike)
        and Path(source).is_file()
        and name_suffix(str(source)) == "txt"
    ):
        lines = [line.rstrip("\r\n") for line in InputFile(Path(source), str(source)).lines(reading.encoding)]
        return TextColumn([*lines], {"text": lines}, None, [])
    with open_table(source, reading, expected=[name] if name else ()) as table:
        chosen = table.select([name]) if name else range(len(table.names))
        if len(chosen) != 1:
            raise InputError(f"{table.label} has the columns {listed(table.names)}; name one of them with --text")
        id_at = table.find(table.id_column or "id")
        kept = list(dict.fromkeys([*([] if id_at is None else [id_at]), *(table.select(keep) or chosen)]))
        columns: dict[str, list[Any]] = {table.names[at]: [] for at in kept}
        texts: list[str | None] = []
        cells = CellReader.of(table)
        for chunk in table.chunks(sorted({*chosen, *kept})):
            for row, cell in enumerate(as_list(chunk.columns[chosen[0]])):
                if isinstance(cell, dict | bytes | np.ndarray):
                    raise InputError(f"{table.place(chunk, row, chosen[0])} holds {shown(cell)}, which is not text")
                texts.append(_text(cell, cells))
            for at in kept:
                columns[table.names[at]] += builtin_value(as_list(chunk.columns[at]), keeps_types=True)
        return TextColumn(texts, columns, None if id_at is None else table.names[id_at], table.notes)


def stored_texts(store: Store, name: str, where: Where = None) -> tuple[list[Any], list[str | None]]:
    """The IDs of the matching points, and their texts."""
    column, cells, ids, texts = StoredColumns(store, [name]), CellReader("."), [], []
    for points in store.batches(where=where):
        ids += points.ids.tolist()
        texts += [_text(row.get(column.names[0]), cells) for row in column.joined(points).metadata]
    return ids, texts


def _text(cell: Any, cells: CellReader) -> str | None:
    """A list counts as its items in a row."""
    if isinstance(cell, list):
        return " ".join(map(str, cell))
    is_long = isinstance(cell, str) and len(cell) > _LONGEST_MISSING_WORD
    return None if not is_long and cells.is_missing(cell, as_label=True) else str(cell)
