"""The kernels that choose each occupant's route.

Under `local` and `nearest` route choice, an occupant heads for one portal of its storey or stair.
It knows the distances in the empty building, and the closures that it has seen. Under `optimal`,
it follows the whole building's floor field for the current closures.
"""

import math
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.building.constants import CELL_M, DEFAULT_SPEED, TICK_S
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.building.simulation.escape_plans import (
    EscapePlan,
    create_escape_plan,
    update_escape_plan,
)
from jostle.worlds.building.simulation.state import BuildingState
from jostle.worlds.building.simulation.static_data import (
    UNREACHABLE,
    UNSOLVED_COST_M,
    BuildingStaticData,
    RoutingData,
)
from jostle.worlds.building.simulation.visibility import VISIBILITY_RANGE_M
from jostle.worlds.common.jit import jit_inline, jit_internal

_CLOSING_LEAD_S = 2 * TICK_S  # a step that started any later would end after the closure
# An occupant gives up its planned portal only to save a fraction of the time to it, or a fixed time
# once it has queued. These values are assumptions that give a preference for the nearest exit.
_MIN_SAVING_FRACTION = 0.3
_MIN_SAVING_S = 2.0
_COMMITTED_AFTER_S = 5.0
_COMMITTED_SAVING_S = 60.0
_BIN_COUNT = int(VISIBILITY_RANGE_M / CELL_M) + 2


@jit_internal
def update_routes(
    state: BuildingState, replica_index: int, static: BuildingStaticData, now: float
) -> bool:
    """Choose a route for each occupant who has none, has finished it, or has seen a closure.

    Returns whether an occupant has become trapped.
    """
    routing = static.routing
    replica = state.replicas[replica_index]
    is_new_phase = False
    while routing.closures.starts_at[replica["phase"] + 1] < now + _CLOSING_LEAD_S:
        replica["phase"] += 1
        is_new_phase = True
    occupants = state.occupants[replica_index]
    if routing.is_optimal:
        return is_new_phase and _assign_optimal_routes(occupants, static, replica["phase"])
    closed = routing.closures.masks[replica["phase"]]
    if not (is_new_phase or closed or routing.network.leg_m.shape[1]):
        return False

    plan = create_escape_plan(routing.network)
    informed_plan = create_escape_plan(routing.network)  # of an occupant who knows every closure
    all_exits = len(routing.network.exit_sets) - 1
    has_trapped = False
    for seat in range(len(occupants)):
        occupant = occupants[seat]
        if not occupant["is_inside"]:
            continue
        section = static.graph.section[occupant["node"]]
        route: Any = np.int64(occupant["route"])
        has_entered = route == NONE or routing.network.portals[route]["section"] != section
        has_learned = closed and _observe_closures(routing, occupant, section, closed)
        if has_entered:
            occupant["queued_s"] = 0
        if has_entered or has_learned:
            exit_set = static.occupants.exit_set[static.occupants.group[seat]]
            entry_portal = route if has_entered else NONE
            route = _plan_route(routing, plan, occupant, section, exit_set, entry_portal)
            if route == NONE:
                occupant["is_trapped"] = True
                route = routing.network.section_offsets[section]
            occupant["route"] = occupant["planned_route"] = route
            occupant["remaining_m"] = plan.remaining_m[route]
        if closed and (has_entered or is_new_phase):
            update_escape_plan(informed_plan, routing.network, all_exits, closed)
            if _find_nearest_portal(routing, informed_plan, occupant["node"], section) == NONE:
                occupant["is_trapped"] = True
        has_trapped |= occupant["is_trapped"]
    return has_trapped


@jit_inline
def _assign_optimal_routes(occupants: Array, static: BuildingStaticData, phase: int) -> bool:
    """Route each occupant to its own exits, or else to any. Return whether one is trapped."""
    routes = static.routing.routes
    set_count = len(static.routing.network.exit_sets)
    has_trapped = False
    for seat in range(len(occupants)):
        occupant = occupants[seat]
        if not occupant["is_inside"]:
            continue
        for exit_set in (static.occupants.exit_set[static.occupants.group[seat]], set_count - 1):
            occupant["route"] = phase * set_count + exit_set
            index = routes.table[occupant["route"]]["offset"] + occupant["node"]
            occupant["is_trapped"] = routes.fields.cost[index] == UNREACHABLE
            if not occupant["is_trapped"]:
                break
        has_trapped |= occupant["is_trapped"]
    return has_trapped


