"""Geometric tests on cars as oriented boxes: collisions, clearance, obstacles and off-road."""

import math
from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.common.obb import Rectangle, compute_separation, is_overlapping
from jostle.worlds.roads.demand.vehicle_types import BUS_MASK, PASSENGER_MASK
from jostle.worlds.roads.network.conflict_zones import VERTICAL_CLEARANCE_M
from jostle.worlds.roads.network.drivable_area import DrivableArea, is_drivable
from jostle.worlds.roads.network.grade_separation import GradeSeparationIndex, is_same_level
from jostle.worlds.roads.network.lane_geometry import CORNERING_ACCELERATION_M_S2, get_nearest_point
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.occupancy import get_nearby_cell_head
from jostle.worlds.roads.simulation.parameters import FAR_M
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.simulation.stretch import get_displacement
from jostle.worlds.roads.simulation.swept_path import (
    DETOUR_SWEEP_M,
    SweepScratch,
    add_obstacle,
    compute_sweep_length,
    find_obstacle,
)
from jostle.worlds.roads.simulation.vehicle_body import get_section_box

_CONTACT_TOLERANCE_M = 0.05  # collision boxes are narrower by this, and shorter in proportion
_CLEARANCE_RANGE_M = 4.0  # clearance is not observed beyond this
_SLOW_M_S = 2.5  # only slower cars count as obstacles
_CREEPING_M_S = 0.5  # and a leader in another lane, which may overlap this one, if it is slower
_STRAYING_M = 0.8  # and an oncoming car that is this far left of its lane's centre
_ALIGNED_COS = 0.95  # for a less aligned leader, the gap along the lane overestimates the true gap


@jit_inline
def _shrink_box(box: Rectangle) -> Rectangle:
    """Return `box`, shrunk so that grazing is not a collision."""
    x, y, cos, sin, half_length, half_width = box
    scale = f32(1 - _CONTACT_TOLERANCE_M / (2 * half_width))
    return x, y, cos, sin, half_length * scale, half_width * scale


@jit_inline
def _can_collide(view: ReplicaView, levels: GradeSeparationIndex, car: Any, other: Any) -> bool:
    """Return whether two cars are on the same level, and not separated by a bridge."""
    ego_lane = view.lanes[car.lane]
    other_lane = view.lanes[other.lane]
    if (
        ego_lane.to_junction == other_lane.to_junction
        and ego_lane.from_junction == other_lane.from_junction
    ):
        return True
    cos = car.cos * other.cos + car.sin * other.sin
    rise_m = get_nearest_point(view.points, ego_lane, car.along_m).z
    rise_m -= get_nearest_point(view.points, other_lane, other.along_m).z
    same_level = is_same_level(levels, ego_lane, car.along_m, other_lane, other.along_m, cos)
    return same_level and abs(rise_m) < VERTICAL_CLEARANCE_M


@jit_inline
def detect_collisions_and_obstacles(
    view: ReplicaView,
    levels: GradeSeparationIndex,
    seat: int,
    leader: int,
    observation: Any,
    scratch: SweepScratch,
) -> tuple[int, float]:
    """Search the cars near a car for collisions, and for the first obstacle on its path.

    Records a collision in the car's record, and fills `observation.clearance`.

    Args:
        leader: Seat of the car ahead in its lane, or NONE. If aligned, that is not an obstacle.

    Returns:
        The obstacle's seat and the distance to contact in metres, or `(NONE, FAR_M)`.
    """
    car = view.cars[seat]
    step_count = compute_sweep_length(car)
    lane = view.lanes[car.lane]
    in_lane = car.within_lane and lane.edge != NONE
    in_lane &= car.along_m + car.half_length + step_count < lane.length_m
    obstacle_count = 0
    for corner in range(0 if car.is_parked else 4):
        next_seat = get_nearby_cell_head(view, car.x, car.y, corner)
        while next_seat != NONE:
            other_seat = next_seat
            other = view.cars[next_seat]
            next_seat = other.next_in_cell
            dx, dy = get_displacement(car, other)
            range_m = other.rear_m + car.rear_m - car.half_length + step_count + _CLEARANCE_RANGE_M
            if abs(dy * car.cos - dx * car.sin) > range_m or other_seat == seat:
                continue
            for section in range(1 + other.is_articulated):
                box = get_section_box(other, section, car)
                gap_m = _observe_clearance(view, levels, car, other, box, observation)
                is_aligned = abs(car.cos * box[2] + car.sin * box[3]) > _ALIGNED_COS
                may_obstruct = other.speed < _SLOW_M_S or _is_straying_towards(view, other, car)
                may_obstruct &= gap_m < step_count + DETOUR_SWEEP_M
                may_obstruct &= box[0] * car.cos + box[1] * car.sin > -car.rear_m
                is_followed = other.lane == car.lane or other.speed > _CREEPING_M_S
                may_obstruct &= not (other_seat == leader and is_aligned and is_followed)
                may_obstruct &= not (in_lane and other.within_lane)
                if may_obstruct and _can_collide(view, levels, car, other):
                    obstacle_count = add_obstacle(scratch, obstacle_count, other_seat, box)
    if not obstacle_count:
        car.detour_m = 0.0
        return NONE, FAR_M
    return find_obstacle(view, car, leader + 0, scratch, obstacle_count)


