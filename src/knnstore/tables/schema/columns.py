"""The columns that a store was made from, which it remembers so that later files are read the same way."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from knnstore import Store
from knnstore.errors import StateError
from knnstore.predict.tasks import Task
from knnstore.tables.table import Dash, DateOrder
from knnstore.values.table_layout import TABLE_ATTRIBUTE, feature_coordinates

_VERSION = 2
# What each version meant by the fields that it lacks, where that is not their default.
_IMPLIED: dict[int, dict[str, Any]] = {1: {"dash": "missing", "keeps_types": False}, _VERSION: {}}


@dataclass(frozen=True)
class Feature:
    """A column and the coordinates that it becomes."""

    name: str
    kind: Literal["number", "category", "date", "vector"]
    width: int = 1
    # What an empty cell of a number column, or of a date's trend, becomes.
    fill: float | None = None
    # One coordinate each; "" stands for an empty cell.
    categories: list[str] = field(default_factory=list)
    # Categories, in lower case, whose spellings have a coordinate each; "" keeps words such as None from empty cells.
    apart: list[str] = field(default_factory=list)
    # The least and the greatest number that tables have added.
    bounds: list[float] | None = None
    # Of a date: any of "trend" (one coordinate), "season", "weekday" and "hour" (two each).
    parts: list[str] = field(default_factory=list)
    # None if no date of the first table needed one, so that a later one which does is refused.
    order: DateOrder | None = None
    # Of sets that are written as plain text.
    separator: str | None = None

    def coordinate_names(self) -> list[str]:
        return feature_coordinates(vars(self))


@dataclass(frozen=True)
class Schema:
    features: list[Feature]
    # Every column of the first table, in order: a file without a header is matched to these by position.
    columns: list[str]
    has_header: bool = True
    id: str | None = None
    target: str | None = None
    task: Task | None = None
    # Whether each metadata column is kept as text, or read as numbers and truth values.
    metadata: dict[str, Literal["text", "typed"]] = field(default_factory=dict)
    # How the first table wrote empty cells, which holds for later ones too.
    missing: list[str] = field(default_factory=list)
    dash: Dash | None = None
    # Else dates and long integers become text, and decimals floats.
    keeps_types: bool = True
    # Whether every point says which of its cells were filled.
    marks_filled: bool = False
    # Whether an add tunes the store if it never was tuned.
    tunes: bool = False

    @property
    def dim(self) -> int:
        return sum(feature.width for feature in self.features)

    def coordinate_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.coordinate_names()]

    def as_attribute(self) -> dict[str, Any]:
        return {"version": _VERSION, **asdict(self)}


def schema_of(store: Store) -> Schema | None:
    """The columns that a store remembers, or None if it was not made from a table."""
    stored = store.attributes.get(TABLE_ATTRIBUTE)
    if stored is None:
        return None
    if not isinstance(stored, dict) or stored.get("version") not in list(_IMPLIED):
        raise StateError(f"the attribute {TABLE_ATTRIBUTE!r} of {store.path} was not written by this knnstore version")
    fields = _IMPLIED[stored["version"]] | {name: value for name, value in stored.items() if name != "version"}
    return Schema(**{**fields, "features": [Feature(**feature) for feature in stored["features"]]})
