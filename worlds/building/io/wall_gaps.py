"""Detection and measurement of the gaps in a drawing's walls, which are its doors and windows."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats
from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.shapes import find_envelope_corners, split_parts, to_solid

MAX_WALL_THICKNESS_M = 1.2
MAX_GAP_M = 12.0  # a wider gap leads to a yard
_MIN_JAMB_M = 0.03
_MIN_CORNER_SINE = 0.85
_SIMPLIFY_M = 0.008
_TOUCH_M = 0.05
_MAX_OFFSET_M = 0.5  # a line this near a doorway is meant to lie in it


class WallGaps(NamedTuple):
    """The gaps that continue a wall, from its end to the next wall. Arrays are [gaps]."""

    axes: Floats  # line strings along the wall's centreline
    thicknesses_m: Floats

    def to_areas(self, margin_m: Floats | float = 0.0) -> Floats:
        """Return each gap as a rectangle, which extends `margin_m` beyond the wall's faces."""
        half_widths_m = self.thicknesses_m / 2 + margin_m
        areas: Floats = shapely.buffer(self.axes, half_widths_m, cap_style="flat")
        return areas


def find_wall_gaps(walls: BaseGeometry) -> WallGaps:
    """Return the passable gaps in `walls`. One with a jamb at both ends is listed twice."""
    jambs = _find_jambs(walls)
    starts = jambs[:, :2]
    directions = jambs[:, 2:4]
    rays = shapely.linestrings(
        np.stack([starts + directions * _TOUCH_M, starts + directions * MAX_GAP_M], axis=1)
    )
    edges = split_segments(shapely.get_rings(split_parts(walls)))
    ray, edge = shapely.STRtree(edges).query(rays, "intersects")
    hits = shapely.intersection(rays[ray], edges[edge])
    lengths_m = np.full(len(rays), np.inf)
    np.fmin.at(lengths_m, ray, shapely.distance(shapely.points(starts[ray]), hits))
    found = np.flatnonzero((lengths_m >= MIN_PASSAGE_WIDTH_M) & np.isfinite(lengths_m))
    ends = starts[found] + directions[found] * lengths_m[found, None]
    return WallGaps(shapely.linestrings(np.stack([starts[found], ends], axis=1)), jambs[found, 4])


def _find_jambs(walls: BaseGeometry) -> Floats:
    """Return the midpoint, outward direction and length of each wall's end face, [count, 5]."""
    jambs = [np.empty((0, 5))]
    polygons = split_parts(shapely.orient_polygons(walls.simplify(_SIMPLIFY_M)))
    for ring in shapely.get_rings(polygons):
        points = shapely.get_coordinates(shapely.remove_repeated_points(ring))
        edges = np.diff(points, axis=0)
        lengths_m = np.linalg.norm(edges, axis=1)
        before = np.roll(edges, 1, axis=0)
        after = np.roll(edges, -1, axis=0)
        sines = np.linalg.det(np.stack([before, edges], axis=1)) / lengths_m / np.roll(lengths_m, 1)
        is_jamb = (np.minimum(sines, np.roll(sines, -1)) > _MIN_CORNER_SINE) & (
            (lengths_m >= _MIN_JAMB_M) & (lengths_m <= MAX_WALL_THICKNESS_M)
        )
        # The wall's faces give its direction more exactly than its short end does.
        directions = (before - after)[is_jamb]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        midpoints = (points[:-1] + edges / 2)[is_jamb]
        jambs.append(np.column_stack([midpoints, directions, lengths_m[is_jamb]]))
    return np.concatenate(jambs)


def split_segments(lines: Floats | list[BaseGeometry]) -> Floats:
    """Return each straight segment of `lines` as a line string."""
    points, line_indices = shapely.get_coordinates(lines, return_index=True)
    is_segment = (line_indices[:-1] == line_indices[1:]) & (points[:-1] != points[1:]).any(axis=1)
    segments: Floats = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1)[is_segment])
    return segments


def find_uncovered_spans(line: BaseGeometry, shapes: Floats | list[BaseGeometry]) -> Floats:
    """Return the intervals along `line`, [count, 2] in metres, on to which no shape projects."""
    positions = [line.project(shapely.points(shapely.get_coordinates(part))) for part in shapes]
    covered = sorted((min(values), max(values)) for values in positions)
    starts = np.maximum.accumulate([0, *(stop for _, stop in covered)])
    spans: Floats = np.column_stack([starts, [*(start for start, _ in covered), line.length]])
    return spans[spans[:, 1] > spans[:, 0] + 1e-9]


def measure_clear_width(
    shape: BaseGeometry, walls: BaseGeometry, reach_m: float = _TOUCH_M
) -> float:
    """Return the passable width that `walls` leave of an exit's `shape`, or 0 if they leave none.

    Walls count if they are within `reach_m` of it. An area counts as its longer side. A shape that
    stands a little in front of a doorway, and overlaps both jambs, is measured as if it were in it.
    """
    line, depth_m = _to_centreline(shape)
    width_m: float = line.length
    for margin_m in (reach_m, _MAX_OFFSET_M):
        strip = line.buffer(depth_m / 2 + margin_m, cap_style="flat")
        spans = find_uncovered_spans(line, split_parts(walls.intersection(strip)))
        lengths_m = np.diff(spans)
        clear_m = float(lengths_m[lengths_m >= MIN_PASSAGE_WIDTH_M].sum())
        overlaps_jambs = clear_m and spans.min() > 0 and spans.max() < line.length
        if margin_m == reach_m or (overlaps_jambs and width_m > line.length - _TOUCH_M):
            width_m = clear_m
    return width_m


def _to_centreline(shape: BaseGeometry) -> tuple[BaseGeometry, float]:
    """Return the long axis of an area and its depth, or a line itself and 0."""
    if isinstance(shape, shapely.LineString):
        return shape, 0.0
    corners = find_envelope_corners(to_solid(shape))
    midpoints = (corners[:-1] + corners[1:]) / 2
    short_axis, long_axis = sorted(
        shapely.linestrings([midpoints[::2], midpoints[1::2]]), key=shapely.length
    )
    return long_axis, short_axis.length
