"""Insert the trips that are due, in order of departure on each origin edge."""

from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.signals.model.car_following import (
    DECELERATION_M_S2,
    compute_follow_speed,
    compute_stop_speed,
    get_desired_speed,
    get_rear_m,
)
from jostle.worlds.signals.model.lane_lists import add_to_lane, find_neighbors
from jostle.worlds.signals.model.tables import UNLIMITED, Traffic, TrafficTables
from jostle.worlds.streams import normal, substream, uniform

_SPEED_FACTOR_RANGE = (0.2, 2.0)  # SUMO's default
_SPEED_FACTOR_STREAM, _KEEP_STREAM, _ORIGIN_STREAM, _DESTINATION_STREAM = range(-4, 0)


@jit_inline
def start_origin(tables: TrafficTables, episode: Any, origin: Any, origin_index: int) -> None:
    """Reset the queue of an origin edge, and skip the trips that depart before the episode."""
    trip = tables.origin_starts[origin_index]
    end_trip = tables.origin_starts[origin_index + 1]
    while trip < end_trip and tables.trips[trip].depart_s < episode.begin_s:
        trip += 1
    origin.next_due = origin.next_insertion = trip
    origin.backlog = 0
    origin.next_due_s = 0


@jit_inline
def queue_due_trips(
    tables: TrafficTables, episode: Any, origin: Any, origin_index: int, now_s: float
) -> None:
    """Add an origin's trips that are due by `now_s` to its backlog."""
    while origin.next_due_s <= now_s:
        if origin.next_due == tables.origin_starts[origin_index + 1]:
            origin.next_due_s = 1e9
            break
        due_s = (tables.trips[origin.next_due].depart_s - episode.begin_s) / episode.time_scale
        if due_s > now_s:
            origin.next_due_s = due_s
            break
        if _is_kept(tables, episode, origin_index, origin.next_due):
            origin.backlog += 1
            episode.due_count += 1
            episode.delay_s += now_s - due_s
        origin.next_due += 1


@jit_inline
def update_origin(
    tables: TrafficTables, traffic: Traffic, episode: Any, origin: Any, origin_index: int
) -> None:
    """Queue the origin's trips that are now due, insert those that fit, and add their delay."""
    queue_due_trips(tables, episode, origin, origin_index, float(episode.now_s))
    while origin.backlog:
        if _is_kept(tables, episode, origin_index, origin.next_insertion):
            if not _insert_vehicle(tables, traffic, episode, origin.next_insertion):
                break
            origin.backlog -= 1
        origin.next_insertion += 1
    episode.delay_s += origin.backlog


@jit_inline
def _is_kept(tables: TrafficTables, episode: Any, origin_index: int, trip: int) -> bool:
    """Return whether this episode includes `trip`. It favours some origins and destinations."""
    key = episode.rng_key
    origin_draw = uniform(substream(key, _ORIGIN_STREAM), origin_index)
    destination_draw = uniform(substream(key, _DESTINATION_STREAM), tables.trips[trip].destination)
    weight = (1 - episode.keep_spread * origin_draw) * (1 - episode.keep_spread * destination_draw)
    return uniform(substream(key, _KEEP_STREAM), trip) < episode.keep_fraction * weight  # type: ignore[no-any-return]


@jit_inline
def _choose_row(traffic: Traffic, trip: Any) -> int:
    """Return the route row of the departure lane: the emptiest of those that the trip allows."""
    best_row = trip.first_row
    best_space_m = -UNLIMITED
    lane_count = traffic.lanes[traffic.routes[best_row].lane].edge_lane_count
    for row in range(trip.first_row, trip.first_row + lane_count):
        route = traffic.routes[row]
        lane = traffic.lanes[route.lane]
        last_vehicle = traffic.lane_states[route.lane].last_vehicle
        space_m = (
            lane.length_m if last_vehicle == NONE else get_rear_m(traffic.vehicles[last_vehicle])
        )
        if trip.lane_mask >> (row - trip.first_row) & 1 and space_m > best_space_m:
            best_row = row
            best_space_m = space_m
    return best_row  # type: ignore[no-any-return]


@jit_inline
def _insert_vehicle(tables: TrafficTables, traffic: Traffic, episode: Any, trip_index: int) -> bool:
    """Put a trip's vehicle on its first edge if there is space, and return whether there was."""
    slot = episode.slot_count if episode.free_slot == NONE else episode.free_slot
    if slot == len(traffic.vehicles):
        return False
    trip = tables.trips[trip_index]
    row = _choose_row(traffic, trip)
    lane_index = traffic.routes[row].lane
    lane = traffic.lanes[lane_index]
    position_m = f32(
        min(max(trip.start_fraction * lane.length_m, trip.length_m + 0.1), lane.length_m)
    )
    leader, follower = find_neighbors(traffic, lane_index, position_m)
    if follower != NONE:
        other = traffic.vehicles[follower]
        distance_m = position_m - trip.length_m - other.position_m
        safe_speed = compute_follow_speed(other, distance_m, f32(0))
        if distance_m < other.min_gap_m or safe_speed < other.speed - DECELERATION_M_S2:
            return False

    vehicle = traffic.vehicles[slot]
    vehicle.min_gap_m = trip.min_gap_m
    vehicle.headway_s = trip.headway_s
    vehicle.max_speed = trip.max_speed
    deviation = trip.speed_deviation * normal(
        substream(episode.rng_key, _SPEED_FACTOR_STREAM), trip_index
    )
    vehicle.speed_factor = min(
        max(trip.speed_factor + deviation, _SPEED_FACTOR_RANGE[0]), _SPEED_FACTOR_RANGE[1]
    )
    speed = min(trip.depart_speed, get_desired_speed(vehicle, lane))
    if traffic.routes[row].arrival_m >= UNLIMITED:
        speed = min(speed, compute_stop_speed(lane.length_m - position_m))
    if leader != NONE:
        other = traffic.vehicles[leader]
        distance_m = get_rear_m(other) - position_m
        if distance_m < trip.min_gap_m:
            return False
        speed = min(speed, compute_follow_speed(vehicle, distance_m, other.speed))

    if slot == episode.slot_count:
        episode.slot_count += 1
    else:
        episode.free_slot = vehicle.follower
    vehicle.trip = trip_index
    vehicle.row = row
    vehicle.position_m = position_m
    vehicle.speed = speed
    vehicle.speed_cap = UNLIMITED
    vehicle.length_m = trip.length_m
    vehicle.acceleration = trip.acceleration
    vehicle.imperfection = trip.imperfection
    vehicle.next_stop = trip.first_stop if trip.end_stop > trip.first_stop else NONE
    vehicle.dwell_s = vehicle.standing_s = vehicle.waiting_s = vehicle.commit_s = 0
    add_to_lane(traffic, slot, lane_index)
    return True
