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
from knnstore.errors import InputError, StateError
from knnstore.values.messages import listed


@click.command()
@options.store_argument
@click.argument("file", required=False)
@click.option("--id", "ids", multiple=True, help="Instead of FILE: search around this stored point. May be repeated.")
@click.option("--text", metavar="WORDS", help="Search by keywords; with FILE or --id, by both.")
@click.option("-k", type=POSITIVE, default=10, show_default=True, help="The number of neighbours.")
@options.search_options
@click.option("--exclude", multiple=True, metavar="ID", help="Leave this point out. May be repeated.")
@click.option("--exclude-from", metavar="FILE", help="IDs to leave out, one on each line.")
@click.option("--group-by", metavar="FIELD", help="Give only the nearest of the points that share a value.")
@click.option("--per-group", type=POSITIVE, default=1, show_default=True, help="How many of each value.")
@click.option("--show", metavar="FIELDS", help="The columns to print.  [default: metadata that is not a feature]")
@options.query_features_option
@options.reading_options
@options.json_option
def search(
    path: str,
    file: str | None,
    ids: tuple[str, ...],
    text: str | None,
    k: int,
    where: tuple[str, ...],
    exclude: tuple[str, ...],
    exclude_from: str | None,
    group_by: str | None,
    show: str | None,
    features: tuple[str, ...],
    reading: tables.Reading,
    as_json: bool,
    **others: Any,
) -> None:
    """Find the neighbours of each row of FILE, or of stored points, or the best matches of some words.

    Prints one line for each neighbour: a table on a terminal, else CSV.

    \b
    Example:
      knnstore search homes.knn --id H0001 -k 3 --where district=Harbour
    """
    if (file and ids) or not (file or ids or text is not None):
        raise click.UsageError("give either a FILE of queries or --id with a stored ID, or --text")
    if others["per_group"] > 1 and not group_by:
        raise click.UsageError("--per-group needs --group-by")
    if file and file != "-" and not Path(file).exists():
        raise InputError(f"there is no file {file}; to search around a stored point, pass --id")
    notes: list[str] = []
    with knnstore.open(path) as store, ExitStack() as cleanup:
        shown = tables.StoredColumns(store, (name.strip() for name in (show or "").split(",") if name))
        settings: dict[str, Any] = {"include": shown.include, **tables.parse_where(store, where), **others}
        settings["exclude"] = tables.parse_ids(store, exclude, exclude_from)
        if unknown := [name for name in settings["exclude"] if name not in store]:
            output.note(f"The store does not hold {len(unknown):,} of the IDs to leave out: {listed(unknown)}.")
        settings["group_by"] = group_by and tables.field_name(store, group_by)
        if text is not None and not store.info()["text"]:
            raise StateError(f"{path} has no column indexed for keywords; knnstore rebuild --text COLUMN does that")

        def neighbors(vectors: Any, *own: Any) -> knnstore.Neighbors:
            texts = None if text is None else [text] * vectors.shape[0]
            changed: dict[str, Any] = {"exclude": [*settings["exclude"], *own], "text": texts}
            return store.search(vectors, k, **settings | changed)

        results: Iterable[tuple[list[Any], knnstore.Neighbors]]
        if file:
            queries = cleanup.enter_context(tables.open_queries(store, file, features=features, reading=reading))
            batches, notes = queries.batches(options.RESULTS_AT_ONCE // k + 1), queries.notes
            results = (([name for (name,) in names], neighbors(batch)) for batch, names in batches)
        elif text is None:
            own = tables.parse_ids(store, ids)
            results = [(own, store.neighbors_of(own, k, **settings))]
        elif ids:
            results = [([own], neighbors(store.get(own).vectors, own)) for own in tables.parse_ids(store, ids)]
        else:
            matches = store.search(text=text, k=k, **settings)
            results = [([text], knnstore.Neighbors._make(part if part is None else [part] for part in matches))]
        records = (record for names, found in results for record in _neighbor_records(names, found, shown))
        if as_json:
            output.print_json_array(records)
        else:
            _print_neighbors(store, records, None if show is None else shown.names, bool(where))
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


def _print_neighbors(
    store: knnstore.Store, records: Iterator[dict[str, Any]], fields: list[str] | None, is_filtered: bool
) -> None:
    schema = tables.schema_of(store)
    first = list(islice(records, 1000))
    if not first:
        output.note("No point matches." + " In --where, the case of a value counts." * is_filtered)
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
