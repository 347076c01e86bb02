"""Build the lane and point tables of a network, smoothing its centre lines."""

import math

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.roads.demand.vehicle_types import BICYCLE_MASK
from jostle.worlds.roads.network.lane_geometry import (
    APPROACH_DECELERATION_M_S2,
    BIN_M,
    CLASS_LIMIT,
    CORNERING_ACCELERATION_M_S2,
    LANE,
    POINT,
)
from jostle.worlds.roads.network.model import NONE, Network

_RIGID_END_M = 25.0  # at each end of a lane, a given length does not stretch this much of it
_SHORT_LANE_M = 6.0  # a shorter lane takes its direction from the links around it
_CORNER_CUT_M = 0.2  # lateral deviation that is ignored, so that a slight kink does not slow cars

# The kernel that smooths centre lines: a Gaussian, corrected so that it preserves steady curves.
_MAX_SMOOTHING_OFFSET_M = 0.65
_SHIFT_SMOOTHING_S = 0.6  # its standard deviation on a straight road, at the speed limit
_CORNER_SMOOTHING_M = 6.0  # and in a second pass, on every lane and link
_SMOOTHING_SAMPLES = 6  # per standard deviation
_SMOOTHING_OFFSETS = np.arange(4 * _SMOOTHING_SAMPLES + 1) / _SMOOTHING_SAMPLES
_SMOOTHING_WEIGHTS = (3 - _SMOOTHING_OFFSETS**2) * np.exp(-(_SMOOTHING_OFFSETS**2) / 2)

_COPIED_FIELDS = (
    "speed_limit",
    "internal_stop_line_m",
    "allowed_class_mask",
    "edge",
    "program",
    "signal_index",
    "detector_index",
    "has_stop_sign",
    "may_block",
    "extra_length_m",
    "nominal_length_m",
    "stop_offset_m",
    "stop_offset_mask",
    "change_left_mask",
    "change_right_mask",
)


def build_lane_tables(network: Network) -> tuple[Array, Array]:
    """Return the `LANE` table of a network, and the `POINT` table of its smoothed centre lines.

    The fields of `LANE` that depend on conflict zones are left for `find_conflict_zones` to set.
    """
    table = _build_lane_table(network)
    lane_of_point, fractions = _index_points(table)
    points = _sample_centre_lines(network, lane_of_point, fractions)
    # Where a lane is added, network files shift the other lanes sideways within a few metres, which
    # no car can follow at speed.
    _smooth_centre_lines(table, points, _SHIFT_SMOOTHING_S * table["speed_limit"], True)
    # They also draw a turn with a few sharp corners, where a driver takes one wide arc.
    _smooth_centre_lines(table, points, np.full(len(table), _CORNER_SMOOTHING_M, np.float32), False)
    _compute_curve_speeds(table, points)
    if table["extra_length_m"].any():
        points = _apply_given_lengths(table, points)
    return table, points


def build_class_limits(network: Network) -> Array:
    """Return the `CLASS_LIMIT` table, to which the rows of the `LANE` table refer."""
    limits = [limit for lane in network.lanes for limit in lane.class_speed_limits]
    return np.array(limits, CLASS_LIMIT)


def _index_points(table: Array) -> tuple[Ints, Floats]:
    """Return the lane of each point, and its position as a fraction of that lane."""
    counts = table["point_count"].astype(int)
    lane_of_point = np.repeat(np.arange(len(table)), counts)
    index_in_lane = np.arange(len(lane_of_point)) - table["first_point"][lane_of_point]
    return lane_of_point, index_in_lane / (counts - 1)[lane_of_point]


