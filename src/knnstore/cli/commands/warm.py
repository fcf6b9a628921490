"""The command that compiles ahead."""

import click

import knnstore
from knnstore.cli import output


@click.command()
def warm() -> None:
    """Compile the inner loops now, so that no later process waits for that.

    Run it where knnstore is installed, such as when a container image is built.

    \b
    Example:
      knnstore warm
    """
    output.note("Compiling, which takes a minute or two the first time.")
    knnstore.warm()
    output.note("The compiled code is saved.")
