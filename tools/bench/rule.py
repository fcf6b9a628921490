"""Refit the constants of the probing rule: python -m tools.bench.rule FOLDER [SET ...]

Each constant in turn is halved and doubled, and the stores are built again. A change is kept if it makes ordinary
queries quicker at the default recall, and no case of `tools.bench.recall` falls short by more than the allowance.
"""

import functools
import statistics
from collections.abc import Callable

import numpy as np

import knnstore
from knnstore.index.voronoi import engine
from tools.bench import datasets, measure, recall

CONSTANTS = tuple(engine.Rule.__annotations__)
ALLOWANCE = 0.01
WORTHWHILE = 0.95  # of the time; smaller gains are noise


def judged(data: datasets.DataSet, metric: str) -> tuple[float, float]:
    """The µs of an ordinary query, and the worst shortfall in any case of the recall benchmark."""
    shortfall = 0.0
    with knnstore.temporary(metric=metric) as store:
        for case, parts in recall.cases(store, data.base, data.queries, {}):
            shortfall = max(shortfall, np.subtract(recall.TARGETS, recall.recalls(store, data.base, parts)[0]).max())
            if case == "ordinary":
                with measure.cores(1):
                    seconds = measure.in_turns({"batch": functools.partial(store.search, data.queries)})["batch"]
    return 1e6 * seconds / len(data.queries), float(shortfall)


def outcome(sets: list[datasets.DataSet], constants: dict[str, float]) -> tuple[float, float]:
    """Unit vectors are also searched by Euclidean distance: from near their middle, all are about equally far."""
    engine.RULE = engine.RULE.replaced(**constants)
    results = [judged(data, metric) for data in sets for metric in sorted({data.metric, "euclidean"})]
    time, shortfall = statistics.geometric_mean(time for time, _ in results), max(short for _, short in results)
    print(measure.markdown_row([*constants.values(), time, shortfall]), flush=True)
    return time, shortfall


def refit(constants: dict[str, float], judge: Callable[[dict[str, float]], tuple[float, float]]) -> dict[str, float]:
    best, _ = judge(constants)
    for name in CONSTANTS:
        for changed in [constants | {name: constants[name] * factor} for factor in (0.5, 2)]:
            time, shortfall = judge(changed)
            if time < WORTHWHILE * best and shortfall <= ALLOWANCE:
                constants, best = changed, time
    return constants


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("sets", nargs="*", default=["fmnist", "minilm", "glove", "sift"])
    parser.add_argument("--rows", type=int, default=120_000)
    arguments = parser.parse_args()
    sets = [datasets.load(arguments.folder, name, rows=arguments.rows) for name in arguments.sets]
    print(measure.markdown_table([*CONSTANTS, "µs a query", "worst shortfall"], []))
    fitted = refit({name: getattr(engine.RULE, name) for name in CONSTANTS}, functools.partial(outcome, sets))
    print(f"RULE = Rule({', '.join(f'{name}={value}' for name, value in fitted.items())})")


if __name__ == "__main__":
    main()
