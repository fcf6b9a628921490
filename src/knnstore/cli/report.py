"""The HTML report: one page with no scripts and no outside files."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import knnstore
from knnstore.cli import quality, surveys
from knnstore.cli.output import for_people, printable
from knnstore.errors import Error, InputError
from knnstore.predict.plain import USUAL_K
from knnstore.tables import infer_task
from knnstore.values.messages import counted

_MAP_POINTS, _MAP_CELLS = 2000, 2_000_000
# The width and height that the template leaves for the map's points.
_MAP_ROOM = (976, 496)
_CLASS_COLORS = "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #7f3c8d #a6a600 #8c564b #e7298a".split()  # noqa: SIM905
_STEP_COLORS = ("#46327e", "#365c8d", "#1fa187", "#7ccb4f", "#e8c800")
_OTHER_COLOR = "#999999"


def report_page(store: knnstore.Store) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("knnstore.cli", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(for_people(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["grouped"] = "{:,.0f}".format
    makers = {
        "prediction": _prediction,
        "health": lambda store: {"problems": store.verify().problems},
        "contents": surveys.summary,
        "balance": _balance,
        "recall": _recall,
        "data_map": _map,
    }
    parts: dict[str, Any] = {"name": Path(store.path).name, "surveys": surveys, "quality": quality, "counted": counted}
    for name, make in makers.items():
        try:
            parts[name] = make(store)
        except Error as error:
            # A damaged or empty store still gets the sections that can be made.
            parts[name] = {"error": str(error)}
    return templates.get_template("report.html.jinja").render(parts).lstrip()


def _prediction(store: knnstore.Store) -> dict[str, Any] | None:
    """Like the other parts, None if it would say nothing."""
    if not store.info()["targets"] or len(store) < 2:
        return None
    task, tuning, k = infer_task(store)[0], store.tuning, min(USUAL_K, len(store) - 1)
    qualities = ({"as tuned": tuning.quality} if tuning else {}) | {f"k = {k}": store.quality(k, task)}
    return {"tuning": tuning, "qualities": qualities, "first": next(iter(qualities.values()))}


def _balance(store: knnstore.Store) -> dict[str, Any] | None:
    balance = surveys.bucket_balance(store) if len(store) and store.kind == "dense" else None
    return balance if balance and balance["buckets"] > 1 else None


def _recall(store: knnstore.Store) -> dict[str, Any] | None:
    index = store.info()["index"]
    if index["state"] != "ready" or not index["calibrated"]:  # every search is exact
        return None
    return surveys.measured_recall(store, None, 300, 10, surveys.USUAL_RECALLS)


def _map(store: knnstore.Store) -> dict[str, Any] | None:
    if len(store) < 3 or store.dim == 1 or store.kind in ("sets", "sparse"):
        return None
    points = store.get(surveys.sampled_ids(store, min(_MAP_POINTS, _MAP_CELLS // (store.dim or 1))))
    places, share = _projected(store, points.vectors)
    spans = np.ptp(places, axis=0)
    places = (places - places.min(axis=0) - spans / 2) / ((spans / _MAP_ROOM).max() or 1)
    colors, legend = _colors(store, points.targets, len(places))
    titles = points.ids.tolist()
    if points.targets is not None:
        titles = [f"{id_}: {for_people(own)[:80]}" for id_, own in zip(titles, points.targets.tolist(), strict=True)]
    dots = list(zip(titles, places.round(1).tolist(), colors, strict=True))
    return {"dots": dots, "legend": legend, "count": len(store), "share": share}


def _projected(store: knnstore.Store, vectors: np.ndarray) -> tuple[np.ndarray, float]:
    """Coordinates (n, 2) in the space that distances are taken in, and the share of the variance that they keep."""
    scale = store.scale
    rows = vectors.astype(np.float64) * (1.0 if scale is None else scale)
    if store.metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    left, spreads, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    places = np.zeros((len(rows), 2))
    places[:, : len(spreads[:2])] = left[:, :2] * spreads[:2]
    return places, float(np.sum(spreads[:2] ** 2) / np.sum(spreads**2)) if spreads.any() else 1.0


def _colors(store: knnstore.Store, targets: np.ndarray | None, count: int) -> tuple[list[str], list[tuple[Any, str]]]:
    """A colour for each point, by class or by fifth of the targets, and the legend."""
    if targets is None or targets.ndim > 1:
        return [_CLASS_COLORS[0]] * count, []
    try:
        are_classes = infer_task(store)[0] == "classify"
    except InputError:
        are_classes = True
    if targets.dtype.kind in "Ob" or are_classes:
        commonest = [label for label, _ in Counter(targets.tolist()).most_common(len(_CLASS_COLORS))]
        by_label = dict(zip(sorted(commonest), _CLASS_COLORS, strict=False))
        colors = [by_label.get(label, _OTHER_COLOR) for label in targets.tolist()]
        return colors, [*by_label.items(), *([("other classes", _OTHER_COLOR)] if _OTHER_COLOR in colors else [])]
    edges = np.quantile(targets, np.linspace(0, 1, len(_STEP_COLORS) + 1)).tolist()
    names = [f"{for_people(low)} to {for_people(high)}" for low, high in pairwise(edges)]
    colors = [_STEP_COLORS[step] for step in np.searchsorted(edges[1:-1], targets)]
    return colors, list(zip(names, _STEP_COLORS, strict=True))
