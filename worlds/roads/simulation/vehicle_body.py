"""The shape of a vehicle: one rigid section, or two that are joined by a hitch.

A car's pose and `half_length` are those of its front section, which the driver steers. The rear
section of an articulated vehicle has the same size, and is towed.
"""

import math
from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.common.obb import Rectangle
from jostle.worlds.roads.simulation.stretch import get_displacement

MAX_RIGID_LENGTH_M = 15.0  # the longest rigid bus that European law allows
_CAR_HALF_LENGTH_M = 2.5
_CAR_PIVOT_M = 1.2
# How far the pivot and the guide point move out, for each further metre of `half_length`.
_PIVOT_SLOPE = 0.26
_GUIDE_SLOPE = 0.95


@jit_inline
def set_dimensions(car: Any, length_m: float, width_m: float) -> None:
    """Give `car` a body of this overall size, which is articulated if it is long."""
    car.is_articulated = length_m > MAX_RIGID_LENGTH_M
    car.half_length = length_m / (4 if car.is_articulated else 2)
    car.rear_m = length_m - car.half_length
    car.half_width = width_m / 2


@jit_inline
def get_length_m(car: Any) -> float:
    """Return the overall length of `car`."""
    return float(car.half_length + car.rear_m)


@jit_inline
def get_pivot_m(car: Any) -> float:
    """Return how far behind its centre the front section turns."""
    return float(_CAR_PIVOT_M + _PIVOT_SLOPE * (car.half_length - _CAR_HALF_LENGTH_M))


@jit_inline
def get_guide_m(car: Any) -> float:
    """Return how far ahead of its centre the point lies that the driver keeps on the lane's line.

    On a long vehicle it is near the front, so that the rear cuts a corner and the front stays clear
    of oncoming traffic.
    """
    excess_m = max(car.half_length - _CAR_HALF_LENGTH_M, 0.0)
    return float(_GUIDE_SLOPE * excess_m / (1 + car.is_articulated))


@jit_inline
def tow_rear_section(
    car: Any, cos: float, sin: float, hitch_dx: float, hitch_dy: float
) -> tuple[float, float]:
    """Return the direction of a rear section after its hitch has moved by (`hitch_dx`, `hitch_dy`).

    The section had the direction (`cos`, `sin`). It rolls on an axle under its centre.
    """
    dx = car.half_length * cos + hitch_dx
    dy = car.half_length * sin + hitch_dy
    distance_m = math.hypot(dx, dy)
    return dx / distance_m, dy / distance_m


@jit_inline
def get_section_box(other: Any, section: int, car: Any) -> Rectangle:
    """Return section 0 or 1 of `other`, with `car` as the origin so that float32 is precise."""
    x, y = get_displacement(car, other)
    cos = f32(other.cos)
    sin = f32(other.sin)
    if section:
        x -= other.half_length * (cos + other.rear_cos)
        y -= other.half_length * (sin + other.rear_sin)
        cos = other.rear_cos
        sin = other.rear_sin
    return f32(x), f32(y), cos, sin, other.half_length, other.half_width


@jit_inline
def get_chord_pose(car: Any) -> tuple[float, float, float]:
    """Return (x, y, heading) of a rigid body on the line from the front bumper to the tail.

    Outputs show each vehicle as this body, as SUMO's do.
    """
    if not car.is_articulated:
        return float(car.x), float(car.y), math.atan2(car.sin, car.cos)
    heading = math.atan2(car.sin + car.rear_sin, car.cos + car.rear_cos)
    x = car.x + car.half_length * (car.cos - 2 * math.cos(heading))
    y = car.y + car.half_length * (car.sin - 2 * math.sin(heading))
    return x, y, heading
