"""Small worlds with known optimal policies, and agents that fail in specific ways."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from jostle.agents import Agent
from jostle.worlds.protocol import Outcome, Rows, Status, World, WorldSpec


class DonationWorld(World):
    """Each life takes one action, a donation from -1 to 1, and is then replaced.

    Each unit costs the donor 1, and gives each other agent `benefit` / (agents - 1).
    """

    def __init__(self, setup):
        self.setup = setup
        self.spec = WorldSpec(setup.agents or 2, np.zeros(1, np.float32), np.ones(1, np.float32))
        self._tick = 0

    def reset(self):
        self._tick = 0
        return self._build_rows(Status.NEW, 0)

    def step(self, actions):
        self._inject_fault()
        donations = actions.reshape(self.setup.replicas, self.spec.seats)
        received = (donations.sum(axis=1, keepdims=True) - donations) / max(self.spec.seats - 1, 1)
        reward = self.setup.options.get("benefit", 0) * received - donations
        ended = self._build_rows(Status.ENDED, reward.ravel())
        self._tick += 1
        if self.over:
            return ended
        return Rows.joined([ended, self._build_rows(Status.NEW, 0)])

    @property
    def over(self):
        return not self.setup.training and self._tick >= self.setup.options.get("ticks", 250)

    def state(self):
        return {"tick": np.array([self._tick])}

    def restore(self, state):
        self._tick = int(state["tick"][0])

    def _inject_fault(self):
        """Hang or exit at tick `at`, according to the option `fault`.

        If the option `once` names a marker file, this happens only the first time.
        """
        options = self.setup.options
        if self._tick != options.get("at", 120) or "fault" not in options:
            return
        if "once" in options:
            if Path(options["once"]).exists():
                return
            Path(options["once"]).touch()
        if options["fault"] == "hang":
            time.sleep(600)
        os._exit(1)

    def _build_rows(self, status, reward):
        replica, seat = np.meshgrid(self.setup.replica_ids, range(self.spec.seats), indexing="ij")
        count = seat.size
        outcome = Outcome.ARRIVED if status == Status.ENDED else Outcome.NONE
        return Rows(
            replica=replica.ravel().astype(np.int32),
            seat=seat.ravel().astype(np.int32),
            life=seat.ravel().astype(np.int64) + self._tick * self.spec.seats,
            tick=np.full(count, self._tick + (status == Status.ENDED), np.int32),
            status=np.full(count, status, np.int8),
            outcome=np.full(count, outcome, np.int8),
            reward=np.full(count, reward, np.float32),
            position=np.zeros((count, 2), np.float32),
            heading=np.zeros(count, np.float32),
            observation=np.ones((count, 1), np.float32),
        )


class HiddenRewardWorld(DonationWorld):
    """Each of two lives observes a number, and is rewarded with the other's number."""

    def _build_rows(self, status, reward):
        rows = super()._build_rows(status, reward)
        hidden_values = np.random.default_rng(self._tick).normal(size=(len(rows.seat) // 2, 2))
        rewards = hidden_values[:, ::-1].ravel() * (status == Status.ENDED)
        return rows._replace(
            observation=hidden_values.reshape(-1, 1).astype("f4"), reward=rewards.astype("f4")
        )


class DelayedCueWorld(DonationWorld):
    """A life observes a sign, and two blank steps later is rewarded for an action of that sign."""

    def step(self, actions):
        self._tick += 1
        if self._tick % 3:
            return self._build_rows(Status.ACTING, 0)
        ended = self._build_rows(
            Status.ENDED, np.sign(actions.ravel()) * self._get_signs(self._tick - 1)
        )
        if self.over:
            return ended
        return Rows.joined([ended, self._build_rows(Status.NEW, 0)])

    def _get_signs(self, tick):
        return np.random.default_rng(tick // 3).choice(
            [-1, 1], self.setup.replicas * self.spec.seats
        )

    def _build_rows(self, status, reward):
        rows = super()._build_rows(status, reward)
        tick = self._tick - (status == Status.ENDED)
        observation = (self._get_signs(tick) * (status == Status.NEW)).astype("f4")[:, None]
        life = rows.seat.astype(np.int64) + tick // 3 * self.spec.seats
        return rows._replace(life=life, tick=rows.tick * 0 + self._tick, observation=observation)


class ConstantAgent(Agent):
    """Always takes the action 0.25."""

    def act(self, percepts):
        return np.full(((percepts.status <= Status.ACTING).sum(), 1), 0.25)


class FaultyAgent(ConstantAgent):
    """Calls the subclass's `inject_fault` in seat 1, at the hundredth step."""

    steps = 0

    def act(self, percepts):
        self.steps += 1
        actions = super().act(percepts)
        return self.inject_fault(actions) if (self.seat.number, self.steps) == (1, 100) else actions


class RaisingAgent(FaultyAgent):
    def inject_fault(self, actions):
        raise ZeroDivisionError("out of ideas")


class NanAgent(FaultyAgent):
    def inject_fault(self, actions):
        return actions * np.nan


class WrongShapeAgent(FaultyAgent):
    def inject_fault(self, actions):
        return np.tile(actions, 2)


class NoneAgent(FaultyAgent):
    def inject_fault(self, actions):
        return None


class AlwaysRaisingAgent(Agent):
    def act(self, percepts):
        raise ZeroDivisionError("out of ideas")


class HangingAgent(FaultyAgent):
    def inject_fault(self, actions):
        while True:
            with suppress(Exception):
                time.sleep(600)


class ExitingAgent(FaultyAgent):
    def inject_fault(self, actions):
        sys.exit("that will do")


class PrintingAgent(ConstantAgent):
    """Writes to standard output, both from Python and to the file descriptor."""

    @classmethod
    def check_fits(cls, population, spec):
        print("from Python")
        os.write(1, b"from a library\n")

    def act(self, percepts):
        print("from an agent")
        return super().act(percepts)


class SequentialWorld(DonationWorld):
    """Runs its episodes one after another, and hangs at the start of the fourth."""

    batched = False

    def reset(self):
        self.setup = replace(self.setup, replicas=1)
        return super().reset()

    def step(self, actions):
        if self._tick < 99:
            return super().step(actions)
        ended = self._build_rows(Status.ENDED, 0)
        self.setup = replace(self.setup, first_replica=self.setup.first_replica + 1)
        self._tick = 0
        if self.setup.first_replica == 3:
            Path(self.setup.options["waiting"]).touch()
            time.sleep(600)
        return Rows.joined([ended, self._build_rows(Status.NEW, 0)])
