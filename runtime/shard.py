"""The main loop of a shard process, which runs one world process and its actors."""

from functools import partial
from typing import Any

import numpy as np
import trio

from jostle.runtime import world_process
from jostle.runtime.actors.group import ActorGroup
from jostle.runtime.actors.pooled_group import PooledActorGroup
from jostle.runtime.actors.watchdog import Watchdog
from jostle.runtime.buffers import BufferPool
from jostle.runtime.control_commands import build_control_commands
from jostle.runtime.ipc.channel import Channel
from jostle.runtime.messages import (
    CollectFragment,
    Fragment,
    GetAnnotations,
    GetControllerRows,
    GetScenery,
    OpenShard,
    OpenWorld,
    Ready,
    RestoreWorld,
    SavedState,
    SaveState,
    StepResult,
    StepWorld,
    TakeRecords,
    TracedStep,
    TraceStart,
)
from jostle.runtime.processes.child import Child, serve_parent
from jostle.runtime.training.reward_sharing import RewardSharing
from jostle.runtime.training.rollouts import merge_reports
from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Command, Ledger, Rows, Status
from jostle.worlds.streams import substream

WARM_UP_TIMEOUT_S = 600.0  # a world's first steps may compile kernels or convert files
WATCHDOG = Watchdog()


class Shard:
    """Steps a world process with the actions of a group of actors.

    Between fragments, it holds the agents' latest actions, which the world has not yet received.
    """

    def __init__(self, nursery: trio.Nursery, world: Child, config: OpenShard) -> None:
        self._world = world
        self._config = config
        group_class = ActorGroup if config.spec.seats_per_actor == 1 else PooledActorGroup
        self._actors = group_class(nursery, config.assignments, config.setup, config.spec, WATCHDOG)
        self._controllers = None
        if config.controllers:
            spec, assignment = config.controllers
            self._controllers = ActorGroup(nursery, [assignment], config.setup, spec, WATCHDOG)
        self._commands: list[Command] = []
        self._step_count = 0
        WATCHDOG.timeout_s = config.timeout_s
        self._reward_sharing = config.reward_sharing and RewardSharing(
            config.setup, config.spec, *config.reward_sharing
        )
        self._reset_result: StepResult | None = None
        self._actions: Array | None = None
        self._timeout_s = WARM_UP_TIMEOUT_S
        self._pool = BufferPool()

    async def open_world(self) -> None:
        """Reset the world, or restore it and the agents if the configuration has a state."""
        setup = self._config.setup
        state = self._config.state
        if state is None:
            request = OpenWorld(setup, self._config.has_exports)
            self._reset_result = await self._world.send_request(request, self._timeout_s)
            return
        await self._world.send_request(RestoreWorld(setup, state["world"]), self._timeout_s)
        await self._actors.set_state(state["agents"])
        self._actions = state["actions"]
        if self._reward_sharing:
            self._reward_sharing.set_state(
                {name: array.copy() for name, array in state["sharing"].items()}
            )

    async def collect_fragment(self, request: CollectFragment) -> Fragment:
        """Publish any new weights, run up to `request.steps` steps, and return the experience."""
        if request.population is not None:
            await self._actors.update_weights(request.population, request.progress)
        step_columns = []
        traced_steps = []
        for _ in range(request.steps):
            reset_result = self._reset_result
            self._reset_result = None
            rows, over = reset_result or await self._step_world()
            agent_rows = (
                rows._replace(reward=self._reward_sharing.mix_rewards(rows))
                if self._reward_sharing
                else rows
            )
            self._actions = await self._actors.act(agent_rows)
            if self._controllers:
                self._commands = await self._collect_commands(self._controllers)
            step_columns.append([getattr(rows, column) for column in Ledger._fields[1:]])
            if self._config.traced_replicas:
                traced_steps.append(
                    await self._build_traced_step(rows, self._actions, reset_result is not None)
                )
            if over:
                break
        training = self._config.setup.training
        reports = await self._actors.collect_reports() if over or training else []
        records = {} if training else await self._world.send_request(TakeRecords(), self._timeout_s)
        faults = self._actors.pop_faults()
        for fault in self._controllers.pop_faults() if self._controllers else ():
            faults.append(fault._replace(component=f"controller {fault.component}"))
        ledger = _build_ledger(step_columns)
        fragment = Fragment(ledger, reports, traced_steps, faults, request.version, over, records)
        if request.merges_reports:
            return fragment._replace(reports=[], rollout=merge_reports(ledger, reports, self._pool))
        return fragment

    async def get_state(self) -> dict[str, Any] | None:
        """Return the state of the world and the agents, or None if it cannot be saved."""
        saved: SavedState = await self._world.send_request(SaveState(), self._timeout_s)
        if saved.state is None or self._actions is None:
            return None
        return {
            "world": saved.state,
            "agents": await self._actors.get_state(),
            "actions": self._actions,
            "sharing": self._reward_sharing.get_state() if self._reward_sharing else {},
        }

    async def _step_world(self) -> StepResult:
        assert self._actions is not None
        result: StepResult = await self._world.send_request(
            StepWorld(self._actions, self._commands), self._timeout_s
        )
        self._step_count += 1
        self._timeout_s = self._config.timeout_s
        return result

    async def _collect_commands(self, controllers: ActorGroup) -> list[Command]:
        """Return the actions of the world's controllers, if any must act, as commands."""
        rows = await self._world.send_request(GetControllerRows(), self._timeout_s)
        if rows is None:
            return []
        return build_control_commands(rows, await controllers.act(rows), self._step_count)

    async def _build_traced_step(
        self, rows: Rows, actions: Array, is_first_step: bool
    ) -> TracedStep:
        """Select the traced replicas' rows and actions, and fetch their metadata."""
        config = self._config
        trace_start = None
        if len(config.traced_replicas) < config.setup.replicas:
            is_traced = np.isin(rows.replica, config.traced_replicas)
            actions = actions[is_traced[rows.deciding]]
            rows = rows.select(is_traced)
        is_new = rows.status == Status.NEW.value
        new_lives = zip(rows.seat[is_new].tolist(), rows.replica[is_new].tolist(), strict=True)
        agent_infos = [
            await self._actors.get_agent_info(seat, replica) for seat, replica in new_lives
        ]
        if is_first_step:
            scenery = await self._world.send_request(
                GetScenery(config.traced_replicas[0]), WARM_UP_TIMEOUT_S
            )
            trace_start = TraceStart(config.setup, scenery)
        request = GetAnnotations(np.unique(rows.replica).tolist())
        annotations = await self._world.send_request(request, WARM_UP_TIMEOUT_S)
        commands = [item for item in self._commands if item.replica in config.traced_replicas]
        return TracedStep(rows, actions, agent_infos, trace_start, annotations, commands)


def _build_ledger(step_columns: list[list[Array]]) -> Ledger:
    """Concatenate the columns of consecutive steps, and add the step index."""
    step = np.repeat(
        np.arange(len(step_columns), dtype=np.int32), [len(columns[0]) for columns in step_columns]
    )
    return Ledger(step, *map(np.concatenate, zip(*step_columns, strict=True)))


async def serve_requests(world: Child, parent: Channel) -> None:
    """Reply to the requests from `parent` until it exits, and then close `world`."""
    with world:
        async with trio.open_nursery() as nursery:
            while True:
                match await parent.receive():
                    case OpenShard() as config:
                        shard = Shard(nursery, world, config)
                        await shard.open_world()
                        await parent.send(Ready())
                    case CollectFragment() as request:
                        await parent.send(await shard.collect_fragment(request))
                    case SaveState():
                        await parent.send(SavedState(await shard.get_state()))


if __name__ == "__main__":
    substream(0, 0)  # numba's first call takes 0.3 s, which the fork then need not repeat
    world_child = Child(world_process.serve_requests, "world")
    WATCHDOG.install_signal_handler()
    serve_parent(partial(serve_requests, world_child), WATCHDOG.check_progress)
