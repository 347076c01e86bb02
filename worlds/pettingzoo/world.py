"""The `pettingzoo:` world, which wraps any `ParallelEnv` with fixed-size observations."""

from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Floats
from jostle.worlds.common.optional_dependencies import require_library
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import WorldKind
from jostle.worlds.pettingzoo.factories import create_validated_env, resolve_env_factory
from jostle.worlds.pettingzoo.metrics import TeamScores
from jostle.worlds.pettingzoo.probing import EnvIsolation, detect_isolation
from jostle.worlds.pettingzoo.space_conversion import SpaceConverter, build_world_spec
from jostle.worlds.protocol import Outcome, Rows, Status, World, WorldSetup

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

EPISODE_LIMIT_STEPS = 10_000  # truncates environments that have no time limit
MAX_EVALUATION_ENVS = 16  # further episodes wait for a free environment


class _Row(NamedTuple):
    """One row of `Rows`, before its observation is padded."""

    replica: int
    seat: int
    life: int
    tick: int
    status: Status
    outcome: Outcome
    reward: float
    position: tuple[float, float]
    heading: float
    observation: Floats


@dataclass
class _Replica:
    """One environment instance, and the latest row of each of its active agents."""

    replica_id: int
    env: ParallelEnv
    episode_count: int = 0
    life_count: int = 0
    tick: int = 0
    active_rows: dict[Hashable, _Row] = field(default_factory=dict)  # in the order of their rows


