"""Measurement of how long each cell is congested."""

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.building.constants import CONGESTED_PER_M2
from jostle.worlds.building.mesh.graph import NONE, CellGraph
from jostle.worlds.common.jit import jit_internal
from jostle.worlds.grid.constants import DIRECTION_COUNT


@jit_internal
def record_congestion(occupants: Array, nodes: Array, graph: CellGraph, duration_s: float) -> None:
    """Add `duration_s` to the congested time of each cell that is over the density limit.

    Density is measured over a cell and its neighbours, and compared with `CONGESTED_PER_M2`.

    Args:
        occupants: One replica's `OCCUPANT_DTYPE` records.
        nodes: Its `NODE_DTYPE` records, which are updated in place.
        graph: The building's cells.
        duration_s: The time since the previous call.
    """
    occupant_counts = np.zeros(len(nodes), np.uint8)
    crowded = np.empty(3 * len(occupants), np.int32)
    crowded_count = 0
    for seat in range(len(occupants)):
        for step in range(DIRECTION_COUNT + 1 if occupants[seat]["is_inside"] else 0):
            cell = occupants[seat]["node"]
            neighbour = graph.neighbour[cell, step] if step < DIRECTION_COUNT else cell
            if NONE < neighbour < graph.cell_count:
                occupant_counts[neighbour] += 1
                if occupant_counts[neighbour] == 3:  # the minimum for congestion
                    crowded[crowded_count] = neighbour
                    crowded_count += 1
    for cell in crowded[:crowded_count]:
        area = graph.area[cell]
        for step in range(DIRECTION_COUNT):
            if NONE < graph.neighbour[cell, step] < graph.cell_count:
                area += graph.area[graph.neighbour[cell, step]]
        if occupant_counts[cell] > CONGESTED_PER_M2 * area:
            nodes[cell]["congested_s"] += duration_s
