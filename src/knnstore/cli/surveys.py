"""What the inspecting commands and the report say about a store, as plain data."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import knnstore
from knnstore.cli import quality
from knnstore.cli.output import byte_size, for_people
from knnstore.errors import StateError
from knnstore.tables import schema_of
from knnstore.values.messages import counted, listed
from knnstore.values.table_layout import TUNING_ATTRIBUTE

USUAL_RECALLS = (0.8, 0.9, 0.95, 0.99)
_MOST_CLASSES_LISTED = 100
_BLENDED = 16
# The key, title and decimals of each.
_RECALL_COLUMNS = (
    ("target", "target", 9),
    ("recall", "recall", 4),
    ("recall_unlike", "unlike rows", 4),
    ("queries_per_second", "queries/s", None),
    ("speedup", "speedup", 1),
)
_VECTORS = {"dense": "{dim:,} x {dtype}", "sparse": "{dim:,} x {dtype}, sparse", "bits": "{dim:,} bits", "sets": "sets"}
_INDEXES = {"bits": "bit planes", "sets": "posting lists", "sparse": "posting lists"}
_INDEX_STATES = {
    "ready": "ready",
    "young": "young: the store is small enough to scan exactly",
    "outdated": "outdated: queries scan exactly until you run rebuild",
    "damaged": "damaged: queries scan exactly until you run rebuild",
}


def summary(store: knnstore.Store) -> dict[str, Any]:
    """`Store.info`, with the distinct targets and the remembered columns."""
    info, schema = store.info(), schema_of(store)
    info["attributes"].pop(TUNING_ATTRIBUTE, None)  # "tuning" has what people can read of it
    info["columns"] = schema and schema.as_attribute()
    info["distinct_targets"] = info["classes"] = None
    if info["targets"] in ("str", "bool", "int"):
        classes = store.classes()
        info["distinct_targets"] = len(classes)
        info["classes"] = classes.tolist() if len(classes) <= _MOST_CLASSES_LISTED else None
    return info


def facts(info: dict[str, Any]) -> list[tuple[str, str]]:
    """A summary as names and values, for people."""
    index, sizes, columns = info["index"], info["bytes"], info["columns"] or {}
    scaling = [name for name, key in (("standardized", "standardize"), ("weighted", "feature_weights")) if info[key]]
    targets = info["targets"] or "none"
    if info["distinct_targets"] is not None:
        targets += f", {info['distinct_targets']:,} distinct"
    family = _INDEXES.get(info["kind"], index["hash"])
    if family == "hyperplane" and index["bits"]:
        family += f", {counted(index['tables'], 'table')} of {counted(index['bits'], 'bit')}"
    if index["indexed"] and info["kind"] == "dense":
        family += f", {counted(index['buckets'], 'bucket')} with {counted(index['indexed'], 'row')}"

    def source(role: str) -> str:
        return f", from the column {columns[role]!r}" if columns.get(role) else ""

    lines = [
        ("Store", f"{info['path']} (format {info['format']})"),
        ("Points", f"{info['count']:,}" + (f" ({info['deleted']:,} deleted or replaced)" if info["deleted"] else "")),
        ("Vectors", _VECTORS[info["kind"]].format(**info) if info["dim"] or info["kind"] == "sets" else "none yet"),
        ("Metric", ", ".join([info["metric"], *scaling])),
        ("IDs", (info["ids"] or "none yet") + source("id")),
        ("Targets", targets + source("target")),
        ("Classes", listed(info["classes"] or [], 20)),
        ("Tuned", quality.method(knnstore.Tuning.from_dict(info["tuning"])) if info["tuning"] else ""),
        ("Metadata", listed(list(columns.get("metadata", ())))),
        ("Keywords", f"in {info['text']!r}, language {info['language']}" if info["text"] else ""),
        ("Index", family),
        ("Index state", _INDEX_STATES.get(index["state"], index["state"])),
        (
            "Size",
            byte_size(sizes["total"])
            + f" ({', '.join(f'{part} {byte_size(sizes[part])}' for part in ('vectors', 'records', 'index'))})",
        ),
    ]
    return [(name, value) for name, value in lines if value]


def feature_rules(info: dict[str, Any]) -> list[list[str]]:
    """Each remembered feature column, its kind, and how its cells become coordinates."""
    rules = []
    for feature in (info["columns"] or {}).get("features", ()):
        if feature["kind"] == "number" and feature["fill"] is None:
            rule = "degrees" if info["metric"] == "haversine" else "0 or 1"
        elif feature["kind"] == "number":
            rule = f"empty cells become the mean, {for_people(feature['fill'])}"
        elif feature["kind"] == "category":
            rule = f"one-hot of {feature['width']}: " + ", ".join(name or "(empty)" for name in feature["categories"])
        elif feature["kind"] == "date":
            rule = ", ".join(feature["parts"])
        else:
            rule = (
                "a set"
                if info["kind"] == "sets"
                else counted(feature["width"], "bit" if info["kind"] == "bits" else "number")
            )
        rules.append([feature["name"], feature["kind"], rule])
    return rules


def bucket_balance(store: knnstore.Store, top: int = 10) -> dict[str, Any]:
    """Bucket sizes as a histogram with doubling bins, and the largest buckets."""
    tables, codes, sizes = store.buckets()
    counts = np.bincount(np.log2(sizes).astype(np.int64)).tolist()
    histogram = [{"from": 2**power, "to": 2 ** (power + 1) - 1, "buckets": count} for power, count in enumerate(counts)]
    largest = np.argsort(-sizes.astype(np.int64), kind="stable")[:top]
    return {
        "buckets": len(sizes),
        "mean": float(sizes.mean()) if len(sizes) else 0.0,
        "histogram": [entry for entry in histogram if entry["to"] >= sizes.min()],
        "largest": [{"table": int(tables[at]), "code": int(codes[at]), "size": int(sizes[at])} for at in largest],
    }


def size_range(entry: dict[str, int]) -> str:
    return f"{entry['from']:,}" + (f"-{entry['to']:,}" if entry["to"] > 1 else "")


def sampled_ids(store: knnstore.Store, count: int) -> np.ndarray:
    ids = store.ids()
    return ids[np.sort(np.random.default_rng(0).choice(len(ids), min(count, len(ids)), replace=False))]


def measured_recall(
    store: knnstore.Store, queries: Any, sample: int, k: int, targets: Sequence[float]
) -> dict[str, Any]:
    """Recall and speed at each target, against exact search.

    Without queries, stored points stand in for them. Those may have near copies, which are easy to find, so the
    recall of queries unlike any of them is measured too.
    """
    if len(store) < (2 if queries is None else 1):
        raise StateError(f"{store.path} has too few points to measure recall on")
    batch = sampled_ids(store, sample) if queries is None else queries[:sample]
    search = store.neighbors_of if queries is None else store.search

    def timed(target: float) -> tuple[np.ndarray, float]:
        # Not timed, since it loads the kernels, and a smaller batch may use others.
        distances = search(batch, k, recall=target).distances
        seconds: list[float] = []
        while len(seconds) < 5 and sum(seconds) < 0.3:
            start = time.perf_counter()
            search(batch, k, recall=target)
            seconds.append(time.perf_counter() - start)
        return distances, len(distances) / min(seconds)

    runs = {target: timed(target) for target in sorted({*targets, 1.0})}
    exact, exact_speed = runs[1.0]
    results = [
        {"target": target, "recall": _recall(found, exact), "queries_per_second": speed, "speedup": speed / exact_speed}
        for target, (found, speed) in runs.items()
    ]
    if queries is None and store.kind == "dense" and store.metric != "haversine":
        blends = _blends(store.get(batch).vectors)
        unlike = {target: store.search(blends, k, recall=target).distances for target in runs}
        for result in results:
            result["recall_unlike"] = _recall(unlike[result["target"]], unlike[1.0])
    return {"k": exact.shape[1], "queries": len(exact), "results": results}


def _recall(distances: np.ndarray, exact: np.ndarray) -> float:
    """By distance, so that either of two equally near points counts."""
    return float(np.mean(distances <= exact[:, -1:] + 1e-9 * np.abs(exact[:, -1:])))


def _blends(vectors: np.ndarray) -> np.ndarray:
    """As many points with the same mean and covariance, each mixed from so many vectors that it is near to none."""
    chance, mean = np.random.default_rng(0), vectors.mean(axis=0, dtype=np.float64)
    shares = chance.normal(0, _BLENDED**-0.5, (_BLENDED, len(vectors), 1))
    return mean + sum(share * (chance.permutation(vectors) - mean) for share in shares)


def recall_table(measured: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows."""
    columns = [column for column in _RECALL_COLUMNS if column[0] in measured["results"][0]]
    rows = [[round(run[key], digits) for key, _, digits in columns] for run in measured["results"]]
    return [title for _, title, _ in columns], rows
