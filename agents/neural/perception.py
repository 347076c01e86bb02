"""Converts observations to policy inputs, and holds each life's LCF, memory and random stream."""

import math
from typing import NamedTuple

import numpy as np

from jostle.agents.neural.policy import InputScaling, Policy
from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.protocol import Status
from jostle.worlds.streams import normal, substream


class LifeState(NamedTuple):
    """The state of the current life in each slot. The field names are checkpoint keys."""

    life: Ints
    stream: Ints  # the key of its random stream
    age: Ints  # decisions so far
    lcf: Floats  # radians


class Seen(NamedTuple):
    """The preprocessed rows of one step: policy inputs, action noise, LCFs and ages."""

    inputs: Floats
    action_noise: Floats  # [rows, action size], standard normal
    lcf: Floats
    age: Ints


class ObservationPreprocessor:
    """Computes policy inputs for one seat, with a memory slot for each of its replicas."""

    def __init__(
        self, policy: Policy, replicas: range, seed: int, seats_per_actor: int = 1
    ) -> None:
        self.stream_keys = (seed, replicas.start, seats_per_actor)
        slots = len(replicas)
        life, stream, age = np.full((3, slots), -1, np.int64)
        self.lives = LifeState(life, stream, age, np.zeros(slots, np.float32))
        self._memory = policy.features.allocate_memory(slots)

    def compute_inputs(
        self, policy: Policy, replica: Ints, life: Ints, status: Ints, observation: Floats
    ) -> Seen:
        """Preprocess one step's rows, and update their slots. Arguments are as in `Percepts`."""
        slot = replica - self.stream_keys[1]
        policy_inputs = preprocess_rows(
            policy.scaling, self.lives, *self.stream_keys, slot, life, status, observation
        )
        policy.features.fill_inputs(
            policy_inputs.inputs, observation, self._memory, slot, policy_inputs.age
        )
        return policy_inputs

    def get_state(self) -> Arrays:
        """Return the life state and the memory arrays, without copying them."""
        return self.lives._asdict() | self._memory

    def set_state(self, state: Arrays) -> None:
        """Copy the result of `get_state` into the first slots. It may have fewer slots."""
        for name, array in self.get_state().items():
            array[: len(state[name])] = state[name]


@jit_kernel
def preprocess_rows(
    scaling: InputScaling,
    lives: LifeState,
    seed: int,
    first_replica: int,
    seats_per_actor: int,
    slots: Ints,
    life: Ints,
    status: Ints,
    observation: Floats,
) -> Seen:
    """Scale observations, append the LCF and draw action noise, updating `lives` in place.

    A new life gets a random stream keyed by seed, replica and life id, from which it samples its
    LCF. Results therefore do not depend on the sharding.
    """
    row_count, size = observation.shape
    action_size = scaling.action_size
    inputs = np.zeros((row_count, scaling.input_size), np.float32)
    noise = np.empty((row_count, action_size), np.float32)
    lcf = np.empty(row_count, np.float32)
    ages = np.empty(row_count, np.int64)
    centre = scaling.centre
    gain = scaling.gain
    for row, slot in enumerate(slots):
        if status[row] == Status.NEW.value or lives.life[slot] != life[row]:
            replica_stream = substream(
                substream(seed, -2), (first_replica + slot) // seats_per_actor
            )
            lives.life[slot] = life[row]
            lives.age[slot] = 0
            lives.stream[slot] = substream(replica_stream, life[row])
            sampled_lcf = scaling.lcf_mean + scaling.lcf_std * normal(lives.stream[slot], 0)
            lives.lcf[slot] = min(max(sampled_lcf, -math.pi / 2), math.pi / 2)
        for column in range(size):
            scaled = (observation[row, column] - centre[column]) * gain[column]
            inputs[row, column] = min(max(scaled, -scaling.limit), scaling.limit)
        inputs[row, -1] = lcf[row] = lives.lcf[slot]
        ages[row] = lives.age[slot]
        for axis in range(action_size):
            noise[row, axis] = normal(lives.stream[slot], 1 + ages[row] * action_size + axis)
        lives.age[slot] += 1
    return Seen(inputs, noise, lcf, ages)
