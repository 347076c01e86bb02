"""Discretization of a stair as a straight strip: a landing for each storey, and flights between.

A flight's rows are deeper than a storey's, which limits its density to `MAX_STAIR_PER_M2`. Rows
count upwards from the lowest landing. Each landing's door is next to the first lane.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.building.constants import CELL_M, DEFAULT_SPEED, MAX_STAIR_PER_M2
from jostle.worlds.building.io.scenario import Stair
from jostle.worlds.building.mesh.capacity import FlowRules
from jostle.worlds.building.mesh.cells import CellBlock, compute_gate_gap_scale
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.grid.constants import DIRECTION_VECTORS

DOOR_DIRECTIONS = np.flatnonzero(DIRECTION_VECTORS[:, 0] < 0)  # landing to storey


class StairCells(NamedTuple):
    """The cells of one stair."""

    block: CellBlock
    doorways: Sequence[Ints]  # for each storey, the cells just inside its door
    length: float  # of the strip, in metres
    flow_per_s: float


def build_stair_cells(stair: Stair, door_widths: list[float], rules: FlowRules) -> StairCells:
    """Build a stair's cells, with its speeds as step costs and its flow as gates.

    Args:
        stair: The stair's dimensions, speeds and flow.
        door_widths: The width in metres of its door on each storey.
        rules: The specific flow of doors, and the boundary layer.
    """
    lane_count = max(round(stair.width / CELL_M), 1)
    min_depth = max(lane_count / (stair.width * MAX_STAIR_PER_M2), CELL_M)
    # Even segments of the strip are landings, and odd segments are flights.
    row_counts = np.zeros(2 * len(door_widths) - 1, int)
    row_counts[::2] = [math.ceil(width / CELL_M - 1e-6) for width in door_widths]
    row_counts[1::2] = [max(int(length / min_depth), 1) for length in stair.flight_lengths]
    row_depths = np.full(len(row_counts), CELL_M)
    row_depths[1::2] = stair.flight_lengths / row_counts[1::2]
    segment = np.repeat(np.arange(len(row_counts)), row_counts)
    depth = row_depths[segment]

    row, lane = np.divmod(np.arange(len(segment) * lane_count), lane_count)
    cell_index = np.pad((row * lane_count + lane).reshape(-1, lane_count), 1, constant_values=NONE)
    neighbour = np.stack(
        [cell_index[row + 1 + y, lane + 1 + x] for x, y in DIRECTION_VECTORS], axis=1
    )
    row_y: Floats = depth.cumsum() - depth / 2
    position = np.stack([(lane + 0.5) * stair.width / lane_count, row_y[row]], axis=1)
    block = CellBlock.from_level_floor(
        position, neighbour.astype(np.int32), depth[row] * stair.width / lane_count
    )

    on_flight = segment[row] % 2 == 1
    speed = np.where(DIRECTION_VECTORS[:, 1] > 0, stair.speed_up, stair.speed_down)
    block.step_cost_m[on_flight] *= depth[row[on_flight], None] / CELL_M * DEFAULT_SPEED / speed
    # A gate at each end of each flight limits its flow.
    source_segment = segment[row][:, None]
    target_segment = segment[row][neighbour]
    crossing = (neighbour != NONE) & (source_segment != target_segment)
    block.gate[crossing] = np.minimum(source_segment, target_segment)[crossing]
    flow_per_s = stair.flow * float(rules.compute_effective_width(stair.width))
    block.flows = [flow_per_s] * (len(row_counts) - 1)
    min_width = min(stair.width, *door_widths)
    block.gap_scale[~on_flight] = compute_gate_gap_scale(min_width, rules.door_flow)
    step_s = min_depth / min(stair.speed_up, stair.speed_down)
    flight_gap = compute_gate_gap_scale(stair.width, stair.flow, step_s)
    block.gap_scale[on_flight] = np.minimum(block.gap_scale[on_flight], flight_gap)

    doorways = [
        np.flatnonzero((segment[row] == 2 * storey) & (lane == 0))
        for storey in range(len(door_widths))
    ]
    return StairCells(block, doorways, float(depth.sum()), flow_per_s)
