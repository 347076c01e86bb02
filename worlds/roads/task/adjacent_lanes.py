"""Observe the lanes beside a car: their cars, and whether it should change to one of them."""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.lane_geometry import may_change_lane
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.kinematics import project_onto_lane
from jostle.worlds.roads.simulation.lane_requests import find_obstruction_m
from jostle.worlds.roads.simulation.lookahead import (
    get_distance_to_lane_end,
    get_required_shift,
)
from jostle.worlds.roads.simulation.occupancy import (
    Leader,
    find_car_behind,
    find_leader,
    make_leader,
)
from jostle.worlds.roads.simulation.parameters import FAR_M, compute_required_deceleration
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.task.observation import (
    ACCELERATION_UNIT,
    CLOSING_UNIT,
    LEFT,
    encode_distance,
)

BLOCKED_GAP_M = 3.0  # a standing car is blocked by anything this near
_LANE_SPEED_HORIZON_S = 6.0
_BYPASS_LENGTH_M = 45.0  # from the tail of an obstruction to where a car can be back in its lane
_ENTERING_M = 0.6  # beyond this lateral offset, a car also follows the new lane's leader


@jit_inline
def observe_adjacent_lanes(
    view: ReplicaView, seat: int, observation: Any, lane_leader: Leader, leader: Leader
) -> Leader:
    """Fill the `side_*`, `ahead_*` and `behind_*` values, and plan how to pass any obstruction.

    Args:
        lane_leader: The car ahead in the ego's lane.
        leader: The car that it follows, which may instead be merging from another lane.

    Returns:
        `leader`, or the car ahead in a lane that the ego is entering if that is more critical.
    """
    car = view.cars[seat]
    car.obstruction_m = find_obstruction_m(view, lane_leader)
    car.bypass_side = car.obstructed_side = 0
    for side in range(2):
        side_leader = _observe_adjacent_lane(view, seat, observation, side, lane_leader)
        direction = 2 * side - 1
        is_entering = (
            direction * car.offset_m > _ENTERING_M and direction * observation.lateral_speed > 0.05
        )
        is_more_critical = (
            side_leader.gap_m + 3 * side_leader.speed < leader.gap_m + 3 * leader.speed
        )
        if is_entering and is_more_critical and side_leader.seat != NONE and side_leader.gap_m > 0:
            leader = side_leader
    return leader


@jit_inline
def encode_following_braking(car: Any, leader: Any, gap_m: float) -> float:
    """Return the encoded braking needed to avoid `leader`, even if that brakes to a stop."""
    braking = compute_required_deceleration(car.speed - leader.speed, gap_m - 1)
    if leader.acceleration < -1 and gap_m > 0:
        rolling_m = leader.speed**2 / (-2 * leader.acceleration)
        braking = max(braking, compute_required_deceleration(car.speed, gap_m - 1 + rolling_m))
    return braking / ACCELERATION_UNIT


@jit_inline
def _plan_bypass(
    view: ReplicaView, car: Any, observation: Any, side: int, side_leader: Leader, side_end_m: float
) -> None:
    """Set `car.obstructed_side` or `car.bypass_side` if a vehicle stops in one of the two lanes.

    The car uses the free lane only if there is room to change back after the obstruction.

    Args:
        side_end_m: How far the car could follow its route in the lane on `side`.
    """
    side_obstruction_m = find_obstruction_m(view, side_leader)
    if side_obstruction_m < car.obstruction_m:
        end_m = get_distance_to_lane_end(view, car, car.lane, car.along_m)
        if min(end_m, car.scheduled_stop_m) > side_obstruction_m + _BYPASS_LENGTH_M:
            car.obstructed_side = 2 * side - 1
    elif (
        min(side_obstruction_m, side_end_m, car.scheduled_stop_m, car.stop_m)
        > car.obstruction_m + _BYPASS_LENGTH_M
        and observation.side_open[side]
        and car.bypass_side * car.shift <= 0
        and _has_parallel_lane(view, car, side, car.obstruction_m)
    ):
        car.bypass_side = 2 * side - 1


@jit_inline
def _has_parallel_lane(view: ReplicaView, car: Any, side: int, distance_m: float) -> bool:
    """Return whether a lane runs on `side` for `distance_m`, with no signal, crossing or ban."""
    for index in range(car.first_segment, car.end_segment):
        segment = view.segments[index]
        lane = view.lanes[segment.lane]
        adjacent_index = lane.left if side == LEFT else lane.right
        if adjacent_index == NONE or lane.keep_clear or lane.program != NONE:
            return False
        if not may_change_lane(lane, 2 * side - 1, car.vehicle_class_mask):
            return False
        if segment.start_m + lane.length_m > distance_m:
            return True
    return False


