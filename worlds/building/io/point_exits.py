"""Placement of an exit that is given as one point."""

from operator import itemgetter

import numpy as np
import shapely
from shapely import ops
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.shapes import split_parts
from jostle.worlds.building.io.wall_gaps import find_wall_gaps
from jostle.worlds.inputs import InputError

POINT_EXIT_WIDTH_M = 1.0
_MAX_DOORWAY_WIDTH_M = 4.0
_MAX_DOORWAY_DISTANCE_M = 0.5
_ON_WALL_M = 0.02
_MIN_CORNER_ANGLE = np.radians(30)


def find_doorway(point: shapely.Point, walls: BaseGeometry) -> BaseGeometry | None:
    """Return a line from jamb to jamb of the gap in `walls` that `point` is in or in front of."""
    reach_m = 2 * _MAX_DOORWAY_WIDTH_M
    axes, thicknesses_m = find_wall_gaps(walls.intersection(point.buffer(reach_m).envelope))
    fractions = shapely.line_locate_point(axes, point, normalized=True)
    distances_m = shapely.distance(axes, point)
    matches = np.flatnonzero(
        (abs(fractions - 0.5) < 0.45)
        & (distances_m <= thicknesses_m / 2 + _MAX_DOORWAY_DISTANCE_M)
        & (shapely.length(axes) <= _MAX_DOORWAY_WIDTH_M)
    )
    if not len(matches) or walls.distance(point) < _ON_WALL_M:
        return None
    doorway: BaseGeometry = axes[matches[distances_m[matches].argmin()]]
    return doorway


def snap_to_wall(point: shapely.Point, floor: BaseGeometry, source: str) -> BaseGeometry:
    """Return up to `POINT_EXIT_WIDTH_M` of the side of `floor` that is nearest to `point`.

    The line never turns a corner. `source` is the plan's name in the error message.

    Raises:
        InputError: If `point` is farther than that from the floor's boundary.
    """
    if floor.boundary.distance(point) > POINT_EXIT_WIDTH_M:
        x, y = np.round(ops.nearest_points(floor.boundary, point)[0].coords[0], 2)
        raise InputError(
            f"exit {point.x:.10g},{point.y:.10g} is not by a wall of {source}; the nearest is at "
            f"{x:.10g},{y:.10g}"
        )
    rings = shapely.get_rings(split_parts(shapely.orient_polygons(floor.simplify(1e-3))))
    _, side = min(
        (
            scored_side
            for ring in rings[shapely.dwithin(rings, point, POINT_EXIT_WIDTH_M)]
            for scored_side in _score_sides(ring, point)
        ),
        key=itemgetter(0),
    )
    start_m = min(side.project(point) - POINT_EXIT_WIDTH_M / 2, side.length - POINT_EXIT_WIDTH_M)
    line: BaseGeometry = ops.substring(side, max(start_m, 0), max(start_m, 0) + POINT_EXIT_WIDTH_M)
    return line


def _score_sides(ring: BaseGeometry, point: shapely.Point) -> list[tuple[float, BaseGeometry]]:
    """Split a floor's `ring` at its corners, and return each side after its distance from `point`.

    The distance is raised for the jambs of a doorway, and lowered for its threshold.
    """
    points = shapely.get_coordinates(shapely.remove_repeated_points(ring))[:-1]
    edges = (np.roll(points, -1, axis=0) - points) @ (1, 1j)
    turns = np.angle(edges / np.roll(edges, 1))  # negative at a corner that points into the floor
    corners = np.flatnonzero(abs(turns) > _MIN_CORNER_ANGLE)
    if not len(corners):  # cut a round wall where it is farthest from the point
        corners = shapely.distance(shapely.points(points), point).argmax(keepdims=True)
    stops = [*corners[1:], corners[0] + len(points)]
    sides = [
        shapely.LineString(points.take(range(start, stop + 1), axis=0, mode="wrap"))
        for start, stop in zip(corners, stops, strict=True)
    ]
    is_end = np.minimum(turns[corners], np.roll(turns[corners], -1)) > 0
    is_jamb = shapely.length(sides) < np.where(is_end, MIN_PASSAGE_WIDTH_M, POINT_EXIT_WIDTH_M)
    faces_point = abs(shapely.line_locate_point(sides, point, normalized=True) - 0.5) < 0.5
    is_threshold = is_end & np.roll(is_jamb, 1) & np.roll(is_jamb, -1) & faces_point
    scores_m = shapely.distance(sides, point) + POINT_EXIT_WIDTH_M * is_jamb
    return list(zip(scores_m - _MAX_DOORWAY_DISTANCE_M * is_threshold, sides, strict=True))
