"""A static spatial index: a uniform grid whose cells list the boxes or points near them.

One index can cover several maps, each with its own grid. A cell's list holds candidates only, so
callers follow a lookup with an exact test.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_kernel

# A larger grid wraps around, so that distant cells share a list. This bounds the memory of a
# sparse map that is hundreds of kilometres across.
MAX_CELLS_PER_MAP = 1 << 22

# One map's grid. (x, y) is its lower left corner.
_FRAME = build_record_dtype(
    x=f32, y=f32, cells_per_m=f32, column_count=i32, row_count=i32, first_cell=i32
)


class UniformGridIndex(NamedTuple):
    """Square cells over each map. Cell `c` lists `items[starts[c] : starts[c + 1]]`, ascending."""

    frames: Array  # one grid for each map
    starts: Ints
    items: Ints


def index_boxes(boxes_by_map: Sequence[Array], reach_m: float, cell_m: float) -> UniformGridIndex:
    """Build an index whose cells list every box within `reach_m` of them.

    Args:
        boxes_by_map: For each map, records with the fields `x`, `y`, `cos`, `sin`, `half_length`
            and `half_width`. The index numbers the boxes consecutively across all maps.
        reach_m: The margin around each box.
        cell_m: The side of a cell.
    """
    frames = np.zeros(len(boxes_by_map), _FRAME)
    cells_by_map = []
    items_by_map = []
    cell_count = 0
    box_count = 0
    for map_index, boxes in enumerate(boxes_by_map):
        low, high = _compute_bounds(boxes, reach_m)
        column_count, row_count = np.ceil((high - low) / cell_m).astype(int).clip(1)
        frames[map_index] = (*low, 1 / cell_m, column_count, row_count, cell_count)
        cells, box_indices = _find_nearby_cells(boxes, frames[map_index], reach_m)
        cells_by_map.append(cells)
        items_by_map.append(box_indices + box_count)
        cell_count += min(column_count * row_count, MAX_CELLS_PER_MAP)
        box_count += len(boxes)
    return _group_by_cell(
        frames, cell_count, np.concatenate(cells_by_map), np.concatenate(items_by_map)
    )


def index_points(positions: Floats, cell_m: float) -> UniformGridIndex:
    """Build a one-map index that lists each point in one cell, for `get_neighbor_cell_index`.

    Args:
        positions: Coordinates in metres, of shape [points, 2].
        cell_m: The side of a cell. The 3 × 3 cells around a point hold all points within this
            distance of it.
    """
    cells_per_m = f32(1 / cell_m)
    coordinates = np.floor(positions * cells_per_m).astype(np.int64)
    low = coordinates.min(axis=0) - 1  # a border of empty cells gives every point eight neighbours
    column_count, row_count = coordinates.max(axis=0) - low + 2
    frames = np.array([(*(low * cell_m), cells_per_m, column_count, row_count, 0)], _FRAME)
    columns, rows = (coordinates - low).T
    cells = (rows * column_count + columns) % MAX_CELLS_PER_MAP
    cell_count = min(column_count * row_count, MAX_CELLS_PER_MAP)
    return _group_by_cell(frames, cell_count, cells, np.arange(len(cells)))


@jit_inline
def get_cell_index(frame: Any, x: float, y: float) -> int:
    """Return the cell of a map's `frame` that contains (x, y), or the nearest one if none does."""
    column, row = _get_column_and_row(frame, x, y)
    return _flatten_cell(frame, column, row)


@jit_inline
def get_neighbor_cell_index(frame: Any, x: float, y: float, neighbor: int) -> int:
    """Return one of the 3 × 3 cells around an indexed point, in an index from `index_points`.

    Args:
        neighbor: From 0 to 8, column by column. 4 is the point's own cell.
    """
    column = math.floor(x * frame.cells_per_m) - round(frame.x * frame.cells_per_m)
    row = math.floor(y * frame.cells_per_m) - round(frame.y * frame.cells_per_m)
    return _flatten_cell(frame, column + neighbor // 3 - 1, row + neighbor % 3 - 1)


@jit_inline
def hash_cell(column: int, row: int, bucket_count: int) -> int:
    """Return the bucket of a cell in an unbounded grid, for moving items that are hashed each step.

    Args:
        bucket_count: A power of two. From 16 up, adjacent cells get different buckets.
    """
    return (column * 40_503 + row * 4) + (row >> 2) * 7_919 * 16 & bucket_count - 1


@jit_inline
def _get_column_and_row(frame: Any, x: float, y: float) -> tuple[int, int]:
    column = min(max(int((x - frame.x) * frame.cells_per_m), 0), frame.column_count - 1)
    row = min(max(int((y - frame.y) * frame.cells_per_m), 0), frame.row_count - 1)
    return column, row


@jit_inline
def _flatten_cell(frame: Any, column: int, row: int) -> int:
    return int(frame.first_cell + ((row * frame.column_count + column) & (MAX_CELLS_PER_MAP - 1)))


def _group_by_cell(frames: Array, cell_count: int, cells: Ints, items: Ints) -> UniformGridIndex:
    """Build the index from pairs of a cell and an item, which must be in order of item."""
    starts = np.zeros(cell_count + 1, np.uint32)
    starts[1:] = np.bincount(cells, minlength=cell_count).cumsum()
    sorted_items = items[np.argsort(cells, kind="stable")]
    return UniformGridIndex(frames, starts, sorted_items.astype(np.uint32))


def _compute_bounds(boxes: Array, reach_m: float) -> tuple[Array, Array]:
    """Return the lower left and upper right corners of all `boxes`, grown by `reach_m`."""
    if not len(boxes):
        return np.zeros(2), np.zeros(2)
    cos = np.abs(boxes["cos"])
    sin = np.abs(boxes["sin"])
    half = np.stack([cos, sin]) * boxes["half_length"] + np.stack([sin, cos]) * boxes["half_width"]
    centres = np.stack([boxes["x"], boxes["y"]])
    return (centres - half).min(axis=1) - reach_m, (centres + half).max(axis=1) + reach_m


@jit_kernel
def _find_nearby_cells(boxes: Array, frame: Any, reach_m: float) -> tuple[Ints, Ints]:
    """Return every pair of a cell and a box that may be within `reach_m` of each other."""
    cell_m = 1 / frame.cells_per_m
    reach_m += cell_m * math.sqrt(0.5)  # a cell is tested by its circumscribed circle
    cells = []
    box_indices = []
    for box_index, box in enumerate(boxes):
        extent_x = abs(box.cos) * box.half_length + abs(box.sin) * box.half_width + reach_m
        extent_y = abs(box.sin) * box.half_length + abs(box.cos) * box.half_width + reach_m
        first_column, first_row = _get_column_and_row(frame, box.x - extent_x, box.y - extent_y)
        last_column, last_row = _get_column_and_row(frame, box.x + extent_x, box.y + extent_y)
        for row in range(first_row, last_row + 1):
            for column in range(first_column, last_column + 1):
                dx = frame.x + (column + 0.5) * cell_m - box.x
                dy = frame.y + (row + 0.5) * cell_m - box.y
                along = max(abs(dx * box.cos + dy * box.sin) - box.half_length, 0)
                across = max(abs(dy * box.cos - dx * box.sin) - box.half_width, 0)
                if along**2 + across**2 <= reach_m**2:
                    cells.append(_flatten_cell(frame, column, row))
                    box_indices.append(box_index)
    return np.array(cells), np.array(box_indices)
