"""The command that finds neighbours: search."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

import knnstore
from knnstore import tables
from knnstore.cli import options, output
from knnstore.cli.options import POSITIVE
from knnstore.errors import InputError


@click.command()
@options.store_argument
@click.argument("file", required=False)
@click.option("--id", "ids", multiple=True, help="Instead of FILE: search around this stored point. May be repeated.")
@click.option("-k", type=POSITIVE, default=10, show_default=True, help="The number of neighbours.")
@options.search_options
@click.option("--show", metavar="FIELDS", help="The columns to print.  [default: metadata that is not a feature]")
@options.query_features_option
@options.reading_options
@options.json_option
def search(
    path: str,
    file: str | None,
    ids: tuple[str, ...],
    k: int,
    where: tuple[str, ...],
    show: str | None,
    features: tuple[str, ...],
    reading: tables.Reading,
    as_json: bool,
    **accuracy: Any,
) -> None:
    """Find the neighbours of each row of FILE, or of stored points.

    Prints one line for each neighbour: a table on a terminal, else CSV.

    \b
    Example:
      knnstore search homes.knn --id H0001 -k 3 --where district=Harbour
    """
    if bool(file) == bool(ids):
        raise click.UsageError("give either a FILE of queries or --id with a stored ID")
    if file and file != "-" and not Path(file).exists():
        raise InputError(f"there is no file {file}; to search around a stored point, pass --id")
    notes: list[str] = []
    with knnstore.open(path) as store, ExitStack() as cleanup:
        shown = tables.StoredColumns(store, (name.strip() for name in (show or "").split(",") if name))
        settings = {"include": shown.include, **tables.parse_where(store, where), **accuracy}
        results: Iterable[tuple[list[Any], knnstore.Neighbors]]
        if file:
            queries = cleanup.enter_context(tables.open_queries(store, file, features=features, reading=reading))
            batches, notes = queries.batches(options.RESULTS_AT_ONCE // k + 1), queries.notes
            results = (([name for (name,) in names], store.search(batch, k, **settings)) for batch, names in batches)
        else:
            own = tables.parse_ids(store, ids)
            results = [(own, store.neighbors_of(own, k, **settings))]
        records = (record for names, found in results for record in _neighbor_records(names, found, shown))
        if as_json:
            output.print_json_array(records)
        else:
            _print_neighbors(store, records, None if show is None else shown.names)
    output.note(*notes)


def _neighbor_records(
    names: list[Any], found: knnstore.Neighbors, shown: tables.StoredColumns
) -> Iterator[dict[str, Any]]:
    parts = [getattr(found, part) for part in knnstore.Points._fields]
    for row, name in enumerate(names):
        points = shown.joined(knnstore.Points._make(None if values is None else values[row] for values in parts))
        for rank, (point, distance) in enumerate(
            zip(tables.point_records(points), found.distances[row], strict=True), 1
        ):
            point.pop("vector", None)
            yield {"query": name, "rank": rank, "id": point["id"], "distance": float(distance), **point}


def _print_neighbors(store: knnstore.Store, records: Iterator[dict[str, Any]], fields: list[str] | None) -> None:
    schema = tables.schema_of(store)
    first = list(islice(records, 1000))
    if not first:
        output.note("No point matches. In --where, the case of a value counts.")
    columns = ["query", "rank", "id", "distance", *(["target"] if store.info()["targets"] else [])]
    if fields is None and schema and "metadata" not in schema.metadata:
        features = {feature.name for feature in schema.features}
        fields = [name for name in schema.metadata if name not in features]
    elif fields is None:
        fields = []
        if any(record["metadata"] for record in first):
            columns.append("metadata")
    rows = ([*map(record.get, columns), *map(record["metadata"].get, fields)] for record in chain(first, records))
    output.print_rows([*columns, *(output.unlike(name, columns) for name in fields)], rows)
