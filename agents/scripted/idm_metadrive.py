"""A rule-based driver for MetaDrive's scenes, which keeps its lane and a safe gap.

The Intelligent Driver Model (Treiber, Hennecke and Helbing, 2000) sets the acceleration. The driver
has no right-of-way rules, so it serves as a baseline and as background traffic, but does badly at
junctions.
"""

import math
from typing import NamedTuple

import numpy as np

from jostle.agents.population import Population
from jostle.agents.protocol import Agent, Percepts, Seat
from jostle.agents.scripted.idm import compute_desired_gap
from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.driving.constants import CAR_LENGTH_M, MAX_SPEED_KM_H, MAX_STEERING_RAD, STEP_S
from jostle.worlds.driving.observations import (
    CHECKPOINT_RANGE_M,
    LIDAR_RAY_COUNT,
    MAX_BEND_RADIUS_M,
    ROUTE_WIDTH_M,
    SensorConfig,
)
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Status, WorldSpec

DESIRED_SPEED_M_S = 8.0
LATERAL_ACCELERATION_M_S2 = 2.0  # the lateral acceleration that limits the speed in a bend
ACCELERATION_M_S2 = 2.5
BRAKING_M_S2 = 3.0  # IDM's comfortable deceleration
HEADWAY_S = 1.0
MIN_GAP_M = 1.5
CORRIDOR_M = 1.2  # half the width of the corridor in which a lidar hit is an obstacle
CORRIDOR_GROWTH_S = 0.08  # metres added to that per m/s of speed
LOOKAHEAD_M = 30

_MIN_TURN_RADIUS_M = 4.0  # the radius of the car's path at full lock
# A swing to the right, starting this far ahead of a left turn below the minimum radius.
_SWING_M = 1.45
_SWING_FROM_M = 14.0
_EMPTY_ROAD_M = 1000.0
_HEADING_GAIN = 1.2  # radians of steering for a radian of error
_OFFSET_GAIN_PER_S = 1.5
_MAX_CORRECTION_RAD = 0.2  # the maximum heading correction towards the lane's centre
_OVERHANG_M2 = 4.0  # times curvature: the inward offset that makes room for the front overhang
_PREVIEW_S = 0.15  # steering starts this long before a bend

# MetaDrive's car and lanes.
_WHEELBASE_M = 2.47
_REAR_AXLE_M = 1.42
_DEFAULT_LANE_WIDTH_M = 3.5
_FULL_THROTTLE_M_S2 = 2.9
_FULL_BRAKE_M_S2 = 27.0
_LAYOUT = SensorConfig().layout
_EDGES = _LAYOUT.sides.start
_MOTION = _LAYOUT.motion.start
_CURRENT_ROAD = _LAYOUT.navigation.start
_NEXT_ROAD = _LAYOUT.navigation.start + 5
_LIDAR = _LAYOUT.lidar.start
_LIDAR_RANGE_M = SensorConfig().lidar_range_m


class IdmAgent(Agent):
    """The `follower` baseline. Its only state is the previous step's gap in each replica."""

    def __init__(self, population: Population, seat: Seat) -> None:
        super().__init__(population, seat)
        self._gaps_m = np.full(len(seat.replicas), _EMPTY_ROAD_M)

    @classmethod
    def check_fits(cls, population: Population, spec: WorldSpec) -> None:
        """Raise `InputError` unless the world has the default sensors of a driving scene."""
        if (spec.observation_size, spec.features.get("lidar_start")) != (_LAYOUT.toll.stop, _LIDAR):
            supported_scenes = [
                name for name, scene in SCENES.items() if scene.sensors == SensorConfig()
            ]
            raise InputError(
                "the follower needs the road's edges, a route and lidar, so it drives in "
                f"{', '.join(supported_scenes)}; it cannot drive in other scenes, "
                "or a world without cars"
            )

    def act(self, percepts: Percepts) -> Array:
        """Return steering and throttle in [-1, 1], as [deciding rows, 2]."""
        replica_indices = percepts.replica - self.seat.replicas.start
        return _compute_actions(
            percepts.observation, percepts.status, replica_indices, self._gaps_m
        )


