"""The interface of an agent."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from jostle.agents.population import Population
from jostle.worlds.arrays import Array, Arrays, Floats, Ints
from jostle.worlds.protocol import WorldSpec


class Percepts(NamedTuple):
    """One seat's rows of one step, which are an agent's only input. See `Rows` for the fields."""

    replica: Ints
    life: Ints
    status: Ints
    reward: Floats
    observation: Array


class Seat(NamedTuple):
    """An agent's slot: the seat with index `number` in each of `replicas`."""

    number: int
    replicas: range
    seed: int
    training: bool
    seats_per_actor: int = 1  # this many consecutive `replicas` are seats of one real replica


class Agent(ABC):
    """Chooses the actions of one seat. A subclass must implement only `act`.

    The population is shared with other agents, and is read-only. After a fault the runtime creates
    a new agent, whose first rows may belong to lives that are already in progress.
    """

    def __init__(self, population: Population, seat: Seat) -> None:
        self.population = population
        self.seat = seat

    @classmethod  # noqa: B027 - most agents fit whatever their population does
    def check_fits(cls, population: Population, spec: WorldSpec) -> None:
        """Raise `InputError` if this class cannot run `population` in a world with `spec`."""

    @abstractmethod
    def act(self, percepts: Percepts) -> Array:
        """Return one action for each row whose status is `NEW` or `ACTING`, in order.

        Returns:
            Floats in [-1, 1] of shape [rows, action size], or integers of shape [rows] if the world
            has discrete actions.
        """

    def adopt(self, population: Population, progress: float) -> None:
        """Receive a newly published population, at the fraction `progress` of training."""
        self.population = population

    def describe(self, replica: int) -> dict[str, Any]:
        """Return JSON metadata about the life that has just started in `replica`, for traces."""
        return {}

    def report(self) -> Arrays:
        """Return arrays for the learner after a fragment, or for metrics after an evaluation."""
        return {}

    def state(self) -> Arrays:
        """Return the arrays to store in a checkpoint. Called directly after `report`."""
        return {}

    def restore(self, state: Arrays) -> None:  # noqa: B027 - an agent may have no state
        """Restore the result of `state`."""
