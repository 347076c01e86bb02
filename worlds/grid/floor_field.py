"""A plan's static floor field: the distance and direction from each cell to its nearest exit."""

import math
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.grid.constants import DIRECTION_COUNT, DIRECTION_VECTORS
from jostle.worlds.grid.plan import CellType, Plan

UNREACHABLE = -1


class FloorField(NamedTuple):
    """Per-cell navigation data, in flat row-major arrays.

    The plan is padded with a border of wall, so that every cell of the plan has eight neighbours.
    """

    width: int  # in cells, including the border
    offset: Ints  # [directions]; index difference from a cell to its neighbour
    walls: Ints  # uint8; bit d is set where a move in direction d is blocked
    distance: Ints  # int32 moves; 0 on an exit, `UNREACHABLE` in walls and closed rooms
    orientation: Ints  # uint8; an index into `DIRECTION_VECTORS`

    def to_plan_layout(self, cell_values: Ints) -> Ints:
        """Reshape flat `cell_values` to the plan's [rows, columns], without the border."""
        return cell_values.reshape(-1, self.width)[1:-1, 1:-1]


def compute_floor_field(plan: Plan) -> FloorField:
    """Compute the blocked moves, exit distance and orientation of each cell of `plan`."""
    cell_types = np.pad(plan.cell_types, 1, constant_values=CellType.WALL)
    offset = DIRECTION_VECTORS @ (1, cell_types.shape[1])
    is_wall = cell_types.ravel() == CellType.WALL
    is_blocked = np.array([np.roll(is_wall, -step) for step in offset])
    # A diagonal move may cut a corner, but may not pass between two walls.
    is_blocked[1::2] |= is_blocked[::2] & np.roll(is_blocked[::2], -1, axis=0)
    field = FloorField(
        width=cell_types.shape[1],
        offset=offset,
        walls=np.packbits(is_blocked, axis=0, bitorder="little")[0],
        distance=np.full(cell_types.size, UNREACHABLE, np.int32),
        orientation=np.zeros(cell_types.size, np.uint8),
    )
    cells_by_distance = np.empty(cell_types.size, np.int32)
    reachable_count = _compute_distances(
        field, np.flatnonzero(cell_types == CellType.EXIT), cells_by_distance
    )
    _compute_orientations(
        field, cells_by_distance[:reachable_count], np.arange(cell_types.size, dtype=np.int32)
    )
    return field


@jit_kernel
def _compute_distances(field: FloorField, exits: Ints, queue: Ints) -> int:
    """Fill `field.distance` by breadth-first search, and return the number of cells in `queue`."""
    head = tail = 0
    for cell in exits:
        field.distance[cell] = 0
        queue[tail] = cell
        tail += 1
    while head < tail:
        cell = queue[head]
        head += 1
        for direction in range(DIRECTION_COUNT):
            neighbour = cell + field.offset[direction]
            if not field.walls[cell] >> direction & 1 and field.distance[neighbour] == UNREACHABLE:
                field.distance[neighbour] = field.distance[cell] + 1
                queue[tail] = neighbour
                tail += 1
    return tail


@jit_kernel
def _compute_orientations(field: FloorField, cells_by_distance: Ints, nearest_exit: Ints) -> None:
    """Orient each cell along the descending move that is best aligned with its nearest exit.

    `nearest_exit` starts as each cell's own index. In order of distance, each cell inherits the
    nearest of the exits of its descending neighbours.
    """
    for cell in cells_by_distance:
        y, x = divmod(cell, field.width)
        descent_mask = 0
        min_squared_distance = math.inf
        for direction in range(DIRECTION_COUNT):
            neighbour = cell + field.offset[direction]
            if (
                field.walls[cell] >> direction & 1
                or field.distance[neighbour] >= field.distance[cell]
            ):
                continue
            descent_mask |= 1 << direction
            exit_y, exit_x = divmod(nearest_exit[neighbour], field.width)
            squared_distance = (exit_x - x) ** 2 + (exit_y - y) ** 2
            if squared_distance < min_squared_distance:
                min_squared_distance = squared_distance
                nearest_exit[cell] = nearest_exit[neighbour]
        exit_y, exit_x = divmod(nearest_exit[cell], field.width)
        best_alignment = -math.inf
        for direction in range(DIRECTION_COUNT):
            dx = DIRECTION_VECTORS[direction, 0]
            dy = DIRECTION_VECTORS[direction, 1]
            alignment = (dx * (exit_x - x) + dy * (exit_y - y)) / math.hypot(dx, dy)
            if descent_mask >> direction & 1 and alignment > best_alignment:
                best_alignment = alignment
                field.orientation[cell] = direction
