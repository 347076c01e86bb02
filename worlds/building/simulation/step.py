"""The kernels that advance time and move the occupants.

All occupants who can start a step within a tick decide together. Each step then starts and ends in
continuous time. If two compete for a cell or a gate, the one who has waited longer wins. Each
replica skips the ticks in which no occupant can move.
"""

import math
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.building.constants import (
    FORCED_SWAP_AFTER_S,
    MOVE_COUNT,
    MOVE_TURNS,
    SLOW_START_AFTER_S,
    SLOW_START_S,
    STEP_COST_FRACTION,
    SWAP_AFTER_S,
    SWAP_DELAY_S,
    SWAP_HEADWAY_COUNT,
    TICK_S,
    TIME_GAP_S,
    WAIT_ACTION,
)
from jostle.worlds.building.mesh.graph import NONE, STEP_LENGTHS_M, CellGraph
from jostle.worlds.building.simulation.congestion import record_congestion
from jostle.worlds.building.simulation.rerouting import (
    initialize_exit_costs,
    update_floor_fields,
)
from jostle.worlds.building.simulation.route_choice import avoid_visible_queues, update_routes
from jostle.worlds.building.simulation.state import BuildingState
from jostle.worlds.building.simulation.static_data import (
    UNREACHABLE,
    BuildingStaticData,
    Routes,
    TimeLimits,
    get_route_cost,
)
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.grid.constants import CRASH_REWARD, DIRECTION_COUNT
from jostle.worlds.protocol import Rows, Status

_ALL_BLOCKED = (1 << MOVE_COUNT) - 1
_TICKS_PER_SECOND = round(1 / TICK_S)
_GATE_SLACK_S = 1.0  # a gate carries over unused capacity for up to this long
_MAX_WAIT_S = 1.0  # a waiting occupant decides again after this, even if nothing has changed
_QUEUE_REVIEW_TICKS = 2 * _TICKS_PER_SECOND
_GOLDEN_RATIO_STEP = (math.sqrt(5) - 1) / 2  # gives a low-discrepancy sequence in [0, 1)
# Floor fields are updated at most once a second. The interval grows where an update would cost more
# than moving the occupants does, and in a large crowd, whose queues change slowly.
_CELLS_PER_OCCUPANT_SECOND = 20
_MAX_REROUTE_INTERVAL_S = 20.0
_OCCUPANTS_PER_INTERVAL_S = 100
_MAX_CROWD_INTERVAL_S = 4.0


@jit_kernel
def apply_actions(
    state: BuildingState, static: BuildingStaticData, actions: Ints, rows: Rows
) -> int:
    """Move the deciding occupants, end the finished lives, and advance each replica one tick.

    Args:
        state: The state, which is updated in place.
        static: The read-only inputs.
        actions: One action for each deciding row of the previous step, in order.
        rows: Output: the replica, seat, tick and status of each life that ended, from row 0.

    Returns:
        The number of rows written.
    """
    action_offset = row_count = 0
    for replica_index in range(len(state.replicas)):
        replica = state.replicas[replica_index]
        occupants = state.occupants[replica_index]
        if not replica["inside_count"]:
            continue
        now = replica["tick"] * TICK_S
        ready_at = np.empty(replica["deciding_count"])
        for index in range(len(ready_at)):
            ready_at[index] = occupants[state.deciding_seats[replica_index, index]]["ready_at"]
        _move_occupants(
            state, replica_index, static, np.argsort(ready_at), actions[action_offset:], now
        )
        action_offset += len(ready_at)
        timed_out = _is_last_tick(static.time_limits, replica["last_exit_at"], now)
        for seat in range(len(occupants)):
            occupant = occupants[seat]
            if not occupant["is_inside"]:
                continue
            has_exited = occupant["node"] >= static.graph.cell_count
            if has_exited or occupant["is_trapped"] or timed_out:
                occupant["is_inside"] = False
                state.nodes[replica_index, occupant["node"]]["occupant"] = NONE
                replica["inside_count"] -= 1
                rows.replica[row_count] = replica["replica_id"]
                rows.seat[row_count] = seat
                rows.tick[row_count] = replica["tick"]
                rows.status[row_count] = Status.ENDED.value if has_exited else Status.CUT_OFF.value
                row_count += 1
        replica["deciding_count"] = 0
        replica["tick"] += 1
    return row_count


