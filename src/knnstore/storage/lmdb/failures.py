"""LMDB's errors as ours."""

import errno
import os

import lmdb

from knnstore.errors import DamagedError, StorageError
from knnstore.files import disk


class reported(disk.reported):
    """Like `disk.reported`, for failures of LMDB as well."""

    def raise_ours(self, error: BaseException) -> None:
        if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.InvalidError | lmdb.NotFoundError):
            raise DamagedError(f"{self.path} is damaged: {error}") from error
        if isinstance(error, lmdb.Error):
            # LMDB reports a short write as a plain I/O error.
            hint = "; the disk may be full" if os.strerror(errno.EIO) in str(error) else ""
            raise StorageError(f"cannot use {self.path}: {error}{hint}") from error
        super().raise_ours(error)