@jit_inline
def _is_straying_towards(view: ReplicaView, other: Any, car: Any) -> bool:
    """Return whether `other` meets `car` head on, partly out of its lane, as after a wide turn."""
    return bool(
        other.offset_m > _STRAYING_M
        and other.cos * car.cos + other.sin * car.sin < -0.5
        and view.lanes[other.lane].left == NONE
    )


@jit_inline
def _observe_clearance(
    view: ReplicaView,
    levels: GradeSeparationIndex,
    car: Any,
    other: Any,
    box: Rectangle,
    observation: Any,
) -> float:
    """Record the clearance of `car` from `box`, a section of `other`, and any collision with it.

    Returns:
        A lower bound on the distance between them, in metres.
    """
    min_gap_m = FAR_M
    for section in range(1 + car.is_articulated):
        own_box = get_section_box(car, section, car)
        ahead, left, gap_ahead, gap_left = compute_separation(own_box, box)
        gap_m = max(gap_ahead, gap_left)
        min_gap_m = min(min_gap_m, gap_m)
        if gap_m < _CLEARANCE_RANGE_M and _can_collide(view, levels, car, other):
            gap_m = max(gap_m, max(compute_separation(box, own_box)[2:]))
            sector = _get_clearance_sector(ahead, left, gap_ahead, gap_left)
            observation.clearance[sector] = max(
                observation.clearance[sector], 1 / (1 + max(gap_m, 0.0))
            )
            if gap_m <= 0 and is_overlapping(_shrink_box(own_box), _shrink_box(box)):
                is_counted = car.collided and car.collider_life == other.life
                car.collisions += car.life < other.life and not is_counted
                car.collided = True
                car.collider_life = other.life
    return min_gap_m


@jit_inline
def _get_clearance_sector(ahead: float, left: float, gap_ahead: float, gap_left: float) -> int:
    """Return the sector, 0 to 7 anticlockwise from straight ahead, that contains another car."""
    if gap_left < min(gap_ahead, 0.0):
        return 0 if ahead > 0 else 4
    if gap_ahead < 0:
        return 2 if left > 0 else 6
    if left > 0:
        return 1 if ahead > 0 else 3
    return 7 if ahead > 0 else 5


@jit_inline
def has_insertion_space(view: ReplicaView, levels: GradeSeparationIndex, car: Any) -> bool:
    """Return whether `car` is clear of all other cars, by a margin that grows with their speed."""
    for corner in range(4):
        seat = get_nearby_cell_head(view, car.x, car.y, corner)
        while seat != NONE:
            other = view.cars[seat]
            for section in range(1 + other.is_articulated):
                x, y, cos, sin, half_length, half_width = get_section_box(other, section, car)
                lead_m = f32(0.5 * other.speed)
                x = x + lead_m * cos
                y = y + lead_m * sin
                half_length = half_length + lead_m + f32(1)
                padded_box = x, y, cos, sin, half_length, half_width + f32(0.3)
                for own_section in range(1 + car.is_articulated):
                    is_close = is_overlapping(get_section_box(car, own_section, car), padded_box)
                    if is_close and _can_collide(view, levels, car, other):
                        return False
            seat = other.next_in_cell
    return True


@jit_inline
def is_on_road(view: ReplicaView, drivable_area: DrivableArea, car: Any) -> bool:
    """Return whether all corners of `car` are in the drivable area; also set `car.within_lane`."""
    lane = view.lanes[car.lane]
    point = get_nearest_point(view.points, lane, car.along_m)
    curvature = max(abs(point.curvature), CORNERING_ACCELERATION_M_S2 / point.speed**2)
    lateral_extent_m = (
        abs(car.offset_m) + car.half_width + car.half_length * abs(car.sin_heading_error)
    )
    car.within_lane = lateral_extent_m + car.half_length**2 * curvature / 2 < lane.half_width
    car.within_lane &= (
        not car.is_articulated or car.cos * car.rear_cos + car.sin * car.rear_sin > 0.995
    )
    if car.within_lane and car.rear_m < car.along_m < lane.length_m - car.half_length:
        return True
    class_mask = car.vehicle_class_mask | PASSENGER_MASK | BUS_MASK
    for section in range(1 + car.is_articulated):
        dx, dy, cos, sin, _, _ = get_section_box(car, section, car)
        for corner in range(4):
            ahead = math.copysign(car.half_length, (corner & 1) - 0.5)
            left = math.copysign(car.half_width, (corner & 2) - 0.5)
            x = car.x + dx + ahead * cos - left * sin
            y = car.y + dy + ahead * sin + left * cos
            if not is_drivable(drivable_area, x, y, class_mask):
                return False
    return True
