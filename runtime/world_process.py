"""The main loop of a world process."""

import dataclasses
from typing import Any

import numpy as np

from jostle.runtime.grouping import sort_by_seat
from jostle.runtime.ipc.channel import Channel
from jostle.runtime.messages import (
    GetAnnotations,
    GetControllerRows,
    GetScenery,
    OpenWorld,
    Ready,
    RestoreWorld,
    SavedState,
    SaveState,
    StepResult,
    StepWorld,
    TakeRecords,
)
from jostle.runtime.validation import check_finite
from jostle.worlds.arrays import Array, Ints
from jostle.worlds.protocol import Annotations, Rows, Scenery, World
from jostle.worlds.registry import open_world


class SeatSortedWorld:
    """Wraps a world and sorts its rows by seat, so that each agent's rows are one slice."""

    def __init__(self, world: World) -> None:
        self.inner = world
        self._action_order: Ints = np.empty(0, np.int64)

    def reset(self) -> StepResult:
        """Reset the world, and return its first rows."""
        return self._sort_rows(self.inner.reset())

    def step(self, actions: Array) -> StepResult:
        """Step the world with one action for each deciding row of the last sorted result.

        Raises:
            ChildError: If the world returns a non-finite value.
        """
        return self._sort_rows(self.inner.step(actions.take(self._action_order, axis=0)))

    def get_scenery(self, replica: int) -> Scenery:
        """Return the geometry of `replica`. For any but the first, this builds a second world."""
        setup = self.inner.setup
        if replica == setup.first_replica:
            return self.inner.scenery()
        return open_world(dataclasses.replace(setup, first_replica=replica, replicas=1)).scenery()

    def get_annotations(self, replicas: list[int]) -> list[Annotations]:
        """Return the annotations of the latest rows of each of `replicas`."""
        rows = self._latest_rows
        return [self.inner.annotate(rows.select(rows.replica == replica)) for replica in replicas]

    def get_state(self) -> dict[str, Any] | None:
        """Return the checkpoint state, or None if the world cannot be saved."""
        state = self.inner.state()
        return None if state is None else {"world": state, "action_order": self._action_order}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`, instead of calling `reset`."""
        self.inner.restore({name: array.copy() for name, array in state["world"].items()})
        self._action_order = state["action_order"]

    def _sort_rows(self, rows: Rows) -> StepResult:
        check_finite(rows)
        order, self._action_order = sort_by_seat(rows.seat, rows.status)
        self._latest_rows: Rows = rows.select(order)
        return StepResult(self._latest_rows, self.inner.over)


async def serve_requests(shard: Channel) -> None:
    """Reply to the requests from `shard` until it exits."""
    while True:
        match await shard.receive():
            case OpenWorld(setup, has_exports):
                world = SeatSortedWorld(open_world(setup))
                world.inner.has_exports = has_exports
                await shard.send(world.reset())
            case RestoreWorld(setup, state):
                world = SeatSortedWorld(open_world(setup))
                world.set_state(state)
                await shard.send(Ready())
            case StepWorld(actions, commands):
                for command in commands:
                    world.inner.apply_command(command)
                await shard.send(world.step(actions))
            case GetScenery(replica):
                await shard.send(world.get_scenery(replica))
            case GetAnnotations(replicas):
                await shard.send(world.get_annotations(replicas))
            case GetControllerRows():
                await shard.send(world.inner.get_controller_rows())
            case TakeRecords():
                await shard.send(world.inner.take_records())
            case SaveState():
                await shard.send(SavedState(world.get_state()))
