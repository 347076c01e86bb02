"""Kernels that spawn, schedule and move the walkers of every replica.

A tick has nine phases, defined by a walker's column and row modulo 3 at the start of the tick.
Walkers in one phase are at least three cells apart, so they act at once and never compete for a
cell. One step of the world runs one phase, and each replica skips its empty phases.
"""

import math
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Ints
from jostle.worlds.common.jit import jit_inline, jit_internal, jit_kernel
from jostle.worlds.grid.constants import (
    ACTION_COUNT,
    CRASH_REWARD,
    DIRECTION_COUNT,
    DISTANCE,
    EXIT_REWARD,
    NEIGHBOURS,
    ORIENTATION,
    STAY,
)
from jostle.worlds.grid.floor_field import FloorField
from jostle.worlds.grid.state import GridState
from jostle.worlds.protocol import Outcome, Rows, Status
from jostle.worlds.streams import uniform

PHASE_COUNT = 9
_INVALID_ACTIONS_MESSAGE = f"expected an action from 0 to {ACTION_COUNT - 1} for each deciding row"


class TimeLimits(NamedTuple):
    """The two conditions that truncate an episode."""

    max_ticks: int  # maximum length of an episode
    max_idle_ticks: int  # maximum number of consecutive ticks in which no walker exits


@jit_kernel
def step_phase(
    state: GridState,
    field: FloorField,
    limits: TimeLimits,
    simultaneous: bool,
    start_cells: Ints,
    actions: Ints,
    rows: Rows,
) -> int:
    """Move the active walkers, activate the next phase, and return the number of rows written.

    Args:
        state: Updated in place.
        field: The plan's floor field.
        limits: When an episode is truncated.
        simultaneous: Run each tick as a single phase, in random order.
        start_cells: Cells on which each empty replica starts a new episode. If empty, none
            restarts.
        actions: One action for each active walker, in the order of the previous rows.
        rows: Output buffer, with capacity for two rows per seat.

    Raises:
        ValueError: `actions` has the wrong length or a value that is out of range.
    """
    active_count = (state.active_stop - state.active_start).sum()
    if actions.shape != (active_count,) or ((actions < 0) | (actions >= ACTION_COUNT)).any():
        raise ValueError(_INVALID_ACTIONS_MESSAGE)
    terminal_row_count = _move_active_walkers(state, field, actions, rows)
    terminal_row_count = _truncate_episodes(state, field, limits, rows, terminal_row_count)
    _fill_rows(state, field, rows, 0, terminal_row_count)
    _finish_ticks(state, field, limits)
    if len(start_cells):
        _reset_empty_replicas(state, start_cells)
    _shuffle_phases(state, field, simultaneous)
    row_count = _activate_next_phase(state, rows, terminal_row_count)
    _fill_rows(state, field, rows, terminal_row_count, row_count)
    return row_count


@jit_internal
def _reset_empty_replicas(state: GridState, start_cells: Ints) -> None:
    """Start an episode in each empty replica, with walkers on distinct random start cells."""
    seat_count = state.cell.shape[1]
    for replica in range(len(state.walker_count)):
        if state.walker_count[replica]:
            continue
        state.episode[replica] += 1
        state.tick[replica] = 0
        state.last_exit_tick[replica] = 0
        seat = 0
        while seat < seat_count:
            cell = start_cells[
                _sample_integer(state.stream_key, state.draw_count, replica, len(start_cells))
            ]
            if not state.occupied[replica, cell]:
                state.occupied[replica, cell] = 1
                state.cell[replica, seat] = cell
                state.queue[replica, seat] = seat
                seat += 1
        state.walker_count[replica] = seat_count


