"""Single queries whose filter changes every time, beside zvec: python -m tools.bench.filters FOLDER minilm

Each point has one of 100 tenants and a price, both at random. A query asks for the ten nearest points of some tenants,
or within a range of prices, so that 1%, 10% or 50% of the points pass. Queries run on one core. zvec has an inverted
index on each field, and is given its quickest setting that reaches recall 0.99, the default target of knnstore.
Its collection and settings are kept for the next run.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zvec

import knnstore
from tools.bench import datasets, measure
from tools.bench.peers.cache import Entry, add_store_arguments
from tools.bench.peers.ours import Knnstore
from tools.bench.peers.persistent import Zvec
from tools.bench.peers.system import Calls, ladder
from tools.bench.peers.tuning import answer

TENANTS, HIGHEST_PRICE = 100, 1000
PERCENTS = (1, 10, 50)
K, RECALL = 10, 0.99
QUERY_COUNT, WRITE_COUNT = 300, 100
# zvec scans the points that pass if they are fewer than this share, and otherwise walks its graph. Its default is 0.1.
ZVEC_SCAN_SHARE = 0.05


def field_values(count: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.permutation(count) % TENANTS, random.uniform(0, HIGHEST_PRICE, count).round(2)


def metadata_of(count: int) -> list[dict]:
    tenants, prices = (values.tolist() for values in field_values(count))
    return [{"tenant": tenant, "price": price} for tenant, price in zip(tenants, prices, strict=True)]


class Filter(NamedTuple):
    """As knnstore spells it, as zvec does, and the points that pass."""

    where: dict
    text: str
    mask: np.ndarray


def tenant_filters(tenants: np.ndarray, percent: int) -> Iterator[Filter]:
    """Single tenants take turns, so that none comes again until all others have."""
    random = np.random.default_rng(percent)
    for turn in range(QUERY_COUNT):
        if percent == 1:
            tenant = turn % TENANTS
            yield Filter({"tenant": tenant}, f"tenant = {tenant}", tenants == tenant)
        else:
            some = random.choice(TENANTS, percent, replace=False).tolist()
            yield Filter({"tenant": {"$in": some}}, f"tenant in {tuple(some)}", np.isin(tenants, some))


def price_filters(prices: np.ndarray, percent: int) -> Iterator[Filter]:
    width = HIGHEST_PRICE * percent / 100
    for low in np.random.default_rng(percent).uniform(0, HIGHEST_PRICE - width, QUERY_COUNT).round(2).tolist():
        high = round(low + width, 2)
        where, text = {"price": {"$gte": low, "$lt": high}}, f"price >= {low} and price < {high}"
        yield Filter(where, text, (low <= prices) & (prices < high))


class FilteredZvec(Zvec):
    name, query_limit = "zvec-fields", None

    def fields(self):
        tenant = zvec.FieldSchema("tenant", zvec.DataType.INT32, index_param=zvec.InvertIndexParam())
        ranges = zvec.InvertIndexParam(enable_range_optimization=True)
        return [tenant, zvec.FieldSchema("price", zvec.DataType.DOUBLE, index_param=ranges)], metadata_of(self.count)

    def efforts(self, k):
        return ladder(k, 640)

    def calls(self, k, effort, variant):
        setting = zvec.HnswQueryParam(effort, is_using_refiner=variant > 0, scale_factor=variant)
        search, resolve = self.collection.query_internal_ids, self.collection.resolve_internal_ids
        return Calls.looping(
            lambda asked: search(zvec.Query("vector", vector=asked[0], param=setting), topk=k, filter=asked[1].text),
            lambda found: [int(name) for name in resolve(found) if name],
        )


class FilteredKnnstore(Knnstore):
    name = "knnstore-fields"

    def warm_up(self):
        """The build is not timed."""

    def build(self):
        with knnstore.open(self.file, "x", **self.settings) as store:
            store.add(self.base, metadata=metadata_of(self.count))

    def calls(self, k, effort, variant):
        search = self.store.search
        return Calls.looping(lambda asked: search(asked[0], k, where=asked[1].where), lambda found: found.ids)


def workloads(data: datasets.DataSet) -> Iterator[datasets.DataSet]:
    """Sets whose queries are pairs of a vector and a filter."""
    vectors, (tenants, prices) = data.queries[:QUERY_COUNT], field_values(len(data.base))
    base = data.base.astype(np.float64)
    scores = np.einsum("ij,ij->i", base, base) - 2 * vectors.astype(np.float64) @ base.T
    for name, filters in ("tenants", partial(tenant_filters, tenants)), ("prices", partial(price_filters, prices)):
        for percent in PERCENTS:
            asked = list(zip(vectors, filters(percent), strict=False))
            passing = (np.flatnonzero(each.mask) for _, each in asked)
            truth = [rows[score[rows].argpartition(K)[:K]] for rows, score in zip(passing, scores, strict=True)]
            yield datasets.DataSet(f"{name}, {percent}%", data.base, asked, np.array(truth))


def compare(workload: datasets.DataSet, ours: Entry, theirs: Entry, label: str) -> Sequence[object]:
    """zvec gets dashes where no setting reaches the recall."""
    calls = [ours.system.calls(K, RECALL, 0)]
    if setting := theirs.setting(workload, RECALL, label):
        calls.append(theirs.system.calls(K, setting.effort, setting.variant))
    recall = measure.recall(calls[0].rows(calls[0].many(workload.queries)), workload.truth)
    times = measure.in_turns({each: partial(answer, each, workload.queries, 1) for each in calls})
    rates = [len(workload.queries) / time for time in times.values()]
    peer = [rates[1], setting.recall, f"{rates[0] / rates[1]:.2f}x"] if setting else [None] * 3
    return [workload.name, rates[0], recall, *peer]


def rate_after_writes(path: Path, queries: np.ndarray) -> float:
    """Queries a second on a copy of the store, when each is the first after a one-row add. Adds are not timed."""
    total = 0.0
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
        knnstore.open(shutil.copytree(path, f"{scratch}/copy"), "a", threads=1) as store,
    ):
        store.search(queries[0], where={"tenant": 0})
        for query, new in zip(queries[:WRITE_COUNT], queries[::-1], strict=False):
            store.add(new[None], metadata=[{"tenant": 0, "price": 1.0}])
            total += measure.seconds(partial(store.search, query, where={"tenant": 0}))
    return min(WRITE_COUNT, len(queries)) / total


def main() -> None:
    parser = measure.command_line(__doc__)
    add_store_arguments(parser)
    parser.add_argument("--zvec-scan-share", type=float, default=ZVEC_SCAN_SHARE, help="its brute_force_by_keys_ratio")
    arguments = parser.parse_args()
    zvec.init(brute_force_by_keys_ratio=arguments.zvec_scan_share)
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    ours, theirs = (Entry(arguments.folder, data, system) for system in (FilteredKnnstore, FilteredZvec))
    if not theirs.is_built:
        theirs.build()
    if not (arguments.reuse and ours.is_built):
        ours.build()
    print(measure.machine(), end="\n\n")
    print(measure.markdown_table([data.name, "knnstore queries/s", "recall", "zvec queries/s", "recall", "ratio"], []))
    with measure.cores(1):
        for workload in workloads(data):
            label = f"{workload.name}, scan share {arguments.zvec_scan_share}: "
            print(measure.markdown_row(compare(workload, ours, theirs, label)), flush=True)
        rate = rate_after_writes(Path(ours.system.file), data.queries)
        print(measure.markdown_row(["one tenant, right after a write", rate, *[None] * 4]))


if __name__ == "__main__":
    main()