def _apply_given_lengths(table: Array, drawn_points: Array) -> Array:
    """Give lanes their given lengths, and return their points, resampled by those lengths."""
    drawn = table.copy()
    _set_lengths(table, drawn["length_m"] + drawn["extra_length_m"])
    shorter_m = np.minimum(drawn["length_m"], table["length_m"])
    table["rigid_end_m"] = np.minimum(shorter_m / 3, _RIGID_END_M)
    lane_of_point, fractions = _index_points(table)
    drawn_steps = np.rint(fractions * (drawn["point_count"] - 1)[lane_of_point]).astype(int)
    points: Array = drawn_points[drawn["first_point"][lane_of_point] + drawn_steps]
    for index in np.flatnonzero(table["extra_length_m"]):
        lane = table[index]
        source = drawn_points[drawn["first_point"][index] :][: drawn["point_count"][index]]
        target = points[lane["first_point"] :][: lane["point_count"]]
        knots_m, drawn_knots_m = (
            [0, lane["rigid_end_m"], length_m - lane["rigid_end_m"], length_m]
            for length_m in (lane["length_m"], drawn["length_m"][index])
        )
        along_m = np.linspace(0, lane["length_m"], len(target))
        drawn_m = np.interp(along_m, knots_m, drawn_knots_m)
        for name in POINT.names or ():
            target[name] = np.interp(
                drawn_m * drawn["points_per_m"][index], range(len(source)), source[name]
            )
        compression = np.gradient(drawn_m, along_m)
        target["curvature"] *= compression
        # A compressed curve is tighter, so cars must start to slow for it earlier.
        braking = 2 * APPROACH_DECELERATION_M_S2 * along_m
        squared = target["speed"] ** 2 / np.maximum(compression, 1) + braking
        target["speed"] = np.sqrt(np.minimum.accumulate(squared[::-1])[::-1] - braking)
    return points


def _build_lane_table(network: Network) -> Array:
    lanes = network.lanes
    table = np.zeros(len(lanes), LANE)
    for name in _COPIED_FIELDS:
        table[name] = [getattr(lane, name) for lane in lanes]
    _set_lengths(
        table, np.array([max(lane.length_m - lane.extra_length_m, 0.01) for lane in lanes])
    )
    table["file_index"] = [lane.index for lane in lanes]
    table["is_bicycle_lane"] = table["allowed_class_mask"] & ~BICYCLE_MASK == 0
    limit_counts = [len(lane.class_speed_limits) for lane in lanes]
    table["end_class_limit"] = np.cumsum(limit_counts)
    table["first_class_limit"] = table["end_class_limit"] - limit_counts
    table["half_width"] = [lane.width_m / 2 for lane in lanes]
    table["gives_way"] = [bool(lane.yield_mask) for lane in lanes]
    table["from_junction"], table["to_junction"] = np.transpose([lane.junctions for lane in lanes])
    _link_neighbors(network, table)
    return table


def _set_lengths(table: Array, lengths_m: Floats) -> None:
    """Set each lane's length, and the ranges of points and occupancy bins that follow from it."""
    table["length_m"] = lengths_m
    point_counts = np.ceil(table["length_m"]).astype(int) + 1
    table["point_count"] = point_counts
    table["points_per_m"] = (point_counts - 1) / table["length_m"]
    table["first_point"] = np.cumsum(point_counts) - point_counts
    bin_counts = (table["length_m"] / BIN_M).astype(int) + 1
    table["first_bin"] = np.cumsum(bin_counts) - bin_counts


def _sample_centre_lines(network: Network, lane_of_point: Ints, fractions: Floats) -> Array:
    """Return `POINT` records with the positions at these fractions of their lanes' lengths."""
    lanes = network.lanes
    # All shapes form one polyline, so that one interpolation samples every lane.
    corners = np.concatenate([lane.shape for lane in lanes])
    corner_distances = np.append(0, np.cumsum(np.hypot(*np.diff(corners[:, :2], axis=0).T)))
    corner_counts = np.array([len(lane.shape) for lane in lanes])
    lane_starts = corner_distances[np.cumsum(corner_counts) - corner_counts]
    lengths = np.array([lane.length_m - lane.extra_length_m for lane in lanes])
    distances = lane_starts[lane_of_point] + fractions * lengths[lane_of_point]
    points = np.zeros(len(lane_of_point), POINT)
    for axis, name in enumerate("xyz"):
        points[name] = np.interp(distances, corner_distances, corners[:, axis])
    return points


