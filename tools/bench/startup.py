"""Time from starting Python to the first answer from a stored set: python -m tools.bench.startup FOLDER SET"""

import os
import subprocess
import sys
import tempfile
import time

from tools.bench import datasets, measure
from tools.bench.peers.cache import add_store_arguments, default_store

PROGRAM = """
import sys, numpy, knnstore
store = knnstore.open(sys.argv[1])
print({call}, flush=True)
"""
SEARCH = "store.search(numpy.array(sys.argv[2:], 'float32')).ids[0]"


def first_output(call: str, arguments: list[str], compiled_code: str) -> float:
    """Seconds until a new process prints the result of `call`, with its compiled code kept in the given folder."""
    command = [sys.executable, "-c", PROGRAM.format(call=call), *arguments]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"NUMBA_CACHE_DIR": compiled_code}
    ) as child:
        child.stdout.readline()
        elapsed = time.perf_counter() - start
    if child.returncode:
        raise SystemExit(f"the timed process failed with status {child.returncode}")
    return elapsed


def main() -> None:
    parser = measure.command_line(__doc__)
    add_store_arguments(parser)
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    inputs = [str(default_store(arguments.folder, data, arguments.reuse)), *map(str, data.queries[0])]
    with tempfile.TemporaryDirectory() as compiled_code:
        rows = [
            ("first search ever, compiling", first_output(SEARCH, inputs, compiled_code)),
            ("first search, compiled code cached", min(first_output(SEARCH, inputs, compiled_code) for _ in range(3))),
            ("`len(store)`", min(first_output("len(store)", inputs, compiled_code) for _ in range(3))),
        ]
    print(measure.markdown_table([f"From a fresh process, {data.name}", "Seconds"], rows))


if __name__ == "__main__":
    main()
