"""CoPO's coordinated reward with a fixed LCF, for agents that learn online."""

import math

import numpy as np

from jostle.runtime.training.rewards import compute_neighbourhood_reward
from jostle.worlds.arrays import Arrays, Floats
from jostle.worlds.protocol import Rows, Status, WorldSetup, WorldSpec


class RewardSharing:
    """Replaces each reward with `cos φ * reward + sin φ * mean reward of the neighbours`.

    A step may have rows for only some lives. The others count as neighbours at their last known
    position, and their neighbourhood reward accumulates until their next row.
    """

    def __init__(self, setup: WorldSetup, spec: WorldSpec, lcf_deg: float, radius: float) -> None:
        self._first_replica = setup.first_replica
        self._seat_count = spec.seats
        self._radius = radius
        self._individual_weight = math.cos(math.radians(lcf_deg))
        self._neighbourhood_weight = math.sin(math.radians(lcf_deg))
        slot_count = setup.replicas * spec.seats
        self._position = np.zeros((slot_count, 2), np.float32)
        self._group = np.full(slot_count, -1, np.int32)  # the replica, or -1 for an empty seat
        self._pending_reward = np.zeros(slot_count, np.float32)

    def mix_rewards(self, rows: Rows) -> Floats:
        """Return the coordinated reward of each row, [rows]. Call once for each step, in order."""
        replica = rows.replica - self._first_replica
        slot = replica * self._seat_count + rows.seat
        is_new = rows.status == Status.NEW
        # In one step a seat may have a last row and a first row, so handle them separately.
        acted_slots = slot[~is_new]
        step_reward = np.zeros_like(self._pending_reward)
        step_reward[acted_slots] = rows.reward[~is_new]
        self._position[acted_slots] = rows.position[~is_new]
        self._pending_reward += compute_neighbourhood_reward(
            step_reward, self._position, self._group, self._radius
        )
        mixed: Floats = (
            self._individual_weight * rows.reward
            + self._neighbourhood_weight * self._pending_reward[slot]
        )
        mixed[is_new] = self._pending_reward[acted_slots] = 0.0
        self._group[slot[~rows.deciding]] = -1
        self._group[slot[is_new]] = replica[is_new]
        self._position[slot[is_new]] = rows.position[is_new]
        return mixed

    def get_state(self) -> Arrays:
        """Return a copy of the positions, groups and pending rewards, for a checkpoint."""
        arrays = {"position": self._position, "group": self._group, "owed": self._pending_reward}
        return {name: array.copy() for name, array in arrays.items()}

    def set_state(self, state: Arrays) -> None:
        """Restore the result of `get_state`. The arrays must be writable, and are not copied."""
        self._position = state["position"]
        self._group = state["group"]
        self._pending_reward = state["owed"]
