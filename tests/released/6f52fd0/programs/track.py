from dataclasses import replace

import numpy as np

from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Outcome, Rows, Status, World, WorldSpec
from jostle.worlds.streams import substream, uniform
from jostle.worlds.testing import check_world


class Track(World):
    def __init__(self, setup):
        if setup.agents not in (None, 1):
            raise InputError(f"a track has one runner, not {setup.agents}")
        self.setup = replace(setup, agents=1)
        self.spec = WorldSpec(1, np.zeros(1, np.float32), np.ones(1, np.float32))

    def reset(self):
        self.runners = []  # replica, life, tick, metres
        return self.rows([self.start(replica, 0) for replica in self.setup.replica_ids])

    def step(self, actions):
        news, before, self.runners = [], self.runners, []
        for (replica, life, tick, metres), (push,) in zip(before, actions, strict=True):
            runner = replica, life, tick + 1, np.clip(metres + push, 0, 10)
            if runner[3] == 10:
                news.append((*runner, Status.ENDED, Outcome.ARRIVED, 1))
            elif runner[2] == 50:
                news.append((*runner, Status.CUT_OFF, Outcome.TIMED_OUT, 0))
            else:
                news.append((*runner, Status.ACTING, Outcome.NONE, 0))
                self.runners.append(runner)
                continue
            if self.setup.training:
                news.append(self.start(replica, life + 1))
        return self.rows(news)

    @property
    def over(self):
        return not self.runners

    def start(self, replica, life):
        self.runners.append((replica, life, 0, uniform(substream(self.setup.seed, replica), life)))
        return *self.runners[-1], Status.NEW, Outcome.NONE, 0

    def rows(self, news):
        replica, life, tick, metres, status, outcome, reward = np.array(news).T
        return Rows(
            replica=replica.astype(np.int32),
            seat=np.zeros(len(news), np.int32),
            life=life.astype(np.int64),
            tick=tick.astype(np.int32),
            status=status.astype(np.int8),
            outcome=outcome.astype(np.int8),
            reward=reward.astype(np.float32),
            position=np.outer(metres, (1, 0)).astype(np.float32),
            heading=np.zeros(len(news), np.float32),
            observation=(metres[:, None] / 10).astype(np.float32),
        )


if __name__ == "__main__":
    check_world(Track)
