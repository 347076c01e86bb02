"""Detection and measurement of doors, at any angle.

A narrow passage is a wall-to-wall segment that is the diameter of a circle free of walls, and so a
local minimum of the floor's width. A door is a narrow passage next to which the floor widens.
"""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Bools, Floats
from jostle.worlds.building.constants import CELL_M, MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.scenario import Shape
from jostle.worlds.building.io.shapes import (
    find_envelope_corners,
    format_centroid,
    to_geometry,
    to_solid,
)
from jostle.worlds.inputs import InputError

MAX_DOOR_WIDTH_M = 8.0

_TOLERANCE_M = 1e-3
_SMOOTHING_M = 2.0
_CORNER_BATCH_SIZE = 512
# Probes for wider floor: an offset from the door's axis, and the radius that must be free of walls
# there, both in door widths. A right-angle bend in a uniform corridor has a radius of 0.586.
_PROBES = ((0.0, 0.525), (0.1, 0.59), (-0.1, 0.59), (0.25, 0.59), (-0.25, 0.59))


class Opening(NamedTuple):
    """An exit or a stair door: its area, and its clear width in metres."""

    shape: BaseGeometry
    width: float


def create_opening(shape: Shape, floor: BaseGeometry, label: str) -> Opening:
    """Create an opening from `shape`, and measure its clear width.

    The width is the shape's length, without any part that is off `floor` or cannot be entered.

    Raises:
        InputError: If the shape does not touch the floor, covers all of it, or is narrower than
            `MIN_PASSAGE_WIDTH_M`. The message starts with `label`.
    """
    area = to_solid(to_geometry(shape, label))
    nearby_floor = floor.intersection(area.buffer(CELL_M).envelope)
    adjacent_floor = nearby_floor.difference(area)
    contact_length = (
        area.boundary.intersection(adjacent_floor.buffer(1e-6)).length
        if adjacent_floor.area
        else 0.0
    )
    if not contact_length:
        distance_m = area.distance(floor)
        problem = (
            f"is {distance_m:.2f} m from the floor" if distance_m else "covers the whole floor"
        )
        raise InputError(f"{label}, at {format_centroid(area)}, {problem}")
    on_floor = area.intersection(nearby_floor.buffer(_TOLERANCE_M))
    width = round(min(contact_length, _measure_length(area), _measure_length(on_floor)), 2)
    if width < MIN_PASSAGE_WIDTH_M:
        raise InputError(f"{label}, at {format_centroid(area)}, is only {width:g} m wide")
    return Opening(area, width)


def _measure_length(shape: BaseGeometry) -> float:
    """Return the longer side of a rectangle, or the centreline length of a bent strip."""
    corners = find_envelope_corners(shape)
    # A morphological closing removes the staircase outline of a text plan's cells.
    smooth = shape.buffer(_SMOOTHING_M).buffer(-_SMOOTHING_M).union(shape)
    thickness = 2 * shapely.maximum_inscribed_circle(smooth, _TOLERANCE_M).length
    sides = np.linalg.norm(np.diff(corners, axis=0), axis=1)
    return float(max(*sides, smooth.length / 2 - thickness))


