"""A custom world: each boat on a pond must reach a buoy that only it observes.

jostle train python:own_world.Pond --algo ippo --minutes 1 --out pond
jostle eval pond --world python:own_world.Pond
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from jostle.worlds import Outcome, Rows, Status, World, WorldSetup, WorldSpec
from jostle.worlds.arrays import Array, Arrays, Bools

POND_M = 20.0
EPISODE_STEPS = 30


class Pond(World):
    """A boat observes the offset to its buoy, and moves up to 1 m along each axis per step."""

    def __init__(self, setup: WorldSetup) -> None:
        self.setup = replace(setup, agents=(seats := setup.agents or 8))
        observation_bound = np.full(2, 2 * POND_M + EPISODE_STEPS, np.float32)
        self.spec = WorldSpec(
            seats,
            -observation_bound,
            observation_bound,
            action_size=2,
            observation_spread=observation_bound / 10,
        )
        # One entry for each boat of each replica.
        self.replica = np.repeat(np.array(setup.replica_ids, np.int32), seats)
        self.seat = np.tile(np.arange(seats, dtype=np.int32), setup.replicas)

    def reset(self) -> Rows:
        self.episode = -1
        return self.start_episode()

    def step(self, actions: Array) -> Rows:
        self.tick += 1
        previous_distance = np.hypot(*(self.buoy - self.boat).T)
        self.boat[self.sailing] += actions
        distance = np.hypot(*(self.buoy - self.boat).T)
        end_conditions = [distance < 1, np.full(len(distance), self.tick == EPISODE_STEPS)]
        status = np.select(end_conditions, [Status.ENDED, Status.CUT_OFF], Status.ACTING)
        outcome = np.select(end_conditions, [Outcome.ARRIVED, Outcome.TIMED_OUT], Outcome.NONE)
        rows = self.build_rows(
            status, outcome, previous_distance - distance + 10 * end_conditions[0]
        )
        self.sailing &= status == Status.ACTING
        if self.setup.training and self.tick == EPISODE_STEPS:
            return Rows.joined([rows, self.start_episode()])
        return rows

    @property
    def over(self) -> bool:
        return not (self.setup.training or self.sailing.any())

    def state(self) -> Arrays:
        """Copy the mutable state. With this and `restore`, a resumed run continues exactly."""
        state = {"boat": self.boat, "buoy": self.buoy, "sailing": self.sailing}
        return deepcopy(state) | {"clock": np.array([self.episode, self.tick])}

    def restore(self, state: Arrays) -> None:
        self.boat, self.buoy, self.sailing = (state[k].copy() for k in ("boat", "buoy", "sailing"))
        self.episode, self.tick = state["clock"].tolist()

    def start_episode(self) -> Rows:
        """Place the boats and buoys at random, seeded by the seed, replica id and episode alone."""
        self.episode = self.episode + 1
        self.tick = 0
        keys = ([self.setup.seed, replica, self.episode] for replica in self.setup.replica_ids)
        draws = [np.random.default_rng(key).random((self.spec.seats, 4), "f4") for key in keys]
        self.boat, self.buoy = np.hsplit(POND_M * np.concatenate(draws), 2)
        self.sailing: Bools = np.ones(len(self.seat), bool)
        zeros = np.zeros(len(self.seat))
        return self.build_rows(zeros + Status.NEW, zeros + Outcome.NONE, zeros)

    def build_rows(self, status: Array, outcome: Array, reward: Array) -> Rows:
        """Build the rows of the boats that are still sailing, from values for every boat."""
        return Rows(
            replica=self.replica,
            seat=self.seat,
            life=self.seat.astype(np.int64) + self.episode * self.spec.seats,
            tick=np.full_like(self.seat, self.tick),
            status=status.astype(np.int8),
            outcome=outcome.astype(np.int8),
            reward=reward.astype(np.float32),
            position=self.boat,
            heading=np.zeros(len(self.seat), np.float32),
            observation=self.buoy - self.boat,
        ).select(self.sailing)
