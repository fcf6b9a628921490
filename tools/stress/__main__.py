"""Each command prints what it did, and fails at the first broken promise."""

import shutil
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import click

from tools.stress import damage, faults, kills, sharing, tenants
from tools.stress.workload import KINDS, STORES

SMALL_DISK_BYTES = 1 << 30

seed_option = click.option("--seed", default=0, show_default=True)
stores_option = click.option("--store", "stores", type=click.Choice(STORES), multiple=True, default=STORES)


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory(prefix="knnstore-stress-")))


@main.result_callback()
def report(tally: Counter) -> None:
    for name, count in sorted(tally.items()):
        click.echo(f"{count:>12,}  {name}")


@main.command("kills", help=kills.__doc__)
@click.option("--count", default=1000, show_default=True)
@stores_option
@seed_option
@click.pass_obj
def run_kills(folder: Path, stores: tuple, count: int, seed: int) -> Counter:
    return kills.run(folder, stores, count, seed)


@main.command("faults", help=faults.__doc__)
@stores_option
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
@click.option(
    "--small-disk",
    type=click.Path(exists=True, file_okay=False),
    help="A folder on a file system of 16 MB to 1 GB that may be filled up, such as a tmpfs.",
)
@seed_option
@click.pass_obj
def run_faults(folder: Path, stores: tuple, kinds: tuple, small_disk: str | None, seed: int) -> Counter:
    if small_disk and shutil.disk_usage(small_disk).total > SMALL_DISK_BYTES:
        raise click.UsageError(f"{small_disk} is on a file system of over 1 GB, which this tool will not fill")
    with tempfile.TemporaryDirectory(dir=small_disk) if small_disk else nullcontext() as small:
        return faults.run(folder, stores, kinds, small and Path(small), seed)


@main.command("sharing", help=sharing.__doc__)
@click.option("--store", "name", type=click.Choice(STORES), default=STORES[0], show_default=True)
@click.option("--seconds", default=600.0, show_default=True)
@click.option("--writers", default=2, show_default=True)
@click.option("--readers", default=8, show_default=True)
@click.option("--pause", default=0.0, show_default=True, help="Seconds that each process rests between rounds.")
@seed_option
@click.pass_obj
def run_sharing(folder: Path, **options) -> Counter:
    return sharing.run(folder, **options)


@main.command("damage", help=damage.__doc__)
@click.option("--count", default=1000, show_default=True)
@stores_option
@seed_option
@click.pass_obj
def run_damage(folder: Path, stores: tuple, count: int, seed: int) -> Counter:
    return damage.run(folder, stores, count, seed)


@main.command("tenants", help=tenants.__doc__)
@click.option("--stores", default=200, show_default=True)
@click.option("--rows", default=20_000, show_default=True)
@click.option("--dim", default=384, show_default=True)
@click.pass_obj
def run_tenants(folder: Path, **options) -> Counter:
    return tenants.run(folder, **options)


if __name__ == "__main__":
    main()
