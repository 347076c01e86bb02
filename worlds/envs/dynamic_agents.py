"""One replica of a world as a PettingZoo environment, with an agent for each life."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jostle.worlds.arrays import Array
from jostle.worlds.envs.parallel import BaseParallelEnv
from jostle.worlds.envs.spaces import stack_named_actions
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Outcome, Rows, Status, WorldSetup
from jostle.worlds.registry import open_world

Info = dict[str, Any]


class ParallelStep(NamedTuple):
    """The result of a PettingZoo step, for agents that were alive before it or appeared in it."""

    observations: dict[str, Array]
    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: dict[str, Info]


class _AgentSnapshot(NamedTuple):
    """The latest observation and pose of a life."""

    observation: Array
    position: tuple[float, float]
    heading: float


class DynamicAgentsEnv(BaseParallelEnv):
    """A parallel environment with an agent per life: `agent0`, `agent1`, in order of appearance.

    Args:
        setup: The world to open, under the rules of evaluation.
        lives: The length of `possible_agents`. None takes the seats plus the maximum respawns.
    """

    def __init__(self, setup: WorldSetup, lives: int | None = None) -> None:
        super().__init__(setup)
        default_life_count = self._world.spec.seats + self._world.kind.max_respawn_count
        self.possible_agents = [f"agent{index}" for index in range(lives or default_life_count)]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Info]]:
        """Start the first episode of `seed`, or else the next; return observations and infos."""
        self._open_episode(seed, options)
        setup = self._world.setup
        self._name_by_life: dict[int, str] = {}
        self._snapshots: dict[str, _AgentSnapshot] = {}
        if setup.name.startswith("grid:"):
            # The grid's first rows cover one movement phase. A simultaneous copy covers all agents.
            simultaneous_setup = replace(setup, options=setup.options | {"simultaneous": True})
            self._process_rows(open_world(simultaneous_setup).reset())
        first_step = self._build_step(self._world.reset())
        return first_step.observations, first_step.infos

    def step(self, actions: Mapping[str, ArrayLike]) -> ParallelStep:
        """Advance the world. Only agents whose `info["acts"]` is true need an action.

        Raises:
            InputError: An action is missing or invalid, or `possible_agents` is exhausted.
            ResetNeeded: No episode is running.
        """
        self._check_running()
        return self._build_step(self._world.step(self._stack_actions(actions)))

    def _stack_actions(self, actions: Mapping[str, ArrayLike]) -> Array:
        return stack_named_actions(
            {name: actions.get(name) for name in self._acting_agents}, self._world.spec
        )

    def _build_step(self, rows: Rows) -> ParallelStep:
        """Convert `rows` to a step's result.

        Steps without agents are skipped, because an empty `agents` signals the episode's end.
        """
        updates = self._process_rows(rows)
        while self._snapshots.keys() <= _get_ended_agents(updates) and not self._world.over:
            updates |= self._process_rows(self._world.step(self._stack_actions({})))

        step = ParallelStep({}, {}, {}, {}, {})
        acting_agents = set(self._acting_agents)
        no_update = (Status.ACTING, 0, 0.0)
        for name, snapshot in self._snapshots.items():
            status, outcome, reward = updates.get(name, no_update)
            step.observations[name] = snapshot.observation
            step.rewards[name] = reward
            step.terminations[name] = status == Status.ENDED
            step.truncations[name] = status == Status.CUT_OFF
            step.infos[name] = {
                "acts": name in acting_agents,
                "outcome": Outcome(outcome).name.lower(),
                "position": snapshot.position,
                "heading": snapshot.heading,
            }
        for name in _get_ended_agents(updates):
            del self._snapshots[name]
        self.agents = list(self._snapshots)
        return step

    def _process_rows(self, rows: Rows) -> dict[str, tuple[int, int, float]]:
        """Update the snapshots from `rows`; return each agent's status, outcome and reward."""
        names = [self._get_agent_name(life) for life in rows.life.tolist()]
        self._acting_agents = [names[row] for row in np.flatnonzero(rows.deciding)]
        observations = rows.observation.astype(np.float32)
        positions = map(tuple, rows.position.tolist())
        snapshots = map(_AgentSnapshot, observations, positions, rows.heading.tolist(), strict=True)
        self._snapshots.update(zip(names, snapshots, strict=True))
        updates = zip(
            rows.status.tolist(), rows.outcome.tolist(), rows.reward.tolist(), strict=True
        )
        return dict(zip(names, updates, strict=True))

    def _get_agent_name(self, life: int) -> str:
        if life not in self._name_by_life:
            if len(self._name_by_life) == len(self.possible_agents):
                raise InputError(
                    f"this episode has more than {len(self._name_by_life):,} lives; "
                    "give parallel_env a higher `lives`"
                )
            self._name_by_life[life] = self.possible_agents[len(self._name_by_life)]
        return self._name_by_life[life]


def _get_ended_agents(updates: dict[str, tuple[int, int, float]]) -> set[str]:
    return {name for name, (status, _, _) in updates.items() if status > Status.ACTING}
