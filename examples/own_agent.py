"""Custom agents: one heads straight for its buoy, and one acts at random.

jostle eval python:own_agent.Skipper --world python:own_world.Pond
"""

import numpy as np

from jostle.agents import Agent, Percepts, Population, Seat
from jostle.worlds import Status
from jostle.worlds.arrays import Array


class Skipper(Agent):
    """Heads straight for the buoy. Each seat has one instance, which gets a row per replica."""

    def act(self, percepts: Percepts) -> Array:
        offset_to_buoy = percepts.observation[percepts.status <= Status.ACTING]
        return np.clip(offset_to_buoy, -1, 1)


class Dice(Agent):
    """Acts uniformly at random in any world, which gives a baseline score for training."""

    def __init__(self, population: Population, seat: Seat) -> None:
        super().__init__(population, seat)
        self.rng = np.random.default_rng([seat.seed, seat.number, seat.replicas.start])

    def act(self, percepts: Percepts) -> Array:
        row_count = np.count_nonzero(percepts.status <= Status.ACTING)
        metadata = self.population.traits
        if metadata["action_choices"]:
            return self.rng.integers(metadata["action_choices"], size=row_count)
        return self.rng.uniform(-1, 1, (row_count, metadata["action_size"]))
