"""Dynamic floor fields, which route occupants around queues.

A route's cost has two terms besides its length. Each cell's cost is multiplied by a slowness
measured from recent waiting, which spreads a crowd over doors, corners and stairs. Under `optimal`
route choice each exit also adds a cost for its predicted queue, without which crowds would
oscillate between exits.
"""

import math

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.building.constants import DEFAULT_SPEED
from jostle.worlds.building.mesh.graph import NONE, CellGraph
from jostle.worlds.building.simulation.floor_field import create_buffers, solve_floor_field
from jostle.worlds.building.simulation.state import BuildingState
from jostle.worlds.building.simulation.static_data import (
    UNREACHABLE,
    UNSOLVED_COST_M,
    BuildingStaticData,
)
from jostle.worlds.common.jit import jit_internal
from jostle.worlds.grid.constants import DIRECTION_COUNT

_DECAY_TIME_S = 10.0  # the time constant of the recent waiting and walking times
_PRIOR_WALK_S = 1.0  # added to each cell's walking time, so that a brief wait has little effect
_NEGLIGIBLE_S = 0.01
_INITIAL_ITERATIONS = 8
_INITIAL_COST_STEP_M = 8.0
_COST_STEP_M = 1.0
_MIN_EXIT_COST_M = 0.2
# Longer waits are left to the measured slowness, since the bottleneck may be upstream of the exit.
_MAX_EXIT_COST_M = 20.0


@jit_internal
def initialize_exit_costs(
    state: BuildingState, replica_index: int, static: BuildingStaticData
) -> None:
    """Iterate one replica's exit costs towards equilibrium at the alarm, with decaying steps.

    No queue has formed yet, so only predicted waits are used.
    """
    slowness = np.ones(len(static.graph.exit_index), np.float32)
    for iteration in range(_INITIAL_ITERATIONS):
        if not _adjust_exit_costs(
            state, replica_index, static, 0.0, _INITIAL_COST_STEP_M * 0.65**iteration
        ):
            return
        state.replicas[replica_index]["is_rerouted"] = True
        _solve_floor_fields(state, replica_index, static, slowness)


@jit_internal
def update_floor_fields(
    state: BuildingState, replica_index: int, static: BuildingStaticData, now: float
) -> None:
    """Recompute one replica's floor fields from the recent waiting, at `now` seconds."""
    replica = state.replicas[replica_index]
    slowness = np.ones(len(static.graph.exit_index), np.float32)
    decay = math.exp((replica["rerouted_at"] - now) / _DECAY_TIME_S)
    has_delay = _measure_slowness(state.nodes[replica_index], static.graph, decay, slowness)
    has_delay |= _adjust_exit_costs(state, replica_index, static, now, _COST_STEP_M)
    if has_delay or replica["is_rerouted"]:
        _solve_floor_fields(state, replica_index, static, slowness)
    replica["rerouted_at"] = now
    replica["is_rerouted"] = has_delay


@jit_internal
def _adjust_exit_costs(
    state: BuildingState, replica_index: int, static: BuildingStaticData, now: float, step_m: float
) -> bool:
    """Move each exit's cost towards its predicted wait, by about `step_m` at most.

    Returns whether any cost, or its deviation from the prediction, is significant.
    """
    exit_cost = state.exit_cost[replica_index]
    if len(exit_cost) < 2 or not static.routing.is_optimal:
        return False
    excess = _estimate_exit_waits(state, replica_index, static, now)
    min_cost = math.inf
    mean = 0.0
    max_deviation = 0.0
    max_cost = 0.0
    for exit_ in range(len(exit_cost)):
        excess[exit_] = excess[exit_] * DEFAULT_SPEED - exit_cost[exit_]
        mean += excess[exit_] / len(exit_cost)
    for exit_ in range(len(exit_cost)):
        max_deviation = max(max_deviation, abs(excess[exit_] - mean))
    for exit_ in range(len(exit_cost)):
        exit_cost[exit_] += (excess[exit_] - mean) * step_m / max(max_deviation, 2 * step_m)
        min_cost = min(min_cost, exit_cost[exit_])
    for exit_ in range(len(exit_cost)):
        exit_cost[exit_] = min(exit_cost[exit_] - min_cost, _MAX_EXIT_COST_M)
        max_cost = max(max_cost, exit_cost[exit_])
    return max(max_deviation, max_cost) > _MIN_EXIT_COST_M


