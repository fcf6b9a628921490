"""The HTML report: one page with no scripts and no outside files."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import knnstore
from knnstore.cli import surveys
from knnstore.cli.markup import Markup, bar_chart, speed_chart, svg, table, tag
from knnstore.cli.output import for_people
from knnstore.errors import Error, StateError
from knnstore.tables import infer_task
from knnstore.values.messages import counted

_MAP_POINTS, _MAP_CELLS = 2000, 2_000_000
_MAP_WIDTH, _MAP_HEIGHT, _MAP_MARGIN = 1000, 520, 12
_CLASS_COLORS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#7f3c8d",
    "#a6a600",
    "#8c564b",
    "#e7298a",
)
_STEP_COLORS = ("#46327e", "#365c8d", "#1fa187", "#7ccb4f", "#e8c800")
_OTHER_COLOR = "#999999"
_HEAD = Markup(
    """<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1080px; margin: 2em auto; padding: 0 1em; }
h1, li, td { overflow-wrap: anywhere; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22em, 100%), 1fr)); gap: 0 2.5em; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .25em 1em .25em 0; border-bottom: 1px solid #8884; }
td:first-child { overflow-wrap: break-word; }
.good, .bad { padding: .6em 1em; border-left: 4px solid #009e73; background: #009e7322; }
.bad { border-color: #d55e00; background: #d55e0022; }
svg { width: 100%; fill: #0072b2; }
svg text { fill: currentColor; font-size: 12px; }
svg .axis, svg polyline { fill: none; stroke: #888; }
.key { display: inline-block; margin-right: 1.2em; }
</style>"""
)


def report_page(store: knnstore.Store) -> str:
    title = f"knnstore report: {Path(store.path).name}"
    body = [
        tag("h1", title),
        _section("Health", _health, store),
        _section("Contents", _contents, store),
        tag(
            "div",
            _section("Bucket balance", _balance, store),
            _section("Recall against speed", _recall, store),
            class_="pair",
        ),
        _section("Map of the data", _map, store),
    ]
    return "<!DOCTYPE html>\n" + tag("html", tag("head", _HEAD, tag("title", title)), tag("body", *body), lang="en")


def _section(heading: str, make: Callable[[knnstore.Store], list[Markup]], store: knnstore.Store) -> Markup:
    """A damaged or empty store still gets the sections that can be made."""
    try:
        parts = make(store)
    except Error as error:
        parts = [tag("p", f"Not available: {error}.")]
    return tag("section", tag("h2", heading), *parts)


def _health(store: knnstore.Store) -> list[Markup]:
    problems = store.verify().problems
    if not problems:
        return [tag("p", "No damage found: every checksum holds.", class_="good")]
    items = (tag("li", problem) for problem in problems[:50])
    return [tag("p", f"Damaged: {counted(len(problems), 'problem')}.", class_="bad"), tag("ul", *items)]


def _contents(store: knnstore.Store) -> list[Markup]:
    info = surveys.summary(store)
    parts = [table([], surveys.facts(info))]
    if rules := surveys.feature_rules(info):
        parts.append(tag("details", tag("summary", counted(len(rules), "feature column")), table([], rules)))
    return parts


def _balance(store: knnstore.Store) -> list[Markup]:
    balance = surveys.bucket_balance(store)
    if not balance["buckets"]:
        raise StateError("no bucket holds a point")
    labels = [f"{entry['from']:,}+" for entry in balance["histogram"]]
    counts = [entry["buckets"] for entry in balance["histogram"]]
    sizes = f"Mean size {balance['mean']:,.1f}, largest {balance['largest'][0]['size']:,}."
    chart = bar_chart(labels, counts, "points in the bucket", "buckets")
    return [chart, tag("p", f"{counted(balance['buckets'], 'bucket')}. {sizes}")]


def _recall(store: knnstore.Store) -> list[Markup]:
    measured = surveys.measured_recall(store, None, 300, 10, surveys.USUAL_RECALLS)
    rows = surveys.recall_rows(measured)
    targets, recalls, speeds, _ = zip(*rows, strict=True)
    return [
        speed_chart(recalls, speeds, [f"target {target:g}" for target in targets]),
        table(surveys.RECALL_HEADER, rows),
        tag("p", f"k = {measured['k']}, {measured['queries']:,} stored points as queries. Target 1 is exact search."),
    ]


def _map(store: knnstore.Store) -> list[Markup]:
    if not len(store):
        raise StateError("the store has no points")
    points = store.get(surveys.sampled_ids(store, min(_MAP_POINTS, _MAP_CELLS // (store.dim or 1))))
    places, share = _projected(store, points.vectors)
    room = np.array([_MAP_WIDTH, _MAP_HEIGHT]) - 2 * _MAP_MARGIN
    spans = np.ptp(places, axis=0)
    places = (places - places.min(axis=0) - spans / 2) / ((spans / room).max() or 1) + room / 2 + _MAP_MARGIN
    colors, legend = _colors(store, points.targets, len(places))
    targets = (
        [""] * len(places) if points.targets is None else [f": {for_people(t)[:80]}" for t in points.targets.tolist()]
    )
    dots = (
        tag("circle", tag("title", f"{point}{target}"), cx=f"{x:.1f}", cy=f"{y:.1f}", r=3.5, fill=color, opacity=0.75)
        for point, target, (x, y), color in zip(points.ids.tolist(), targets, places, colors, strict=True)
    )
    keys = (
        tag("span", tag("span", "\N{BLACK CIRCLE} ", style=f"color:{color}"), name, class_="key")
        for name, color in legend
    )
    caption = f"{len(places):,} of {counted(len(store), 'point')} on the first two principal axes"
    return [
        tag("p", f"{caption}, which hold {share:.0%} of the variance. Hover over a point for its ID."),
        tag("p", *keys),
        svg("the points on their first two principal axes", dots, _MAP_WIDTH, _MAP_HEIGHT),
    ]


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
    if targets.dtype.kind in "Ob" or infer_task(store)[0] == "classify":
        commonest = [label for label, _ in Counter(targets.tolist()).most_common(len(_CLASS_COLORS))]
        by_label = dict(zip(sorted(commonest), _CLASS_COLORS, strict=False))
        colors = [by_label.get(label, _OTHER_COLOR) for label in targets.tolist()]
        return colors, [*by_label.items(), *([("other classes", _OTHER_COLOR)] if _OTHER_COLOR in colors else [])]
    edges = np.quantile(targets, np.linspace(0, 1, len(_STEP_COLORS) + 1)).tolist()
    names = [f"{for_people(low)} to {for_people(high)}" for low, high in pairwise(edges)]
    colors = [_STEP_COLORS[step] for step in np.searchsorted(edges[1:-1], targets)]
    return colors, list(zip(names, _STEP_COLORS, strict=True))
