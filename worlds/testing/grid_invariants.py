"""Invariants of the grid world, checked on random floor plans."""

from typing import NamedTuple

from hypothesis import strategies

from jostle.worlds.protocol import WorldSetup
from jostle.worlds.testing.random_rollout import RecordedRollout, assert_invariant
from jostle.worlds.testing.strategies import Trials, record_checked_rollout, run_property_test

PLANS_PER_EXAMPLE = 5

Cell = tuple[int, int]


class FloorPlan(NamedTuple):
    """A generated plan in the text format."""

    text: str
    capacity: int  # a lower bound on the number of walkers that fit

    @property
    def walkable(self) -> set[Cell]:
        """The (x, y) cells that are not walls."""
        lines = enumerate(self.text.splitlines())
        return {(x, y) for y, line in lines for x, symbol in enumerate(line) if symbol != "#"}


@strategies.composite
def generate_floor_plans(draw: strategies.DrawFn) -> FloorPlan:
    """Generate a plan with random walls and exits, and one clear row that leads to an exit."""
    width = draw(strategies.integers(4, 12))
    depth = draw(strategies.integers(3, 10))
    rng = draw(strategies.randoms(use_true_random=True))
    rows = ["".join(rng.choices(".#E", (30, 10, 1), k=width)) for _ in range(depth)]
    rows[rng.randrange(depth)] = "E".ljust(width, ".")
    return FloorPlan("\n".join(rows), capacity=width - 1)


def check_invariants(trials: Trials) -> None:
    """Run `check_walking` on random floor plans, with the other options of `trials`."""
    layout_keys = ("size", "door", "exits")
    options = {
        key: value for key, value in trials.base_setup.options.items() if key not in layout_keys
    }

    def check_trial(plan: FloorPlan, seed: int) -> None:
        setup = WorldSetup(
            "grid:random", plan.capacity, seed, options=options | {"plan": plan.text}
        )
        with trials.open_world(setup) as world:
            check_walking(record_checked_rollout(world, trials.step_count, action_noise=0.6), plan)

    cases = strategies.tuples(generate_floor_plans(), strategies.integers(0, 2**40))
    run_property_test(cases, trials.example_count * PLANS_PER_EXAMPLE, check_trial)


def check_walking(rollout: RecordedRollout, plan: FloorPlan) -> None:
    """Check that walkers move only to adjacent free cells, in one episode of one replica.

    Raises:
        BrokenInvariantError: An invariant is violated.
    """
    walkable = plan.walkable
    cells: dict[int, Cell] = {}
    # A deciding walker has not moved in this tick yet, so these positions are simultaneous.
    life_by_tick_and_cell: dict[tuple[int, Cell], int] = {}
    for step, rows in enumerate(rollout.rows):
        columns = rows.life.tolist(), rows.tick.tolist(), rows.position.tolist(), rows.deciding
        for life, tick, (x, y), deciding in zip(*columns, strict=True):
            cell = (round(x), round(y))
            context = f"step {step}: life {life}"
            previous_cell = cells.get(life, cell)
            cells[life] = cell
            assert_invariant(
                cell in walkable, "no wall crossing", f"{context} is inside the wall at {cell}"
            )
            is_adjacent = max(abs(cell[0] - previous_cell[0]), abs(cell[1] - previous_cell[1])) <= 1
            assert_invariant(
                is_adjacent, "no wall crossing", f"{context} jumped from {previous_cell} to {cell}"
            )
            corner_cells = {(cell[0], previous_cell[1]), (previous_cell[0], cell[1])} & walkable
            assert_invariant(
                corner_cells, "no wall crossing", f"{context} slipped between two walls to {cell}"
            )
            if deciding:
                occupant = life_by_tick_and_cell.setdefault((tick, cell), life)
                assert_invariant(
                    occupant == life,
                    "no shared cell",
                    f"{context} is with life {occupant} at {cell}",
                )
