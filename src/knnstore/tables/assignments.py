"""New values as people type them, such as sold=true."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from knnstore import Store
from knnstore.errors import InputError
from knnstore.tables.cells import BOOLEANS, CellReader
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.stored_columns import field_name
from knnstore.tables.where import QUOTED
from knnstore.values.messages import quoted
from knnstore.values.table_layout import Place, table_places

_SAMPLED_POINTS = 100


def parse_assignments(store: Store, assignments: Sequence[str]) -> dict[str, Any]:
    """The `metadata` and `targets` keywords of `update`. Each text is FIELD=VALUE, or a JSON object."""
    info, schema = store.info(), schema_of(store)
    places = ({"target": Place("targets")} if info["targets"] else {}) | table_places(info["attributes"])
    fixed = {schema.id, *(feature.name for feature in schema.features)} if schema else set()
    changes: dict[str, Any] = {}
    for assignment in assignments:
        for name, value in _fields(assignment.strip()).items():
            with suppress(InputError):  # a new field
                name = name if name in places else field_name(store, name)
            if name in fixed:
                raise InputError(f"{name!r} is the ID or a feature, which only add --upsert can change")
            is_target = name in places
            if isinstance(value, _Typed):
                if is_target and not value:
                    raise InputError(f"{name!r} is the target, which cannot be empty")
                value = value.read(name, store.get(limit=1).targets.tolist() if is_target else _held(store, name))
            if is_target:
                changes["targets"] = value
            else:
                changes.setdefault("metadata", {})[name] = value
    return changes


def _held(store: Store, name: str) -> list:
    """Some values of a field, to tell its type by. A schema does not know that of a file with types of its own."""
    where = None if name.startswith("$") else {name: {"$exists": True}}
    held = [row[name] for row in store.get(where=where, limit=_SAMPLED_POINTS).metadata if name in row]
    if not held and "." in name.rstrip("."):
        raise InputError(f"--set cannot reach into a dict, as {name!r} would; give the whole field as JSON")
    return [value for value in held if value is not None]


def _number(text: str) -> Any:
    if type(value := CellReader(".").typed(text)) not in (int, float):
        raise ValueError(text)
    return value


# By the type that a field holds: what that is called, and how it is read.
_READERS: dict[type, tuple[str, Callable[[str], Any]]] = {
    str: ("text", str),
    int: ("numbers such as 1250.5", _number),
    float: ("numbers such as 1250.5", _number),
    Decimal: ("numbers such as 1250.5", Decimal),
    bool: ("true or false", lambda text: BOOLEANS[text.lower()]),
    date: ("dates such as 2024-05-31", date.fromisoformat),
    datetime: ("times such as 2024-05-31T14:30", datetime.fromisoformat),
}


class _Typed(str):
    def read(self, name: str, held: list) -> Any:
        text = str(self)
        if in_quotes := QUOTED.fullmatch(text):
            return in_quotes[2]
        readers = {_READERS.get(type(value)) for value in held}
        if len(readers) != 1 or (reader := readers.pop()) is None:
            return text if (value := CellReader(".").typed(text)) is None else value
        try:
            return reader[1](text)
        except (ValueError, KeyError, ArithmeticError):
            raise InputError(f"{name!r} holds {reader[0]}, unlike {quoted(text)}") from None


def _fields(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--set is not valid JSON: {error}") from error
    name, sign, value = text.partition("=")
    if not sign or not name.strip():
        raise InputError(f"--set takes a field and a value such as sold=true, or JSON, not {text!r}")
    return {name.strip(): _Typed(value.strip())}
