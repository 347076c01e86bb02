"""Loads a population or a rule-based baseline for use without the runtime."""

import os
from collections.abc import Hashable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from jostle.agents.neural.inference import PolicyRunner, stack_observations
from jostle.agents.population import SHIPPED_DIRECTORY, read_population
from jostle.agents.protocol import Agent, Percepts, Seat
from jostle.agents.registry import create_custom_population, import_agent_class
from jostle.worlds.protocol import Status, World, WorldSetup
from jostle.worlds.registry import get_world_class, open_world

# The worlds whose observations a baseline from `load` accepts.
_BASELINE_WORLDS = ("traffic:intersection", "roads:town", "signals:town")


class BaselineRunner:
    """Runs a rule-based baseline with the interface of `PolicyRunner`."""

    def __init__(self, name: str, seed: int) -> None:
        self._name = name
        self._seed = seed
        self._agents: dict[Hashable, Agent] = {}

    def act[Id: Hashable](
        self, observations: Mapping[Id, Any], infos: Mapping[Id, Any] | None = None
    ) -> dict[Id, Any]:
        """Return an action for each id in `observations`, creating an agent for each new id.

        Raises:
            InputError: If an observation has the wrong shape or is not finite.
        """
        actions = {}
        world = _find_baseline_world(self._name, np.size(next(iter(observations.values()), ())))
        observed = stack_observations(observations, world.spec.observation_size)
        for agent_id, observation in zip(observations, observed, strict=True):
            status = Status.ACTING if agent_id in self._agents else Status.NEW
            if status == Status.NEW:
                seat = Seat(len(self._agents), range(1), self._seed, training=False)
                agent_class = import_agent_class(world.kind.baselines[self._name])
                self._agents[agent_id] = agent_class(create_custom_population(world.spec), seat)
            identity = np.zeros(1, np.int32), np.zeros(1, np.int64), np.full(1, status, np.int8)
            percepts = Percepts(*identity, np.zeros(1, np.float32), observation[None])
            actions[agent_id] = self._agents[agent_id].act(percepts)[0]
        return actions

    def reset(self) -> None:
        """Discard all agents, to start a new episode."""
        self._agents.clear()


def _list_baseline_worlds(baseline: str) -> list[str]:
    """Return the names of the worlds that have a baseline of this name."""
    return [name for name in _BASELINE_WORLDS if baseline in get_world_class(name).kind.baselines]


@cache
def _find_baseline_world(baseline: str, observation_size: int) -> World:
    """Return the world of `baseline` that has this observation size.

    If there is none, return the first, so that the caller's error names a valid size.
    """
    names = _list_baseline_worlds(baseline)
    for name in names if observation_size else ():
        if (world := open_world(WorldSetup(name))).spec.observation_size == observation_size:
            return world
    return open_world(WorldSetup(names[0]))


def load(population: str | os.PathLike[str], seed: int = 0) -> PolicyRunner | BaselineRunner:
    """Load a policy that maps dictionaries of observations to dictionaries of actions.

    Args:
        population: A run directory, a population file, or the name of a shipped population or a
            baseline. An existing path takes precedence over a name.
        seed: The seed of the agents' LCFs and action noise.

    Raises:
        InputError: If it cannot be found, is damaged, or is not a neural policy or a baseline.
    """
    name = os.fspath(population)
    is_stored = Path(name).exists() or (SHIPPED_DIRECTORY / f"{name}.safetensors").exists()
    if not is_stored and _list_baseline_worlds(name):
        return BaselineRunner(name, seed)
    return PolicyRunner(read_population(population), seed)
