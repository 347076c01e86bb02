"""Move cars with a kinematic bicycle model, and track their position along their routes."""

import math
from typing import Any

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.lane_geometry import interpolate_pose, may_change_lane
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.parameters import (
    ACCELERATION_M_S2,
    BRAKING_M_S2,
    STEP_S,
    compute_max_curvature,
)
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.simulation.stretch import get_extra_length_m, project_onto_drawing
from jostle.worlds.roads.simulation.vehicle_body import get_guide_m, get_pivot_m, tow_rear_section

STANDING_M_S = 0.1
_STEERING_LAG = 0.7  # fraction of a commanded change that takes effect in one step
_THROTTLE_LAG = 0.5  # likewise
_MAX_SPEED_M_S = 60.0


@jit_inline
def advance_car(car: Any, steering: float, throttle: float) -> None:
    """Advance `car` by one step of a kinematic bicycle model that cannot reverse.

    Args:
        steering: Fraction of the maximum curvature, positive to the left. Clipped to [−1, 1].
        throttle: Fraction of `ACCELERATION_M_S2`, or of `BRAKING_M_S2` if negative. A weak vehicle
            delivers at most its own `max_acceleration`, up to its own `max_speed`.
    """
    steering = min(max(steering, -1.0), 1.0)
    throttle = min(max(throttle, -1.0), 1.0)
    commanded_acceleration = throttle * (ACCELERATION_M_S2 if throttle > 0 else BRAKING_M_S2)
    commanded_acceleration = min(commanded_acceleration, car.max_acceleration)
    acceleration = car.acceleration + _THROTTLE_LAG * (commanded_acceleration - car.acceleration)
    top_speed = min(max(car.max_speed, car.speed), _MAX_SPEED_M_S)
    speed = min(max(car.speed + acceleration * STEP_S, 0.0), top_speed)
    acceleration = (speed - car.speed) / STEP_S
    car.jerk = (acceleration - car.acceleration) / STEP_S
    standing = speed < STANDING_M_S
    is_waiting = standing and not car.dwell_s
    car.waiting_count += is_waiting and (
        car.speed >= STANDING_M_S or not car.driven_m + car.waiting_s
    )
    car.waiting_s += STEP_S * is_waiting
    car.speed = speed
    car.acceleration = acceleration
    car.curvature += _STEERING_LAG * (steering * compute_max_curvature(speed) - car.curvature)
    x, y, cos, sin = advance_pose(
        car.x, car.y, car.cos, car.sin, get_pivot_m(car), car.curvature, speed * STEP_S
    )
    if car.is_articulated:
        hitch_dx = x - car.x - car.half_length * (cos - car.cos)
        hitch_dy = y - car.y - car.half_length * (sin - car.sin)
        car.rear_cos, car.rear_sin = tow_rear_section(
            car, car.rear_cos, car.rear_sin, hitch_dx, hitch_dy
        )
    else:
        car.rear_cos, car.rear_sin = cos, sin
    car.x, car.y, car.cos, car.sin = x, y, cos, sin
    car.driven_m += speed * STEP_S
    # Creeping does not reset the standstill timer.
    car.standstill_s = car.standstill_s + STEP_S * standing if speed < 5 * STANDING_M_S else 0.0


@jit_inline
def advance_pose(
    x: float, y: float, cos: float, sin: float, pivot_m: float, curvature: float, distance_m: float
) -> tuple[float, float, float, float]:
    """Return (x, y, cos, sin) after the car's centre has moved `distance_m`.

    The pivot, `pivot_m` behind the centre, follows an arc of `curvature` (1/m).
    """
    pivot_distance_m = distance_m / math.sqrt(1 + (pivot_m * curvature) ** 2)
    tan_quarter_turn = pivot_distance_m * curvature / 4  # small-angle approximation
    turn_cos = (1 - tan_quarter_turn * tan_quarter_turn) / (1 + tan_quarter_turn * tan_quarter_turn)
    turn_sin = 2 * tan_quarter_turn / (1 + tan_quarter_turn * tan_quarter_turn)
    mid_cos = cos * turn_cos - sin * turn_sin
    mid_sin = sin * turn_cos + cos * turn_sin
    new_cos = mid_cos * turn_cos - mid_sin * turn_sin
    new_sin = mid_sin * turn_cos + mid_cos * turn_sin
    x += pivot_distance_m * mid_cos + pivot_m * (new_cos - cos)
    y += pivot_distance_m * mid_sin + pivot_m * (new_sin - sin)
    return x, y, new_cos, new_sin


