"""Lines of sight from a storey's cells to an exit or stair door. Every obstacle blocks them."""

import numpy as np

from jostle.worlds.arrays import Bools, Floats, Ints
from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.mesh.graph import CellGraph
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.grid.constants import DIRECTION_VECTORS

VISIBILITY_RANGE_M = 100.0
_DOORWAY_DEPTH_M = 0.8  # an occupant who sees the floor this near a portal sees the portal
_MAX_TARGET_COUNT = 6
_DIRECTION_BY_OFFSET = np.zeros((3, 3), np.int64)  # indexed by x + 1 and y + 1
_DIRECTION_BY_OFFSET[*(DIRECTION_VECTORS.T + 1)] = np.arange(len(DIRECTION_VECTORS))


def find_visible_cells(graph: CellGraph, cell_start: int, cost: Floats) -> Bools:
    """Return whether a portal is in sight from each cell of its storey.

    Args:
        graph: The building's cells.
        cell_start: The storey's first cell.
        cost: The walking distance in metres from each of the storey's cells to the portal.
    """
    is_visible: Bools = cost <= _DOORWAY_DEPTH_M
    doorway = cell_start + np.flatnonzero(is_visible)
    samples = (np.arange(_MAX_TARGET_COUNT) + 0.5) * len(doorway) / _MAX_TARGET_COUNT
    targets = np.unique(doorway[samples.astype(int)])
    _cast_rays(graph, cell_start, cost, targets, is_visible)
    return is_visible


@jit_no_refcount
def _cast_rays(
    graph: CellGraph, cell_start: int, cost: Floats, targets: Ints, is_visible: Bools
) -> None:
    """Set `is_visible` for each cell within range that sees one of the cells `targets`."""
    for index in range(len(cost)):
        if cost[index] < VISIBILITY_RANGE_M:
            for target in targets:
                is_visible[index] = is_visible[index] or has_line_of_sight(
                    graph, cell_start + index, target
                )


@jit_inline
def has_line_of_sight(graph: CellGraph, cell: int, target: int) -> bool:
    """Return whether the cells along the straight line from `cell` to `target` are linked."""
    delta_x = round((graph.position[target, 0] - graph.position[cell, 0]) / CELL_M)
    delta_y = round((graph.position[target, 1] - graph.position[cell, 1]) / CELL_M)
    step_count = max(abs(delta_x), abs(delta_y))
    section = graph.section[cell]
    x = y = 0
    for step in range(1, step_count + 1):
        next_x = round(delta_x * step / step_count)
        next_y = round(delta_y * step / step_count)
        cell = graph.neighbour[cell, _DIRECTION_BY_OFFSET[next_x - x + 1, next_y - y + 1]]
        if cell < 0 or graph.section[cell] != section:
            return False
        x = next_x
        y = next_y
    return True