@jit_inline
def _observe_closures(routing: RoutingData, occupant: Any, section: int, closed: int) -> bool:
    """Add the closed portals in sight to those that `occupant` knows. Return whether any is new."""
    known = occupant["known_closed"]
    offsets = routing.network.section_offsets
    for portal in range(offsets[section], offsets[section + 1] if closed != known else 0):
        bit = routing.network.portals[portal]["closure_bit"] & closed
        index = routing.routes.table[portal]["offset"] + occupant["node"]
        if bit and routing.routes.fields.is_visible[index]:
            occupant["known_closed"] |= bit
    return bool(occupant["known_closed"] != known)


@jit_inline
def _plan_route(
    routing: RoutingData,
    plan: EscapePlan,
    occupant: Any,
    section: int,
    exit_set: int,
    entry_portal: int | np.int64,
) -> int:
    """Update `plan` for `occupant`, and return the portal to take next, or `NONE`.

    If its own `exit_set` cannot be reached, it takes any exit. If it has just come through
    `entry_portal`, it continues as planned, so that it does not turn back in a stair's doorway.
    """
    node = occupant["node"]
    for candidate_set in (exit_set, len(routing.network.exit_sets) - 1):
        update_escape_plan(plan, routing.network, candidate_set, occupant["known_closed"])
        portal = NONE if entry_portal == NONE else plan.next_portal[entry_portal]
        if portal == NONE or _get_distance(routing, portal, node) == UNREACHABLE:
            portal = _find_nearest_portal(routing, plan, node, section)
        if portal != NONE:
            return portal
    return NONE


@jit_inline
def _get_distance(routing: RoutingData, portal: int, node: int) -> Any:
    """Return the unimpeded distance from `node` to a `portal` of the same section."""
    return routing.routes.fields.cost[routing.routes.table[portal]["offset"] + node]


@jit_inline
def _find_nearest_portal(routing: RoutingData, plan: EscapePlan, node: int, section: int) -> int:
    """Return the portal of `section` on the shortest way out from `node`, or `NONE`."""
    offsets = routing.network.section_offsets
    nearest = NONE
    min_distance_m = float(UNREACHABLE)
    for portal in range(offsets[section], offsets[section + 1]):
        distance_m = _get_distance(routing, portal, node) + plan.remaining_m[portal]
        if distance_m < min_distance_m:
            nearest = portal
            min_distance_m = distance_m
    return nearest


@jit_internal
def avoid_visible_queues(
    state: BuildingState, replica_index: int, static: BuildingStaticData, now: float
) -> None:
    """Let each walking occupant change to a portal in sight, if its queue is enough shorter.

    Occupants decide from the front of each queue backwards, and each sees the earlier decisions.
    """
    routing = static.routing
    if len(routing.network.portals) < 2:
        return
    occupants = state.occupants[replica_index]
    queues = np.zeros((len(routing.network.portals), _BIN_COUNT), np.int32)
    seats = np.empty(len(occupants), np.int64)
    distances_m = np.empty(len(occupants))
    seat_count = _count_queues(routing, occupants, now, queues, seats, distances_m)
    ordered_seats = seats[np.argsort(distances_m[:seat_count])]
    plan = create_escape_plan(routing.network)
    _review_routes(static, plan, queues, state.cost[replica_index], occupants, ordered_seats)


@jit_inline
def _count_queues(
    routing: RoutingData,
    occupants: Array,
    now: float,
    queues: Ints,
    seats: Ints,
    distances_m: Floats,
) -> int:
    """Fill `queues`, list each walking occupant's seat and distance, and return their count."""
    seat_count = 0
    for seat in range(len(occupants)):
        occupant = occupants[seat]
        has_started = occupant["step_started_at"] >= 0 or occupant["ready_at"] <= now
        if occupant["is_inside"] and has_started and not occupant["is_trapped"]:
            distance_m = _get_distance(routing, occupant["route"], occupant["node"])
            if _is_visible(routing, occupant["route"], occupant["node"]):
                queues[occupant["route"], int(distance_m / CELL_M) + 1] += 1
            seats[seat_count] = seat
            distances_m[seat_count] = distance_m
            seat_count += 1
    for portal in range(len(queues)):
        for distance_bin in range(1, _BIN_COUNT):
            queues[portal, distance_bin] += queues[portal, distance_bin - 1]
    return seat_count