@jit_inline
def _estimate_lane_speed(car: Any, leader: Leader) -> float:
    """Estimate the mean speed achievable behind `leader` over `_LANE_SPEED_HORIZON_S`."""
    following_speed = leader.speed + max(leader.gap_m, 0.0) / _LANE_SPEED_HORIZON_S
    return float(min(car.desired_speed, following_speed, car.stop_m / _LANE_SPEED_HORIZON_S))


@jit_inline
def _observe_adjacent_lane(
    view: ReplicaView, seat: int, observation: Any, side: int, leader: Leader
) -> Leader:
    """Fill the values for the lane on `side` (RIGHT or LEFT), and return the leader in it."""
    car = view.cars[seat]
    lane = view.lanes[car.lane]
    lane_index = lane.left if side == LEFT else lane.right
    observation.ahead_gap[side] = observation.behind_gap[side] = 1
    if lane_index == NONE:
        return make_leader(NONE, FAR_M, car.speed)
    along_m, _ = project_onto_lane(view, car, view.lanes[lane_index])
    direction = 2 * side - 1
    may_change = car.shift * direction > 0 or may_change_lane(
        lane, direction, car.vehicle_class_mask
    )
    is_allowed = bool(view.lanes[lane_index].allowed_class_mask & car.vehicle_class_mask)
    observation.side_open[side] = may_change and is_allowed
    side_end_m = get_distance_to_lane_end(view, car, lane_index, along_m)
    observation.side_lane_end[side] = encode_distance(side_end_m / 4)
    side_leader = find_leader(view, seat, lane_index, along_m)
    _observe_car_ahead(view, car, observation, side, side_leader)
    _plan_bypass(view, car, observation, side, side_leader, side_end_m)
    follower_seat, distance_m = find_car_behind(view, seat, lane_index, along_m)
    if follower_seat != NONE:
        follower = view.cars[follower_seat]
        gap_m = distance_m - car.rear_m - follower.half_length
        closing_speed = follower.speed - car.speed
        observation.behind_gap[side] = encode_distance(gap_m)
        observation.behind_closing[side] = closing_speed / CLOSING_UNIT
        observation.behind_braking[side] = (
            compute_required_deceleration(closing_speed, gap_m - 1) / ACCELERATION_UNIT
        )
    if car.shift * direction > 0 and car.indicator and car.blocker_seat == NONE:
        car.blocker_seat = side_leader.seat if side_leader.gap_m < BLOCKED_GAP_M else NONE

    change_m = 15 + 3 * car.speed
    is_suitable = observation.side_open[side] and lane.edge != NONE and not car.shift
    is_suitable = (
        is_suitable
        and car.requester_seat[side] == NONE
        and car.obstructed_side != direction
        and _has_adjacent_gap(car, observation, side)
        and _has_parallel_lane(view, car, side, change_m)
    )
    return_position_m = along_m + change_m + 3 * car.desired_speed
    if is_suitable and not get_required_shift(view, car, lane_index, return_position_m):
        gain = max(_estimate_lane_speed(car, side_leader) - _estimate_lane_speed(car, leader), 0.0)
        observation.side_gain[side] = gain / CLOSING_UNIT
    is_heading_there = car.shift * direction > 0 or direction * car.offset_m > _ENTERING_M / 2
    if car.requester_seat[side] != NONE and not is_heading_there:
        requester = view.cars[car.requester_seat[side]]
        ahead = make_leader(car.requester_seat[side], car.requester_gap_m[side], requester.speed)
        _observe_car_ahead(view, car, observation, side, ahead)
    return side_leader


@jit_inline
def _observe_car_ahead(
    view: ReplicaView, car: Any, observation: Any, side: int, ahead: Leader
) -> None:
    """Fill the `ahead_*` values on `side` from the car `ahead`, if there is one."""
    if ahead.seat != NONE:
        other = view.cars[ahead.seat]
        observation.ahead_gap[side] = encode_distance(ahead.gap_m)
        observation.ahead_closing[side] = (car.speed - ahead.speed) / CLOSING_UNIT
        observation.ahead_braking[side] = encode_following_braking(car, other, ahead.gap_m)
        must_swap = car.shift * (2 * side - 1) > 0 and other.indicator == 1 - 2 * side
        observation.ahead_indicating[side] = must_swap or ahead.seat == car.requester_seat[side]


@jit_inline
def _has_adjacent_gap(car: Any, observation: Any, side: int) -> bool:
    """Return whether the lane on `side` has an acceptable gap, or the car is already entering."""
    gap = min(observation.ahead_gap[side], observation.behind_gap[side])
    braking = (
        max(observation.ahead_braking[side], observation.behind_braking[side]) * ACCELERATION_UNIT
    )
    entering = (2 * side - 1) * car.offset_m > _ENTERING_M
    return bool(entering or (gap > encode_distance(2 + 0.5 * car.speed) and braking < 1))
