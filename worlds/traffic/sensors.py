"""The observations of `traffic` cars, with the same layout and scaling as MetaDrive's."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Floats, Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel
from jostle.worlds.common.spatial_index import UniformGridIndex, get_cell_index
from jostle.worlds.driving.constants import TOLL_WAIT_STEPS
from jostle.worlds.driving.observations import (
    CHECKPOINT_RANGE_M,
    MAX_LANE_WIDTH_M,
    ROUTE_WIDTH_M,
    SensorConfig,
    normalize_bend,
    normalize_controls,
    normalize_speed,
)
from jostle.worlds.driving.raycast import RAY_ORIGIN, cast_rays, compute_atan2
from jostle.worlds.traffic.dynamics import get_speed
from jostle.worlds.traffic.map_batch import MapBatch, index_and_gather_boxes
from jostle.worlds.traffic.maps import WIDTH_SAMPLE_COUNT
from jostle.worlds.traffic.navigation import (
    compute_lane_direction,
    compute_lateral_offset,
    compute_longitudinal_position,
)
from jostle.worlds.traffic.state import TrafficState

_DETECTOR_CELL_M = 6.0
_ABSENT = -1

_normalize_speed = jit_internal(normalize_speed)
_normalize_controls = jit_internal(normalize_controls)
_normalize_bend = jit_internal(normalize_bend)


class _ColumnOffsets(NamedTuple):
    """The first column of each part of an observation, or `_ABSENT`."""

    edges: int
    motion: int
    lane_offset: int
    navigation: int
    toll: int


class Observer:
    """Computes the observations of cars with one `SensorConfig`, on a world's maps."""

    def __init__(self, sensors: SensorConfig, map_batch: MapBatch, maps: Sequence[Arrays]) -> None:
        layout = sensors.layout
        self._maps = map_batch
        self._lidar_columns = layout.lidar
        self._lidar_range_m = sensors.lidar_range_m
        self._columns = _ColumnOffsets(
            edges=_ABSENT if sensors.side_ray_count else layout.sides.start,
            motion=layout.motion.start,
            lane_offset=layout.lane.start,
            navigation=layout.navigation.start,
            toll=layout.toll.start if sensors.has_toll else _ABSENT,
        )
        self._detectors = []
        if sensors.side_ray_count:
            solid_lines = [tables["solid_lines"] for tables in maps]
            all_lines = [
                np.concatenate([tables["solid_lines"], tables["broken_lines"]]) for tables in maps
            ]
            for lines, range_m, columns in (
                (solid_lines, sensors.side_range_m, layout.sides),
                (all_lines, sensors.lane_line_range_m, layout.lane),
            ):
                grid, boxes = index_and_gather_boxes(lines, range_m, _DETECTOR_CELL_M)
                self._detectors.append((grid, boxes, range_m, columns))

    def write_observations(self, state: TrafficState, car_indices: Ints, out: Floats) -> None:
        """Write the observation of car `car_indices[i]` to `out[i]`.

        `state.boxes` must be up to date. This advances the shared toll timer, so observe each car
        at most once per step.
        """
        origins = np.empty(len(car_indices), RAY_ORIGIN)
        _observe_state(self._maps, state, car_indices, self._columns, out, origins)
        cast_rays(origins, state.boxes, self._lidar_range_m, out, self._lidar_columns)
        for grid, boxes, range_m, columns in self._detectors:
            _build_detector_origins(grid, state, car_indices, origins)
            cast_rays(origins, boxes, range_m, out, columns)


@jit_kernel
def _observe_state(
    map_batch: MapBatch,
    state: TrafficState,
    car_indices: Ints,
    columns: _ColumnOffsets,
    out: Floats,
    lidar_origins: Array,
) -> None:
    """Write every feature that is not a ray, and fill `lidar_origins` for `cast_rays`."""
    lanes = map_batch.lanes
    roads = map_batch.roads
    legs = map_batch.legs
    for row, car_index in enumerate(car_indices):
        car = state.cars[car_index]
        body = state.bodies[car_index]
        origin = lidar_origins[row]
        replica = state.replicas[car.replica_index]
        lane = lanes[car.lane]
        road = roads[legs[car.leg].road]
        origin.x = body.reported_x
        origin.y = body.reported_y
        origin.cos = body.reported_cos
        origin.sin = body.reported_sin
        origin.first_box = replica.first_box
        origin.stop_box = replica.stop_box
        origin.output_row = row

        _write_values(out, row, columns.motion, _observe_motion(car, body, lanes[road.last_lane]))
        if columns.edges != _ABSENT:
            _write_values(
                out,
                row,
                columns.edges,
                _observe_road_edges(body, road, lanes[road.first_lane], lane.width),
            )
            offset = compute_lateral_offset(lane, body.reported_x, body.reported_y)
            out[row, columns.lane_offset] = _clip_to_unit(0.5 + offset / MAX_LANE_WIDTH_M)
        if columns.toll != _ABSENT:
            _write_values(out, row, columns.toll, _observe_toll(car, replica, road))
        else:
            lane_count = road.last_lane - road.first_lane + 1
            for leg_offset in range(2):
                target_road = roads[legs[min(car.leg + leg_offset, car.last_leg)].road]
                values = _observe_checkpoint(
                    body, target_road, lanes[target_road.first_lane], lane_count, lane.width
                )
                _write_values(out, row, columns.navigation + leg_offset * len(values), values)