@jit_inline
def _review_routes(
    static: BuildingStaticData,
    plan: EscapePlan,
    queues: Ints,
    cost: Floats,
    occupants: Array,
    seats: Ints,
) -> None:
    """Change the route of each of `seats` that sees a quicker portal, in order."""
    routing = static.routing
    for seat in seats:
        occupant = occupants[seat]
        section = static.graph.section[occupant["node"]]
        if not _has_visible_alternative(routing, occupant, section):
            continue
        exit_set = static.occupants.exit_set[static.occupants.group[seat]]
        _plan_route(routing, plan, occupant, section, exit_set, np.int64(NONE))
        portal = _find_quicker_portal(routing, plan, queues, cost, occupant)
        if portal != NONE:
            _add_to_queue(routing, queues, occupant, -1)
            occupant["route"] = portal
            occupant["remaining_m"] = plan.remaining_m[portal]
            _add_to_queue(routing, queues, occupant, 1)


@jit_inline
def _is_visible(routing: RoutingData, portal: int, node: int) -> Any:
    return routing.routes.fields.is_visible[routing.routes.table[portal]["offset"] + node]


@jit_inline
def _has_visible_alternative(routing: RoutingData, occupant: Any, section: int) -> bool:
    offsets = routing.network.section_offsets
    for portal in range(offsets[section], offsets[section + 1]):
        if portal != occupant["route"] and _is_visible(routing, portal, occupant["node"]):
            return True
    return False


@jit_inline
def _add_to_queue(routing: RoutingData, queues: Ints, occupant: Any, change: int) -> None:
    """Update `queues`: how many are in sight of each portal, and nearer than each distance bin."""
    portal = occupant["route"]
    if _is_visible(routing, portal, occupant["node"]):
        own_bin = int(_get_distance(routing, portal, occupant["node"]) / CELL_M)
        for distance_bin in range(own_bin + 1, _BIN_COUNT):
            queues[portal, distance_bin] += change


@jit_inline
def _estimate_time(routing: RoutingData, queues: Ints, portal: int, occupant: Any) -> float:
    """Return the seconds until `occupant` would pass a `portal` that is in sight."""
    distance_m = _get_distance(routing, portal, occupant["node"])
    ahead_count = queues[portal, int(distance_m / CELL_M)]
    queue_s = ahead_count * routing.network.portals[portal]["headway_s"]
    return float(max(distance_m / occupant["speed"], queue_s))


@jit_inline
def _find_quicker_portal(
    routing: RoutingData, plan: EscapePlan, queues: Ints, cost: Floats, occupant: Any
) -> int:
    """Return the portal in sight that `occupant` should change to, or `NONE`."""
    node = occupant["node"]
    speed = occupant["speed"]
    own_portal = occupant["route"]
    is_committed = occupant["queued_s"] > _COMMITTED_AFTER_S
    own_s = _get_distance(routing, own_portal, node) / speed
    if _is_visible(routing, own_portal, node):
        own_s = _estimate_time(routing, queues, own_portal, occupant)
    elif is_committed:  # it stands in a queue whose head it cannot see
        cost_m = cost[routing.routes.table[own_portal]["offset"] + node]
        own_s = max(own_s, cost_m / DEFAULT_SPEED if cost_m < UNSOLVED_COST_M else 0.0)
    saving_s = _COMMITTED_SAVING_S if is_committed else _MIN_SAVING_FRACTION * own_s
    own_s += plan.remaining_m[own_portal] / speed - _MIN_SAVING_S

    section = routing.network.portals[own_portal]["section"]
    offsets = routing.network.section_offsets
    quickest = NONE
    min_s = math.inf
    for portal in range(offsets[section], offsets[section + 1]):
        if portal == own_portal or not _is_visible(routing, portal, node):
            continue
        seconds = _estimate_time(routing, queues, portal, occupant)
        seconds += plan.remaining_m[portal] / speed
        max_s = own_s if portal == occupant["planned_route"] else own_s - saving_s
        if seconds < min(min_s, max_s) and not _is_round_trip(routing, plan, portal):
            quickest = portal
            min_s = seconds
    return quickest


@jit_inline
def _is_round_trip(routing: RoutingData, plan: EscapePlan, portal: int) -> bool:
    """Return whether the way on from `portal` comes back, and so only rejoins a queue in sight."""
    portals = routing.network.portals
    section = portals[portal]["section"]
    portal = plan.next_portal[portal]
    while portal != NONE and portals[portal]["section"] != section:
        portal = plan.next_portal[portal]
    return bool(portal != NONE)
