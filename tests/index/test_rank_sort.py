"""The sort of a query's list, against NumPy's."""

import numpy as np
import pytest

from knnstore.kernels.language.compiler import argument_types, dispatcher_for
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import Floats, Ints
from knnstore.kernels.rank_sort import RankSort, sort_by_ranks


def sort(sorting: RankSort, count: int, rows: Ints, keys: Floats) -> None:
    sort_by_ranks(sorting, count, rows, keys)


@pytest.fixture(scope="module")
def run():
    return dispatcher_for(sort, nogil=True).compile(argument_types(sort))


@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 128, 4096])
@pytest.mark.parametrize("distinct", [1, 6, 10_000])
def test_every_row_keeps_its_key_whatever_ties_and_whatever_an_earlier_list_left(run, count, distinct):
    rng, room = np.random.default_rng(count), count + LANES
    keys = rng.choice(np.r_[0.0, -0.0, np.inf, -np.inf, rng.normal(size=10_000)][:distinct], room).astype(np.float32)
    keys[count:] = np.nan
    ranks, ties = rng.integers(-99, 99, (2, room), np.int32)
    sorting = RankSort(rows=np.arange(room, dtype=np.int32), keys=keys, ranks=ranks, ties=ties)
    sorted_rows, sorted_keys = np.full(room, -1, np.int32), np.zeros(room, np.float32)

    run(sorting, count, sorted_rows, sorted_keys)

    assert sorted_keys[:count].tolist() == keys[sorted_rows[:count]].tolist() == np.sort(keys[:count]).tolist()
    assert np.sort(sorted_rows).tolist() == [-1] * LANES + list(range(count))
