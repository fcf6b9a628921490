"""Every error that knnstore raises on purpose."""


class Error(Exception):
    """The base of all knnstore errors."""


class InputError(Error, ValueError):
    """An argument, a row or a file that cannot be accepted. Nothing was written."""


class MissingIdError(Error, KeyError):
    """An ID that the store does not hold."""

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return Exception.__str__(self)


class StateError(Error, ValueError):
    """A call that the store cannot serve as it is: closed, read-only, empty or without targets."""


class StorageError(Error, OSError):
    """The folder or the disk is at fault: foreign, unwritable, full, or of a newer format."""


class StoreNotFoundError(StorageError, FileNotFoundError):
    """There is no store at the path."""


class StoreExistsError(StorageError, FileExistsError):
    """Something is already at a path that must be new."""


class DamagedError(StorageError):
    """Stored bytes are missing or fail their checksum."""


class ShortageError(StorageError):
    """The process ran out of descriptors or memory. The store is unharmed, and the call may be tried again."""


class LockTimeoutError(StorageError, TimeoutError):
    """Another writer held the store for longer than `timeout`."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra: in the knnstore folder, run pip install ".[{extra}]"')
        self._arguments = feature, extra

    def __reduce__(self) -> tuple[type["MissingExtraError"], tuple[str, str]]:
        return type(self), self._arguments


class IndexWarning(UserWarning):
    """The index is unusable, or upkeep failed. Answers stay right, but may come more slowly."""
