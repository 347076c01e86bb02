"""Measure how congested each edge is, and find the cars for which another route is faster."""

from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_internal, jit_kernel, jit_no_refcount
from jostle.worlds.roads.demand.lane_choice import UNLIMITED_M
from jostle.worlds.roads.demand.shortest_paths import (
    ROUTE_QUERY,
    QueryBatch,
    RoutingGraph,
    search_routes,
)
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.parameters import STEP_S

SAMPLE_TICKS = 5  # between two measurements
_MIN_SPEED_FRACTION = 0.01  # of the speed limit, on an edge where all cars stand
# No other route can gain more than congestion costs this one, so below this no search is made.
_MIN_DELAY_S = 10.0

# When a trip is routed by current travel times.
REROUTING = build_record_dtype(at_departure=np.bool_, period_ticks=np.int64)


class CongestionMonitor(NamedTuple):
    """The settings and scratch space of `sample_congestion`."""

    lanes: Array
    graph: RoutingGraph  # scratch, for `write_conditions`
    edge_lane_counts: Ints
    trips: Array  # a `REROUTING` record for each trip
    sample_weight: float  # of the latest measurement in the moving average
    totals: Floats  # scratch, shape [edges, 2]: the summed slowdown and the number of cars
    due_seats: Ints  # output, shape [seats]


@jit_no_refcount
def write_conditions(lanes: Array, slowdowns: Floats, graph: RoutingGraph) -> None:
    """Set the travel times and permissions of `graph` from `lanes` and a replica's `slowdowns`."""
    for index in range(len(lanes)):
        graph.times_s[index] = _compute_travel_time_s(lanes[index], slowdowns)
        graph.allowed_class_masks[index] = lanes[index].allowed_class_mask


@jit_inline
def _compute_travel_time_s(lane: Any, slowdowns: Floats) -> float:
    slowdown = 0.0 if lane.edge == NONE else slowdowns[lane.edge]
    return float(lane.length_m / (lane.speed_limit * max(1 - slowdown, _MIN_SPEED_FRACTION)))


@jit_kernel
def sample_congestion(
    monitor: CongestionMonitor,
    cars: Array,
    seats: Ints,
    tick: int,
    slowdowns: Floats,
    routes: Array,
) -> int:
    """Update a replica's `slowdowns`, and list the cars that are due to take a faster route.

    Args:
        seats: The occupied seats of `cars`.

    Returns:
        The number of entries written to `monitor.due_seats`.
    """
    _update_slowdowns(monitor, cars, seats, slowdowns)
    due_count = 0
    has_conditions = False
    for seat in seats:
        if not _is_due(monitor, tick, cars[seat], routes, slowdowns):
            continue
        if not has_conditions:
            write_conditions(monitor.lanes, slowdowns, monitor.graph)
            has_conditions = True
        if not _is_on_fastest_route(monitor, cars[seat], routes):
            monitor.due_seats[due_count] = seat
            due_count += 1
    return due_count


@jit_internal
def _is_on_fastest_route(monitor: CongestionMonitor, car: Any, routes: Array) -> bool:
    """Return whether the rest of the car's route is the fastest in `monitor.graph`."""
    lanes = monitor.lanes
    last_leg = car.leg + 0
    while routes[last_leg].arrival_m >= UNLIMITED_M:
        last_leg += lanes[routes[last_leg].lane].edge_lane_count
    source_count = lanes[routes[car.leg].lane].edge_lane_count + 0
    goal_count = lanes[routes[last_leg].lane].edge_lane_count + 0
    set_lanes = np.arange(source_count + goal_count)
    set_lanes[:source_count] += routes[car.leg].lane
    set_lanes[source_count:] += routes[last_leg].lane - source_count
    queries = np.zeros(1, ROUTE_QUERY)
    queries[0].max_speed = car.max_speed
    queries[0].vehicle_class_mask = car.vehicle_class_mask
    queries[0].goals = 1
    set_starts = np.array([0, source_count, source_count + goal_count])
    leg = car.leg + 0
    for edge in search_routes(monitor.graph, QueryBatch(queries, set_starts, set_lanes))[1]:
        if leg > last_leg or edge != lanes[routes[leg].lane].edge:
            return False
        leg += lanes[routes[leg].lane].edge_lane_count
    return True


@jit_inline
def _update_slowdowns(
    monitor: CongestionMonitor, cars: Array, seats: Ints, slowdowns: Floats
) -> None:
    for seat in seats:
        car = cars[seat]
        lane = monitor.lanes[car.lane]
        can_be_passed = car.is_parked or (car.dwell_s > 0 and lane.edge_lane_count > 1)
        if lane.edge != NONE and not can_be_passed:
            monitor.totals[lane.edge, 0] += max(1 - car.speed / lane.speed_limit, 0.0)
            monitor.totals[lane.edge, 1] += 1
    for edge in range(len(slowdowns)):
        # As in SUMO, an empty lane counts as one car at the speed limit.
        car_count = max(monitor.totals[edge, 1], monitor.edge_lane_counts[edge])
        change = monitor.totals[edge, 0] / car_count - slowdowns[edge]
        slowdowns[edge] += monitor.sample_weight * change
        monitor.totals[edge, 0] = monitor.totals[edge, 1] = 0.0


@jit_inline
def _is_due(
    monitor: CongestionMonitor, tick: int, car: Any, routes: Array, slowdowns: Floats
) -> bool:
    trip = monitor.trips[car.trip]
    age_ticks = tick - car.depart_tick
    if trip.period_ticks:
        return bool(age_ticks % trip.period_ticks < SAMPLE_TICKS)
    if not trip.at_departure or age_ticks >= SAMPLE_TICKS:
        return False
    delay_s = 0.0
    leg = car.leg + 0
    while routes[leg].arrival_m >= UNLIMITED_M:
        lane = monitor.lanes[routes[leg].lane]
        if leg != car.leg:
            free_flow_s = 0.0 if lane.has_speed_sign else lane.length_m / lane.speed_limit
            delay_s += _compute_travel_time_s(lane, slowdowns) - free_flow_s
        leg += lane.edge_lane_count
    return delay_s > _MIN_DELAY_S


def compute_sample_weight(averaging_s: float) -> float:
    """Return the weight that gives an exponential average the lag of a window of `averaging_s`."""
    return min(2 / (averaging_s / (SAMPLE_TICKS * STEP_S) + 1), 1.0)