@jit_inline
def compute_pursuit_curvature(car: Any, ahead_m: float, left_m: float) -> float:
    """Return the curvature (1/m) that takes a car's guide point through a point in its frame."""
    pivot_m = get_pivot_m(car) + get_guide_m(car)
    ahead_m = max(
        ahead_m - get_guide_m(car), 0.0
    )  # a point behind needs a turn as sharp as one beside it
    return 2 * left_m / max(ahead_m * (ahead_m + 2 * pivot_m) + left_m * left_m, 1.0)


@jit_inline
def get_route_entry(view: ReplicaView, lane_index: int, leg: int) -> Any:
    """Return the `ROUTE_ENTRY` of a lane on `leg`; for a link, that of the lane it leads to."""
    lane = view.lanes[lane_index]
    return view.routes[
        leg + (view.lanes[lane.successor] if lane.edge == NONE else lane).index_in_edge
    ]


@jit_inline
def get_next_lane(view: ReplicaView, lane_index: int, leg: int) -> tuple[int, int]:
    """Return the next lane or link on a route (NONE if there is none), and its leg."""
    lane = view.lanes[lane_index]
    if lane.edge == NONE:
        return lane.successor, leg
    return view.routes[leg + lane.index_in_edge].link, leg + lane.edge_lane_count


@jit_inline
def project_onto_lane(view: ReplicaView, car: Any, adjacent_lane: Any) -> tuple[float, float]:
    """Return the car's longitudinal and lateral position in `adjacent_lane`, in metres."""
    along_m = car.along_m * adjacent_lane.length_m / view.lanes[car.lane].length_m
    if not 0 <= along_m <= adjacent_lane.length_m:
        along_m = car.along_m
    x, y, cos, sin = interpolate_pose(view.points, adjacent_lane, along_m)
    return along_m + (car.x - x) * cos + (car.y - y) * sin, (car.y - y) * cos - (car.x - x) * sin


@jit_inline
def update_lane_position(view: ReplicaView, car: Any) -> None:
    """Update the lane, leg and lane coordinates of `car` after it has moved.

    A lane change completes when the car's centre crosses into the adjacent lane.
    """
    start_m = car.along_m
    along_m = car.along_m + car.speed * STEP_S
    if view.lanes[car.lane].extra_length_m:
        along_m = project_onto_drawing(view.points, view.lanes[car.lane], car, car.speed * STEP_S)
    car.previous_offset_m = car.offset_m
    car.lane_change_side = 0
    for iteration in range(2):
        lane = view.lanes[car.lane]
        while along_m > lane.length_m:
            lane_index, leg = get_next_lane(view, car.lane, car.leg)
            if lane_index == NONE:
                break
            along_m = along_m - lane.length_m
            start_m = start_m - lane.length_m
            car.completed_lanes_m += lane.nominal_length_m
            car.has_met_rerouter = car.has_met_calibrator = False
            car.second_previous_lane = car.previous_lane
            car.previous_lane = car.lane
            car.lane = lane_index
            car.leg = leg
            lane = view.lanes[lane_index]
        x, y, cos, sin = interpolate_pose(view.points, lane, along_m)
        error_m = (car.x - x) * cos + (car.y - y) * sin
        along_m += min(max(error_m, -2.0), 2.0)
        car.offset_m = (car.y - y) * cos - (car.x - x) * sin
        car.sin_heading_error = car.sin * cos - car.cos * sin
        if iteration == 0 and abs(error_m) < 0.02:
            break
    car.along_m = along_m
    car.advanced_m = along_m - start_m
    adjacent_index = lane.left if car.offset_m > 0 else lane.right
    if abs(car.offset_m) > lane.half_width and adjacent_index != NONE:
        along_m, offset_m = project_onto_lane(view, car, view.lanes[adjacent_index])
        if (
            abs(offset_m) - view.lanes[adjacent_index].half_width
            < abs(car.offset_m) - lane.half_width
        ):
            car.lane_change_side = 1 if car.offset_m > 0 else -1
            car.banned_change_count += not may_change_lane(
                lane, car.lane_change_side, car.vehicle_class_mask
            )
            if lane.extra_length_m:  # the projection's correction is in drawn metres
                along_m = car.along_m * view.lanes[adjacent_index].length_m / lane.length_m
            car.lane = adjacent_index
            car.along_m = along_m
            car.offset_m = offset_m
    update_stretch(view, car)


@jit_inline
def update_stretch(view: ReplicaView, car: Any) -> None:
    """Set the fields that `get_displacement` reads, from the car's lane and position."""
    lane = view.lanes[car.lane]
    car.stretched_edge = lane.edge + 1 if lane.extra_length_m else 0
    if lane.extra_length_m:
        car.extra_length_m = get_extra_length_m(lane, car.along_m)
        _, _, car.lane_cos, car.lane_sin = interpolate_pose(view.points, lane, car.along_m)
