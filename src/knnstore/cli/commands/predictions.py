"""Commands about targets: predict, evaluate, tune."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

import knnstore
from knnstore import tables
from knnstore.cli import options, output, quality
from knnstore.cli.options import POSITIVE, NumberList
from knnstore.errors import StateError
from knnstore.predict.tasks import Task
from knnstore.values.messages import counted

_USUAL_KS = (1, 3, 5, 7, 10, 15, 25)
_USUAL_NEIGHBORS = 50
_NAMED_NEIGHBORS, _NAMED_COLUMNS = 5, 3


@click.command()
@options.store_argument
@click.argument("file")
@click.option("-k", type=POSITIVE, help="The number of neighbours.  [default: as tuned, else 5]")
@options.task_option
@options.weights_option
@options.average_option
@click.option("--probabilities", is_flag=True, help="Also print each class's share of the vote.")
@click.option("--intervals", is_flag=True, help="Also print a low and a high end for each quantity.")
@click.option("--coverage", type=float, help="The share of targets that the intervals should hold.  [default: 0.9]")
@click.option("--outlier-scores", is_flag=True, help="Also print how unlike the stored points each row is; 1 is usual.")
@click.option(
    "--explain", is_flag=True, help="Also print the weightiest neighbours, and the columns that made them near."
)
@options.columns_option("--keep", "Columns of FILE to print too.  [default: its IDs, else the row number]")
@options.search_options
@options.query_features_option
@options.reading_options
@options.json_option
def predict(
    path: str,
    file: str,
    k: int | None,
    task: Task | None,
    weights: str | None,
    average: str | None,
    probabilities: bool,
    intervals: bool,
    coverage: float | None,
    outlier_scores: bool,
    explain: bool,
    keep: tuple[str, ...],
    where: tuple[str, ...],
    features: tuple[str, ...],
    reading: tables.Reading,
    as_json: bool,
    **accuracy: Any,
) -> None:
    """Predict the target of each row of FILE, and print CSV.

    Labels are voted on and quantities averaged. Which was chosen is said on standard error.
    Any of -k, --weights and --average sets tuning aside.

    \b
    Example:
      knnstore predict homes.knn examples/new_homes.csv --intervals --explain
    """
    coverage = 0.9 if intervals and coverage is None else coverage
    with knnstore.open(path) as store:
        task = options.chosen_task(store, task)
        if probabilities and task == "regress":
            raise click.UsageError("--probabilities goes with --task classify")
        if coverage is not None and (task == "classify" or k or weights or average):
            raise click.UsageError("--intervals goes with --task regress, and without -k, --weights or --average")
        plain = {"k": k, "weights": weights} | ({"average": average} if task == "regress" else {})
        search = accuracy | tables.parse_where(store, where)
        classes = store.classes().tolist() if probabilities else []
        answers = _Answers(store, task, plain, search, classes, coverage, outlier_scores, explain, as_json)
        with tables.open_queries(store, file, features=features, keep=keep, reading=reading) as queries:
            header = [*([output.unlike(name, answers.names) for name in queries.columns] or ["row"]), *answers.names]
            batches = queries.batches(options.RESULTS_AT_ONCE // ((k or _USUAL_NEIGHBORS) + len(classes)) + 1)
            rows = (
                [*name, *cells]
                for vectors, names in batches
                for name, *cells in zip(names, *answers.columns(vectors), strict=True)
            )
            if as_json:
                output.print_json_array(dict(zip(header, row, strict=True)) for row in rows)
            else:
                output.print_csv(header, rows)
    output.note(*queries.notes)


@dataclass
class _Answers:
    """The columns that `predict` prints for each query."""

    store: knnstore.Store
    task: Task
    plain: dict[str, Any]
    search: dict[str, Any]
    classes: list[Any]
    coverage: float | None
    outlier_scores: bool
    explain: bool
    in_full: bool

    @property
    def names(self) -> list[str]:
        return [
            "prediction",
            *(f"p({label})" for label in self.classes),
            *["low", "high"] * (self.coverage is not None),
            *["outlier_score"] * self.outlier_scores,
            *["neighbors", "near_by"] * self.explain,
        ]

    def columns(self, vectors: np.ndarray) -> Iterator[list[Any]]:
        store, settings = self.store, self.plain | self.search
        yield (store.classify if self.task == "classify" else store.regress)(vectors, **settings).tolist()
        if self.classes:
            now, shares = store.class_probabilities(vectors, **settings)
            if now.tolist() != self.classes:
                raise StateError("the store's classes changed during the prediction")
            yield from shares.T.tolist()
        if self.coverage is not None:
            yield from (end.tolist() for end in store.intervals(vectors, self.coverage, **self.search))
        if self.outlier_scores:
            yield store.outlier_scores(vectors, **self.search).tolist()
        if self.explain:
            explanations = store.explain(vectors, task=self.task, **settings)
            yield [self._neighbors(each) for each in explanations]
            yield [each.columns if self.in_full else _shares(each.columns, _NAMED_COLUMNS) for each in explanations]

    def _neighbors(self, found: knnstore.Explanation) -> Any:
        if not self.in_full:
            weightiest = np.argsort(-found.weights, kind="stable")[:_NAMED_NEIGHBORS]
            return _shares(dict(zip(found.ids[weightiest], found.weights[weightiest], strict=True)), _NAMED_NEIGHBORS)
        names = "id", "distance", "weight", "target", "adjusted"
        parts = found.ids, found.distances, found.weights, found.targets, found.adjusted
        return [dict(zip(names, row, strict=True)) for row in zip(*(part.tolist() for part in parts), strict=True)]


def _shares(shares: dict[Any, float], most: int) -> str:
    return ", ".join(f"{name} ({share:.0%})" for name, share in list(shares.items())[:most] if share > 0)


@click.command()
@options.store_argument
@click.argument("file", required=False)
@click.option("-k", "ks", type=NumberList(POSITIVE), help="The values of k.  [default: 1,3,5,7,10,15,25, and as tuned]")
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
    weights: Any,
    average: Any,
    where: tuple[str, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Score the tuned method and several k, on a test FILE or by leave-one-out.

    \b
    Example:
      knnstore evaluate homes.knn
    """
    with knnstore.open(path) as store:
        task = options.chosen_task(store, task)
        matches = tables.parse_where(store, where)
        settings |= matches | {"tuned": not (ks or weights or average)}
        settings |= {"task": task, "weights": weights or "uniform", "average": average or "mean"}
        points = store.count(**matches)
        ks = ks or [k for k in _USUAL_KS if k < max(points, 2)]
        (best, scores, rows, notes), at_best, tuned = tables.assess_table(store, file, ks, **settings)
        tuning = store.tuning
    output.note(*notes)
    method = "test file" if file else "leave-one-out"
    if as_json:
        listed = [{"k": k, **score} for k, score in scores.items()]
        qualities = {"best": at_best.as_dict(), "tuned": tuned and tuned.as_dict()}
        output.print_json({"task": task, "method": method, "rows": rows, "best_k": best, "scores": listed} | qualities)
        return
    output.print_table(["k", *scores[best]], ([k, *score.values()] for k, score in scores.items()))
    print(f"Best k: {best} ({method}, {counted(rows, 'row')})\n")
    name = "as tuned" if file or not tuning else f"as tuned at {counted(tuning.points, 'point')}"
    _print_qualities(({name: tuned} if tuned else {}) | {f"k = {best}": at_best})


@click.command()
@options.store_argument
@options.task_option
@options.timeout_option
@options.json_option
def tune(path: str, task: Task | None, timeout: float | None, as_json: bool) -> None:
    """Learn which columns matter and how neighbours should count.

    From then on, predict does as was learned. Searches stay as they are.

    \b
    Example:
      knnstore tune homes.knn
    """
    with knnstore.open(path, "r+", timeout=timeout) as store:
        task = options.chosen_task(store, task)
        with output.progress_bar() as progress:
            tuning = store.tune(task, progress=progress)
    output.note(*tables.tuning_notes(tuning))
    if as_json:
        output.print_json(tuning.as_dict())
    else:
        print(f"Tuned {quality.method(tuning)}\n")
        _print_qualities({"as tuned": tuning.quality})


def _print_qualities(qualities: dict[str, knnstore.Quality]) -> None:
    output.print_table(*quality.score_table(qualities))
    name, first = next(iter(qualities.items()))
    if first.confusion:
        print(f"\nBy class, {name}:")
        output.print_table(*quality.class_table(first))
