"""The `grid` world: evacuation of an empty room or of any floor plan."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from jostle.worlds.arrays import Array, Arrays, Bools, Ints
from jostle.worlds.common.validation import Options, validate_options
from jostle.worlds.grid import constants
from jostle.worlds.grid.floor_field import UNREACHABLE, compute_floor_field
from jostle.worlds.grid.plan import (
    MAX_SIDE,
    CellType,
    Plan,
    build_room_text,
    merge_into_rectangles,
    parse_plan,
    read_plan_text,
)
from jostle.worlds.grid.state import GridState, create_empty_state, restore_state, serialize_state
from jostle.worlds.grid.step import TimeLimits, step_phase
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import (
    Annotations,
    Incident,
    Outcome,
    Rows,
    Scenery,
    World,
    WorldSetup,
    WorldSpec,
)

MAX_AGENTS = 100_000
MAX_TOTAL_CELLS = 1 << 30  # summed over replicas; each cell takes one byte
MAX_TOTAL_SEATS = 1 << 22

TRAINING_AGENTS = 20
TRAINING_ROOM = (17, 7)
TRAINING_TICKS = 50
EVALUATION_AGENTS = 200
EVALUATION_ROOM = (41, 30)  # for up to `EVALUATION_AGENTS`; it grows with more agents
TICKS_PER_AGENT = 20  # twice the time that the slowest mazes need
GRIDLOCK_TICKS = 1000
MAX_LABELLED_EXITS = 100

SideLength = Annotated[int, Field(ge=1, le=MAX_SIDE - 2)]


class GridOptions(Options):
    """The `[world]` table of a `grid` world."""

    exits: list[tuple[int, int]] = []  # noqa: RUF012 - pydantic copies it
    """Additional exit cells, as [column, row] from 0 at the top left."""
    size: tuple[SideLength, SideLength] | None = None
    """Width and depth of the floor of `grid:room`, in cells."""
    door: SideLength | None = None
    """Width of the door of `grid:room`, in cells. The default is 3."""
    simultaneous: bool = False
    """All agents act at once, instead of in nine phases."""
    tick_limit: Annotated[int, Field(ge=1, lt=1 << 31)] | None = None
    """Maximum length of an episode, in ticks. The default grows with the agents and the plan."""
    plan: str | None = None
    """The text of a plan, which is used instead of the file or shipped plan that is named."""


class GridWorld(World):
    """Walkers on a grid of cells, who are rewarded for reaching an exit.

    One step is one phase of a tick. A terminal row carries the tick in which its life ended.
    """

    kind = WorldKind(
        "grid:room",
        "jostle.worlds.grid.metrics:GridScores",
        episodes=1,
        algo="q",
        max_respawn_count=0,
        invariants="jostle.worlds.testing.grid_invariants:check_invariants",
        agent="walker",
        unit="cell",
        map_cell=1,
        incidents={"crashed": "crash", "timed_out": "failure to leave"},
        actions=constants.ACTION_NAMES,
        exhibits=("density", "remaining", "exits"),
    )

    def __init__(self, setup: WorldSetup) -> None:
        options = validate_options(GridOptions, setup.options, "world")
        if setup.agents is not None and not 1 <= setup.agents <= MAX_AGENTS:
            raise InputError(f"a grid takes 1 to {MAX_AGENTS:,} agents, not {setup.agents:,}")
        name = setup.name.partition(":")[2]
        text = _resolve_plan_text(name, options, setup)
        self.plan = parse_plan(name, text, options.exits)
        self.field = compute_floor_field(self.plan)
        self.distance = self.field.to_plan_layout(self.field.distance)
        _check_starts_reachable(self.plan, self.distance)
        self.warnings = _build_unreachable_warnings(self.plan, self.distance)

        starts = _find_start_cells(self.plan, self.distance, setup.agents or 1)
        default_seat_count = TRAINING_AGENTS if setup.training else EVALUATION_AGENTS
        seat_count = setup.agents or min(default_seat_count, math.ceil(starts.sum() / 4))
        if setup.training:
            starts &= self.distance <= _compute_max_start_distance(
                self.distance[starts], seat_count
            )
        _check_total_size(setup.replicas, seat_count, len(self.field.distance))
        self._start_cells = np.flatnonzero(np.pad(starts, 1))
        self._limits = _compute_time_limits(
            options, setup.training, seat_count, int(self.distance[starts].max())
        )
        self._simultaneous = options.simultaneous

        inlined_options = options.model_copy(update={"plan": text, "size": None, "door": None})
        self.setup = replace(
            setup,
            agents=seat_count,
            options=inlined_options.model_dump(mode="json", exclude_defaults=True),
        )
        observation_high = np.ones(constants.OBSERVATION_SIZE, np.float32)
        observation_high[constants.DISTANCE] = self.distance.max()
        observation_high[constants.ORIENTATION] = constants.DIRECTION_COUNT - 1
        self.spec = WorldSpec(
            seat_count,
            np.zeros_like(observation_high),
            observation_high,
            action_choices=constants.ACTION_COUNT,
        )
        # In the worst case every life ends and another starts in its seat.
        self._rows = Rows.allocate_empty(
            2 * setup.replicas * seat_count, constants.OBSERVATION_SIZE
        )

    def reset(self) -> Rows:
        self._state = self._create_empty_state()
        return self._step_phase(np.empty(0, np.int64), restart=True)

    def step(self, actions: Array) -> Rows:
        return self._step_phase(np.array(actions, np.int64), restart=self.setup.training)

    def _step_phase(self, actions: Ints, restart: bool) -> Rows:
        starts = self._start_cells if restart else self._start_cells[:0]
        row_count = step_phase(
            self._state, self.field, self._limits, self._simultaneous, starts, actions, self._rows
        )
        return Rows._make([column[:row_count].copy() for column in self._rows])

    @property
    def over(self) -> bool:
        return not np.count_nonzero(self._state.walker_count)

    def scenery(self) -> Scenery:
        cell_types = self.plan.cell_types
        cells = {
            "floor": np.ones(cell_types.shape, np.bool_),
            "wall": cell_types == CellType.WALL,
            "exit": cell_types == CellType.EXIT,
        }
        areas = {name: merge_into_rectangles(covered) for name, covered in cells.items()}
        labels = {name: position for position, name in reversed(self._exit_names.items())}
        show_labels = 1 < len(labels) <= MAX_LABELLED_EXITS
        return Scenery(
            areas, {}, body=(0.7, 0.7), y_down=True, labels=labels if show_labels else {}
        )

    def annotate(self, rows: Rows) -> Annotations:
        """Report each exit used, and each crash, which is detected by its negative reward."""
        crashed = rows.life[rows.reward < 0].tolist()
        arrived_rows = rows.select(rows.outcome == Outcome.ARRIVED)
        exits = [
            (life, {"exit": self._exit_names[x, y]})
            for life, (x, y) in zip(
                arrived_rows.life.tolist(), arrived_rows.position.tolist(), strict=True
            )
        ]
        return Annotations([Incident("crashed", [life]) for life in crashed], exits)

    @cached_property
    def _exit_names(self) -> dict[tuple[int, int], str]:
        """The name of the exit at each (x, y) cell. Adjacent exit cells form one exit."""
        from scipy import ndimage  # only traces need it

        exit_ids, _ = ndimage.label(self.plan.cell_types == CellType.EXIT, np.ones((3, 3)))
        return {(x, y): f"exit {exit_ids[y, x]}" for y, x in np.argwhere(exit_ids).tolist()}

    def state(self) -> Arrays:
        return serialize_state(self._state)

    def restore(self, state: Arrays) -> None:
        self._state = self._create_empty_state()
        restore_state(self._state, state)

    def _create_empty_state(self) -> GridState:
        setup = self.setup
        cell_count = len(self.field.distance)
        return create_empty_state(setup.replica_ids, self.spec.seats, cell_count, setup.seed)


def _resolve_plan_text(name: str, options: GridOptions, setup: WorldSetup) -> str:
    """Return the plan's text, from `options.plan`, the generated room, a file or a shipped plan."""
    if options.plan is None and name == "room" and not Path(name).is_file():
        scale = math.sqrt(max((setup.agents or 0) / EVALUATION_AGENTS, 1))
        width, depth = (round(side * scale) for side in EVALUATION_ROOM)
        default_size = TRAINING_ROOM if setup.training else (width | 1, depth)
        return build_room_text(*(options.size or default_size), door=options.door or 3)
    if options.size or options.door:
        raise InputError(f"world.size and world.door shape grid:room, not the plan {name}")
    if options.plan is None and not name:
        raise InputError(
            "the world name has no plan: use grid:room, or grid:PLAN for a shipped plan or a file"
        )
    return read_plan_text(name) if options.plan is None else options.plan


