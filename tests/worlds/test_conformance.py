"""The built-in worlds pass `check_world`, and each invariant catches a world that violates it."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from jostle.worlds.common.optional_dependencies import METADRIVE_INSTALL_COMMAND, has_metadrive
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.grid.world import GridWorld
from jostle.worlds.protocol import Outcome, Rows
from jostle.worlds.testing import check_world
from jostle.worlds.traffic.library import SHIPPED_EVALUATION_MAPS
from jostle.worlds.traffic.world import TrafficWorld

needs_metadrive = pytest.mark.skipif(
    not has_metadrive(),
    reason=f"MetaDrive is not installed: {METADRIVE_INSTALL_COMMAND}",
)


@pytest.mark.parametrize("options", [{}, {"simultaneous": True}])
def test_the_grid_conforms(options):
    check_world("grid:room", agents=30, options=options, examples=3)


@pytest.mark.slow
def test_a_building_conforms():
    check_world("building:rimea-13", agents=30, examples=3)


@pytest.mark.parametrize("scene", SCENES)
def test_traffic_conforms(scene):
    options = {"map_seeds": list(SHIPPED_EVALUATION_MAPS[:2])} if scene == "pgmap" else {}
    check_world(f"traffic:{scene}", options=options, examples=2, steps=60)


@needs_metadrive
@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.slow
@pytest.mark.long
def test_metadrive_conforms(scene):
    check_world(f"metadrive:{scene}", agents=4, steps=40, whole_episodes=scene == "parking")


def wrap_world(world_class, alter):
    """Subclass `world_class` so that `alter(world, rows)` modifies or replaces each step's rows."""

    class Altered(world_class):
        def reset(self):
            self.steps = 0
            return super().reset()

        def restore(self, state):
            self.steps = 0
            super().restore(state)

        def step(self, actions):
            self.steps += 1
            rows = super().step(actions)
            return alter(self, rows) or rows

    return Altered


def drop_terminal_rows(world, rows):
    return rows.select(rows.deciding)


def shift_seats(world, rows):
    rows.seat[:] = (rows.seat + 1) % world.spec.seats


def repeat_terminal_rows(world, rows):
    ended = rows.select(~rows.deciding)
    return Rows.joined([rows, ended])


def insert_nan(world, rows):
    rows.observation[:, 0] = np.nan


def scale_past_bounds(world, rows):
    rows.observation[:, 1] *= 2


def cast_reward_to_float64(world, rows):
    return rows._replace(reward=rows.reward.astype(np.float64))


def write_to_previous_rows(world, rows):
    if world.steps > 1:
        world.last_rows.reward[:] += 1
    world.last_rows = rows


def add_global_counter(world, rows, stream=itertools.count()):  # noqa: B008
    rows.heading[:] += next(stream)


def add_replica_count(world, rows):
    rows.heading[:] += world.setup.replicas


def add_unsaved_state(world, rows):
    rows.heading[:] += world.steps


class NoOccupancyWorld(GridWorld):
    def step(self, actions):
        self._state.occupied[:] = 0
        return super().step(actions)


class NoWallsWorld(GridWorld):
    def __init__(self, setup):
        super().__init__(setup)
        if setup.name == "grid:random":
            setup.options["plan"] = setup.options["plan"].replace("#", ".")
            super().__init__(setup)


def shift_positions(world, rows):
    rows.position[rows.tick == 20] += 5


class AsymmetricCrashWorld(TrafficWorld):
    """Of a replica's cars that crash in one step, only the first is ended."""

    def _finish_step(self):
        outcome = self._state.cars["outcome"]
        crashed = self._driving_indices[outcome[self._driving_indices] == Outcome.CRASHED]
        outcome[crashed[1:][np.diff(crashed // self.spec.seats) == 0]] = Outcome.NONE
        return super()._finish_step()


def report_off_road_as_crash(world, rows):
    rows.outcome[rows.outcome == Outcome.OUT_OF_ROAD] = Outcome.CRASHED


class NoCollisionWorld(TrafficWorld):
    def __init__(self, setup):
        super().__init__(setup)
        self._margin_m = np.float32(-0.9)


def reverse_lidar(world, rows):
    rows.observation[:, 20:91] = rows.observation[:, 90:19:-1]


def scale_lidar(world, rows):
    rows.observation[:, 19:91] = np.minimum(rows.observation[:, 19:91] * 1.1, 1)


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (wrap_world(GridWorld, drop_terminal_rows), "agents are conserved"),
        (wrap_world(GridWorld, shift_seats), "agents are conserved"),
        (wrap_world(GridWorld, repeat_terminal_rows), "no acting after the end"),
        (wrap_world(GridWorld, insert_nan), "observations are finite and in bounds: .*NaN"),
        (wrap_world(GridWorld, scale_past_bounds), "observations are finite and in bounds: values"),
        (wrap_world(GridWorld, cast_reward_to_float64), "rows are well formed: reward"),
        (wrap_world(GridWorld, write_to_previous_rows), "rows are well formed: a step overwrote"),
        (wrap_world(GridWorld, add_global_counter), "same seed, same run"),
        (wrap_world(GridWorld, add_replica_count), "replicas are independent"),
        (wrap_world(GridWorld, add_unsaved_state), "save and restore"),
        (NoWallsWorld, "no wall crossing"),
        (NoOccupancyWorld, "no shared cell"),
        (wrap_world(TrafficWorld, shift_positions), "motion is bounded"),
        (AsymmetricCrashWorld, "collisions are symmetric: .* on their own"),
        (wrap_world(TrafficWorld, report_off_road_as_crash), "collisions are symmetric"),
        (NoCollisionWorld, "collisions are symmetric: .* drive on"),
        (wrap_world(TrafficWorld, reverse_lidar), "lidar agrees with geometry"),
        (wrap_world(TrafficWorld, scale_lidar), "lidar agrees with geometry"),
    ],
)
def test_a_broken_world_is_caught_by_the_invariant_that_it_breaks(world, message):
    with pytest.raises(AssertionError, match=f"^{message}"):
        check_world(world, agents=20, examples=5, whole_episodes=False)


def test_the_world_in_the_manual_conforms():
    manual = Path(__file__).parents[2] / "docs" / "testing-worlds.md"
    example = manual.read_text(encoding="utf-8").split("```python")[-1].split("```")[0]
    names = {"__name__": "track"}
    exec(example, names)
    check_world(names["Track"])
