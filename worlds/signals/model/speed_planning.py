"""Choose a vehicle's next speed, from the lanes and junctions ahead on its route."""

from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.signals.model.car_following import (
    DECELERATION_M_S2,
    HALTING_SPEED_M_S,
    compute_approach_speed,
    compute_braking_distance,
    compute_follow_speed,
    compute_stop_speed,
    get_desired_speed,
    get_rear_m,
)
from jostle.worlds.signals.model.junctions import (
    compute_foe_speed,
    find_stop_distance,
    reserve_link,
)
from jostle.worlds.signals.model.tables import UNLIMITED, Traffic

_RESERVATION_HORIZON_S = f32(6)
_DIVERGENCE_M = f32(2)  # a rear that is this close to a fork blocks all of its links
_MAX_OVERHANG_M = f32(12)  # how far the rear of a vehicle may reach back from the next lane
_MAX_LOOKAHEAD_LINKS = 12


@jit_inline
def compute_free_speed(traffic: Traffic, vehicle: Any) -> Any:
    """Return the speed that `vehicle` can reach in the next step, on an empty road."""
    desired_speed = get_desired_speed(vehicle, traffic.lanes[vehicle.lane])
    speed = max(desired_speed, vehicle.speed - DECELERATION_M_S2)
    return min(vehicle.speed + vehicle.acceleration, speed)


@jit_inline
def plan_speed(traffic: Traffic, slot: int, max_speed: Any, now_s: int) -> Any:
    """Return a vehicle's highest safe speed up to `max_speed`, and reserve its next links."""
    vehicle = traffic.vehicles[slot]
    speed = max_speed
    has_leader = vehicle.leader != NONE
    if has_leader:
        leader = traffic.vehicles[vehicle.leader]
        distance_m = get_rear_m(leader) - vehicle.position_m
        speed = min(speed, compute_follow_speed(vehicle, distance_m, leader.speed))
        if speed < HALTING_SPEED_M_S:
            return speed
    # Beyond `reaction_m`, no other vehicle can lower the speed, but links are still reserved.
    reaction_m = compute_braking_distance(speed) + speed * vehicle.headway_s + vehicle.min_gap_m
    reaction_m += _MAX_OVERHANG_M
    horizon_m = max(reaction_m, _RESERVATION_HORIZON_S * speed)

    # `start_m` is the distance to the start of `lane_index`.
    lane_index = vehicle.lane
    row = vehicle.row
    start_m = -vehicle.position_m
    is_passing = True
    for _ in range(2 * _MAX_LOOKAHEAD_LINKS):
        lane = traffic.lanes[lane_index]
        state = traffic.lane_states[lane_index]
        is_link = lane.edge == NONE
        if is_link and (lane.program != NONE or lane.end_foe > lane.first_foe):
            stop_m = find_stop_distance(traffic, vehicle, lane_index, row, start_m, now_s)
            if stop_m < UNLIMITED:
                speed = min(speed, compute_stop_speed(stop_m))
                is_passing = False
                if stop_m <= start_m:
                    break
            if lane.end_foe > lane.first_foe:
                if start_m < reaction_m - _MAX_OVERHANG_M:
                    speed = min(speed, compute_foe_speed(traffic, slot, lane_index, start_m))
                if is_passing and speed > HALTING_SPEED_M_S and start_m + lane.yield_line_m >= 0:
                    reserve_link(traffic, vehicle, lane_index, start_m, now_s)
        if lane_index != vehicle.lane and start_m < reaction_m:
            desired_speed = get_desired_speed(vehicle, lane)
            if desired_speed < speed:
                speed = min(speed, compute_approach_speed(start_m, desired_speed))
            if not has_leader and state.last_vehicle != NONE:
                has_leader = True
                leader = traffic.vehicles[state.last_vehicle]
                distance_m = start_m + get_rear_m(leader)
                follow_speed = compute_follow_speed(vehicle, distance_m, leader.speed)
                speed = min(speed, follow_speed)
        start_m += lane.length_m
        if start_m > horizon_m:
            break
        if not has_leader and start_m < reaction_m and state.exit_vehicle != NONE:
            leader = traffic.vehicles[state.exit_vehicle]
            overhang_m = leader.length_m - f32(leader.odometer_m - state.exit_odometer_m)
            if overhang_m > -_DIVERGENCE_M:
                speed = min(
                    speed, compute_follow_speed(vehicle, start_m - overhang_m, leader.speed)
                )
        if is_link:
            lane_index = lane.successor
            continue
        route = traffic.routes[row]
        if route.arrival_m < UNLIMITED:
            break
        if route.link == NONE:  # it must change lanes before the end of this one
            return min(speed, compute_stop_speed(start_m - f32(0.1)))
        lane_index = route.link
        row = route.next_row
    return speed
