"""The kernel that starts an episode: it clears the state, and places the occupants."""

import math
from typing import Any

from jostle.worlds.arrays import Array, Bools
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.building.simulation.state import BuildingState
from jostle.worlds.building.simulation.static_data import FloorFields, OccupantData
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.streams import normal, substream, uniform

_MAX_DRAWS = 1000


@jit_no_refcount
def reset_episodes(
    state: BuildingState, occupant_data: OccupantData, free_fields: FloorFields, needs_reset: Bools
) -> None:
    """Start an episode in each replica where `needs_reset` is true.

    Each occupant gets a random free start cell, and a speed and pre-movement time from its group's
    distributions. The floor fields are set to `free_fields`, and no route is chosen yet.
    """
    for replica_index in range(len(needs_reset)):
        if not needs_reset[replica_index]:
            continue
        replica = state.replicas[replica_index]
        nodes = state.nodes[replica_index]
        replica["episode"] += 1
        replica["tick"] = replica["deciding_count"] = 0
        replica["last_exit_at"] = replica["rerouted_at"] = 0.0
        replica["inside_count"] = len(occupant_data.group)
        replica["is_rerouted"] = False
        replica["phase"] = NONE
        for section in range(state.cleared_at.shape[1]):
            state.cleared_at[replica_index, section] = 0
        for gate in range(state.gate_free_at.shape[1]):
            state.gate_free_at[replica_index, gate] = 0
        for exit_ in range(state.exit_cost.shape[1]):
            state.exit_cost[replica_index, exit_] = 0
        for node in range(len(nodes)):
            node_state = nodes[node]
            node_state["occupant"] = NONE
            node_state["free_at"] = node_state["recent_wait_s"] = node_state["recent_walk_s"] = 0
            node_state["queued_s"] = node_state["congested_s"] = node_state["blocked_until"] = 0
        for index in range(len(free_fields.cost)):
            state.cost[replica_index, index] = free_fields.cost[index]
            state.direction[replica_index, index] = free_fields.direction[index]

        for seat in occupant_data.placement_order:
            occupant = state.occupants[replica_index, seat]
            group = occupant_data.group[seat]
            stream = substream(substream(replica["stream_key"], replica["episode"]), seat)
            start = occupant_data.start_offsets[group]
            stop = occupant_data.start_offsets[group + 1]
            cell = NONE
            draw_index = 3
            while cell == NONE or nodes[cell]["occupant"] != NONE:
                offset = int(uniform(stream, draw_index) * (stop - start))
                cell = occupant_data.start_cells[start + offset]
                draw_index += 1
            nodes[cell]["occupant"] = seat
            _set_start_node(occupant, cell)
            occupant["speed"] = _sample_distribution(
                occupant_data.speed[group], substream(stream, 0)
            )
            occupant["ready_at"] = _sample_distribution(
                occupant_data.pre_movement[group], substream(stream, 1)
            )
            occupant["dither"] = uniform(stream, 2)
            occupant["step_started_at"] = occupant["exited_at"] = -1.0
            occupant["reward"] = occupant["walked_m"] = occupant["queued_s"] = 0.0
            occupant["reported_at"] = occupant["remaining_m"] = 0.0
            occupant["route"] = NONE
            occupant["known_closed"] = 0
            occupant["is_inside"] = True
            occupant["is_waiting"] = occupant["has_crashed"] = occupant["is_trapped"] = False
        if len(occupant_data.cells_by_distance):
            _order_seats(occupant_data, state.occupants[replica_index], nodes)


@jit_inline
def _set_start_node(occupant: Any, cell: int) -> None:
    occupant["node"] = occupant["previous_node"] = occupant["start_node"] = cell


@jit_inline
def _order_seats(occupant_data: OccupantData, occupants: Array, nodes: Array) -> None:
    """Permute each group's occupants among its seats, so that the nearest to an exit is first.

    A seat's lives then end at about the same time in all replicas, so its actor runs less often.
    """
    seat = 0
    for group in range(len(occupant_data.exit_set)):
        start = occupant_data.start_offsets[group]
        stop = occupant_data.start_offsets[group + 1]
        for cell in occupant_data.cells_by_distance[start:stop]:
            other_seat = nodes[cell]["occupant"]
            if other_seat != NONE and occupant_data.group[other_seat] == group:
                _swap_samples(occupants[seat], occupants[other_seat])
                nodes[occupants[other_seat]["node"]]["occupant"] = other_seat
                nodes[cell]["occupant"] = seat
                seat += 1


@jit_inline
def _swap_samples(first: Any, second: Any) -> None:
    """Exchange all that was drawn at random for two occupants."""
    first["speed"], second["speed"] = second["speed"], first["speed"]
    first["ready_at"], second["ready_at"] = second["ready_at"], first["ready_at"]
    first["dither"], second["dither"] = second["dither"], first["dither"]
    cell = first["node"]
    _set_start_node(first, second["node"])
    _set_start_node(second, cell)


@jit_inline
def _sample_distribution(distribution: Any, stream: int) -> float:
    """Sample a `DISTRIBUTION_DTYPE` record, by rejection unless it is uniform."""
    minimum = distribution["min"]
    maximum = distribution["max"]
    for draw_index in range(0 if math.isnan(distribution["mean"]) else _MAX_DRAWS):
        value: float = distribution["mean"] + distribution["sd"] * normal(stream, draw_index)
        if distribution["is_lognormal"]:
            value = math.exp(value)
        if minimum <= value <= maximum:
            return value
    # After that many rejections, the range is narrow enough to approximate as uniform.
    return float(minimum + (maximum - minimum) * uniform(stream, _MAX_DRAWS))
