"""Time knnstore and its peers on one set, taking turns in one run: python -m tools.bench.compare FOLDER SET

Every system, knnstore too, runs at the quickest setting whose measured recall reaches the goal. knnstore also runs
with the goal itself as its `recall` argument ("as asked"). Peers' indexes and settings come from `prepare`, and are
made here if missing. knnstore's store is built afresh. `report` turns the JSON results into tables and plots.
"""

import functools
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import knnstore
from tools.bench import datasets, measure
from tools.bench.datasets import DataSet
from tools.bench.peers import SYSTEMS
from tools.bench.peers.cache import Entry
from tools.bench.peers.cases import CASES, GOALS, Case, of_kind
from tools.bench.peers.tuning import Setting, answer, best_setting, try_setting

ROWS = (*CASES, "tail", "cores", "curve")
AS_ASKED = " as asked"
CURVE_GOALS = (0.8, 0.9, 0.95, 0.975, 0.99, 0.996)


def time_settings(entries: dict[str, Entry], settings: dict, data: DataSet, batch: int | None, rounds: int) -> dict:
    """Queries a second of each system at its setting."""
    works, counts = {}, {}
    for name, setting in settings.items():
        system = entries[name.removesuffix(AS_ASKED)].system
        queries = data.queries[: system.query_limit]
        calls = system.calls(data.truth.shape[1], setting.effort, setting.variant)
        works[name], counts[name] = functools.partial(answer, calls, queries, batch), len(queries)
    times = measure.in_turns(works, rounds)
    return {name: {"per_second": counts[name] / times[name], **settings[name]._asdict()} for name in settings}


def run_case(case: Case, entries: dict[str, Entry], data: DataSet, rounds: int) -> dict:
    settings = {}
    for name in filter(entries.__contains__, case.systems):
        entry = entries[name]
        if entry.system.kind == "ours":
            asked = try_setting(entry.system, data, case.goal, 0, None, case.batch).setting
            # Aim the search by how far the asked-for recall was overshot.
            near = 1 - (1 - case.goal) ** 2 / max(1 - asked.recall, (1 - case.goal) / 4)
            settings[name] = best_setting(entry.system, data, case.goal, near, case.batch)
            settings[name + AS_ASKED] = asked
        else:
            settings[name] = entry.setting(data, case.goal)
    reached = {name: setting for name, setting in settings.items() if setting}
    return dict.fromkeys(settings) | time_settings(entries, reached, data, case.batch, rounds)


def curve_efforts(entry: Entry, data: DataSet) -> list[tuple[float, int]]:
    """Six settings around the two tuned ones."""
    if entry.system.kind == "ours":
        return [(goal, 0) for goal in CURVE_GOALS]
    low, high = (entry.setting(data, goal) for goal in GOALS)
    if not low:
        return []
    high = high or low
    efforts = entry.system.efforts(10)
    wanted = [(low.effort * factor, low.variant) for factor in (0.35, 0.6, 1)]
    wanted += [(math.sqrt(low.effort * high.effort), high.variant)]
    wanted += [(high.effort * factor, high.variant) for factor in (1, 1.6)]
    return [(min(efforts, key=lambda rung: abs(rung - effort)), variant) for effort, variant in wanted]


def run_curves(entries: dict[str, Entry], data: DataSet, rounds: int) -> dict:
    """Recall against speed, in one batch and singly."""
    plans = {name: curve_efforts(entry, data) for name, entry in entries.items() if name in CASES["batch"][0].systems}
    curves = {way: {name: [] for name in plans if plans[name]} for way in ("one batch", "singly")}
    for step in range(len(CURVE_GOALS)):
        settings: dict[str, Setting] = {}
        for name in curves["singly"]:
            system = entries[name].system
            settings[name] = try_setting(system, data, *plans[name][step], system.query_limit).setting
        for points, batch in zip(curves.values(), (None, 1), strict=True):
            for name, point in time_settings(entries, settings, data, batch, rounds).items():
                points[name].append(point)
    return curves


def run_tail(entry: Entry, data: DataSet, rounds: int) -> dict:
    """The µs of knnstore's lone queries at the default recall. Each counts with its best turn."""
    works = [functools.partial(entry.system.store.search, query) for query in data.queries]
    times = np.min([[*map(measure.seconds, works)] for _ in range(rounds)], axis=0)
    return dict(zip(("median", "99th percentile"), np.percentile(1e6 * times, [50, 99]).tolist(), strict=True))


