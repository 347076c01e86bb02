"""Extraction of a MetaDrive map's geometry for rendering."""

import math
from typing import Any

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.driving.constants import CAR_LENGTH_M, CAR_WIDTH_M
from jostle.worlds.protocol import Scenery

_ARC_SEGMENT_RAD = math.radians(10)
_DASH_M = 3.0


def build_scenery(env: Any) -> Scenery:
    """Return the lane surfaces, lane lines and toll booths of a running environment."""
    floor: list[Floats] = []
    lines: dict[str, list[Floats]] = {"white": [], "yellow": []}
    for roads in env.current_map.road_network.graph.values():
        for lanes in roads.values():
            for lane in lanes:
                segment_count = max(1, math.ceil(getattr(lane, "angle", 0.0) / _ARC_SEGMENT_RAD))
                left, right = (_sample_lane_edge(lane, side, segment_count) for side in (0, 1))
                floor.extend(np.concatenate([left, right[:, ::-1]], axis=1))
                for side, line_type in enumerate(lane.line_types):
                    red, _, blue, _ = lane.line_colors[side]
                    line_segments = lines["yellow" if blue < red else "white"]
                    if "SOLID" in line_type or "BOUNDARY" in line_type:
                        line_segments.extend(right if side else left)
                    elif "BROKEN" in line_type and side == 0:  # the next lane draws the right edge
                        line_segments.extend(
                            _sample_lane_edge(lane, side, math.ceil(lane.length / _DASH_M))[::2]
                        )
    booths = [
        booth.bounding_box for block in env.current_map.blocks for booth in block._block_objects
    ]
    return Scenery(
        areas={"floor": _stack_shapes(floor, 4), "wall": _stack_shapes(booths, 4)},
        lines={colour: _stack_shapes(segments, 2) for colour, segments in lines.items()},
        body=(CAR_LENGTH_M, CAR_WIDTH_M),
    )


def _sample_lane_edge(lane: Any, side: int, segment_count: int) -> Floats:
    """Return a lane's left (`side` 0) or right (1) edge, as segments [segment_count, 2, 2]."""
    lengths = np.linspace(0, lane.length, segment_count + 1)
    points = np.array([lane.position(along, (side - 0.5) * lane.width) for along in lengths])
    return np.stack([points[:-1], points[1:]], axis=1)


def _stack_shapes(shapes: list[Any], vertex_count: int) -> Floats:
    """Stack shapes into a float32 array [shapes, vertex_count, 2], which may be empty."""
    return np.array(shapes, np.float32).reshape(-1, vertex_count, 2)