class _LaneEstimate(NamedTuple):
    """The lane's geometry in the car's frame. Left is positive."""

    bearing_rad: float
    centre_m: float
    curvature: float  # 1/m
    remaining_m: float  # of the current road
    next_curvature: float


@jit_kernel
def _compute_actions(
    observations: Floats, status: Ints, replica_indices: Ints, gaps_m: Floats
) -> Floats:
    """Return [deciding rows, 2] actions, and store each replica's gap in `gaps_m`."""
    actions = np.empty((len(status), 2), np.float32)
    action_count = 0
    for row in np.flatnonzero(status <= Status.ACTING.value):
        observation = observations[row]
        speed = max(observation[_MOTION + 1] * (MAX_SPEED_KM_H + 1) - 1, 0) / 3.6
        lane = _estimate_lane(observation)
        gap = _measure_gap(lane, observation, speed)
        previous_gap = gaps_m[replica_indices[row]]
        gaps_m[replica_indices[row]] = gap
        # An obstacle that was not tracked in the previous step is assumed to be stationary.
        is_tracked = status[row] == Status.ACTING.value and abs(previous_gap - gap) < 2
        closing_speed = min((previous_gap - gap) / STEP_S, speed) if is_tracked else speed
        actions[action_count, 0] = _compute_steering(lane, speed)
        actions[action_count, 1] = _compute_throttle(
            speed, _compute_desired_speed(lane), gap, closing_speed
        )
        action_count += 1
    return actions[:action_count]


