"""Scan each car's upcoming lanes for signals, stops, speed limits and required lane changes."""

import math
from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.demand.lane_choice import STOP_OVERRUN_M, UNLIMITED_M
from jostle.worlds.roads.network.lane_geometry import (
    APPROACH_DECELERATION_M_S2,
    get_nearest_point,
    get_stop_line_m,
    interpolate_pose,
)
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.network.signal_programs import SignalState
from jostle.worlds.roads.network.signal_tables import SignalTables
from jostle.worlds.roads.simulation.kinematics import get_next_lane
from jostle.worlds.roads.simulation.parameters import FAR_M, FIRM_BRAKING_M_S2
from jostle.worlds.roads.simulation.scheduled_stops import (
    AT_STOP_LINE_M,
    STOPPED_M_S,
    get_next_stop,
    must_halt,
)
from jostle.worlds.roads.simulation.signals import (
    compute_time_to_red,
    get_signal_state,
    record_detection,
)
from jostle.worlds.roads.simulation.state import MAX_SEGMENTS, ReplicaView
from jostle.worlds.roads.simulation.stretch import get_extra_length_m

LINE_TOLERANCE_M = 0.1  # a bumper may rest this far over a stop line
NO_SIGNAL = -1
_REACTION_S = 0.7
_PLANNED_SHORTFALL_M = 2.0  # a driver comes to rest about this far before a scheduled stop
_COMMITTED_BRAKING_M_S2 = 2.0
_HARD_BRAKING_M_S2 = 6.0
# How far ahead each lane change is planned. With less, cars would have to merge into queues.
_MIN_HORIZON_M = 420.0
_HORIZON_S = 40.0  # at the speed limit, less the next value
_HORIZON_OFFSET_M_S = 7.0
_INDICATING_SPEED_FRACTION = (
    0.7  # of the limit. A slower car indicates as early as one at this speed
)
_YELLOW_MARGIN_S = 0.4  # a car passes on yellow only if it crosses this long before red
_CHANGE_STARTED_M = 0.3  # lateral offset beyond which a lane change is in progress


@jit_inline
def compute_lookahead_range(speed: float) -> float:
    """Return how many metres ahead a car scans its path at `speed` (m/s)."""
    return min(35.0 + 6.5 * speed, 250.0)


@jit_inline
def compute_desired_speed(view: ReplicaView, lane: Any, car: Any) -> float:
    """Return the speed at which the car's driver would drive on an empty, straight `lane`."""
    speed_limit = lane.speed_limit
    for index in range(lane.first_class_limit, lane.end_class_limit):
        limit = view.class_limits[index]
        if limit.vehicle_class_mask == car.vehicle_class_mask:
            is_capped = lane.has_speed_sign and speed_limit < limit.speed_limit
            speed_limit = speed_limit if is_capped else limit.speed_limit
    return float(min(speed_limit * car.speed_factor, car.max_speed))


@jit_inline
def scan_path(
    view: ReplicaView, signals: SignalTables, replica: Any, seat: int, first_segment: int
) -> None:
    """List the car's upcoming lanes as segments, and update its stop distances and safe speed.

    The car claims no segment beyond a line at which it will stop.

    Args:
        first_segment: Index in `view.segments` from which up to `MAX_SEGMENTS` entries are written.
    """
    car = view.cars[seat]
    lane_index = int(car.lane)
    leg = int(car.leg)
    start_m = -float(car.along_m)
    range_m = compute_lookahead_range(car.speed)
    lane = view.lanes[lane_index]
    car.stop_m = car.yellow_m = car.green_m = car.sign_m = car.scheduled_stop_m = FAR_M
    car.signal_link = car.dead_end = NONE
    car.desired_speed = compute_desired_speed(view, lane, car)
    stop_index = get_next_stop(view, car)
    safe_speed_squared = float(get_nearest_point(view.points, lane, car.along_m).speed ** 2)
    is_claiming = True
    for index in range(first_segment, first_segment + MAX_SEGMENTS):
        lane = view.lanes[lane_index]
        segment = view.segments[index]
        segment.seat = seat
        segment.lane = lane_index
        segment.start_m = start_m
        segment.signal_state = NO_SIGNAL
        if start_m < car.half_length or index == first_segment:
            car.front_lane = lane_index
            car.front_m = car.half_length - start_m
        if lane.edge == NONE:
            is_claiming &= _process_closure(view, car, segment)
            is_claiming &= _process_stop_line(view, signals, replica, car, segment)
        # Other cars query claims at conflict zones, and at the start of a lane they would enter.
        segment.claimed = is_claiming and (
            start_m > 0 or _is_near_zone(view, car, lane, start_m, range_m)
        )
        if lane.edge != NONE and stop_index != NONE and view.stops[stop_index].leg == leg:
            stop = view.stops[stop_index]
            car.scheduled_stop_m = (
                start_m + stop.position_fraction * lane.length_m - car.half_length
            )
            if must_halt(stop, replica.now_s):
                is_claiming = False
                car.stop_m = min(car.stop_m, car.scheduled_stop_m)
                car.sign_m = min(car.sign_m, car.scheduled_stop_m)
                _plan_speed(
                    car, 0.0, 0.0 if car.dwell_s else car.scheduled_stop_m - _PLANNED_SHORTFALL_M
                )
            if stop.speed:
                waypoint_m = car.scheduled_stop_m - stop.extent_m
                if waypoint_m <= 0:
                    car.desired_speed = min(car.desired_speed, stop.speed)
                speed = _plan_speed(car, stop.speed, waypoint_m - _REACTION_S * car.speed)
                safe_speed_squared = min(safe_speed_squared, speed * speed)

        after_reaction_m = start_m - _REACTION_S * car.speed
        speed = compute_desired_speed(view, lane, car)
        speed = min(speed, get_nearest_point(view.points, lane, -after_reaction_m).speed)
        safe_speed_squared = min(
            safe_speed_squared,
            speed * speed + 2 * APPROACH_DECELERATION_M_S2 * max(after_reaction_m, 0.0),
        )
        car.end_segment = index + 1
        start_m += lane.length_m
        if start_m > range_m:
            break
        next_index, next_leg = get_next_lane(view, lane_index, leg)
        if next_index == NONE:
            if view.routes[leg + lane.index_in_edge].arrival_m >= UNLIMITED_M:
                car.dead_end = lane_index
            break
        lane_index = next_index
        leg = next_leg
    car.first_segment = first_segment
    car.safe_speed = math.sqrt(safe_speed_squared)