@jit_internal
def _shuffle_phases(state: GridState, field: FloorField, simultaneous: bool) -> None:
    """In each replica that starts a tick, shuffle the phases and sort the queue by phase rank."""
    rank_by_phase = np.empty(PHASE_COUNT, np.int32)
    next_index_by_rank = np.empty(PHASE_COUNT + 1, np.int32)
    walkers = np.empty(state.cell.shape[1], np.int32)
    for replica in range(len(state.walker_count)):
        walker_count = state.walker_count[replica]
        if state.active_stop[replica] or not walker_count:
            continue
        if simultaneous:
            # A single phase, in which the shuffled order resolves conflicts over a cell.
            for queue_index in range(walker_count):
                seat = state.queue[replica, queue_index]
                swap_index = _sample_integer(
                    state.stream_key, state.draw_count, replica, queue_index + 1
                )
                state.queue[replica, queue_index] = state.queue[replica, swap_index]
                state.queue[replica, swap_index] = seat
            continue
        for phase in range(PHASE_COUNT):
            swap_index = _sample_integer(state.stream_key, state.draw_count, replica, phase + 1)
            rank_by_phase[phase] = rank_by_phase[swap_index]
            rank_by_phase[swap_index] = phase
        # Counting sort by phase rank.
        next_index_by_rank[:] = 0
        for queue_index in range(walker_count):
            seat = state.queue[replica, queue_index]
            walkers[queue_index] = seat
            y, x = divmod(state.cell[replica, seat], field.width)
            state.phase_rank[replica, seat] = rank_by_phase[x % 3 + 3 * (y % 3)]
            next_index_by_rank[state.phase_rank[replica, seat] + 1] += 1
        for rank in range(1, PHASE_COUNT):
            next_index_by_rank[rank] += next_index_by_rank[rank - 1]
        for queue_index in range(walker_count):
            rank = state.phase_rank[replica, walkers[queue_index]]
            state.queue[replica, next_index_by_rank[rank]] = walkers[queue_index]
            next_index_by_rank[rank] += 1


@jit_internal
def _activate_next_phase(state: GridState, rows: Rows, row_count: int) -> int:
    """Append a row for each walker of the next phase, and return the new `row_count`."""
    for replica in range(len(state.walker_count)):
        first_index = state.active_stop[replica]
        state.active_start[replica] = first_index
        queue_index = first_index
        while queue_index < state.walker_count[replica]:
            seat = state.queue[replica, queue_index]
            if (
                state.phase_rank[replica, seat]
                != state.phase_rank[replica, state.queue[replica, first_index]]
            ):
                break
            rows.replica[row_count] = state.replica_id[replica]
            rows.seat[row_count] = seat
            rows.status[row_count] = (
                Status.ACTING.value if state.tick[replica] else Status.NEW.value
            )
            row_count += 1
            queue_index += 1
        state.active_stop[replica] = queue_index
    return row_count


@jit_internal
def _move_active_walkers(state: GridState, field: FloorField, actions: Ints, rows: Rows) -> int:
    """Apply `actions`, write a row for each walker that exits, and return the row count."""
    action_index = 0
    row_count = 0
    for replica in range(len(state.walker_count)):
        for queue_index in range(state.active_start[replica], state.active_stop[replica]):
            seat = state.queue[replica, queue_index]
            action = actions[action_index]
            action_index += 1
            if action == STAY:
                continue
            cell = state.cell[replica, seat]
            direction = (field.orientation[cell] + action) % DIRECTION_COUNT
            target = cell + field.offset[direction]
            if field.walls[cell] >> direction & 1 or state.occupied[replica, target]:
                state.has_crashed[replica, seat] = True
                continue
            state.occupied[replica, cell] = 0
            state.occupied[replica, target] = 1
            state.cell[replica, seat] = target
            if field.distance[target] == 0:
                state.last_exit_tick[replica] = state.tick[replica]
                rows.replica[row_count] = state.replica_id[replica]
                rows.seat[row_count] = seat
                rows.status[row_count] = Status.ENDED.value
                row_count += 1
    return row_count


