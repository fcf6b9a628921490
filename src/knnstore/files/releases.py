"""Giving a descriptor or a lock back to the system, which a holder may come to as late as the interpreter's exit."""

import functools
import sys
from collections.abc import Callable
from typing import TypeVar

Holder = TypeVar("Holder")


def quiet_at_exit(release: Callable[[Holder], None]) -> Callable[[Holder], None]:
    """By then the modules that `release` needs may have been cleared. The system takes everything back soon after."""
    is_exiting = sys.is_finalizing  # this module's own names may be gone too

    @functools.wraps(release)
    def quietly(holder: Holder) -> None:
        try:
            release(holder)
        except Exception:
            if not is_exiting():
                raise

    return quietly
