"""2D ray casting against oriented boxes, for lidar, side detectors and lane-line detectors.

At most two faces of a box are visible from a point, and along a face the inverse distance is linear
in the ray's direction. Each box is therefore reduced to the interval of rays that hit it and two
pairs of coefficients, after which a ray costs four multiplications.
"""

import math
from typing import Any

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Array, Floats
from jostle.worlds.common.jit import jit_inline, jit_internal, jit_kernel

MAX_RAYS = 240

# `cos` and `sin` give the direction of a box's long axis, and of an origin's first ray.
BOX = np.dtype([(name, f32) for name in ("x", "y", "cos", "sin", "half_length", "half_width")])
RAY_ORIGIN = np.dtype(
    [(name, f32) for name in ("x", "y", "cos", "sin")]
    + [("first_box", np.int32), ("stop_box", np.int32)]  # the slice of `boxes` that is tested
    + [("output_row", np.int32)]  # the row of the output array
)

_SIMD_WIDTH = 8
_SIMD_ROUNDING_MASK = 256 - _SIMD_WIDTH  # rounds a ray count down to a multiple of the SIMD width
_CHUNK_SIZE = 256
_RAY_BUFFER_SIZE = 2 * MAX_RAYS + _SIMD_WIDTH  # two full turns, so that no interval wraps around

# The buffers share one record, because LLVM vectorizes a loop only if it can prove that the arrays
# do not alias.
_SCRATCH = np.dtype(
    [(name, f32, _CHUNK_SIZE) for name in BOX.names or ()]
    + [(name, f32, _CHUNK_SIZE) for name in ("end_cos", "end_sin", "side_cos", "side_sin")]
    + [(name, np.int32, _CHUNK_SIZE) for name in ("first_ray", "ray_count", "visible_boxes")]
    + [
        (name, f32, _RAY_BUFFER_SIZE)
        for name in ("ray_index", "ray_cos", "ray_sin", "inverse_distance")
    ]
)


@jit_kernel
def compute_atan2(y: Any, x: Any) -> Any:
    """Approximate `atan2(y, x)` within 2e-6 rad, in branch-free float32 that vectorizes."""
    abs_y = abs(f32(y))
    abs_x = abs(f32(x))
    ratio = min(abs_y, abs_x) / max(abs_y, abs_x, f32(1e-30))
    ratio_squared = ratio * ratio
    high_order_terms = f32(-0.11643287) + ratio_squared * (
        f32(0.05265332) + ratio_squared * f32(-0.0117212)
    )
    angle = ratio * (
        f32(0.99997726)
        + ratio_squared
        * (f32(-0.33262347) + ratio_squared * (f32(0.19354346) + ratio_squared * high_order_terms))
    )
    angle = f32(math.pi / 2) - angle if abs_y > abs_x else angle
    angle = f32(math.pi) - angle if x < 0 else angle
    return -angle if y < 0 else angle


def cast_rays(origins: Array, boxes: Array, range_m: float, out: Floats, columns: slice) -> None:
    """Cast evenly spaced rays from each origin, and write the normalized hit distances to `out`.

    A box that contains the origin is ignored, so a car's own body needs no filtering. Consecutive
    origins that test the same slice of `boxes` are faster.

    Args:
        origins: `RAY_ORIGIN` records. Rays go anticlockwise from each origin's direction.
        boxes: `BOX` records.
        range_m: The sensor's range.
        out: `out[origin.output_row, columns]` receives distance / `range_m`, or 1 for no hit.
        columns: One column for each ray.

    Raises:
        ValueError: `columns` does not select 1 to `MAX_RAYS` columns.
    """
    start, stop, _ = columns.indices(out.shape[1])
    if not 0 < stop - start <= MAX_RAYS:
        raise ValueError(f"columns must select 1 to {MAX_RAYS} rays; got {stop - start}")
    _cast_rays(origins, boxes, f32(range_m), out, start, stop - start, np.zeros(1, _SCRATCH))


@jit_kernel
def _cast_rays(
    origins: Array,
    boxes: Array,
    range_m: f32,
    out: Floats,
    first_column: int,
    ray_count: int,
    scratch: Array,
) -> None:
    """Run `cast_rays`, loading the boxes into the scratch buffers one chunk at a time."""
    buffers = scratch[0]
    for ray in range(ray_count):
        buffers.ray_cos[ray] = buffers.ray_cos[ray + ray_count] = math.cos(
            2 * math.pi * ray / ray_count
        )
        buffers.ray_sin[ray] = buffers.ray_sin[ray + ray_count] = math.sin(
            2 * math.pi * ray / ray_count
        )
    for ray in range(_RAY_BUFFER_SIZE):
        buffers.ray_index[ray] = ray
    loaded_range = (0, 0)
    for origin_index in range(len(origins)):
        origin = origins[origin_index]
        for ray in range(2 * ray_count):
            buffers.inverse_distance[ray] = 1
        for first_box in range(origin.first_box, origin.stop_box, _CHUNK_SIZE):
            box_count = min(origin.stop_box - first_box, _CHUNK_SIZE)
            if loaded_range != (first_box, box_count):
                loaded_range = (first_box, box_count)
                for box_index in range(box_count):
                    _load_box(buffers, box_index, boxes[first_box + box_index])
            _project_boxes(buffers, box_count, origin, range_m, ray_count)
            _update_ray_hits(buffers, box_count)
        readings = out[origin.output_row, first_column : first_column + ray_count]
        for ray in range(ray_count):
            readings[ray] = f32(1) / max(
                buffers.inverse_distance[ray], buffers.inverse_distance[np.uint64(ray + ray_count)]
            )


