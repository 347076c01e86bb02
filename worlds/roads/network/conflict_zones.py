"""Conflict zones: where vehicles on two lanes could collide, and which lane has priority there.

Each zone is listed twice, once for each lane. It has an extent for each size class: 0 for two cars,
and 1 for a pair that includes a long vehicle, which sweeps a wider path in a curve.
"""

import math
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.common.obb import is_overlapping
from jostle.worlds.common.spatial_index import (
    UniformGridIndex,
    get_neighbor_cell_index,
    index_points,
)
from jostle.worlds.roads.network.grade_separation import GradeSeparationIndex, is_same_level
from jostle.worlds.roads.network.model import NONE, Network

LONG_VEHICLE_M = 6.8  # a longer vehicle is in size class 1, and any other in size class 0
PARALLEL_COS = 0.7  # lanes whose angle has a higher cosine merge or diverge, and do not cross
VERTICAL_CLEARANCE_M = 3.5  # points that differ more in elevation are on different levels
NO_OVERLAP_M = 1e6  # the `enter_m` of a size class whose swept paths do not overlap

# The path that a vehicle sweeps, by size class. In a curve it widens, and shifts outwards, by these
# multiples of the curvature. A long vehicle's path shifts inwards, since its rear cuts the corner.
_HALF_WIDTH_M = (1.1, 1.4)
_GROWTH_M2 = (4.2, 14.0)
_SHIFT_M2 = (3.6, -4.0)
# A smaller half width and growth for cars that drive side by side, as in a two-lane turn.
_PARALLEL_SWEEP = (0.93, 2.0)
_BICYCLE_SWEEP = (0.45, 0.5)  # and for any vehicle on a bicycle lane

_CELL_SIZE_M = 8.0  # also the search radius
_PADDING_M = 0.5  # at each end of a zone
_MAX_GAP_M = 6.0  # a longer gap between overlaps starts a new zone
_SUCCESSOR_DISTANCE_M = 8.0  # a lane that follows another within this distance is not its foe
_MAX_SETBACK_M = 8.0  # the furthest that a stop line is moved back
_OPPOSING_COS = -0.5
_AXES = ("x", "cos"), ("y", "sin")

# Positions are along `lane`, or along `foe_lane` in the fields that begin with `foe_`.
ZONE = build_record_dtype(
    lane=i32,
    foe_lane=i32,
    enter_m=(f32, 2),  # by size class
    leave_m=(f32, 2),
    foe_enter_m=(f32, 2),
    foe_leave_m=(f32, 2),
    closest_m=f32,  # where the two centre lines are closest
    foe_closest_m=f32,
    min_distance_m=f32,
    cos=f32,  # of the angle between them there
    priority=np.int8,  # 1 if `lane` has priority, −1 if `foe_lane` has, or 0
    is_oncoming=np.bool_,  # the two lanes start in opposite directions, as for a left turn
    is_diverging=np.bool_,  # both are links that leave the same lane
)


