"""What every benchmark needs: clocks, exact answers, recall, core pinning and memory readings. Linux only."""

import argparse
import contextlib
import math
import multiprocessing
import os
import platform
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

Key = TypeVar("Key", bound=Hashable)


def command_line(description: str) -> argparse.ArgumentParser:
    """A tool's parser, with the first argument that all share."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where data sets and built indexes are kept")
    return parser


def seconds(work: Callable[[], object]) -> float:
    """Wall-clock time of one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(works: Mapping[Key, Callable[[], object]], rounds: int = 3) -> dict[Key, float]:
    """The shortest time of each call. The calls take turns, so that a slow spell of the machine hits all alike."""
    shortest = dict.fromkeys(works, math.inf)
    for _ in range(rounds):
        for key, work in works.items():
            shortest[key] = min(shortest[key], seconds(work))
    return shortest


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a module-level function in a new interpreter, whose memory and mappings owe nothing to this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def recall(found: Iterable[Sequence[int]], truth: np.ndarray) -> float:
    """Mean share of each row of `truth` (n, k) that the same row of `found` holds. Rows of `found` may be short."""
    pairs = zip(found, truth.tolist(), strict=True)
    return sum(len(set(np.asarray(row).tolist()).intersection(true)) for row, true in pairs) / truth.size


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def exact_truth(base: np.ndarray, queries: np.ndarray, k: int = 10, metric: str = "euclidean") -> np.ndarray:
    """Row numbers (n, k) of each query's nearest rows, by scikit-learn's brute force, which sums in float64."""
    from sklearn.neighbors import NearestNeighbors

    if metric == "cosine":
        base, queries = unit_rows(base.astype(np.float64)), unit_rows(queries.astype(np.float64))
    elif metric == "dot":
        # One more coordinate gives all rows the same length; the nearest row then has the largest product.
        squares = np.square(base, dtype=np.float64).sum(axis=1)
        base = np.column_stack([base, np.sqrt(squares.max() - squares)])
        queries = np.column_stack([queries, np.zeros(len(queries))])
    scan = NearestNeighbors(algorithm="brute", metric="manhattan" if metric == "manhattan" else "euclidean")
    return scan.fit(base).kneighbors(queries, k, return_distance=False)


def _pin_threads(allowed: Iterable[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), allowed)


@contextlib.contextmanager
def cores(count: int = 1) -> Iterator[None]:
    """Confine every thread of this process, and the BLAS and OpenMP pools loaded so far, to `count` cores."""
    before = os.sched_getaffinity(0)
    _pin_threads(sorted(before)[-count:])
    try:
        with threadpool_limits(count):
            yield
    finally:
        _pin_threads(before)


def others_cpu_seconds() -> float:
    """Processor time that other processes have used since boot. The kernel's is left out: it may be writing for us."""
    user, nice = map(int, Path("/proc/stat").read_text().split()[1:3])
    return (user + nice) / os.sysconf("SC_CLK_TCK") - os.times().user


def _proc_field(file: str, name: str) -> str:
    fields = (line.partition(":") for line in Path(file).read_text().splitlines())
    return next((value.strip() for key, _, value in fields if key.strip() == name), "")


def private_bytes() -> int:
    """This process's resident memory that no file backs."""
    return int(_proc_field("/proc/self/status", "RssAnon").split()[0]) * 1024


@contextlib.contextmanager
def private_peak(interval: float = 0.005) -> Iterator[SimpleNamespace]:
    """Sample `private_bytes` while the block runs; the largest reading is the yielded object's `.bytes`."""
    peak, done = SimpleNamespace(bytes=private_bytes()), threading.Event()

    def watch() -> None:
        while not done.wait(interval):
            peak.bytes = max(peak.bytes, private_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
        peak.bytes = max(peak.bytes, private_bytes())


def bytes_read() -> int:
    """What this process has fetched from the disk so far, page faults included."""
    return int(_proc_field("/proc/self/io", "read_bytes"))


def folder_bytes(folder: Path | str) -> int:
    """Disk space that the files under `folder` occupy; the holes of sparse files do not count."""
    return sum(file.stat().st_blocks * 512 for file in Path(folder).rglob("*") if file.is_file())


def machine() -> str:
    """One line on the hardware, to keep beside the figures."""
    flags = _proc_field("/proc/cpuinfo", "flags").split()
    vector_units = ", ".join(flag for flag in ("avx2", "avx_vnni", "avx512f", "avx512_vnni") if flag in flags)
    processor = _proc_field("/proc/cpuinfo", "model name") or platform.machine()
    memory = int(_proc_field("/proc/meminfo", "MemTotal").split()[0]) / 2**20
    return f"{processor} ({vector_units}), {os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)


def markdown_row(cells: Sequence[object]) -> str:
    """Floats get three significant digits, and None a dash."""
    return "| " + " | ".join(map(_cell, cells)) + " |"


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table for the terminal and the docs."""
    return "\n".join(map(markdown_row, [header, ["---"] * len(header), *rows]))
