"""Closing of the open ends of a wall that is drawn as two lines."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Bools, Floats, Ints
from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.wall_gaps import MAX_GAP_M, split_segments

MAX_UNDERSHOOT_M = 0.05  # a line that ends this near another was meant to meet it
MAX_OVERSHOOT_M = 0.03  # and one that passes another by this much was meant to end on it
_MAX_THICKNESS_M = 0.65
_MAX_CAVITY_M = 0.75  # it is wider than its walls where they cross
_MAX_CORNER_GAP_M = 1.0
_MIN_PARALLEL_COSINE = 0.98
_MAX_STAGGER_M = 0.15  # between the ends of a wall's two faces, along the wall


def find_closing_lines(noded: BaseGeometry, is_outlined: bool) -> list[BaseGeometry]:
    """Return the lines that join each loose end of `noded` to the line that it was meant to meet.

    That is a line that it nearly touches, or else the end of its wall's other face.

    Args:
        noded: Wall lines that meet only at their ends, in metres.
        is_outlined: Whether the floor has an outline. Walls are then often single lines, so two
            with a passable space between them are one wall only if it continues after a gap.
    """
    segments, loose, ends, directions = _find_loose_ends(noded)
    points = shapely.points(ends)
    end, segment = shapely.STRtree(segments).query(points, "dwithin", MAX_UNDERSHOOT_M)
    is_other = ~shapely.intersects(segments[segment], segments[loose[end]])
    end = end[is_other]
    joints = shapely.get_coordinates(
        shapely.shortest_line(points[end], segments[segment[is_other]])
    )
    starts = joints[::2]
    # A slight overshoot makes sure that the joint crosses the other line.
    stops = joints[1::2] + 0.002 * np.sign(joints[1::2] - starts)
    unjoined = np.setdiff1d(np.arange(len(ends)), end)
    pairs = unjoined[_pair_faces(ends[unjoined], directions[unjoined], is_outlined)]
    neighbours = shapely.STRtree(points).query(points, "dwithin", MAX_UNDERSHOOT_M).T
    pairs = np.concatenate([pairs, neighbours[neighbours[:, 0] < neighbours[:, 1]]])
    lines = np.concatenate([np.stack([starts, stops], axis=1), ends[pairs]])
    return list(shapely.linestrings(lines))


def find_cavities(noded: BaseGeometry) -> list[BaseGeometry]:
    """Return the thin spaces between the lines `noded` that are open only where a corner is cut."""
    _, _, ends, directions = _find_loose_ends(noded)
    points = shapely.points(ends)
    pairs = shapely.STRtree(points).query(points, "dwithin", _MAX_CORNER_GAP_M).T
    cosines = np.vecdot(directions[pairs[:, 0]], directions[pairs[:, 1]])
    corners = pairs[(abs(cosines) < _MIN_PARALLEL_COSINE) & (pairs[:, 0] < pairs[:, 1])]
    if not len(corners):
        return []
    closed = shapely.union_all([noded, *shapely.linestrings(ends[corners])])
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(closed)))
    return list(faces[shapely.is_empty(shapely.buffer(faces, -_MAX_CAVITY_M / 2))])


def _find_loose_ends(noded: BaseGeometry) -> tuple[Floats, Ints, Floats, Floats]:
    """Return the segments, and each loose end's segment index, position and outward direction."""
    segments = split_segments([*shapely.get_parts(noded)])
    ends = shapely.get_coordinates(segments)
    _, node, counts = np.unique(ends, axis=0, return_inverse=True, return_counts=True)
    degrees = counts[node].reshape(-1, 2)
    is_overshoot = (degrees.max(axis=1) > 2) & (shapely.length(segments) < MAX_OVERSHOOT_M)
    loose = np.flatnonzero((degrees == 1) & ~is_overshoot[:, None])
    directions = ends[loose] - ends[loose ^ 1]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return segments, loose // 2, ends[loose], directions


def _pair_faces(ends: Floats, directions: Floats, is_outlined: bool) -> Ints:
    """Return the indices, [pairs, 2], of the `ends` that belong to the two faces of one wall."""
    points = shapely.points(ends)
    first, second = shapely.STRtree(points).query(points, "dwithin", _MAX_THICKNESS_M)
    offsets = ends[second] - ends[first]
    is_pair = (
        (first != second)
        & (np.vecdot(directions[first], directions[second]) > _MIN_PARALLEL_COSINE)
        & (abs(np.vecdot(offsets, directions[first] + directions[second])) < 2 * _MAX_STAGGER_M)
    )
    pairs = np.column_stack([first, second])[is_pair]
    is_passable = np.linalg.norm(offsets[is_pair], axis=1) >= MIN_PASSAGE_WIDTH_M
    # A line with a passable space on both sides is one of a row, such as of seats or turnstiles.
    is_left = np.linalg.det(np.stack([directions[first], offsets], axis=1))[is_pair] > 0
    has_space = np.zeros((len(ends), 2), np.bool_)
    has_space[pairs[is_passable, 0], is_left[is_passable].astype(int)] = True
    is_wall = ~has_space.all(axis=1)[pairs].any(axis=1)
    if is_outlined:
        is_wall &= _is_continued(ends, directions)[pairs].all(axis=1)
    selected: Ints = pairs[(is_wall | ~is_passable) & (pairs[:, 0] < pairs[:, 1])]
    return selected


def _is_continued(ends: Floats, directions: Floats) -> Bools:
    """Return whether another of `ends` faces each, in line with it across a gap."""
    rays = shapely.linestrings(np.stack([ends, ends + MAX_GAP_M / 2 * directions], axis=1))
    ray, end = shapely.STRtree(shapely.points(ends)).query(rays, "dwithin", MAX_UNDERSHOOT_M)
    is_facing = np.vecdot(directions[ray], directions[end]) < -_MIN_PARALLEL_COSINE
    return np.isin(np.arange(len(ends)), ray[is_facing])
