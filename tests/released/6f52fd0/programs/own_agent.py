"""Agents of your own: one sails straight for its buoy, and one throws dice.

jostle eval python:own_agent.Skipper --world python:own_world.Pond
"""

import numpy as np

from jostle.agents import Agent, Percepts, Population, Seat
from jostle.worlds import Status
from jostle.worlds.arrays import Array


class Skipper(Agent):
    """One is made for each seat. It gets a row for its boat in each replica of the world."""

    def act(self, percepts: Percepts) -> Array:
        way_to_buoy = percepts.observation[percepts.status <= Status.ACTING]
        return np.clip(way_to_buoy, -1, 1)


class Dice(Agent):
    """Acts at random in any world, which gives the score that training has to beat."""

    def __init__(self, population: Population, seat: Seat) -> None:
        super().__init__(population, seat)
        self.rng = np.random.default_rng([seat.seed, seat.number, seat.replicas.start])

    def act(self, percepts: Percepts) -> Array:
        rows, sizes = np.count_nonzero(percepts.status <= Status.ACTING), self.population.traits
        if sizes["action_choices"]:
            return self.rng.integers(sizes["action_choices"], size=rows)
        return self.rng.uniform(-1, 1, (rows, sizes["action_size"]))
