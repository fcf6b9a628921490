"""Commands that put points in and take them out: add, get, delete, export."""

import sys
from typing import Any

import click

import knnstore
from knnstore import tables
from knnstore.cli import options, output
from knnstore.cli.options import columns_option
from knnstore.errors import InputError, StateError
from knnstore.values.messages import counted
from knnstore.values.metrics import METRICS

# Deleting more IDs than this at once asks first, as every filter does.
_MOST_UNCONFIRMED = 100


@click.command()
@options.store_argument
@click.argument("file")
@options.label_options
@click.option("--id", metavar="COLUMN", help="The column of IDs.  [default: one named id, else automatic]")
@options.ids_from_option
@columns_option("--features", "The columns that distances are taken over.  [default: all that suit]")
@columns_option("--metadata", "Columns to keep for filters and display, out of the distance.")
@columns_option("--categorical", "Columns to treat as categories, even if they hold numbers.")
@columns_option("--ignore", "Columns to leave out.")
@options.task_option
@click.option("--standardize/--no-standardize", default=None, help="Scale each column.  [default: if needed]")
@click.option("--tune/--no-tune", default=None, help="Learn how to predict.  [default: when new or doubled]")
@click.option("--upsert", is_flag=True, help="Replace points whose ID is already in the store.")
@click.option("--metric", type=click.Choice(METRICS), help="[default: euclidean]")
@click.option("--dtype", type=click.Choice(["float16", "float32", "float64"]), help="How vectors are stored.")
@options.index_options
@options.reading_options
@options.timeout_option
@options.json_option
def add(path: str, file: str, as_json: bool, **arguments: Any) -> None:
    """Add every row of FILE, or none. The first add makes STORE.

    FILE is CSV or TSV, JSON Lines, Parquet, xlsx, .npy, .fvecs, .fbin, HDF5, GloVe or word2vec, gzipped or
    not; - is standard input. COLUMNS are names, numbers from 1 (-1 is the last) or ranges such as 3-7, with
    commas between them.

    \b
    Example:
      knnstore add homes.knn examples/homes.csv --target price
    """
    with output.progress_bar() as progress:
        added = tables.add_table(path, file, progress=progress, **arguments)
    output.note(*added.notes)
    if as_json:
        output.print_json({"added": added.rows, "count": added.total, "notes": added.notes})
    else:
        output.note(f"Added {counted(added.rows, 'row')}; {path} holds {counted(added.total, 'point')}.")


@click.command()
@options.store_argument
@click.argument("ids", nargs=-1)
@options.ids_from_option
@options.json_option
def get(path: str, ids: tuple[str, ...], ids_from: str | None, as_json: bool) -> None:
    """Print stored points: a table on a terminal, else CSV.

    \b
    Example:
      knnstore get homes.knn H0001 H0002 --json
    """
    if not ids and not ids_from:
        raise click.UsageError("give IDs, or --ids-from FILE")
    with knnstore.open(path) as store:
        points = store.get(tables.parse_ids(store, ids, ids_from))
    columns = ["id", *([] if points.targets is None else ["target"]), "metadata", "vector"]
    records = ({name: record[name] for name in columns} for record in tables.point_records(points))
    if as_json:
        output.print_json_array(records)
    else:
        output.print_rows(columns, (list(record.values()) for record in records))


@click.command()
@options.store_argument
@click.argument("ids", nargs=-1)
@options.ids_from_option
@options.where_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.timeout_option
@options.json_option
def delete(
    path: str,
    ids: tuple[str, ...],
    ids_from: str | None,
    where: tuple[str, ...],
    yes: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Delete points by ID or by filter.

    It asks first for a filter, and for over 100 IDs.

    \b
    Example:
      knnstore delete homes.knn --where district=Harbour --yes
    """
    if bool(where) == bool(ids or ids_from):
        raise click.UsageError("give either IDs or --where")
    with knnstore.open(path, "r+", timeout=timeout) as store:
        wanted = set(tables.parse_ids(store, ids, ids_from))
        matches = tables.parse_where(store, where)
        is_unasked = yes or (not where and len(wanted) <= _MOST_UNCONFIRMED)
        allowed = None if is_unasked else _confirmed_count(store, wanted, matches)
        with store.transaction() as transaction:
            deleted = transaction.delete(None if matches else list(wanted), **matches)
            if allowed is not None and deleted > allowed:
                raise StateError(f"{deleted:,} points match by now, not {allowed:,}, so none was deleted")
        left = len(store)
    if deleted < len(wanted):
        output.note(f"The store did not hold {len(wanted) - deleted:,} of the IDs.")
    if as_json:
        output.print_json({"deleted": deleted, "count": left})
    else:
        output.note(f"Deleted {counted(deleted, 'point')}; {path} holds {left:,}.")


def _confirmed_count(store: knnstore.Store, ids: set[Any], matches: dict[str, Any]) -> int:
    """Counts outside a transaction, so that other writers need not wait for the answer."""
    count = store.count(**matches) if matches else sum(point in store for point in ids)
    share = f"{count:,} of {counted(len(store), 'point')}"
    if count and not sys.stdin.isatty():
        raise InputError(f"this would delete {share}; pass --yes to go ahead")
    if count:
        click.confirm(f"Delete {share}?", abort=True, err=True)
    return count


@click.command()
@options.store_argument
@click.argument("file", default="-")
@click.option("--format", "form", type=click.Choice(tables.EXPORT_FORMATS), help="By default, from the name of FILE.")
def export(path: str, file: str, form: str | None) -> None:
    """Write every point to FILE, from which add makes the same store.

    FILE ends in .parquet, .jsonl, .csv or .npy, and is replaced if it exists. Without it, JSON Lines are printed.

    \b
    Example:
      knnstore export homes.knn homes.jsonl
    """
    with knnstore.open(path) as store, output.progress_bar() as progress:
        total = len(store)
        is_quiet = file == "-" and sys.stdout.isatty()
        written = tables.export(
            store, file, form, on_rows=lambda rows: None if is_quiet else progress("Writing", rows, total)
        )
    if written:
        output.note(f"Wrote {', '.join(map(str, written))}.")
