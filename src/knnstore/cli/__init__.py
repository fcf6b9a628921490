"""The `knnstore` command: a thin layer over the library."""

from knnstore.cli.app import cli, main

__all__ = ["cli", "main"]
