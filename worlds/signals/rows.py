"""Kernels that exchange actions and rows with the buffers of a signal world."""

from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.common.numba_struct import StructRef
from jostle.worlds.protocol import Outcome, Status
from jostle.worlds.signals.control.observation_layout import CANDIDATE_COUNT
from jostle.worlds.signals.control.tables import DECISION_S

SLOT = build_record_dtype(instance=np.int32, seat=np.int32, x_m=np.float32, y_m=np.float32)


class Buffers(NamedTuple):
    """The arrays of a world's instances, and of their slots: one for each signal of each."""

    seat_count: int
    # By instance.
    replicas: Ints
    episode_numbers: Ints  # the number of earlier episodes of the replica
    episodes: Array  # `EPISODE`
    # By slot.
    slots: Array  # `SLOT`
    actions: Ints
    losses_s: Floats
    observations: Floats


@jit_kernel
def store_actions(buffers_ref: StructRef[Buffers], slots: Ints, actions: Ints) -> bool:
    """Store an action for each of `slots`, and return whether all are valid."""
    stored_actions = buffers_ref.content.actions
    for row in range(len(slots)):
        if not 0 <= actions[row] < CANDIDATE_COUNT:
            return False
        stored_actions[slots[row]] = actions[row]
    return True


@jit_kernel
def fill_rows(
    buffers_ref: StructRef[Buffers],
    slots: Ints,
    is_new: bool,
    replica: Ints,
    seat: Ints,
    life: Ints,
    tick: Ints,
    status: Ints,
    outcome: Ints,
    reward: Floats,
    position: Floats,
    heading: Floats,
    observation: Floats,
) -> bool:
    """Fill the columns of a `Rows` from `slots`, and return whether any episode has ended."""
    buffers = buffers_ref.content
    observations = buffers.observations
    has_ended = False
    for row in range(len(slots)):
        slot_index = slots[row]
        slot = buffers.slots[slot_index]
        episode = buffers.episodes[slot.instance]
        replica[row] = buffers.replicas[slot.instance]
        seat[row] = slot.seat
        life[row] = buffers.episode_numbers[slot.instance] * buffers.seat_count + slot.seat
        tick[row] = (episode.now_s + DECISION_S - 1) // DECISION_S
        status[row] = Status.NEW.value if is_new else Status.ACTING.value
        outcome[row] = 0
        if episode.is_over:
            status[row] = Status.CUT_OFF.value
            outcome[row] = Outcome.ENDED.value
            has_ended = True
        reward[row] = 0 - buffers.losses_s[slot_index]
        position[row, 0] = slot.x_m
        position[row, 1] = slot.y_m
        heading[row] = 0
        for column in range(observations.shape[1]):
            observation[row, column] = observations[slot_index, column]
    return has_ended
