"""Threads for kernels, which release the GIL. Numba's own parallelism survives neither forks nor concurrent callers."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import TypeVar

T = TypeVar("T")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "knnstore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count(threads: int | None) -> int:
    if threads is not None:
        return threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spans(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def in_parallel(work: Callable[[slice], T], count: int, threads: int | None, least: int, most: int) -> list[T]:
    """Cover range(count) with slices of `least` to `most` items, as large as keeps every thread busy.

    Results come in order. No worker outlives the call, even an interrupted one: they read mapped files
    that are only safe inside the caller's transaction.
    """
    helpers = max(min(thread_count(threads), count // least), 1)
    rounds = max(-(-count // (helpers * most)), 1)
    pieces = list(spans(count, max(-(-count // (helpers * rounds)), 1)))
    if helpers == 1:
        return [work(piece) for piece in pieces]
    waiting, results = list(enumerate(pieces))[::-1], {}

    def drain() -> None:
        while True:
            try:
                number, piece = waiting.pop()
            except IndexError:
                return
            results[number] = work(piece)

    futures: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # no new thread can start while the interpreter exits
            futures.extend(_pool().submit(drain) for _ in range(helpers - 1))
        drain()
    finally:
        waiting.clear()
        running = [future for future in futures if not future.cancel()]
        while not all(future.done() for future in running):
            with suppress(KeyboardInterrupt):
                wait(running)
    for future in running:
        future.result()
    return [results[number] for number in range(len(pieces))]
