"""Commands that ask a store questions: search, predict, evaluate."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click
import numpy as np

import knnstore
from knnstore.cli import options, output
from knnstore.cli.options import POSITIVE, NumberList
from knnstore.errors import InputError, StateError
from knnstore.tables import Reading, schema_of
from knnstore.tables.cells import as_list, plain
from knnstore.tables.evaluation import score_table
from knnstore.tables.places import Place, column_cells, column_places, field_name
from knnstore.tables.query import open_queries
from knnstore.tables.schema.infer import Choices, as_columns
from knnstore.tables.schema.match import Match
from knnstore.tables.table import Table, name_key
from knnstore.tables.where import narrowing
from knnstore.values.messages import counted

_USUAL_KS = (1, 3, 5, 7, 10, 15, 25)
# Queries go to the store in groups with about this many neighbours, or classes, in all.
_RESULTS_AT_ONCE = 200_000


def _query_batches(
    table: Table, match: Match, shown: Sequence[int], results_each: int
) -> Iterator[tuple[list[list[Any]], np.ndarray]]:
    """Each row's cells at `shown`, or its number from 1 if there are none, and the rows' vectors."""
    done, step = 0, _RESULTS_AT_ONCE // results_each + 1
    for chunk in table.chunks(sorted({*match.encoder.positions, *shown})):
        vectors = match.encoder.vectors(chunk)
        columns = [plain(as_list(chunk.columns[at])) for at in shown] or [range(done + 1, done + 1 + len(chunk))]
        names = [list(cells) for cells in zip(*columns, strict=True)]
        done += len(chunk)
        for start in range(0, len(chunk), step):
            yield names[start : start + step], vectors[start : start + step]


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
    reading: Reading,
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
    table = None
    with ExitStack() as cleanup:
        store = cleanup.enter_context(knnstore.open(path))
        places = column_places(store)
        fields = None if show is None else [field_name(store, name.strip(), places) for name in show.split(",") if name]
        shown = {field: places[field] for field in fields or () if field in places}
        include = ("targets", "metadata", *(["vectors"] if shown else []))
        settings = {"include": include, **narrowing(store, where), **accuracy}
        results: Iterable[tuple[list[Any], knnstore.Neighbors]]
        if file:
            table, match = cleanup.enter_context(open_queries(store, file, Choices(features=features), reading))
            batches = _query_batches(table, match, [] if match.id is None else [match.id], k)
            results = (([name for (name,) in names], store.search(batch, k, **settings)) for names, batch in batches)
        else:
            own = options.stored_ids(store, ids)
            results = [(own, store.neighbors_of(own, k, **settings))]
        records = (record for names, found in results for record in _neighbor_records(names, found, shown))
        if as_json:
            output.print_json_array(records)
        else:
            _print_neighbors(store, records, fields)
    output.note(*(table.notes if table else ()))


def _neighbor_records(names: list[Any], found: knnstore.Neighbors, shown: dict[str, Place]) -> Iterator[dict[str, Any]]:
    """The `shown` columns join each neighbour's metadata."""
    parts = [getattr(found, part) for part in knnstore.Points._fields]
    for row, name in enumerate(names):
        points = knnstore.Points._make(None if values is None else values[row] for values in parts)
        for field, place in shown.items():
            for metadata, cell in zip(points.metadata, column_cells(points, place), strict=True):
                metadata[field] = cell
        columns = {"id": points.ids.tolist(), "distance": found.distances[row].tolist()}
        if points.targets is not None:
            columns["target"] = points.targets.tolist()
        columns["metadata"] = points.metadata
        for rank, values in enumerate(zip(*columns.values(), strict=True), 1):
            yield {"query": name, "rank": rank, **dict(zip(columns, values, strict=True))}


def _print_neighbors(store: knnstore.Store, records: Iterator[dict[str, Any]], fields: list[str] | None) -> None:
    schema = schema_of(store)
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
    task: str | None,
    average: str,
    probabilities: bool,
    keep: tuple[str, ...],
    where: tuple[str, ...],
    features: tuple[str, ...],
    reading: Reading,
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
        table, match = cleanup.enter_context(open_queries(store, file, Choices(features=features), reading))
        settings |= narrowing(store, where)
        shown = table.select(keep) or ([] if match.id is None else [match.id])
        classes = store.classes().tolist() if probabilities else []
        computed = ["prediction", *(f"p({label})" for label in classes)]
        header = [*([_unlike(table.names[at], computed) for at in shown] or ["row"]), *computed]

        def rows() -> Iterator[list[Any]]:
            for names, vectors in _query_batches(table, match, shown, k + len(classes)):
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
    output.note(*table.notes)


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
    task: str | None,
    target: str | None,
    targets_from: str | None,
    skip_unlabelled: bool,
    where: tuple[str, ...],
    features: tuple[str, ...],
    reading: Reading,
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
        settings |= narrowing(store, where)
        ks = sorted(set(ks or [k for k in _USUAL_KS if k < max(len(store), 2)]))
        if file is None:
            own_target = schema.target if (schema := schema_of(store)) else None
            if targets_from or features or (target and name_key(target) != name_key(own_target or "")):
                raise click.UsageError("--target and --features describe a test FILE; a store keeps those of its add")
            choice = store.choose_k(ks, task, **settings)
            rows, scores = choice.sample, {k: {choice.measure: score} for k, score in choice.scores.items()}
        else:
            choices = Choices(target=as_columns(target), features=features)
            with open_queries(store, file, choices, reading, targets_from) as (table, match):
                rows, scores = score_table(store, table, match, ks, task, skip_unlabelled=skip_unlabelled, **settings)
            output.note(*table.notes)
    best = min(ks, key=lambda k: -scores[k]["accuracy"] if task == "classify" else scores[k]["rmse"])
    method = "test file" if file else "leave-one-out"
    if as_json:
        listed = [{"k": k, **score} for k, score in scores.items()]
        output.print_json({"task": task, "method": method, "rows": rows, "best_k": best, "scores": listed})
    else:
        output.print_table(["k", *scores[best]], ([k, *score.values()] for k, score in scores.items()))
        print(f"Best k: {best} ({method}, {counted(rows, 'row')})")