def _smooth_centre_lines(
    table: Array, points: Array, widths_m: Floats, straight_only: bool
) -> None:
    """Move `points` sideways to smooth the centre lines, keeping each link joined to its lanes.

    Args:
        widths_m: For each lane, the standard deviation of the smoothing kernel.
        straight_only: Whether to leave the points that are near a bend in the road.
    """
    lane_of_point, fractions = _index_points(table)
    offsets = np.zeros((len(points), 2))
    _compute_smoothing_offsets(table, points, widths_m, straight_only, offsets)
    is_link = table["edge"] == NONE
    ends = ("predecessor", -1, 0, 1 - fractions), ("successor", 0, -1, fractions)
    for side, lane_end, link_end, weights in ends:
        lanes = table[table[side]]
        gaps = offsets[lanes["first_point"] + lane_end % lanes["point_count"]]
        gaps -= offsets[table["first_point"] + link_end % table["point_count"]]
        offsets += (gaps * is_link[:, None])[lane_of_point] * weights[:, None]
    points["x"] += offsets[:, 0]
    points["y"] += offsets[:, 1]


def _link_neighbors(network: Network, table: Array) -> None:
    """Set each lane's position in its edge, its side neighbours, predecessor and successor."""
    lanes = network.lanes
    left, right, predecessors, successors = np.full((4, len(lanes)), NONE)
    for edge in network.edges:
        span = slice(edge.lanes.start, edge.lanes.stop)
        table["index_in_edge"][span] = range(len(edge.lanes))
        table["edge_lane_count"][span] = len(edge.lanes)
        for lane in edge.lanes[1:]:
            if lanes[lane].index == lanes[lane - 1].index + 1:
                left[lane - 1] = lane
                right[lane] = lane - 1
    links = {
        (candidate.from_lane, candidate.to_lane): index
        for index, candidate in enumerate(lanes)
        if candidate.edge == NONE
    }
    for (source, target), link in links.items():
        if (adjacent_link := links.get((left[source], left[target]))) is not None:
            left[link] = adjacent_link
            right[adjacent_link] = link
    # The last assignment wins, so straight links are preferred, and then short ones.
    for link in sorted(
        links.values(), key=lambda index: (lanes[index].is_straight, -lanes[index].length_m)
    ):
        link_lane = lanes[link]
        for lane, ends in ((link_lane.from_lane, successors), (link_lane.to_lane, predecessors)):
            if not link_lane.is_too_tight and (
                link_lane.is_straight or lanes[lane].length_m < _SHORT_LANE_M
            ):
                ends[lane] = link
    for link, link_lane in enumerate(lanes):
        if link_lane.edge == NONE:
            predecessors[link] = link_lane.from_lane
            successors[link] = link_lane.to_lane
    table["left"] = left
    table["right"] = right
    table["predecessor"] = predecessors
    table["successor"] = successors


@jit_inline
def _interpolate_position(
    lanes: Array, points: Array, lane_index: int, along_m: float
) -> tuple[float, float]:
    """Return x and y at `along_m`, continuing onto the predecessors or successors of the lane."""
    lane = lanes[lane_index]
    for _ in range(6):
        if along_m < 0 and lane.predecessor != NONE:
            lane = lanes[lane.predecessor]
            along_m += lane.length_m
        elif along_m > lane.length_m and lane.successor != NONE:
            along_m -= lane.length_m
            lane = lanes[lane.successor]
    position = along_m * lane.points_per_m
    step = min(max(int(position), 0), lane.point_count - 2)
    start = points[lane.first_point + step]
    end = points[lane.first_point + step + 1]
    fraction = position - step
    return start.x + fraction * (end.x - start.x), start.y + fraction * (end.y - start.y)


