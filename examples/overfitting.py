"""k = 1 learns the noise in its training set, and k = 9 smooths it away.

    python examples/overfitting.py OUTPUT_FOLDER

Two overlapping classes are learned from 200 points, and from five samples of 40. A predictor that overfits changes
its mind from one sample to the next, which is measured here as the variance of its predictions.
"""

import argparse
from pathlib import Path

import numpy as np

import knnstore
from knnstore import plots

KS = (1, 9)


def two_classes(rng, count):
    labels = np.arange(count) % 2
    return rng.normal(size=(count, 2)) + np.outer(2 * labels - 1, [0.9, 0.5]), labels


def learn(points, labels, queries, picture):
    """Draw the decision regions of one training set, and return its predictions for each k."""
    with knnstore.temporary() as store:
        store.add(points, targets=labels)
        plots.decision_regions(store, KS).savefig(picture)
        return {k: store.classify(queries, k=k) for k in KS}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, help="folder for the pictures")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(0)
    points, labels = two_classes(rng, 200)
    queries, truth = two_classes(rng, 5000)
    from_all = learn(points, labels, queries, output / "all-200.png")
    samples = zip(np.split(points, 5), np.split(labels, 5), strict=True)
    from_samples = [learn(*sample, queries, output / f"sample-{n}.png") for n, sample in enumerate(samples, 1)]

    print("k  error (200 points)  error (40 points)  variance across the five samples")
    for k in KS:
        predictions = np.array([predicted[k] for predicted in from_samples])
        error_of_all, error_of_samples = np.mean(from_all[k] != truth), np.mean(predictions != truth)
        print(f"{k}  {error_of_all:18.3f}  {error_of_samples:17.3f}  {predictions.var(axis=0, ddof=1).mean():32.3f}")


if __name__ == "__main__":
    main()
