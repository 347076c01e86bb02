"""Overlap and separation of oriented bounding boxes in the plane."""

from typing import Any

from numpy import float32 as f32

from jostle.worlds.common.jit import jit_inline, jit_internal, jit_kernel

# centre x and y, cos and sin of the long axis, half length, half width
Rectangle = tuple[f32, f32, f32, f32, f32, f32]


@jit_kernel
def to_rectangle(box: Any, margin_m: f32) -> Rectangle:
    """Convert a `BOX` record to a `Rectangle`, enlarged by `margin_m` on each side."""
    return box.x, box.y, box.cos, box.sin, box.half_length + margin_m, box.half_width + margin_m


@jit_internal
def is_overlapping(first: Rectangle, second: Rectangle) -> bool:
    """Return whether two rectangles overlap or touch, by the separating axis theorem.

    The lateral axis of `second` is tested first, because it is the most likely to separate them.
    """
    x, y, cos, sin, half_length, half_width = first
    other_x, other_y, other_cos, other_sin, other_half_length, other_half_width = second
    dx = other_x - x
    dy = other_y - y
    abs_relative_cos = abs(cos * other_cos + sin * other_sin)
    abs_relative_sin = abs(cos * other_sin - sin * other_cos)
    return bool(
        abs(dy * other_cos - dx * other_sin)
        <= other_half_width + half_length * abs_relative_sin + half_width * abs_relative_cos
        and abs(dx * other_cos + dy * other_sin)
        <= other_half_length + half_length * abs_relative_cos + half_width * abs_relative_sin
        and abs(dx * cos + dy * sin)
        <= half_length + other_half_length * abs_relative_cos + other_half_width * abs_relative_sin
        and abs(dy * cos - dx * sin)
        <= half_width + other_half_length * abs_relative_sin + other_half_width * abs_relative_cos
    )


@jit_inline
def compute_separation(box: Rectangle, other: Rectangle) -> tuple[float, float, float, float]:
    """Return where the centre of `other` is along and across `box`, and the gaps on those axes."""
    x, y, cos, sin, half_length, half_width = box
    other_x, other_y, other_cos, other_sin, other_half_length, other_half_width = other
    ahead = (other_x - x) * cos + (other_y - y) * sin
    left = (other_y - y) * cos - (other_x - x) * sin
    abs_cos = abs(cos * other_cos + sin * other_sin)
    abs_sin = abs(cos * other_sin - sin * other_cos)
    gap_ahead = abs(ahead) - half_length - other_half_length * abs_cos - other_half_width * abs_sin
    gap_left = abs(left) - half_width - other_half_length * abs_sin - other_half_width * abs_cos
    return ahead, left, gap_ahead, gap_left  # type: ignore[return-value]
