"""How far a long call has come. The call names a listener, and the work at any depth below it reports here."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from knnstore.errors import InputError
from knnstore.values.messages import shown
from knnstore.values.options import Progress

Piece = TypeVar("Piece", bound=Sized)

_listener: ContextVar[Progress | None] = ContextVar("progress", default=None)


def advance(stage: str, steps: int = 0, total: int | None = None) -> None:
    """Report steps just done, or with none the start of a stage. Only the calling thread has the listener."""
    if (listener := _listener.get()) is not None:
        listener(stage, steps, total)


def tracked(stage: str, pieces: Iterable[Piece], total: int | None) -> Iterator[Piece]:
    """The pieces, each reported by its length once it has been dealt with."""
    for piece in pieces:
        yield piece
        advance(stage, len(piece), total)


@contextmanager
def reporting(progress: Progress | bool | None) -> Iterator[None]:
    """True draws a bar. None keeps the listener of an enclosing call."""
    with ExitStack() as cleanup:
        if progress is True:
            progress = cleanup.enter_context(bar())
        if progress is not None and progress is not False:
            if not callable(progress):
                raise InputError(f"progress must be True or a function of (stage, steps, total), not {shown(progress)}")
            cleanup.callback(_listener.reset, _listener.set(progress))
        yield


@contextmanager
def bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """One line on standard error, which is wiped at the end."""
    shown: dict[tuple[str, int | None], Any] = {}

    def draw(stage: str, steps: int, total: int | None) -> None:
        if (stage, total) not in shown:
            from tqdm import tqdm

            cleanup.close()
            shown.clear()
            layout = None if steps else "{desc} ..." if total is None else "{l_bar}{bar}| [{elapsed}]"
            line = tqdm(desc=stage, total=total, unit=" rows", bar_format=layout, leave=False)
            shown[stage, total] = cleanup.enter_context(line)
        shown[stage, total].update(steps)

    with ExitStack() as cleanup:
        yield draw
