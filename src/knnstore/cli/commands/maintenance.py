"""Commands that look after a store: rebuild, compact, backup."""

from typing import Any

import click

import knnstore
from knnstore.cli import options, output


@click.command()
@options.store_argument
@options.index_options
@click.option("--standardize/--no-standardize", default=None, help="Scale by the present points, or stop scaling.")
@options.timeout_option
def rebuild(path: str, timeout: float | None, **settings: Any) -> None:
    """Make the index anew, with other settings if given.

    \b
    Example:
      knnstore rebuild homes.knn --hash hyperplane --tables 8 --bits 6
    """
    with knnstore.open(path, "r+", timeout=timeout) as store, output.progress_bar() as progress:
        progress("Indexing", 0, None)
        store.rebuild(**settings)
    output.note(f"Rebuilt the index of {path}.")


@click.command()
@options.store_argument
@options.timeout_option
def compact(path: str, timeout: float | None) -> None:
    """Give back the space of deleted and replaced points.

    \b
    Example:
      knnstore compact homes.knn
    """
    with knnstore.open(path, "r+", timeout=timeout) as store, output.progress_bar() as progress:
        before = store.info()["bytes"]["total"]
        progress("Compacting", 0, None)
        store.compact()
        after = store.info()["bytes"]["total"]
    output.note(f"Compacted {path} from {output.byte_size(before)} to {output.byte_size(after)}.")


@click.command()
@options.store_argument
@click.argument("destination")
def backup(path: str, destination: str) -> None:
    """Copy a store to a new folder, while others go on writing.

    \b
    Example:
      knnstore backup homes.knn homes-copy.knn
    """
    with knnstore.open(path) as store, output.progress_bar() as progress:
        progress("Copying", 0, None)
        store.backup(destination)
    output.note(f"Copied {path} to {destination}.")
