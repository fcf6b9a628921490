"""Commands that look after a store: rebuild, compact, backup, convert."""

from typing import Any

import click

import knnstore
from knnstore import tables
from knnstore.cli import options, output


@click.command()
@options.store_argument
@options.index_options
@click.option("--standardize/--no-standardize", default=None, help="Scale by the present points, or stop scaling.")
@options.keyword_options
@click.option("--no-text", is_flag=True, help="End keyword search.")
@options.timeout_option
def rebuild(path: str, timeout: float | None, no_text: bool, **settings: Any) -> None:
    """Make the index anew, with other settings if given.

    \b
    Example:
      knnstore rebuild homes.knn --hash hyperplane --tables 8 --bits 6
    """
    if no_text and settings["text"]:
        raise click.UsageError("give either --text or --no-text")
    with knnstore.open(path, "r+", timeout=timeout) as store, output.progress_bar() as progress:
        settings["text"] = False if no_text else settings["text"] and tables.field_name(store, settings["text"])
        store.rebuild(**settings, progress=progress)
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
        store.compact(progress=progress)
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
        store.backup(destination, progress=progress)
    output.note(f"Copied {path} to {destination}.")


@click.command()
@options.store_argument
@click.argument("destination")
@options.record_options
def convert(path: str, destination: str, **settings: Any) -> None:
    """Copy a store to a new one with another metric or dtype.

    \b
    Example:
      knnstore convert homes.knn homes-manhattan.knn --metric manhattan
    """
    if not any(settings.values()):
        raise click.UsageError("give --metric or --dtype; backup copies a store as it is")
    with knnstore.open(path) as store, output.progress_bar() as progress:
        store.convert(destination, **settings, progress=progress)
    output.note(f"Converted {path} to {destination}.")
