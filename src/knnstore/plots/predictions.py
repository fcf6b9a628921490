"""Pictures of what a store predicts, and of how k changes that."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from knnstore import Store
from knnstore.errors import StateError
from knnstore.plots.scene import Scene, borders, name_axes, pale, panels
from knnstore.predict.averages import Average
from knnstore.predict.tasks import Task
from knnstore.predict.weights import Weighting
from knnstore.values.arguments import checked_k

_MOST_VORONOI_CELLS = 2000  # More would be all border and no cell.
_MOST_LEGEND_ENTRIES = 14
_CURVE_STEPS = 2000
_DEFAULT_LARGEST_K = 50


def decision_regions(
    store: Store,
    ks: Iterable[int] = (1, 9),
    *,
    weights: Weighting = "uniform",
    feature_names: Sequence[str] | None = None,
) -> Figure:
    """The class that a 2-D store predicts everywhere, one panel for each k. k = 1 shows the Voronoi cells too."""
    ks = [checked_k(k) for k in ks]
    figure, all_axes = panels(len(ks))
    scene = Scene.read(store, 2, feature_names)
    if scene.targets is None or scene.targets.ndim != 1:
        raise StateError("decision regions need a store with one label for each point")
    classes = store.classes()
    palette = _class_colors(len(classes))
    point_colors = palette[np.searchsorted(classes, scene.targets)]
    for k, axes in zip(ks, all_axes, strict=True):
        regions = np.searchsorted(classes, scene.evaluate(partial(store.classify, k=k, weights=weights)))
        colors = pale(palette)[regions]
        if k == 1 and len(store) <= _MOST_VORONOI_CELLS:
            colors[borders(scene.evaluate(lambda queries: store.search(queries, 1).ids[:, 0]))] = 0.6
        colors[borders(regions, 2)] = 0.1
        scene.paint(axes, colors)
        scene.draw_points(axes, point_colors, outline=0.3)
        axes.set_title(_title(store, k))
    if len(classes) <= _MOST_LEGEND_ENTRIES:
        dots = [Line2D([], [], marker="o", linestyle="", color=color) for color in palette]
        legend = figure.legend(dots, [""] * len(dots), loc="outside right upper", frameon=False)
        # Set afterwards, since matplotlib hides labels that begin with an underscore.
        for text, label in zip(legend.get_texts(), classes, strict=True):
            text.set(text=str(label), parse_math=False)
    return figure


def regression_curves(
    store: Store,
    ks: Iterable[int] = (1, 10, 100),
    *,
    weights: Weighting = "uniform",
    average: Average = "mean",
    feature_names: Sequence[str] | None = None,
    target_name: str = "target",
) -> Figure:
    """The value that a 1-D store predicts along its feature, over its points, one panel for each k."""
    ks = [checked_k(k) for k in ks]
    figure, all_axes = panels(len(ks))
    scene = Scene.read(store, 1, feature_names)
    if scene.targets is None or scene.targets.ndim != 1 or scene.targets.dtype.kind not in "biuf":
        raise StateError("regression curves need a store with one number for each point")
    positions = scene.evaluate(lambda queries: queries[:, 0], _CURVE_STEPS)
    for k, axes in zip(ks, all_axes, strict=True):
        curve = scene.evaluate(partial(store.regress, k=k, weights=weights, average=average), _CURVE_STEPS)
        axes.scatter(scene.vectors[:, 0], scene.targets, s=2 * scene.dot_size, color="0.7", linewidths=0)
        axes.plot(positions, curve, color="tab:red", linewidth=1.1)
        axes.set(title=_title(store, k), xlim=(scene.low[0], scene.high[0]))
        name_axes(axes, scene.names[0], target_name)
    return figure


def k_scores(store: Store, ks: Iterable[int] | None = None, *, task: Task, **options: Any) -> Figure:
    """The leave-one-out score against k, by default from 1 to 50. `task` and `options` go to `Store.choose_k`."""
    if ks is None:
        ks = range(1, max(1, min(_DEFAULT_LARGEST_K, len(store) - 1)) + 1)
    choice = store.choose_k(ks, task=task, **options)
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(list(choice.scores), list(choice.scores.values()), marker=".")
    axes.plot(choice.best, choice.scores[choice.best], "o", color="tab:red", label=f"best: k = {choice.best}")
    axes.set(xlabel="k", ylabel=choice.measure, title=f"Leave-one-out score of {choice.sample:,} points")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color="0.92")
    axes.legend()
    return figure


def _title(store: Store, k: int) -> str:
    return f"k = {k}" if k <= len(store) else f"k = {k} (all {len(store)} points)"


def _class_colors(count: int) -> np.ndarray:
    distinct = colormaps["tab10"]
    colors = distinct(np.arange(count)) if count <= distinct.N else colormaps["turbo"](np.linspace(0, 1, count))
    return colors[:, :3]
