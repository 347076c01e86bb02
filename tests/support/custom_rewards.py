"""Reward functions, and subclasses of jostle's worlds that change the reward."""

from dataclasses import replace

import numpy as np

from jostle.worlds.roads.world import RoadsWorld
from jostle.worlds.traffic.world import TrafficWorld


def pay_one(rows):
    return np.ones(len(rows.life))


def negate_reward(rows):
    return -rows.reward


def return_scalar(rows):
    return 1.0


def return_nan(rows):
    return rows.reward * np.nan


def edit_observation(rows):
    rows.observation[:] = 0


class UnnamedRoads(RoadsWorld):
    pass


class UnnamedTraffic(TrafficWorld):
    pass


class PayingTraffic(TrafficWorld):
    def __init__(self, setup):
        super().__init__(replace(setup, name="traffic:intersection"))

    def step(self, actions):
        rows = super().step(actions)
        return rows._replace(reward=np.ones_like(rows.reward))
