"""Commands that ask a store questions: search, predict, evaluate."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

import knnstore
from knnstore import tables
from knnstore.cli import options, output
from knnstore.cli.options import POSITIVE, NumberList
from knnstore.errors import InputError, StateError
from knnstore.predict.averages import Average
from knnstore.predict.tasks import Task
from knnstore.values.messages import counted

_USUAL_KS = (1, 3, 5, 7, 10, 15, 25)
# Queries go to the store in groups with about this many neighbours, or classes, in all.
_RESULTS_AT_ONCE = 200_000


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
            batches, notes = queries.batches(_RESULTS_AT_ONCE // k + 1), queries.notes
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
    output.print_rows([*columns, *(_unlike(name, columns) for name in fields)], rows)


def _unlike(name: str, taken: Sequence[str]) -> str:
    return _unlike(f"{name}_", taken) if name in taken else name


@click.command()
@options.store_argument
@click.argument("file")
@click.option("-k", type=POSITIVE, default=5, show_default=True, help="The number of neighbours.")
@options.task_option
@options.weights_option
@options.average_option
@click.option("--probabilities", is_flag=True, help="Also print each class's share of the vote.")
@options.columns_option("--keep", "Columns of FILE to print too.  [default: its IDs, else the row number]")
@options.search_options
@options.query_features_option
@options.reading_options
@options.json_option
def predict(
    path: str,
    file: str,
    k: int,
    task: Task | None,
    average: Average,
    probabilities: bool,
    keep: tuple[str, ...],
    where: tuple[str, ...],
    features: tuple[str, ...],
    reading: tables.Reading,
    as_json: bool,
    **settings: Any,
) -> None:
    """Predict the target of each row of FILE, and print CSV.

    Labels are voted on and quantities averaged. Which was chosen is said on standard error.

    \b
    Example:
      knnstore predict homes.knn examples/new_homes.csv -k 10
    """
    with knnstore.open(path) as store, ExitStack() as cleanup:
        task = options.chosen_task(store, task)
        if probabilities and task == "regress":
            raise click.UsageError("--probabilities goes with --task classify")
        queries = cleanup.enter_context(tables.open_queries(store, file, features=features, keep=keep, reading=reading))
        settings |= tables.parse_where(store, where)
        classes = store.classes().tolist() if probabilities else []
        computed = ["prediction", *(f"p({label})" for label in classes)]
        header = [*([_unlike(name, computed) for name in queries.columns] or ["row"]), *computed]

        def rows() -> Iterator[list[Any]]:
            for vectors, names in queries.batches(_RESULTS_AT_ONCE // (k + len(classes)) + 1):
                if task == "classify":
                    predictions = store.classify(vectors, k, **settings)
                else:
                    predictions = store.regress(vectors, k, average=average, **settings)
                shares: Any = [[]] * len(names)
                if probabilities:
                    now, matrix = store.class_probabilities(vectors, k, **settings)
                    if now.tolist() != classes:
                        raise StateError("the store's classes changed during the prediction")
                    shares = matrix.tolist()
                for name, prediction, share in zip(names, predictions.tolist(), shares, strict=True):
                    yield [*name, prediction, *share]

        if as_json:
            output.print_json_array(dict(zip(header, row, strict=True)) for row in rows())
        else:
            output.print_csv(header, rows())
    output.note(*queries.notes)


@click.command()
@options.store_argument
@click.argument("file", required=False)
@click.option("-k", "ks", type=NumberList(POSITIVE), help="The values of k.  [default: 1,3,5,7,10,15,25]")
@options.task_option
@options.weights_option
@options.average_option
@options.label_options
@options.search_options
@options.query_features_option
@options.reading_options
@options.json_option
def evaluate(
    path: str,
    file: str | None,
    ks: list[int] | None,
    task: Task | None,
    where: tuple[str, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Score several k, on a test FILE or by leave-one-out.

    \b
    Example:
      knnstore evaluate homes.knn -k 1,5,10
    """
    with knnstore.open(path) as store:
        task = options.chosen_task(store, task)
        ks = ks or [k for k in _USUAL_KS if k < max(len(store), 2)]
        settings |= tables.parse_where(store, where)
        best, scores, rows, notes = tables.evaluate_table(store, file, ks, task=task, **settings)
    output.note(*notes)
    method = "test file" if file else "leave-one-out"
    if as_json:
        listed = [{"k": k, **score} for k, score in scores.items()]
        output.print_json({"task": task, "method": method, "rows": rows, "best_k": best, "scores": listed})
    else:
        output.print_table(["k", *scores[best]], ([k, *score.values()] for k, score in scores.items()))
        print(f"Best k: {best} ({method}, {counted(rows, 'row')})")
