"""What the store itself reads of the columns that `tables` remembers in an attribute."""

from typing import Any, Literal, NamedTuple

TABLE_ATTRIBUTE = "table"
TUNING_ATTRIBUTE = "knnstore.tuning"


class Place(NamedTuple):
    """Where the points keep a column that is not metadata.

    `unmarked_fill` is what a blank became in a table whose blanks were not marked, so a cell equal to it is in doubt.
    """

    part: Literal["ids", "targets", "vectors"]
    coordinate: int = 0
    unmarked_fill: float | None = None


def table_places(attributes: dict[str, Any]) -> dict[str, Place]:
    """The ID, the target and the number features, by name."""
    if not (table := _table(attributes)):
        return {}
    places = {table["id"]: Place("ids")} if table["id"] else {}
    coordinate = 0
    for feature in table["features"]:
        if feature["kind"] == "number":
            fill = None if table.get("marks_filled") else feature["fill"]
            places[feature["name"]] = Place("vectors", coordinate, fill)
        coordinate += feature["width"]
    if table["target"]:
        # Results call it "target", whatever its column was called.
        places = {"target": Place("targets")} | places | {table["target"]: Place("targets")}
    return {name: place for name, place in places.items() if name not in table["metadata"]}


def coordinate_names(attributes: dict[str, Any]) -> list[str] | None:
    """The name of each coordinate, if the table gave them names."""
    table = _table(attributes)
    if not table or not table["has_header"] or any(feature["kind"] == "vector" for feature in table["features"]):
        return None
    return [name for feature in table["features"] for name in feature_coordinates(feature)]


def feature_coordinates(feature: dict[str, Any]) -> list[str]:
    name = feature["name"]
    if feature["kind"] == "category":
        return [f"{name}={category or '(empty)'}" for category in feature["categories"]]
    return [
        column if kind in ("number", "time") else f"{column}[{at}]"
        for column, kind, width in _columns(feature)
        for at in range(width)
    ]


def feature_columns(attributes: dict[str, Any]) -> list[tuple[str, Any, int]]:
    """The name, kind and width of each column, with a date taken apart into its time and cycles."""
    return [column for feature in (_table(attributes) or {}).get("features", ()) for column in _columns(feature)]


def unscaled_coordinates(attributes: dict[str, Any]) -> list[int]:
    """Those of categories and cycles."""
    kinds = [kind for _, kind, width in feature_columns(attributes) for _ in range(width)]
    return [coordinate for coordinate, kind in enumerate(kinds) if kind in ("category", "cycle")]


def table_task(attributes: dict[str, Any]) -> Any:
    return (_table(attributes) or {}).get("task")


def _columns(feature: dict[str, Any]) -> list[tuple[str, str, int]]:
    if feature["kind"] != "date":
        return [(feature["name"], feature["kind"], feature["width"])]
    shapes = [("time", 1) if part == "trend" else ("cycle", 2) for part in feature["parts"]]
    return [(f"{feature['name']} ({part})", *shape) for part, shape in zip(feature["parts"], shapes, strict=True)]


def _table(attributes: dict[str, Any]) -> dict[str, Any] | None:
    """None also if the attribute is a user's own."""
    table = attributes.get(TABLE_ATTRIBUTE)
    keys = {"version", "features", "has_header", "id", "target", "metadata"}
    return table if isinstance(table, dict) and keys <= table.keys() else None
