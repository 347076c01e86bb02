"""Runs a policy on dictionaries of observations, without the runtime or torch."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jostle.agents.neural import teams
from jostle.agents.neural.perception import ObservationPreprocessor
from jostle.agents.neural.policy import Policy
from jostle.agents.neural.validation import validate_policy
from jostle.agents.population import Population
from jostle.worlds.arrays import Array, Floats
from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.protocol import Status
from jostle.worlds.teams import get_team_name


class PolicyRunner:
    """Runs a policy population. Each agent id has its own memory, LCF and random stream."""

    def __init__(self, population: Population, seed: int = 0) -> None:
        """Validate `population`, and seed the agents' LCFs and action noise.

        Raises:
            InputError: If it is not a valid policy, or needs a custom agent class.
        """
        validate_policy(population)
        if "agent_class" in population.traits:
            raise InputError("this population needs its own agent class, so only `eval` plays it")
        self._teams = teams.get_teams(population)
        self._runners = [
            _TeamRunner(member, seed + (index << 32))
            for index, member in enumerate(teams.split_members(population))
        ]

    def act[Id: Hashable](
        self, observations: Mapping[Id, Any], infos: Mapping[Id, Any] | None = None
    ) -> dict[Id, Any]:
        """Return an action for each id, computed only from that id's observations.

        Args:
            observations: Observations by agent id, in the spaces of the training environment.
            infos: Info dictionaries by agent id. Required only if they hold the action masks.

        Raises:
            InputError: If an observation is invalid, a mask is missing, or an id matches no team.
        """
        by_team: dict[int, dict[Id, Any]] = defaultdict(dict)
        for agent_id, observation in observations.items():
            by_team[self._find_team_index(agent_id)][agent_id] = observation
        actions: dict[Id, Any] = {}
        for team_index, team_observations in by_team.items():
            actions |= self._runners[team_index].act(team_observations, infos)
        return {agent_id: actions[agent_id] for agent_id in observations}

    def reset(self) -> None:
        """Clear every id's memory. The next episode uses new random streams."""
        for runner in self._runners:
            runner.reset()

    def _find_team_index(self, agent_id: Hashable) -> int:
        if len(self._runners) == 1:
            return 0
        by_agent = [index for index, team in enumerate(self._teams) if str(agent_id) in team.agents]
        by_name = [
            index for index, team in enumerate(self._teams) if get_team_name(agent_id) == team.name
        ]
        if not (by_agent or by_name):
            raise build_unknown_name_error(
                "team", get_team_name(agent_id), {team.name for team in self._teams}
            )
        return (by_agent or by_name)[0]


class _TeamRunner:
    """Runs one team's policy, and assigns a memory slot to each agent id."""

    def __init__(self, member: Population, seed: int) -> None:
        self._policy = Policy(member)
        self._seed = seed
        self._slots: dict[Hashable, int] = {}
        self._preprocessor = ObservationPreprocessor(self._policy, range(0), seed)
        self._episode = 0
        self._converter = None
        if team := teams.get_member_team(member):
            # Imported here, so that shards do not load Gymnasium.
            from jostle.worlds.pettingzoo.space_conversion import SpaceConverter

            self._converter = SpaceConverter(team)

    def act[Id: Hashable](
        self, observations: Mapping[Id, Any], infos: Mapping[Id, Any] | None
    ) -> dict[Id, Any]:
        if (converter := self._converter) is None:
            observed = stack_observations(observations, len(self._policy.scaling.centre))
            return dict(
                zip(observations, self._compute_actions(observations, observed), strict=True)
            )
        padded = {}
        for agent_id, observation in observations.items():
            if infos is None and converter.needs_info(observation):
                raise InputError("this population obeys the action masks in `infos`: give them too")
            try:
                flat = converter.encode_observation(observation, (infos or {}).get(agent_id, {}))
            except (IndexError, KeyError, TypeError, ValueError) as error:
                raise InputError(f"the observation of {agent_id!r} does not fit: {error}") from None
            padded[agent_id] = np.pad(flat, (0, len(self._policy.scaling.centre) - len(flat)))
        observed = stack_observations(padded, len(self._policy.scaling.centre))
        actions = map(
            converter.decode_action,
            self._compute_actions(observations, observed),
            observed,
            strict=True,
        )
        return dict(zip(observations, actions, strict=True))

    def reset(self) -> None:
        self._episode += bool(self._slots)
        self._slots.clear()

    def _compute_actions(self, ids: Mapping[Any, Any], observed: Floats) -> Array:
        policy = self._policy
        slots = np.array([self._slots.setdefault(agent_id, len(self._slots)) for agent_id in ids])
        if len(self._slots) > len(self._preprocessor.lives.life):
            state = self._preprocessor.get_state()
            self._preprocessor = ObservationPreprocessor(
                policy, range(2 * len(self._slots)), self._seed
            )
            self._preprocessor.set_state(state)
        life = np.full(len(slots), self._episode)
        status = np.full(len(slots), Status.ACTING, np.int8)
        policy_inputs = self._preprocessor.compute_inputs(policy, slots, life, status, observed)
        policy_indices = slots % policy.policy_count
        actions = np.empty_like(slots if policy.action_choices else policy_inputs.action_noise)
        for policy_index in set(policy_indices.tolist()):
            is_selected = policy_indices == policy_index
            sampled = policy.sample_actions(
                policy_inputs.inputs[is_selected],
                policy_inputs.action_noise[is_selected],
                status[is_selected],
                policy_index,
            )
            actions[is_selected] = sampled.actions
        return actions


def stack_observations(observations: Mapping[Any, Any], size: int) -> Floats:
    """Stack the values of `observations` as a float32 array of shape [ids, size].

    Raises:
        InputError: Naming an id whose observation has another shape or is not finite.
    """
    rows = [np.asarray(observation, np.float32) for observation in observations.values()]
    for agent_id, row in zip(observations, rows, strict=True):
        if row.shape != (size,):
            raise InputError(
                f"the observation of {agent_id!r} has shape {row.shape}, "
                f"but this population takes {(size,)}"
            )
    observed = np.array(rows).reshape(-1, size)
    if not (finite := np.isfinite(observed).all(axis=1)).all():
        raise InputError(f"the observation of {[*observations][finite.argmin()]!r} is not finite")
    return observed
