"""A world of your own: boats on a pond, each of which must reach a buoy that only it can see.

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
    """A boat sees the way to its buoy, and moves up to 1 m along each axis in a step."""

    def __init__(self, setup: WorldSetup) -> None:
        self.setup = replace(setup, agents=(seats := setup.agents or 8))
        reach = np.full(2, 2 * POND_M + EPISODE_STEPS, np.float32)
        self.spec = WorldSpec(seats, -reach, reach, action_size=2, observation_spread=reach / 10)
        # One entry for each boat of each replica.
        self.replica = np.repeat(np.array(setup.replica_ids, np.int32), seats)
        self.seat = np.tile(np.arange(seats, dtype=np.int32), setup.replicas)

    def reset(self) -> Rows:
        self.episode = -1
        return self.launch()

    def step(self, actions: Array) -> Rows:
        self.tick += 1
        before = np.hypot(*(self.buoy - self.boat).T)
        self.boat[self.sailing] += actions
        distance = np.hypot(*(self.buoy - self.boat).T)
        endings = [distance < 1, np.full(len(distance), self.tick == EPISODE_STEPS)]
        status = np.select(endings, [Status.ENDED, Status.CUT_OFF], Status.ACTING)
        outcome = np.select(endings, [Outcome.ARRIVED, Outcome.TIMED_OUT], Outcome.NONE)
        rows = self.rows(status, outcome, before - distance + 10 * endings[0])
        self.sailing &= status == Status.ACTING
        if self.setup.training and self.tick == EPISODE_STEPS:
            return Rows.joined([rows, self.launch()])
        return rows

    @property
    def over(self) -> bool:
        return not (self.setup.training or self.sailing.any())

    def state(self) -> Arrays:
        """With this and `restore`, a resumed run ends as if it had never been stopped."""
        state = {"boat": self.boat, "buoy": self.buoy, "sailing": self.sailing}
        return deepcopy(state) | {"clock": np.array([self.episode, self.tick])}

    def restore(self, state: Arrays) -> None:
        self.boat, self.buoy, self.sailing = (state[k].copy() for k in ("boat", "buoy", "sailing"))
        self.episode, self.tick = state["clock"].tolist()

    def launch(self) -> Rows:
        """What a replica draws must depend on the seed and on its own id alone."""
        self.episode, self.tick = self.episode + 1, 0
        keys = ([self.setup.seed, replica, self.episode] for replica in self.setup.replica_ids)
        draws = [np.random.default_rng(key).random((self.spec.seats, 4), "f4") for key in keys]
        self.boat, self.buoy = np.hsplit(POND_M * np.concatenate(draws), 2)
        self.sailing: Bools = np.ones(len(self.seat), bool)
        zeros = np.zeros(len(self.seat))
        return self.rows(zeros + Status.NEW, zeros + Outcome.NONE, zeros)

    def rows(self, status: Array, outcome: Array, reward: Array) -> Rows:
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
