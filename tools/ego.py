"""A Gymnasium environment that controls one agent, the ego, among a jostle population."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike

from jostle.runtime.messages import AgentAssignment
from jostle.tools.config.settings import GroupSettings, PathLike
from jostle.tools.evaluation.groups import (
    assign_groups,
    build_assignment,
    build_controller_assignment,
)
from jostle.tools.local_runner import LocalRunner
from jostle.tools.progress import print_messages
from jostle.tools.simulation import list_route, open_with_all_seats
from jostle.worlds.arrays import Array, Floats
from jostle.worlds.common.validation import Options, validate_options
from jostle.worlds.envs.reset_options import reject_reset_options
from jostle.worlds.envs.spaces import (
    build_action_space,
    build_observation_space,
    stack_named_actions,
)
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Outcome, Rows, Status, World, WorldSetup
from jostle.worlds.registry import open_for_evaluation, open_world
from jostle.worlds.roads.options import TOWN
from jostle.worlds.roads.world import RoadsWorld

WARM_UP_FRACTION = 0.25  # warm-up ends when ended lives reach this fraction of the active ones
MAX_SKIPPED_LIVES = 4  # after warm-up, so that seeds select different trips of a fixed timetable
_ROAD_KEYS = ("id", "speed", "acceleration", "length", "width", "lane", "lane_position")


class _TrafficSettings(Options):
    """The validated `groups` argument of `ego_env`."""

    groups: dict[str, GroupSettings]
    """Further populations that drive a fraction of the seats, by group name."""


def ego_env(
    world: str,
    *,
    traffic: PathLike,
    agents: int | None = None,
    groups: Mapping[str, Mapping[str, Any]] | None = None,
    route: Sequence[str] | str | None = None,
    **options: Any,
) -> EgoEnv:
    """Create a Gymnasium environment for one car, under the rules of evaluation.

    Args:
        world: A world's name, such as `traffic:intersection`.
        traffic: The name or path of the population that drives all other cars.
        agents: The number of seats, including the ego's. None takes the world's default.
        groups: The `[groups]` table, which mixes in further populations.
        route: On a `roads` network, the edge ids of the ego's route, as for
            `Simulation.add_vehicle`. By default the ego takes over one of the scenario's trips.
        **options: The keys of the `[world]` table.

    Raises:
        InputError: A name or option is invalid, or a population does not fit the world.
    """
    setup = WorldSetup(world, agents, options=options)
    if route is not None and world == f"roads:{TOWN}":
        raise InputError(f"route needs a network file, since {world} differs with each seed")
    evaluation_world = open_for_evaluation(setup) if route is None else open_with_all_seats(setup)
    source = os.fspath(traffic)
    group_settings = validate_options(_TrafficSettings, {"groups": groups or {}}).groups
    assignments = assign_groups(
        source, build_assignment(source, evaluation_world), group_settings, evaluation_world
    )
    print_messages(*evaluation_world.warnings)
    edge_ids = None if route is None else list_route(route)
    return EgoEnv(evaluation_world, list(assignments.values()), edge_ids)


class EgoEnv(gymnasium.Env):  # type: ignore[misc]
    """A Gymnasium environment whose episode is one agent's life. Create it with `ego_env`."""

    def __init__(
        self, world: World, assignments: list[AgentAssignment], route: list[str] | None = None
    ) -> None:
        self.observation_space = build_observation_space(world.spec)
        self.action_space = build_action_space(world.spec)
        self._world = world
        self._assignments = assignments
        self._controllers = build_controller_assignment(world)
        self._route = route
        self._runner: LocalRunner | None = None
        self._ego_life: int | None = None  # None between episodes

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Take control of a new life, and return its first observation and `info`.

        With a `seed`, the world restarts and warms up. Without one, the ego is the next life to
        appear in the running world, if there is any.

        Raises:
            InputError: `options` is not empty, or the ego cannot drive its `route`.
        """
        reject_reset_options(options)
        super().reset(seed=seed)
        self._ego_life = None  # so the population takes over a life that is left unfinished
        continues_episode = (
            seed is None and self._runner is not None and self._world.kind.max_respawn_count
        )
        row = self._await_new_life(0) if continues_episode else None
        if row is None:
            row = self._join_new_world()
        self._ego_life = int(self._current_rows.life[row])
        return self._get_observation_and_info(row)

    def step(self, action: ArrayLike) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        """Apply the ego's action, and advance the world to the ego's next observation.

        Raises:
            InputError: `action` is not in the action space. Continuous values are clipped instead.
            ResetNeeded: No episode is running.
        """
        if self._ego_life is None:
            raise ResetNeeded("no episode is running; call reset()")
        self._advance_world(stack_named_actions({"the ego": action}, self._world.spec)[0])
        while not len(ego_rows := np.flatnonzero(self._current_rows.life == self._ego_life)):
            self._advance_world()
        status = int(self._current_rows.status[ego_rows[0]])
        reward = float(self._current_rows.reward[ego_rows[0]])
        observation, info = self._get_observation_and_info(ego_rows[0])
        if status > Status.ACTING:
            self._ego_life = None
            info["is_success"] = info["outcome"] == "arrived"
        return observation, reward, status == Status.ENDED, status == Status.CUT_OFF, info

    def others(self) -> dict[str, Array]:
        """Return the `life`, `position` and `heading` of the other agents that act next.

        On roads, it also has their `id`, `speed`, `acceleration`, `length`, `width`, `lane` and
        `lane_position`, as in `Simulation.get_vehicles`.
        """
        rows = self._current_rows.select(
            self._current_rows.deciding & (self._current_rows.life != self._ego_life)
        )
        poses = {"life": rows.life, "position": rows.position, "heading": rows.heading}
        return poses | self._read_road_columns(rows.seat)

    def close(self) -> None:
        """Close the world."""
        self._runner = self._ego_life = None
        self._world.close()

    @property
    def _current_runner(self) -> LocalRunner:
        if self._runner is None:
            raise ResetNeeded("no world is running; call reset()")
        return self._runner

    @property
    def _current_rows(self) -> Rows:
        return self._current_runner.rows

    def _read_road_columns(self, seats: Array) -> dict[str, Array]:
        """Return the `_ROAD_KEYS` of the cars in `seats`, or nothing in another kind of world."""
        if not isinstance(self._world, RoadsWorld) or self._world.scenario.uses_patches:
            return {}
        columns = self._world.inspector.read_vehicles(seats)
        return {key: columns[key] for key in _ROAD_KEYS}

    def _get_observation_and_info(self, row: int) -> tuple[Floats, dict[str, Any]]:
        rows = self._current_rows
        road_columns = self._read_road_columns(rows.seat[row : row + 1])
        return rows.observation[row].astype(np.float32), {
            "outcome": Outcome(rows.outcome[row]).name.lower(),
            "position": rows.position[row].copy(),
            "heading": float(rows.heading[row]),
            **{key: column.item() for key, column in road_columns.items()},
        }

    def _join_new_world(self) -> int:
        """Restart the world, and return the row of a life that begins after the warm-up.

        If no such life appears, restart again and return the row of a random initial life.
        """
        setup = replace(self._world.setup, seed=int(self.np_random.integers(2**32)))
        if self._world.kind.max_respawn_count:
            self._restart_world(setup)
            ended_count = 0
            while not self._world.over and ended_count < max(
                WARM_UP_FRACTION * self._active_count, 1
            ):
                self._advance_world()
                ended_count += len(self._current_rows.life) - self._active_count
            row = self._await_new_life(int(self.np_random.integers(MAX_SKIPPED_LIVES + 1)))
            if row is not None:
                return row
        self._restart_world(setup)
        if self._route is not None:
            if (row := self._add_ego(self._route)) is None:
                raise InputError(f"the ego found no gap on edge {self._route[0]!r} before the end")
            return row
        while not len(self._current_rows.life):
            if self._world.over:
                raise InputError(f"no agent appears in this episode of {setup.name}")
            self._advance_world()
        return int(self.np_random.integers(len(self._current_rows.life)))

    @property
    def _active_count(self) -> int:
        return int(self._current_rows.deciding.sum())

    def _await_new_life(self, skip_count: int) -> int | None:
        """Step past `skip_count` new lives; return the next one's row, or None at the end.

        With a route, the ego is added instead, unless the scenario's traffic has ended.
        """
        if self._route is not None:
            assert isinstance(self._world, RoadsWorld)
            has_ended = self._world.over or self._world.is_drained
            return None if has_ended else self._add_ego(self._route)
        while not self._world.over:
            self._advance_world()
            new_rows = np.flatnonzero(self._current_rows.status == Status.NEW.value)
            if len(new_rows) > skip_count:
                return int(new_rows[skip_count])
            skip_count -= len(new_rows)
        return None

    def _add_ego(self, route: list[str]) -> int | None:
        """Add a vehicle on `route`, and wait until it departs; return its row, or else None."""
        assert isinstance(self._world, RoadsWorld)
        vehicle_id = f"ego#{len(self._world.trips)}"
        self._current_runner.send_command("add_vehicle", vehicle_id=vehicle_id, route=route)
        self._current_runner.send_command("run_to_end")
        while not self._world.over:
            self._advance_world()
            if (seat := self._world.inspector.find_seat(vehicle_id)) is not None:
                return int(np.flatnonzero(self._current_rows.seat == seat)[0])
        return None

    def _restart_world(self, setup: WorldSetup) -> None:
        self.close()
        self._world = open_world(setup)
        self._runner = LocalRunner(self._world, self._assignments, self._controllers)

    def _advance_world(self, action: Array | None = None) -> None:
        """Step the world once, replacing the ego's action with `action` if that is given."""

        def set_ego_action(rows: Rows, actions: Array) -> None:
            actions[rows.life[rows.deciding] == self._ego_life] = action

        self._current_runner.step_world(None if action is None else set_ego_action)
