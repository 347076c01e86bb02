"""Property tests of the `building` world, on random plans with thin walls at any angle."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from hypothesis import strategies
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.constants import CELL_M
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.testing.random_rollout import RecordedRollout, assert_invariant
from jostle.worlds.testing.strategies import Trials, record_checked_rollout, run_property_test

_DEPTH_M = 4.0


class RoomLayout(NamedTuple):
    """A row of rooms connected by doors, with an exit from the last."""

    floor: BaseGeometry
    first_room: BaseGeometry
    exit: BaseGeometry

    def to_scenario(self, people: int) -> dict[str, Any]:
        """Return a scenario in which `people` occupants start in the first room."""
        group = {"people": people, "area": self.first_room.wkt}
        return {"plan": self.floor.wkt, "exits": [{"at": self.exit.wkt}], "groups": [group]}


@strategies.composite
def generate_room_layouts(draw: strategies.DrawFn) -> RoomLayout:
    """Generate two to four rooms with random sizes and doors, rotated and translated."""
    random = draw(strategies.randoms(use_true_random=True))
    rooms = []
    doors = []
    left = 0.0
    for _ in range(draw(strategies.integers(2, 4))):
        right = left + random.uniform(2, 4)
        wall = random.choice([0.01, 0.1, 0.3])
        width = random.uniform(0.45, 2)
        jamb = random.uniform(0, _DEPTH_M - width)
        rooms.append(shapely.box(left, 0, right, _DEPTH_M))
        doors.append(shapely.box(right, jamb, right + wall, jamb + width))
        left = right + wall
    angle = random.uniform(0, 360)
    shift = (random.uniform(-50, 50), random.uniform(-50, 50))
    shapes = shapely.union_all(rooms + doors[:-1]), rooms[0], doors[-1]
    return RoomLayout(
        *(affinity.translate(affinity.rotate(shape, angle, (0, 0)), *shift) for shape in shapes)
    )


def check_invariants(trials: Trials) -> None:
    """Run `check_steps` on random rollouts in random layouts."""

    def check_layout(layout: RoomLayout, seed: int) -> None:
        setup = WorldSetup(
            "building:random", seed=seed, options={"scenario": layout.to_scenario(20)}
        )
        with trials.open_world(setup) as world:
            check_steps(record_checked_rollout(world, trials.step_count, action_noise=0.3), layout)

    run_property_test(
        strategies.tuples(generate_room_layouts(), strategies.integers(0, 2**40)),
        trials.example_count * 2,
        check_layout,
    )


def check_steps(run: RecordedRollout, layout: RoomLayout) -> None:
    """Check that no step skips a cell or leaves the floor, and that no cell holds two occupants.

    `run` must cover one episode of one replica.
    """
    walkable = layout.floor.union(layout.exit).buffer(1e-3)
    positions: dict[int, tuple[float, float]] = {}
    for step, rows in enumerate(run.rows):
        for life, (x, y) in zip(rows.life.tolist(), rows.position.tolist(), strict=True):
            line = shapely.LineString([positions.get(life, (x, y)), (x, y)])
            label = f"life {life}"
            positions[life] = x, y
            assert_invariant(
                line.length < 1.42 * CELL_M, "no wall crossing", f"{label} jumped along {line}"
            )
            inside = walkable.covers(line if line.length else shapely.Point(x, y))
            assert_invariant(inside, "no wall crossing", f"step {step}: {label} went along {line}")
        deciding = rows.position[rows.deciding]
        is_unique = len(np.unique(deciding, axis=0)) == len(deciding)
        assert_invariant(is_unique, "no shared cell", f"step {step}: two occupants are in one cell")
