"""A deterministic user-defined world with custom labels, incidents and a signal."""

import json

import numpy as np

from jostle.agents import Agent
from jostle.runtime.traces.files import Trace
from jostle.tools import evaluate
from jostle.worlds import Outcome, Rows, Scenery, Status, World, WorldSpec
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import Annotations, Incident, Signal

UNSAFE_TEXT = "</script><img src=x onerror=window.hacked=1> $^$"
EPISODE_COUNT = 3
LAST_TICK = 60
SPEED = 2.0  # m/s, of ferry 0; ferry n is n + 1 times as fast
GROUNDING_TICK = 30  # of ferry 1 in episode 0, and one later in each episode after
HORN_TICK = 20  # of ferry 2, at ferry 0
STOP_TICK = 10  # the signal changes from go to stop
CLOSING_TICK = 25  # of the lock
START_TIME_S = 57_600


def make_rectangle(left, bottom, right, top):
    return np.array([[[left, bottom], [right, bottom], [right, top], [left, top]]], np.float32)


class ScriptedWorld(World):
    """Three ferries. Ferry n sails east along y = 10 n + 5; ferry 1 crashes, the others arrive."""

    kind = WorldKind(
        agent="ferry",
        tick_s=0.5,
        unit="m",
        map_cell=10,
        linger_ticks=4,
        incidents={"aground": "grounding", "hoot": UNSAFE_TEXT},
        actions=("rudder",),
        exhibits=("speed", "density", "travel_times", "remaining", "exits"),
    )

    start_time_s = START_TIME_S

    def __init__(self, setup):
        self.setup = setup
        self.spec = WorldSpec(3, np.zeros(1, np.float32), np.ones(1, np.float32))

    def reset(self):
        self._tick = 0
        return self._build_rows()

    def step(self, actions):
        self._tick += 1
        return self._build_rows()

    @property
    def over(self):
        return self._tick >= LAST_TICK

    def state(self):
        return {"tick": np.array([self._tick])}

    def restore(self, state):
        self._tick = int(state["tick"][0])

    def scenery(self):
        return Scenery(
            {"floor": make_rectangle(0, 0, 200, 30)},
            {},
            body=(6, 3),
            signals=np.array([[[190, 0], [190, 10]]], np.float32),
            views={"River": (0, 0, 200, 30), "上流": (0, 0, 50, 30)},
            closable_areas={"lock": make_rectangle(150, 10, 170, 20)},
        )

    def describe_inputs(self):
        return {"Ferries": "3", "Tide": "ebb"}

    def annotate(self, rows):
        incidents = [Incident("hoot", [2, 0])] * (self._tick == HORN_TICK)
        incidents += [Incident("aground", [1])] * int((rows.outcome == Outcome.CRASHED).any())
        facts = [(1, {"name": UNSAFE_TEXT})] * (self._tick == 0)
        facts += [(0, {"exit": "北口"}), (2, {"exit": "south"})] * self.over
        signal = Signal.GO if self._tick < STOP_TICK else Signal.STOP
        return Annotations(
            incidents,
            facts,
            np.array([signal]),
            closed=["lock"] * (self._tick >= CLOSING_TICK),
            series={"Queue": {"lock": self._tick // 20}, "Phase": {"lock": signal.name}},
        )

    def _build_rows(self):
        replica, seat = np.mgrid[: self.setup.replicas, :3].reshape(2, -1)
        replica += self.setup.first_replica
        end_ticks = np.where(seat == 1, GROUNDING_TICK + replica, LAST_TICK)
        rows = Rows.allocate_empty(len(seat), 1)
        ended = end_ticks == self._tick
        rows.replica[:] = replica
        rows.seat[:] = seat
        rows.life[:] = seat
        rows.tick[:] = self._tick
        rows.status[:] = np.where(ended, Status.ENDED, Status.ACTING) if self._tick else Status.NEW
        rows.outcome[:] = ended * np.where(seat == 1, Outcome.CRASHED, Outcome.ARRIVED)
        rows.reward[:] = self._tick / 100
        rows.heading[:] = 0
        rows.observation[:] = 0
        rows.position[:] = np.c_[(seat + 1) * SPEED * self._tick / 2, 10 * seat + 5]
        return rows.select(self._tick <= end_ticks)


class ConstantActionAgent(Agent):
    """Outputs 0.25 in every step."""

    def act(self, percepts):
        return np.full(((percepts.status <= Status.ACTING).sum(), 1), 0.25)


def record_trace(trace):
    """Evaluate the scripted world into `trace`, and return that path and the scores."""
    names = "python:scripted_world.ConstantActionAgent", "python:scripted_world.ScriptedWorld"
    return trace, evaluate(*names, episodes=EPISODE_COUNT, trace=trace, config={"shards": 1})


def rewrite_trace(trace, path, transform):
    """Write the events that `transform` makes of the list of those of `trace`; return `path`."""
    path.write_text("".join(json.dumps(event) + "\n" for event in transform(list(Trace(trace)))))
    return path


class FullThrottleAgent(ConstantActionAgent):
    """Drives straight ahead in `roads`, ignoring signals and other cars."""

    def act(self, percepts):
        return super().act(percepts) * [0, 3]