def find_conflict_zones(
    network: Network, lanes: Array, points: Array, levels: GradeSeparationIndex
) -> Array:
    """Return the `ZONE` table, sorted by lane and then by position along it.

    Args:
        network: The network, which gives the right of way.
        lanes: Its `LANE` table. The zone ranges, stop lines and conflict flags are set in place.
        points: Its `POINT` table.
        levels: The index that tells bridges from crossings.
    """
    positions = np.stack([points["x"], points["y"]], axis=1)
    point_index = index_points(positions, _CELL_SIZE_M)
    lane_of_point = np.repeat(np.arange(len(lanes), dtype=i32), lanes["point_count"])
    capacity = count = 8 * len(lanes)
    while count >= capacity:
        capacity = 2 * count
        candidates = np.zeros(capacity, ZONE)
        latest_zone = np.full(len(lanes), NONE, i32)
        count = _collect_zones(
            lanes, points, levels, point_index, lane_of_point, latest_zone, candidates
        )
    candidates = candidates[:count]
    candidates = candidates[_mask_real_conflicts(network, candidates)]

    mirrored = candidates.copy()
    mirrored["lane"] = candidates["foe_lane"]
    mirrored["foe_lane"] = candidates["lane"]
    for name in ("enter_m", "leave_m", "closest_m"):
        mirrored[name] = candidates[f"foe_{name}"]
        mirrored[f"foe_{name}"] = candidates[name]
    zones = np.concatenate([candidates, mirrored])
    zones = zones[np.lexsort((zones["enter_m"][:, 1], zones["lane"]))]
    pairs = zip(zones["lane"].tolist(), zones["foe_lane"].tolist(), strict=True)
    zones["priority"] = [
        _should_yield(network, foe_index, ego_index) - _should_yield(network, ego_index, foe_index)
        for ego_index, foe_index in pairs
    ]
    ego = lanes[zones["lane"]]
    foe = lanes[zones["foe_lane"]]
    start, foe_start = (points[side["first_point"]] for side in (ego, foe))
    start_cos = start["cos"] * foe_start["cos"] + start["sin"] * foe_start["sin"]
    zones["is_oncoming"] = start_cos < -PARALLEL_COS
    zones["is_diverging"] = (ego["edge"] == NONE) & (foe["edge"] == NONE)
    zones["is_diverging"] &= ego["predecessor"] == foe["predecessor"]
    zones["is_diverging"] &= zones["closest_m"] < _MAX_GAP_M
    _free_roundabout_exits(network, lanes, zones)
    lane_indices = np.arange(len(lanes))
    lanes["first_zone"] = np.searchsorted(zones["lane"], lane_indices)
    lanes["end_zone"] = np.searchsorted(zones["lane"], lane_indices, "right")
    _set_stop_lines(lanes, points, zones)
    return zones


def _free_roundabout_exits(network: Network, lanes: Array, zones: Array) -> None:
    """Keep a vehicle that leaves a roundabout from waiting for one that enters by the same arm.

    Their swept paths touch at the arm, and the entering vehicle waits for the ring, which would
    then lock. Two cars can pass each other there. With a long vehicle, the exit has priority.
    """
    ring_edges = [edge for file in network.files for ring in file.roundabouts for edge in ring]
    is_from_ring = (lanes["edge"] == NONE) & np.isin(lanes["edge"], ring_edges)[
        lanes["predecessor"]
    ]
    priority = is_from_ring[zones["lane"]].astype(int) - is_from_ring[zones["foe_lane"]]
    is_at_arm = (priority != 0) & (zones["priority"] == 0) & (zones["cos"] < _OPPOSING_COS)
    zones["priority"][is_at_arm] = priority[is_at_arm]
    for prefix in ("", "foe_"):
        zones[f"{prefix}enter_m"][is_at_arm, 0] = NO_OVERLAP_M
        zones[f"{prefix}leave_m"][is_at_arm, 0] = -NO_OVERLAP_M


def _should_yield(network: Network, ego_index: int, foe_index: int) -> bool:
    ego = network.lanes[ego_index]
    foe = network.lanes[foe_index]
    comparable = foe.edge == NONE and foe.index != NONE and ego.junctions == foe.junctions
    return comparable and bool(ego.yield_mask >> foe.index & 1)


def _mask_real_conflicts(network: Network, zones: Array) -> list[bool]:
    """Return, for each candidate zone, whether to keep it.

    A zone is dropped if either lane is an undrivable U-turn, or if one lane directly follows the
    other. Consecutive lanes that meet at a corner are kept, since a car that waits on one may block
    the other.
    """
    lanes = network.lanes

    def is_upstream_of(first: int, second: int, within_m: float) -> bool:
        successors = lanes[first].links if lanes[first].edge != NONE else [lanes[first].to_lane]
        return second in successors or any(
            is_upstream_of(successor, second, remaining_m)
            for successor in successors
            if (remaining_m := within_m - max(lanes[successor].length_m, 1.0)) > 0
        )

    return [
        not (lanes[first].is_too_tight or lanes[second].is_too_tight)
        and (
            cos < -PARALLEL_COS  # oncoming, although a U-turn may join them
            or (cos < PARALLEL_COS and NONE not in (lanes[first].edge, lanes[second].edge))
            or not (
                is_upstream_of(first, second, _SUCCESSOR_DISTANCE_M)
                or is_upstream_of(second, first, _SUCCESSOR_DISTANCE_M)
            )
        )
        for first, second, cos in zones[["lane", "foe_lane", "cos"]].tolist()
    ]


