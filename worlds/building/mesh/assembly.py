"""Assembly of the storeys' and stairs' cell blocks into one graph."""

import numpy as np

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.building.mesh.cells import CellBlock, EntrySteps
from jostle.worlds.building.mesh.graph import NONE, STEP_LENGTHS_M, CellGraph
from jostle.worlds.building.mesh.stairs import DOOR_DIRECTIONS


def concatenate_blocks(blocks: list[CellBlock], shifts: list[Floats]) -> CellBlock:
    """Merge `blocks` into one, translating each by its shift. The inputs are modified in place."""
    flows: list[float] = []
    cell_offset = 0
    for block, shift in zip(blocks, shifts, strict=True):
        block.position += shift
        block.neighbour[block.neighbour != NONE] += cell_offset
        block.gate[block.gate != NONE] += len(flows)
        flows += block.flows
        cell_offset += len(block.position)
    names = ("position", "neighbour", "step_cost_m", "gate", "area", "gap_scale")
    arrays = {name: np.concatenate([getattr(block, name) for block in blocks]) for name in names}
    return CellBlock(**arrays, flows=flows)


def connect_stair(merged: CellBlock, entry: EntrySteps, doorway: Ints) -> None:
    """Link the steps through a stair door to the landing's cells, in order along the door."""
    centred = entry.end - entry.end.mean(axis=0)
    order = np.argsort(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1], kind="stable")
    cell = entry.cell[order]
    direction = entry.direction[order]
    merged.neighbour[cell, direction] = doorway[np.arange(len(cell)) * len(doorway) // len(cell)]
    return_step_count = len(doorway) * len(DOOR_DIRECTIONS)
    midpoints = (np.arange(return_step_count) + 0.5) * len(cell) / return_step_count
    return_indices = midpoints.astype(int).reshape(len(doorway), -1)[:, ::-1]
    merged.neighbour[doorway[:, None], DOOR_DIRECTIONS] = cell[return_indices]
    merged.gate[doorway[:, None], DOOR_DIRECTIONS] = merged.gate[
        cell[return_indices], direction[return_indices]
    ]


def build_graph(
    merged: CellBlock, entries: list[EntrySteps], flows: Floats, cell_counts: list[int]
) -> CellGraph:
    """Add an exit node for each step into an exit, and index all steps by their target.

    Args:
        merged: The cells of the whole building. Its `neighbour` is updated in place.
        entries: The steps into each exit.
        flows: The capacity of each exit, in people per second.
        cell_counts: The number of cells of each storey and stair.
    """
    cell_count = len(merged.position)
    cell, direction, fraction, end = map(np.concatenate, zip(*entries, strict=True))
    merged.neighbour[cell, direction] = cell_count + np.arange(len(cell))
    exit_index = np.repeat(np.arange(len(entries)), [len(entry.cell) for entry in entries])
    targets = merged.neighbour.ravel()
    incoming_steps = np.argsort(targets, kind="stable")[np.count_nonzero(targets == NONE) :]
    return CellGraph(
        cell_count=cell_count,
        position=np.concatenate([merged.position, end]),
        neighbour=merged.neighbour,
        step_cost_m=merged.step_cost_m,
        gate=merged.gate,
        headway_s=1 / np.maximum(merged.flows, 1e-9),  # no step crosses a gate of zero flow
        area=merged.area.astype(np.float32),
        gap_scale=merged.gap_scale.astype(np.float32),
        section=np.repeat(
            np.array([*range(len(cell_counts)), NONE], np.int32), [*cell_counts, len(cell)]
        ),
        exit_index=np.concatenate([np.full(cell_count, NONE), exit_index]).astype(np.int32),
        exit_headway_s=1 / flows,
        overshoot_m=np.concatenate(
            [np.zeros(cell_count), (1 - fraction) * STEP_LENGTHS_M[direction]]
        ).astype(np.float32),
        incoming_steps=incoming_steps.astype(np.int32),
        incoming_offsets=np.searchsorted(
            targets[incoming_steps], np.arange(cell_count + len(cell) + 1)
        ),
    )