@jit_internal
def _estimate_lane(observation: Floats) -> _LaneEstimate:
    """Reconstruct the lane's geometry from the edge, heading and navigation features."""
    from_left = observation[_EDGES] * ROUTE_WIDTH_M
    width = from_left + observation[_EDGES + 1] * ROUTE_WIDTH_M
    lane_count = max(round(width / _DEFAULT_LANE_WIDTH_M), 1)
    lane_width = max(width / lane_count, 1.0)
    from_first_lane = min(from_left // lane_width, lane_count - 1) * lane_width
    bearing = math.asin(2.0 * observation[_MOTION] - 1)
    curvature = _estimate_curvature(observation, _CURRENT_ROAD, width, from_first_lane)

    forward = (observation[_CURRENT_ROAD] - 0.5) * (2 * CHECKPOINT_RANGE_M)
    leftward = (observation[_CURRENT_ROAD + 1] - 0.5) * (2 * CHECKPOINT_RANGE_M)
    remaining = forward * math.cos(bearing) + leftward * math.sin(bearing)
    if curvature:
        across = leftward * math.cos(bearing) - forward * math.sin(bearing)
        swept_angle = math.atan2(remaining * abs(curvature), 1 - across * curvature)
        remaining = (swept_angle + 2 * math.pi * (swept_angle < -1)) / abs(curvature)
    centre = from_left - from_first_lane - lane_width / 2
    next_curvature = _estimate_curvature(observation, _NEXT_ROAD, width, from_first_lane)
    return _LaneEstimate(bearing, centre, curvature, remaining, next_curvature)


@jit_internal
def _estimate_curvature(
    observation: Floats, road: int, width_m: float, from_first_lane_m: float
) -> float:
    """Return the lane's signed curvature in 1/m, from the checkpoint at column `road`."""
    turn = round(1 - 2 * observation[road + 3])
    radius = observation[road + 2] * (MAX_BEND_RADIUS_M + width_m) + turn * from_first_lane_m
    return float(turn / max(radius, _MIN_TURN_RADIUS_M))


@jit_internal
def _measure_gap(lane: _LaneEstimate, observation: Floats, speed: float) -> float:
    """Return the metres from the front bumper to the nearest lidar hit in the lane's corridor."""
    path = np.empty((LOOKAHEAD_M, 3))  # a point and a direction for each metre
    x = y = 0.0
    direction = lane.bearing_rad
    for metre in range(LOOKAHEAD_M):
        direction += lane.curvature if metre < lane.remaining_m else lane.next_curvature
        x = x + math.cos(direction)
        y = y + math.sin(direction)
        path[metre, 0] = x
        path[metre, 1] = y
        path[metre, 2] = direction
    min_distance_m = _EMPTY_ROAD_M
    for ray in range(LIDAR_RAY_COUNT):
        hit_distance_m = observation[_LIDAR + ray] * _LIDAR_RANGE_M
        angle = 2 * math.pi * ray / LIDAR_RAY_COUNT
        if hit_distance_m > LOOKAHEAD_M or math.cos(angle) <= 0:
            continue
        hit_x = hit_distance_m * math.cos(angle)
        hit_y = hit_distance_m * math.sin(angle)
        for metre in range(2, LOOKAHEAD_M):
            dx = hit_x - path[metre, 0]
            dy = hit_y - path[metre, 1]
            if dx * dx + dy * dy < (CORRIDOR_M + CORRIDOR_GROWTH_S * speed) ** 2:
                beyond = dx * math.cos(path[metre, 2]) + dy * math.sin(path[metre, 2])
                min_distance_m = min(min_distance_m, metre + 1 + beyond)
                break
    return min_distance_m - CAR_LENGTH_M / 2


@jit_internal
def _compute_steering(lane: _LaneEstimate, speed: float) -> float:
    """Return steering in [-1, 1]: curvature feed-forward, plus heading and offset feedback."""
    # Steering early into a U-turn would touch the centre line, and out of it the kerb.
    is_u_turn = lane.next_curvature * _MIN_TURN_RADIUS_M > 0.99
    is_tight = is_u_turn or lane.curvature * _MIN_TURN_RADIUS_M > 0.7
    turning_soon = lane.remaining_m < _REAR_AXLE_M + speed * _PREVIEW_S and not is_tight
    target_offset_m = lane.centre_m - _SWING_M * (is_u_turn and lane.remaining_m < _SWING_FROM_M)
    curvature = lane.next_curvature if turning_soon else lane.curvature
    target_offset_m += _OVERHANG_M2 * lane.curvature
    # In a bend the body points outside its path, by the angle at which the rear axle trails.
    error = lane.bearing_rad - math.atan(_REAR_AXLE_M * lane.curvature)
    error += min(
        max(_OFFSET_GAIN_PER_S * target_offset_m / (speed + 2), -_MAX_CORRECTION_RAD),
        _MAX_CORRECTION_RAD,
    )
    angle = math.atan(_WHEELBASE_M * curvature) + _HEADING_GAIN * error
    return min(max(angle / MAX_STEERING_RAD, -1.0), 1.0)


@jit_internal
def _compute_desired_speed(lane: _LaneEstimate) -> float:
    """Return the free-road speed in m/s, limited by this bend and by braking for the next."""
    current_speed_squared = LATERAL_ACCELERATION_M_S2 / max(abs(lane.curvature), 1e-3)
    next_speed_squared = LATERAL_ACCELERATION_M_S2 / max(abs(lane.next_curvature), 1e-3)
    approach_speed_squared = next_speed_squared + BRAKING_M_S2 * max(lane.remaining_m, 0.0)
    return min(DESIRED_SPEED_M_S, math.sqrt(min(current_speed_squared, approach_speed_squared)))


@jit_internal
def _compute_throttle(
    speed: float, desired_speed: float, gap_m: float, closing_speed: float
) -> float:
    """a = A (1 − (v / v₀)⁴ − (s* / s)²), where s* = s₀ + max(0, v T + v Δv / (2 √(A B)))."""
    desired_gap = compute_desired_gap(
        speed, closing_speed, MIN_GAP_M, HEADWAY_S, ACCELERATION_M_S2, BRAKING_M_S2
    )
    gap_ratio = desired_gap / max(gap_m, 0.1)
    acceleration = ACCELERATION_M_S2 * (1 - (speed / desired_speed) ** 4 - gap_ratio**2)
    if acceleration > 0:
        return min(acceleration / _FULL_THROTTLE_M_S2, 1.0)
    return max(acceleration / _FULL_BRAKE_M_S2, -1.0)
