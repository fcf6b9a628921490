"""The plain method: the k nearest by the store's own distance vote, or are averaged."""

from typing import NamedTuple

import numpy as np

from knnstore.predict import averages, votes
from knnstore.predict.ties import shared
from knnstore.predict.weights import Weighting, neighbor_weights

USUAL_K = 5


class Voters(NamedTuple):
    """Neighbours' targets (n, K[, width]) and distances (n, K), with all that tie with the k-th.

    `counts` (n, K) says for how many points each stands, if not for one. The first k do stand for one each.
    """

    targets: np.ndarray
    distances: np.ndarray
    counts: np.ndarray | None = None

    def part(self, queries: np.ndarray | slice, width: int | None = None) -> "Voters":
        counts = None if self.counts is None else self.counts[queries, :width]
        return Voters(self.targets[queries, :width], self.distances[queries, :width], counts)


def shares(voters: Voters, k: int, weights: Weighting) -> np.ndarray | None:
    """Relative weights (n, K), or None when all count alike."""
    nearest = voters.distances[:, :k]
    by_rank = neighbor_weights(nearest, weights)
    if voters.distances.shape[1] <= k and not callable(weights):
        return by_rank
    return shared(np.ones(nearest.shape) if by_rank is None else by_rank, voters.distances, voters.counts)


def predictions(voters: Voters, k: int, task: str, weights: Weighting, average: str, named: votes.Naming) -> np.ndarray:
    if task == "classify":
        return votes.vote(voters.targets, shares(voters, k, weights), voters.distances, named)
    return averages.average(voters.targets, shares(voters, k, weights), average)
