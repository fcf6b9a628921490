"""Build the peers' indexes of one set and search for their best settings.

    python -m tools.bench.prepare FOLDER SET [PEER ...]

Both are kept under FOLDER/indexes for tools.bench.compare, and what is already there is skipped.
"""

from tools.bench import datasets, measure
from tools.bench.peers import SYSTEMS
from tools.bench.peers.cache import Entry
from tools.bench.peers.cases import CASES


def main() -> None:
    parser = measure.command_line(__doc__)
    datasets.add_set_arguments(parser)
    parser.add_argument("peers", nargs="*", help=f"default: all of {' '.join(SYSTEMS)}")
    parser.add_argument("--retime", action="store_true", help="build again for the time alone; keep the cached index")
    arguments = parser.parse_args()
    if unknown := set(arguments.peers) - set(SYSTEMS):
        parser.error(f"no such peer: {', '.join(sorted(unknown))}")

    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    for name in arguments.peers or [name for name, system in SYSTEMS.items() if system.kind != "ours"]:
        entry = Entry(arguments.folder, data, SYSTEMS[name])
        if arguments.retime or not entry.is_built:
            entry.build(keep=not entry.is_built)
        build = entry.notes["build"]
        mark = ", disturbed by other processes" if build["disturbed"] else ""
        print(f"{data.name} {name}: built in {build['seconds']:.1f} s ({build['cpu_seconds']:.1f} s of CPU{mark})")
        if SYSTEMS[name].kind == "ours":
            continue
        goals = {(case.k, case.goal) for cases in CASES.values() for case in cases if name in case.systems}
        for k, goal in sorted(goals):
            asked = data if k == 10 else datasets.load(arguments.folder, arguments.set, k, arguments.points)
            print(f"  recall@{k} {goal}: {entry.setting(asked, goal) or 'out of reach'}", flush=True)


if __name__ == "__main__":
    main()
