"""Refit the constants of the probing rule: python -m tools.bench.rule FOLDER [SET ...]

Each constant in turn is halved and doubled, and the stores are built again. A change is kept if it makes ordinary
queries quicker at the default recall, and no kind of query falls short of that recall by more than the allowance.
"""

import contextlib
import functools
import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import knnstore
from knnstore.index.voronoi import engine
from tools.bench import datasets, measure
from tools.bench.unlike import UNLIKE

CONSTANTS = tuple(engine.Rule.__annotations__)
TARGET, ALLOWANCE = 0.99, 0.01
WORTHWHILE = 0.95  # of the time; smaller gains are noise


class Trial(NamedTuple):
    """A store, and for each kind its queries and their true tenth distances. Ordinary queries come first."""

    store: knnstore.Store
    kinds: list[tuple[np.ndarray, np.ndarray]]


def prepared(store: knnstore.Store, data: datasets.DataSet) -> Trial:
    store.add(data.base)
    made = [recipe(np.random.default_rng(0), data.base, data.queries[:300]) for recipe in UNLIKE.values()]
    kinds = [queries.astype(np.float32) for queries in (data.queries, *made)]
    return Trial(store, [(queries, store.search(queries, recall=1).distances[:, -1:]) for queries in kinds])


def outcome(trials: list[Trial], constants: dict[str, float]) -> tuple[float, float]:
    """The geometric mean of µs a query, and the lowest recall of any kind."""
    engine.RULE, times, recalls = engine.RULE.replaced(**constants), [], []
    for store, kinds in trials:
        store.rebuild()
        recalls += [float((store.search(queries).distances <= kths).mean()) for queries, kths in kinds]
        with measure.cores(1):
            seconds = measure.in_turns({"batch": functools.partial(store.search, kinds[0][0])})["batch"]
        times.append(1e6 * seconds / len(kinds[0][0]))
    print(measure.markdown_row([*constants.values(), statistics.geometric_mean(times), min(recalls)]), flush=True)
    return statistics.geometric_mean(times), min(recalls)


def refit(constants: dict[str, float], judge: Callable[[dict[str, float]], tuple[float, float]]) -> dict[str, float]:
    best, _ = judge(constants)
    for name in CONSTANTS:
        for changed in [constants | {name: constants[name] * factor} for factor in (0.5, 2)]:
            time, recall = judge(changed)
            if time < WORTHWHILE * best and recall >= TARGET - ALLOWANCE:
                constants, best = changed, time
    return constants


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("sets", nargs="*", default=["fmnist", "minilm", "glove", "sift"])
    parser.add_argument("--rows", type=int, default=120_000)
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stores:
        sets = (datasets.load(arguments.folder, name, rows=arguments.rows) for name in arguments.sets)
        trials = [prepared(stores.enter_context(knnstore.temporary(metric=data.metric)), data) for data in sets]
        print(measure.markdown_table([*CONSTANTS, "µs a query", "lowest recall"], []))
        fitted = refit({name: getattr(engine.RULE, name) for name in CONSTANTS}, functools.partial(outcome, trials))
    print(f"RULE = Rule({', '.join(f'{name}={value}' for name, value in fitted.items())})")


if __name__ == "__main__":
    main()
