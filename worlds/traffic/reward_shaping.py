"""Guidance: reward shaping for scenes where progress along MetaDrive's lanes is a poor signal.

This training aid changes only rewards and termination. Each `GuidanceMode` solves one problem:

- `VIRTUAL_ROUNDABOUT`: cars that cross an intersection by the shortest path deadlock in its centre,
so they are led around an imaginary island.
- `FIRST_COME_FIRST_SERVED`: a single-lane intersection is too small for that, so cars yield to
those that are further in.
- `WAYPOINTS`: the parking lot's bends are too tight for lane progress to indicate the steering.
- `ROAD_HEADING`: a bottleneck or a toll gate must be entered in line with the road.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Array, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.driving.raycast import compute_atan2
from jostle.worlds.driving.scenes import Scene
from jostle.worlds.driving.training_aids import GuidanceMode
from jostle.worlds.protocol import Outcome
from jostle.worlds.traffic.map_batch import MapBatch
from jostle.worlds.traffic.navigation import compute_lane_direction
from jostle.worlds.traffic.rewards import FAILURE_REWARD
from jostle.worlds.traffic.state import TrafficState, VehicleStatus

GUIDANCE = build_record_dtype(
    mode=np.int8,  # a `GuidanceMode`
    reward_per_radian=np.float64,
    x=f32,  # the junction's centre, in the two intersection modes
    y=f32,
    radius=f32,
    exit_offset=np.float64,  # from the centre line of an exit's inner lane to that of its road
)

_BASE_RADIUS_M = 4.0  # the circle's radius is this plus a quarter of the two-way road's width
_ISLAND_GAP_M = 3.0  # a car this far inside the circle is terminated
_MAX_HEADING_ERROR_RAD = 1.2  # a car whose heading error exceeds this does not recover
_U_TURN_RAD = 3.0
_EXIT_AHEAD_M = 4.0  # how far into its exit a car aims
_LOOK_AHEAD_M = 3.5
_WAITING_ZONE_M = 9.0, 15.0  # before the centre; left turns sweep the area nearer to it
_CLEARED_M = 3.5  # a car this far past the centre no longer has priority
_FOLLOWING_COS = 0.7
_YIELD_PENALTY_PER_M = 8.0

Vector = tuple[float, float]


def build_guidance_table(maps: MapBatch, scenes: Sequence[Scene], turning_reward: float) -> Array:
    """Return a `GUIDANCE` record for each map.

    A junction's centre is the mean of the ends of its spawn roads.

    Args:
        maps: The world's maps.
        scenes: The scene of each map.
        turning_reward: The reward per radian, before each scene's `turning_share`.
    """
    guidance_table = np.zeros(len(scenes), GUIDANCE)
    for guidance, rules, scene in zip(guidance_table, maps.rules, scenes, strict=True):
        guidance["mode"] = scene.way
        guidance["reward_per_radian"] = turning_reward * scene.turning_share
        if scene.way in (GuidanceMode.VIRTUAL_ROUNDABOUT, GuidanceMode.FIRST_COME_FIRST_SERVED):
            spawn_points = maps.spawn_points[
                rules["first_spawn_point"] : rules["last_spawn_point"] + 1
            ]
            lanes = maps.lanes[spawn_points["lane"]]
            roads = maps.roads[lanes["road"]]
            guidance["x"] = roads["end_x"].mean()
            guidance["y"] = roads["end_y"].mean()
            guidance["radius"] = _BASE_RADIUS_M + roads["widths"].mean() / 2  # of one direction
            guidance["exit_offset"] = (roads["widths"].mean() - lanes["width"].mean()) / 2
    return guidance_table


@jit_kernel
def apply_guidance(
    maps: MapBatch, guidance_table: Array, state: TrafficState, car_indices: Ints
) -> None:
    """Shape the rewards of the unfinished cars in `car_indices`, after `evaluate_cars`."""
    lanes = maps.lanes
    roads = maps.roads
    legs = maps.legs
    for car_index in car_indices:
        car = state.cars[car_index]
        body = state.bodies[car_index]
        if car.outcome != Outcome.NONE:
            continue
        road = roads[legs[car.leg].road]
        guidance = guidance_table[car.map_index]
        if guidance.mode == GuidanceMode.VIRTUAL_ROUNDABOUT:
            turns_right = lanes[road.first_lane].turn < 0
            if car.leg == car.first_leg + 1 and not turns_right:
                _apply_roundabout_guidance(car, body, road, guidance)
        elif guidance.mode == GuidanceMode.FIRST_COME_FIRST_SERVED:
            lane = lanes[road.first_lane]
            direction = compute_lane_direction(lane, body.reported_x, body.reported_y)
            previous_direction = compute_lane_direction(lane, car.previous_x, car.previous_y)
            car.reward = _compute_progress_reward(
                direction, previous_direction, car, body, guidance.reward_per_radian
            )
            turns_right = lanes[roads[legs[car.first_leg + 1].road].first_lane].turn < 0
            if not turns_right and _should_yield(car, body, state, guidance):
                car.reward -= _YIELD_PENALTY_PER_M * _compute_step_distance(car, body)
        elif guidance.mode == GuidanceMode.WAYPOINTS:
            x, y = _find_next_waypoint(car, body, roads, legs)
            direction = _normalize_vector(x - body.reported_x, y - body.reported_y)
            previous_direction = _normalize_vector(x - car.previous_x, y - car.previous_y)
            car.reward = _compute_progress_reward(
                direction, previous_direction, car, body, guidance.reward_per_radian
            )
        elif guidance.mode == GuidanceMode.ROAD_HEADING:
            car.reward += guidance.reward_per_radian * _compute_alignment_gain(
                lanes[road.first_lane], car, body
            )


@jit_internal
def _compute_alignment_gain(lane: Any, car: Any, body: Any) -> float:
    """Return the radians turned towards the lane's direction, scaled down when nearly aligned."""
    cos, sin = compute_lane_direction(lane, body.reported_x, body.reported_y)
    heading_change = car.previous_cos * body.reported_sin - car.previous_sin * body.reported_cos
    heading_error = (body.reported_cos + car.previous_cos) * sin - (
        body.reported_sin + car.previous_sin
    ) * cos
    return float(heading_change * min(max(heading_error, -1.0), 1.0))


