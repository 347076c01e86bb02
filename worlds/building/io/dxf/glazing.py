"""Detection of windows and glass walls, which nobody can pass, among a drawing's other lines."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats
from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.dxf.other_lines import OtherLines
from jostle.worlds.building.io.shapes import find_envelope_corners, split_parts, to_solid
from jostle.worlds.building.io.wall_gaps import (
    find_uncovered_spans,
    find_wall_gaps,
    split_segments,
)

_DOOR_MARGIN_M = 0.35  # a door's leaf, frame and threshold are this near its swing
_MAX_DOOR_SYMBOL_M = 2.7
_CAVITY_M = 0.1  # half the widest space between two lines of one window
_CONTACT_M = 0.1
_MAX_REVEAL_M = 0.7  # a wider end face is probably the side of a pier
_MIN_GLAZED_FRACTION = 0.85  # of a gap's length; a sliding door is drawn partly open
_FACE_TOLERANCE_M = 0.015


class Pane(NamedTuple):
    """The area of a window or of a glass wall."""

    area: BaseGeometry
    layer: str
    is_certain: bool  # False if it might be a sliding door that is drawn closed


def find_panes(lines: OtherLines, walls: BaseGeometry) -> list[Pane]:
    """Return the glazing among `lines`.

    All of `lines.glazing` is glazing, apart from doors. So is each part of `lines.openings` that
    joins two walls, and each gap in `walls` that has a line along it within the wall's thickness.
    """
    doors = shapely.union_all(shapely.buffer(lines.swings, _DOOR_MARGIN_M, quad_segs=2))
    shapely.prepare(doors)

    def remove_doors(curves: list[BaseGeometry]) -> Floats:
        segments = split_segments(curves)
        remaining: Floats = segments[~shapely.covers(doors, segments)]
        return remaining

    panes = [
        Pane(area, layer, is_certain=True)
        for layer, curves in lines.glazing.items()
        for area in _merge_segments(remove_doors(curves), shapely.Polygon())
    ]
    for layer, curves in lines.openings.items():
        areas = _merge_segments(remove_doors(curves), walls)
        panes += [Pane(area, layer, False) for area in _select_bridges(areas, walls | doors)]
    candidates = [*lines.openings.items(), *lines.unknown.items()]
    segments = {layer: remove_doors(curves) for layer, curves in candidates}
    if segments:
        closed = shapely.union_all([walls, *(pane.area for pane in panes)])
        panes += _find_glazed_gaps(segments, closed)
    return panes


def _merge_segments(segments: Floats, walls: BaseGeometry) -> list[BaseGeometry]:
    """Return the areas that `segments` cover outside `walls`, with the thin spaces between them."""
    strips = to_solid(shapely.line_merge(shapely.multilinestrings(segments)))
    closed = strips.buffer(_CAVITY_M, join_style="mitre").buffer(-_CAVITY_M, join_style="mitre")
    return [part for part in split_parts((closed | strips) - walls) if part.area]


def _select_bridges(areas: list[BaseGeometry], supports: BaseGeometry) -> list[BaseGeometry]:
    """Return those of `areas` that join two `supports`, and do not have a door symbol's shape."""
    edges = split_segments(shapely.get_rings(split_parts(supports)))
    tree = shapely.STRtree(edges)
    bridges = []
    for area in areas:
        corners = find_envelope_corners(area)
        depth_m, length_m = sorted(np.linalg.norm(np.diff(corners[:3], axis=0), axis=1))
        is_door_symbol = depth_m > 0.3 * length_m + 0.15 and length_m < _MAX_DOOR_SYMBOL_M
        reach = area.buffer(_CONTACT_M, quad_segs=2)
        contacts = shapely.multilinestrings(edges[tree.query(reach, "intersects")]) & reach
        contact_count = len(split_parts(contacts.buffer(_CONTACT_M, quad_segs=2)))
        if contact_count > 1 and length_m >= MIN_PASSAGE_WIDTH_M and not is_door_symbol:
            bridges.append(area)
    return bridges


def _find_glazed_gaps(segments_by_layer: dict[str, Floats], walls: BaseGeometry) -> list[Pane]:
    """Return the gaps in `walls` that the segments of one layer span, between the wall's faces.

    Segments that run on through the wall, as an axis or a beam does, are not counted.
    """
    gaps = find_wall_gaps(walls)
    areas = gaps.to_areas()
    # A wall that is a single line has no inside, so a window's lines are beside it.
    is_single_line = gaps.thicknesses_m < 3 * _FACE_TOLERANCE_M
    cores = gaps.to_areas(np.where(is_single_line, _CONTACT_M, -_FACE_TOLERANCE_M))
    reaches = shapely.buffer(areas, _DOOR_MARGIN_M, join_style="mitre")
    layers = {}
    cores[gaps.thicknesses_m > _MAX_REVEAL_M] = None
    for layer, segments in segments_by_layer.items():
        tree = shapely.STRtree(segments)
        for gap in np.unique(tree.query(cores, "intersects")[0]):
            nearby = segments[tree.query(reaches[gap], "covers")]
            inside = split_parts(shapely.multilinestrings(nearby) & cores[gap])
            uncovered_m = np.diff(find_uncovered_spans(gaps.axes[gap], inside)).sum()
            if uncovered_m < (1 - _MIN_GLAZED_FRACTION) * shapely.length(gaps.axes[gap]):
                layers[gap] = layer
    panes = []
    for layer in dict.fromkeys(layers.values()):
        glazed = shapely.union_all([areas[gap] for gap in layers if layers[gap] == layer])
        overlapping = glazed.buffer(_FACE_TOLERANCE_M, join_style="mitre")
        panes += [Pane(area, layer, False) for area in split_parts(overlapping)]
    return panes


def remove_only_entrances(
    panes: list[Pane], floor: BaseGeometry, openings: list[BaseGeometry]
) -> list[Pane]:
    """Return `panes` without each uncertain one that is the only way into a room, and so a door.

    Args:
        panes: The glazing.
        floor: The floor that the walls and `panes` leave.
        openings: The exits and stair doors.
    """
    parts = shapely.get_parts(floor)
    rooms = shapely.STRtree(
        parts[~shapely.is_empty(shapely.buffer(parts, -MIN_PASSAGE_WIDTH_M / 2))]
    )
    is_reached = np.zeros(len(rooms), np.bool_)
    is_reached[rooms.query(np.array(openings, object), "dwithin", _CONTACT_M)[1]] = True
    links = {
        index: rooms.query(pane.area, "dwithin", _CONTACT_M)
        for index, pane in enumerate(panes)
        if not pane.is_certain
        and shapely.minimum_bounding_radius(pane.area) < _MAX_DOOR_SYMBOL_M / 2
    }
    links = {index: joined for index, joined in links.items() if len(joined) == 2}
    entrances: set[int] = set()
    while links and is_reached.any():
        link_counts = np.bincount(np.concatenate([*links.values()]), minlength=len(rooms))
        is_dead_end = (link_counts == 1) & ~is_reached
        leaves = {index for index, joined in links.items() if is_dead_end[joined].any()}
        if not leaves:
            break
        entrances |= leaves
        links = {index: joined for index, joined in links.items() if index not in leaves}
    return [pane for index, pane in enumerate(panes) if index not in entrances]
