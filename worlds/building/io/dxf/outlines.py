"""Construction of areas and walls from a drawing's curves."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats
from jostle.worlds.building.io.dxf.wall_ends import (
    MAX_OVERSHOOT_M,
    MAX_UNDERSHOOT_M,
    find_cavities,
    find_closing_lines,
)
from jostle.worlds.building.io.shapes import (
    repair_polygon,
    split_parts,
    to_solid,
    validate_geometry,
)
from jostle.worlds.building.io.wall_gaps import MAX_WALL_THICKNESS_M, split_segments

_SNAP_DIGITS = 3  # end points are rounded to millimetres before they are joined
_SNAP_M = 10.0**-_SNAP_DIGITS
_MERGE_M = 0.005
_HALF_WALL_M = 0.3
# A region that wall lines enclose is solid if it is as thin as a wall, or this small.
_MAX_COLUMN_AREA_M2 = 6.0


class Outlines(NamedTuple):
    """The curves of one role, joined where their ends meet."""

    areas: list[BaseGeometry]
    lines: list[BaseGeometry]  # the curves that enclose nothing
    repaired: list[BaseGeometry]  # the outlines that crossed themselves or were not quite closed


def build_outlines(curves: list[BaseGeometry], label: str) -> Outlines:
    """Return the polygons that `curves` enclose, alone or joined, and the remaining lines.

    Raises:
        InputError: If the curves fail `validate_geometry`. The message starts with `label`.
    """
    if curves:
        validate_geometry(shapely.MultiLineString(curves), label)
    snapped = shapely.transform(curves, lambda points: points.round(_SNAP_DIGITS))
    distinct = {line.normalize().wkb: line for line in snapped if line.length}.values()
    rings = [line for line in distinct if line.is_closed]
    enclosed, *remainders = shapely.polygonize_full(
        [line for line in distinct if not line.is_closed]
    )
    rings += [polygon.exterior for polygon in split_parts(enclosed)]
    remaining = shapely.MultiLineString([line for kind in remainders for line in split_parts(kind)])
    lines: list[BaseGeometry] = []
    for line in split_parts(shapely.line_merge(remaining)):
        gap_m = shapely.get_point(line, 0).distance(shapely.get_point(line, -1))
        (rings if gap_m <= min(MAX_UNDERSHOOT_M, line.length / 20) else lines).append(line)

    areas: dict[bytes, BaseGeometry] = {}
    repaired = []
    for ring in rings:
        polygon = shapely.Polygon(ring.coords if len(ring.coords) > 3 else None)
        if not (ring.is_closed and polygon.is_valid and polygon.area):
            repaired.append(shapely.LineString(ring.coords))
            polygon = repair_polygon(polygon)
        areas |= {part.normalize().wkb: part for part in split_parts(polygon)}
    return Outlines(list(areas.values()), lines, repaired)


def _snap_points(points: Floats) -> Floats:
    """Round `points` to millimetres, and move those that nearly coincide on to one of them."""
    distinct, inverse = np.unique(points.round(_SNAP_DIGITS), axis=0, return_inverse=True)
    tree = shapely.STRtree(shapely.points(distinct))
    point, neighbour = tree.query(tree.geometries, "dwithin", _MERGE_M)
    target = np.arange(len(distinct))
    np.minimum.at(target, point, neighbour)
    snapped: Floats = distinct[target[inverse]]
    return snapped


def fill_outlines(areas: list[BaseGeometry]) -> BaseGeometry:
    """Return the union of `areas` by the even-odd rule: one wholly inside another is a hole."""
    filled: BaseGeometry = shapely.Polygon()
    if not areas:
        return filled
    _, inner = shapely.STRtree(areas).query(areas, "contains_properly")
    depth = np.bincount(inner, minlength=len(areas))
    for level in range(depth.max() + 1):
        level_area = shapely.union_all([areas[index] for index in np.flatnonzero(depth == level)])
        filled = filled.difference(level_area) if level % 2 else filled.union(level_area)
    return filled


def build_obstacles(outlines: Outlines, floor: BaseGeometry) -> BaseGeometry:
    """Return the obstacles on an outlined `floor`, where each closed outline is solid.

    An outer wall that is drawn as a single line is left out, since it would fill the whole floor
    or block the exits.
    """
    areas = outlines.areas
    large_areas = (area for area in areas if area.area > floor.area / 2)
    enclosing = [area for area in large_areas if area.buffer(_HALF_WALL_M).covers(floor)]
    if len(enclosing) % 2:
        outermost = max(enclosing, key=lambda area: area.area)
        areas = [area for area in areas if area is not outermost]
    solid = fill_outlines(areas)
    return solid.union(build_walls(outlines.lines + outlines.repaired, floor.boundary | solid))


def build_walls(lines: list[BaseGeometry], known_edges: BaseGeometry | None = None) -> BaseGeometry:
    """Return the walls that `lines` draw: the thin or small regions between them, and strips.

    If the floor has an outline, `known_edges` are that and the solid obstacles, and need no strips.
    """
    is_outlined = known_edges is not None
    noded = shapely.union_all(shapely.transform(lines, _snap_points), grid_size=_SNAP_M)
    noded = shapely.union_all([noded, *find_closing_lines(noded, is_outlined)], grid_size=_SNAP_M)
    faces = shapely.get_parts(shapely.polygonize(split_parts(noded)))
    is_thin = shapely.is_empty(shapely.buffer(faces, -MAX_WALL_THICKNESS_M / 2))
    is_small = shapely.area(faces) <= _MAX_COLUMN_AREA_M2
    cavities = [] if is_outlined else find_cavities(noded)
    solid = shapely.union_all([*faces[is_thin | is_small], *cavities], grid_size=_SNAP_M)
    single_lines = _remove_covered_segments(split_parts(noded), solid)
    if is_outlined:
        single_lines = _remove_covered_segments(single_lines, known_edges)
    merged = split_parts(shapely.line_merge(shapely.MultiLineString(single_lines)))
    strips = to_solid(
        shapely.MultiLineString([line for line in merged if line.length > MAX_OVERSHOOT_M])
    )
    return shapely.union_all([solid, strips])


def _remove_covered_segments(lines: list[BaseGeometry], cover: BaseGeometry) -> list[BaseGeometry]:
    """Return the straight segments of `lines` that do not lie on `cover`."""
    if not lines:
        return []
    cover = shapely.buffer(cover, 2 * _SNAP_M, quad_segs=2)
    shapely.prepare(cover)
    segments = split_segments(lines)
    return list(segments[~shapely.covers(cover, segments)])
