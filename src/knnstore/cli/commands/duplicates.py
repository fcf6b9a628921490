"""The command that finds groups of near-duplicates."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

import knnstore
from knnstore import tables
from knnstore.cli import options, output
from knnstore.errors import InputError
from knnstore.values.messages import counted

_POINTS_AT_ONCE = 1000


@click.command()
@click.argument("path", metavar="STORE|FILE")
@click.option("--text", metavar="COLUMN", help="Compare this column's texts, and not the vectors.")
@click.option(
    "--radius", type=float, help="The largest distance that links two.  [default: 0.2 for texts, else to suit]"
)
@click.option("--recall", type=float, help="The share of near pairs to find; 1 is exact.  [default: 0.99]")
@options.where_option
@click.option("--show", metavar="FIELDS", help="The columns to print.  [default: the texts, or all metadata]")
@click.option("--repeats", is_flag=True, help="Print only the IDs after each group's first, as --ids-from reads them.")
@options.reading_options
@options.json_option
def duplicates(
    path: str,
    text: str | None,
    where: tuple[str, ...],
    show: str | None,
    repeats: bool,
    reading: tables.Reading,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find groups of near-duplicates among a store's points, or in a column of text of a store or a file.

    Prints one line for each member of a group: a table on a terminal, else CSV.

    \b
    Example:
      knnstore duplicates homes.knn --show district
    """
    fields = [name.strip() for name in (show or "").split(",") if name.strip()]
    if path == "-" or not Path(path).is_dir():
        if path != "-" and not Path(path).exists():
            raise InputError(f"there is no store or file {path}")
        if where:
            raise click.UsageError("--where needs a store, and not a file")
        column = tables.read_texts(path, text, fields, reading)
        with output.progress_bar() as progress:
            found = knnstore.duplicate_texts(column.texts, **settings, progress=progress)
        output.note(*column.notes)
        if repeats:
            _print_repeats(found, column.columns[column.id_column] if column.id_column else None, as_json)
        else:
            _print_members(found, "row", list(column.columns), _file_rows(found, column), as_json)
        _sum_up(found, len(column.texts), "row")
        return
    with knnstore.open(path) as store:
        shown, matches = tables.StoredColumns(store, fields or filter(None, [text])), tables.parse_where(store, where)
        with output.progress_bar() as progress:
            found = _stored_groups(store, text, matches, progress=progress, **settings)
        if repeats:
            output.print_ids((name for group in found.groups for name in group[1:].tolist()), as_json)
        else:
            _print_members(found, "id", shown.names or ["metadata"], _stored_rows(found, store, shown), as_json)
        _sum_up(found, store.count(**matches), "point")


def _stored_groups(store: knnstore.Store, text: str | None, matches: dict, **settings: Any) -> knnstore.Duplicates:
    if text is None:
        return store.duplicates(**settings, **matches)
    ids, texts = tables.stored_texts(store, text, **matches)
    found, names = knnstore.duplicate_texts(texts, **settings), np.array(ids, object)
    return found._replace(groups=[names[group] for group in found.groups])


def _file_rows(found: knnstore.Duplicates, column: tables.TextColumn) -> Iterator[list[Any]]:
    for group in found.groups:
        yield from ([row + 1, *(cells[row] for cells in column.columns.values())] for row in group.tolist())


def _stored_rows(found: knnstore.Duplicates, store: knnstore.Store, shown: tables.StoredColumns) -> Iterator[list[Any]]:
    ids = [name for group in found.groups for name in group.tolist()]
    for start in range(0, len(ids), _POINTS_AT_ONCE):
        points = shown.joined(store.get(ids[start : start + _POINTS_AT_ONCE]))
        for name, row in zip(points.ids.tolist(), points.metadata, strict=True):
            yield [name, *(map(row.get, shown.names) if shown.names else [row])]


def _print_members(
    found: knnstore.Duplicates, own: str, fields: list[str], members: Iterable[list[Any]], as_json: bool
) -> None:
    header = ["group", own]
    header += [output.unlike(name, header + [other for other in fields if other != name]) for name in fields]
    numbers = (number for number, group in enumerate(found.groups, 1) for _ in range(len(group)))
    rows = ([number, *member] for number, member in zip(numbers, members, strict=True))
    if as_json:
        output.print_json_array(dict(zip(header, row, strict=True)) for row in rows)
    else:
        output.print_rows(header, rows)


def _print_repeats(found: knnstore.Duplicates, ids: list[Any] | None, as_json: bool) -> None:
    """A file without IDs has the numbers of its rows."""
    rows = (row for group in found.groups for row in group[1:].tolist())
    output.print_ids((row + 1 if ids is None else ids[row] for row in rows), as_json)


def _sum_up(found: knnstore.Duplicates, total: int, unit: str) -> None:
    members, largest = sum(map(len, found.groups)), max(map(len, found.groups), default=0)
    within = f"within a distance of {found.radius:g} (--radius changes that)"
    if members:
        groups = counted(len(found.groups), "group")
        output.note(f"{members:,} of {counted(total, unit)} are in {groups}, {within}. The largest has {largest:,}.")
    else:
        output.note(f"No two of {counted(total, unit)} are {within}.")