@jit_internal
def _estimate_exit_waits(
    state: BuildingState, replica_index: int, static: BuildingStaticData, now: float
) -> Floats:
    """Return the seconds that each exit's last arrival would queue, if no route changed."""
    graph = static.graph
    occupants = state.occupants[replica_index]
    arrives_at = np.zeros(len(occupants))
    exit_ = np.full(len(occupants), NONE)
    routes = static.routing.routes.table
    first_seat, next_seat = _group_seats_by_route(occupants, len(routes))
    for route in range(len(routes)):
        seat = first_seat[route]
        if seat == NONE:
            continue
        node_exit = graph.exit_index.copy()
        direction = state.direction[replica_index, routes[route]["offset"] :]
        distance_m = np.zeros(len(node_exit), np.float32)
        path = np.empty(len(node_exit), np.int32)
        while seat != NONE:
            node = occupants[seat]["node"]
            step_count = 0
            while node_exit[node] == NONE:  # until the path joins one already traced
                path[step_count] = node
                step_count += 1
                node = graph.neighbour[node, int(direction[node] + 0.5) & 7]
            for step in range(step_count - 1, -1, -1):
                cell = path[step]
                distance_m[cell] = (
                    distance_m[node] + graph.step_cost_m[cell, int(direction[cell] + 0.5) & 7]
                )
                node_exit[cell] = node_exit[node]
                node = cell
            arrives_at[seat] = (
                max(occupants[seat]["ready_at"], now) + distance_m[node] / DEFAULT_SPEED
            )
            exit_[seat] = node_exit[node]
            seat = next_seat[seat]
    free_at = np.zeros(len(graph.exit_headway_s))
    wait = np.zeros(len(graph.exit_headway_s))
    for arrival in np.argsort(arrives_at):
        if exit_[arrival] != NONE:
            passes_at = max(arrives_at[arrival], free_at[exit_[arrival]])
            wait[exit_[arrival]] = passes_at - arrives_at[arrival]
            free_at[exit_[arrival]] = passes_at + graph.exit_headway_s[exit_[arrival]]
    return wait


@jit_internal
def _solve_floor_fields(
    state: BuildingState, replica_index: int, static: BuildingStaticData, slowness: Floats
) -> None:
    """Solve the floor field of each route that still has occupants."""
    occupants = state.occupants[replica_index]
    routes, sources, free_fields = static.routing.routes
    cost = state.cost[replica_index]
    direction = state.direction[replica_index]
    buffers = create_buffers(len(slowness))
    first_seat, next_seat = _group_seats_by_route(occupants, len(routes))
    for route_index in range(len(routes)):
        seat = first_seat[route_index]
        if seat == NONE:
            continue
        route = routes[route_index]
        offset = route["offset"]
        farthest_m = 0.0
        while seat != NONE:
            buffers.required[occupants[seat]["node"]] = True
            farthest_m = max(farthest_m, free_fields.cost[offset + occupants[seat]["node"]])
            seat = next_seat[seat]
        max_distance_m = farthest_m + route["max_detour_m"]
        for node in range(route["node_start"], route["node_stop"]):
            buffers.settled[node] = free_fields.cost[offset + node] > max_distance_m
        solve_floor_field(
            static.graph,
            route["node_start"],
            free_fields.barred_steps[offset + route["node_start"] : offset + route["node_stop"]],
            sources[route["source_start"] : route["source_stop"]],
            state.exit_cost[replica_index],
            slowness,
            buffers,
        )
        for node in range(route["node_start"], route["node_stop"]):
            buffers.required[node] = False
            index = offset + node
            if buffers.cost[node] < UNREACHABLE:
                cost[index] = buffers.cost[node]
                direction[index] = buffers.direction[node]
            elif free_fields.cost[index] < UNREACHABLE:
                # Fast marching stops at the last occupant. Beyond it, use the free field.
                cost[index] = UNSOLVED_COST_M + free_fields.cost[index]
                direction[index] = free_fields.direction[index]


@jit_internal
def _group_seats_by_route(occupants: Array, route_count: int) -> tuple[Ints, Ints]:
    """Return linked lists of the occupants under way: each route's first seat, each seat's next."""
    first_seat = np.full(route_count, NONE)
    next_seat = np.full(len(occupants), NONE)
    for seat in range(len(occupants)):
        if occupants[seat]["is_inside"] and not occupants[seat]["is_trapped"]:
            next_seat[seat] = first_seat[occupants[seat]["route"]]
            first_seat[occupants[seat]["route"]] = seat
    return first_seat, next_seat


@jit_internal
def _measure_slowness(nodes: Array, graph: CellGraph, decay: float, slowness: Floats) -> bool:
    """Add to `slowness` the ratio of waiting time to walking time around each cell.

    Multiplies the nodes' recent times by `decay`, and returns whether there was any waiting.
    """
    waited = np.zeros(len(slowness), np.float32)
    walked = np.zeros(len(slowness), np.float32)
    has_delay = False
    for cell in range(graph.cell_count):
        node_state = nodes[cell]
        if node_state["recent_wait_s"] + node_state["recent_walk_s"] < _NEGLIGIBLE_S:
            continue
        has_delay |= node_state["recent_wait_s"] >= _NEGLIGIBLE_S
        for step in range(DIRECTION_COUNT + 1):
            neighbour = graph.neighbour[cell, step] if step < DIRECTION_COUNT else cell
            if neighbour != NONE:
                waited[neighbour] += node_state["recent_wait_s"]
                walked[neighbour] += node_state["recent_walk_s"]
        node_state["recent_wait_s"] *= decay
        node_state["recent_walk_s"] *= decay
    for cell in range(graph.cell_count if has_delay else 0):
        slowness[cell] += waited[cell] / (walked[cell] + _PRIOR_WALK_S)
    return has_delay