@jit_inline
def _move_occupants(
    state: BuildingState,
    replica_index: int,
    static: BuildingStaticData,
    order: Ints,
    actions: Ints,
    now: float,
) -> None:
    """Apply one replica's actions in `order`, and add each occupant's reward."""
    graph = static.graph
    routes = static.routing.routes
    cleared_at = state.cleared_at[replica_index]
    occupants = state.occupants[replica_index]
    nodes = state.nodes[replica_index]
    gate_free_at = state.gate_free_at[replica_index]
    cost = state.cost[replica_index]
    direction = state.direction[replica_index]
    headway_s = graph.headway_s
    for index in order:
        seat = state.deciding_seats[replica_index, index]
        action = actions[index]
        occupant = occupants[seat]
        occupant["is_waiting"] = action == WAIT_ACTION
        # A swap earlier in this tick may already have moved the occupant.
        if action == WAIT_ACTION or occupant["step_started_at"] >= now:
            continue
        cell = occupant["node"]
        step = (occupant["facing"] + occupant["turn_sign"] * MOVE_TURNS[action]) & 7
        start = _compute_earliest_start(
            graph, routes, occupants, nodes, gate_free_at, cost, seat, step, now
        )
        is_blocked = start >= now + TICK_S
        if is_blocked and occupant["blocked_mask"] >> action & 1:
            occupant["has_crashed"] = True
            occupant["reward"] = CRASH_REWARD
            continue
        # Losing a free cell to another occupant is chance, so the action is rewarded either way.
        angle = MOVE_TURNS[action] * (2 * math.pi / DIRECTION_COUNT)
        occupant["reward"] += STEP_LENGTHS_M[step] * (math.cos(angle) - STEP_COST_FRACTION)
        if is_blocked:
            continue

        target = graph.neighbour[cell, step]
        gate = graph.gate[cell, step]
        other = nodes[target]["occupant"]
        correction = _compute_path_correction(
            direction[routes.table[occupant["route"]]["offset"] + cell]
        )
        distance_m = graph.step_cost_m[cell, step] * correction
        end = start + distance_m / occupant["speed"]
        if other != NONE:
            end = max(end, start + distance_m / occupants[other]["speed"]) + SWAP_DELAY_S
        occupant["dither"] = (occupant["dither"] + _GOLDEN_RATIO_STEP) % 1
        nodes[cell]["recent_walk_s"] += end - start
        nodes[cell]["occupant"] = other
        stood_s = min(start - occupant["ready_at"], SLOW_START_AFTER_S)
        gap_s = graph.gap_scale[cell] * (TIME_GAP_S + SLOW_START_S * stood_s / SLOW_START_AFTER_S)
        nodes[cell]["free_at"] = start + max(gap_s, TICK_S)
        _begin_step(graph, cleared_at, occupant, target, distance_m, start, end)
        _unblock_cells(graph, nodes, cell)
        nodes[target]["blocked_until"] = 0
        if other != NONE:
            _begin_step(graph, cleared_at, occupants[other], cell, distance_m, start, end)
            _unblock_cells(graph, nodes, target)
        if gate != NONE:
            busy_s = headway_s[gate] * (1.0 if other == NONE else SWAP_HEADWAY_COUNT)
            gate_free_at[gate] = max(gate_free_at[gate], start - _GATE_SLACK_S) + busy_s
        if target < graph.cell_count:
            nodes[target]["occupant"] = seat
        else:
            occupant["exited_at"] = max(end - graph.overshoot_m[target] / occupant["speed"], start)
            section = graph.section[cell]
            cleared_at[section] = max(cleared_at[section], occupant["exited_at"])
            state.replicas[replica_index]["last_exit_at"] = now


@jit_inline
def _unblock_cells(graph: CellGraph, nodes: Array, cell: int) -> None:
    """Clear `blocked_until` at `cell`, and at each cell that has a step into it."""
    nodes[cell]["blocked_until"] = 0
    for link in range(graph.incoming_offsets[cell], graph.incoming_offsets[cell + 1]):
        nodes[graph.incoming_steps[link] >> 3]["blocked_until"] = 0


