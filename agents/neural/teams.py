"""Splits and joins populations that have one policy for each team.

A team's policy, as a population of its own, is a "member". A joined population stacks its members'
arrays, and lists their `Team` records in the trait "teams".
"""

from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter, ValidationError

from jostle.agents.population import Population
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSpec
from jostle.worlds.teams import Team

_SCALING = ("observation_centre", "observation_gain")


def get_teams(population: Population) -> list[Team]:
    """Return the teams of a joined population, or an empty list if it has none."""
    return [Team(**team) for team in population.traits.get("teams", ())]


def get_member_team(member: Population) -> Team | None:
    """Return the team of `member`, or None if it is not a team's policy."""
    return Team(**member.traits["team"]) if "team" in member.traits else None


def split_members(population: Population) -> list[Population]:
    """Return each team's member, or `[population]` if it has no teams.

    Raises:
        InputError: If the trait "teams" is malformed.
    """
    team_count = len(_validate_teams(population))
    return [_extract_member(population, index) for index in range(team_count)] or [population]


def get_member_for_seat(population: Population, seat: int) -> Population:
    """Return the member of the team that has `seat`, or `population` if no team has it."""
    for index, team in enumerate(population.traits.get("teams", ())):
        if seat in team["seats"]:
            return _extract_member(population, index)
    return population


def join_members(parts: list[Population]) -> Population:
    """Stack members into one population, whose LCF distribution is the mean of theirs."""
    arrays = dict(parts[0].arrays)
    for name in arrays:
        member_arrays = [part.arrays[name] for part in parts]
        if "." in name:
            arrays[name] = np.concatenate(member_arrays)
        elif name in _SCALING:
            arrays[name] = np.stack(member_arrays)
        elif name == "lcf_deg":
            arrays[name] = np.mean(member_arrays, axis=0, dtype=np.float64).astype(np.float32)
    traits = {name: trait for name, trait in parts[0].traits.items() if name != "team"}
    return Population("policy", arrays, traits | {"teams": [part.traits["team"] for part in parts]})


def split_teams_per_agent(population: Population) -> Population:
    """Return a population in which each agent is a team, with a copy of its team's policy."""
    return join_members(
        [
            _replace_team(member, team._replace(agents=[agent], seats=[seat]))
            for member, team in zip(split_members(population), get_teams(population), strict=True)
            for agent, seat in zip(team.agents, team.seats, strict=True)
        ]
    )


def assign_seats(population: Population, spec: WorldSpec) -> Population:
    """Return `population` with its teams mapped to the seats of a world, whose sizes may differ.

    A world's team matches stored teams with the same spaces and name, or else the only stored team
    with the same spaces.

    Raises:
        InputError: If the world has no teams, or one of them has no match.
    """
    if not (stored_teams := _validate_teams(population)):
        return population
    if not spec.teams:
        names = ", ".join(sorted({team.name for team in stored_teams}))
        raise InputError(f"this population is for the teams {names}, and this world has none")
    assigned = [team._replace(agents=[], seats=[]) for team in stored_teams]
    for team in spec.teams:
        compatible = [
            index
            for index, stored_team in enumerate(stored_teams)
            if _get_spaces(stored_team) == _get_spaces(team)
        ]
        named = [index for index in compatible if stored_teams[index].name == team.name]
        if not (candidates := named or (compatible if len(compatible) == 1 else [])):
            raise InputError(
                f"this population does not fit the world: it has no policy for the team "
                f"{team.name!r}, with its observations and actions"
            )
        for position, (agent, seat) in enumerate(zip(team.agents, team.seats, strict=True)):
            previous = (index for index in candidates if agent in stored_teams[index].agents)
            stored_team = assigned[next(previous, candidates[position % len(candidates)])]
            stored_team.agents.append(agent)
            stored_team.seats.append(seat)
    return replace(
        population, traits=population.traits | {"teams": [team._asdict() for team in assigned]}
    )


def _get_spaces(team: Team) -> object:
    return team.observations, team.axes, team.choices, team.mask_start


def _validate_teams(population: Population) -> list[Team]:
    if "teams" not in population.traits:
        return []
    try:
        return TypeAdapter(list[Team]).validate_python(population.traits["teams"])
    except ValidationError as error:
        raise InputError(f"its teams cannot be read: {error.errors()[0]['msg']}") from None


def _extract_member(population: Population, index: int) -> Population:
    traits = dict(population.traits)
    arrays = dict(population.arrays)
    teams = traits.pop("teams")
    for name, array in arrays.items():
        if "." in name:
            arrays[name] = array.reshape(len(teams), -1, *array.shape[1:])[index]
        elif name in _SCALING:
            arrays[name] = array[index]
    return Population("policy", arrays, traits | {"team": teams[index]})


def _replace_team(member: Population, team: Team) -> Population:
    return replace(member, traits=member.traits | {"team": team._asdict()})
