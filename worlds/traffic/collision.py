"""Collision detection between cars, road borders and toll booths."""

import math
from typing import Any

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Array, Bools, Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.common.obb import Rectangle, is_overlapping, to_rectangle
from jostle.worlds.common.spatial_index import UniformGridIndex, get_cell_index
from jostle.worlds.driving.constants import CAR_LENGTH_M, CAR_WIDTH_M, SUBSTEPS
from jostle.worlds.traffic.dynamics import CAR_HEIGHT_M, rotate_vector
from jostle.worlds.traffic.map_batch import MapBatch
from jostle.worlds.traffic.state import TrafficState, VehicleStatus

Displacement = tuple[f32, f32, f32]  # change of x, y and heading in the last substep

_MAX_SEPARATION_M = 0.8  # how far two cars can separate between a contact and the step's end


@jit_kernel
def compute_bounding_radius(margin_m: f32) -> float:
    """Return the radius in metres of a circle around a car enlarged by `margin_m` on each side."""
    return math.hypot(CAR_LENGTH_M / 2 + margin_m, CAR_WIDTH_M / 2 + margin_m)


@jit_kernel
def update_boxes(maps: MapBatch, state: TrafficState) -> None:
    """Rebuild `state.boxes`: for each replica, its cars and wrecks, and then its toll booths.

    Boxes are at the physical poses, one substep ahead of the reported ones.
    """
    boxes = state.boxes
    box_count = 0
    for replica_index, replica in enumerate(state.replicas):
        replica.first_box = box_count
        first_seat = replica_index * state.seat_count
        for car_index in range(first_seat, first_seat + state.seat_count):
            car = state.cars[car_index]
            body = state.bodies[car_index]
            box = boxes[box_count]
            # The centre of mass is at the base of the body, so roll and pitch shift the box's
            # centre.
            ahead = body.pitch * f32(CAR_HEIGHT_M / 2)
            left = -body.roll * f32(CAR_HEIGHT_M / 2)
            box.x = body.x + ahead * body.cos - left * body.sin
            box.y = body.y + ahead * body.sin + left * body.cos
            box.cos = body.cos
            box.sin = body.sin
            box.half_length = CAR_LENGTH_M / 2
            box.half_width = CAR_WIDTH_M / 2
            car.box_index = box_count
            box_count += car.status != VehicleStatus.ABSENT
        replica.first_booth = box_count
        map_index = replica.map_index
        for booth in range(maps.booth_starts[map_index], maps.booth_starts[map_index + 1]):
            boxes[box_count] = maps.booths[booth]
            box_count += 1
        replica.stop_box = box_count


@jit_kernel
def detect_collisions(
    borders: Array, grid: UniformGridIndex, state: TrafficState, car_indices: Ints, margin_m: f32
) -> None:
    """Set `on_border`, `hit_car` and `hit_booth` of the cars in `car_indices`.

    Args:
        borders: `BOX` records of the lines and sidewalks that cars must not touch.
        grid: A spatial index of `borders`, with a reach of at least a car's bounding radius.
        state: The world's state, after `update_boxes`.
        car_indices: The rows of `state.cars` to test.
        margin_m: Added to each side of every car.
    """
    boxes = state.boxes
    has_collided = _detect_car_collisions(state, margin_m)
    for car_index in car_indices:
        car = state.cars[car_index]
        replica = state.replicas[car.replica_index]
        rectangle = to_rectangle(boxes[car.box_index], margin_m)
        on_border = hit_booth = False
        cell = get_cell_index(
            grid.frames[car.map_index], boxes[car.box_index].x, boxes[car.box_index].y
        )
        for item in range(grid.starts[cell], grid.starts[cell + 1]):
            on_border |= is_overlapping(rectangle, to_rectangle(borders[grid.items[item]], f32(0)))
        for booth in range(replica.first_booth, replica.stop_box):
            hit_booth |= is_overlapping(rectangle, to_rectangle(boxes[booth], f32(0)))
        car.on_border = on_border
        car.hit_car = has_collided[car.box_index]
        car.hit_booth = hit_booth


