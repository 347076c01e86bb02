"""Serve scheduled stops: count dwell time, pass waypoints, and move cars into and out of parking.

The driver brings the car to a halt, since a stop is observed as a stop line.
"""

from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.parameters import FAR_M, STEP_S
from jostle.worlds.roads.simulation.state import ReplicaView

STOPPED_M_S = 0.4
AT_STOP_LINE_M = 4.0  # a car that has stopped this near to a line has stopped at it
_MISSED_STOP_M = 10.0  # a scheduled stop that is overrun by this much is skipped
_MAX_STANDSTILL_S = 10.0  # a stopped car's standstill timer stays here, so it is never stuck
_PARKING_BAY_M = 2.0  # from the kerb to the centre of a parked car


@jit_inline
def get_next_stop(view: ReplicaView, car: Any) -> int:
    """Return the index in `view.stops` of the car's next stop or waypoint, or NONE."""
    route_entry = view.routes[car.leg]
    index = route_entry.first_stop + car.served_stop_count
    return int(index) if index < route_entry.end_stop else NONE


@jit_inline
def must_halt(stop: Any, now_s: float) -> bool:
    """Return whether `stop` acts as a stop line, which a waypoint does only before its time."""
    return bool(stop.speed == 0 or now_s < stop.until_s)


@jit_inline
def serve_stop(view: ReplicaView, replica: Any, car: Any) -> None:
    """Begin, continue or end the car's next stop. Call it after the car has moved."""
    index = get_next_stop(view, car)
    if index == NONE or (car.is_parked and not car.dwell_s):
        return
    stop = view.stops[index]
    distance_m = car.scheduled_stop_m - car.advanced_m
    if car.scheduled_stop_m >= FAR_M:
        distance_m = -FAR_M if car.leg > stop.leg else FAR_M
    if not car.dwell_s:
        if not must_halt(stop, replica.now_s):
            car.served_stop_count += distance_m <= 0
            return
        if distance_m < -_MISSED_STOP_M:
            car.served_stop_count += 1
            car.missed_stop_count += 1
            return
        if not (_has_reached(view, car, stop, distance_m) and _try_begin_stop(view, car, stop)):
            return
    car.dwell_s += STEP_S
    car.total_dwell_s += STEP_S
    car.standstill_s = min(car.standstill_s, _MAX_STANDSTILL_S)
    is_complete = stop.speed > 0 or car.dwell_s + STEP_S / 2 >= stop.duration_s
    if is_complete and replica.now_s >= stop.until_s:
        release_stop(view, car)
        car.served_stop_count += 1


@jit_inline
def release_stop(view: ReplicaView, car: Any) -> None:
    """End the stop that the car is serving, if any, and free its space in a parking area."""
    if car.dwell_s:
        car.dwell_s = 0.0
        stop = view.stops[get_next_stop(view, car)]
        if stop.parking_area != NONE:
            view.parking_counts[stop.parking_area] -= 1


@jit_inline
def _has_reached(view: ReplicaView, car: Any, stop: Any, distance_m: float) -> bool:
    """Return whether the car stands at the stop's end, or along it behind a stopped vehicle."""
    if car.speed >= STOPPED_M_S:
        return False
    if distance_m < AT_STOP_LINE_M:
        return True
    is_alongside = distance_m + (car.half_length + car.rear_m) / 2 <= stop.extent_m
    return bool(is_alongside and car.blocker_seat != NONE and view.cars[car.blocker_seat].dwell_s)


@jit_inline
def _try_begin_stop(view: ReplicaView, car: Any, stop: Any) -> bool:
    """Take a space if the stop needs one, and park if it says so. Return false if it is full."""
    if stop.parking_area != NONE:
        if view.parking_counts[stop.parking_area] >= stop.capacity:
            return False
        view.parking_counts[stop.parking_area] += 1
    if stop.is_parking:
        car.is_parked = True
        car.parking_count += 1
        car.speed = car.acceleration = 0.0
        lane = view.lanes[car.lane]
        car.parking_offset_m = car.offset_m + lane.half_width + _PARKING_BAY_M
        for index in range(car.lane - lane.index_in_edge, car.lane):
            car.parking_offset_m += 2 * view.lanes[index].half_width
    return True