@jit_no_refcount
def _compute_smoothing_offsets(
    lanes: Array, points: Array, widths_m: Floats, straight_only: bool, offsets: Floats
) -> None:
    """Write into `offsets` the (x, y) displacement that smooths each point of a centre line."""
    reach = 3 if straight_only else 1  # of the chord that gives the road's direction, in widths
    for lane_index in range(len(lanes)):
        lane = lanes[lane_index]
        width_m = widths_m[lane_index]
        for index in range(lane.first_point, lane.first_point + lane.point_count):
            point = points[index]
            along_m = (index - lane.first_point) / lane.points_per_m
            behind_x, behind_y = _interpolate_position(
                lanes, points, lane_index, along_m - reach * width_m
            )
            ahead_x, ahead_y = _interpolate_position(
                lanes, points, lane_index, along_m + reach * width_m
            )
            chord = max(math.hypot(ahead_x - behind_x, ahead_y - behind_y), 1e-6)
            cos = (ahead_x - behind_x) / chord
            sin = (ahead_y - behind_y) / chord
            total = left_m = 0.0
            for sample in range(-4 * _SMOOTHING_SAMPLES, 4 * _SMOOTHING_SAMPLES + 1):
                position = sample / _SMOOTHING_SAMPLES
                x, y = _interpolate_position(
                    lanes, points, lane_index, along_m + position * width_m
                )
                weight = _SMOOTHING_WEIGHTS[abs(sample)]
                total += weight
                left_m += weight * ((y - point.y) * cos - (x - point.x) * sin)
            left_m = _MAX_SMOOTHING_OFFSET_M * math.tanh(left_m / total / _MAX_SMOOTHING_OFFSET_M)
            if straight_only:
                left_m *= min(max((chord / (2 * reach * width_m) - 0.96) / 0.02, 0.0), 1.0)
            offsets[index, 0] = -left_m * sin
            offsets[index, 1] = left_m * cos


@jit_no_refcount
def _compute_curve_speeds(lanes: Array, points: Array) -> None:
    """Set each point's heading, curvature and speed, and each lane's `free_flow_speed`.

    Curvature is estimated from the sagitta of chords of several lengths. Points are visited from
    the lane's end, so that each speed allows for braking before the curves ahead.
    """
    for lane_index in range(len(lanes)):
        lane = lanes[lane_index]
        speed = 100.0
        lane.free_flow_speed = lane.speed_limit
        for step in range(lane.point_count - 1, -1, -1):
            point = points[lane.first_point + step]
            along_m = step / lane.points_per_m
            max_curvature = 1e-4
            is_folded = False
            for half_chord_m in (1.2, 3.0, 6.0, 12.0):
                behind_x, behind_y = _interpolate_position(
                    lanes, points, lane_index, along_m - half_chord_m
                )
                ahead_x, ahead_y = _interpolate_position(
                    lanes, points, lane_index, along_m + half_chord_m
                )
                chord = math.hypot(ahead_x - behind_x, ahead_y - behind_y)
                cos = 1.0
                sin = 0.0
                if chord > 1e-6:
                    cos = (ahead_x - behind_x) / chord
                    sin = (ahead_y - behind_y) / chord
                sagitta = (behind_y - point.y) * cos - (behind_x - point.x) * sin
                # Where junctions overlap, the line folds back on itself for a metre or two.
                if (
                    half_chord_m == 1.2
                    or is_folded
                    or (half_chord_m == 3.0 and cos * point.cos + sin * point.sin < 0)
                ):
                    point.cos = cos
                    point.sin = sin
                    is_folded = chord < 1.3 * half_chord_m
                if half_chord_m == 1.2:
                    continue
                if half_chord_m == 3.0:
                    point.curvature = 2 * sagitta / half_chord_m**2
                if half_chord_m == 6.0:
                    point.swept_curvature = 2 * sagitta / half_chord_m**2
                max_curvature = max(
                    max_curvature, 2 * (abs(sagitta) - _CORNER_CUT_M) / half_chord_m**2
                )
            approach_speed_squared = speed**2 + 2 * APPROACH_DECELERATION_M_S2 / lane.points_per_m
            point.speed = speed = math.sqrt(
                min(CORNERING_ACCELERATION_M_S2 / max_curvature, approach_speed_squared)
            )
            lane.free_flow_speed = min(lane.free_flow_speed, speed)
