"""Options that several commands share, and their conversion to the library's arguments."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import click

import knnstore
from knnstore.cli.output import note
from knnstore.errors import InputError
from knnstore.tables import Reading, schema_of
from knnstore.tables.adding import open_side_table
from knnstore.tables.cells import PLAIN_INTEGER, CellReader
from knnstore.tables.encoding import read_ids
from knnstore.tables.readers import FORMATS
from knnstore.tables.table import listed, name_key
from knnstore.tables.tasks import TASKS, infer_task

Decorator = Callable[[Any], Any]
POSITIVE = click.IntRange(min=1)

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)
_ORDER_OPERATORS = {"<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}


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
    "--where", multiple=True, metavar="FILTER", help="On metadata: city=Ames, 'rooms>=3', or JSON. All must hold."
)
search_options = combined(
    where_option,
    click.option("--recall", type=float, help="The share of true neighbours to find; 1 is exact.  [default: 0.99]"),
    click.option("--rho", type=float, help="Instead: each distance is at most RHO times the true one."),
)
weights_option = click.option(
    "--weights", type=click.Choice(["uniform", "distance"]), default="uniform", show_default=True
)
average_option = click.option("--average", type=click.Choice(["mean", "median"]), default="mean", show_default=True)
index_options = combined(
    click.option("--hash", type=click.Choice(["voronoi", "hyperplane"]), help="The hash family."),
    click.option("--tables", type=int, help="The number of hyperplane tables."),
    click.option("--bits", type=int, help="The number of planes in each table."),
    click.option("--seed", type=int, help="The seed of every random choice."),
)
_reading_options = combined(
    click.option("--format", type=click.Choice(FORMATS), help="By default, from the file's name or first bytes."),
    click.option("--encoding", default=Reading.encoding, help="Of a text file.  [default: utf-8]"),
    click.option("--separator", metavar="CHARACTER", help="Between cells; also 'tab' or 'space'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--skip", type=click.IntRange(0, 10**9), metavar="LINES", help="Lines to skip above the table."),
    click.option("--skip-units", type=click.IntRange(0, 100), metavar="ROWS", help="Rows to skip below the header."),
    click.option("--skip-footer", type=click.IntRange(min=0), metavar="ROWS", help="Rows to leave out at the end."),
    click.option("--missing", multiple=True, metavar="TEXT", help="Another way that the file writes an empty cell."),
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


def chosen_task(store: knnstore.Store, task: str | None) -> str:
    if task is None:
        task, reason = infer_task(store)
        note(f"Task: {task}, since {reason} (--task overrides).")
    return task


def stored_ids(store: knnstore.Store, texts: Sequence[str], file: str | None = None) -> list[Any]:
    """IDs from arguments and from a file, in the type that the store has."""
    kind = store.info()["ids"] or "str"
    for text in texts if kind == "int" else ():
        if not PLAIN_INTEGER.fullmatch(text):
            raise InputError(f"the store has integer IDs, unlike {text!r}")
    ids: list[Any] = [int(text) if kind == "int" else text for text in texts]
    if file is not None:
        with open_side_table(file) as table:
            for chunk in table.chunks([0]):
                ids.extend(read_ids(table, chunk, 0, kind))
    return ids


def parsed_filter(store: knnstore.Store, conditions: Sequence[str]) -> dict[str, Any] | None:
    filters = [_condition(store, text.strip()) for text in conditions]
    return {"$and": filters} if len(filters) > 1 else next(iter(filters), None)


def _condition(store: knnstore.Store, text: str) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--where is not valid JSON: {error}") from error
    if not (match := _CONDITION.fullmatch(text)):
        raise InputError(f"--where takes a condition such as city=Ames or 'rooms>=3', or JSON, not {text!r}")
    field, operator, spelled = metadata_field(store, match[1]), match[2], match[3]
    value = CellReader(".").typed(spelled)
    value = spelled if value is None else value
    if operator in _ORDER_OPERATORS:
        return {field: {_ORDER_OPERATORS[operator]: value}}
    # A shell cannot tell 3 from "3", so either matches.
    equal = {field: {"$in": [value, spelled]}}
    return {"$not": equal} if operator == "!=" else equal


def metadata_field(store: knnstore.Store, name: str) -> str:
    """The field's name as the store spells it. A column that was not kept as metadata is refused."""
    schema = schema_of(store)
    if schema is None or name in schema.metadata:
        return name
    for field in schema.metadata:
        if name_key(field) == name_key(name):
            return field
    if name_key(name) in map(name_key, schema.columns):
        kept = listed(list(schema.metadata)) or "none"
        raise InputError(f"the column {name!r} was not kept as metadata (kept: {kept}); see add --metadata")
    return name
