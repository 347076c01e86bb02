"""Shared by the trainer examples: arguments, input and action scaling, and evaluation."""

import argparse
import sys
from collections.abc import Callable

import numpy as np
import torch
from gymnasium.spaces import Box
from pettingzoo.utils import BaseParallelWrapper

from jostle.worlds import vector_env

WORLD = "traffic:intersection"
EVALUATION_STEPS = 200
REWARD_SCALE = 0.1
_SPEC = vector_env(WORLD).world_spec
INPUT_SPACE = Box(-np.inf, np.inf, (_SPEC.observation_size,))


def normalize_observations(observations: np.ndarray) -> np.ndarray:
    """Standardize observations, some of which otherwise stay very close to 0.5."""
    return (observations - _SPEC.observation_centre) / _SPEC.observation_spread


def scale_actions(actions: np.ndarray) -> np.ndarray:
    """Map actions to gentler controls. With full brakes, an exploring car never starts moving."""
    return np.clip(actions, -1, 1) * (0.3, 0.6) + (0, 0.4)


class ScaledEnv(BaseParallelWrapper):
    """Scale observations, actions and rewards to suit the trainers' default settings."""

    def observation_space(self, agent):
        return INPUT_SPACE

    def reset(self, seed=None, options=None):
        observations, infos = self.env.reset(seed, options)
        return _map_values(normalize_observations, observations), infos

    def step(self, actions):
        observations, rewards, *rest = self.env.step(_map_values(scale_actions, actions))
        return (
            _map_values(normalize_observations, observations),
            _map_values(REWARD_SCALE.__mul__, rewards),
            *rest,
        )


def _map_values(function, by_agent):
    return {agent: function(value) for agent, value in by_agent.items()}


def parse_arguments(steps: int) -> argparse.Namespace:
    """Parse `--steps` (default `steps`) and `--seed`, and seed torch."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=steps, help="agent-steps of training")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # the networks are too small to gain from more threads
    return arguments


@torch.no_grad()
def evaluate_mean_return(act: Callable[[np.ndarray], np.ndarray]) -> float:
    """Return the mean return of each seat's first car over 20 s, with `act` driving all cars."""
    env = vector_env(WORLD, replicas=4)
    observations, _ = env.reset(seed=1234)
    returns = np.zeros(env.num_envs)
    in_first_life = np.ones(env.num_envs, np.bool_)
    for _ in range(EVALUATION_STEPS):
        actions = scale_actions(np.asarray(act(normalize_observations(observations))))
        observations, rewards, terminated, truncated, _ = env.step(actions)
        returns += in_first_life * rewards
        in_first_life &= ~(terminated | truncated)
    return float(returns.mean())


def report_and_exit(trainer: str, before: float, after: float) -> None:
    """Print both mean returns, and exit with status 0 if the return rose, or else 3."""
    print(f"{trainer}: the mean return went from {before:.1f} to {after:.1f}")
    sys.exit(0 if after > before else 3)
