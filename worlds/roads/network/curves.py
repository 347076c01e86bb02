"""Polylines and Bézier curves. Points and directions in the plane are complex numbers."""

import numpy as np

from jostle.worlds.arrays import Array, Floats


def compute_length(shape: Floats) -> float:
    """Return the horizontal length of a polyline of shape [points, 3]."""
    steps = shape[1:] - shape[:-1]
    return float(np.hypot(steps[:, 0], steps[:, 1]).sum())


def get_start_direction(line: Array) -> complex:
    """Return the unit direction of the first segment of a polyline of complex points."""
    return complex((line[1] - line[0]) / abs(line[1] - line[0]))


def get_end_direction(line: Array) -> complex:
    """Return the unit direction of the last segment of a polyline of complex points."""
    return -get_start_direction(line[::-1])


def sample_bezier(
    start: complex,
    start_direction: complex,
    end: complex,
    end_direction: complex,
    point_count: int,
    handle_fraction: float = 0.39,
) -> Array:
    """Return `point_count` complex points on a cubic Bézier curve from `start` to `end`.

    Args:
        start_direction: The unit tangent at `start`.
        end_direction: The unit tangent at `end`.
        handle_fraction: The distance from each end to its control point, as a fraction of the
            chord. The default turns a right angle into nearly a circular arc.
    """
    handle = handle_fraction * abs(end - start)
    t = np.linspace(0, 1, point_count)
    first_control = start + handle * start_direction
    second_control = end - handle * end_direction
    middle = 3 * t * (1 - t) * ((1 - t) * first_control + t * second_control)
    return np.asarray((1 - t) ** 3 * start + middle + t**3 * end)
