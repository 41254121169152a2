"""A fixed set of workers, each with a shard, and the calls that go to them."""

import asyncio
import concurrent.futures
import time
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError, get_address_host

from kernmend.distributed.layout import share_threads, share_tiles
from kernmend.distributed.parcel import Parcel
from kernmend.distributed.shard import Host, Shard, ShardLost, run_on_shard

T = TypeVar("T")
Call = Callable[..., Any]

# Up to here, a ride inside the task is quicker than a delivery of its own.
_SMALL_PARCEL = 2**19
_WATCH_SECONDS = 0.5
_PAUSE_SECONDS = 10.0
_SIGNS_OF_LOSS = (
    ShardLost,
    KilledWorker,
    CommClosedError,
    ConnectionError,
    TimeoutError,
    concurrent.futures.CancelledError,
)


class WorkerLost(Exception):
    """The team cannot go on, and its tiles have to be built again."""


class WorkerFull(WorkerLost):
    """Dask has paused a worker for its memory, and cannot free the shard by itself."""


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    return dict(client.scheduler_info(n_workers=-1)["workers"])


class Team:
    """Each worker runs one call at a time, on all its threads, with BLAS at one."""

    def __init__(self, client: Client, workers: Mapping[str, dict[str, Any]]) -> None:
        self.client, self._workers = client, workers
        self.addresses = sorted(workers)
        self._names = [f"kernmend-shard-{uuid.uuid4().hex}" for _ in workers]
        self._version = 0
        self._paused_since: float | None = None
        self._direct = client.direct_to_workers
        if self._direct is None:  # workers elsewhere may be behind a gateway
            self._direct = all(get_address_host(a) in ("127.0.0.1", "::1") for a in workers)
        self._shards = [
            client.submit(Shard, name, key=f"{name}-actor", actor=True, workers=[address])
            for name, address in zip(self._names, self.addresses, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.addresses)

    def organise(self, n: int, tile_size: int, most_threads: int | None, fullness: float) -> None:
        """Share out cores, memory and tiles. Tiles may fill `fullness` of a worker's limit."""
        self._await(self._started())
        hosts: list[Host] = self.on_all(Shard.host)
        workers = [self._workers[address] for address in self.addresses]
        wanted = [min(w["nthreads"], most_threads or w["nthreads"]) for w in workers]
        self.threads = share_threads(wanted, [((h.name, h.cores), len(h.cores)) for h in hosts])
        self.places = share_tiles(n, tile_size, self.threads)
        neighbours, calls = Counter(host.name for host in hosts), []
        for worker, host, places, threads in zip(
            workers, hosts, self.places, self.threads, strict=True
        ):
            limit = worker["metrics"].get("memory", 0) + host.free_memory // neighbours[host.name]
            ceiling = int(fullness * min(worker["memory_limit"] or limit, limit))
            calls.append(partial(Shard.assign, places=places, n_threads=threads, ceiling=ceiling))
        self.on_each(calls, changes=True)

    def on_all(self, call: Call, *, changes: bool = False) -> list[Any]:
        """Return `call(shard)` of every worker."""
        return self.on_each([call] * len(self), changes=changes)

    def on_each(self, calls: Sequence[Call], *, changes: bool = False) -> list[Any]:
        return self.gather(self.start(calls, changes=changes))

    def start(
        self,
        calls: Sequence[Call],
        inputs: Sequence[Sequence[Future]] | None = None,
        *,
        changes: bool = False,
    ) -> list[Future]:
        """Start `call(shard, *inputs)` on each worker. Inputs go from worker to worker."""
        futures = self._await(self._start_all(calls, inputs or [()] * len(self), changes))
        self._version += changes
        return futures

    def start_on(self, k: int, call: Call, *inputs: Future) -> Future:
        """Start a small call on worker k, ahead of the tasks that make its inputs."""
        return self._submit(k, _label(call), Parcel(call), inputs, False)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        return self._await(self._gathered(futures))

    def release(self) -> None:
        for shard in self._shards:
            shard.release()

    async def _started(self) -> None:
        for shard in self._shards:
            while not shard.done():  # Dask's `wait` would look for a default client
                await asyncio.sleep(0.002)
            if shard.status == "error":
                raise await shard.exception()

    async def _gathered(self, futures: Sequence[Future]) -> list[Any]:
        return await self.client.gather(list(futures), direct=self._direct)

    async def _start_all(
        self, calls: Sequence[Call], inputs: Sequence[Sequence[Future]], changes: bool
    ) -> list[Future]:
        async def start(k: int) -> Future:
            parcel = Parcel(calls[k])
            if parcel.nbytes > _SMALL_PARCEL:
                (parcel,) = await self.client.scatter(
                    [parcel], workers=[self.addresses[k]], direct=self._direct, hash=False
                )
            return self._submit(k, _label(calls[k]), parcel, inputs[k], changes)

        return await asyncio.gather(*map(start, range(len(self))))

    def _submit(
        self, k: int, label: str, parcel: Any, inputs: Sequence[Future], changes: bool
    ) -> Future:
        return self.client.submit(
            run_on_shard,
            *(self._names[k], self._version, changes, parcel, *inputs),
            key=f"kernmend-{label}-{uuid.uuid4().hex}",
            workers=[self.addresses[k]],
            priority=1,
        )

    def _await(self, job: Coroutine[Any, Any, T]) -> T:
        """A task that is tied to a dead worker waits for ever, so keep an eye on the workers."""
        if self.client.status != "running":
            job.close()
            raise WorkerLost("the client has been closed")
        loop: Any = self.client.loop
        pending = asyncio.run_coroutine_threadsafe(job, loop.asyncio_loop)
        self._paused_since = None
        try:
            while not concurrent.futures.wait([pending], _WATCH_SECONDS).done:
                self._check_workers()
            with self._telling_loss_from_error():
                return pending.result()
        finally:
            pending.cancel()

    @contextmanager
    def _telling_loss_from_error(self) -> Iterator[None]:
        try:
            yield
        except _SIGNS_OF_LOSS as error:
            raise WorkerLost(repr(error)) from error
        except Exception:
            self._check_workers()
            raise

    def _check_workers(self) -> None:
        if self.client.status != "running":
            raise WorkerLost("the client has lost its scheduler")
        present = workers_of(self.client)
        if gone := [address for address in self.addresses if address not in present]:
            raise WorkerLost(f"the worker {gone[0]} is gone")
        if not (paused := [a for a in self.addresses if present[a]["status"] == "paused"]):
            self._paused_since = None
        elif self._paused_since is None:
            self._paused_since = time.monotonic()
        elif time.monotonic() > self._paused_since + _PAUSE_SECONDS:
            raise WorkerFull(f"the worker {paused[0]} is paused for lack of memory")


def _label(call: Call) -> str:
    """A task's name on the dashboard."""
    name = getattr(getattr(call, "func", call), "__name__", "call")
    return name.strip("_").replace("_", "-")