def _set_stop_lines(lanes: Array, points: Array, zones: Array) -> None:
    """Set the conflict flags, and move stop lines back so that cars wait outside the zones."""
    zones = zones[(zones["enter_m"][:, 0] < NO_OVERLAP_M) & ~zones["is_diverging"]]
    ego = lanes[zones["lane"]]
    enter_m = zones["enter_m"][:, 0]
    leave_m = zones["leave_m"][:, 0]
    crossing = zones["cos"] < PARALLEL_COS
    lanes["keep_clear"][zones["lane"][crossing | (zones["priority"] < 0)]] = True
    lanes["has_conflict"][zones["lane"]] = True
    lanes["has_conflict"] &= lanes["edge"] == NONE

    over_line = (zones["priority"] < 0) & (leave_m > ego["internal_stop_line_m"])
    np.minimum.at(lanes["internal_stop_line_m"], zones["lane"][over_line], enter_m[over_line])
    setback = np.zeros(len(lanes), f32)
    from_end_m = enter_m - ego["length_m"]
    at_end = (ego["edge"] != NONE) & (from_end_m > -_MAX_SETBACK_M) & (enter_m > 0)
    np.minimum.at(setback, zones["lane"][at_end], from_end_m[at_end])
    links = lanes["edge"] == NONE
    setback = _propagate_setbacks(lanes, points, setback)
    lanes["stop_line_m"][links] = setback[lanes["predecessor"][links]]


def _propagate_setbacks(lanes: Array, points: Array, setback: Floats) -> Floats:
    """Return `setback`, with upstream lanes' setbacks carried over to very short lanes.

    A car that waits on a very short lane stands on the preceding lane, so it must respect that
    lane's setback too. The short lane may even be drawn as ending behind the preceding one.
    """
    entry_link = lanes[lanes["predecessor"]]
    ends = points[lanes["first_point"] + lanes["point_count"] - 1]
    upstream_end = ends[entry_link["predecessor"]]
    upstream_setback_m = setback[entry_link["predecessor"]]
    ahead_m = sum((ends[axis] - upstream_end[axis]) * upstream_end[part] for axis, part in _AXES)
    upstream_setback_m = np.minimum(upstream_setback_m, ahead_m)
    propagated_m = upstream_setback_m - entry_link["length_m"] - lanes["length_m"]
    is_short = (
        (lanes["predecessor"] != NONE) & (upstream_setback_m < 0) & (propagated_m > -_MAX_SETBACK_M)
    )
    return np.where(is_short, np.minimum(setback, propagated_m), setback)


@jit_inline
def _get_swept_box(
    point: Any, lane: Any, size_class: int, is_parallel: bool
) -> tuple[f32, f32, f32, f32, f32, f32]:
    """Return the rectangle that a vehicle sweeps over one metre of lane, relative to `point`."""
    curvature = point.swept_curvature
    outwards = _SHIFT_M2[size_class] * curvature
    straight_m, growth_m2 = (
        _PARALLEL_SWEEP if is_parallel else (_HALF_WIDTH_M[size_class], _GROWTH_M2[size_class])
    )
    if lane.is_bicycle_lane:
        outwards = 0.0
        straight_m, growth_m2 = _BICYCLE_SWEEP
    half_width = f32(straight_m + growth_m2 * abs(curvature))
    x = f32(outwards * point.sin)
    y = f32(-outwards * point.cos)
    return x, y, point.cos, point.sin, f32(0.5), half_width


@jit_inline
def _is_sweep_overlapping(point: Any, lane: Any, foe_point: Any, foe: Any, size_class: int) -> bool:
    is_parallel = (
        size_class == 0 and point.cos * foe_point.cos + point.sin * foe_point.sin > PARALLEL_COS
    )
    x, y, cos, sin, half_length, half_width = _get_swept_box(
        foe_point, foe, size_class, is_parallel
    )
    moved = f32(x + foe_point.x - point.x), f32(y + foe_point.y - point.y)
    return is_overlapping(
        _get_swept_box(point, lane, size_class, is_parallel),
        (*moved, cos, sin, half_length, half_width),
    )


