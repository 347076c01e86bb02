"""Floor fields: the cost from each cell to the end of a route, and the direction to walk.

They are solved by fast marching, so a direction may lie between two of the eight steps, and a cost
is a Euclidean distance at any angle.
"""

import math
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Bools, Floats, Ints
from jostle.worlds.building.mesh.graph import NONE, CellGraph
from jostle.worlds.building.simulation.static_data import UNREACHABLE
from jostle.worlds.common.jit import jit_inline, jit_kernel, jit_no_refcount
from jostle.worlds.grid.constants import DIRECTION_COUNT

_SQRT_2 = math.sqrt(2)


class FastMarchingBuffers(NamedTuple):
    """Scratch arrays for `solve_floor_field`, each of shape [nodes]."""

    required: Bools  # the solver stops once all of these nodes are settled
    settled: Bools  # the solver leaves out the nodes that are set on entry, and clears all
    heap: Ints
    heap_index: Ints  # each node's index in `heap`, or `NONE`
    cost: Floats  # output: in metres, or `UNREACHABLE` where not reached
    direction: Floats  # output: the fractional direction index of each reached cell


@jit_kernel
def create_buffers(node_count: int) -> FastMarchingBuffers:
    """Allocate the buffers, with no node required."""
    flags = np.zeros((2, node_count), np.bool_)
    indices = np.empty((2, node_count), np.int32)
    values = np.zeros((2, node_count), np.float32)
    return FastMarchingBuffers(flags[0], flags[1], indices[0], indices[1], values[0], values[1])


class FreeFieldSolver:
    """Computes floor fields of the empty building, reusing one set of buffers."""

    def __init__(self, graph: CellGraph) -> None:
        self._graph = graph
        self._buffers = create_buffers(len(graph.exit_index))
        self._buffers.required[:] = True
        self._exit_cost = np.zeros(len(graph.exit_headway_s))
        self._slowness = np.ones(len(graph.exit_index), np.float32)

    def solve_field(
        self, nodes: range, sources: Ints, barred_steps: Ints | None = None
    ) -> tuple[Floats, Floats]:
        """Return the cost and direction at each of `nodes`. See `solve_floor_field`."""
        if barred_steps is None:
            barred_steps = np.zeros(len(nodes), np.uint8)
        buffers = self._buffers
        solve_floor_field(
            self._graph,
            nodes.start,
            barred_steps,
            sources.astype(np.int64),
            self._exit_cost,
            self._slowness,
            buffers,
        )
        span = slice(nodes.start, nodes.stop)
        return buffers.cost[span].copy(), buffers.direction[span].copy()

    def solve_building(
        self, exits: Bools, barred_steps: Ints | None = None
    ) -> tuple[Floats, Floats]:
        """Return the cost and direction at every node, towards the mask `exits`."""
        nodes = range(len(self._graph.exit_index))
        return self.solve_field(nodes, find_exit_nodes(self._graph, exits), barred_steps)


def find_exit_nodes(graph: CellGraph, exits: Bools) -> Ints:
    """Return the nodes of the exits in the mask `exits`."""
    return graph.cell_count + np.flatnonzero(exits[graph.exit_index[graph.cell_count :]])


