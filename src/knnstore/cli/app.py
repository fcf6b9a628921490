"""The command group, and the one place where errors become messages and exit codes."""

import errno
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

import click

from knnstore.cli.commands import duplicates, listings, maintenance, pictures, points, predictions, search, status, warm
from knnstore.cli.output import note, safe_stdout
from knnstore.errors import Error, StoreNotFoundError

_CLOSED_PIPE, _INTERRUPTED = 141, 130


def _is_closed_pipe(error: OSError) -> bool:
    if sys.platform == "win32" and error.errno == errno.EINVAL:  # which is all that a write says there
        return error.filename is None
    return isinstance(error, BrokenPipeError)


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except OSError as error:
            if not _is_closed_pipe(error):
                raise
            # Python flushes standard output once more on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_CLOSED_PIPE)


@click.group(
    cls=_Verbs,
    commands=[
        points.add,
        search.search,
        duplicates.duplicates,
        predictions.predict,
        predictions.evaluate,
        predictions.tune,
        listings.count,
        listings.ids,
        listings.get,
        points.update,
        points.delete,
        listings.export,
        status.info,
        status.buckets,
        status.recall,
        status.verify,
        maintenance.rebuild,
        maintenance.compact,
        maintenance.backup,
        maintenance.convert,
        pictures.plot,
        pictures.report,
        warm.warm,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="knnstore", message="knnstore %(version)s")
def cli() -> None:
    """Keep points in a folder, find the nearest ones, and predict from them.

    \b
    Example:
      knnstore add homes.knn examples/homes.csv --target price
      knnstore predict homes.knn examples/new_homes.csv
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    with warnings.catch_warnings(), redirect_stdout(safe_stdout()):
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            sys.exit(cli.main(arguments, "knnstore", standalone_mode=False) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except click.Abort:
            _fail("stopped", _INTERRUPTED)
        except StoreNotFoundError as error:
            _fail(str(error).replace('mode "a"', "knnstore add"))
        except Error as error:
            _fail(str(error))
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except MemoryError:
            _fail("out of memory")


def _fail(message: str, code: int = 1) -> NoReturn:
    note("Error: " + " ".join(line.strip() for line in message.splitlines()))
    sys.exit(code)
