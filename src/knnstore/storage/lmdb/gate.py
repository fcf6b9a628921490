"""Keeps LMDB transactions out of the way of a fork or a remap, at almost no cost to a query.

A user of an environment holds a ticket. Whoever needs quiet announces a pause and waits for the tickets to come back.
"""

import time
import weakref
from threading import get_ident

EVERY_ENVIRONMENT = 0
POLL_SECONDS = 0.0005

# Weak, so that a user lost to Ctrl-C gives its ticket back too. Values are (thread, environment).
tickets: dict[weakref.ref, tuple[int, int]] = {}
_pauses: list[tuple[int, int]] = []
_return_ticket = tickets.pop


def enter(user: object, environment: int) -> weakref.ref:
    """Take a ticket. To return it, remove it from `tickets` and let go of it."""
    ticket = weakref.ref(user, _return_ticket)
    holder = tickets[ticket] = get_ident(), environment
    while _pauses and _must_wait(*holder):
        del tickets[ticket]
        time.sleep(POLL_SECONDS)
        tickets[ticket] = holder
    return ticket


def holders(scope: int) -> list[int]:
    """The thread behind each ticket for an environment."""
    return [thread for thread, environment in tickets.copy().values() if scope in (environment, EVERY_ENVIRONMENT)]


def pause(scope: int) -> None:
    """Return once no other thread uses the environment. None can until `resume`."""
    me = get_ident()
    _pauses.append((me, scope))
    while any(thread != me for thread in holders(scope)):
        time.sleep(POLL_SECONDS)


def resume(scope: int) -> None:
    if (get_ident(), scope) in _pauses:
        _pauses.remove((get_ident(), scope))


def reset() -> None:
    """Forget the threads that a fork left behind."""
    _pauses.clear()
    for ticket, (thread, _) in tickets.copy().items():
        if thread != get_ident():
            del tickets[ticket]


def _must_wait(me: int, environment: int) -> bool:
    # A thread that already held a ticket goes on: the pause is waiting for it to finish.
    return any(
        thread != me and scope in (environment, EVERY_ENVIRONMENT) and holders(scope).count(me) == 1
        for thread, scope in list(_pauses)
    )
