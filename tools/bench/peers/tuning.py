"""Find the quickest setting at which a system reaches a recall."""

import bisect
import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tools.bench import measure
from tools.bench.datasets import DataSet
from tools.bench.peers.system import Calls, System

ROUGH_QUERIES = 250
# A search for more recall is given up once a trial that falls short is this much slower than the best setting.
HOPELESS = 1.3


class Setting(NamedTuple):
    effort: float
    variant: int
    recall: float


class Trial(NamedTuple):
    cpu_seconds: float
    setting: Setting


def answer(calls: Calls, queries: np.ndarray, batch: int | None) -> list:
    """Put the queries `batch` at a time; None is all at once."""
    if batch == 1:
        return list(map(calls.one, queries))
    size = batch or len(queries)
    return [calls.many(queries[start : start + size]) for start in range(0, len(queries), size)]


def try_setting(system: System, data: DataSet, effort: float, variant: int, count: int | None, batch=None) -> Trial:
    """Recall and processor time, which other processes disturb less than the clock's, on the first `count` queries."""
    calls = system.calls(data.truth.shape[1], effort, variant)
    start = time.process_time()
    answers = answer(calls, data.queries[:count], batch)
    spent = time.process_time() - start
    found = [row for part in answers for row in calls.rows(part)]
    return Trial(spent, Setting(effort, variant, measure.recall(found, data.truth[:count])))


def _least_effort(trial_at: Callable[[int], Trial], rungs: int, start: int, goal: float, budget: float) -> int | None:
    """The first rung that reaches `goal`. Strides grow outward from `start`, since high rungs are slow to try."""

    def reaches(rung: int) -> bool:
        return trial_at(rung).setting.recall >= goal

    low, high, stride = start, start, 1
    while not reaches(high):
        if high == rungs - 1 or trial_at(high).cpu_seconds > budget:
            return None
        low, high, stride = high, min(rungs - 1, high + stride), min(2 * stride, 16)
    while low > 0 and reaches(low):
        low, high, stride = max(0, low - stride), low, 2 * stride
    return bisect.bisect_left(range(rungs), True, low, high, key=reaches)


def best_setting(system: System, data: DataSet, goal: float, near: float = 0, batch=None) -> Setting | None:
    """The quickest setting that reaches `goal` on `data`, if any; the search begins at the effort `near`."""
    k = data.truth.shape[1]
    efforts, variants = system.efforts(k), list(system.variants(k))

    def survey(candidates: list[int], start: int, count: int | None) -> list[Trial]:
        """From the most reranking down: less of it never needs less effort, so the first failure ends the survey."""
        reached: list[Trial] = []
        for variant in sorted(candidates, reverse=True):

            @functools.cache
            def trial_at(rung: int, variant: int = variant) -> Trial:
                return try_setting(system, data, efforts[rung], variant, count, batch)

            budget = HOPELESS * min(reached).cpu_seconds if reached else math.inf
            start = _least_effort(trial_at, len(efforts), start, goal, budget)
            if start is None:
                break
            reached.append(trial_at(start))
        return reached

    start = min(bisect.bisect_left(efforts, near), len(efforts) - 1)
    if len(variants) > 3 and (rough := survey(variants, start, ROUGH_QUERIES)):
        place = variants.index(min(rough).setting.variant)
        finalists = variants[max(0, place - 1) : place + 2]
        start = efforts.index(next(trial.setting.effort for trial in rough if trial.setting.variant == finalists[-1]))
        if reached := survey(finalists, start, system.query_limit):
            return min(reached).setting
    reached = survey(variants, start, system.query_limit)
    return min(reached).setting if reached else None