@jit_kernel
def advance_to_decisions(
    state: BuildingState, static: BuildingStaticData, rows: Rows, row_count: int
) -> int:
    """Advance each replica to the next tick in which an occupant decides.

    Routes are chosen, congestion is recorded, and floor fields are updated, as they fall due.

    Args:
        state: The state, which is updated in place.
        static: The read-only inputs.
        rows: Output: the replica, seat, tick and status of each deciding occupant.
        row_count: The number of rows already in use.

    Returns:
        The new number of rows in use.
    """
    graph = static.graph
    limits = static.time_limits
    for replica_index in range(len(state.replicas)):
        replica = state.replicas[replica_index]
        while replica["inside_count"]:
            now = replica["tick"] * TICK_S
            has_trapped = update_routes(state, replica_index, static, now)
            if static.routing.avoids_visible_queues and replica["tick"] % _QUEUE_REVIEW_TICKS == 0:
                avoid_visible_queues(state, replica_index, static, now)
            if not replica["tick"]:
                initialize_exit_costs(state, replica_index, static)
            elif replica["tick"] % _TICKS_PER_SECOND == 0:
                record_congestion(
                    state.occupants[replica_index], state.nodes[replica_index], graph, 1.0
                )
                interval = graph.cell_count / (_CELLS_PER_OCCUPANT_SECOND * replica["inside_count"])
                crowd_interval = min(
                    replica["inside_count"] / _OCCUPANTS_PER_INTERVAL_S, _MAX_CROWD_INTERVAL_S
                )
                if now - replica["rerouted_at"] >= min(
                    max(interval, crowd_interval), _MAX_REROUTE_INTERVAL_S
                ):
                    update_floor_fields(state, replica_index, static, now)
            replica["deciding_count"] = _select_deciding(state, replica_index, static, now)
            is_last_tick = _is_last_tick(limits, replica["last_exit_at"], now)
            if replica["deciding_count"] or is_last_tick or has_trapped:
                break
            replica["tick"] += 1
        for index in range(replica["deciding_count"]):
            rows.replica[row_count] = replica["replica_id"]
            rows.seat[row_count] = state.deciding_seats[replica_index, index]
            rows.tick[row_count] = replica["tick"]
            rows.status[row_count] = Status.ACTING.value if replica["tick"] else Status.NEW.value
            row_count += 1
    return row_count


@jit_inline
def _select_deciding(
    state: BuildingState, replica_index: int, static: BuildingStaticData, now: float
) -> int:
    """List the occupants who decide in this tick, and return their count.

    At the alarm that is all of them. Later it is those who have a free cell nearer the exit. An
    occupant who is blocked is skipped until a neighbour moves or a time gap ends, and otherwise
    checked once a second, which is when floor fields and choices of queue change.
    """
    checks_all = state.replicas[replica_index]["tick"] % _TICKS_PER_SECOND == 0
    occupants = state.occupants[replica_index]
    nodes = state.nodes[replica_index]
    gate_free_at = state.gate_free_at[replica_index]
    cost = state.cost[replica_index]
    direction = state.direction[replica_index]
    deciding = state.deciding_seats[replica_index]
    graph = static.graph
    routes = static.routing.routes
    deciding_count = 0
    for seat in range(len(occupants)):
        occupant = occupants[seat]
        if not occupant["is_inside"] or (now and occupant["ready_at"] >= now + TICK_S):
            continue
        cell = occupant["node"]
        waited_s = min(max(now - occupant["ready_at"], 0.0), TICK_S)
        nodes[cell]["recent_wait_s"] += waited_s
        nodes[cell]["queued_s"] += waited_s
        occupant["queued_s"] += waited_s
        if nodes[cell]["blocked_until"] >= now + TICK_S and not checks_all:
            continue
        route = routes.table[occupant["route"]]
        cell_cost = cost[route["offset"] + cell]
        desired_direction = direction[route["offset"] + cell]
        facing = int(desired_direction + occupant["dither"])
        turn_sign = (
            1
            if desired_direction > facing
            or (desired_direction == facing and occupant["dither"] < 0.5)
            else -1
        )
        blocked_mask = _ALL_BLOCKED
        earliest_start = math.inf
        for move in range(MOVE_COUNT):
            step = (facing + turn_sign * MOVE_TURNS[move]) & 7
            if get_route_cost(route, cost, graph.neighbour[cell, step]) < cell_cost:
                start = _compute_earliest_start(
                    graph, routes, occupants, nodes, gate_free_at, cost, seat, step, now
                )
                blocked_mask ^= (start < now + TICK_S) << move
                earliest_start = min(earliest_start, start)
        nodes[cell]["blocked_until"] = earliest_start
        unchanged = occupant["is_waiting"] and blocked_mask == occupant["blocked_mask"]
        if now and (
            blocked_mask == _ALL_BLOCKED
            or (unchanged and now < occupant["decided_at"] + _MAX_WAIT_S)
        ):
            continue
        occupant["facing"] = facing & 7
        occupant["turn_sign"] = turn_sign
        occupant["blocked_mask"] = blocked_mask
        occupant["decided_at"] = now
        deciding[deciding_count] = seat
        deciding_count += 1
    return deciding_count


