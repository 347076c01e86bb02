"""The base class of worlds that modify another world."""

from collections.abc import Mapping
from typing import Any

from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.protocol import Annotations, Command, Rows, Scenery, World


class WorldWrapper(World):
    """A world that forwards to `world`. A subclass overrides the methods that it modifies."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.setup = world.setup
        self.spec = world.spec
        self.kind = world.kind
        self.revision = world.revision
        self.batched = world.batched
        self.repeatable = world.repeatable
        self.warnings = world.warnings
        self.repairs = world.repairs
        self.start_time_s = world.start_time_s
        self.controllers = world.controllers

    def reset(self) -> Rows:
        return self._world.reset()

    def step(self, actions: Array) -> Rows:
        return self._world.step(actions)

    @property
    def over(self) -> bool:
        return self._world.over

    def recipe(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        return self._world.recipe(overrides)

    def apply_command(self, command: Command) -> None:
        self._world.apply_command(command)

    def get_controller_rows(self) -> Rows | None:
        return self._world.get_controller_rows()

    def take_records(self) -> Arrays:
        return self._world.take_records()

    def scenery(self) -> Scenery:
        return self._world.scenery()

    def annotate(self, rows: Rows) -> Annotations:
        return self._world.annotate(rows)

    def describe_inputs(self) -> dict[str, str]:
        return self._world.describe_inputs()

    def state(self) -> Arrays | None:
        return self._world.state()

    def restore(self, state: Arrays) -> None:
        self._world.restore(state)

    def close(self) -> None:
        self._world.close()