@jit_inline
def _is_near_zone(view: ReplicaView, car: Any, lane: Any, start_m: float, range_m: float) -> bool:
    """Return whether the next conflict zone on `lane` that `car` has not left is in range."""
    for index in range(lane.first_zone, lane.end_zone):
        zone = view.zones[index]
        if start_m + zone.leave_m[1] > -car.rear_m:
            return bool(start_m + zone.enter_m[1] < range_m)
    return False


@jit_inline
def _process_stop_line(
    view: ReplicaView, signals: SignalTables, replica: Any, car: Any, segment: Any
) -> bool:
    """Record the signal or stop sign at the start of a link; return whether the car may pass.

    The result is also true if the car should stop but is too fast to do so.
    """
    link = view.lanes[segment.lane]
    line_m = segment.start_m - car.half_length
    must_stop = link.has_stop_sign
    stop_m = line_m + get_stop_line_m(link, car.vehicle_class_mask)
    is_ahead = line_m > -LINE_TOLERANCE_M - 1 and segment.lane != car.passed_link
    if link.program != NONE:
        segment.signal_state = get_signal_state(view, replica, link)
        record_detection(view, signals, replica, car, link, line_m)
        must_stop = segment.signal_state == SignalState.STOP_THEN_GO.value
        if not is_ahead:
            return True
        if car.signal_link == NONE:
            car.signal_link = segment.lane
            car.signal_m = line_m
        if segment.signal_state == SignalState.YELLOW.value:
            remaining_s = compute_time_to_red(view, signals, replica, link) - _YELLOW_MARGIN_S
            # A car that is already braking is expected to stop, even if that needs hard braking.
            max_braking = (
                _HARD_BRAKING_M_S2
                if car.acceleration < -_COMMITTED_BRAKING_M_S2
                else FIRM_BRAKING_M_S2
            )
            if car.speed**2 > 2 * max_braking * stop_m and line_m < car.speed * remaining_s:
                car.yellow_m = min(car.yellow_m, stop_m)
                return True
            car.stop_m = min(car.stop_m, stop_m)
            return bool(car.speed**2 > 2 * FIRM_BRAKING_M_S2 * line_m)
        if segment.signal_state == SignalState.RED.value:
            car.stop_m = min(car.stop_m, stop_m)
            return bool(car.speed**2 > 2 * _HARD_BRAKING_M_S2 * (line_m + 1))
        car.green_m = min(car.green_m, stop_m)
    if must_stop and is_ahead and segment.lane != car.cleared_link:
        if car.speed > STOPPED_M_S or stop_m > AT_STOP_LINE_M:
            car.stop_m = min(car.stop_m, stop_m)
            car.sign_m = min(car.sign_m, line_m)
            return bool(car.speed**2 > 2 * _HARD_BRAKING_M_S2 * (line_m + 1))
        car.cleared_link = segment.lane
    return True


@jit_inline
def _process_closure(view: ReplicaView, car: Any, segment: Any) -> bool:
    """Make the start of a link into a closed lane a stop line; return whether the car may pass."""
    link = view.lanes[segment.lane]
    if not view.lanes[link.successor].closed_class_mask & car.vehicle_class_mask:
        return True
    line_m = segment.start_m - car.half_length
    if line_m < -1 or car.speed**2 > 2 * _HARD_BRAKING_M_S2 * (line_m + 1):
        return True  # the lane closed too late for this car to stop
    car.stop_m = min(car.stop_m, line_m + link.stop_line_m)
    return False


