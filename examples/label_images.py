"""Label images a batch at a time, with the store as the only memory between runs.

    python examples/label_images.py digits.knn

Each run takes the next batch of scikit-learn's 8 x 8 handwritten digits, guesses their labels from what earlier runs
stored, and then learns the true ones. Run it again and again, and the guesses improve. There is no training step.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import knnstore


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", help="the store's folder, made on the first run")
    parser.add_argument("--batch", type=int, default=100, help="images for each run (default: %(default)s)")
    arguments = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    arrival_order = np.random.default_rng(0).permutation(len(images))
    with knnstore.open(arguments.store, "a") as store:
        known = len(store)
        batch = arrival_order[known : known + arguments.batch]
        if not len(batch):
            print(f"All {known} images are labelled.")
            return
        if known:
            guesses = store.classify(images[batch], k=3, weights="distance")
            print(f"Guessed {np.sum(guesses == labels[batch])} of {len(batch)} right, from {known} known images.")
        store.add(images[batch], ids=batch, targets=labels[batch])
        print(f"The store now holds {len(store)} images.")


if __name__ == "__main__":
    main()