@jit_no_refcount
def solve_floor_field(
    graph: CellGraph,
    node_start: int,
    barred_steps: Ints,
    sources: Ints,
    exit_cost: Floats,
    slowness: Floats,
    buffers: FastMarchingBuffers,
) -> None:
    """Run fast marching over a range of nodes, until every required node in it is settled.

    Args:
        graph: The building's cells.
        node_start: The first node of the range.
        barred_steps: For each node of the range, a bit for each direction that must not be taken.
        sources: The nodes at which the field ends. They may be outside the range.
        exit_cost: The initial cost at each exit in metres, [exits].
        slowness: The multiplier of each cell's step costs, [nodes].
        buffers: Scratch and output arrays, of which the caller sets `required` and `settled`.
    """
    required, settled, heap, heap_index, cost, direction = buffers
    node_stop = node_start + len(barred_steps)
    heap_size = required_count = 0
    for node in range(node_start, node_stop):
        heap_index[node] = NONE
        cost[node] = UNREACHABLE
        required_count += required[node]
    for node in sources:
        exit_ = graph.exit_index[node]
        cost[node] = 0 if exit_ == NONE else exit_cost[exit_] - graph.overshoot_m[node]
        _sift_up(heap, heap_index, cost, node, heap_size)
        heap_size += 1
    while heap_size and required_count:
        node = heap[0]
        heap_size -= 1
        _sift_down(heap, heap_index, cost, heap[heap_size], heap_size)
        settled[node] = True
        required_count -= required[node] and node_start <= node < node_stop
        for link in range(graph.incoming_offsets[node], graph.incoming_offsets[node + 1]):
            cell = graph.incoming_steps[link] >> 3
            step = graph.incoming_steps[link] & 7
            if settled[cell] or not node_start <= cell < node_stop:
                continue
            barred = barred_steps[cell - node_start]
            if barred >> step & 1:
                continue
            best_cost = cost[node] + slowness[cell] * graph.step_cost_m[cell, step]
            best_direction = float(step)
            for rotation in (-1, 1):
                adjacent_step = (step + rotation) & 7
                adjacent = graph.neighbour[cell, adjacent_step]
                if adjacent == NONE or not settled[adjacent] or barred >> adjacent_step & 1:
                    continue
                # Eikonal update: the front may arrive between a straight and a diagonal step.
                straight, diagonal = (adjacent, node) if step & 1 else (node, adjacent)
                cell_cost = (
                    slowness[cell]
                    * graph.step_cost_m[cell, step if step & 1 else adjacent_step]
                    / _SQRT_2
                )
                sine = (cost[straight] - cost[diagonal]) / cell_cost
                if 0 < sine < 1 / _SQRT_2:
                    cosine = math.sqrt(1 - sine * sine)
                    if cost[straight] + cell_cost * cosine < best_cost:
                        best_cost = cost[straight] + cell_cost * cosine
                        adjacent_fraction = 1 - sine / cosine if step & 1 else sine / cosine
                        best_direction = step + rotation * adjacent_fraction
            if best_cost < cost[cell]:
                cost[cell] = best_cost
                direction[cell] = (
                    best_direction + DIRECTION_COUNT if best_direction < 0 else best_direction
                )
                if heap_index[cell] == NONE:
                    heap_index[cell] = heap_size
                    heap_size += 1
                _sift_up(heap, heap_index, cost, cell, heap_index[cell])
    for node in range(node_start, node_stop):
        settled[node] = False
    for node in sources:
        settled[node] = False


@jit_inline
def _sift_up(heap: Ints, heap_index: Ints, cost: Floats, node: int, index: int) -> None:
    """Put `node` in the min-heap at `index`, and move it up to restore the heap order."""
    while index and cost[heap[(index - 1) >> 1]] > cost[node]:
        heap[index] = heap[(index - 1) >> 1]
        heap_index[heap[index]] = index
        index = (index - 1) >> 1
    heap[index] = node
    heap_index[node] = index


@jit_inline
def _sift_down(heap: Ints, heap_index: Ints, cost: Floats, node: int, heap_size: int) -> None:
    """Put `node` at the root of the min-heap, and move it down to restore the heap order."""
    index = 0
    while 2 * index + 1 < heap_size:
        child = 2 * index + 1
        if child + 1 < heap_size and cost[heap[child + 1]] < cost[heap[child]]:
            child += 1
        if cost[heap[child]] >= cost[node]:
            break
        heap[index] = heap[child]
        heap_index[heap[index]] = index
        index = child
    heap[index] = node
    heap_index[node] = index