@jit_inline
def _plan_speed(car: Any, end_speed: float, distance_m: float) -> float:
    """Return the speed that slows to `end_speed` in `distance_m`, and cap `planned_speed` by it."""
    speed = math.sqrt(end_speed**2 + 2 * APPROACH_DECELERATION_M_S2 * max(distance_m, 0.0))
    if not 0 < car.planned_speed < speed:
        car.planned_speed = max(speed, STOPPED_M_S)
    return speed


@jit_inline
def get_aim_point(
    view: ReplicaView, car: Any, ahead_m: float, left_m: float
) -> tuple[float, float]:
    """Return (x, y) `left_m` from the path's centre line, `ahead_m` ahead of the car's centre."""
    index = car.first_segment
    while index + 1 < car.end_segment and view.segments[index + 1].start_m <= ahead_m:
        index += 1
    segment = view.segments[index]
    x, y, cos, sin = interpolate_pose(
        view.points, view.lanes[segment.lane], ahead_m - segment.start_m
    )
    if car.stretched_edge:
        lane = view.lanes[car.lane]
        extra_m = get_extra_length_m(lane, car.along_m + ahead_m) - car.extra_length_m
        start_x, start_y, _, _ = interpolate_pose(view.points, lane, car.along_m)
        x += (x - start_x) * extra_m / (ahead_m - extra_m)
        y += (y - start_y) * extra_m / (ahead_m - extra_m)
    return x - left_m * sin, y + left_m * cos


@jit_inline
def _get_lane_stop(view: ReplicaView, car: Any) -> int:
    """Return the car's next stop if that is in a certain lane of its current leg, or else NONE."""
    index = get_next_stop(view, car)
    if (
        index != NONE
        and view.stops[index].leg == car.leg
        and view.stops[index].index_in_edge != NONE
    ):
        return index
    return NONE


@jit_inline
def get_required_shift(view: ReplicaView, car: Any, lane_index: int, along_m: float) -> int:
    """Return the lane changes that the route needs from a position, positive to the left.

    Returns 0 while enough distance remains to defer them.
    """
    lane = view.lanes[lane_index]
    shift: int = 0 if lane.edge == NONE else view.routes[car.leg + lane.index_in_edge].shift
    stop_index = _get_lane_stop(view, car)
    if lane.edge != NONE and stop_index != NONE:
        shift = 0 if car.dwell_s else view.stops[stop_index].index_in_edge - lane.index_in_edge
    horizon_m = max(_MIN_HORIZON_M, _HORIZON_S * (lane.speed_limit - _HORIZON_OFFSET_M_S))
    can_defer = get_distance_to_lane_end(view, car, lane_index, along_m) >= abs(shift) * horizon_m
    return 0 if can_defer else shift


@jit_inline
def get_distance_to_lane_end(view: ReplicaView, car: Any, lane_index: int, along_m: float) -> float:
    """Return how far the car could follow its route from a position without changing lane.

    The distance is in metres from the front bumper, and may span several edges.
    """
    lane = view.lanes[lane_index]
    if lane.edge == NONE:
        along_m = along_m - lane.length_m
        lane = view.lanes[lane.successor]
    end_m = view.routes[car.leg + lane.index_in_edge].continuation_m + 0.0
    stop_index = _get_lane_stop(view, car)
    if stop_index != NONE and view.stops[stop_index].index_in_edge != lane.index_in_edge:
        stop = view.stops[stop_index]
        overrun_m = STOP_OVERRUN_M * abs(stop.index_in_edge - lane.index_in_edge)
        end_m = min(end_m, stop.position_fraction * lane.length_m + overrun_m)
    return float(end_m - along_m - car.half_length)


@jit_inline
def get_free_distance(view: ReplicaView, car: Any) -> float:
    """Return the metres within which `car` must leave its lane, for its route or an obstruction."""
    end_m = get_distance_to_lane_end(view, car, car.lane, car.along_m)
    return float(min(end_m, car.obstruction_m)) if car.bypass_side else end_m


@jit_inline
def update_lane_shift(view: ReplicaView, car: Any) -> None:
    """Set `car.shift` from the route and any obstruction; indicate if the change is urgent."""
    car.shift = get_required_shift(view, car, car.lane, car.along_m)
    if car.shift * car.obstructed_side > 0:
        car.shift = 0
    if car.lane_change_side or view.lanes[car.lane].edge == NONE:
        car.bypass_side = 0
    if car.bypass_side and car.shift * car.bypass_side <= 0:
        car.shift = car.bypass_side
    speed = max(car.speed, _INDICATING_SPEED_FRACTION * view.lanes[car.lane].speed_limit)
    urgent = get_free_distance(view, car) < abs(car.shift) * (60 + 6 * speed)
    remaining_m = view.lanes[car.lane].length_m - car.along_m
    if (
        not urgent
        and remaining_m < 10 + 3 * car.speed
        and car.shift * car.offset_m < _CHANGE_STARTED_M
    ):
        car.shift = 0  # defer: the adjacent lane may end before the change is complete
    car.indicator = urgent * max(min(car.shift, 1), -1)
