"""Child processes: forked, so that they start with this one's compiled kernels, or else spawned."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess

import cloudpickle

CAN_FORK = hasattr(os, "fork")
KILLED = -signal.SIGKILL if CAN_FORK else -signal.SIGTERM


def start(work: Callable, *pipes: object) -> BaseProcess:
    """Run `work(*pipes)` in a child, which exits with 1 if that raises."""
    context = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    child = context.Process(target=_run, args=(work if CAN_FORK else cloudpickle.dumps(work), *pipes))
    child.start()
    return child


def wait(child: BaseProcess, most_seconds: float | None = None) -> int:
    """The child's exit code, or minus the signal that ended it. One that takes too long is killed."""
    child.join(most_seconds)
    child.kill()
    child.join()
    return child.exitcode


def die() -> None:
    """End this process as a kill from outside would."""
    os.kill(os.getpid(), signal.SIGKILL) if CAN_FORK else os.kill(os.getpid(), 0x10000)  # what `multiprocessing` uses


def _run(work: Callable | bytes, *pipes: object) -> None:
    try:
        (cloudpickle.loads(work) if isinstance(work, bytes) else work)(*pipes)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)
