"""Convert a world's variable-length rows to fixed-shape arrays, indexed by seat."""

from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Bools, Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.protocol import Rows, Status, World

_NONE = -1


class SeatStep(NamedTuple):
    """One step's results, indexed by replica × seats + seat. The caller owns the arrays.

    In a single step, one life may end in a seat and another begin there.
    """

    # Of the life that was in each seat before the step.
    reward: Floats
    terminated: Bools
    truncated: Bools
    outcome: Ints
    # Of the life that is there now.
    observation: Floats  # the latest; for an empty seat, zeros clipped to the space
    position: Floats
    heading: Floats
    empty: Bools
    new_life: Bools
    acts: Bools  # its next action will be used
    # These are not indexed by seat.
    deciding: Ints  # the seats whose actions the world needs next, in that order
    ended: Ints  # the seats in which a life ended
    final_observation: Floats  # one row for each entry of `ended`


class _SeatState(NamedTuple):
    """The per-seat values that persist from one step to the next."""

    position: Floats
    heading: Floats
    empty: Bools
    row: Ints  # the life's row in the previous step, or `_NONE`
    observation: Floats  # saved only for a life that has no row in some step


class SeatLayout:
    """Convert the successive steps of one world, starting with its reset, to `SeatStep`s."""

    def __init__(self, world: World) -> None:
        spec = world.spec
        seat_count = world.setup.replicas * world.spec.seats
        self._index_parameters = world.setup.first_replica, spec.seats
        self._empty_observation = np.clip(0, spec.observation_low, spec.observation_high).astype(
            np.float32
        )
        self._previous_observations = np.empty((0, spec.observation_size), np.float32)
        self._state = _SeatState(
            np.zeros((seat_count, 2), np.float32),
            np.zeros(seat_count, np.float32),
            np.ones(seat_count, np.bool_),
            np.full(seat_count, _NONE),
            np.empty((seat_count, spec.observation_size), np.float32),
        )

    def convert_rows(self, rows: Rows) -> SeatStep:
        """Return the world's next `rows` arranged by seat."""
        observations = np.ascontiguousarray(rows.observation, np.float32)
        previous_observations = self._previous_observations
        self._previous_observations = observations
        # numba boxes and unboxes plain arrays much faster than named tuples.
        arguments: list[Any] = [rows.replica, rows.seat, rows.status, rows.outcome, rows.reward]
        arguments += [
            rows.position,
            rows.heading,
            observations,
            previous_observations,
            self._empty_observation,
            *self._index_parameters,
        ]
        arguments += self._state
        return SeatStep._make(_scatter_rows(*arguments))


@jit_kernel
def _scatter_rows(
    replica: Ints,
    seat: Ints,
    status: Ints,
    row_outcome: Ints,
    row_reward: Floats,
    row_position: Floats,
    row_heading: Floats,
    observations: Floats,
    previous_observations: Floats,
    empty_observation: Floats,
    first_replica: int,
    seats_per_replica: int,
    position: Floats,
    heading: Floats,
    empty: Bools,
    last_row: Ints,
    saved_observations: Floats,
) -> tuple[Array, ...]:
    """Scatter row columns to seats, and return the fields of a `SeatStep`.

    The last five arguments are the fields of a `_SeatState`, and are updated in place.
    """
    seat_count, observation_size = saved_observations.shape
    reward = np.zeros(seat_count, np.float32)
    outcome = np.zeros(seat_count, np.int8)
    terminated = np.zeros(seat_count, np.bool_)
    truncated = np.zeros(seat_count, np.bool_)
    new_life = np.zeros(seat_count, np.bool_)
    row_by_seat = np.full(seat_count, _NONE)
    deciding, ended, final_rows = np.empty((3, len(seat)), np.int64)
    deciding_count = ended_count = 0
    for row in range(len(seat)):
        seat_index = (replica[row] - first_replica) * seats_per_replica + seat[row]
        if status[row] == Status.NEW.value:
            new_life[seat_index] = True
        else:
            reward[seat_index] = row_reward[row]
            outcome[seat_index] = row_outcome[row]
        empty[seat_index] = status[row] > Status.ACTING.value
        heading[seat_index] = row_heading[row]
        position[seat_index, 0] = row_position[row, 0]
        position[seat_index, 1] = row_position[row, 1]
        if empty[seat_index]:
            terminated[seat_index] = status[row] == Status.ENDED.value
            truncated[seat_index] = not terminated[seat_index]
            ended[ended_count] = seat_index
            final_rows[ended_count] = row
            ended_count += 1
        else:
            row_by_seat[seat_index] = row
            deciding[deciding_count] = seat_index
            deciding_count += 1

    seat_observations = np.empty((seat_count, observation_size), np.float32)
    for seat_index in range(seat_count):
        if row_by_seat[seat_index] != _NONE:
            _copy_row(observations, row_by_seat[seat_index], seat_observations, seat_index)
        elif empty[seat_index]:
            for column in range(observation_size):
                seat_observations[seat_index, column] = empty_observation[column]
        else:
            if last_row[seat_index] != _NONE:
                _copy_row(
                    previous_observations, last_row[seat_index], saved_observations, seat_index
                )
            _copy_row(saved_observations, seat_index, seat_observations, seat_index)
        last_row[seat_index] = row_by_seat[seat_index]
    previous_life_fields = reward, terminated, truncated, outcome
    current_life_fields = (
        seat_observations,
        position.copy(),
        heading.copy(),
        empty.copy(),
        new_life,
        row_by_seat != _NONE,
    )
    return (
        *previous_life_fields,
        *current_life_fields,
        deciding[:deciding_count],
        ended[:ended_count],
        observations[final_rows[:ended_count]],
    )


@jit_inline
def _copy_row(source: Floats, source_row: int, target: Floats, target_row: int) -> None:
    for column in range(source.shape[1]):
        target[target_row, column] = source[source_row, column]
