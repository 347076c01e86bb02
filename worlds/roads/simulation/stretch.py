"""Drive on a lane whose given length differs from the length at which it is drawn.

Positions along such a lane, gaps and speeds refer to the given length. Its middle is stretched or
compressed to fit the drawing, so a car moves across the map more slowly or more quickly there.
"""

from typing import Any

from jostle.worlds.arrays import Array
from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.lane_geometry import interpolate_pose


@jit_inline
def get_extra_length_m(lane: Any, along_m: float) -> float:
    """Return by how much the lane, up to `along_m`, is longer than it is drawn."""
    fraction = (along_m - lane.rigid_end_m) / (lane.length_m - 2 * lane.rigid_end_m)
    return float(lane.extra_length_m * min(max(fraction, 0.0), 1.0))


@jit_inline
def project_onto_drawing(points: Array, lane: Any, car: Any, distance_m: float) -> float:
    """Shift a car that has driven `distance_m` along `lane` to where the map draws it.

    Returns:
        Its new position along the lane.
    """
    x, y, start_cos, start_sin = interpolate_pose(points, lane, car.along_m)
    _, _, cos, sin = interpolate_pose(points, lane, car.along_m + distance_m)
    # Relative to the point of the centre line that would be `distance_m` further on, unstretched.
    dx = car.x - x - distance_m * (start_cos + cos) / 2
    dy = car.y - y - distance_m * (start_sin + sin) / 2
    along_m = car.along_m + distance_m + dx * cos + dy * sin
    offset_m = dy * cos - dx * sin
    x, y, cos, sin = interpolate_pose(points, lane, along_m)
    car.x = x - offset_m * sin
    car.y = y + offset_m * cos
    return float(along_m)


@jit_inline
def get_displacement(car: Any, other: Any) -> tuple[float, float]:
    """Return the vector from `car` to `other`, with the given length of an edge that they share."""
    dx = other.x - car.x
    dy = other.y - car.y
    if car.stretched_edge and car.stretched_edge == other.stretched_edge:
        extra_m = other.extra_length_m - car.extra_length_m
        dx += extra_m * car.lane_cos
        dy += extra_m * car.lane_sin
    return dx, dy
