"""Rasterization of a storey into square cells, with links between neighbours.

A cell exists where its centre is on the floor. A link exists where the segment between two centres
crosses no wall. So a wall blocks movement however thin it is, and a passage one cell wide is
passable at any angle.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.building.constants import (
    CELL_M,
    MIN_PASSAGE_WIDTH_M,
    SLOW_START_S,
    TICK_S,
    TIME_GAP_S,
)
from jostle.worlds.building.mesh.capacity import (
    MAX_PASSAGE_LENGTH_M,
    FlowRules,
    RatedDoor,
    find_gates,
)
from jostle.worlds.building.mesh.doors import (
    Opening,
    WallIndex,
    compute_lengths,
    compute_normals,
    extract_wall_segments,
)
from jostle.worlds.building.mesh.graph import NONE, STEP_LENGTHS_M
from jostle.worlds.building.mesh.lattice import Lattice, build_lattice, find_crossings
from jostle.worlds.grid.constants import DIRECTION_VECTORS
from jostle.worlds.inputs import InputError

_CLEARANCE_M = 0.002  # the minimum distance from a link to a wall, so no step cuts a corner


@dataclass
class CellBlock:
    """The cells of one storey or stair. Arrays are [cells] or [cells, directions]."""

    position: Floats  # [cells, 2]
    neighbour: Ints
    step_cost_m: Floats  # the level distance that takes as long as each step
    gate: Ints  # each step's index into `flows`, or `NONE`
    area: Floats  # the local mean floor area per cell, in m²
    gap_scale: Floats
    flows: list[float]  # each gate's capacity, in people per second

    @classmethod
    def from_level_floor(cls, position: Floats, neighbour: Ints, area: Floats) -> Self:
        """Create a block with no gates, in which each step costs its length.

        Args:
            position: Cell centres in metres, [cells, 2].
            neighbour: The cell that each step leads to, or `NONE`, [cells, directions].
            area: The floor area of each cell in m², [cells].
        """
        step_cost_m = np.tile(STEP_LENGTHS_M.astype(np.float32), (len(position), 1))
        # Longer gaps compensate where cells overstate the floor, as five lanes do a 1.8 m corridor.
        gap_scale = np.clip(CELL_M**2 / np.maximum(area, 1e-9), 0.6, 1.3) ** 1.5
        return cls(
            position, neighbour, step_cost_m, np.full_like(neighbour, NONE), area, gap_scale, []
        )


class EntrySteps(NamedTuple):
    """The steps that lead into an opening. Arrays are [steps]."""

    cell: Ints
    direction: Ints
    fraction: Floats  # the fraction of the step at which it enters the opening
    end: Floats  # [steps, 2]: the step's end point


def build_storey_cells(
    floor: BaseGeometry, openings: list[Opening], rated_doors: list[RatedDoor], rules: FlowRules
) -> tuple[CellBlock, list[EntrySteps]]:
    """Rasterize a storey, and put a flow-limiting gate at each opening and inner door.

    Args:
        floor: The walkable area, in metres.
        openings: The storey's exits and stair doors. Opening *i* gets gate *i*.
        rated_doors: Its doors that have a flow of their own.
        rules: The capacity of the other doors.

    Returns:
        The cells, and the steps into each opening.

    Raises:
        InputError: If no step passes through one of `rated_doors`.
    """
    shapes = [opening.shape for opening in openings]
    inside = shapely.union_all([floor, *shapes]).buffer(-_CLEARANCE_M, join_style="mitre")
    lattice, position = build_lattice(floor, inside.difference(shapely.union_all(shapes)))
    to_wall, _ = find_crossings(lattice, [extract_wall_segments(inside)])
    to_opening, entered = find_crossings(
        lattice, [extract_wall_segments(shape) for shape in shapes]
    )
    walls = WallIndex(floor)
    gates = find_gates(walls, openings, rated_doors, rules)
    to_door, door = find_crossings(lattice, list(gates.doors[:, None]), lowest_label=True)

    # The last element of these is for steps whose gate is `NONE`.
    widths = np.r_[gates.widths, math.inf]
    flows = np.r_[gates.flows, math.inf]
    door = np.where(to_door <= to_opening, door + len(openings), NONE)
    door[np.isinf(to_door)] = NONE
    is_too_narrow = flows[door] == 0
    entered[(to_opening >= to_wall) | is_too_narrow] = NONE
    row, column = np.nonzero(lattice.cell_index != NONE)
    neighbour = np.stack(
        [lattice.cell_index[row + y, column + x] for x, y in DIRECTION_VECTORS], axis=1
    )
    neighbour[np.isfinite(to_wall) | np.isfinite(to_opening) | is_too_narrow] = NONE

    reach = np.where(np.isfinite(to_wall) & (entered == NONE), to_wall, 0.5)[:, ::2] * CELL_M
    area = (reach[:, 0] + reach[:, 2]) * (reach[:, 1] + reach[:, 3])
    block = CellBlock.from_level_floor(position, neighbour, _smooth_values(area, neighbour))
    block.gate = np.where(flows[door] < flows[entered] - 0.013, door, entered).astype(np.int32)
    block.flows = gates.flows.tolist()
    for gate, rated_door in gates.rated.items():
        if not ((door == gate) & ((neighbour != NONE) | (entered != NONE))).any():
            raise InputError(
                f"{rated_door.label} has no effect: nobody can pass through it, or it overlaps a "
                "door with a lower flow"
            )

    entries = []
    cell, direction = np.nonzero(entered != NONE)
    end = (
        position[cell]
        + DIRECTION_VECTORS[direction] * CELL_M * np.minimum(to_wall[cell, direction], 1)[:, None]
    )
    for index in range(len(openings)):
        is_selected = entered[cell, direction] == index
        entries.append(
            EntrySteps(
                cell[is_selected],
                direction[is_selected],
                to_opening[cell, direction][is_selected],
                end[is_selected],
            )
        )
    specific_flows = np.maximum(gates.flows / gates.widths, rules.door_flow)
    for step_gate in (entered, door):
        _reduce_gaps_near_gates(block, step_gate, widths, specific_flows)
    _reduce_gaps_in_passages(block, lattice, walls, gates.doors, specific_flows[len(openings) :])
    return block, entries


def compute_gate_gap_scale(
    width: Floats | float, flow: Floats | float, step_s: float = 0.5
) -> Floats:
    """Return a time gap multiplier small enough that the cells do not limit a gate's flow.

    With it, the fewest lanes that `width` can be rasterized into carry 1.4 times the gate's flow.

    Args:
        width: The gate's width, in metres.
        flow: Its specific flow, in people per metre per second.
        step_s: The duration of one step.
    """
    lane_count = np.maximum(np.floor(np.divide(width, CELL_M) - 0.5), 1)
    seconds = np.maximum(lane_count / (1.4 * flow * width) - step_s, TICK_S)
    gap_scale: Floats = seconds / (TIME_GAP_S + SLOW_START_S)
    return gap_scale


def _smooth_values(values: Floats, neighbour: Ints) -> Floats:
    """Average per-cell `values` over linked neighbours, by three diffusion passes."""
    is_linked = neighbour != NONE
    for _ in range(3):
        values = values + ((values[neighbour] - values[:, None]) * is_linked).sum(axis=1) / 9
    return values


def _reduce_gaps_near_gates(
    block: CellBlock, step_gate: Ints, widths: Floats, specific_flows: Floats
) -> None:
    """Reduce time gaps near gates, so that the gate limits the flow and its approach does not."""
    gate = np.take_along_axis(step_gate, widths[step_gate].argmin(axis=1)[:, None], 1)[:, 0]
    cells = np.flatnonzero((gate != NONE) & (widths[gate] >= MIN_PASSAGE_WIDTH_M))
    gate = gate[cells]
    remaining_steps = np.minimum(1 + widths[gate] * specific_flows[gate] / 2, 8).astype(int)
    while len(cells):
        gap_scale = compute_gate_gap_scale(widths[gate], specific_flows[gate])
        np.minimum.at(block.gap_scale, cells, gap_scale)
        neighbours = block.neighbour[cells]
        source, direction = np.nonzero((neighbours != NONE) & (remaining_steps > 0)[:, None])
        cells, first = np.unique(neighbours[source, direction], return_index=True)
        gate = gate[source[first]]
        remaining_steps = remaining_steps[source[first]] - 1


def _reduce_gaps_in_passages(
    block: CellBlock, lattice: Lattice, walls: WallIndex, doors: Floats, specific_flows: Floats
) -> None:
    """Reduce time gaps along each door's axis, as far as the passage is no wider than the door."""
    is_passable = compute_lengths(doors) >= MIN_PASSAGE_WIDTH_M
    sections = np.concatenate([doors[is_passable], doors[is_passable, ::-1]])
    specific_flows = np.tile(specific_flows[is_passable], 2)
    for _ in range(int(2 * MAX_PASSAGE_LENGTH_M / CELL_M)):
        sections = sections + compute_normals(sections)[:, None] * CELL_M / 2
        clearance_m = walls.compute_clearance(sections.mean(axis=1))
        relative_clearance = clearance_m / compute_lengths(sections)
        is_in_passage = abs(relative_clearance - 0.5) < 0.05
        sections = sections[is_in_passage]
        specific_flows = specific_flows[is_in_passage]
        across = np.linspace(sections[:, 0], sections[:, 1], 24)
        column, row = np.rint((across - lattice.origin) / CELL_M).astype(int).T
        cells = lattice.cell_index[row, column]
        section, _ = np.nonzero(cells != NONE)
        np.minimum.at(
            block.gap_scale,
            cells[cells != NONE],
            compute_gate_gap_scale(compute_lengths(sections), specific_flows)[section],
        )
