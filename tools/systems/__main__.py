"""Set up a Windows Python under Wine and an Arm one under QEMU, and run the tests on each.

Give ARGUMENTS for Python to run something else, as in `--only windows -- -m tools.stress kills --count 100`.
"""

import os
import subprocess
from pathlib import Path
from select import select

import click

from tools.systems import pythons

# Under QEMU everything takes many times longer, and only the kernels differ.
ARM_TESTS = "products", "processor_paths", "exact_methods", "exact_search", "other_kinds"
SYSTEMS = {
    # joblib's worker processes hang under Wine, with or without knnstore.
    "windows": (pythons.windows, "Z:{0}/src;Z:{0}", ["-m", "pytest", "-k", "not parallel_grid_search"]),
    "arm": (pythons.arm, "{0}/src:{0}", ["-m", "pytest", *(f"tests/index/test_{name}.py" for name in ARM_TESTS)]),
}


def relay(python: subprocess.Popen) -> None:
    """Pass on the output until Python ends. Wine's server keeps the pipe open for as long as any other run lasts."""
    while True:
        has_ended = python.poll() is not None
        if select([python.stdout], [], [], 0.5)[0] and (output := python.stdout.read1()):
            click.echo(output, nl=False)
        elif has_ended:
            return


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(list(SYSTEMS)))
@click.option(
    "--folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=Path.home() / ".cache" / "knnstore-systems",
    help="Where the systems are kept between runs. Remove it when the dependencies change.",
)
@click.argument("arguments", nargs=-1)
def main(only: str | None, folder: Path, arguments: tuple[str, ...]) -> None:
    failed = []
    for name in [only] if only else SYSTEMS:
        set_up, search_path, tests = SYSTEMS[name]
        command = [set_up(folder / name), *(arguments or tests)]
        settings = os.environ | {"PYTHONPATH": search_path.format(pythons.ROOT)}
        # Python under Wine cannot start with some kinds of standard streams, but always can with pipes.
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=pythons.ROOT, env=settings, **streams) as python:
            relay(python)
        if python.returncode:
            failed.append(name)
    if failed:
        raise click.ClickException(f"failed on {' and '.join(failed)}")


main()
