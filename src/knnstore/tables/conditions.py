"""Filters as people type them, such as rooms>=3, on any column that a store kept."""

import json
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from knnstore import Points, Store, filters
from knnstore.columns import Column
from knnstore.errors import InputError
from knnstore.phrases import listed
from knnstore.tables.cells import CellReader
from knnstore.tables.schema import Schema, schema_of
from knnstore.tables.table import CHUNK_BYTES, name_key

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)
_ORDER_OPERATORS = {"<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}

# Where a point keeps a column that is not metadata: "ids", "targets", or the number of a coordinate.
_Place = str | int


def narrowing(store: Store, conditions: Sequence[str]) -> dict[str, Any]:
    """The arguments that hold a search to the points meeting every condition: `where`, `among`, or neither.

    A store filters on metadata alone, so a condition on IDs, targets or features takes one pass over the points.
    """
    if not conditions:
        return {}
    places = _places(schema_of(store))
    where = {"$and": [_condition(store, text.strip(), places) for text in conditions]}
    parsed = filters.parse(where)
    if not parsed.fields & places.keys():
        return {"where": where}
    ids: list[Any] = []
    for points in store.batches(CHUNK_BYTES // (8 * (store.dim or 1) + 2000) + 1):
        columns = {field: Column(field) for field in parsed.fields}
        for field, column in columns.items():
            rows = [{field: cell} for cell in _cells(points, places[field])] if field in places else points.metadata
            column.extend_from(0, rows)
        ids.extend(compress(points.ids.tolist(), parsed.mask(columns, len(points.ids))))
    return {"among": ids}


def metadata_field(store: Store, name: str, others: Sequence[str] = ()) -> str:
    """A field's name, or one of `others`, as the store spells it. A name that no point has is refused."""
    schema = schema_of(store)
    known = [*(schema.metadata if schema else ()), *others]
    if name in known:
        return name
    for field in known:
        if name_key(field) == name_key(name):
            return field
    # Else a slip of the keyboard in a != would match every point.
    if not len(store) or any(name in row for points in store.batches(256) for row in points.metadata):
        return name
    raise InputError(f"no point has a field {name!r}" + (f"; choose from {listed(known, 20)}" if known else ""))


def _places(schema: Schema | None) -> dict[str, _Place]:
    if schema is None:
        return {}
    places: dict[str, _Place] = {schema.id: "ids"} if schema.id else {}
    coordinate = 0
    for feature in schema.features:
        if feature.kind == "number":
            places[feature.name] = coordinate
        coordinate += feature.width
    if schema.target:
        # Results call it "target", whatever its column was called.
        places = {"target": "targets"} | places | {schema.target: "targets"}
    return {name: place for name, place in places.items() if name not in schema.metadata}


def _cells(points: Points, place: _Place) -> list[Any]:
    if isinstance(place, str):
        return getattr(points, place).tolist()
    values = points.vectors[:, place]
    # By way of text, a float32 0.1 equals the 0.1 that was typed.
    return (values if values.dtype == np.float64 else values.astype(str).astype(np.float64)).tolist()


def _condition(store: Store, text: str, places: dict[str, _Place]) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--where is not valid JSON: {error}") from error
    if not (match := _CONDITION.fullmatch(text)):
        raise InputError(f"--where takes a condition such as city=Ames or 'rooms>=3', or JSON, not {text!r}")
    field, operator, spelled = metadata_field(store, match[1], list(places)), match[2], match[3]
    value = CellReader(".").typed(spelled)
    value = spelled if value is None else value
    if operator in _ORDER_OPERATORS:
        return {field: {_ORDER_OPERATORS[operator]: value}}
    # A shell cannot tell 3 from "3", so either matches.
    equal = {field: {"$in": [value, spelled]}}
    return {"$not": equal} if operator == "!=" else equal
