"""Options that several commands share, and their conversion to the library's arguments."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_args

import click

import knnstore
from knnstore.cli.output import note
from knnstore.predict.tasks import TASKS, Task
from knnstore.tables import READ_FORMATS, Reading, infer_task
from knnstore.values.metrics import METRICS, checked_metric
from knnstore.values.options import DTypeName

Decorator = Callable[[Any], Any]
POSITIVE = click.IntRange(min=1)
# Queries go to the store in groups with about this many neighbours, or classes, in all.
RESULTS_AT_ONCE = 200_000


def combined(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def columns_option(name: str, help: str) -> Decorator:
    return click.option(name, multiple=True, metavar="COLUMNS", help=help)


class NumberList(click.ParamType):
    """Numbers with commas between them."""

    name = "list"

    def __init__(self, item: click.ParamType) -> None:
        self._item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        return [self._item.convert(part, param, ctx) for part in value.split(",")]


store_argument = click.argument("path", metavar="STORE")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
timeout_option = click.option("--timeout", type=float, metavar="SECONDS", help="The longest wait for another writer.")
task_option = click.option("--task", type=click.Choice(TASKS), help="By default, inferred from the targets.")
ids_from_option = click.option("--ids-from", metavar="FILE", help="IDs: one on each line, or a 1-D .npy.")
query_features_option = columns_option("--features", "The feature columns, if the file names them differently.")
label_options = combined(
    click.option("--target", metavar="COLUMN", help="The column to predict."),
    click.option("--targets-from", metavar="FILE", help="Targets: one on each line, or a .npy."),
    click.option("--skip-unlabelled", is_flag=True, help="Leave out rows without a target, which are else refused."),
)
where_option = click.option(
    "--where", multiple=True, metavar="FILTER", help="Such as city=Ames, 'rooms>=3', or JSON. All must hold."
)
search_options = combined(
    where_option,
    click.option("--recall", type=float, help="The share of true neighbours to find; 1 is exact.  [default: 0.99]"),
    click.option("--rho", type=float, help="Instead: each distance is at most RHO times the true one."),
)
weights_option = click.option(
    "--weights", type=click.Choice(["uniform", "distance"]), help="How much a neighbour counts."
)
average_option = click.option("--average", type=click.Choice(["mean", "median"]), help="Of the neighbours' quantities.")
record_options = combined(
    click.option(
        "--metric",
        type=checked_metric,
        metavar="NAME",
        help=f"{', '.join(METRICS)} or minkowski:P.  [default: euclidean]",
    ),
    click.option("--dtype", type=click.Choice(get_args(DTypeName)), help="How vectors are stored."),
)
keyword_options = combined(
    click.option("--text", metavar="COLUMN", help="The column to index for keyword search."),
    click.option("--language", help="Of that column, such as german; or none, for no stemming.  [default: english]"),
)
page_options = combined(
    click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Print at most so many."),
    click.option("--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Skip so many first."),
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
index_options = combined(
    click.option("--hash", type=click.Choice(["voronoi", "hyperplane"]), help="The hash family."),
    click.option("--tables", type=int, help="The number of hyperplane tables."),
    click.option("--bits", type=int, help="The number of planes in each table."),
    click.option("--seed", type=int, help="The seed of every random choice."),
)
_reading_options = combined(
    click.option("--format", type=click.Choice(READ_FORMATS), help="By default, from the file's name or first bytes."),
    click.option("--encoding", help="Of a text file that is not Unicode."),
    click.option("--separator", metavar="CHARACTER", help="Between cells; also 'tab' or 'space'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--skip", type=click.IntRange(0, 10**9), metavar="LINES", help="Lines to skip above the table."),
    click.option("--skip-units", type=click.IntRange(0, 100), metavar="ROWS", help="Rows to skip below the header."),
    click.option("--skip-footer", type=click.IntRange(min=0), metavar="ROWS", help="Rows to leave out at the end."),
    click.option("--missing", multiple=True, metavar="TEXT", help="Another way that the file writes an empty cell."),
    click.option("--dash", type=click.Choice(["zero", "missing"]), help="What a lone - among numbers means."),
    click.option(
        "--dates", type=click.Choice(["dmy", "mdy"]), help="Whether 03/04/2024 has the day or the month first."
    ),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--dataset", help="The data set of an HDF5 file."),
)


def reading_options(command: Callable[..., Any]) -> Any:
    """Adds the options on how to read a file, and hands them to the command as one argument, `reading`."""

    @functools.wraps(command)
    def with_reading(**arguments: Any) -> Any:
        reading = Reading(**{field.name: arguments.pop(field.name) for field in fields(Reading)})
        return command(reading=reading, **arguments)

    return _reading_options(with_reading)


def chosen_task(store: knnstore.Store, task: Task | None) -> Task:
    if task is None:
        task, reason = infer_task(store)
        note(f"Task: {task}, since {reason} (--task overrides).")
    return task
