"""Predict where a car's body will pass, find the slow cars in its way, and a line around them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_internal
from jostle.worlds.common.obb import Rectangle, is_overlapping
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.kinematics import advance_pose, compute_pursuit_curvature
from jostle.worlds.roads.simulation.lookahead import get_aim_point
from jostle.worlds.roads.simulation.parameters import FAR_M, MAX_CURVATURE, compute_aim_distance
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.simulation.vehicle_body import get_guide_m, get_pivot_m, tow_rear_section

MAX_SWEEP_M = 20  # the longest predicted path, which has a pose for each metre
DETOUR_SWEEP_M = 4  # a line around an obstacle must be free for this much further
_MAX_OBSTACLE_COUNT = 64
_SWEEP_SUBSTEPS = 5  # subdivisions of the step in which contact occurs
_SWEEP_MARGIN_M = 0.12  # added to each side of the swept body
_DETOUR_MARGIN_M = 0.3  # likewise, on a detour, which a driver follows less exactly
_DETOUR_OFFSETS_M = (-0.6, 0.6, -1.2, 1.2, -1.9, -2.6)  # in order of preference; left is positive
_MAX_MOVING_OFFSET_M = 0.7  # further out, except over the kerb, only a creeping car makes a detour
_CREEPING_M_S = 1.5
_MIN_END_COS = 0.8
_MAX_DETOUR_M_S = 8.0
_STANDING_S = 1.0  # a detour is made only around a car that has stood for this long


class SweepScratch(NamedTuple):
    """Scratch arrays for one car's obstacle search. Positions are relative to that car."""

    poses: Floats  # x, y, cos and sin of each section after each metre, [2, MAX_SWEEP_M, 4]
    boxes: Floats  # a `Rectangle` for each section of a slow car nearby
    seats: Ints  # the car that each box belongs to


def create_sweep_scratch() -> SweepScratch:
    """Allocate a `SweepScratch`."""
    return SweepScratch(
        np.zeros((2, MAX_SWEEP_M, 4), f32),
        np.zeros((_MAX_OBSTACLE_COUNT, 6), f32),
        np.zeros(_MAX_OBSTACLE_COUNT, np.int64),
    )


@jit_inline
def compute_sweep_length(car: Any) -> int:
    """Return how many metres ahead `car` looks for obstacles. A long vehicle looks further."""
    length_m = car.speed * (0.6 + car.speed / 5) + max(3.0, 1.2 * car.half_length)
    return min(int(length_m), MAX_SWEEP_M)


@jit_inline
def add_obstacle(scratch: SweepScratch, count: int, seat: int, box: Rectangle) -> int:
    """Append a box to the `count` in `scratch`, and return the new count."""
    if count == len(scratch.seats):
        return count
    scratch.seats[count] = seat
    for index in range(len(box)):
        scratch.boxes[count, index] = box[index]
    return count + 1


@jit_internal
def find_obstacle(
    view: ReplicaView, car: Any, leader: int, scratch: SweepScratch, count: int
) -> tuple[int, float]:
    """Set `car.detour_m`, and return the first of `count` boxes in `scratch` that it would touch.

    It makes no detour around the car in the seat `leader`.

    Returns:
        The obstacle's seat and the distance to contact in metres, or `(NONE, FAR_M)`.
    """
    sweep_m = compute_sweep_length(car)
    long_sweep_m = min(sweep_m + DETOUR_SWEEP_M, MAX_SWEEP_M)
    seat, contact_m = _sweep_line(
        view, car, 0.0, long_sweep_m if car.detour_m else sweep_m, scratch, count
    )
    if seat in (NONE, leader):
        car.detour_m = 0.0
        return seat, contact_m
    if car.detour_m:
        seat, contact_m = _sweep_line(view, car, car.detour_m + 0.0, sweep_m, scratch, count)
    if seat == NONE or view.cars[seat].standstill_s < _STANDING_S or car.speed > _MAX_DETOUR_M_S:
        return seat, contact_m
    lane = view.lanes[car.lane]
    is_at_kerb = (view.lanes[lane.successor] if lane.edge == NONE else lane).right == NONE
    for offset_m in _DETOUR_OFFSETS_M:
        is_allowed = abs(offset_m) < _MAX_MOVING_OFFSET_M
        is_allowed |= is_at_kerb and -car.half_length / 2 < offset_m < 0
        is_allowed |= car.speed < _CREEPING_M_S and (
            abs(offset_m) < lane.half_width or (is_at_kerb and offset_m < 0)
        )
        if (
            is_allowed
            and _sweep_line(view, car, offset_m, long_sweep_m, scratch, count)[0] == NONE
            and _ends_along_path(view, car, long_sweep_m, scratch.poses[0])
        ):
            car.detour_m = offset_m
            return NONE, FAR_M
    return seat, contact_m


