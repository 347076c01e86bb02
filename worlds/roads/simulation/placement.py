"""Choose a new car's lane, position and speed by SUMO's rules, and check that they are safe."""

import math
from typing import Any, NamedTuple

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.demand.trips import LaneRule, PositionRule, SpeedRule
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.lookahead import (
    compute_desired_speed,
    get_distance_to_lane_end,
    scan_path,
)
from jostle.worlds.roads.simulation.occupancy import find_car_behind, find_leader, get_bin_index
from jostle.worlds.roads.simulation.parameters import FAR_M, FIRM_BRAKING_M_S2, MIN_GAP_M
from jostle.worlds.roads.simulation.state import NetworkTables, ReplicaView
from jostle.worlds.roads.simulation.vehicle_body import get_length_m

_BRAKING_M_S2 = 2.0  # the most braking that an insertion demands of a car, unless its speed is set
_RANDOM_ATTEMPT_COUNT = 10  # of `PositionRule.RANDOM_FREE`
_FREE_SPACING_M = 4.0  # between the positions that `PositionRule.FREE` tries
_POSITION_EPSILON_M = 0.1  # SUMO's margin at the ends of a lane


class _LaneTraffic(NamedTuple):
    """A summary of the cars in one lane."""

    car_count: int
    speed_sum: float
    last_seat: int  # of the rearmost car, or NONE
    last_m: float  # the position of its centre, or the lane's length


@jit_inline
def _summarize_lane(view: ReplicaView, lane: Any) -> _LaneTraffic:
    car_count = 0
    speed_sum = 0.0
    last_seat = NONE
    last_m = lane.length_m + 0.0
    for bin_index in range(lane.first_bin, get_bin_index(lane, lane.length_m) + 1):
        index = view.mark_heads[bin_index]
        while index != NONE:
            mark = view.marks[index]
            if mark.along_m < lane.length_m:
                car_count += 1
                speed_sum += view.cars[mark.seat].speed
            if mark.along_m < last_m:
                last_seat = mark.seat
                last_m = mark.along_m
            index = mark.next
    return _LaneTraffic(car_count, speed_sum, last_seat, last_m)


@jit_inline
def choose_lane(view: ReplicaView, car: Any, departure: Any, sample: float) -> int:
    """Return the position in its edge of the lane to try, or NONE if all candidates are closed.

    Args:
        sample: A uniform random number in [0, 1).
    """
    first_lane = view.routes[car.leg].lane
    is_gap_known = departure.position_rule in (
        PositionRule.BASE.value,
        PositionRule.GIVEN.value,
        PositionRule.LAST.value,
    )
    best_offset = NONE
    best_score = -math.inf
    fastest_last_speed = 0.0
    candidate_count = 0
    lane_mask = _get_open_lane_mask(view, departure, first_lane)
    for offset in range(view.lanes[first_lane].edge_lane_count):
        lane = view.lanes[first_lane + offset]
        if not lane_mask >> offset & 1:
            continue
        if lane_mask == 1 << offset:
            return offset
        candidate_count += 1
        if departure.lane_rule == LaneRule.RANDOM.value:
            # Reservoir sampling, which reuses the fraction that each choice leaves of `sample`.
            sample *= candidate_count
            best_offset = offset if sample < 1 else best_offset
            sample = sample if sample < 1 else (sample - 1) / (candidate_count - 1)
            continue
        if compute_desired_speed(view, lane, car) < fastest_last_speed:
            break
        traffic = _summarize_lane(view, lane)
        gap_m = traffic.last_m / lane.length_m - departure.start_fraction
        score = gap_m if is_gap_known and gap_m > 0 else -1.0 - traffic.car_count
        if score > best_score:
            best_offset = offset
            best_score = score
        if departure.lane_rule == LaneRule.BEST_PROB.value and traffic.last_seat != NONE:
            last_speed = compute_desired_speed(view, lane, view.cars[traffic.last_seat])
            fastest_last_speed = max(fastest_last_speed, last_speed)
    return best_offset


@jit_inline
def _get_open_lane_mask(view: ReplicaView, departure: Any, first_lane: int) -> int:
    """Return a departure's `lane_mask` without closed lanes, or else any lane that is open."""
    open_mask = 0
    for offset in range(view.lanes[first_lane].edge_lane_count):
        if view.lanes[first_lane + offset].allowed_class_mask & departure.vehicle_class_mask:
            open_mask |= 1 << offset
    lane_mask = int(departure.lane_mask & open_mask)
    return lane_mask if lane_mask or departure.lane_rule == LaneRule.GIVEN.value else open_mask