class PettingZooWorld(World):
    """A world with one seat for each of the environment's `possible_agents`.

    `setup.options` are the keyword arguments of the function that creates the environment.
    """

    kind = WorldKind(
        "pettingzoo:",
        TeamScores,
        needs_normalization=True,
        has_slow_steps=True,
        case_sensitive_options=True,
        max_respawn_count=0,
        incidents={"crashed": "failure", "timed_out": None},  # truncation is not a failure
    )

    def __init__(self, setup: WorldSetup) -> None:
        require_library("pettingzoo", setup.name)
        self._env_factory = resolve_env_factory(setup)
        # Close this instance, because it might share a simulator with those that `reset` creates.
        with closing(create_validated_env(self._env_factory, setup)) as env:
            self.spec = build_world_spec(env)
            self._seat_by_agent = {agent: seat for seat, agent in enumerate(env.possible_agents)}
        self.setup = replace(setup, agents=self.spec.seats)
        self._converters: dict[int, SpaceConverter] = {}
        for team in self.spec.teams:
            self._converters |= dict.fromkeys(team.seats, SpaceConverter(team))
        self._envs: list[ParallelEnv] = []
        self._active_replicas: list[_Replica] = []

    @property
    def batched(self) -> bool:  # type: ignore[override]
        return self._isolation is EnvIsolation.INDEPENDENT

    @property
    def repeatable(self) -> bool:  # type: ignore[override]
        return self._isolation is not EnvIsolation.IGNORES_SEED

    @property
    def warnings(self) -> tuple[str, ...]:  # type: ignore[override]
        message = f"{self.setup.name} ignores the seed given to reset(), so it is not repeatable"
        return () if self.repeatable else (message,)

    @cached_property
    def _isolation(self) -> EnvIsolation:
        probe_setup = replace(self.setup, seed=0, replicas=1, training=True)
        return detect_isolation(
            lambda replica: type(self)(replace(probe_setup, first_replica=replica))
        )

    def recipe(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Default to several PPO epochs over all samples, because environment steps are slow."""
        return {"replicas": 16, "ppo": {"epochs": 4, "prioritized_fraction": 0, "minibatch": 512}}

    def reset(self) -> Rows:
        ids = self.setup.replica_ids
        env_count = len(ids)
        if env_count > 1 and not self.setup.training:
            env_count = MAX_EVALUATION_ENVS if self.batched else 1
        self._envs += [self._env_factory() for _ in ids[len(self._envs) : env_count]]
        self._active_replicas = [*map(_Replica, ids, self._envs, strict=False)]
        self._pending_replica_ids = deque(ids[env_count:])
        return self._stack_rows(
            [row for replica in self._active_replicas for row in self._start_episode(replica)]
        )

    def step(self, actions: Array) -> Rows:
        rows: list[_Row] = []
        remaining_actions = iter(actions)
        for index, replica in enumerate(self._active_replicas):
            rows += self._step_replica(replica, remaining_actions)
            if replica.active_rows:
                continue
            if self.setup.training:
                rows += self._start_episode(replica)
            elif self._pending_replica_ids:
                self._active_replicas[index] = _Replica(
                    self._pending_replica_ids.popleft(), replica.env
                )
                rows += self._start_episode(self._active_replicas[index])
        self._active_replicas = [
            replica for replica in self._active_replicas if replica.active_rows
        ]
        return self._stack_rows(rows)

    @property
    def over(self) -> bool:
        return not self._active_replicas

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def _start_episode(self, replica: _Replica) -> list[_Row]:
        key = self.setup.seed, self.setup.training, replica.replica_id, replica.episode_count
        seed = int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)
        observations, infos = replica.env.reset(seed=seed)
        replica.episode_count = replica.episode_count + 1
        replica.tick = 0
        return self._register_agents(replica, observations, infos)

    def _step_replica(self, replica: _Replica, actions: Iterator[Array]) -> list[_Row]:
        env_actions = {
            agent: self._converters[row.seat].decode_action(next(actions), row.observation)
            for agent, row in replica.active_rows.items()
        }
        observations, rewards, terminations, truncations, infos = replica.env.step(env_actions)
        replica.tick += 1
        present_agents = set(replica.env.agents)
        is_past_limit = replica.tick >= EPISODE_LIMIT_STEPS
        rows = {}
        for agent, previous_row in replica.active_rows.items():
            info = infos.get(agent) or {}
            status = Status.ACTING
            outcome = Outcome.NONE
            if terminations.get(agent):
                status = Status.ENDED
                outcome = _get_outcome(info, Outcome.ENDED)
            elif truncations.get(agent) or is_past_limit or agent not in present_agents:
                status = Status.CUT_OFF
                outcome = _get_outcome(info, Outcome.TIMED_OUT)
            observation = previous_row.observation
            if agent in observations:
                observation = self._converters[previous_row.seat].encode_observation(
                    observations[agent], info
                )
            reward = _to_scalar_reward(rewards.get(agent, 0.0), agent)
            step_fields = replica.tick, status, outcome, reward, *_get_pose(info), observation
            rows[agent] = _Row._make((*previous_row[:3], *step_fields))
        new_rows = [] if is_past_limit else self._register_agents(replica, observations, infos)
        replica.active_rows |= rows
        replica.active_rows = {
            agent_id: row for agent_id, row in replica.active_rows.items() if not row.outcome
        }
        return [*rows.values(), *new_rows]

    def _register_agents(
        self, replica: _Replica, observations: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> list[_Row]:
        """Start a life for each agent that has appeared, and return their first rows."""
        rows = []
        for agent in replica.env.agents:
            if agent not in replica.active_rows:
                seat = self._seat_by_agent[agent]
                info = infos.get(agent) or {}
                id_fields = replica.replica_id, seat, replica.life_count, replica.tick
                step_fields = Status.NEW, Outcome.NONE, 0.0, *_get_pose(info)
                observation = self._converters[seat].encode_observation(observations[agent], info)
                replica.active_rows[agent] = _Row._make((*id_fields, *step_fields, observation))
                replica.life_count += 1
                rows.append(replica.active_rows[agent])
        return rows

    def _stack_rows(self, rows: list[_Row]) -> Rows:
        observation = np.zeros((len(rows), self.spec.observation_size), np.float32)
        for row, padded in zip(rows, observation, strict=True):
            padded[: len(row.observation)] = row.observation
        *columns, _ = zip(*rows, strict=True)
        dtypes = "i4", "i4", "i8", "i4", "i1", "i1", "f4", "f4", "f4"
        return Rows._make([*map(np.array, columns, dtypes, strict=True), observation])


def _get_outcome(info: Mapping[str, Any], default: Outcome) -> Outcome:
    """Return the outcome that `info["is_success"]` reports, or `default` if it is absent.

    Termination alone may mean either failure or success.
    """
    if (succeeded := info.get("is_success")) is None:
        return default
    return Outcome.ARRIVED if succeeded else Outcome.CRASHED


def _to_scalar_reward(reward: Any, agent: Hashable) -> float:
    if isinstance(reward, float):
        return reward
    if np.size(reward) != 1:
        raise InputError(f"the reward of {agent} is {reward}, which is not one number")
    return float(np.ravel(reward)[0])


def _get_pose(info: Mapping[str, Any]) -> tuple[tuple[float, float], float]:
    """Return the position and heading in `info`.

    Both default to zero, so agents without positions are all neighbours of each other.
    """
    x, y = [*info.get("position", ()), 0.0, 0.0][:2]
    return (x, y), info.get("heading", 0.0)
