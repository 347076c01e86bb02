"""Lane changes: to follow the route, with the help of other drivers, and to gain speed."""

from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.signals.model.car_following import (
    DECELERATION_M_S2,
    compute_braking_distance,
    compute_follow_speed,
    get_desired_speed,
    get_rear_m,
)
from jostle.worlds.signals.model.lane_lists import add_to_lane, find_neighbors, remove_from_lane
from jostle.worlds.signals.model.tables import Traffic

_STRATEGIC_RANGE_S = f32(15)  # at the speed limit, for each lane to cross
_GAIN_INTERVAL_S = 3  # how often a driver compares its lane with an adjacent one
_MIN_GAIN_FRACTION = f32(0.2)  # of the desired speed
_MIN_GAIN_SPEED_M_S = f32(1)
_COOPERATIVE_DECELERATION_M_S2 = f32(2)
_SWAP_AFTER_S = 5  # two vehicles that block each other exchange lanes after standing this long


@jit_inline
def change_lane(traffic: Traffic, slot: int, vehicle_class_mask: int, now_s: int) -> None:
    """Move a vehicle on a multi-lane edge to an adjacent lane, if it needs one and has a gap."""
    vehicle = traffic.vehicles[slot]
    route = traffic.routes[vehicle.row]
    lane = traffic.lanes[vehicle.lane]
    if _is_change_due(route, lane, vehicle):
        direction = 1 if route.shift > 0 else -1
        leader, follower = find_neighbors(traffic, vehicle.lane + direction, vehicle.position_m)
        if _has_gap(traffic, vehicle, leader, follower):
            _move_sideways(traffic, slot, direction)
        else:
            _negotiate_gap(traffic, slot, direction, leader, follower)
        return
    if vehicle.leader == NONE or vehicle.speed < _MIN_GAIN_SPEED_M_S or vehicle.next_stop != NONE:
        return
    turn = now_s + slot
    if turn % _GAIN_INTERVAL_S:
        return
    direction = 1 if turn // _GAIN_INTERVAL_S % 2 else -1
    if not 0 <= lane.index_in_edge + direction < lane.edge_lane_count:
        direction = -direction
    desired_speed = get_desired_speed(vehicle, lane)
    required_speed = _anticipate_speed(traffic, vehicle, vehicle.leader, desired_speed)
    required_speed += _MIN_GAIN_FRACTION * desired_speed
    if (
        required_speed < desired_speed
        and traffic.lanes[vehicle.lane + direction].allowed_class_mask & vehicle_class_mask
        and not _is_change_due(traffic.routes[vehicle.row + direction], lane, vehicle)
    ):
        leader, follower = find_neighbors(traffic, vehicle.lane + direction, vehicle.position_m)
        is_faster = _anticipate_speed(traffic, vehicle, leader, desired_speed) > required_speed
        if is_faster and _has_gap(traffic, vehicle, leader, follower):
            _move_sideways(traffic, slot, direction)


@jit_inline
def _is_change_due(route: Any, lane: Any, vehicle: Any) -> bool:
    """Return whether the lane of `route` leaves the route too soon for `vehicle` to stay on it."""
    range_m = abs(route.shift) * _STRATEGIC_RANGE_S * lane.speed_limit
    return bool(route.shift != 0 and route.continuation_m - vehicle.position_m < range_m)


@jit_inline
def _anticipate_speed(traffic: Traffic, vehicle: Any, leader_slot: int, desired_speed: Any) -> Any:
    if leader_slot == NONE:
        return desired_speed
    leader = traffic.vehicles[leader_slot]
    distance_m = get_rear_m(leader) - vehicle.position_m
    return min(desired_speed, compute_follow_speed(vehicle, distance_m, leader.speed))


@jit_inline
def _is_safe_behind(follower: Any, leader: Any) -> bool:
    """Return whether `follower` has SUMO's secure gap behind `leader`."""
    required_m = compute_braking_distance(follower.speed) + follower.speed * follower.headway_s
    required_m = max(required_m - compute_braking_distance(leader.speed), f32(0))
    return get_rear_m(leader) - follower.position_m >= required_m + follower.min_gap_m  # type: ignore[no-any-return]


@jit_inline
def _has_gap(traffic: Traffic, vehicle: Any, leader: int, follower: int) -> bool:
    if leader != NONE and not _is_safe_behind(vehicle, traffic.vehicles[leader]):
        return False
    return follower == NONE or _is_safe_behind(traffic.vehicles[follower], vehicle)


@jit_inline
def _move_sideways(traffic: Traffic, slot: int, direction: int) -> None:
    vehicle = traffic.vehicles[slot]
    remove_from_lane(traffic, slot)
    vehicle.row += direction
    add_to_lane(traffic, slot, vehicle.lane + direction)


@jit_inline
def _slow_down_behind(follower: Any, leader: Any) -> None:
    """Make `follower` open a gap behind `leader`, which is on an adjacent lane."""
    distance_m = get_rear_m(leader) - follower.position_m
    speed = compute_follow_speed(follower, distance_m - f32(0.5), leader.speed)
    speed = max(speed, follower.speed - _COOPERATIVE_DECELERATION_M_S2)
    follower.speed_cap = min(follower.speed_cap, speed)


@jit_inline
def _negotiate_gap(traffic: Traffic, slot: int, direction: int, leader: int, follower: int) -> None:
    """Adapt the speeds of a blocked vehicle and of its new follower, or swap two blockers."""
    vehicle = traffic.vehicles[slot]
    for is_ahead in (True, False):
        other_slot = leader if is_ahead else follower
        if other_slot == NONE or vehicle.standing_s < _SWAP_AFTER_S:
            continue
        other = traffic.vehicles[other_slot]
        is_beside = (
            abs(other.position_m - vehicle.position_m)
            < max(vehicle.length_m, other.length_m) + other.min_gap_m
        )
        is_opposed = traffic.routes[other.row].shift * direction < 0
        if is_beside and is_opposed and other.standing_s >= _SWAP_AFTER_S:
            _move_sideways(traffic, other_slot, -direction)
            _move_sideways(traffic, slot, direction)
            return
    if leader != NONE:
        other = traffic.vehicles[leader]
        remaining_m = traffic.routes[vehicle.row].continuation_m - other.position_m
        # It passes a much slower vehicle if there is room ahead, and otherwise falls in behind.
        can_pass = (
            vehicle.speed > other.speed + DECELERATION_M_S2 and remaining_m > 3 * vehicle.speed
        )
        if not can_pass:
            _slow_down_behind(vehicle, other)
    # A follower that is beside the vehicle drives on, and the next one lets it in.
    while follower != NONE:
        other = traffic.vehicles[follower]
        gap_m = get_rear_m(vehicle) - other.position_m - other.min_gap_m
        if gap_m + compute_braking_distance(vehicle.speed) >= compute_braking_distance(other.speed):
            _slow_down_behind(other, vehicle)
            return
        follower = other.follower
