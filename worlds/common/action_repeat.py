"""Action repeat (frame skip): apply each action for several steps of the world.

One step's action barely changes the return, so its advantage is mostly noise. Repeating it
strengthens the signal, and the networks, which cost far more than the world, run less often.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Bools, Floats, Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.common.wrapper import WorldWrapper
from jostle.worlds.protocol import Rows, Status, World


class _SeatBuffers(NamedTuple):
    """Per-seat state between decisions, indexed by `replica * seat_count + seat`."""

    action: Floats
    pending_reward: Floats  # accumulated since the seat's last emitted row
    is_announced: Bools  # the life in this seat has had its first row emitted


class ActionRepeatWrapper(WorldWrapper):
    """A world that repeats each action `setup.action_repeat` times and sums the rewards.

    The wrapped world must have continuous actions, and every life must decide in every step. A life
    that starts between two decisions takes the zero action until the next one.
    """

    _deciding_seats: Ints  # buffer indices of the lives that need an action, in row order

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._step_between_decisions = _select_unwatched_step(world)
        self._reset_buffers()

    def reset(self) -> Rows:
        self._reset_buffers()
        return self._filter_rows(self._world.reset(), is_last_repeat=True)

    def step(self, actions: Array) -> Rows:
        self._seats.action[self._deciding_seats] = actions
        parts = []
        for remaining_repeats in reversed(range(self.setup.action_repeat)):
            step = self._step_between_decisions if remaining_repeats else self._world.step
            rows = step(self._seats.action.take(self._deciding_seats, axis=0))
            parts.append(self._filter_rows(rows, is_last_repeat=not remaining_repeats))
            if self._world.over:
                break
        return Rows.joined(parts)

    def state(self) -> Arrays | None:
        state = self._world.state()
        if state is None:
            return None
        return state | {"held.deciding": self._deciding_seats.copy()}

    def restore(self, state: Arrays) -> None:
        self._world.restore({key: array for key, array in state.items() if key != "held.deciding"})
        self._reset_buffers()
        self._deciding_seats = state["held.deciding"]
        self._seats.is_announced[self._deciding_seats] = True

    def _reset_buffers(self) -> None:
        seat_count = self.setup.replicas * self.spec.seats
        action = np.zeros((seat_count, self.spec.action_size), np.float32)
        self._seats = _SeatBuffers(
            action, np.zeros(seat_count, np.float32), np.zeros(seat_count, np.bool_)
        )
        self._deciding_seats = np.empty(0, np.int64)

    def _filter_rows(self, rows: Rows, is_last_repeat: bool) -> Rows:
        """Return the rows to pass on: terminal rows, and all rows if `is_last_repeat`."""
        seat_indices = (rows.replica - self.setup.first_replica) * self.spec.seats + rows.seat
        self._deciding_seats = seat_indices[rows.deciding]
        emitted_rows = _accumulate_rewards(
            self._seats, seat_indices, rows.status, rows.reward, is_last_repeat
        )
        return rows if len(emitted_rows) == len(seat_indices) else rows.select(emitted_rows)


def _select_unwatched_step(world: World) -> Callable[[Array], Rows]:
    """Return `step_unwatched`, or `step` if that would bypass a subclass's override of `step`."""
    members = next(
        vars(base) for base in type(world).__mro__ if vars(base).keys() & {"step", "step_unwatched"}
    )
    return world.step_unwatched if "step_unwatched" in members else world.step


@jit_kernel
def _accumulate_rewards(
    seats: _SeatBuffers, seat_indices: Ints, status: Ints, reward: Floats, is_last_repeat: bool
) -> Ints:
    """Add `reward` to each seat's pending reward, and return the indices of the rows to emit.

    `status` and `reward` are rewritten in place: a life's first emitted row is `NEW` with no
    reward, and later rows carry the accumulated reward. A life that ends before it was emitted is
    dropped.
    """
    emitted_rows = np.empty(len(seat_indices), np.int64)
    emitted_count = 0
    for row, seat in enumerate(seat_indices):
        has_ended = status[row] > Status.ACTING.value
        is_announced = seats.is_announced[seat]
        seats.pending_reward[seat] += reward[row]
        if not (has_ended or is_last_repeat):
            continue
        if is_announced or not has_ended:
            emitted_rows[emitted_count] = row
            emitted_count += 1
            reward[row] = seats.pending_reward[seat] if is_announced else 0
            status[row] = status[row] if is_announced else Status.NEW.value
        seats.pending_reward[seat] = 0
        seats.is_announced[seat] = not has_ended
        seats.action[seat] = 0
    return emitted_rows[:emitted_count]
