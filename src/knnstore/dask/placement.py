"""Which machine holds which shard, and running tasks there.

Tasks are restricted to a host, never to a worker. Dask turns a worker's name into its address on submission, and
a restarted worker has a new address, so such a task would wait for ever. Restricted to the host, it is simply rerun.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures as threads
from typing import Any

import dask
from distributed import Client, Future, KilledWorker
from distributed.comm import get_address_host

from knnstore.dask import worker
from knnstore.dask.manifest import Shard, ShardError

_POLL_SECONDS = 0.25


class Placement:
    """Finds shards on a cluster. `timeout` is how long a host may be without a worker."""

    def __init__(self, client: Client, timeout: float | None) -> None:
        self._client = client
        self._timeout = math.inf if timeout is None else timeout
        self._found: dict[str | None, str] = {}

    def workers_per_host(self) -> Counter[str]:
        """The number of workers on each host, once there is at least one."""
        for _ in self._polls():
            if hosts := Counter(host for host, _ in self._survey([])):
                return hosts
        raise ShardError(f"the cluster has had no workers for {self._timeout} s")

    def locate(self, shards: Sequence[Shard]) -> None:
        """Set each shard's host to one that has its folder. Addresses change when a cluster is started again."""
        for _ in self._polls():
            if not (lost := self._look_for([shard for shard in shards if shard.folder not in self._found])):
                break
        else:
            raise _out_of_reach(lost[0], self._timeout)
        for shard in shards:
            shard.host = self._found[shard.folder]

    def compute(self, delayed: list[Any]) -> list[Future]:
        """Start computing inputs for `run`, wherever Dask sees fit."""
        # Optimising drops the rest of the input's graph, which the client would otherwise send with every round.
        return self._client.compute(list(dask.optimize(*delayed)))

    def run(self, calls: Sequence[tuple[Shard, Callable[..., Any], *tuple[Any, ...]]]) -> list[Any]:
        """For each (shard, function, *inputs), the result of function(shard, *inputs) on the shard's host."""
        futures = [
            self._client.submit(function, shard, *inputs, workers=[shard.host], pure=False)
            for shard, function, *inputs in calls
        ]
        with threads.ThreadPoolExecutor(1) as pool:
            gathering = pool.submit(self._client.gather, futures)
            try:
                self._watch(gathering, futures, [call[0] for call in calls])
                return gathering.result()
            except BaseException as error:
                self._client.cancel(futures)
                self._found = {}
                if isinstance(error, KilledWorker):
                    raise ShardError(f"Dask gave up on a shard whose workers kept dying: {error}") from error
                raise

    def _watch(self, gathering: threads.Future[Any], futures: list[Future], shards: list[Shard]) -> None:
        """Wait for the results. Dask alone would wait without limit for a host that has left."""
        started = time.monotonic()
        last_seen: dict[str | None, float] = {}
        while not threads.wait([gathering], _POLL_SECONDS).done:
            now = time.monotonic()
            last_seen.update(dict.fromkeys(map(get_address_host, self._client.nthreads()), now))
            for shard, future in zip(shards, futures, strict=True):
                if not future.done() and now - last_seen.get(shard.host, started) > self._timeout:
                    raise _out_of_reach(shard, self._timeout)

    def _look_for(self, shards: list[Shard]) -> list[Shard]:
        """Ask every worker for these shards, and return those whose host may yet come back."""
        if not shards:
            return []
        present = dict(self._survey([str(shard.folder) for shard in shards]))
        lost = []
        for shard in shards:
            holders = [host for host, folders in present.items() if shard.folder in folders]
            if shard.host in holders:
                self._found[shard.folder] = shard.host
            elif holders:
                self._found[shard.folder] = min(holders, key=list(self._found.values()).count)
            elif shard.host in present:
                raise ShardError(f"the shard {shard.folder} is missing: it is no longer on {shard.host} or elsewhere")
            else:
                lost.append(shard)
        return lost

    def _survey(self, folders: list[str]) -> list[tuple[str, list[str]]]:
        """Each worker's host, and which of the folders it sees."""
        workers = []
        for address, (name, present) in self._answers(worker.survey, folders).items():
            host = get_address_host(address)
            # Dask would read either kind of host as the address of one worker.
            if ":" in host:
                raise ShardError(f"Dask cannot tie a task to the IPv6 host {host}; give the workers IPv4 addresses")
            if name == host:
                raise ShardError(f"Dask cannot tie a task to {host} while a worker has that name; rename the worker")
            workers.append((host, present))
        return workers

    def _answers(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """What the function returns on each worker, leaving out those that have just died."""
        answers = self._client.run(function, *arguments, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise ShardError(f"the worker at {address} cannot run knnstore: {answer!r}") from answer
        return {address: answer for address, answer in answers.items() if not isinstance(answer, Exception)}

    def _polls(self) -> Iterator[None]:
        deadline = time.monotonic() + self._timeout
        yield
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            yield


def _out_of_reach(shard: Shard, timeout: float) -> ShardError:
    return ShardError(f"the shard {shard.folder} is out of reach: {shard.host} has had no worker for {timeout} s")