@jit_internal
def _write_values(out: Floats, row: int, first_column: int, values: tuple[float, ...]) -> None:
    """Write `values`, clipped to [0, 1], to consecutive columns of `out[row]`."""
    for value_index in range(len(values)):
        out[row, np.uint64(first_column + value_index)] = _clip_to_unit(values[value_index])


@jit_internal
def _clip_to_unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@jit_kernel
def _build_detector_origins(
    grid: UniformGridIndex, state: TrafficState, car_indices: Ints, origins: Array
) -> None:
    """Fill `origins` for a line detector, whose first ray points left.

    They are counting-sorted by grid cell, so that `cast_rays` loads each cell's lines once.
    """
    cells = np.empty(len(car_indices), np.int64)
    next_origin = np.zeros(len(grid.starts), np.int64)
    for row, car_index in enumerate(car_indices):
        body = state.bodies[car_index]
        cells[row] = get_cell_index(
            grid.frames[state.cars[car_index].map_index], body.reported_x, body.reported_y
        )
        next_origin[cells[row] + 1] += 1
    for cell_index in range(1, len(next_origin)):
        next_origin[cell_index] += next_origin[cell_index - 1]
    for row, cell in enumerate(cells):
        origin = origins[next_origin[cell]]
        body = state.bodies[car_indices[row]]
        next_origin[cell] += 1
        origin.x = body.reported_x
        origin.y = body.reported_y
        origin.cos = -body.reported_sin
        origin.sin = body.reported_cos
        origin.first_box = grid.starts[cell]
        origin.stop_box = grid.starts[cell + 1]
        origin.output_row = row


@jit_internal
def _observe_motion(car: Any, body: Any, outer_lane: Any) -> tuple[float, ...]:
    """Return a car's `MOTION_FEATURES`, before clipping."""
    cos = body.reported_cos
    sin = body.reported_sin
    previous_cos = car.previous_cos
    previous_sin = car.previous_sin
    lane_cos, lane_sin = compute_lane_direction(outer_lane, body.reported_x, body.reported_y)
    heading_change = compute_atan2(
        sin * previous_cos - cos * previous_sin, cos * previous_cos + sin * previous_sin
    )
    heading_error = 0.5 + (cos * lane_sin - sin * lane_cos) / 2
    return (
        heading_error,
        _normalize_speed(get_speed(body)),
        *_normalize_controls(car.steering, car.throttle, heading_change),
    )


@jit_internal
def _observe_road_edges(
    body: Any, road: Any, inner_lane: Any, lane_width: float
) -> tuple[float, float]:
    """Return the normalized distances to the left and right edges of the current road."""
    left_distance_m = (
        compute_lateral_offset(inner_lane, body.reported_x, body.reported_y) + lane_width / 2
    )
    right_distance_m = (
        _interpolate_road_width(road, inner_lane, body.reported_x, body.reported_y)
        - left_distance_m
    )
    return left_distance_m / ROUTE_WIDTH_M, right_distance_m / ROUTE_WIDTH_M


@jit_internal
def _interpolate_road_width(road: Any, inner_lane: Any, x: float, y: float) -> float:
    """Return a road's width in metres at the projection of (`x`, `y`) on its inner lane."""
    if road.widths[0] == road.widths[WIDTH_SAMPLE_COUNT - 1]:
        return float(road.widths[0])
    position = _clip_to_unit(
        compute_longitudinal_position(inner_lane, x, y) / inner_lane.length
    ) * (WIDTH_SAMPLE_COUNT - 1)
    sample = min(int(position), WIDTH_SAMPLE_COUNT - 2)
    width_before = road.widths[sample]
    width_after = road.widths[sample + 1]
    return float(width_before + (width_after - width_before) * (position - sample))


@jit_internal
def _observe_checkpoint(
    body: Any, road: Any, inner_lane: Any, lane_count: int, lane_width: float
) -> tuple[float, ...]:
    """Return the five navigation features of `road`: its end in the car's frame, and its bend.

    As in MetaDrive, `lane_count` is that of the car's current road, even if `road` is the next one.
    """
    centre_offset_m = (lane_count - 1) * lane_width / 2
    dx = road.end_x + centre_offset_m * road.end_sin - body.reported_x
    dy = road.end_y - centre_offset_m * road.end_cos - body.reported_y
    scale = 0.5 / max(math.sqrt(dx * dx + dy * dy), CHECKPOINT_RANGE_M)
    return (
        0.5 + (dx * body.reported_cos + dy * body.reported_sin) * scale,
        0.5 + (dy * body.reported_cos - dx * body.reported_sin) * scale,
        *_normalize_bend(
            inner_lane.radius, inner_lane.turn, road.bend_rad, lane_count * lane_width
        ),
    )


@jit_internal
def _observe_toll(car: Any, replica: Any, road: Any) -> tuple[float, float]:
    """Advance the shared toll timer, and return (is in the toll zone, has waited long enough)."""
    replica.shared_toll_steps += road.toll and car.shares_toll_timer
    wait_steps = replica.shared_toll_steps if car.shares_toll_timer else car.toll_steps
    return 1.0 * road.toll, 1.0 * (road.toll and wait_steps > TOLL_WAIT_STEPS)
