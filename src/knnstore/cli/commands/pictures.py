"""Commands that draw a store: plot, report."""

from pathlib import Path
from typing import Any

import click

import knnstore
from knnstore.cli import options, output
from knnstore.cli.options import POSITIVE, NumberList
from knnstore.cli.report import report_page
from knnstore.errors import InputError
from knnstore.predict.tasks import Task
from knnstore.tables import schema_of

_KINDS = ("regions", "curves", "scores", "buckets", "neighborhood")


@click.command()
@options.store_argument
@click.argument("file")
@click.option("--kind", type=click.Choice(_KINDS), help="By default regions or curves if they suit, else scores.")
@click.option("-k", "ks", type=NumberList(POSITIVE), help="The values of k, such as 1,9.")
@options.task_option
@options.weights_option
@click.option("--table", type=int, default=0, help="For buckets: the hash table to draw.")
@click.option("--query", type=NumberList(click.FLOAT), metavar="X,Y", help="For neighborhood: the query.")
def plot(
    path: str,
    file: str,
    kind: str | None,
    ks: list[int] | None,
    task: Task | None,
    weights: Any,
    table: int,
    query: list[float] | None,
) -> None:
    """Draw a picture to FILE (.png, .svg or .pdf). Needs the plot extra.

    \b
    regions       which class wins where, for 2 features
    curves        the predicted value along 1 feature
    scores        the leave-one-out score against k
    buckets       the buckets of a store with 2 features
    neighborhood  the candidates for a query, in a hyperplane store with 2 features

    \b
    Example:
      knnstore plot homes.knn scores.png --kind scores
    """
    from knnstore import plots

    if Path(file).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise InputError(f"cannot tell a picture format from the name {file}; end it in .png, .svg or .pdf")
    with knnstore.open(path) as store:
        schema, dim = schema_of(store), (store.dim or 0) if store.kind == "dense" else 0
        names = schema.coordinate_names() if schema and dim in (1, 2) else None
        kind = kind or ("neighborhood" if query else None if store.info()["targets"] else "buckets")
        if kind in (None, "scores"):
            task = options.chosen_task(store, task)
            kind = kind or {("classify", 2): "regions", ("regress", 1): "curves"}.get((task, dim), "scores")
        settings: dict[str, Any] = {"weights": weights or "uniform", **({"ks": ks} if ks else {})}
        if kind == "regions":
            figure = plots.decision_regions(store, feature_names=names, **settings)
        elif kind == "curves":
            target = (schema.target if schema else None) or "target"
            figure = plots.regression_curves(store, feature_names=names, target_name=target, **settings)
        elif kind == "scores":
            figure = plots.k_scores(store, task=options.chosen_task(store, task), **settings)
        elif kind == "buckets":
            figure = plots.buckets(store, table=table, feature_names=names)
        elif query:
            figure = plots.neighborhood(store, query, feature_names=names)
        else:
            raise click.UsageError("--kind neighborhood needs --query X,Y")
    figure.savefig(file)
    output.note(f"Wrote {file}.")


@click.command()
@options.store_argument
@click.argument("file", default="-")
def report(path: str, file: str) -> None:
    """Write one HTML page on prediction quality, health and the index.

    The page needs no other file and no network. Without FILE, it is printed.

    \b
    Example:
      knnstore report homes.knn homes.html
    """
    # Other commands read the FILE in this place, so it may be the user's data.
    if Path(file).is_file() and Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report would replace {file}; give it a name that ends in .html")
    with knnstore.open(path) as store, output.progress_bar() as progress:
        progress("Measuring", 0, None)
        page = report_page(store)
    if file == "-":
        print(page)
    else:
        Path(file).write_text(page, encoding="utf-8", errors="backslashreplace")
        output.note(f"Wrote {file}.")
