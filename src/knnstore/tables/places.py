"""A table's columns by name, wherever its points keep them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from knnstore import Points, Store
from knnstore.errors import InputError
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.table import name_key
from knnstore.values.messages import listed

# "ids", "targets", or the number of a coordinate.
Place = str | int


class StoredColumns:
    """Metadata fields, number features, IDs or targets, by the names in a table. `names` has the store's spelling."""

    def __init__(self, store: Store, names: Iterable[str]) -> None:
        places = column_places(store)
        self.names = [field_name(store, name, places) for name in names]
        self._places = {name: places[name] for name in self.names if name in places}
        self.include = ("targets", "metadata", *(["vectors"] if self._places else []))

    def joined(self, points: Points) -> Points:
        """The points, which have the parts in `include`, with these columns in their metadata."""
        columns = {name: column_cells(points, place) for name, place in self._places.items()}
        rows = [row | {name: cells[at] for name, cells in columns.items()} for at, row in enumerate(points.metadata)]
        return points._replace(metadata=rows)


def field_name(store: Store, name: str, places: dict[str, Place]) -> str:
    """The name of a metadata field or of one of `places`, as the store spells it. One that no point has is refused."""
    schema = schema_of(store)
    known = [*(schema.metadata if schema else ()), *places]
    if name in known:
        return name
    for field in known:
        if name_key(field) == name_key(name):
            return field
    # Else a slip of the keyboard in a != would match every point.
    if not len(store) or any(name in row for points in store.batches(256) for row in points.metadata):
        return name
    raise InputError(f"no point has a field {name!r}" + (f"; choose from {listed(known, 20)}" if known else ""))


def column_places(store: Store) -> dict[str, Place]:
    """The remembered columns that are not metadata."""
    schema = schema_of(store)
    if schema is None:
        return {}
    places: dict[str, Place] = {schema.id: "ids"} if schema.id else {}
    coordinate = 0
    for feature in schema.features:
        if feature.kind == "number":
            places[feature.name] = coordinate
        coordinate += feature.width
    if schema.target:
        # Results call it "target", whatever its column was called.
        places = {"target": "targets"} | places | {schema.target: "targets"}
    return {name: place for name, place in places.items() if name not in schema.metadata}


def column_cells(points: Points, place: Place) -> list[Any]:
    if isinstance(place, str):
        return getattr(points, place).tolist()
    values = points.vectors[:, place]
    # By way of text, a float32 0.1 equals the 0.1 that was typed.
    return (values if values.dtype == np.float64 else values.astype(str).astype(np.float64)).tolist()
