"""Install knnstore into empty environments and use it there: python -m tools.release.packaging [CHECK ...]

wheel, sdist, git  install that way, then run the main job, first as a user who cannot write to site-packages
lowest             install the lower bounds of pyproject.toml, then run tests
newest             install under the newest Python of conda-forge (needs micromamba), then run tests

`wheel` alone is the quick check. `git` installs the last commit; the others install the working tree.
"""

import argparse
import csv
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
CHECKS = ("wheel", "sdist", "git", "lowest", "newest")

# Root ignores file permissions unless it gives up this capability.
OBEY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []


def run(*command: object, folder: Path, home: Path | None = None) -> str:
    """The command's output. Nothing in the environment may lead it back to the checkout or to compiled kernels."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMBA_"))}
    if home is not None:
        variables |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise SystemExit(problem)


def build(kind: str, folder: Path) -> Path:
    run(sys.executable, "-m", "build", f"--{kind}", "--outdir", folder / "dist", CHECKOUT, folder=folder)
    return next((folder / "dist").iterdir())


def install(folder: Path, *requirements: object, python: object = sys.executable) -> Path:
    """Make an empty venv in `folder`, install into it, and return it."""
    venv = folder / "venv"
    run(python, "-m", "venv", venv, folder=folder)
    run(venv / "bin/python", "-m", "pip", "install", "--no-compile", *requirements, folder=folder)
    return venv


def main_job(venv: Path, folder: Path, home: Path, prefix: list[str]) -> list[str]:
    """Store the example homes and price the new ones."""
    shutil.copytree(CHECKOUT / "examples", folder / "examples")
    command = [*prefix, venv / "bin/knnstore"]
    run(*command, "add", "homes.knn", "examples/homes.csv", "--target", "price", folder=folder, home=home)
    output = run(*command, "predict", "homes.knn", "examples/new_homes.csv", folder=folder, home=home)
    predictions = [row["prediction"] for row in csv.DictReader(output.splitlines())]
    with (folder / "examples/new_homes.csv").open(encoding="utf-8") as file:
        expected = len(list(csv.DictReader(file)))
    require(len(predictions) == expected and min(map(float, predictions)) > 0, f"unexpected predictions:\n{output}")
    return predictions


def check_use(venv: Path, folder: Path, is_quick: bool) -> str:
    home = folder / "home"
    home.mkdir()
    python = venv / "bin/python"
    version = run(python, "-B", "-m", "knnstore", "--version", folder=folder, home=home)
    require(PROJECT["version"] in version, f"--version printed {version!r}")

    # This comes first, so that it finds no compiled kernels. Its home is read-only too, which leaves no cache folder.
    run("chmod", "-R", "a-w", venv, home, folder=folder)
    try:
        probe = "import os, knnstore; print(os.access(knnstore.__path__[0], os.W_OK))"
        writable = run(*OBEY_PERMISSIONS, python, "-c", probe, folder=folder)
        require(writable.strip() == "False", "could not make site-packages read-only")
        predictions = main_job(venv, folder / "restricted", home, OBEY_PERMISSIONS)
    finally:
        run("chmod", "-R", "u+w", venv, home, folder=folder)
    if not is_quick:
        require(main_job(venv, folder / "owner", home, []) == predictions, "the two users got different predictions")
    return f"{len(predictions)} homes priced"


def all_requirements(without: list[str]) -> list[str]:
    """The requirements of the package and of all its extras."""
    extras = [requirement for extra in PROJECT["optional-dependencies"].values() for requirement in extra]
    left_out = (PROJECT["name"], *without)
    return [each for each in dict.fromkeys(PROJECT["dependencies"] + extras) if not each.startswith(left_out)]


def newest_python(folder: Path) -> Path:
    run("micromamba", "create", "-y", "-p", folder / "conda", "-c", "conda-forge", "python", folder=folder)
    return folder / "conda/bin/python"


def check_tests(venv: Path, tests: list[str]) -> str:
    """Run the checkout's tests on the installed package, and return pytest's summary."""
    python = venv / "bin/python"
    output = run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, folder=CHECKOUT)
    return f"{run(python, '--version', folder=venv).strip()}, {output.splitlines()[-1]}"


def check(name: str, folder: Path, options: argparse.Namespace) -> str:
    requirements = all_requirements(options.without)
    if name == "lowest":
        pins = [requirement.replace(">=", "==") for requirement in requirements]
        summary = check_tests(install(folder, build("wheel", folder), *pins), options.tests)
        return f"{summary}, with {' '.join(pin for pin in pins if '==' in pin)}"
    if name == "newest":
        venv = install(folder, build("wheel", folder), *requirements, python=newest_python(folder))
        return check_tests(venv, options.tests)
    source = f"git+{CHECKOUT.as_uri()}" if name == "git" else build(name, folder)
    return check_use(install(folder, source), folder, is_quick=options.checks == ["wheel"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=list(CHECKS), metavar="CHECK", help="default: all")
    parser.add_argument("--tests", type=shlex.split, default=[], help="pytest's arguments; default: every test")
    parser.add_argument("--without", action="append", default=[], metavar="PACKAGE", help="one with no wheel yet")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown check {min(unknown)!r}; choose from {', '.join(CHECKS)}")
    for name in options.checks:
        with tempfile.TemporaryDirectory(prefix="knnstore-packaging-") as folder:
            print(f"{name}: ok, {check(name, Path(folder), options)}", flush=True)


if __name__ == "__main__":
    main()