@jit_inline
def count_position_attempts(departure: Any, lane: Any) -> int:
    """Return how many positions in `lane` a departure may try in one step."""
    if departure.position_rule not in (PositionRule.FREE.value, PositionRule.RANDOM_FREE.value):
        return 1
    random_count = _RANDOM_ATTEMPT_COUNT * (departure.position_rule != PositionRule.FREE.value)
    return int(random_count + lane.length_m // _FREE_SPACING_M + 1)


@jit_inline
def choose_position(
    view: ReplicaView, car: Any, departure: Any, attempt: int, sample: float
) -> float:
    """Return the position of the front bumper to try, in metres along `car.lane`.

    Args:
        attempt: The number of positions that have failed in this step.
        sample: A uniform random number in [0, 1).
    """
    lane = view.lanes[car.lane]
    rule = departure.position_rule
    if rule == PositionRule.RANDOM_FREE.value:
        attempt -= _RANDOM_ATTEMPT_COUNT
        rule = PositionRule.RANDOM.value if attempt < 0 else PositionRule.FREE.value
    front_m = departure.start_fraction * lane.length_m + 0.0
    if rule == PositionRule.RANDOM.value:
        front_m = sample * lane.length_m
    elif rule == PositionRule.FREE.value:
        front_m = attempt * _FREE_SPACING_M
    elif rule == PositionRule.LAST.value:
        front_m = _find_position_behind_last(view, car, lane)
    min_front_m = 0.0 if departure.may_overhang else get_length_m(car) + _POSITION_EPSILON_M
    return float(min(max(front_m, min_front_m), departure.max_start_fraction * lane.length_m))


@jit_inline
def _find_position_behind_last(view: ReplicaView, car: Any, lane: Any) -> float:
    """Return a position a safe distance behind the lane's last car, or at the lane's end."""
    speed = compute_desired_speed(view, lane, car)
    front_m = lane.length_m - _POSITION_EPSILON_M
    if lane.successor != NONE and view.lanes[lane.successor].has_conflict:
        front_m -= lane.speed_limit  # the stop line may be set back
    traffic = _summarize_lane(view, lane)
    if traffic.last_seat != NONE:
        other = view.cars[traffic.last_seat]
        braking_m = max(speed**2 - other.speed**2, 0.0) / (2 * _BRAKING_M_S2)
        gap_m = MIN_GAP_M + 1 + car.headway_s * speed + braking_m
        front_m = min(front_m, traffic.last_m - other.rear_m - gap_m)
    return float(front_m)


@jit_inline
def choose_speed(view: ReplicaView, car: Any, departure: Any, sample: float) -> float:
    """Return the speed, in m/s, that a departure asks for in `car.lane`.

    Args:
        sample: A uniform random number in [0, 1).
    """
    lane = view.lanes[car.lane]
    rule = departure.speed_rule
    speed = compute_desired_speed(view, lane, car)
    if rule == SpeedRule.GIVEN.value:
        return float(min(departure.speed, speed))
    if rule == SpeedRule.RANDOM.value:
        return sample * speed
    if rule == SpeedRule.SPEED_LIMIT.value:
        return float(min(lane.speed_limit, speed))
    if rule in (SpeedRule.AVG.value, SpeedRule.LAST.value):
        traffic = _summarize_lane(view, lane)
        if traffic.last_seat == NONE:
            return float(min(lane.speed_limit, speed)) if rule == SpeedRule.AVG.value else speed
        if rule == SpeedRule.AVG.value:
            return min(traffic.speed_sum / traffic.car_count, speed)
        return float(min(view.cars[traffic.last_seat].speed, speed))
    return speed


@jit_inline
def try_set_speed(
    view: ReplicaView,
    tables: NetworkTables,
    replica: Any,
    seat: int,
    is_speed_fixed: bool,
    first_segment: int,
) -> bool:
    """Lower a placed car's speed to the highest safe one; return whether both its gaps are safe.

    Args:
        is_speed_fixed: Whether only the road, and not the car ahead, may lower the speed.
        first_segment: First unused entry of `view.segments`, for the car's path.
    """
    car = view.cars[seat]
    scan_path(view, tables.signals, replica, seat, first_segment)
    free_m = min(
        car.stop_m, car.yellow_m, get_distance_to_lane_end(view, car, car.lane, car.along_m) - 15
    )
    for index in range(car.first_segment + 1, car.end_segment):
        lane = view.lanes[view.segments[index].lane]
        if lane.has_conflict and (lane.keep_clear or lane.program != NONE):
            free_m = min(free_m, view.segments[index].start_m - car.half_length - 1)
    braking = FIRM_BRAKING_M_S2 if is_speed_fixed else _BRAKING_M_S2
    speed = min(car.speed, car.safe_speed, math.sqrt(2 * braking * max(free_m, 0.0)))

    leader = find_leader(view, seat, car.lane, car.along_m)
    surplus_gap_m = leader.gap_m - car.min_gap_m - car.headway_s * min(speed, leader.speed)
    if surplus_gap_m < 0:
        return False
    car.speed = min(speed, math.sqrt(leader.speed**2 + braking * surplus_gap_m))
    if is_speed_fixed and car.speed < speed - 1e-3:
        return False
    follower_seat, distance_m = find_car_behind(view, seat, car.lane, car.along_m)
    if distance_m < FAR_M:
        other = view.cars[follower_seat]
        braking_m = max(other.speed**2 - car.speed**2, 0.0) / (2 * _BRAKING_M_S2)
        surplus_gap_m = distance_m - car.rear_m - other.half_length - MIN_GAP_M
        return bool(surplus_gap_m > 0.8 * other.speed + braking_m)
    return True