def _check_starts_reachable(plan: Plan, distance: Ints) -> None:
    is_unreachable = (plan.cell_types == CellType.START) & (distance == UNREACHABLE)
    if is_unreachable.any():
        location = plan.format_first_location(is_unreachable)
        raise InputError(
            f"{plan.name}, {location}: this start (S) reaches no exit "
            f"(such starts in all: {is_unreachable.sum():,})"
        )


def _build_unreachable_warnings(plan: Plan, distance: Ints) -> tuple[str, ...]:
    is_unreachable = plan.floor & (distance == UNREACHABLE)
    if not is_unreachable.any():
        return ()
    return (
        f"{plan.name}, {plan.format_first_location(is_unreachable)}: this floor reaches no exit, "
        f"so nobody starts there (unreachable cells in all: {is_unreachable.sum():,})",
    )


def _find_start_cells(plan: Plan, distance: Ints, agent_count: int) -> Bools:
    """Return a mask of the cells on which agents may start, which must hold `agent_count`."""
    marked: Bools = plan.cell_types == CellType.START
    area, description = (marked, "start cells (S)") if marked.any() else (plan.floor, "floor cells")
    starts = area & (distance > 0)
    if agent_count > starts.sum():
        raise InputError(
            f"too many agents for {plan.name}: {agent_count:,} asked for, "
            f"but only {starts.sum():,} {description} can reach an exit"
        )
    return starts


def _compute_max_start_distance(start_distances: Ints, seat_count: int) -> int:
    """Return the maximum exit distance of a start cell in training.

    It is the range that a Q-table distinguishes, extended until there are two cells per seat.
    """
    return max(constants.MAX_LEARNED_DISTANCE, int(np.sort(start_distances)[: 2 * seat_count][-1]))


def _compute_time_limits(
    options: GridOptions, training: bool, seat_count: int, max_distance: int
) -> TimeLimits:
    if training:
        ticks = max(TRAINING_TICKS, 2 * seat_count + max_distance)
    else:
        ticks = TICKS_PER_AGENT * seat_count + 2 * max_distance
    return TimeLimits(int(options.tick_limit or ticks), int(GRIDLOCK_TICKS + 2 * max_distance))


def _check_total_size(replica_count: int, seat_count: int, cell_count: int) -> None:
    max_replica_count = min(MAX_TOTAL_CELLS // cell_count, MAX_TOTAL_SEATS // seat_count)
    if replica_count > max_replica_count:
        raise InputError(
            f"{replica_count:,} episodes at once are too many: for {seat_count:,} agents in this "
            f"plan the limit is {max_replica_count:,}; "
            "lower --episodes, or in training --set replicas=N"
        )