@jit_internal
def _truncate_episodes(
    state: GridState, field: FloorField, limits: TimeLimits, rows: Rows, row_count: int
) -> int:
    """Append a row for each walker at a time limit, and return the new `row_count`."""
    for replica in range(len(state.walker_count)):
        if state.active_stop[replica] < state.walker_count[replica]:
            continue
        if _is_last_tick(state.tick[replica], state.last_exit_tick[replica], limits):
            for queue_index in range(state.walker_count[replica]):
                seat = state.queue[replica, queue_index]
                if field.distance[state.cell[replica, seat]]:
                    rows.replica[row_count] = state.replica_id[replica]
                    rows.seat[row_count] = seat
                    rows.status[row_count] = Status.CUT_OFF.value
                    row_count += 1
    return row_count


@jit_internal
def _finish_ticks(state: GridState, field: FloorField, limits: TimeLimits) -> None:
    """In each replica whose last phase has run, remove finished walkers and advance the tick."""
    for replica in range(len(state.walker_count)):
        if (
            state.active_stop[replica] < state.walker_count[replica]
            or not state.walker_count[replica]
        ):
            continue
        is_last_tick = _is_last_tick(state.tick[replica], state.last_exit_tick[replica], limits)
        remaining_count = 0
        for queue_index in range(state.walker_count[replica]):
            seat = state.queue[replica, queue_index]
            if is_last_tick or field.distance[state.cell[replica, seat]] == 0:
                state.occupied[replica, state.cell[replica, seat]] = 0
            else:
                state.queue[replica, remaining_count] = seat
                remaining_count += 1
        state.walker_count[replica] = remaining_count
        state.active_stop[replica] = 0
        state.tick[replica] += 1


@jit_internal
def _fill_rows(state: GridState, field: FloorField, rows: Rows, start: int, stop: int) -> None:
    """Fill in the observation, pose, outcome and reward of rows `start` to `stop`."""
    for row in range(start, stop):
        replica = rows.replica[row] - state.replica_id[0]
        seat = rows.seat[row]
        cell = state.cell[replica, seat]
        orientation = field.orientation[cell]
        rows.life[row] = state.episode[replica] * state.cell.shape[1] + seat
        rows.tick[row] = state.tick[replica]
        rows.position[row, 1], rows.position[row, 0] = divmod(cell - field.width - 1, field.width)
        rows.heading[row] = orientation * (2 * math.pi / DIRECTION_COUNT)

        outcome = Outcome.NONE.value
        reward = 0.0
        if state.has_crashed[replica, seat]:
            outcome = Outcome.CRASHED.value
            reward = CRASH_REWARD
            state.has_crashed[replica, seat] = False
        if rows.status[row] == Status.ENDED.value:
            outcome = Outcome.ARRIVED.value
            reward = EXIT_REWARD
        elif rows.status[row] == Status.CUT_OFF.value:
            outcome = Outcome.TIMED_OUT.value
        rows.outcome[row] = outcome
        rows.reward[row] = reward

        rows.observation[row, DISTANCE] = field.distance[cell]
        rows.observation[row, ORIENTATION] = orientation
        for side in range(DIRECTION_COUNT):
            direction = (orientation + side) % DIRECTION_COUNT
            is_occupied = state.occupied[replica, cell + field.offset[direction]]
            rows.observation[row, NEIGHBOURS + side] = (
                field.walls[cell] >> direction & 1 | is_occupied
            )


@jit_inline
def _is_last_tick(tick: int, last_exit_tick: int, limits: TimeLimits) -> bool:
    return tick + 1 >= limits.max_ticks or tick - last_exit_tick >= limits.max_idle_ticks


@jit_inline
def _sample_integer(stream_keys: Ints, draw_counts: Ints, replica: int, upper_bound: int) -> int:
    """Draw an integer in [0, `upper_bound`) from a replica's random stream."""
    draw_counts[replica] += 1
    return int(uniform(stream_keys[replica], draw_counts[replica]) * upper_bound)
