"""Small PettingZoo environments with known optimal returns, each testing one interface feature."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ROUND_COUNT = 8


class CardEnv(ParallelEnv):
    """Each agent observes one of four cards, and gets 1 for naming it. The random return is 2."""

    possible_agents = ("left", "right")
    shared_observation_space = spaces.Discrete(4)
    shared_action_space = spaces.Discrete(4)

    def __init__(self, rounds=ROUND_COUNT):
        self.rounds = rounds
        self.cards = {}

    def observation_space(self, agent):
        return self.shared_observation_space

    def action_space(self, agent):
        return self.shared_action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.round = 0
        self.rng = np.random.default_rng(seed)
        return self.draw_cards()

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        rewards = {agent: self.compute_reward(agent, actions) for agent in self.agents}
        self.round += 1
        observations, infos = self.draw_cards()
        over = self.round == self.rounds
        flags = dict.fromkeys(self.agents, over), dict.fromkeys(self.agents, False)
        self.agents = [] if over else self.agents
        return observations, rewards, *flags, infos

    def draw_cards(self):
        self.cards.update({agent: int(self.rng.integers(4)) for agent in self.agents})
        observations = {agent: self.get_observation(agent) for agent in self.agents}
        return observations, {agent: self.get_info(agent) for agent in self.agents}

    def get_observation(self, agent):
        return self.cards[agent]

    def get_info(self, agent):
        return {}

    def compute_reward(self, agent, actions):
        return float(actions[agent] == self.cards[agent])


class SuccessInfoEnv(CardEnv):
    """Reports `is_success` in `info`, which is true only for `left`."""

    def get_info(self, agent):
        return {"is_success": agent == "left"}


class ArrayRewardEnv(CardEnv):
    """Gives each reward as an array of one value."""

    def compute_reward(self, agent, actions):
        return np.array([3])


class SharedStateEnv(CardEnv):
    """All instances in a process share their cards."""

    shared: ClassVar = {}

    def __init__(self):
        super().__init__()
        self.cards = self.shared


class UnseededEnv(CardEnv):
    """Ignores the seed given to `reset`."""

    def reset(self, seed=None, options=None):
        return super().reset()


class NonFiniteEnv(CardEnv):
    """Gives `right` a non-finite reward or observation in the third round."""

    shared_observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, value="reward"):
        super().__init__()
        self.value = value

    def is_corrupted(self, value, agent):
        return (value, agent, self.round) == (self.value, "right", 3)

    def get_observation(self, agent):
        return [0, np.inf if self.is_corrupted("observation", agent) else 0]

    def compute_reward(self, agent, actions):
        return np.nan if self.is_corrupted("reward", agent) else 1.0


class InfoMaskEnv(CardEnv):
    """Masks the card after the correct one, with the mask in `info`."""

    def get_mask(self, agent):
        return (np.arange(4) != (self.cards[agent] + 1) % 4).astype(np.int8)

    def get_info(self, agent):
        return {"action_mask": self.get_mask(agent)}

    def compute_reward(self, agent, actions):
        assert self.get_mask(agent)[actions[agent]]
        return super().compute_reward(agent, actions)


class ObservationMaskEnv(InfoMaskEnv):
    """Puts the action mask in a `Dict` observation."""

    shared_observation_space = spaces.Dict(
        a_card=CardEnv.shared_observation_space, action_mask=spaces.MultiBinary(4)
    )
    get_info = CardEnv.get_info

    def get_observation(self, agent):
        return {"a_card": self.cards[agent], "action_mask": self.get_mask(agent)}


class WrongMaskSizeEnv(ObservationMaskEnv):
    """Declares a mask of two values for four actions."""

    shared_observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))


class MixedSpacesEnv(CardEnv):
    """Each agent has different spaces. The observations and rewards of `giant` are in millions."""

    possible_agents = ("giant", "bits", "dial", "both")
    spaces_by_agent: ClassVar = {
        "giant": (spaces.Box(0, np.inf, (4,), np.float64), spaces.Discrete(4, start=1)),
        "bits": (CardEnv.shared_observation_space, spaces.MultiBinary(2)),
        "dial": (
            spaces.Tuple([CardEnv.shared_observation_space, spaces.Box(0, 1, (2, 1, 1))]),
            spaces.Box(0, 3, (1,)),
        ),
        "both": (
            ObservationMaskEnv.shared_observation_space,
            spaces.Dict(pick=spaces.MultiDiscrete([4]), rest=spaces.Tuple([spaces.Box(5, 6)])),
        ),
    }
    get_mask = ObservationMaskEnv.get_mask

    def observation_space(self, agent):
        return self.spaces_by_agent[agent][0]

    def action_space(self, agent):
        return self.spaces_by_agent[agent][1]

    def get_observation(self, agent):
        card = self.cards[agent]
        observations = {
            "giant": 1e6 * np.eye(4)[card],
            "dial": (card, np.ones((2, 1, 1), np.float32)),
        }
        return (
            ObservationMaskEnv.get_observation(self, agent)
            if agent == "both"
            else observations.get(agent, card)
        )

    def compute_reward(self, agent, actions):
        action = actions[agent]
        card = self.cards[agent]
        match agent:
            case "giant":
                return 1e6 * (action == card + 1)
            case "bits":
                return float(action @ [2, 1] == card)
            case "dial":
                return float(action.round()[0] == card)
        return float(action["pick"][0] == card)


class ZeroSumEnv(CardEnv):
    """A zero-sum game with one card: team `up` should name it, and team `down` the next card.

    A correct action by `up_0` wins 2 from the other team, and one by `down_0` wins 1.
    """

    def __init__(self, ups=2):
        super().__init__()
        self.possible_agents = [*(f"up_{number}" for number in range(ups)), "down_0"]

    def get_observation(self, agent):
        return self.cards["up_0"]

    def compute_reward(self, agent, actions):
        card = self.cards["up_0"]
        payoff = 2.0 * (actions["up_0"] == card) - (actions["down_0"] == (card + 1) % 4)
        return payoff if agent.startswith("up") else -payoff


def create_configured_env(Rules=None, **others):  # noqa: N803
    """Create a `CardEnv` from mixed-case options, to test that their keys keep their case."""
    return CardEnv((Rules or others).get("maxRounds", ROUND_COUNT))