@jit_internal
def _compute_progress_reward(
    direction: Vector, previous_direction: Vector, car: Any, body: Any, reward_per_radian: float
) -> float:
    """Return the metres advanced along `direction`, plus a reward for reducing heading error."""
    heading_error = _compute_angle_between((body.reported_cos, body.reported_sin), direction)
    previous_heading_error = _compute_angle_between(
        (car.previous_cos, car.previous_sin), previous_direction
    )
    progress_m = (body.reported_x - car.previous_x) * direction[0] + (
        body.reported_y - car.previous_y
    ) * direction[1]
    return float(progress_m + reward_per_radian * (previous_heading_error - heading_error))


@jit_internal
def _find_next_waypoint(car: Any, body: Any, roads: Array, legs: Array) -> Vector:
    """Return the first road end on a car's route that is over `_LOOK_AHEAD_M` ahead of it."""
    for leg in range(car.leg, car.last_leg + 1):
        road = roads[legs[leg].road]
        dx = road.end_x - body.reported_x
        dy = road.end_y - body.reported_y
        if dx * road.end_cos + dy * road.end_sin > 0 and math.hypot(dx, dy) > _LOOK_AHEAD_M:
            break
    return road.end_x, road.end_y


@jit_internal
def _apply_roundabout_guidance(car: Any, body: Any, road: Any, guidance: Any) -> None:
    """Reward a car for following the virtual roundabout, and terminate it if it leaves the path."""
    direction = _compute_roundabout_direction(body.reported_x, body.reported_y, road, guidance)
    previous_direction = _compute_roundabout_direction(
        car.previous_x, car.previous_y, road, guidance
    )
    car.reward = _compute_progress_reward(
        direction, previous_direction, car, body, guidance.reward_per_radian
    )

    centre_distance_m = math.hypot(body.reported_x - guidance.x, body.reported_y - guidance.y)
    is_off_path = centre_distance_m < guidance.radius - _ISLAND_GAP_M
    if road.bend_rad < _U_TURN_RAD:  # a U-turn begins by facing away from its exit
        heading_error = _compute_angle_between((body.reported_cos, body.reported_sin), direction)
        car.reward -= _compute_step_distance(car, body) * heading_error**2 / 2
        is_off_path |= heading_error > _MAX_HEADING_ERROR_RAD
    if is_off_path:
        car.outcome = Outcome.OUT_OF_ROAD.value
        car.reward = FAILURE_REWARD


