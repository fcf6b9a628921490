"""One answer from those of the shards."""

from typing import Any

import numpy as np

import knnstore
from knnstore.dask.manifest import Manifest
from knnstore.dask.worker import NeighborArrays, take
from knnstore.values.field_column import Column
from knnstore.values.groups import Groups, NoGroupsError, first_of_each


def nearest(answers: list[NeighborArrays], k: int | None) -> NeighborArrays:
    """The k nearest over all shards. IDs follow insertion order, so ties fall as in a single store."""
    fields = _joined(answers, axis=1)
    return take(fields, np.lexsort((fields["ids"], fields["distances"]))[:, :k])


def nearest_of_groups(
    answers: list[tuple[NeighborArrays, NoGroupsError | None]], k: int, options: dict[str, Any]
) -> NeighborArrays:
    """The same under `group_by`, from answers that have metadata. What a shard left out, all together would too."""
    refusals = [refusal for _, refusal in answers if refusal is not None]
    if len(refusals) == len(answers):
        raise refusals[0]
    fields, column = nearest([fields for fields, _ in answers], None), Column(options["group_by"])
    rows = fields["metadata"] if "metadata" in options["include"] else fields.pop("metadata")
    column.extend_from(range(rows.size), rows.ravel().tolist())
    groups = Groups().numbered(column, rows.size).reshape(rows.shape).tolist()
    kept = [first_of_each(each, range(len(each)), k, options.get("per_group", 1), {}) for each in groups]
    return take(fields, np.array(kept, np.intp).reshape(len(kept), len(kept[0]) if kept else 0))


def whole(manifest: Manifest, batches: list[NeighborArrays]) -> NeighborArrays:
    fields = _joined(batches, axis=0)
    if "targets" in fields and manifest.targets == "int":
        # A failed append of fractions may have widened a shard's integers.
        fields["targets"] = fields["targets"].astype(np.int64)
    return fields


def points(manifest: Manifest, answers: list[knnstore.Points], ids: np.ndarray) -> knnstore.Points:
    """In the order of `ids`, all of which some shard gave."""
    parts = [each._replace(metadata=np.array(each.metadata, object))._asdict() for each in answers]  # type: ignore[arg-type]
    fields = whole(manifest, [{name: part for name, part in each.items() if part is not None} for each in parts])
    order = fields["ids"].argsort()
    places = order[fields["ids"][order].searchsorted(ids)]
    found = {name: part[places] for name, part in fields.items()}
    vectors = given_back(manifest, found["vectors"])
    return knnstore.Points(found["ids"], vectors, found.get("targets"), found["metadata"].tolist())


def given_back(manifest: Manifest, vectors: np.ndarray) -> Any:
    """As a single store gives them. Sparse vectors come from the shards as an array of rows."""
    if not manifest.sparse:
        return vectors
    kind = manifest.kind
    matrix = kind.given_back(kind.queries(list(vectors.flat) or np.empty((0, kind.dim or 0)))[0])
    return matrix if vectors.ndim == 1 else kind.in_groups(matrix, vectors.shape)


def _joined(parts: list[NeighborArrays], axis: int) -> NeighborArrays:
    return {name: np.concatenate([part[name] for part in parts], axis=axis) for name in parts[0]}
