"""How far a long call has come. The call names a listener, and the work at any depth below it reports here."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from knnstore.errors import InputError
from knnstore.values.messages import shown
from knnstore.values.options import Progress, Watcher

Piece = TypeVar("Piece", bound=Sized)

_listener: ContextVar[Progress | None] = ContextVar("progress", default=None)
_UNWATCHED = nullcontext()


def advance(stage: str, steps: int = 0, total: int | None = None) -> None:
    """Report steps just done, or with none the start of a stage. Only the calling thread has the listener."""
    if (listen := _listener.get()) is not None:
        listen(stage, steps, total)


def is_watched() -> bool:
    return _listener.get() is not None


def tracked(stage: str, pieces: Iterable[Piece], total: int | None) -> Iterator[Piece]:
    """The pieces, each reported by its length once it has been dealt with."""
    for piece in pieces:
        yield piece
        advance(stage, len(piece), total)


def listener(progress: Watcher) -> AbstractContextManager[Progress | None]:
    """The function that a caller's `progress` stands for."""
    if progress is True:
        return bar()
    if progress is None or progress is False or callable(progress):
        return nullcontext(progress or None)
    raise InputError(f"progress must be True or a function of (stage, steps, total), not {shown(progress)}")


def reporting(progress: Watcher) -> AbstractContextManager[None]:
    """The work within the block reports to `progress`."""
    return _UNWATCHED if progress is None and _listener.get() is None else _reporting(progress)


@contextmanager
def _reporting(progress: Watcher) -> Iterator[None]:
    with listener(progress) as listen:
        token = _listener.set(listen)
        try:
            yield
        finally:
            _listener.reset(token)


@contextmanager
def bar() -> Iterator[Progress]:
    """One line on standard error, which is wiped at the end."""
    shown: dict[tuple[str, int | None], Any] = {}

    def draw(stage: str, steps: int, total: int | None) -> None:
        line = shown.get((stage, total))
        if line is None or (total is not None and line.n + steps > total):  # a stage can come round again
            from tqdm import tqdm

            cleanup.close()
            shown.clear()
            layout = None if steps else "{desc} ..." if total is None else "{l_bar}{bar}| [{elapsed}]"
            line = tqdm(desc=stage, total=total, unit=" rows", bar_format=layout, leave=False)
            shown[stage, total] = cleanup.enter_context(line)
        line.update(steps)

    with ExitStack() as cleanup:
        yield draw