@jit_internal
def _compute_roundabout_direction(x: float, y: float, road: Any, guidance: Any) -> Vector:
    """Return the target direction at (`x`, `y`) as a unit vector.

    It leads anticlockwise around the circle until the centre is behind on the left, then to the
    exit.
    """
    cos = road.end_cos
    sin = road.end_sin
    dx = guidance.x - x
    dy = guidance.y - y
    if road.bend_rad > _U_TURN_RAD or (dx * cos + dy * sin <= 0 <= dy * cos - dx * sin):
        dx = road.end_x + _EXIT_AHEAD_M * cos + guidance.exit_offset * sin - x
        dy = road.end_y + _EXIT_AHEAD_M * sin - guidance.exit_offset * cos - y
        return _normalize_vector(dx, dy)
    tangent_sin = min(guidance.radius / (math.hypot(dx, dy) + 1e-6), 1.0)  # along a tangent
    tangent_cos = math.sqrt(1 - tangent_sin**2)
    return _normalize_vector(
        tangent_cos * dx + tangent_sin * dy, tangent_cos * dy - tangent_sin * dx
    )


@jit_internal
def _should_yield(car: Any, body: Any, state: TrafficState, guidance: Any) -> bool:
    """Return whether a car is in the waiting zone while a crossing car is further in."""
    min_distance_m, max_distance_m = _WAITING_ZONE_M
    ego_distance_m = _compute_distance_to_centre(guidance, body)
    if not min_distance_m < ego_distance_m < max_distance_m:
        return False
    for car_index in range(
        car.replica_index * state.seat_count, (car.replica_index + 1) * state.seat_count
    ):
        foe = state.bodies[car_index]
        if (
            state.cars[car_index].status == VehicleStatus.DRIVING
            and math.hypot(foe.reported_x - guidance.x, foe.reported_y - guidance.y)
            < max_distance_m
            and -_CLEARED_M < _compute_distance_to_centre(guidance, foe) < ego_distance_m
            and body.reported_cos * foe.reported_cos + body.reported_sin * foe.reported_sin
            < _FOLLOWING_COS
        ):
            return True
    return False


@jit_internal
def _compute_distance_to_centre(guidance: Any, body: Any) -> float:
    """Return how far the junction's centre lies ahead of a car, in metres; negative if behind."""
    dx = guidance.x - body.reported_x
    dy = guidance.y - body.reported_y
    return float(dx * body.reported_cos + dy * body.reported_sin)


@jit_internal
def _compute_step_distance(car: Any, body: Any) -> float:
    """Return the metres that a car moved in the last step."""
    return math.hypot(body.reported_x - car.previous_x, body.reported_y - car.previous_y)


@jit_internal
def _normalize_vector(x: float, y: float) -> Vector:
    length = math.hypot(x, y) + 1e-6
    return x / length, y / length


@jit_internal
def _compute_angle_between(first: Vector, second: Vector) -> float:
    """Return the unsigned angle between two vectors, in radians."""
    sin = first[0] * second[1] - first[1] * second[0]
    cos = first[0] * second[0] + first[1] * second[1]
    return abs(float(compute_atan2(sin, cos)))
