"""The steps that a route bars, so that only a queue in sight can change the inner doors it takes.

A dynamic floor field leads round every queue on its storey. Under `local` and `nearest` route
choice, these masks confine it to the choices that an occupant can see.
"""

import math
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Bools, Floats, Ints
from jostle.worlds.building.mesh.capacity import MAX_PASSAGE_LENGTH_M
from jostle.worlds.building.mesh.graph import NONE, CellGraph
from jostle.worlds.building.simulation.static_data import UNREACHABLE
from jostle.worlds.building.simulation.visibility import has_line_of_sight
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.grid.constants import DIRECTION_COUNT

_FLOW_TOLERANCE = 1.05  # a door with this multiple of a portal's capacity can still limit its flow


class _DoorPaths(NamedTuple):
    """The bottleneck doors on each cell's shortest path. Cells are counted from `cell_start`."""

    cell_start: int
    cost: Floats  # [cells], in metres
    successor: Ints  # [cells]: the next cell of its path, or `NONE`
    gate: Ints  # [cells]: the bottleneck that the step to its successor crosses, or `NONE`
    next_door: Ints  # [cells]: the first cell of its path that has a `gate`, or `NONE`
    is_marked: Bools  # [gates]: scratch


def find_barred_steps(
    graph: CellGraph, cells: range, cost: Floats, direction: Floats, flow_per_s: float
) -> Ints:
    """Return a mask for each cell of a storey, with a bit for each step that its route bars.

    A step is barred if it passes through an inner door away from the portal. It is also barred if
    it changes the bottlenecks on the shortest path, unless those that differ are in sight. A
    bottleneck is a door with no more capacity than the portal: any other cannot limit its flow.

    Args:
        graph: The building's cells.
        cells: The storey's cells.
        cost: The distance in metres from each of `cells` to the portal, in the empty building.
        direction: The direction of that floor field at each of `cells`.
        flow_per_s: The portal's capacity.
    """
    neighbour = graph.neighbour[cells.start : cells.stop] - cells.start
    neighbour[(neighbour < 0) | (neighbour >= len(cells))] = NONE
    gate = graph.gate[cells.start : cells.stop]
    is_inner_door = (gate != NONE) & (neighbour != NONE)
    is_backward = is_inner_door & (cost[neighbour] > cost[:, None])
    barred_steps: Ints = np.packbits(is_backward, axis=1, bitorder="little")[:, 0].copy()

    is_bottleneck = graph.headway_s * flow_per_s * _FLOW_TOLERANCE >= 1
    if is_bottleneck[gate[is_inner_door]].any():
        step = np.arange(len(cells)), (direction + 0.5).astype(int) % DIRECTION_COUNT
        path_gate = np.where(is_bottleneck[gate[step]], gate[step], NONE)
        next_door = np.full(len(cells), NONE)
        is_marked = np.zeros_like(is_bottleneck)
        paths = _DoorPaths(cells.start, cost, neighbour[step], path_gate, next_door, is_marked)
        order = np.argsort(cost)[: np.count_nonzero(cost < UNREACHABLE)]
        _bar_hidden_changes(graph, paths, neighbour, order, barred_steps)
    return barred_steps


@jit_no_refcount
def _bar_hidden_changes(
    graph: CellGraph, paths: _DoorPaths, neighbour: Ints, order: Ints, barred_steps: Ints
) -> None:
    """Fill `paths.next_door`, and bar each step between paths that differ in a hidden door.

    `order` has the cells that reach the portal, by increasing cost.
    """
    for cell in order:
        is_door = paths.gate[cell] != NONE
        paths.next_door[cell] = cell if is_door else _get_following_door(paths, cell)
    for cell in order:
        own_door = paths.next_door[cell]
        for step in range(DIRECTION_COUNT):
            target = neighbour[cell, step]
            if target == NONE or paths.next_door[target] == own_door:
                continue
            other_door = paths.next_door[target]
            for first, second in ((own_door, other_door), (other_door, own_door)):
                _mark_doors(paths, second, True)
                barred_steps[cell] |= _has_hidden_door(graph, paths, cell, first) << step
                _mark_doors(paths, second, False)


@jit_inline
def _get_following_door(paths: _DoorPaths, cell: int) -> int:
    """Return the first door of the path beyond `cell`, or `NONE`."""
    successor = paths.successor[cell]
    return NONE if successor == NONE else int(paths.next_door[successor])


@jit_inline
def _mark_doors(paths: _DoorPaths, door: int, value: bool) -> None:
    while door != NONE:
        paths.is_marked[paths.gate[door]] = value
        door = _get_following_door(paths, door)


@jit_inline
def _has_hidden_door(graph: CellGraph, paths: _DoorPaths, cell: int, door: int) -> bool:
    """Return whether the path from `door` on has an unmarked door that is not in sight of `cell`.

    One doorway has several gates, so a gate near one that is marked or in sight does not count.
    """
    known_m = math.inf  # the cost at the latest door that is marked or in sight
    hidden_m = -math.inf  # the cost at the first door since then that is not
    while door != NONE:
        cost_m = paths.cost[door]
        if hidden_m - cost_m > MAX_PASSAGE_LENGTH_M:
            return True
        if paths.is_marked[paths.gate[door]] or has_line_of_sight(
            graph, paths.cell_start + cell, paths.cell_start + door
        ):
            known_m = cost_m
            hidden_m = -math.inf
        elif known_m - cost_m > MAX_PASSAGE_LENGTH_M:
            hidden_m = max(hidden_m, cost_m)
        door = _get_following_door(paths, door)
    return hidden_m > -math.inf
