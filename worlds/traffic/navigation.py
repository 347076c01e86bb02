"""Lane coordinates, and localization of cars on their routes by MetaDrive's rules."""

import math
from typing import Any

from jostle.worlds.arrays import Array, Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.common.spatial_index import UniformGridIndex, get_cell_index
from jostle.worlds.driving.raycast import compute_atan2
from jostle.worlds.traffic.map_batch import MapBatch
from jostle.worlds.traffic.maps import SURFACE_EDGE_COUNT
from jostle.worlds.traffic.state import TrafficState

_CHECKPOINT_RANGE_M = 5.0  # a car advances to a road only within this distance of its start
_NO_LANE = -1


@jit_internal
def compute_longitudinal_position(lane: Any, x: float, y: float) -> float:
    """Return the distance in metres from a lane's start to the projection of (`x`, `y`) on it."""
    dx = x - lane.x
    dy = y - lane.y
    ahead: float = dx * lane.cos + dy * lane.sin
    if lane.turn == 0:
        return ahead
    angle_from_midpoint = lane.turn * compute_atan2(dy * lane.cos - dx * lane.sin, ahead)
    return float(lane.length / 2 + lane.radius * angle_from_midpoint)


@jit_internal
def compute_lateral_offset(lane: Any, x: float, y: float) -> float:
    """Return the metres by which (`x`, `y`) lies to the right of a lane's centre line."""
    dx = x - lane.x
    dy = y - lane.y
    if lane.turn == 0:
        return float(dx * lane.sin - dy * lane.cos)
    return float(lane.turn * (math.sqrt(dx * dx + dy * dy) - lane.radius))


@jit_internal
def compute_lane_direction(lane: Any, x: float, y: float) -> tuple[float, float]:
    """Return a lane's unit tangent at the projection of (`x`, `y`) on it."""
    if lane.turn == 0:
        return lane.cos, lane.sin
    dx = x - lane.x
    dy = y - lane.y
    scale = lane.turn / math.sqrt(dx * dx + dy * dy + 1e-12)
    return -dy * scale, dx * scale


@jit_kernel
def locate_cars(
    maps: MapBatch, grid: UniformGridIndex, state: TrafficState, car_indices: Ints
) -> None:
    """Update `lane`, `on_lane` and `leg` of the cars in `car_indices`.

    A lane of the car's current road is preferred, then one of its next road, then any other. `grid`
    is a spatial index of the lanes' bounding boxes.
    """
    lanes = maps.lanes
    roads = maps.roads
    legs = maps.legs
    for car_index in car_indices:
        car = state.cars[car_index]
        body = state.bodies[car_index]
        road = roads[legs[car.leg].road]
        nearest_lane = _NO_LANE
        min_distance = math.inf
        for lane_index in range(road.first_lane, road.last_lane + 1):
            distance = (
                _compute_lane_distance(lanes[lane_index], body)
                if _is_on_lane(lanes[lane_index], body)
                else math.inf
            )
            if distance < min_distance:
                nearest_lane = lane_index
                min_distance = distance
        if nearest_lane != _NO_LANE:
            car.lane = nearest_lane
            car.on_lane = True
            continue

        next_road = legs[min(car.leg + 1, car.last_leg)].road
        cell = get_cell_index(grid.frames[car.map_index], body.reported_x, body.reported_y)
        car.on_lane = False
        for item in range(grid.starts[cell], grid.starts[cell + 1]):
            lane = lanes[grid.items[item]]
            if _is_on_lane(lane, body):
                car.on_lane = True
                distance = _compute_lane_distance(lane, body) + (
                    0 if lane.road == next_road else 1e3
                )
                if distance < min_distance:
                    car.lane = grid.items[item]
                    min_distance = distance
        _advance_route_leg(car, body, lanes[car.lane], roads, legs)


@jit_internal
def _advance_route_leg(car: Any, body: Any, lane: Any, roads: Array, legs: Array) -> None:
    """Advance `car.leg` if the car is near the start of a lane that leaves a later route node.

    As in MetaDrive, the lane counts even if it leads off the route.
    """
    if compute_longitudinal_position(lane, body.reported_x, body.reported_y) < _CHECKPOINT_RANGE_M:
        for leg in range(car.leg + 1, car.last_leg + 1):
            if roads[legs[leg].road].start_node == roads[lane.road].start_node:
                car.leg = leg


@jit_internal
def _is_on_lane(lane: Any, body: Any) -> bool:
    """Return whether a car's reported position is on a lane's surface."""
    dx = body.reported_x - lane.x
    dy = body.reported_y - lane.y
    is_inside: bool = dx * dx + dy * dy <= lane.outer_radius * lane.outer_radius
    for side in range(SURFACE_EDGE_COUNT):
        is_inside &= dx * lane.normal_x[side] + dy * lane.normal_y[side] <= lane.edge_offset[side]
    return is_inside


@jit_internal
def _compute_lane_distance(lane: Any, body: Any) -> float:
    """Return a car's L1 distance from a lane's centre line; infinite if it faces backwards."""
    x = body.reported_x
    y = body.reported_y
    cos, sin = compute_lane_direction(lane, x, y)
    if cos * body.reported_cos + sin * body.reported_sin <= 0:
        return math.inf
    along = compute_longitudinal_position(lane, x, y)
    return float(abs(compute_lateral_offset(lane, x, y)) + max(along - lane.length, -along, 0.0))
