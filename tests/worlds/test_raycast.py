"""Tests of ray casting, against a float64 slab test."""

import numpy as np
import pytest

from jostle.worlds.driving.raycast import BOX, MAX_RAYS, RAY_ORIGIN, cast_rays, compute_atan2

RANGE_M = 40.0


def make_box(x, y, heading=0.0, half_length=2.0, half_width=1.0):
    return x, y, np.cos(heading), np.sin(heading), half_length, half_width


def cast_from_origin(boxes, ray_count=4, heading=0.0):
    """Return the hit distances in metres of rays cast from (0, 0)."""
    origins = np.array([(0, 0, np.cos(heading), np.sin(heading), 0, len(boxes), 0)], RAY_ORIGIN)
    out = np.empty((1, ray_count), np.float32)
    cast_rays(origins, np.array(boxes, BOX), RANGE_M, out, slice(None))
    return out[0] * RANGE_M


def compute_slab_distances(ray_origin, boxes, ray_count):
    """Return the reference hit distance of each ray, by the slab method."""
    angles = (
        np.arctan2(ray_origin["sin"], ray_origin["cos"])
        + np.arange(ray_count)[:, None] * 2 * np.pi / ray_count
    )
    inverse_rotation = boxes["cos"].astype(float) - 1j * boxes["sin"]
    origin = (ray_origin["x"] - boxes["x"] + 1j * (ray_origin["y"] - boxes["y"])) * inverse_rotation
    direction = np.exp(1j * angles) * inverse_rotation
    crossings = [
        np.sort([(side * half - part(origin)) / part(direction) for side in (-1, 1)], axis=0)
        for part, half in ((np.real, boxes["half_length"]), (np.imag, boxes["half_width"]))
    ]
    enters = np.max(crossings, axis=0)[0]
    leaves = np.min(crossings, axis=0)[1]
    return np.where((enters > 0) & (enters <= leaves), enters, RANGE_M).min(axis=1, initial=RANGE_M)


@pytest.mark.parametrize("ray_count", [1, 4, 7, 72, MAX_RAYS])
@pytest.mark.parametrize(("box_count", "half_width"), [(30, 0.9), (700, 0.04)])
def test_rays_match_a_slab_test(ray_count, box_count, half_width):
    rng = np.random.default_rng(ray_count + box_count)
    box_parameters = rng.uniform((-50, -50, -4, 0.5), (50, 50, 4, 12), (box_count, 4))
    boxes = np.array([make_box(*parameters, half_width) for parameters in box_parameters], BOX)
    origins = np.zeros(200, RAY_ORIGIN)
    origins["x"], origins["y"], heading = rng.uniform(-40, 40, (3, len(origins)))
    origins["cos"] = np.cos(heading)
    origins["sin"] = np.sin(heading)
    origins["output_row"] = rng.permutation(200)
    origins["first_box"], origins["stop_box"] = np.sort(
        rng.choice([0, 3, box_count // 2, box_count], (2, 200)), axis=0
    )
    out = np.empty((len(origins), ray_count), np.float32)

    cast_rays(origins, boxes, RANGE_M, out, slice(None))

    expected = np.array(
        [
            compute_slab_distances(
                origin, boxes[origin["first_box"] : origin["stop_box"]], ray_count
            )
            for origin in origins
        ]
    )
    assert (expected < RANGE_M).mean() > 0.1
    # A ray within rounding of a corner may fall on either side of it.
    assert (abs(out[origins["output_row"]] * RANGE_M - expected) < 0.01).mean() > 0.9995


def test_rays_go_anticlockwise_from_the_origins_direction():
    boxes = [make_box(10, 0), make_box(0, 20), make_box(-30, 0)]
    assert cast_from_origin(boxes) == pytest.approx([8, 19, 28, RANGE_M])
    assert cast_from_origin(boxes, heading=np.pi / 2) == pytest.approx([19, 28, RANGE_M, 8])


def test_a_box_around_the_origin_is_ignored():
    assert cast_from_origin([make_box(0.4, 0.1, 0.3), make_box(10, 0)]) == pytest.approx(
        [8, *[RANGE_M] * 3]
    )


def test_a_long_line_is_seen_though_its_centre_is_out_of_range():
    line = make_box(100, 3, half_length=110, half_width=0.5)
    assert cast_from_origin([line]) == pytest.approx([RANGE_M, 2.5, RANGE_M, RANGE_M])


def test_only_the_given_row_and_columns_are_written():
    out = np.full((3, 10), -1, np.float32)
    cast_rays(
        np.array([(0, 0, 1, 0, 0, 0, 1)], RAY_ORIGIN), np.empty(0, BOX), RANGE_M, out, slice(2, 6)
    )
    assert np.argwhere(out == 1).tolist() == [[1, 2], [1, 3], [1, 4], [1, 5]]
    assert (out == -1).sum() == 26


def test_too_many_rays_are_refused():
    with pytest.raises(ValueError, match="1 to 240 rays"):
        cast_from_origin([], ray_count=MAX_RAYS + 1)


def test_compute_atan2_matches_the_exact_angle():
    angles = np.linspace(-3.14, 3.14, 2001)
    computed_angles = [compute_atan2(3 * np.sin(angle), 3 * np.cos(angle)) for angle in angles]
    assert computed_angles == pytest.approx(angles, abs=3e-6)
    assert compute_atan2(0.0, 0.0) == 0
