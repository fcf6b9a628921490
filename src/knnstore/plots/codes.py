"""Pictures of how a 2-D store hashes its points."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from knnstore import Store
from knnstore.errors import InputError, StateError
from knnstore.plots.scene import Scene, borders, pale, panels
from knnstore.values.arguments import checked_integer
from knnstore.values.messages import counted

_COMBINATIONS = {"intersection": "tab:red", "union": "tab:blue"}


def buckets(store: Store, *, table: int = 0, feature_names: Sequence[str] | None = None) -> Figure:
    """The buckets of one table, with the points in them. In a hyperplane store their borders are the planes."""
    scene = Scene.read(store, 2, feature_names)
    index = store.info()["index"]
    table_count = store.codes(scene.vectors[:1]).shape[1]
    table = checked_integer(table, "table", 0, table_count - 1)
    codes = scene.evaluate(lambda queries: store.codes(queries)[:, table])
    distinct, regions = np.unique(codes, return_inverse=True)
    hues = np.random.default_rng(0).permutation(len(distinct)) / len(distinct)
    colors = pale(colormaps["hsv"](hues)[:, :3])[regions]
    colors[borders(regions)] = 0.15
    figure, (axes,) = panels(1)
    scene.paint(axes, colors)
    scene.draw_points(axes, "0.35")
    family = counted(index["bits"], "plane") if index["hash"] == "hyperplane" else "voronoi"
    in_use = int(np.count_nonzero(store.buckets().tables == table))
    axes.set_title(f"{family}: {counted(in_use, 'bucket')} in use")
    return figure


def neighborhood(
    store: Store,
    query: ArrayLike,
    *,
    tables: Iterable[int] | None = None,
    feature_names: Sequence[str] | None = None,
) -> Figure:
    """The intersection (top row) and the union (bottom row) of a query's buckets in a hyperplane store.

    There is one column for each number in `tables`, which uses that many of the store's tables.
    """
    if store.info()["index"]["hash"] != "hyperplane":
        raise StateError('a neighbourhood is drawn from hyperplane tables; open a new store with hash="hyperplane"')
    own_codes = store.codes(np.atleast_2d(np.asarray(query)))
    if len(own_codes) != 1:
        raise InputError(f"a neighbourhood is drawn for one query, not {len(own_codes)}")
    position = np.asarray(query, dtype=np.float64).ravel()
    scene = Scene.read(store, 2, feature_names, also_show=position)
    table_count = own_codes.shape[1]
    counts = sorted({1, (table_count + 1) // 2, table_count}) if tables is None else list(tables)
    counts = [checked_integer(count, "each of tables", most=table_count) for count in counts]
    figure, all_axes = panels(2 * len(counts), columns=len(counts))

    def in_each_panel(vectors: np.ndarray) -> np.ndarray:
        shared = (store.codes(vectors) == own_codes).cumsum(axis=1)[:, np.array(counts) - 1]
        return np.hstack([shared == counts, shared > 0])

    regions, members = scene.evaluate(in_each_panel), in_each_panel(scene.vectors)
    sizes = np.sum([in_each_panel(batch.vectors).sum(axis=0) for batch in store.batches(16384)], axis=0)
    captions = [(name, count) for name in _COMBINATIONS for count in counts]
    for panel, (axes, (name, count)) in enumerate(zip(all_axes, captions, strict=True)):
        color = np.array(to_rgb(_COMBINATIONS[name]))
        colors = np.where(regions[:, :, panel, None], pale(color), 1.0)
        colors[borders(regions[:, :, panel])] = color
        scene.paint(axes, colors)
        scene.draw_points(axes, np.where(members[:, panel, None], color, 0.7))
        axes.plot(*position, marker="*", markersize=13, color="black", markeredgecolor="white")
        axes.set_title(f"{name}, {counted(count, 'table')}: {counted(sizes[panel], 'point')}", fontsize=11)
        axes.label_outer()
    return figure
