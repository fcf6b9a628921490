"""What the pictures share: the points to draw, the area they span, and panels to draw them on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knnstore import Store
from knnstore.errors import InputError, StateError

MOST_DRAWN_POINTS = 5000
MOST_PANELS = 24
PIXELS = 480
_QUERIES_AT_ONCE = 8192
_MARGIN = 0.05
_MAP_EDGES = np.radians([90, 360])


@dataclass(frozen=True)
class Scene:
    """An even sample of a store's points, and the corners of a box around all of them."""

    vectors: np.ndarray
    targets: np.ndarray | None
    low: np.ndarray
    high: np.ndarray
    names: Sequence[str]
    is_map: bool  # places are drawn in degrees, with north up

    @classmethod
    def read(
        cls, store: Store, dim: int, feature_names: Sequence[str] | None, also_show: np.ndarray | None = None
    ) -> "Scene":
        if not len(store):
            raise StateError("the store is empty, so there is nothing to draw")
        if store.kind != "dense":
            raise StateError(f"this picture needs dense vectors, and this store's kind is {store.kind}")
        if store.dim != dim:
            raise StateError(f"this picture needs a {dim}-dimensional store, and this one is {store.dim}-dimensional")
        is_map = store.metric == "haversine"
        usual = ["latitude", "longitude"] if is_map else [f"feature {number + 1}" for number in range(dim)]
        names = usual if feature_names is None else list(feature_names)
        if len(names) != dim:
            raise InputError(f"expected {dim} feature names, got {len(names)}")
        stride = math.ceil(len(store) / MOST_DRAWN_POINTS)
        vectors, targets = [], []
        corners = [] if also_show is None else [also_show]
        for batch in store.batches(stride * 1024):
            corners += [batch.vectors.min(axis=0), batch.vectors.max(axis=0)]
            vectors.append(batch.vectors[::stride].astype(np.float64))
            if batch.targets is not None:
                targets.append(batch.targets[::stride].copy())
        low, high = np.min(corners, axis=0).astype(np.float64), np.max(corners, axis=0).astype(np.float64)
        margin = _MARGIN * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        low, high = low - margin, high + margin
        if is_map:
            low, high = np.maximum(low, -_MAP_EDGES), np.minimum(high, _MAP_EDGES)
        return cls(np.concatenate(vectors), np.concatenate(targets) if targets else None, low, high, names, is_map)

    @property
    def dot_size(self) -> float:
        return float(np.clip(4000 / len(self.vectors), 2, 22))

    def evaluate(self, function: Callable[[np.ndarray], np.ndarray], steps: int = PIXELS) -> np.ndarray:
        """Apply a function of queries to the centre of every pixel: (steps, ...) in 1-D, (y, x, ...) in 2-D."""
        pixel = (self.high - self.low) / steps
        ticks = self.low[:, None] + pixel[:, None] * (np.arange(steps) + 0.5)
        grid = np.stack(np.meshgrid(*ticks), axis=-1)
        queries = grid.reshape(-1, len(pixel))
        queries[~queries.any(axis=1)] = pixel / 4  # The origin has no direction, which cosine refuses.
        starts = range(0, len(queries), _QUERIES_AT_ONCE)
        values = np.concatenate([function(queries[start : start + _QUERIES_AT_ONCE]) for start in starts])
        return values.reshape(grid.shape[:-1] + values.shape[1:])

    def draw_points(self, axes: Axes, colors: Any, outline: float = 0) -> None:
        across, up = self._on_page(self.vectors).T
        axes.scatter(across, up, s=self.dot_size, c=colors, edgecolors="white", linewidths=outline)

    def paint(self, axes: Axes, colors: np.ndarray) -> None:
        """Fill a panel with one RGB colour for each pixel of `evaluate`."""
        (left, bottom), (right, top) = self._on_page(self.low), self._on_page(self.high)
        extent = (left, right, bottom, top)
        axes.imshow(colors.swapaxes(0, 1) if self.is_map else colors, extent=extent, origin="lower", aspect="auto")
        axes.set(xlim=extent[:2], ylim=extent[2:])
        name_axes(axes, *(self.names[::-1] if self.is_map else self.names))

    def _on_page(self, points: np.ndarray) -> np.ndarray:
        return np.degrees(points[..., ::-1]) if self.is_map else points


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    if not 1 <= count <= MOST_PANELS:
        raise InputError(f"a picture has 1 to {MOST_PANELS} panels; this one would have {count}")
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(3.9 * columns + 0.8, 3.7 * rows + 0.3), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def name_axes(axes: Axes, across: str, up: str) -> None:
    # Dollar signs in a column's name are not mathematics.
    axes.set_xlabel(across, parse_math=False)
    axes.set_ylabel(up, parse_math=False)


def borders(regions: np.ndarray, width: int = 1) -> np.ndarray:
    """The pixels within `width` of a change in value to their right or above them."""
    changed = np.zeros(regions.shape, dtype=bool)
    changed[:-width] |= regions[:-width] != regions[width:]
    changed[:, :-width] |= regions[:, :-width] != regions[:, width:]
    return changed


def pale(colors: np.ndarray) -> np.ndarray:
    return 0.72 + 0.28 * colors
