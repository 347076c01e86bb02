"""The mutable state of a grid world, and its conversion to and from a checkpoint."""

from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Arrays, Bools, Ints
from jostle.worlds.common.state import restore_tables, serialize_tables
from jostle.worlds.streams import substream


class GridState(NamedTuple):
    """The state of every replica. Each array has shape [replicas] unless it says otherwise.

    Checkpoints store the fields by name, so renaming one needs a migration.
    """

    replica_id: Ints
    stream_key: Ints  # of the replica's random stream
    draw_count: Ints  # values drawn from that stream
    episode: Ints
    tick: Ints
    last_exit_tick: Ints  # the latest tick in which a walker exited
    walker_count: Ints  # length of the valid part of `queue`
    active_start: Ints  # `queue[active_start:active_stop]` is the phase that needs actions
    active_stop: Ints
    queue: Ints  # [replicas, seats]; the seats that were inside at the tick's start, by phase rank
    phase_rank: Ints  # [replicas, seats]; position of the walker's phase in this tick's order
    cell: Ints  # [replicas, seats]; index into the floor field
    has_crashed: Bools  # [replicas, seats]; since the walker's previous row
    occupied: Ints  # uint8 [replicas, cells]; 1 under a walker, and on an exit used in this tick


def create_empty_state(replicas: range, seat_count: int, cell_count: int, seed: int) -> GridState:
    """Allocate the state of the replicas with ids `replicas`, before their first episode."""

    def allocate_zeros(*shape: int, dtype: type = np.int32) -> Ints:
        return np.zeros((len(replicas), *shape), dtype)

    return GridState(
        replica_id=np.array(replicas, np.int32),
        # No life has the id -1, so the world shares its stream with no agent.
        stream_key=np.array([substream(substream(seed, replica), -1) for replica in replicas]),
        draw_count=allocate_zeros(dtype=np.int64),
        episode=allocate_zeros(dtype=np.int64) - 1,
        tick=allocate_zeros(),
        last_exit_tick=allocate_zeros(),
        walker_count=allocate_zeros(),
        active_start=allocate_zeros(),
        active_stop=allocate_zeros(),
        queue=allocate_zeros(seat_count),
        phase_rank=allocate_zeros(seat_count, dtype=np.uint8),
        cell=allocate_zeros(seat_count),
        has_crashed=allocate_zeros(seat_count).astype(np.bool_),
        occupied=allocate_zeros(cell_count, dtype=np.uint8),
    )


def serialize_state(state: GridState) -> Arrays:
    """Return a copy of the fields of `state` that a checkpoint stores, by name."""
    return serialize_tables(_get_saved_fields(state))


def restore_state(state: GridState, saved: Arrays) -> None:
    """Fill `state`, which must be empty, from a result of `serialize_state`.

    Raises:
        InputError: A field is absent from `saved`, or has another shape there.
    """
    restore_tables(_get_saved_fields(state), saved)
    is_queued = np.arange(state.queue.shape[1]) < state.walker_count[:, None]
    replica_indices, queue_indices = np.nonzero(is_queued)
    seats = state.queue[replica_indices, queue_indices]
    state.occupied[replica_indices, state.cell[replica_indices, seats]] = 1


def _get_saved_fields(state: GridState) -> Arrays:
    # `occupied` follows from the other fields, and in a large plan is far bigger than they are.
    return {name: array for name, array in state._asdict().items() if name != "occupied"}
