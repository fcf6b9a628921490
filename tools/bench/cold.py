"""Bytes read and latency of single queries when a store is not in memory: python -m tools.bench.cold FOLDER SET

Only the store's own files are evicted from the page cache. With --cap, one run is held to a quarter of the store's
size by a new control group inside the caller's, which is removed afterwards. The process joins it with Python and the
compiled code already loaded, so the cap covers the store's pages and all that the reader allocates.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from pathlib import Path

import numpy as np

import knnstore
from tools.bench import datasets, measure
from tools.bench.peers.cache import add_store_arguments, default_store

# Few enough that a query seldom finds its pages already fetched by an earlier one.
TIMED_QUERIES = 100
SETTLING_QUERIES = 1000


def set_cached(file: Path, cached: bool) -> None:
    """Bring a file into the page cache, or drop it. Pages that any process has mapped cannot be dropped."""
    with file.open("rb", buffering=0) as stream:
        if cached:
            while stream.read(1 << 24):
                pass
        else:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def memory_cap(limit: int) -> Iterator[Path]:
    """A control group below this process's own, so every limit on that one still holds."""
    memberships = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in memberships:
        parent, limit_file = f"/sys/fs/cgroup/memory{memberships['memory']}", "memory.limit_in_bytes"
    else:
        parent, limit_file = f"/sys/fs/cgroup{memberships['']}", "memory.max"
    group = Path(parent, f"knnstore-{os.getpid()}")
    group.mkdir()
    try:
        (group / limit_file).write_text(str(limit))
        yield group
    finally:
        group.rmdir()


def read_costs(path: Path, queries: np.ndarray, recall: float, evicted: str, group: Path | None = None) -> list:
    """KB read by opening and one query; then KB a query, and median and 95th-percentile milliseconds."""
    with knnstore.open(path, threads=1) as store:
        store.search(queries[0], recall=recall)  # loads the compiled code
    for file in filter(Path.is_file, path.rglob("*")):
        set_cached(file, not (evicted and file.match(evicted)))
    if group:
        (group / "cgroup.procs").write_text(str(os.getpid()))

    at_start = measure.bytes_read()
    with knnstore.open(path, threads=1) as store:
        store.search(queries[0], recall=recall)
        opening = measure.bytes_read() - at_start
        for query in queries[TIMED_QUERIES + 1 :][: SETTLING_QUERIES if group else 0]:
            store.search(query, recall=recall)
        before, clock = measure.bytes_read(), [time.perf_counter()]
        for query in queries[1 : TIMED_QUERIES + 1]:
            store.search(query, recall=recall)
            clock.append(time.perf_counter())
        per_query = (measure.bytes_read() - before) / (len(clock) - 1)
    return [opening / 1000, per_query / 1000, *np.percentile(1000 * np.diff(clock), [50, 95]).tolist()]


def main() -> None:
    parser = measure.command_line(__doc__)
    add_store_arguments(parser)
    parser.add_argument("--recall", type=float, default=0.99)
    parser.add_argument("--cap", action="store_true", help="also run under a memory cap; needs the right to make one")
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    # Built elsewhere, so that this process keeps none of the store's pages mapped.
    path = measure.in_fresh_process(default_store, arguments.folder, data, arguments.reuse)

    def row(label: str, evicted: str, group: Path | None = None) -> list:
        return [label, *measure.in_fresh_process(read_costs, path, data.queries, arguments.recall, evicted, group)]

    rows = [row("all cached", ""), row("vectors evicted", "vectors.bin"), row("everything evicted", "*")]
    if arguments.cap:
        limit = measure.folder_bytes(path) // 4
        try:
            with memory_cap(limit) as group:
                rows.append(row(f"capped at {limit / 1e6:.0f} MB, after {SETTLING_QUERIES:,} queries", "*", group))
        except (OSError, BrokenExecutor) as error:
            print(f"No run under a cap of {limit / 1e6:.0f} MB: {error}\n")
    header = [f"{data.name}, `recall={arguments.recall}`", "KB to open and answer once", "KB a query"]
    print(measure.markdown_table([*header, "Median ms", "95th percentile ms"], rows))


if __name__ == "__main__":
    main()
