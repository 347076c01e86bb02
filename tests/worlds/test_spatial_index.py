"""The spatial index lists every nearby item, compared with a brute-force search."""

import numpy as np
import pytest

from jostle.worlds.arrays import build_record_dtype
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.common.spatial_index import (
    MAX_CELLS_PER_MAP,
    get_cell_index,
    get_neighbor_cell_index,
    index_boxes,
    index_points,
)

BOX = build_record_dtype(
    x=float, y=float, cos=float, sin=float, half_length=float, half_width=float
)
# The distance between two clusters of items. At 100 km the grid wraps around.
SEPARATIONS_M = [0.0, 1e5]


@jit_kernel
def find_cell(frame, x, y):
    return get_cell_index(frame, x, y)


@jit_kernel
def find_neighbor_cell(frame, x, y, neighbor):
    return get_neighbor_cell_index(frame, x, y, neighbor)


def sample_positions(rng, count, separation_m):
    return rng.uniform(-50, 50, (count, 2)) + separation_m * rng.integers(2, size=(count, 1))


def get_items(index, cell):
    return set(index.items[index.starts[cell] : index.starts[cell + 1]].tolist())


@pytest.mark.parametrize("separation_m", SEPARATIONS_M)
def test_a_cell_lists_every_box_within_reach(separation_m):
    rng = np.random.default_rng(0)
    boxes = np.zeros(100, BOX)
    boxes["x"], boxes["y"] = sample_positions(rng, 100, separation_m).T
    headings = rng.uniform(0, 7, 100)
    boxes["cos"] = np.cos(headings)
    boxes["sin"] = np.sin(headings)
    boxes["half_length"], boxes["half_width"] = rng.uniform(0, 8, (2, 100))
    index = index_boxes([boxes[:10], boxes[:0], boxes], reach_m=2.0, cell_m=4.0)
    assert len(index.starts) <= 2 * MAX_CELLS_PER_MAP + 2

    hit_count = 0
    for x, y in sample_positions(rng, 500, separation_m):
        offsets = (x - boxes["x"] + 1j * (y - boxes["y"])) * np.exp(-1j * headings)
        along = (abs(offsets.real) - boxes["half_length"]).clip(0)
        across = (abs(offsets.imag) - boxes["half_width"]).clip(0)
        expected = set(10 + np.flatnonzero(np.hypot(along, across) <= 2.0))
        candidates = get_items(index, find_cell(index.frames[2], x, y))
        assert expected <= candidates
        assert len(candidates) < 20
        assert not get_items(index, find_cell(index.frames[1], x, y))
        hit_count += len(expected)
    assert hit_count > 100


@pytest.mark.parametrize("separation_m", SEPARATIONS_M)
def test_the_neighbor_cells_list_every_point_within_one_cell_size(separation_m):
    positions = sample_positions(np.random.default_rng(0), 300, separation_m)
    index = index_points(positions, cell_m=8.0)
    assert sorted(index.items) == list(range(300))
    for position in positions:
        cells = [find_neighbor_cell(index.frames[0], *position, neighbor) for neighbor in range(9)]
        candidates = set().union(*(get_items(index, cell) for cell in cells))
        assert set(np.flatnonzero(np.hypot(*(positions - position).T) <= 8.0)) <= candidates
        assert len(candidates) < 60
