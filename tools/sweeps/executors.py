"""Start a sweep's worker processes, on the local machine or on a Ray cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import trio

from jostle.runtime.processes.child import Child
from jostle.runtime.processes.cluster import Cluster, RemoteChild
from jostle.runtime.processes.supervisor import ShardConnection

_WORKER = ("jostle.tools.sweeps.worker", "job")


class LocalExecutor:
    """Runs jobs as local processes, in FIFO order, within `core_count` cores."""

    def __init__(self, core_count: int) -> None:
        self._core_count = core_count
        self._free_cores = trio.Semaphore(core_count)
        self._queue_lock = trio.StrictFIFOLock()

    @asynccontextmanager
    async def start_worker(self, core_count: int) -> AsyncIterator[ShardConnection]:
        """Wait for `core_count` free cores, and yield a connection to a new worker process.

        A job that needs more cores than the machine has reserves all of them.
        """
        reserved = range(min(core_count, self._core_count))
        async with self._queue_lock:
            for _ in reserved:
                await self._free_cores.acquire()
        try:
            with Child(*_WORKER, new_process_group=True) as child:
                yield child
        finally:
            for _ in reserved:
                self._free_cores.release()


class RayExecutor:
    """Submits jobs to a Ray cluster, which decides when and where they run."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @asynccontextmanager
    async def start_worker(self, core_count: int) -> AsyncIterator[ShardConnection]:
        """Yield a connection to a new remote worker, which starts once Ray has CPUs for it."""
        cpus = max(min(core_count, self._cluster.get_max_cpu_count()), 1)
        with closing(RemoteChild(self._cluster, *_WORKER, cpus=cpus, waits_for_cpus=True)) as child:
            yield child
