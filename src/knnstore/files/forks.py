"""Makes a fork wait until no other thread is in the middle of something that the child would inherit half done.

It costs a query almost nothing: a thread notes that it is busy, and looks whether a fork is waiting.
"""

# Its fork hook takes a lock that running queries need. Hooks run last registered first, so ours must come later.
import concurrent.futures.thread  # noqa: F401
import os
import time
from threading import get_ident
from typing import Any, Self

from knnstore.files.releases import quiet_at_exit

POLL_SECONDS = 0.0005

# The thread behind each piece of work, by the id of the object that stands for it.
busy: dict[int, int] = {}
_forking: list[int] = []
_guarded: list[Any] = []
_acquired: list[Any] = []


def hold_off(work: object) -> None:
    """Keep forks waiting until `id(work)` is taken out of `busy`. Not for a thread that a busy one waits for."""
    me = busy[id(work)] = get_ident()
    # A thread that was busy already goes on: the fork is waiting for it to finish.
    while _forking and me not in _forking and list(busy.values()).count(me) == 1:
        del busy[id(work)]
        time.sleep(POLL_SECONDS)
        busy[id(work)] = me


class HeldOff:
    """`hold_off` for the length of a `with` block."""

    def __enter__(self) -> Self:
        hold_off(self)
        return self

    def __exit__(self, *_: object) -> None:
        busy.pop(id(self), None)

    __del__ = quiet_at_exit(__exit__)  # Ctrl-C can skip the end of a `with`


def guard(lock: Any) -> None:
    """Have each fork take a lock, after the busy threads, which may need it, have finished."""
    _guarded.append(lock)


def _before() -> None:
    me = get_ident()
    _forking.append(me)
    # Threads that fork at once go in turn, and none waits for the work of one that is queued behind it.
    while _forking[0] != me or not set(busy.copy().values()) <= set(_forking):
        time.sleep(POLL_SECONDS)
    for lock in _guarded:
        lock.acquire()
        _acquired.append(lock)


def _after() -> None:
    if _forking[0] == get_ident():  # or else Ctrl-C cut the wait short
        while _acquired:
            _acquired.pop().release()
    _forking.remove(get_ident())


def _after_in_child() -> None:
    _after()
    _forking.clear()
    for work, thread in busy.copy().items():
        if thread != get_ident():
            del busy[work]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
