"""A table's columns by name, wherever its points keep them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from knnstore import Points, Store
from knnstore.errors import InputError
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.table import name_key
from knnstore.values.field_paths import reached
from knnstore.values.messages import listed
from knnstore.values.table_layout import Place, table_places


class StoredColumns:
    """Metadata fields, number features, IDs or targets, by the names in a table. `names` has the store's spelling."""

    def __init__(self, store: Store, names: Iterable[str]) -> None:
        places = table_places(store.attributes)
        self.names = [field_name(store, name) for name in names]
        self._places = {name: places[name] for name in self.names if name in places}
        self.include = ("targets", "metadata", *(["vectors"] if self._places else []))

    def joined(self, points: Points) -> Points:
        """The points, which have the parts in `include`, with these columns in their metadata."""
        columns = {name: _cells(points, place) for name, place in self._places.items()}
        for name in self.names:
            if "." in name and name not in columns:
                found = [reached(row, name) for row in points.metadata]
                columns[name] = [values[0] if len(values) == 1 else values or None for values in found]
        rows = [{name: cells[at] for name, cells in columns.items()} | row for at, row in enumerate(points.metadata)]
        return points._replace(metadata=rows)


def field_name(store: Store, name: str) -> str:
    """The name of a metadata field or of a column, as the store spells it. One that no point has is refused."""
    schema = schema_of(store)
    known = [*(schema.metadata if schema else ()), *table_places(store.attributes)]
    if name in known:
        return name
    if name.startswith("$"):  # no filter can name it
        if any(name in row for points in store.batches(256) for row in points.metadata):
            return name
    elif store.count({name: {"$exists": True}}):
        return name
    for field in known:
        if name_key(field) == name_key(name):
            return field
    if not len(store):
        return name
    raise InputError(f"no point has a field {name!r}" + (f"; choose from {listed(known, 20)}" if known else ""))


def _cells(points: Points, place: Place) -> list[Any]:
    if place.part != "vectors":
        return getattr(points, place.part).tolist()
    if points.vectors.dtype == object:
        return [int(place.coordinate in members) for members in points.vectors]
    values = points.vectors[:, place.coordinate]
    # By way of text, a float32 0.1 equals the 0.1 that was typed.
    return (values if values.dtype == np.float64 else values.astype(str).astype(np.float64)).tolist()
