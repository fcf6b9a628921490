"""Redraw the pictures of the docs, from seeded data.

python -m tools.release.pictures [FOLDER]
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

import knnstore
from knnstore import plots

AXES = {"feature_names": ["x", "y"]}
CENTRES = np.array([[-1.3, -0.6], [1.2, -0.4], [0.0, 1.4]])


def three_classes(count, spread):
    numbers = np.arange(count) % 3
    return CENTRES[numbers] + np.random.default_rng(0).normal(scale=spread, size=(count, 2)), np.array([*"abc"])[
        numbers
    ]


def figures():
    points, labels = three_classes(200, spread=0.9)
    with knnstore.temporary() as store:
        store.add(points, targets=labels)
        yield "decision-regions", plots.decision_regions(store, (1, 9), **AXES)
        yield "k-scores", plots.k_scores(store, task="classify")

    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 10, size=(300, 1))
    with knnstore.temporary() as store:
        store.add(positions, targets=np.sin(positions[:, 0]) + rng.normal(scale=0.35, size=300))
        yield "regression-curves", plots.regression_curves(store, (1, 10, 100), feature_names=["x"])

    points, _ = three_classes(600, spread=0.6)
    with knnstore.temporary(tables=10, bits=8, seed=0) as store:
        store.add(points)
        yield "hyperplane-buckets", plots.buckets(store, **AXES)
        yield "neighborhood", plots.neighborhood(store, [0.4, 1.5], tables=(1, 3, 10), **AXES)

    with knnstore.temporary(metric="cosine", tables=1, bits=8, seed=0) as store:
        store.add(points)
        yield "cosine-buckets", plots.buckets(store, **AXES)

    with knnstore.temporary() as store:
        store.add(three_classes(5000, spread=0.6)[0])
        yield "voronoi-buckets", plots.buckets(store, **AXES)


def save_small(figure, path):
    full_color = io.BytesIO()
    figure.savefig(full_color, format="png", dpi=90)
    Image.open(full_color).convert("RGB").quantize(128).save(path, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[2] / "docs" / "images")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures():
        save_small(figure, folder / f"{name}.png")
        print(folder / f"{name}.png")


if __name__ == "__main__":
    main()
