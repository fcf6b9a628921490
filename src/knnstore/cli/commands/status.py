"""Commands that look at a store and never change it: info, buckets, recall, verify."""

from collections.abc import Sequence
from typing import Any

import click

import knnstore
from knnstore.cli import options, output, quality, surveys
from knnstore.cli.options import POSITIVE, NumberList
from knnstore.errors import DamagedError, InputError
from knnstore.tables import Reading, open_queries
from knnstore.values.messages import counted

_BAR_WIDTH = 40


@click.command()
@options.store_argument
@options.json_option
def info(path: str, as_json: bool) -> None:
    """Show a store's settings, sizes and index, and the columns that matter.

    \b
    Example:
      knnstore info homes.knn
    """
    with knnstore.open(path) as store:
        summary, tuning = surveys.summary(store), store.tuning
    if as_json:
        output.print_json(summary)
        return
    output.print_facts(surveys.facts(summary))
    if tuning and len(tuning.columns) > 1:
        print()
        output.print_table(*quality.column_table(tuning))
    if rules := surveys.feature_rules(summary):
        print()
        output.print_table(["feature", "kind", "rule"], rules)
        if any(kind == "category" for _, kind, _ in rules):
            print("A category that is not listed counts as none of these.")


@click.command()
@options.store_argument
@click.option("--top", type=POSITIVE, default=10, show_default=True, help="How many of the largest to list.")
@click.option("--code", type=click.IntRange(0, 2**64 - 1), help="Print the IDs in the bucket with this code.")
@click.option("--table", type=click.IntRange(min=0), default=0, show_default=True, help="The table of that bucket.")
@options.json_option
def buckets(path: str, top: int, code: int | None, table: int, as_json: bool) -> None:
    """Show how full the buckets are, or the IDs in one.

    \b
    Example:
      knnstore buckets homes.knn --code 0
    """
    with knnstore.open(path) as store:
        if code is None:
            found = surveys.bucket_balance(store, top)
        else:
            found = {"table": table, "code": code, "ids": store.bucket(code, table).tolist()}
    if as_json:
        output.print_json(found)
    elif code is not None:
        output.note(f"Bucket {code} (binary {code:b}) of table {table} holds {counted(len(found['ids']), 'point')}.")
        output.print_rows(["id"], ([point] for point in found["ids"]))
    else:
        print(f"{counted(found['buckets'], 'bucket')}, of {found['mean']:,.1f} points on average\n")
        most = max((entry["buckets"] for entry in found["histogram"]), default=1)
        bars = (
            [surveys.size_range(entry), entry["buckets"], "#" * -(-_BAR_WIDTH * entry["buckets"] // most)]
            for entry in found["histogram"]
        )
        output.print_table(["size", "buckets", ""], bars)
        print()
        output.print_table(["table", "code", "size"], (list(bucket.values()) for bucket in found["largest"]))


@click.command()
@options.store_argument
@click.argument("file", required=False)
@click.option("-k", type=POSITIVE, default=10, show_default=True, help="The number of neighbours.")
@click.option("--recall", "targets", type=NumberList(click.FLOAT), help="The targets.  [default: 0.8,0.9,0.95,0.99]")
@click.option("--sample", type=POSITIVE, default=500, show_default=True, help="The most queries to use.")
@options.query_features_option
@options.reading_options
@options.json_option
def recall(
    path: str,
    file: str | None,
    k: int,
    targets: list[float] | None,
    sample: int,
    features: tuple[str, ...],
    reading: Reading,
    as_json: bool,
) -> None:
    """Measure recall and speed against exact search.

    The queries are the first rows of FILE, or else stored points, each left out of its own answer,
    and random mixtures of them.

    \b
    Example:
      knnstore recall homes.knn --recall 0.9,0.99
    """
    with knnstore.open(path) as store:
        queries = _first_queries(store, file, features, reading, sample) if file else None
        measured = surveys.measured_recall(store, queries, sample, k, targets or surveys.USUAL_RECALLS)
    if as_json:
        output.print_json(measured)
    else:
        output.print_table(*surveys.recall_table(measured))
        print(f"k = {measured['k']}, {measured['queries']:,} queries in one batch; target 1 is exact search.")
        if "recall_unlike" in measured["results"][0]:
            print("Recall is that of stored points, and of queries unlike the rows, which are random mixtures of them.")


def _first_queries(store: knnstore.Store, file: str, features: Sequence[str], reading: Reading, count: int) -> Any:
    with open_queries(store, file, features=features, reading=reading) as queries:
        vectors = queries.first(count)
    if vectors is None:
        raise InputError(f"{file} has no rows of data")
    output.note(*queries.notes)
    return vectors


@click.command()
@options.store_argument
@options.json_option
def verify(path: str, as_json: bool) -> None:
    """Check every checksum. Exits with 1 if anything is damaged.

    \b
    Example:
      knnstore verify homes.knn
    """
    try:
        with knnstore.open(path) as store, output.progress_bar() as progress:
            problems = store.verify(progress=progress).problems
    except DamagedError as error:
        problems = [str(error)]
    if as_json:
        output.print_json({"ok": not problems, "problems": problems})
    else:
        print(*map(output.printable, problems or ["No damage found."]), sep="\n")
    if problems:
        raise DamagedError(f"{path} is damaged: {counted(len(problems), 'problem')}")
