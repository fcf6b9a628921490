"""Commands that change points: add, update, delete."""

import sys
from typing import Any, Literal

import click

import knnstore
from knnstore import tables
from knnstore.cli import options, output
from knnstore.cli.options import columns_option
from knnstore.errors import InputError, StateError
from knnstore.values.messages import counted

# Changing more IDs than this at once asks first, as every filter does.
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
@options.record_options
@click.option("--dim", type=int, help="The number of bits in packed rows, or of columns in sparse ones.")
@options.keyword_options
@options.index_options
@options.reading_options
@options.timeout_option
@options.json_option
def add(path: str, file: str, as_json: bool, **arguments: Any) -> None:
    """Add every row of FILE, or none. The first add makes STORE.

    FILE is CSV or TSV, JSON Lines, Parquet, xlsx, .npy, .npz, svmlight, .fvecs, .fbin, HDF5, GloVe or word2vec,
    gzipped or not; - is standard input. COLUMNS are names, numbers from 1 (-1 is the last) or ranges such as 3-7,
    with commas between them.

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


chosen_points = options.combined(
    options.store_argument,
    click.argument("ids", nargs=-1),
    options.ids_from_option,
    options.where_option,
    options.yes_option,
    options.timeout_option,
    options.json_option,
)


@click.command()
@chosen_points
@click.option("--set", "fields", multiple=True, required=True, metavar="FIELD=VALUE", help="Or JSON. May be repeated.")
def update(path: str, fields: tuple[str, ...], timeout: float | None, as_json: bool, **choice: Any) -> None:
    """Set metadata fields or the target of points, by ID or by filter. Other fields stay.

    It asks first for a filter, and for over 100 IDs.

    \b
    Example:
      knnstore update homes.knn H0001 --set sold=true --set price=250000
    """
    with knnstore.open(path, "r+", timeout=timeout) as store:
        changes = tables.parse_assignments(store, fields)
        updated, _ = _changed(store, "update", changes | {"merge": True}, **choice)
    if as_json:
        output.print_json({"updated": updated})
    else:
        output.note(f"Updated {counted(updated, 'point')}.")


@click.command()
@chosen_points
def delete(path: str, timeout: float | None, as_json: bool, **choice: Any) -> None:
    """Delete points by ID or by filter.

    It asks first for a filter, and for over 100 IDs.

    \b
    Example:
      knnstore delete homes.knn --where district=Harbour --yes
    """
    with knnstore.open(path, "r+", timeout=timeout) as store:
        deleted, named = _changed(store, "delete", {}, **choice)
        left = len(store)
    if deleted < named:
        output.note(f"The store did not hold {named - deleted:,} of the IDs.")
    if as_json:
        output.print_json({"deleted": deleted, "count": left})
    else:
        output.note(f"Deleted {counted(deleted, 'point')}; {path} holds {left:,}.")


def _changed(
    store: knnstore.Store,
    verb: Literal["update", "delete"],
    changes: dict[str, Any],
    ids: tuple[str, ...],
    ids_from: str | None,
    where: tuple[str, ...],
    yes: bool,
) -> tuple[int, int]:
    """How many points were changed, and how many IDs were named."""
    if bool(where) == bool(ids or ids_from):
        raise click.UsageError("give either IDs or --where")
    wanted = list(dict.fromkeys(tables.parse_ids(store, ids, ids_from)))
    matches = tables.parse_where(store, where)
    is_unasked = yes or (not where and len(wanted) <= _MOST_UNCONFIRMED)
    allowed = None if is_unasked else _confirmed_count(store, verb, wanted, matches)
    with store.transaction() as transaction:
        count = getattr(transaction, verb)(None if matches else wanted, **matches, **changes)
        if allowed is not None and count > allowed:
            raise StateError(f"{count:,} points match by now, not {allowed:,}, so none was {verb}d")
    return count, len(wanted)


def _confirmed_count(store: knnstore.Store, verb: str, ids: list[Any], matches: dict[str, Any]) -> int:
    """Counts outside a transaction, so that other writers need not wait for the answer."""
    count = store.count(**matches) if matches else sum(point in store for point in ids)
    share = f"{count:,} of {counted(len(store), 'point')}"
    if count and not sys.stdin.isatty():
        raise InputError(f"this would {verb} {share}; pass --yes to go ahead")
    if count:
        click.confirm(f"{verb.capitalize()} {share}?", abort=True, err=True)
    return count
