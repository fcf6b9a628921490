"""Commands that read points without a query: count, ids, get, export."""

import sys
from typing import Any

import click

import knnstore
from knnstore import tables
from knnstore.cli import options, output

_POINTS_AT_ONCE = 1000


@click.command()
@options.store_argument
@options.where_option
def count(path: str, where: tuple[str, ...]) -> None:
    """Print how many points there are, or how many match.

    \b
    Example:
      knnstore count homes.knn --where district=Harbour
    """
    with knnstore.open(path) as store:
        print(store.count(**tables.parse_where(store, where)))


@click.command()
@options.store_argument
@options.where_option
@options.page_options
@options.json_option
def ids(path: str, where: tuple[str, ...], as_json: bool, **page: Any) -> None:
    """Print IDs in order of insertion, one on each line, as --ids-from reads them.

    \b
    Example:
      knnstore ids homes.knn --where 'rooms>=5' --limit 3
    """
    with knnstore.open(path) as store:
        found = store.ids(**tables.parse_where(store, where), **page).tolist()
    output.print_ids(found, as_json)


@click.command()
@options.store_argument
@click.argument("ids", nargs=-1)
@options.ids_from_option
@options.where_option
@options.page_options
@click.option("--skip-missing", is_flag=True, help="Leave out IDs that the store lacks, which are else refused.")
@options.json_option
def get(
    path: str,
    ids: tuple[str, ...],
    ids_from: str | None,
    where: tuple[str, ...],
    skip_missing: bool,
    as_json: bool,
    **page: Any,
) -> None:
    """Print stored points, by ID or by filter: a table on a terminal, else CSV.

    \b
    Example:
      knnstore get homes.knn H0001 H0002 --json
    """
    if not (ids or ids_from or where) and page["limit"] is None and not page["offset"]:
        raise click.UsageError("give IDs, --ids-from FILE, --where, --limit or --offset")
    with knnstore.open(path) as store:
        matches = tables.parse_where(store, where)
        if ids or ids_from:
            wanted = tables.parse_ids(store, ids, ids_from)
            batches: Any = [store.get(wanted, missing="skip" if skip_missing else "raise", **matches, **page)]
        elif page["limit"] is None and not page["offset"]:
            batches = store.batches(_POINTS_AT_ONCE, **matches)
        else:
            batches = [store.get(**matches, **page)]
        columns = ["id", *(["target"] if store.info()["targets"] else []), "metadata", "vector"]
        records = ({name: point[name] for name in columns} for some in batches for point in tables.point_records(some))
        if as_json:
            output.print_json_array(records)
        else:
            output.print_rows(columns, (list(record.values()) for record in records))


@click.command()
@options.store_argument
@click.argument("file", default="-")
@click.option("--format", "form", type=click.Choice(tables.EXPORT_FORMATS), help="By default, from the name of FILE.")
@options.where_option
def export(path: str, file: str, form: str | None, where: tuple[str, ...]) -> None:
    """Write every point to FILE, from which add makes the same store.

    FILE ends in .parquet, .jsonl, .csv or .npy, and is replaced if it exists. Without it, JSON Lines are printed.

    \b
    Example:
      knnstore export homes.knn homes.jsonl
    """
    with knnstore.open(path) as store, output.progress_bar() as progress:
        matches = tables.parse_where(store, where)
        total = store.count(**matches)
        is_quiet = file == "-" and sys.stdout.isatty()
        written = tables.export(
            store, file, form, on_rows=lambda rows: None if is_quiet else progress("Writing", rows, total), **matches
        )
    if written:
        output.note(f"Wrote {', '.join(map(str, written))}.")