@jit_inline
def _compute_earliest_start(
    graph: CellGraph,
    routes: Routes,
    occupants: Array,
    nodes: Array,
    gate_free_at: Floats,
    cost: Floats,
    seat: int,
    step: int,
    now: float,
) -> float:
    """Return the earliest time at which `seat` can start `step`, a direction, or infinity.

    A time beyond the current tick is a lower bound.
    """
    occupant = occupants[seat]
    route = routes.table[occupant["route"]]
    cell = occupant["node"]
    target = graph.neighbour[cell, step]
    if (
        occupant["is_trapped"]
        or get_route_cost(route, cost, target) == UNREACHABLE
        or routes.fields.barred_steps[route["offset"] + cell] >> step & 1
    ):
        return math.inf
    start = math.inf
    other = nodes[target]["occupant"]
    if other == NONE:
        start = max(now, occupant["ready_at"], nodes[target]["free_at"])
    elif occupants[other]["route"] != occupant["route"]:
        stuck_since = max(occupant["ready_at"], occupants[other]["ready_at"])
        start = stuck_since + SWAP_AFTER_S
        if start < now + TICK_S:
            wait_s = _compute_swap_wait(graph, routes, cost, occupants[other], cell)
            start = max(now, stuck_since + wait_s)
    gate = graph.gate[cell, step]
    return start if gate == NONE else max(start, gate_free_at[gate])


@jit_inline
def _compute_swap_wait(
    graph: CellGraph, routes: Routes, cost: Floats, other: Any, cell: int
) -> float:
    """Return how long `other` must have stood before it is swapped into `cell`, or infinity."""
    route = routes.table[other["route"]]
    node = other["node"]
    is_opposed = get_route_cost(route, cost, cell) < get_route_cost(route, cost, node)
    if graph.section[node] == graph.section[cell]:
        return SWAP_AFTER_S if is_opposed else FORCED_SWAP_AFTER_S
    # A swap must not push an occupant through a stair door that its route does not take.
    for step in range(DIRECTION_COUNT if is_opposed and not other["is_trapped"] else 0):
        target = graph.neighbour[node, step]
        is_barred = routes.fields.barred_steps[route["offset"] + node] >> step & 1
        if target != NONE and graph.section[target] == graph.section[cell] and not is_barred:
            return SWAP_AFTER_S
    return math.inf


@jit_inline
def _is_last_tick(limits: TimeLimits, last_exit_at: float, now: float) -> bool:
    """Return whether a time limit is reached in the tick that starts at `now`."""
    return now + TICK_S >= min(limits.episode_s, last_exit_at + limits.idle_s)


@jit_inline
def _begin_step(
    graph: CellGraph,
    cleared_at: Floats,
    occupant: Any,
    target: int,
    cost_m: float,
    start: float,
    end: float,
) -> None:
    """Move `occupant` to `target`, by a step that takes as long as `cost_m` of level floor."""
    cell = occupant["node"]
    section = graph.section[cell]
    if graph.section[target] == section:
        x = graph.position[target, 0] - graph.position[cell, 0]
        y = graph.position[target, 1] - graph.position[cell, 1]
        occupant["walked_m"] += min(math.sqrt(x * x + y * y), cost_m)
    else:
        occupant["walked_m"] += cost_m
        if target < graph.cell_count:
            cleared_at[section] = max(cleared_at[section], end)
    occupant["previous_node"] = occupant["node"]
    occupant["node"] = target
    occupant["step_started_at"] = start
    occupant["ready_at"] = end


@jit_inline
def _compute_path_correction(direction: float) -> float:
    """Return the length of a straight path in `direction`, divided by that of its grid zigzag."""
    diagonal_fraction = 1 - abs(direction % 2 - 1)
    return math.sqrt(1 + diagonal_fraction**2) / (1 + (math.sqrt(2) - 1) * diagonal_fraction)