def extract_wall_segments(area: BaseGeometry) -> Floats:
    """Return the edges of `area` as [count, 2, 2], each oriented with the area on its left."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(area)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    segments: Floats = np.stack([points[:-1], points[1:]], axis=1)[ring[:-1] == ring[1:]]
    return segments


def compute_lengths(segments: Floats) -> Floats:
    """Return the length of each of `segments`, which has shape [count, 2, 2]."""
    distances_m: Floats = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    return distances_m


def compute_normals(segments: Floats) -> Floats:
    """Return the left unit normal, [count, 2], of each of `segments`, [count, 2, 2]."""
    along: Floats = (segments[:, 1] - segments[:, 0]) / compute_lengths(segments)[:, None]
    return along[:, ::-1] * (-1, 1)


class WallIndex:
    """A spatial index of a floor's boundary, for clearance queries and door detection."""

    def __init__(self, floor: BaseGeometry) -> None:
        self._floor = shapely.simplify(floor, _TOLERANCE_M)
        shapely.prepare(self._floor)
        self._segments = extract_wall_segments(self._floor)
        self._tree = shapely.STRtree(shapely.linestrings(self._segments))

    def find_doors(self) -> Floats:
        """Return the doors and the impassably narrow passages, jamb to jamb, as [count, 2, 2]."""
        passages = self._find_narrow_passages()
        doors: Floats = passages[
            (compute_lengths(passages) < MIN_PASSAGE_WIDTH_M)
            | self._is_next_to_wider_floor(passages)
        ]
        return doors

    def compute_clearance(self, points: Floats) -> Floats:
        """Return the distance from each of `points`, [count, 2], to a wall; 0 if off the floor."""
        _, distances_m = self._tree.query_nearest(
            shapely.points(points), return_distance=True, all_matches=False
        )
        return np.where(shapely.contains_xy(self._floor, *points.T), distances_m, 0.0)

    def _find_narrow_passages(self) -> Floats:
        corners = self._find_protruding_corners()
        batches = np.array_split(corners, len(corners) // _CORNER_BATCH_SIZE + 1)
        lines = np.concatenate([self._find_cross_sections(batch) for batch in batches])
        midpoints = lines.mean(axis=1)
        is_clear = self.compute_clearance(midpoints) > compute_lengths(lines) / 2 - _TOLERANCE_M
        _, distinct = np.unique(midpoints[is_clear].round(2), axis=0, return_index=True)
        passages: Floats = lines[is_clear][distinct]
        return passages

    def _find_protruding_corners(self) -> Floats:
        """Return the corners that point into the floor with both neighbours, [count, 3, 2]."""
        corners = [np.empty((0, 3, 2))]
        for ring in shapely.get_rings(shapely.get_parts(shapely.orient_polygons(self._floor))):
            points = shapely.get_coordinates(ring)[:-1]
            previous = np.roll(points, 1, axis=0)
            following = np.roll(points, -1, axis=0)
            x_in, y_in = (points - previous).T
            x_out, y_out = (following - points).T
            corners.append(
                np.stack([previous, points, following], axis=1)[x_in * y_out < y_in * x_out]
            )
        return np.concatenate(corners)

    def _find_cross_sections(self, corners: Floats) -> Floats:
        """Return the shortest segment from each corner to each nearby wall.

        Segments at an acute angle to one of the corner's own two walls are excluded.
        """
        corner, wall = self._tree.query(shapely.points(corners[:, 1]), "dwithin", MAX_DOOR_WIDTH_M)
        previous, vertex, following = corners[corner].transpose(1, 0, 2)
        start, end = self._segments[wall].transpose(1, 0, 2)
        fraction = np.vecdot(vertex - start, end - start) / np.vecdot(end - start, end - start)
        offset = start + fraction.clip(0, 1)[:, None] * (end - start) - vertex
        width = np.linalg.norm(offset, axis=1)
        is_valid = width > _TOLERANCE_M
        for adjacent_wall in (previous - vertex, following - vertex):
            is_valid &= np.vecdot(offset, adjacent_wall) <= 0.02 * width * np.linalg.norm(
                adjacent_wall, axis=1
            )
        lines: Floats = np.stack([vertex, vertex + offset], axis=1)[is_valid]
        return lines

    def _is_next_to_wider_floor(self, passages: Floats) -> Bools:
        """Return, for each passage, whether the floor widens on either side of it."""
        midpoint = passages.mean(axis=1)
        width = compute_lengths(passages)
        is_wider = np.zeros(len(passages), np.bool_)
        for depth in (width / 2, width, width + 0.5, -width / 2, -width, -width - 0.5):
            ahead = midpoint + depth[:, None] * compute_normals(passages)
            for lateral_offset, radius in _PROBES:
                undecided = np.flatnonzero(~is_wider)
                probes = (ahead + lateral_offset * (passages[:, 1] - passages[:, 0]))[undecided]
                probe_lines = shapely.linestrings(np.stack([midpoint[undecided], probes], axis=1))
                has_clearance = self.compute_clearance(probes) > radius * width[undecided]
                is_wider[undecided] = has_clearance & shapely.contains(self._floor, probe_lines)
        return is_wider
