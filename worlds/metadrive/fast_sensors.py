"""Batched computation of MetaDrive's observations, for the fast step."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Floats
from jostle.worlds.driving.constants import (
    CAR_LENGTH_M,
    CAR_WIDTH_M,
    STEP_S,
    SUBSTEPS,
    TOLL_WAIT_STEPS,
)
from jostle.worlds.driving.observations import (
    CHECKPOINT_RANGE_M,
    MAX_LANE_WIDTH_M,
    ROUTE_WIDTH_M,
    SensorConfig,
    normalize_bend,
    normalize_controls,
    normalize_speed,
)
from jostle.worlds.driving.raycast import BOX, RAY_ORIGIN, cast_rays
from jostle.worlds.metadrive.exporter import TOLL_BLOCK, extract_booth_boxes, extract_line_boxes


class FastSensors:
    """Computes the observations of all cars in one running environment."""

    def __init__(self, env: Any, sensors: SensorConfig) -> None:
        self._agent_manager = env.agent_manager
        self._sensors = sensors
        self._layout = sensors.layout
        self._booths = extract_booth_boxes(env)
        self._checkpoint_cache: dict[tuple[Any, int, float], tuple[float, ...]] = {}
        if sensors.side_ray_count:
            self._solid_lines = extract_line_boxes(env, "SOLID")
            self._lines = np.concatenate([self._solid_lines, extract_line_boxes(env, "BROKEN")])

    def compute_observations(self, cars_by_name: dict[str, Any]) -> Floats:
        """Return a float32 array [cars, observation size], in the order of `cars_by_name`.

        Call it exactly once per step, because it advances the toll timers.
        """
        cars = list(cars_by_name.values())
        sensors = self._sensors
        layout = self._layout
        observations = np.empty((len(cars), layout.toll.stop), np.float32)
        if not cars:
            return observations
        position = np.array([complex(*car.position) for car in cars])
        heading = np.array([complex(*car.heading) for car in cars])

        observations[:, layout.motion] = [_observe_motion(car) for car in cars]
        if sensors.side_ray_count:
            left = heading * 1j
            _scan_boxes(
                position, left, self._solid_lines, sensors.side_range_m, observations, layout.sides
            )
            _scan_boxes(
                position, left, self._lines, sensors.lane_line_range_m, observations, layout.lane
            )
        else:
            observations[:, layout.sides] = [car._dist_to_route_left_right() for car in cars]
            observations[:, layout.sides] /= ROUTE_WIDTH_M
            offsets = np.array([car.lane.local_coordinates(car.position)[1] for car in cars])
            observations[:, layout.lane.start] = 0.5 + offsets / MAX_LANE_WIDTH_M
        if sensors.has_toll:
            observations[:, layout.toll] = [self._observe_toll(car) for car in cars]
        else:
            observations[:, layout.navigation] = self._observe_navigation(cars, position, heading)
        wrecks = [wreck for wreck, _ in self._agent_manager._dying_objects.values()]
        targets = np.concatenate([_compute_body_boxes(cars + wrecks), self._booths])
        _scan_boxes(position, heading, targets, sensors.lidar_range_m, observations, layout.lidar)
        return observations.clip(0, 1, out=observations)

    def _observe_toll(self, car: Any) -> tuple[bool, bool]:
        """Advance a car's toll timer, and return (is in the toll zone, has waited long enough).

        The timer lives in MetaDrive's observer objects, so cars share it exactly as they do in
        MetaDrive.
        """
        if car.navigation.current_road.block_ID() != TOLL_BLOCK:
            return False, False
        observer = self._agent_manager.observations[car.name]
        observer.in_toll_time += 1
        return True, observer.in_toll_time > TOLL_WAIT_STEPS

    def _observe_navigation(self, cars: list[Any], position: Array, heading: Array) -> Floats:
        """Return each car's two checkpoints in its own frame. Poses are complex numbers."""
        checkpoints = [self._get_next_checkpoints(car.navigation) for car in cars]
        values = np.reshape(checkpoints, (len(cars), 2, -1))
        offset = (values[..., 0] + 1j * values[..., 1] - position[:, None]) / heading[:, None]
        offset /= 2 * np.maximum(abs(offset), CHECKPOINT_RANGE_M)
        values[..., 0] = 0.5 + offset.real
        values[..., 1] = 0.5 + offset.imag
        return values.reshape(len(cars), -1)

    def _get_next_checkpoints(self, navigation: Any) -> tuple[float, ...]:
        """Return the checkpoint values of the current road and the next, concatenated."""
        lanes = navigation.current_ref_lanes
        width = navigation.current_lane.width
        values: tuple[float, ...] = ()
        for lane in (lanes[0], (navigation.next_ref_lanes or lanes)[0]):
            key = lane, len(lanes), width
            if key not in self._checkpoint_cache:
                self._checkpoint_cache[key] = _compute_checkpoint(*key)
            values += self._checkpoint_cache[key]
        return values


def _compute_checkpoint(lane: Any, lane_count: int, lane_width: float) -> tuple[float, ...]:
    """Return the x and y of the middle of a road's end, and its three normalized bend values."""
    x, y = lane.position(lane.length, (lane_count - 1) * lane_width / 2)
    turn, angle_rad = (lane.direction, lane.angle) if lane.radius else (0, 0)
    return x, y, *normalize_bend(lane.radius, turn, angle_rad, lane_count * lane_width)


def _observe_motion(car: Any) -> tuple[float, ...]:
    """Return a car's `MOTION_FEATURES`, before clipping."""
    lane = car.navigation.current_ref_lanes[-1]
    lane_heading = lane.heading_theta_at(lane.local_coordinates(car.position)[0])
    rotation = complex(*car.heading) / complex(*car.last_heading_dir)
    return (
        0.5 + math.sin(lane_heading - car.heading_theta) / 2,
        normalize_speed(car.speed_km_h / 3.6),
        *normalize_controls(
            car.steering, car.throttle_brake, math.atan2(rotation.imag, rotation.real)
        ),
    )


def _compute_body_boxes(cars: Iterable[Any]) -> Array:
    """Return `BOX` records at the cars' poses in Bullet, one substep ahead of those reported."""
    lag_s = STEP_S / SUBSTEPS
    boxes = []
    for car in cars:
        (x, y) = car.position
        velocity = car._body.getLinearVelocity()
        heading = car.heading_theta + lag_s * car._body.getAngularVelocity().z
        pose = x + lag_s * velocity.x, y + lag_s * velocity.y, math.cos(heading), math.sin(heading)
        boxes.append((*pose, CAR_LENGTH_M / 2, CAR_WIDTH_M / 2))
    return np.array(boxes, BOX)


def _scan_boxes(
    position: Array,
    first_ray: Array,
    boxes: Array,
    range_m: float,
    observations: Floats,
    columns: slice,
) -> None:
    """Cast rays at `boxes` from each position. Positions and directions are complex numbers."""
    origins = np.zeros(len(position), RAY_ORIGIN)
    origins["x"] = position.real
    origins["y"] = position.imag
    origins["cos"] = first_ray.real
    origins["sin"] = first_ray.imag
    origins["stop_box"] = len(boxes)
    origins["output_row"] = np.arange(len(origins))
    cast_rays(origins, boxes, range_m, observations, columns)
