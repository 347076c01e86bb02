"""The mutable state of all replicas. Fields that end in `_at` are seconds since the alarm."""

from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.building.mesh.graph import CellGraph
from jostle.worlds.building.simulation.static_data import Routes
from jostle.worlds.streams import substream

REPLICA_DTYPE = np.dtype(
    [
        ("replica_id", np.int64),
        ("stream_key", np.int64),
        ("episode", np.int64),
        ("tick", np.int64),
        ("inside_count", np.int64),
        ("deciding_count", np.int64),
        ("last_exit_at", np.float64),
        ("rerouted_at", np.float64),
        ("phase", np.int64),  # an index into `Closures.masks`
        ("is_rerouted", np.bool_),  # whether the floor fields differ from the empty building's
    ],
    align=True,
)
OCCUPANT_DTYPE = np.dtype(
    [
        ("speed", np.float64),  # m/s
        ("ready_at", np.float64),  # the end of its pre-movement time or latest step
        ("step_started_at", np.float64),
        ("exited_at", np.float64),
        ("decided_at", np.float64),
        ("dither", np.float64),  # in [0, 1); rounds the floor field's direction to a step
        ("reported_at", np.float64),  # the time of its previous row
        ("known_closed", np.int64),  # a mask as in `Closures.masks`: those that it has seen
        ("reward", np.float32),  # this and the next are accumulated since its previous row
        ("walked_m", np.float32),
        ("mean_speed", np.float32),  # m/s, between its latest two rows
        ("queued_s", np.float32),  # its waiting time on its current storey or stair
        ("remaining_m", np.float32),  # the distance from the end of its route to an exit
        ("route", np.int32),
        ("planned_route", np.int32),  # its route before it changed any to avoid a queue
        ("start_node", np.int32),
        ("node", np.int32),
        ("previous_node", np.int32),
        ("facing", np.int8),  # a direction index
        ("turn_sign", np.int8),  # +1 or −1: the side of `facing` on which the "near" moves are
        ("blocked_mask", np.int8),  # a bit for each move, as last observed
        ("is_waiting", np.bool_),  # whether its last action was to wait
        ("has_crashed", np.bool_),
        ("is_inside", np.bool_),
        ("is_trapped", np.bool_),  # whether it can reach no open exit
    ],
    align=True,
)
NODE_DTYPE = np.dtype(
    [
        ("free_at", np.float32),  # the end of the time gap behind its previous occupant
        ("blocked_until", np.float32),  # its occupant cannot step earlier, unless a neighbour does
        ("occupant", np.int32),  # a seat, or `NONE`
        ("recent_wait_s", np.float32),  # this and the next decay exponentially
        ("recent_walk_s", np.float32),
        ("queued_s", np.float32),  # the episode's total waiting time
        ("congested_s", np.float32),
    ],
    align=True,
)
_SEAT_OVERHEAD_BYTES = 128  # an allowance for each seat's rows and indices


class BuildingState(NamedTuple):
    """The state arrays. Each has a leading replica axis, before the shape that is given."""

    replicas: Array  # `REPLICA_DTYPE`
    occupants: Array  # [seats] of `OCCUPANT_DTYPE`
    deciding_seats: Ints  # [seats]: the first `deciding_count` are valid, in row order
    nodes: Array  # [nodes] of `NODE_DTYPE`
    gate_free_at: Floats  # [gates]: the earliest time of the next passage
    exit_cost: Floats  # [exits]: metres added to each route through the exit
    cleared_at: Floats  # [sections]: when an occupant last left the storey or stair
    cost: Floats  # this and the next are the current floor fields, as in `FloorFields`
    direction: Floats


def create_state(
    replica_ids: range, seed: int, seat_count: int, graph: CellGraph, routes: Routes
) -> BuildingState:
    """Allocate the state of the replicas, which are empty until `reset_episodes` is called."""
    replica_count = len(replica_ids)
    replicas = np.zeros(replica_count, REPLICA_DTYPE)
    replicas["replica_id"] = replica_ids
    replicas["episode"] = -1
    # No life has id -1, so the world's random stream differs from every agent's.
    replicas["stream_key"] = [substream(substream(seed, replica), -1) for replica in replica_ids]
    return BuildingState(
        replicas=replicas,
        occupants=np.zeros((replica_count, seat_count), OCCUPANT_DTYPE),
        deciding_seats=np.zeros((replica_count, seat_count), np.int32),
        nodes=np.zeros((replica_count, len(graph.exit_index)), NODE_DTYPE),
        gate_free_at=np.zeros((replica_count, len(graph.headway_s))),
        exit_cost=np.zeros((replica_count, len(graph.exit_headway_s))),
        cleared_at=np.zeros((replica_count, graph.section.max() + 1)),
        cost=np.zeros((replica_count, len(routes.fields.cost)), np.float32),
        direction=np.zeros((replica_count, len(routes.fields.cost)), np.float32),
    )


def estimate_replica_bytes(seat_count: int, graph: CellGraph, routes: Routes) -> int:
    """Estimate the memory that the state and rows of one replica need."""
    seat_bytes = seat_count * (OCCUPANT_DTYPE.itemsize + _SEAT_OVERHEAD_BYTES)
    return seat_bytes + len(graph.exit_index) * NODE_DTYPE.itemsize + 2 * routes.fields.cost.nbytes
