"""A calibration's hold on a cluster, which outlives the loss of workers."""

import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

from distributed import Client

from kernmend.distributed.layout import tile_size_for
from kernmend.distributed.team import Team, WorkerFull, WorkerLost, workers_of

T = TypeVar("T")
Job = Callable[[Team], T]

# Dask starts to spill at 70% of a worker's memory limit, and pauses the worker at 80%.
_FULLNESS = 0.66
_MOST_ATTEMPTS = 5
_FIRST_WORKER_SECONDS = 60.0
_RESTART_SECONDS = 5.0

_log = logging.getLogger("kernmend.distributed")


class ClusterError(OSError):
    """The cluster cannot do the job."""


def check_client(client: Any) -> None:
    if not isinstance(client, Client):
        raise TypeError(f"client must be a dask.distributed.Client; got {client!r}")
    if client.status != "running":
        raise ValueError(f"client must be running, but it is {client.status}")
    if client.asynchronous:
        raise ValueError("client must be a blocking one, not asynchronous=True")


class Session:
    """Keeps a journal of the jobs that made the tiles, and replays it on a new team after a loss.

    The jobs in `inputs` put data on the workers' disks; those in `journal` come after them.
    """

    def __init__(self, client: Client, n: int, most_threads: int | None) -> None:
        check_client(client)
        self.client, self.n, self.tile_size = client, n, tile_size_for(n)
        self.inputs: list[Job[Any]] = []
        self.journal: list[Job[Any]] = []
        self._most_threads, self._fullness = most_threads, _FULLNESS
        self._team: Team | None = None
        self._expected = 0

    @property
    def is_connected(self) -> bool:
        return self.client.status == "running" and bool(workers_of(self.client))

    def run(self, job: Job[T]) -> T:
        """Return the job's result. The caller notes in the journal what it has changed."""
        for _ in range(_MOST_ATTEMPTS):
            try:
                return job(self._team or self._rebuild())
            except WorkerLost as loss:
                reason = str(loss)
                _log.info("rebuilding the tiles: %s", reason)
                if isinstance(loss, WorkerFull):
                    self._fullness *= 0.7
                self._disband()
        raise ClusterError(
            f"one step failed {_MOST_ATTEMPTS} times, at last because {reason}. If the workers "
            "run out of memory, give them more, or use a larger n_blocks"
        )

    def on_all(self, call: Callable[..., T]) -> list[T]:
        """Return `call(shard)` of every worker. It must leave the tiles as they are."""
        return self.run(lambda team: team.on_all(call))

    def _rebuild(self) -> Team:
        team = Team(self.client, self._wait_for_workers())
        self._expected = len(team)
        try:
            team.organise(self.n, self.tile_size, self._most_threads, self._fullness)
            for job in (*self.inputs, *self.journal):
                job(team)
        except BaseException:
            team.release()
            raise
        self._team = team
        return team

    def _disband(self) -> None:
        if self._team is not None:
            self._team.release()
        self._team = None

    def _wait_for_workers(self) -> dict[str, dict[str, Any]]:
        """A nanny soon replaces a worker that died, and that is worth a short wait."""
        start = time.monotonic()
        while self.client.status == "running":
            workers = {a: w for a, w in workers_of(self.client).items() if w["status"] == "running"}
            waited = time.monotonic() - start
            if workers and (len(workers) >= self._expected or waited > _RESTART_SECONDS):
                return workers
            if waited > _FIRST_WORKER_SECONDS:
                raise ClusterError(
                    f"the cluster has had no running worker for {waited:.0f} s; start some, or "
                    "give paused ones more memory"
                )
            time.sleep(0.1)
        raise ClusterError("the Dask client has been closed, or has lost its scheduler")
