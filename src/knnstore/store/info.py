"""What `Store.info` reports."""

from typing import Any

from knnstore import index
from knnstore.files.disk import folder_bytes
from knnstore.storage import View
from knnstore.storage.index_file import index_path
from knnstore.store import tuning
from knnstore.store.settings import DEFAULT_LANGUAGE

_NO_HASH_FAMILY = {"hash": None, "tables": None, "bits": None}


def describe(path: str, view: View) -> dict[str, Any]:
    records, state, settings = view.records, view.records.state, view.records.settings
    vector_bytes = records.files.vectors.size
    index_bytes = folder_bytes(index_path(view.snapshot.environment.path, state.index))
    tuned = tuning.report(view)
    total_bytes = folder_bytes(path)
    return {
        "path": path,
        "format": state.format,
        "count": records.live,
        "deleted": state.dead,
        "kind": settings.kind.name,
        "dim": settings.dim,
        "dtype": settings.dtype.name if settings.dtype_is_fixed else None,
        "metric": settings.metric,
        "standardize": settings.standardize,
        "feature_weights": None if settings.feature_weights is None else settings.feature_weights.tolist(),
        "columns": settings.columns and list(settings.columns),
        "text": settings.text,
        "language": settings.text and (settings.language or DEFAULT_LANGUAGE),
        "ids": state.ids,
        "targets": state.targets,
        "target_width": state.target_width if state.targets == "vector" else None,
        "given": list(settings.given or ()),
        "tuning": tuned and tuned.as_dict(),
        "attributes": view.attributes(),
        "bytes": {
            "vectors": vector_bytes,
            "records": max(total_bytes - vector_bytes - index_bytes, 0),
            "index": index_bytes,
            "total": total_bytes,
        },
        "index": index.describe(view) | ({} if settings.kind.name == "dense" else _NO_HASH_FAMILY),
    }
