"""Supervises shards: replaces one that dies or hangs, and reports the fault."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import trio

from jostle.runtime.errors import ChildError, RunFailedError, unwrap_exception_group
from jostle.runtime.messages import CollectFragment, Fault, Fragment, OpenShard, SaveState
from jostle.runtime.processes.child import Child

MAX_CONSECUTIVE_FAULTS = 5
START_TIMEOUT_S = 120.0  # a shard sends no heartbeat while it imports its libraries


def run_async[Result](main: Callable[[], Awaitable[Result]]) -> Result:
    """Run `main` with `trio.run`, and raise the first leaf of any exception group.

    This also works inside another trio run, such as in a `watch` callback.
    """
    if trio.lowlevel.in_trio_run():  # a thread can hold only one trio run
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: run_async(main)).result()
    try:
        return trio.run(main)
    except BaseExceptionGroup as group:
        raise unwrap_exception_group(group) from None


async def map_concurrently[Item, Result](
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
) -> list[Result]:
    """Await `function` for all `items` concurrently, and return the results in order."""
    results: dict[int, Result] = {}

    async def store_result(index: int, item: Item) -> None:
        results[index] = await function(item)

    async with trio.open_nursery() as nursery:
        for index, item in enumerate(items):
            nursery.start_soon(store_result, index, item)
    return [results[index] for index in range(len(results))]


def split_into_shards(config: OpenShard, shard_count: int) -> list[OpenShard]:
    """Split the replicas of `config` into at most `shard_count` nearly equal, contiguous ranges."""
    configs = []
    for replica_ids in np.array_split(
        config.setup.replica_ids, min(shard_count, config.setup.replicas)
    ):
        setup = dataclasses.replace(
            config.setup, first_replica=int(replica_ids[0]), replicas=len(replica_ids)
        )
        traced = tuple(
            replica for replica in config.traced_replicas if replica in setup.replica_ids
        )
        configs.append(dataclasses.replace(config, setup=setup, traced_replicas=traced))
    return configs


class ShardConnection(Protocol):
    """A connection to a local or remote shard process, with the semantics of `Child`."""

    async def send_request(self, request: object, timeout_s: float) -> Any:
        """Send `request` and return the reply. See `Child.send_request`."""

    def close(self) -> None:
        """Kill the shard process."""


def spawn_local_shard() -> Child:
    """Start a shard process on this machine."""
    return Child("jostle.runtime.shard", "shard", new_process_group=True)


class Supervisor:
    """Owns one shard process, and restarts it after a fault.

    In training, the replacement starts new episodes with the latest population. In evaluation, it
    replays the same episodes up to the fault, so the fault does not change the result.
    """

    def __init__(
        self, config: OpenShard, spawn: Callable[[], ShardConnection] = spawn_local_shard
    ) -> None:
        self._config = config
        self._spawn = spawn
        self._generation = 0  # the number of restarts, which seeds each one's episodes
        self._state: dict[str, Any] | None = None
        self._child = self._spawn()
        self._is_open = False
        self._completed_requests: list[CollectFragment] = []
        self._faults: list[Fault] = []

    async def start(self) -> None:
        """Wait until the shard has created its world and its agents.

        Raises:
            RunFailedError: After `MAX_CONSECUTIVE_FAULTS` failed attempts.
        """
        await self._request_with_retries(None)

    async def collect_fragment(self, request: CollectFragment) -> Fragment:
        """Have the shard collect a fragment, and return it with any faults since the last one.

        Raises:
            RunFailedError: After `MAX_CONSECUTIVE_FAULTS` failed attempts.
        """
        if request.population is not None:
            assignments = [
                assignment
                if assignment.frozen
                else assignment._replace(population=request.population)
                for assignment in self._config.assignments
            ]
            self._config = dataclasses.replace(self._config, assignments=assignments)
        fragment: Fragment = await self._request_with_retries(request)
        if not self._config.setup.training:
            self._completed_requests.append(request)
        faults = self._faults
        self._faults = []
        return fragment._replace(faults=faults + fragment.faults)

    async def get_state(self) -> dict[str, Any]:
        """Return the shard's checkpoint state. Its "shard" is None if it could not be saved."""
        state = self._state
        if self._is_open:
            try:
                state = (await self._child.send_request(SaveState(), self._config.timeout_s)).state
            except ChildError as error:
                self._handle_fault(error)
        return {"generation": self._generation, "agents": self._config.spec.seats, "shard": state}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`. Call before `start`.

        If the world's state was not saved, the shard starts new episodes.
        """
        self.set_agent_count(state["agents"])
        self._state = state["shard"]
        self._generation = state["generation"] + (self._state is None)

    def set_agent_count(self, agent_count: int) -> None:
        """Set the number of agents in each replica. A change restarts the episodes."""
        config = self._config
        if agent_count != config.spec.seats:
            setup = dataclasses.replace(config.setup, agents=agent_count)
            spec = dataclasses.replace(config.spec, seats=agent_count)
            self._config = dataclasses.replace(config, setup=setup, spec=spec)
            if self._is_open or self._state is not None:
                self._restart_shard()

    def close(self) -> None:
        """Kill the shard and its world process."""
        self._child.close()

    async def _request_with_retries(self, request: CollectFragment | None) -> Any:
        """Open the shard if needed and send `request`, if any, restarting after each fault."""
        for _ in range(MAX_CONSECUTIVE_FAULTS):
            try:
                if not self._is_open:
                    await self._open_shard()
                return request and await self._child.send_request(request, self._config.timeout_s)
            except ChildError as error:
                self._handle_fault(error)
        component, reason = self._faults[-1]
        raise RunFailedError(
            f"the {component} failed {MAX_CONSECUTIVE_FAULTS} times in a row; last error: {reason}"
        )

    async def _open_shard(self) -> None:
        """Configure a new shard process, and replay the evaluation requests completed so far."""
        config = self._config
        if config.setup.training:
            # Hash the seed, so that training never repeats an evaluation's episodes.
            entropy = np.random.SeedSequence([config.setup.seed, self._generation])
            setup = dataclasses.replace(config.setup, seed=int(entropy.generate_state(1)[0]))
            config = dataclasses.replace(config, setup=setup, state=self._state)
        await self._child.send_request(config, max(config.timeout_s, START_TIMEOUT_S))
        for request in self._completed_requests:
            await self._child.send_request(request, self._config.timeout_s)
        self._is_open = True
        self._state = None

    def _handle_fault(self, error: ChildError) -> None:
        self._faults.append(Fault(error.component, str(error)))
        self._restart_shard()

    def _restart_shard(self) -> None:
        self._child.close()
        self._child = self._spawn()
        self._is_open = False
        self._state = None
        self._generation += 1
