"""A Python for another system, with knnstore's dependencies, set up inside one folder on x86-64 Debian or Ubuntu."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click

ROOT = Path(__file__).parents[2]
PYTHON = "3.11"
GLIBC = "2.28"
LINKER = "x86_64-w64-mingw32-ld"


def windows(folder: Path) -> Path:
    launcher, environment = folder / "python", folder / "env"
    if not launcher.exists():
        for program in "wine", LINKER:
            _require(program, "apt-get install --no-install-recommends wine wine64 binutils-mingw-w64-x86-64")
        _install_python(environment, "win-64", "ucrt")
        _install_packages(environment / "Lib" / "site-packages", "x86_64-pc-windows-msvc")
        _supply_random_numbers(environment)
        _coarsen_clock(environment)
        settings = {
            "WINEPREFIX": folder / "drive",
            "WINEDEBUG": "-all",
            # Microsoft's C runtime instead of Wine's, and none of Wine's dialogues.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
            "WINEPATH": f"Z:{environment / 'Library' / 'bin'}",
        }
        _write_launcher(launcher, settings, shlex.join(["wine", str(environment / "python.exe")]))
    return launcher


def arm(folder: Path) -> Path:
    """QEMU_CPU chooses the processor. QEMU is only unpacked, so the system gets no handler for Arm programs."""
    environment = folder / "env"
    launcher = environment / "bin" / "emulated-python"  # Python finds its library from here
    if not launcher.exists():
        _require("apt-get", "this needs Debian or Ubuntu")
        folder.mkdir(parents=True, exist_ok=True)
        _run("apt-get", "download", "qemu-user-static", cwd=folder)
        (package,) = folder.glob("qemu-user-static_*.deb")
        _run("dpkg-deb", "--extract", package, folder / "unpacked")
        emulator = shutil.copy(folder / "unpacked" / "usr" / "bin" / "qemu-aarch64-static", folder)
        shutil.rmtree(folder / "unpacked")
        package.unlink()
        _install_python(environment, "linux-aarch64", f"sysroot_linux-aarch64={GLIBC}")
        _install_packages(environment / "lib" / f"python{PYTHON}" / "site-packages", "aarch64-manylinux_2_28")
        system_root = environment / "aarch64-conda-linux-gnu" / "sysroot"
        # QEMU would show LLVM the host's file. With this one it finds a processor that it has no name for.
        (system_root / "proc").mkdir(exist_ok=True)
        (system_root / "proc" / "cpuinfo").write_text("processor\t: 0\nFeatures\t: fp asimd\n")
        settings = {"QEMU_LD_PREFIX": system_root}
        # With the launcher as its name, Python starts its subprocesses through QEMU too.
        command = shlex.join([emulator, "-0", str(launcher), str(environment / "bin" / f"python{PYTHON}")])
        _write_launcher(launcher, settings, f'env QEMU_CPU="${{QEMU_CPU:-neoverse-n1}}" {command}')
    return launcher


def _install_python(environment: Path, platform: str, runtime: str) -> None:
    _require("micromamba", "see https://mamba.readthedocs.io")
    options = "--quiet", "--yes", "--no-pyc", "--channel", "conda-forge", "--platform", platform
    command = "micromamba", "create", *options, "--prefix", environment, f"python={PYTHON}", runtime
    _run("env", f"CONDA_OVERRIDE_GLIBC={GLIBC}", *command)


def _install_packages(target: Path, platform: str) -> None:
    """knnstore is among them for its metadata. The checkout comes first on the path."""
    options = "--quiet", "--target", target, "--python-version", PYTHON, "--python-platform", platform
    _run(sys.executable, "-m", "uv", "pip", "install", *options, f"{ROOT}[test]")


def _supply_random_numbers(environment: Path) -> None:
    """Packages written in Rust import a function that Wine 8 lacks. This library forwards it to its older name."""
    exports = environment / "bcryptprimitives.def"
    exports.write_text("LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    _run(LINKER, "--shared", "--entry", "0", "--output", exports.with_suffix(".dll"), exports)


def _coarsen_clock(environment: Path) -> None:
    """Dask waits for five equal readings of the clock. Windows gives them, and Wine never does."""
    coarse = "import functools, time; time.time = functools.partial(lambda fine: round(fine(), 3), time.time)\n"
    (environment / "Lib" / "site-packages" / "coarse_clock.pth").write_text(coarse)


def _write_launcher(launcher: Path, settings: dict[str, object], command: str) -> None:
    exports = "".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in settings.items())
    launcher.write_text(f'#!/bin/sh\n{exports}exec {command} "$@"\n')
    launcher.chmod(0o755)


def _require(program: str, remedy: str) -> None:
    if shutil.which(program) is None:
        raise click.ClickException(f"{program} is not installed; {remedy}")


def _run(*command: object, cwd: Path | None = None) -> None:
    if subprocess.run(list(map(str, command)), cwd=cwd).returncode:
        raise click.ClickException(f"this failed: {shlex.join(map(str, command))}")
