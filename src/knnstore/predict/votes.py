"""Classification: the neighbours vote."""

import numpy as np


def vote(labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The winning label (n,) among labels (n, k). A tie goes to the tied class with the nearest member."""
    # argmax takes the first of equal values, which is the nearest neighbour.
    return labels[np.arange(len(labels)), class_support(labels, weights).argmax(axis=1)]


def class_support(labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each neighbour (n, k), the total weight of its class. The cost does not depend on the number of classes."""
    count, k = labels.shape
    by_label = (labels.argsort(axis=1) + np.arange(0, count * k, k)[:, None]).ravel()
    sorted_labels = labels.ravel()[by_label]
    starts_group = np.empty(count * k, dtype=bool)
    np.not_equal(sorted_labels[1:], sorted_labels[:-1], out=starts_group[1:])
    starts_group[::k] = True
    groups = np.empty(count * k, dtype=np.intp)
    groups[by_label] = starts_group.cumsum()
    totals = np.bincount(groups, None if weights is None else weights.ravel())
    return totals[groups].reshape(count, k)


def class_shares(class_index: np.ndarray, weights: np.ndarray | None, class_count: int) -> np.ndarray:
    """Each class's share (n, class_count) of the vote, from the neighbours' class numbers (n, k)."""
    count = len(class_index)
    cells = class_index.astype(np.intp, copy=False) + class_count * np.arange(count)[:, None]
    totals = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), minlength=count * class_count)
    totals = totals.reshape(count, class_count)
    return totals / totals.sum(axis=1, keepdims=True)
