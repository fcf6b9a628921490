"""How near a search comes to the processor's limits, on one core: python -m tools.bench.roofline FOLDER SET

The peak is the scan's own dot-product instruction on values held in registers, and the bandwidth is that of reading
1 GB in order. Against them stands a whole search at recall 0.99, counting only the sketches that it scans.
"""

import numpy as np

import knnstore
from knnstore.index.voronoi.tiles import entry_words
from knnstore.kernels.language.compiler import kernel
from knnstore.kernels.language.lanes import LANES, dot4, dot4_merge, int_lanes, load, repeat_word, total
from knnstore.kernels.language.memory import Ints
from tools.bench import datasets, measure
from tools.bench.peers.cache import add_store_arguments, default_store

ROUNDS = 20_000_000
PRODUCTS_PER_ROUND = 5 * 4 * LANES


@kernel
def multiply(words: Ints, rounds: int) -> int:
    """Five independent sums, as many as AVX2's registers hold beside the operands."""
    nibbles = load(words)
    first = second = third = fourth = fifth = int_lanes(0)
    while rounds:
        at = words + (rounds & 63)
        first, second = dot4(first, nibbles, repeat_word(at)), dot4(second, nibbles, repeat_word(at + 64))
        third, fourth = dot4(third, nibbles, repeat_word(at + 128)), dot4(fourth, nibbles, repeat_word(at + 192))
        fifth = dot4(fifth, nibbles, repeat_word(at + 256))
        rounds -= 1
    return total(dot4_merge(dot4_merge(dot4_merge(first, second), dot4_merge(third, fourth)), fifth))


def main() -> None:
    parser = measure.command_line(__doc__)
    add_store_arguments(parser)
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    words, memory = np.ones(320, np.int32), np.ones(1 << 28, np.int32)
    with knnstore.open(default_store(arguments.folder, data, arguments.reuse), threads=1) as store, measure.cores(1):
        store.search(data.queries)
        # No public call counts what a search scans.
        scanned = store._searcher._index[1].sketches._spare[-1][2].scan.current("scanned")
        rank = store.info()["index"]["sketch_dim"]
        works = {
            "peak": lambda: multiply(words, ROUNDS),
            "memory": memory.max,
            "batch": lambda: store.search(data.queries),
            "singly": lambda: [store.search(query) for query in data.queries],
        }
        seconds = measure.in_turns(works)
    peak, products = ROUNDS * PRODUCTS_PER_ROUND / seconds["peak"], scanned * rank / seconds["batch"]
    bandwidth, read = memory.nbytes / seconds["memory"], scanned * 4 * entry_words(rank) / seconds["singly"]
    rows = [
        ("One batch, billion products a second", products / 1e9, peak / 1e9, f"{products / peak:.0%}"),
        ("Singly, GB a second", read / 1e9, bandwidth / 1e9, f"{read / bandwidth:.0%}"),
    ]
    print(measure.markdown_table([data.name, "Search", "Limit", "Share"], rows))


if __name__ == "__main__":
    main()