@jit_no_refcount
def _collect_zones(
    lanes: Array,
    points: Array,
    levels: GradeSeparationIndex,
    point_index: UniformGridIndex,
    lane_of_point: Ints,
    latest_zone: Ints,
    zones: Array,
) -> int:
    """Fill `zones` by comparing each point with the nearby points of higher-numbered lanes.

    Args:
        latest_zone: Scratch space for each foe lane's most recent zone, filled with `NONE`.

    Returns:
        The number of zones. If it equals `len(zones)`, the search may be incomplete.
    """
    frames, starts, items = point_index
    count = 0
    for index in range(len(points)):
        point = points[index]
        lane_index = lane_of_point[index]
        lane = lanes[lane_index]
        along_m = (index - lane.first_point) / lane.points_per_m
        for neighbor in range(9):
            cell = get_neighbor_cell_index(frames[0], point.x, point.y, neighbor)
            for slot in range(starts[cell + 1] - 1, starts[cell] - 1, -1):
                foe_index = items[slot]
                if lane_of_point[foe_index] <= lane_index:
                    break
                foe_point = points[foe_index]
                foe = lanes[lane_of_point[foe_index]]
                distance_m = math.sqrt((foe_point.x - point.x) ** 2 + (foe_point.y - point.y) ** 2)
                if distance_m > _CELL_SIZE_M or abs(foe_point.z - point.z) > VERTICAL_CLEARANCE_M:
                    continue
                if lane.edge == foe.edge != NONE:
                    continue
                cars_overlap = _is_sweep_overlapping(point, lane, foe_point, foe, 0)
                in_junction = lane.edge == NONE or foe.edge == NONE
                if not (
                    cars_overlap
                    or (in_junction and _is_sweep_overlapping(point, lane, foe_point, foe, 1))
                ):
                    continue
                foe_m = (foe_index - foe.first_point) / foe.points_per_m
                cos = point.cos * foe_point.cos + point.sin * foe_point.sin
                if not is_same_level(levels, lane, along_m, foe, foe_m, cos):
                    continue
                zone = zones[latest_zone[lane_of_point[foe_index]]]
                is_open = latest_zone[lane_of_point[foe_index]] != NONE and zone.lane == lane_index
                if not is_open or along_m > zone.leave_m[1] + _MAX_GAP_M:
                    if count == len(zones):
                        return count
                    latest_zone[lane_of_point[foe_index]] = count
                    zone = zones[count]
                    _initialize_zone(zone, lane_index, lane_of_point[foe_index])
                    count += 1
                for size_class in range(0 if cars_overlap else 1, 2):
                    _extend_zone(zone, size_class, along_m, foe_m)
                if distance_m < zone.min_distance_m:
                    zone.min_distance_m = distance_m
                    zone.closest_m = along_m
                    zone.foe_closest_m = foe_m
                    zone.cos = cos
    return count


@jit_inline
def _initialize_zone(zone: Any, lane: int, foe_lane: int) -> None:
    zone.lane = lane
    zone.foe_lane = foe_lane
    zone.min_distance_m = NO_OVERLAP_M
    for size_class in range(2):
        zone.enter_m[size_class] = zone.foe_enter_m[size_class] = NO_OVERLAP_M
        zone.leave_m[size_class] = zone.foe_leave_m[size_class] = -NO_OVERLAP_M


@jit_inline
def _extend_zone(zone: Any, size_class: int, along_m: float, foe_m: float) -> None:
    zone.enter_m[size_class] = min(zone.enter_m[size_class], max(along_m - _PADDING_M, 0.0))
    zone.leave_m[size_class] = max(zone.leave_m[size_class], along_m + _PADDING_M)
    zone.foe_enter_m[size_class] = min(zone.foe_enter_m[size_class], max(foe_m - _PADDING_M, 0.0))
    zone.foe_leave_m[size_class] = max(zone.foe_leave_m[size_class], foe_m + _PADDING_M)
