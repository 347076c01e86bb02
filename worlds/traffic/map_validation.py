"""Detection of maps on which no car can reach its destination.

With `stock_ramps`, a ramp's solid lines cross the route on about one random map in seven.
"""

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.common.obb import is_overlapping, to_rectangle

_PATH_HALF_WIDTH_M = 0.25


def is_route_blocked(tables: Arrays) -> bool:
    """Return whether a border lies across the leftmost lane of a straight road on any route."""
    roads = tables["roads"][np.unique(tables["legs"]["road"])]
    lanes = tables["lanes"][roads["first_lane"]]
    return _has_border_across_lane(lanes[lanes["turn"] == 0], tables["borders"])


@jit_kernel
def _has_border_across_lane(lanes: Array, borders: Array) -> bool:
    """Return whether any border overlaps the centre line of any of these straight lanes."""
    for lane in lanes:
        half_length = f32(lane.length / 2)
        centre = lane.x + half_length * lane.cos, lane.y + half_length * lane.sin
        path = (*centre, lane.cos, lane.sin, half_length, f32(_PATH_HALF_WIDTH_M))
        for border in borders:
            if is_overlapping(path, to_rectangle(border, f32(0))):
                return True
    return False
