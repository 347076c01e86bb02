"""The drivable area of a network: its lanes and junctions, plus a narrow shoulder."""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline
from jostle.worlds.common.spatial_index import UniformGridIndex, get_cell_index, index_boxes
from jostle.worlds.roads.demand.vehicle_types import ALL_CLASSES_MASK
from jostle.worlds.roads.network.model import Network

SHOULDER_M = 0.5
_CELL_SIZE_M = 8.0
_MAX_STRIP_LENGTH_M = 12.0
_MAX_JUNCTION_EXTENT_M = 1000.0  # a wider outline is an error in the file, and is ignored

# Either a strip or a polygon. A strip is a straight piece of a lane or of a junction's outline,
# from (x, y) in the direction (cos, sin). A polygon is a junction's interior: it has `end_corner`.
SURFACE = build_record_dtype(
    x=float,
    y=float,
    cos=float,
    sin=float,
    length_m=float,
    half_width=float,
    allowed_class_mask=i32,
    first_corner=i32,
    end_corner=i32,
    is_line_start=np.bool_,  # a polyline's two ends are square, and its inner joints are round
    is_line_end=np.bool_,
)
_BOX = build_record_dtype(
    x=float, y=float, cos=float, sin=float, half_length=float, half_width=float
)


class DrivableArea(NamedTuple):
    """The tables that `is_drivable` reads."""

    surfaces: Array  # of SURFACE
    corners: Floats  # [corners, 2], of the polygons
    spatial_index: UniformGridIndex  # of `surfaces`


def build_drivable_area(network: Network) -> DrivableArea:
    """Build the drivable area from the lane shapes and junction outlines as the files draw them."""
    outlines = [
        np.concatenate([outline, outline[:1]])[:, :2]
        for outline in network.junction_outlines
        if np.ptp(outline, axis=0).max() < _MAX_JUNCTION_EXTENT_M
    ]
    lanes = network.lanes
    strips = _build_strips(
        [*outlines, *(lane.original_shape[:, :2] for lane in lanes)],
        np.array([0.0] * len(outlines) + [lane.width_m / 2 for lane in lanes]),
        np.array([ALL_CLASSES_MASK] * len(outlines) + [lane.allowed_class_mask for lane in lanes]),
    )
    corner_counts = np.array([len(outline) for outline in outlines], int)
    polygons = np.zeros(len(outlines), SURFACE)
    polygons["end_corner"] = np.cumsum(corner_counts)
    polygons["first_corner"] = polygons["end_corner"] - corner_counts
    polygons["allowed_class_mask"] = ALL_CLASSES_MASK
    return DrivableArea(
        np.concatenate([strips, polygons], dtype=SURFACE),
        np.concatenate([np.empty((0, 2)), *outlines]),
        index_boxes([_build_bounding_boxes(strips, outlines)], SHOULDER_M, _CELL_SIZE_M),
    )


def _build_strips(lines: list[Floats], half_widths: Floats, class_masks: Ints) -> Array:
    """Cut polylines into `SURFACE` strips of at most `_MAX_STRIP_LENGTH_M`."""
    corners = np.concatenate(lines)
    line_of_corner = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    segments = np.diff(corners, axis=0)
    lengths = np.hypot(*segments.T) * (line_of_corner[1:] == line_of_corner[:-1])
    strip_counts = np.ceil(lengths / _MAX_STRIP_LENGTH_M).astype(int) * (lengths > 1e-6)

    segment = np.repeat(np.arange(len(segments)), strip_counts)
    index_in_segment = np.arange(len(segment)) - (np.cumsum(strip_counts) - strip_counts)[segment]
    line = line_of_corner[segment]
    step = segments[segment] / strip_counts[segment, None]
    strips = np.zeros(len(segment), SURFACE)
    strips["x"], strips["y"] = (corners[segment] + index_in_segment[:, None] * step).T
    strips["length_m"] = np.hypot(*step.T)
    strips["cos"], strips["sin"] = step.T / strips["length_m"]
    strips["half_width"] = half_widths[line]
    strips["allowed_class_mask"] = class_masks[line]
    strips["is_line_start"] = np.diff(line, prepend=-1) != 0
    strips["is_line_end"] = np.diff(line, append=-1) != 0
    return strips


def _build_bounding_boxes(strips: Array, outlines: list[Floats]) -> Array:
    """Return a box around each strip, round ends included, and then one around each outline."""
    boxes = np.zeros(len(strips) + len(outlines), _BOX)
    strip_boxes = boxes[: len(strips)]
    for name in ("cos", "sin", "half_width"):
        strip_boxes[name] = strips[name]
    strip_boxes["x"] = strips["x"] + strips["cos"] * strips["length_m"] / 2
    strip_boxes["y"] = strips["y"] + strips["sin"] * strips["length_m"] / 2
    strip_boxes["half_length"] = strips["length_m"] / 2 + strips["half_width"]
    for index, outline in enumerate(outlines, len(strips)):
        half_size = np.ptp(outline, axis=0) / 2
        boxes[index] = (*(outline.min(axis=0) + half_size), 1.0, 0.0, *half_size)
    return boxes


@jit_inline
def is_drivable(area: DrivableArea, x: float, y: float, vehicle_class_mask: int) -> bool:
    """Return whether (x, y) is in a junction, or on a lane that is open to the vehicle class."""
    frames, starts, items = area.spatial_index
    cell = get_cell_index(frames[0], x, y)
    # In reverse, so that polygons and lanes are tried before the thin strips of outlines.
    for slot in range(starts[cell + 1] - 1, starts[cell] - 1, -1):
        surface = area.surfaces[items[slot]]
        if surface.end_corner:
            if _is_in_polygon(area.corners, surface, x, y):
                return True
        elif surface.allowed_class_mask & vehicle_class_mask and _is_on_strip(surface, x, y):
            return True
    return False


@jit_inline
def _is_on_strip(surface: Any, x: float, y: float) -> bool:
    along = (x - surface.x) * surface.cos + (y - surface.y) * surface.sin
    across = abs((y - surface.y) * surface.cos - (x - surface.x) * surface.sin)
    beyond = max(-along, along - surface.length_m, 0.0)
    if surface.is_line_start if along < 0 else surface.is_line_end:
        return bool(beyond**2 + max(across - surface.half_width, 0.0) ** 2 <= SHOULDER_M**2)
    return bool(beyond**2 + across**2 <= (surface.half_width + SHOULDER_M) ** 2)


@jit_inline
def _is_in_polygon(corners: Floats, surface: Any, x: float, y: float) -> bool:
    """Return whether (x, y) is inside a polygon, by the even-odd rule."""
    inside = False
    for corner in range(surface.first_corner, surface.end_corner - 1):
        x0 = corners[corner, 0]
        y0 = corners[corner, 1]
        x1 = corners[corner + 1, 0]
        y1 = corners[corner + 1, 1]
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            inside = not inside
    return inside