def run_cores(entry: Entry, data: DataSet, rounds: int) -> dict:
    """knnstore's queries a second on one core and on two, at the default recall."""
    serial, queries = entry.system.store, data.queries

    def singly(_):
        return [serial.search(query) for query in queries]

    with knnstore.open(entry.system.file, threads=2) as parallel, ThreadPoolExecutor(2) as pool:
        ways = {  # cores, passes over the queries, work
            "one core": (1, 1, lambda: serial.search(queries)),
            "two cores, one batch": (2, 1, lambda: parallel.search(queries)),
            "two threads, a batch each": (2, 2, lambda: list(pool.map(serial.search, [queries] * 2))),
            "one core, singly": (1, 1, lambda: singly(0)),
            "two threads, singly": (2, 2, lambda: list(pool.map(singly, range(2)))),
        }
        speeds = dict.fromkeys(ways, 0.0)
        for _ in range(rounds + 1):
            for way, (cores, passes, work) in ways.items():
                with measure.cores(cores):
                    speeds[way] = max(speeds[way], passes * len(queries) / measure.seconds(work))
    return speeds


def parse_arguments():
    parser = measure.command_line(__doc__)
    datasets.add_set_arguments(parser)
    kinds = sorted({system.kind for system in SYSTEMS.values()})
    parser.add_argument("--systems", nargs="+", choices=[*SYSTEMS, *kinds], default=kinds, help="names or kinds")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--built-only", action="store_true", help="leave out the peers that have no index yet")
    parser.add_argument("--reuse", action="store_true", help="search the knnstore store of the last run")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many turns counts")
    parser.add_argument("--out", type=Path, help="write the results to this JSON file")
    return parser.parse_args()


def ready_entries(arguments, data: DataSet) -> dict[str, Entry]:
    """The chosen systems that a chosen row needs, built and opened."""
    chosen = {name for choice in arguments.systems for name in of_kind(choice) or [choice]}
    needed = {name for row in arguments.rows for case in CASES.get(row, []) for name in case.systems}
    needed |= set(CASES["batch"][0].systems) if "curve" in arguments.rows else set()
    needed |= {"knnstore"} if {"tail", "cores"} & set(arguments.rows) else set()
    entries = {}
    for name in (name for name in SYSTEMS if name in chosen & needed):
        entry = Entry(arguments.folder, data, SYSTEMS[name])
        is_ours = SYSTEMS[name].kind == "ours"
        if arguments.built_only and not (is_ours or entry.is_built):
            continue
        if not entry.is_built or (is_ours and not arguments.reuse):
            entry.build()
        entry.system  # noqa: B018 - its thread pools must be loaded before they can be limited
        entries[name] = entry
    return entries


def main() -> None:
    arguments = parse_arguments()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    entries = ready_entries(arguments, data)
    builds = {name: {key: e.notes[key] for key in ("version", "build", "bytes")} for name, e in entries.items()}
    results = {"set": data.name, "shape": data.base.shape, "machine": measure.machine(), "systems": builds, "cases": {}}
    for name, notes in builds.items():
        if SYSTEMS[name].kind == "ours":
            print(f"{name}: built in {notes['build']['seconds']:.1f} s, {notes['bytes'] / data.base.nbytes:.2f}x raw")

    for case in (case for row in arguments.rows for case in CASES.get(row, [])):
        asked = data if case.k == 10 else datasets.load(arguments.folder, arguments.set, case.k, arguments.points)
        with measure.cores(1):
            figures = results["cases"][case.title] = run_case(case, entries, asked, arguments.rounds)
        speeds = (f"{name} {f['per_second']:,.0f} ({f['recall']:.3f})" for name, f in figures.items() if f)
        print(f"{data.name}, {case.title}:", ", ".join(speeds), flush=True)
    if "tail" in arguments.rows and "knnstore" in entries:
        with measure.cores(1):
            results["tail"] = run_tail(entries["knnstore"], data, arguments.rounds)
        print("; ".join(f"{name}: {time:,.0f} µs" for name, time in results["tail"].items()))
    if "cores" in arguments.rows and "knnstore" in entries:
        results["cores"] = run_cores(entries["knnstore"], data, arguments.rounds)
        print("; ".join(f"{way}: {speed:,.0f}" for way, speed in results["cores"].items()))
    if "curve" in arguments.rows:
        with measure.cores(1):
            results["curves"] = run_curves(entries, data, max(1, arguments.rounds - 2))
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
