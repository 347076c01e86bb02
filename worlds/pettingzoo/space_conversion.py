"""Convert between an environment's spaces and the flat arrays of a `WorldSpec`."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from jostle.worlds.arrays import Array, Floats
from jostle.worlds.inputs import InputError
from jostle.worlds.pettingzoo.spaces import (
    build_from_leaves,
    deserialize_space,
    iter_leaf_spaces,
    serialize_space,
)
from jostle.worlds.protocol import WorldSpec
from jostle.worlds.teams import Team, decode_choices, get_team_name

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

MAX_OBSERVATION_SIZE = 4096
MAX_ACTION_OUTPUTS = 65_536  # maximum size of a policy network's output
MASK_KEY = "action_mask"


class SpaceConverter:
    """Flattens the observations and decodes the actions of one team.

    An action mask that is outside the observation space is appended to the flat observation. `size`
    is the length of the result.
    """

    def __init__(self, team: Team) -> None:
        self._team = team
        self._observation_space = deserialize_space(team.observations)
        self._action_space = deserialize_space(team.actions)
        self._leaf_spaces = list(iter_leaf_spaces(self._action_space))
        self._option_counts = np.array(team.choices, np.int64)
        self._flat_size = spaces.flatdim(self._observation_space)
        self._has_external_mask = team.mask_start == self._flat_size
        self._is_box = isinstance(self._observation_space, spaces.Box)
        self._is_dict = isinstance(self._observation_space, spaces.Dict)
        self.size = self._flat_size + self._has_external_mask * sum(team.choices)

    def needs_info(self, observation: Any) -> bool:
        """Return whether the action mask of `observation` must be read from `info`."""
        return self._has_external_mask and (self._is_dict or not isinstance(observation, dict))

    def encode_observation(self, observation: Any, info: Mapping[str, Any]) -> Floats:
        """Return `observation` as a flat float32 copy, since an environment may reuse its array.

        Raises:
            InputError: Its size does not match the observation space.
        """
        if not self._is_dict and isinstance(observation, dict):  # the form in PettingZoo's tutorial
            info = observation
            observation = observation["observation"]
        flat = observation if self._is_box else spaces.flatten(self._observation_space, observation)
        values = np.array(flat, np.float32).ravel()
        if self._has_external_mask:
            mask = info.get(MASK_KEY)
            allowed = np.ones(self.size - self._flat_size) if mask is None else np.hstack(mask)
            values = np.concatenate([values, allowed], dtype=np.float32)
        if len(values) != self.size:
            raise InputError(
                f"an observation of {self._team.name} has {len(values)} values, "
                f"but its space has {self.size}"
            )
        return values

    def decode_action(self, action: Array, observation: Floats) -> Any:
        """Convert a world's action to a member of the team's action space.

        Args:
            action: A scalar option index, or a vector of values in [-1, 1].
            observation: The flat observation that was acted on, which holds any action mask.
        """
        axes = self._team.axes
        choices = self._team.choices
        if action.ndim:
            values = action[:axes]
            choice_values = action[axes : axes + len(choices)]
            indices = decode_choices(choice_values, self._option_counts).tolist() if choices else []
        else:
            values = action
            indices = [int(action) % choices[0]]
        if self._team.mask_start is not None:
            indices = list(self._apply_mask(indices, observation[self._team.mask_start :]))
        return build_from_leaves(self._action_space, self._iter_leaf_values(values, indices))

    def _apply_mask(self, indices: list[int], mask: Floats) -> Iterator[int]:
        """Replace each masked index with an allowed one.

        jostle's policies obey masks already. This serves agents that ignore them, such as random
        ones.
        """
        for index, option_count in zip(indices, self._team.choices, strict=True):
            allowed = np.flatnonzero(mask[:option_count])
            mask = mask[option_count:]
            yield (
                index
                if index in allowed or not len(allowed)
                else int(allowed[index % len(allowed)])
            )

    def _iter_leaf_values(self, values: Floats, indices: list[int]) -> Iterator[Any]:
        for leaf in self._leaf_spaces:
            if isinstance(leaf, spaces.Discrete):
                yield int(leaf.start) + indices.pop(0)
            elif isinstance(leaf, spaces.Box):
                leaf_values = values[: leaf.low.size]
                values = values[leaf.low.size :]
                yield _scale_to_box(leaf_values, leaf)
            else:
                count = int(np.prod(leaf.shape))
                leaf_indices = np.reshape(indices[:count], leaf.shape)
                indices = indices[count:]
                yield (leaf_indices + getattr(leaf, "start", 0)).astype(leaf.dtype)


def _scale_to_box(values: Floats, box: spaces.Box) -> Array:
    """Map `values` linearly from [-1, 1] to the bounds of `box`, rounding for an integer dtype."""
    fraction = (values.astype(np.float64).reshape(box.shape) + 1) / 2
    scaled = (box.low * (1 - fraction) + box.high * fraction).clip(box.low, box.high)
    return np.asarray(scaled if box.dtype.kind == "f" else scaled.round(), box.dtype)


def build_world_spec(env: ParallelEnv) -> WorldSpec:
    """Build a spec with a seat for each of `env.possible_agents`, padded to the largest spaces.

    Raises:
        InputError: A space is unsupported or too large, or an action mask has the wrong size.
    """
    agents = list(env.possible_agents)
    agent_teams = [_build_agent_team(env, agent, seat) for seat, agent in enumerate(agents)]
    if any(team.choices and team.mask_start is None for team in agent_teams):
        agent_teams = _detect_external_masks(env, agent_teams)
    teams: list[Team] = []
    for agent_team in agent_teams:
        matching_teams = (
            team for team in teams if _clear_members(team) == _clear_members(agent_team)
        )
        if team := next(matching_teams, None):
            team.agents.extend(agent_team.agents)
            team.seats.extend(agent_team.seats)
        else:
            teams.append(agent_team)

    bounds = np.zeros((2, len(agents), max(SpaceConverter(team).size for team in teams)))
    for team in teams:
        for seat in team.seats:
            flat = spaces.flatten_space(env.observation_space(agents[seat]))
            bounds[:, seat, : flat.shape[0]] = flat.low, flat.high
            bounds[1, seat, flat.shape[0] :] = team.mask_start == flat.shape[0]
    with np.errstate(over="ignore"):  # a float64 bound may be infinite as a float32
        low, high = bounds.astype(np.float32)
    is_discrete = all("Discrete" in team.actions for team in teams)
    return WorldSpec(
        len(agents),
        low.min(axis=0),
        high.max(axis=0),
        action_size=max(team.axes + len(team.choices) for team in teams),
        action_choices=max(team.choices[0] for team in teams) if is_discrete else 0,
        teams=tuple(teams),
    )


def _clear_members(team: Team) -> Team:
    return team._replace(agents=[], seats=[])


def _build_agent_team(env: ParallelEnv, agent: object, seat: int) -> Team:
    """Validate the spaces of `agent`, and return a team that contains only that agent."""
    observation_space = env.observation_space(agent)
    action_space = env.action_space(agent)
    try:
        serialized_spaces = (
            serialize_space(observation_space, bounds=False),
            serialize_space(action_space, bounds=True),
        )
    except InputError as error:
        raise InputError(f"in the spaces of {agent}, {error}") from None
    if (size := spaces.flatdim(observation_space)) > MAX_OBSERVATION_SIZE:
        raise InputError(
            f"{agent} observes {size:,} values, and the limit is {MAX_OBSERVATION_SIZE:,}"
        )
    axes = 0
    choices = list[int]()
    for leaf in iter_leaf_spaces(action_space):
        match leaf:
            case spaces.Box():
                axes += leaf.low.size
            case spaces.Discrete():
                choices.append(int(leaf.n))
            case spaces.MultiDiscrete():
                choices += leaf.nvec.ravel().tolist()
            case spaces.MultiBinary():
                choices += [2] * int(np.prod(leaf.shape))
            case _:
                raise InputError(f"{agent} acts in {leaf}, which is neither values nor choices")
    if not 0 < 2 * axes + sum(choices) <= MAX_ACTION_OUTPUTS:
        raise InputError(f"{agent} must act in 1 to {MAX_ACTION_OUTPUTS:,} values or options")
    mask_start = None
    if (
        choices
        and isinstance(observation_space, spaces.Dict)
        and MASK_KEY in observation_space.spaces
    ):
        _check_mask(agent, spaces.flatdim(observation_space[MASK_KEY]), choices)
        preceding_keys = takewhile(lambda key: key != MASK_KEY, observation_space.spaces)
        mask_start = int(sum(spaces.flatdim(observation_space[key]) for key in preceding_keys))
    return Team(
        get_team_name(agent), [str(agent)], [seat], axes, choices, mask_start, *serialized_spaces
    )


def _detect_external_masks(env: ParallelEnv, agent_teams: list[Team]) -> list[Team]:
    """Set `mask_start` for action masks that are outside the observation space, as in `info`.

    No space declares such a mask, so this inspects a reset. If any agent has one, every agent with
    discrete actions is given one, since agents that appear later may have one too.
    """
    observations, infos = env.reset(seed=0)
    masks = {
        agent: container[MASK_KEY]
        for agent in observations
        for container in (infos.get(agent), observations[agent])
        if isinstance(container, Mapping) and container.get(MASK_KEY) is not None
    }
    updated_teams = []
    for agent, team in zip(env.possible_agents, agent_teams, strict=True):
        if masks and team.choices and team.mask_start is None:
            if agent in masks:
                _check_mask(agent, np.hstack(masks[agent]).size, team.choices)
            team = team._replace(mask_start=int(spaces.flatdim(env.observation_space(agent))))
        updated_teams.append(team)
    return updated_teams


def _check_mask(agent: object, size: int, choices: list[int]) -> None:
    if size != sum(choices):
        raise InputError(
            f"the {MASK_KEY} of {agent} has {size} values, "
            f"but needs one for each option of each choice, which makes {sum(choices)}"
        )
