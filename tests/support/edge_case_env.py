"""A PettingZoo environment with dynamic agents, differing spaces and a reused observation array."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ACTION_SPACES = {
    "boxes": [
        spaces.Box(np.float32([2, -np.inf, 5]), np.float32([6, np.inf, np.inf])),
        spaces.Box(0, 10, (1,), np.int64),
    ],
    "choices": [spaces.Discrete(4, start=-1), spaces.Discrete(2)],
    "mixed": [spaces.Discrete(4), spaces.Box(0, 1)],
    "several": [spaces.MultiDiscrete([2, 2])] * 2,
    "words": [spaces.Text(3)] * 2,
}


class EdgeCaseEnv(ParallelEnv):
    """`early` fails after two steps. `late` joins after one step, and is truncated after four."""

    possible_agents = ("early", "late")

    def __init__(self, Actions="choices", image=False):  # noqa: N803
        self._actions = dict(zip(self.possible_agents, ACTION_SPACES[Actions], strict=True))
        early_space = spaces.Box(0, 9, (64, 64, 3) if image else (1,))
        self._observations = {"early": early_space, "late": spaces.Discrete(5)}
        self._reused = np.zeros(1, np.float32)

    def observation_space(self, agent):
        return self._observations[agent]

    def action_space(self, agent):
        return self._actions[agent]

    def reset(self, seed=None, options=None):
        self.agents = ["early"]
        self._tick = 0
        self._reused[0] = np.random.default_rng(seed).random()
        return {"early": self._reused}, {"early": {}}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self._actions[agent].contains(action) for agent, action in actions.items())
        self.received = actions
        self._tick = self._reused[0] = self._tick + 1
        self.agents = {1: ["early", "late"], 4: []}.get(self._tick, ["late"])
        return (
            {"early": self._reused, "late": self._tick},
            dict.fromkeys(actions, 1.0),
            {"early": self._tick == 2},
            {"late": self._tick == 4},
            {"early": {"is_success": False}, "late": {"position": np.array([self._tick, 7, 0])}},
        )


created_envs = []


def parallel_env(**options):
    created_envs.append(EdgeCaseEnv(**options))
    return created_envs[-1]


raw_env = EdgeCaseEnv
