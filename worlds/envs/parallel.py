"""The base class of both PettingZoo environments: episodes, seeding and spaces."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from jostle.worlds.envs.reset_options import log_reset_options
from jostle.worlds.envs.spaces import build_action_space, build_observation_space
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import open_for_evaluation, open_world


class BaseParallelEnv(ParallelEnv):  # type: ignore[misc]
    """A PettingZoo environment that runs a world's evaluation episodes in order.

    `reset(seed=S)` starts the first episode of `jostle eval --seed S`, and `reset()` the next.
    """

    render_mode = None

    def __init__(self, setup: WorldSetup) -> None:
        self._world = open_for_evaluation(setup)
        self._next_setup = self._world.setup
        spec = self._world.spec
        self.metadata = {"name": setup.name, "render_modes": []}
        self.agents: list[str] = []
        # Spaces are created on demand for each agent, so that they can be seeded separately.
        self._observation_spaces: dict[str, spaces.Box] = defaultdict(
            partial(build_observation_space, spec)
        )
        self._action_spaces: dict[str, spaces.Space] = defaultdict(
            partial(build_action_space, spec)
        )

    def observation_space(self, agent: str) -> spaces.Box:
        """Return the observation space of `agent`."""
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        """Return the action space of `agent`."""
        return self._action_spaces[agent]

    def close(self) -> None:
        """End the episode, and close the world."""
        self.agents = []
        self._world.close()

    def _open_episode(self, seed: int | None, options: Mapping[str, Any] | None) -> None:
        log_reset_options(options)
        setup = self._next_setup
        if seed is not None:
            setup = replace(setup, seed=int(seed), first_replica=0)
        self.close()
        self._world = open_world(setup)
        self._next_setup = replace(setup, first_replica=setup.first_replica + 1)

    def _check_running(self) -> None:
        if not self.agents:
            raise ResetNeeded("no episode is running; call reset()")
