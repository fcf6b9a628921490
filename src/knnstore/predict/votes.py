"""Classification: the neighbours vote."""

from collections.abc import Callable, Iterator

import numpy as np

from knnstore.predict.ties import TOLERANCE, are_tied

# From labels, as they are stored, to their names.
Naming = Callable[[np.ndarray], np.ndarray]


def vote(
    labels: np.ndarray, weights: np.ndarray | None, distances: np.ndarray, named: Naming = np.asarray
) -> np.ndarray:
    """The winning label (n,) among labels (n, k).

    A tie goes to the tied class with the nearest member, and then to the one whose name sorts first.
    """
    support, queries = class_support(labels, weights), np.arange(len(labels))
    leads = support >= support.max(axis=1, keepdims=True, initial=0) * (1 - TOLERANCE)
    nearest = leads.argmax(axis=1)
    winners = labels[queries, nearest]
    leads &= are_tied(distances[queries, nearest, None], distances)
    if len(undecided := np.flatnonzero((leads & (labels != winners[:, None])).any(axis=1))):
        rivals, places = np.unique(labels[undecided], return_inverse=True)
        by_name = np.argsort(named(rivals))
        ranks = np.argsort(by_name)[places].reshape(len(undecided), -1)
        winners[undecided] = rivals[by_name[np.where(leads[undecided], ranks, len(rivals)).min(axis=1)]]
    return winners


def running_votes(labels: np.ndarray, weights: np.ndarray | None) -> Iterator[np.ndarray]:
    """`vote` among the nearest 1, 2, ... k neighbours, for about the cost of one vote, if no distances tie."""
    count, k = labels.shape
    totals, nearest_ranks = np.zeros(count * k), np.full(count * k, k)
    leading_totals, leading_ranks = np.zeros(count), np.zeros(count, dtype=np.intp)
    for rank, groups in enumerate(np.ascontiguousarray(_class_groups(labels).T)):
        # Only the class that gains a vote can take the lead.
        total = totals[groups] = totals[groups] + (1 if weights is None else weights[:, rank])
        nearest_rank = nearest_ranks[groups] = np.minimum(nearest_ranks[groups], rank)
        leads = (total > leading_totals) | ((total == leading_totals) & (nearest_rank < leading_ranks))
        leading_totals, leading_ranks = np.maximum(total, leading_totals), np.where(leads, nearest_rank, leading_ranks)
        yield labels[np.arange(count), leading_ranks]


def class_support(labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each neighbour (n, k), the total weight of its class. The cost does not depend on the number of classes."""
    groups = _class_groups(labels)
    return np.bincount(groups.ravel(), None if weights is None else weights.ravel())[groups]


def class_shares(class_index: np.ndarray, weights: np.ndarray | None, class_count: int) -> np.ndarray:
    """Each class's share (n, class_count) of the vote, from the neighbours' class numbers (n, k)."""
    count = len(class_index)
    cells = class_index.astype(np.intp, copy=False) + class_count * np.arange(count)[:, None]
    totals = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), minlength=count * class_count)
    totals = totals.reshape(count, class_count)
    return totals / totals.sum(axis=1, keepdims=True)


def _class_groups(labels: np.ndarray) -> np.ndarray:
    """Numbers (n, k), below n * k, that are equal just for neighbours of the same query with the same label."""
    count, k = labels.shape
    by_label = (labels.argsort(axis=1) + np.arange(0, count * k, k)[:, None]).ravel()
    sorted_labels = labels.ravel()[by_label]
    starts_group = np.empty(count * k, dtype=bool)
    np.not_equal(sorted_labels[1:], sorted_labels[:-1], out=starts_group[1:])
    starts_group[::k] = True
    groups = np.empty(count * k, dtype=np.intp)
    groups[by_label] = starts_group.cumsum() - 1
    return groups.reshape(count, k)