@jit_inline
def _load_box(buffers: Any, box_index: int, box: Any) -> None:
    """Copy a `BOX` record into the struct-of-arrays buffers."""
    buffers.x[box_index] = box.x
    buffers.y[box_index] = box.y
    buffers.cos[box_index] = box.cos
    buffers.sin[box_index] = box.sin
    buffers.half_length[box_index] = box.half_length
    buffers.half_width[box_index] = box.half_width


@jit_internal
def _project_boxes(buffers: Any, box_count: int, origin: Any, range_m: f32, ray_count: int) -> None:
    """Compute the interval of rays that hit each box, and its visible faces' coefficients."""
    origin_x = origin.x
    origin_y = origin.y
    origin_cos = origin.cos
    origin_sin = origin.sin
    full_turn = f32(ray_count)
    zero = f32(0)
    rays_per_radian = f32(ray_count / (2 * math.pi))
    for box_index in range((box_count + _SIMD_WIDTH - 1) // _SIMD_WIDTH * _SIMD_WIDTH):
        dx = buffers.x[box_index] - origin_x
        dy = buffers.y[box_index] - origin_y
        along = dx * buffers.cos[box_index] + dy * buffers.sin[box_index]
        across = dy * buffers.cos[box_index] - dx * buffers.sin[box_index]
        near_end = abs(along) - buffers.half_length[box_index]
        far_end = abs(along) + buffers.half_length[box_index]
        near_side = abs(across) - buffers.half_width[box_index]
        far_side = abs(across) + buffers.half_width[box_index]
        is_end_visible = near_end > zero
        is_side_visible = near_side > zero

        # The box's axes in the origin's frame, each flipped to point away from the origin.
        cos = buffers.cos[box_index] * origin_cos + buffers.sin[box_index] * origin_sin
        sin = buffers.sin[box_index] * origin_cos - buffers.cos[box_index] * origin_sin
        end_x, end_y = (cos, sin) if along > zero else (-cos, -sin)
        side_x, side_y = (-sin, cos) if across > zero else (sin, -cos)

        corner_offset = far_end if is_side_visible else near_end
        first_angle = compute_atan2(
            corner_offset * end_y + near_side * side_y, corner_offset * end_x + near_side * side_x
        )
        corner_offset = far_side if is_end_visible else near_side
        second_angle = compute_atan2(
            near_end * end_y + corner_offset * side_y, near_end * end_x + corner_offset * side_x
        )
        low, high = (
            (first_angle, second_angle)
            if (along > zero) == (across > zero)
            else (second_angle, first_angle)
        )
        low = low * rays_per_radian
        high = high * rays_per_radian
        high = high + full_turn if low - high > f32(0.25) * full_turn else high
        first_ray = np.ceil(low)
        last_ray = np.floor(high)

        gap_end = max(near_end, zero)
        gap_side = max(near_side, zero)
        is_in_range = gap_end * gap_end + gap_side * gap_side < range_m * range_m
        is_visible = is_in_range & (is_end_visible | is_side_visible)
        buffers.ray_count[box_index] = np.int32(
            last_ray - first_ray + f32(1) if is_visible else zero
        )
        buffers.first_ray[box_index] = np.int32(
            first_ray + full_turn if first_ray < zero else first_ray
        )

        end_scale = range_m / near_end
        side_scale = range_m / near_side
        end = (end_x * end_scale, end_y * end_scale)
        side = (side_x * side_scale, side_y * side_scale)
        buffers.end_cos[box_index], buffers.end_sin[box_index] = end if is_end_visible else side
        buffers.side_cos[box_index], buffers.side_sin[box_index] = side if is_side_visible else end


@jit_internal
def _update_ray_hits(buffers: Any, box_count: int) -> None:
    """Keep the nearest hit of each ray, as the maximum of range / distance over the boxes."""
    visible_count = np.uint64(0)
    for box_index in range(box_count):
        buffers.visible_boxes[visible_count] = box_index
        visible_count += np.uint64(buffers.ray_count[box_index] > 0)
    for index in range(visible_count):
        box = np.uint64(buffers.visible_boxes[index])
        end_cos = buffers.end_cos[box]
        end_sin = buffers.end_sin[box]
        side_cos = buffers.side_cos[box]
        side_sin = buffers.side_sin[box]
        first_ray = np.uint64(buffers.first_ray[box])
        stop_ray = f32(buffers.first_ray[box] + buffers.ray_count[box])
        # The loop runs whole SIMD vectors and masks by multiplication, because branches and masked
        # stores are slow.
        for ray_offset in range((buffers.ray_count[box] + _SIMD_WIDTH - 1) & _SIMD_ROUNDING_MASK):
            ray = first_ray + np.uint64(ray_offset)
            cos = buffers.ray_cos[ray]
            sin = buffers.ray_sin[ray]
            inverse_distance = min(end_cos * cos + end_sin * sin, side_cos * cos + side_sin * sin)
            increase = max(inverse_distance - buffers.inverse_distance[ray], f32(0))
            buffers.inverse_distance[ray] += increase * f32(buffers.ray_index[ray] < stop_ray)
