"""The directed graph of cells on which occupants move."""

from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.building.constants import CELL_M
from jostle.worlds.grid.constants import DIRECTION_VECTORS

NONE = -1  # in an index array: no node, gate, exit or occupant
STEP_LENGTHS_M = CELL_M * np.hypot(*DIRECTION_VECTORS.T)  # [directions]


class CellGraph(NamedTuple):
    """The nodes of a building, and the steps between them.

    The first `cell_count` nodes are the cells. Each later node is the end of a step that leaves
    through an exit. A gate limits the flow of the steps through a door, or onto or off a flight.
    """

    cell_count: int
    position: Floats  # [nodes, 2], in metres on the sheet
    neighbour: Ints  # [cells, directions]: the step's target node, or `NONE`
    step_cost_m: Floats  # [cells, directions]: the level distance that takes as long as the step
    gate: Ints  # [cells, directions]: the gate that limits the step, or `NONE`
    headway_s: Floats  # [gates]: the minimum mean time between two passages
    area: Floats  # [cells], in m²
    gap_scale: Floats  # [cells]: the multiplier of the time gap behind an occupant
    section: Ints  # [nodes]: the index of its storey or stair; `NONE` beyond an exit
    exit_index: Ints  # [nodes]: `NONE` for a cell
    exit_headway_s: Floats  # [exits]
    overshoot_m: Floats  # [nodes]: the distance past the exit's edge
    incoming_steps: Ints  # each step as 8 × cell + direction, sorted by target node
    incoming_offsets: Ints  # [nodes + 1]: where each node's `incoming_steps` start