@jit_inline
def _ends_along_path(view: ReplicaView, car: Any, sweep_m: int, poses: Floats) -> bool:
    """Return whether a sweep ends heading for the car's path, which too wide a turn does not."""
    x, y = get_aim_point(view, car, sweep_m + 2.0 * DETOUR_SWEEP_M, 0.0)
    pose = poses[sweep_m - 1]
    dx = x - car.x - pose[0]
    dy = y - car.y - pose[1]
    return bool(dx * pose[2] + dy * pose[3] > _MIN_END_COS * math.hypot(dx, dy))


@jit_internal
def _sweep_line(
    view: ReplicaView, car: Any, offset_m: float, sweep_m: int, scratch: SweepScratch, count: int
) -> tuple[int, float]:
    """Return the first obstacle on the line `offset_m` left of the car's path, and its distance."""
    _compute_swept_path(view, car, offset_m, sweep_m, scratch.poses)
    seat = NONE
    nearest_m = FAR_M
    margin_m = _DETOUR_MARGIN_M if offset_m else _SWEEP_MARGIN_M
    for index in range(count):
        box = scratch.boxes[index]
        body = box[0], box[1], box[2], box[3], box[4], box[5]
        for section in range(1 + car.is_articulated):
            contact_m = _find_first_contact(car, body, margin_m, sweep_m, scratch.poses[section])
            if contact_m < nearest_m:
                seat = scratch.seats[index]
                nearest_m = contact_m
    return seat, nearest_m


@jit_inline
def _compute_swept_path(
    view: ReplicaView, car: Any, offset_m: float, step_count: int, sweep: Floats
) -> None:
    """Fill `sweep` with each section's predicted (dx, dy, cos, sin) after each metre of path."""
    x = car.x
    y = car.y
    cos = car.cos
    sin = car.sin
    rear_cos = car.rear_cos + 0.0
    rear_sin = car.rear_sin + 0.0
    pivot_m = get_pivot_m(car)
    aim_m = get_guide_m(car) + compute_aim_distance(min(car.speed, 4.0), 2 * car.half_length)
    for step in range(step_count):
        aim_x, aim_y = get_aim_point(view, car, step + aim_m, offset_m)
        dx = aim_x - x
        dy = aim_y - y
        curvature = compute_pursuit_curvature(car, dx * cos + dy * sin, dy * cos - dx * sin)
        curvature = min(max(curvature, -MAX_CURVATURE), MAX_CURVATURE)
        previous_hitch_x = x - car.half_length * cos
        previous_hitch_y = y - car.half_length * sin
        x, y, cos, sin = advance_pose(x, y, cos, sin, pivot_m, curvature, 1.0)
        _set_pose(sweep[0, step], x - car.x, y - car.y, cos, sin)
        if car.is_articulated:
            hitch_x = x - car.half_length * cos
            hitch_y = y - car.half_length * sin
            rear_cos, rear_sin = tow_rear_section(
                car, rear_cos, rear_sin, hitch_x - previous_hitch_x, hitch_y - previous_hitch_y
            )
            dx = hitch_x - car.half_length * rear_cos - car.x
            dy = hitch_y - car.half_length * rear_sin - car.y
            _set_pose(sweep[1, step], dx, dy, rear_cos, rear_sin)


@jit_inline
def _set_pose(pose: Floats, x: float, y: float, cos: float, sin: float) -> None:
    pose[0] = x
    pose[1] = y
    pose[2] = cos
    pose[3] = sin


@jit_inline
def _find_first_contact(
    car: Any, body: Rectangle, margin_m: float, step_count: int, sweep: Floats
) -> float:
    """Return how many metres a section of `car` can follow `sweep` before `body`, or FAR_M."""
    size = (car.half_length, f32(car.half_width + margin_m))
    for step in range(step_count):
        if is_overlapping(
            (sweep[step, 0], sweep[step, 1], sweep[step, 2], sweep[step, 3], *size), body
        ):
            x = sweep[step, 0]
            y = sweep[step, 1]
            cos = sweep[step, 2]
            sin = sweep[step, 3]
            for substep in range(1, _SWEEP_SUBSTEPS):  # refine within the last step
                back_m = f32(substep / _SWEEP_SUBSTEPS)
                if not is_overlapping((x - back_m * cos, y - back_m * sin, cos, sin, *size), body):
                    return step + 1 - float(back_m)
            return float(step)
    return FAR_M