@jit_internal
def _detect_car_collisions(state: TrafficState, margin_m: f32) -> Bools:
    """Return, for each box, whether it overlapped another car's box in any substep.

    Testing only the final poses would miss corners that clip each other and separate.
    """
    boxes = state.boxes
    has_collided = np.zeros(len(state.boxes), np.bool_)
    reach_squared = f32((2 * compute_bounding_radius(margin_m) + _MAX_SEPARATION_M) ** 2)
    car_indices_by_box = np.empty(len(boxes), np.uint32)
    for car_index, car in enumerate(state.cars):
        if car.status != VehicleStatus.ABSENT:
            car_indices_by_box[car.box_index] = car_index
    for replica in state.replicas:
        for box_index in range(replica.first_box, replica.first_booth):
            rectangle = to_rectangle(boxes[box_index], margin_m)
            for other_box_index in range(replica.first_box, box_index):
                dx = boxes[other_box_index].x - rectangle[0]
                dy = boxes[other_box_index].y - rectangle[1]
                if dx * dx + dy * dy < reach_squared:
                    index = car_indices_by_box[box_index]
                    other = car_indices_by_box[other_box_index]
                    displacement = _get_displacement(state.cars[index], state.bodies[index])
                    other_displacement = _get_displacement(state.cars[other], state.bodies[other])
                    if _has_overlap_in_step(
                        rectangle,
                        displacement,
                        to_rectangle(boxes[other_box_index], margin_m),
                        other_displacement,
                    ):
                        has_collided[box_index] = has_collided[other_box_index] = True
                        first = car_indices_by_box[box_index]
                        second = car_indices_by_box[other_box_index]
                        _record_collision(state.cars, state.collision_lives, first, second)
                        _record_collision(state.cars, state.collision_lives, second, first)
    return has_collided


@jit_internal
def _record_collision(cars: Array, collision_lives: Ints, car_index: int, other_index: int) -> None:
    """Record which life a driving car hit. A wreck keeps the record of its own crash."""
    if cars[car_index].status == VehicleStatus.DRIVING:
        collision_lives[car_index, 0] = cars[car_index].life
        collision_lives[car_index, 1] = cars[other_index].life


@jit_internal
def _get_displacement(car: Any, body: Any) -> Displacement:
    """Return a car's change of pose in the last substep; zero for a wreck."""
    if car.status == VehicleStatus.WRECKED:
        return f32(0), f32(0), f32(0)
    heading_change = body.sin * body.reported_cos - body.cos * body.reported_sin
    return body.x - body.reported_x, body.y - body.reported_y, heading_change


@jit_internal
def _has_overlap_in_step(
    rectangle: Rectangle,
    displacement: Displacement,
    other_rectangle: Rectangle,
    other_displacement: Displacement,
) -> bool:
    """Return whether two moving rectangles overlapped in any substep of the last step.

    Earlier poses are extrapolated backwards, after a cheap test with an enlarged rectangle.
    """
    dx, dy, rotation = displacement
    other_dx, other_dy, other_rotation = other_displacement
    half_length, half_width = rectangle[4:]
    translation = abs(dx - other_dx) + abs(dy - other_dy)
    rotation_sweep = (abs(rotation) + abs(other_rotation)) * (half_length + half_width)
    margin = f32(SUBSTEPS - 1) * (translation + rotation_sweep)
    if is_overlapping((*rectangle[:4], half_length + margin, half_width + margin), other_rectangle):
        for _ in range(SUBSTEPS):
            if is_overlapping(rectangle, other_rectangle):
                return True
            rectangle = _subtract_displacement(rectangle, displacement)
            other_rectangle = _subtract_displacement(other_rectangle, other_displacement)
    return False


@jit_internal
def _subtract_displacement(rectangle: Rectangle, displacement: Displacement) -> Rectangle:
    """Return `rectangle` moved back by one substep's `displacement`."""
    x, y, cos, sin, half_length, half_width = rectangle
    return (
        x - displacement[0],
        y - displacement[1],
        *rotate_vector(cos, sin, -displacement[2]),
        half_length,
        half_width,
    )
