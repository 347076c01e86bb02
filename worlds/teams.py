"""Teams: groups of agents that share rewards and may have their own spaces."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints


class Team(NamedTuple):
    """Agents that share a policy. Team-mates whose spaces differ get one record per space.

    Observations and actions are zero-padded to the sizes in the `WorldSpec`. An action is `axes`
    continuous values, followed by one value for each discrete choice: see `encode_choices`.
    """

    name: str
    agents: list[str]
    seats: list[int]
    axes: int
    choices: list[int]  # the number of options of each discrete choice
    mask_start: int | None  # index in the observation at which the action mask starts
    observations: dict[str, Any]  # the environment's spaces, from `serialize_space`
    actions: dict[str, Any]
    reward_gain: float = 1.0  # multiplies `ppo.reward_scale`, since teams' units may differ


def get_team_name(agent: object) -> str:
    """Return an agent's team name, which is its own name without a final `_N`."""
    return re.sub(r"(?<=.)_\d+$", "", str(agent))


def get_team_ids(teams: Sequence[Team], seat_count: int) -> Ints:
    """Return each seat's team id. Teams of one name share an id, and with no teams all are 0."""
    team_ids = np.zeros(seat_count, np.int64)
    id_by_name = dict[str, int]()
    for team in teams:
        team_ids[team.seats] = id_by_name.setdefault(team.name, len(id_by_name))
    return team_ids


def encode_choices(indices: Array, option_counts: Ints) -> Floats:
    """Map each index in [0, n) to the centre of that one of n equal parts of [-1, 1]."""
    values: Floats = (2 * indices + 1) / option_counts - 1
    return values


def decode_choices(values: Floats, option_counts: Ints) -> Ints:
    """Map values in [-1, 1] to option indices. This is the inverse of `encode_choices`."""
    indices: Ints = ((values + 1) / 2 * option_counts).astype(np.int64).clip(0, option_counts - 1)
    return indices
