"""Filters as people type them, such as rooms>=3, on any column that a store kept."""

import json
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

from knnstore import Store
from knnstore.errors import InputError
from knnstore.tables.cells import CellReader
from knnstore.tables.places import Place, column_cells, column_places, field_name
from knnstore.tables.table import CHUNK_BYTES
from knnstore.values import filters
from knnstore.values.field_column import Column

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)
_ORDER_OPERATORS = {"<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}


def parse_where(store: Store, conditions: Sequence[str]) -> dict[str, Any]:
    """The arguments that hold a search to the points meeting every condition: `where`, `among`, or neither.

    A store filters on metadata alone, so a condition on IDs, targets or features takes one pass over the points.
    """
    if not conditions:
        return {}
    places = column_places(store)
    where = {"$and": [_condition(store, text.strip(), places) for text in conditions]}
    parsed = filters.parse(where)
    if not parsed.fields & places.keys():
        return {"where": where}
    ids: list[Any] = []
    for points in store.batches(CHUNK_BYTES // (8 * (store.dim or 1) + 2000) + 1):
        columns = {field: Column(field) for field in parsed.fields}
        for field, column in columns.items():
            rows = (
                [{field: cell} for cell in column_cells(points, places[field])] if field in places else points.metadata
            )
            column.extend_from(0, rows)
        ids.extend(compress(points.ids.tolist(), parsed.mask(columns, len(points.ids))))
    return {"among": ids}


def _condition(store: Store, text: str, places: dict[str, Place]) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--where is not valid JSON: {error}") from error
    if not (match := _CONDITION.fullmatch(text)):
        raise InputError(f"--where takes a condition such as city=Ames or 'rooms>=3', or JSON, not {text!r}")
    field, operator, spelled = field_name(store, match[1], places), match[2], match[3]
    value = CellReader(".").typed(spelled)
    value = spelled if value is None else value
    if operator in _ORDER_OPERATORS:
        return {field: {_ORDER_OPERATORS[operator]: value}}
    # A shell cannot tell 3 from "3", so either matches.
    equal = {field: {"$in": [value, spelled]}}
    return {"$not": equal} if operator == "!=" else equal
