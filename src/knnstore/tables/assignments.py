"""New values as people type them, such as sold=true."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from knnstore import Store
from knnstore.errors import InputError
from knnstore.tables.cells import CellReader
from knnstore.tables.places import field_name
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.where import QUOTED
from knnstore.values.table_layout import Place, table_places


def parse_assignments(store: Store, assignments: Sequence[str]) -> dict[str, Any]:
    """The `metadata` and `targets` keywords of `update`. Each text is FIELD=VALUE, or a JSON object."""
    info, schema = store.info(), schema_of(store)
    places = ({"target": Place("targets")} if info["targets"] else {}) | table_places(info["attributes"])
    fixed = {schema.id, *(feature.name for feature in schema.features)} if schema else set()
    texts = {info["text"], *(name for name, kind in (schema.metadata if schema else {}).items() if kind == "text")}
    changes: dict[str, Any] = {}
    for assignment in assignments:
        for name, value in _fields(assignment.strip()).items():
            with suppress(InputError):  # a new field
                name = name if name in places else field_name(store, name)
            if name in fixed:
                raise InputError(f"{name!r} is the ID or a feature, which only add --upsert can change")
            is_target = name in places
            if isinstance(value, _Typed):
                value = value.read(as_text=info["targets"] == "str" if is_target else name in texts)
            if is_target:
                changes["targets"] = value
            else:
                changes.setdefault("metadata", {})[name] = value
    return changes


class _Typed(str):
    def read(self, as_text: bool) -> Any:
        if quoted := QUOTED.fullmatch(self):
            return quoted[2]
        value = None if as_text else CellReader(".").typed(str(self))
        return str(self) if value is None else value


def _fields(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--set is not valid JSON: {error}") from error
    name, sign, value = text.partition("=")
    if not sign or not name.strip():
        raise InputError(f"--set takes a field and a value such as sold=true, or JSON, not {text!r}")
    if "." in name and not name.endswith("."):
        raise InputError(f"--set cannot reach into a dict, as {name.strip()!r} would; give the whole field as JSON")
    return {name.strip(): _Typed(value.strip())}
