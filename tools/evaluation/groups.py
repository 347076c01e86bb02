"""Assign a world's seats to the main population and to the groups of `[groups]`."""

import dataclasses
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np

from jostle.agents.neural.teams import assign_seats
from jostle.agents.population import Population, read_population
from jostle.agents.registry import create_custom_population, resolve_agent_path
from jostle.runtime.messages import AgentAssignment, ControllerAssignment
from jostle.tools.config.settings import GroupSettings
from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import Controllers, World, WorldSpec

MAIN_GROUP = "main"
_GOLDEN_RATIO_CONJUGATE = 0.618034


def is_population_file(source: str, kind: WorldKind) -> bool:
    """Return whether `source` names stored weights, and not a baseline or `python:` code."""
    return Path(source).exists() or not (source in kind.baselines or source.startswith("python:"))


def read_population_files(sources: Iterable[object], kind: WorldKind) -> dict[str, Population]:
    """Read each of `sources` that is a string and names stored weights; return them by source."""
    return {
        source: read_population(source)
        for source in sources
        if isinstance(source, str) and is_population_file(source, kind)
    }


def build_assignment(
    source: str, world: World | Controllers, agent_class: str | None = None
) -> AgentAssignment:
    """Load a population, and assign every seat of `world` to it.

    Args:
        source: A population's path or name, a rule-based baseline's name, or `python:MODULE.CLASS`.
        world: The world to act in.
        agent_class: The import path of an agent class to use instead of the population's default.

    Raises:
        InputError: If the population does not fit the world.
    """
    spec = world.spec
    baselines = world.kind.baselines
    if not is_population_file(source, world.kind):
        agent_class = baselines.get(source, source.removeprefix("python:"))
        population = create_custom_population(spec)
    else:
        population = read_population(source)
    agent = resolve_agent_path(population, spec, agent_class)
    return AgentAssignment(agent, assign_seats(population, spec), tuple(range(spec.seats)))


def build_controller_assignment(world: World) -> ControllerAssignment | None:
    """Load the population of the world's controllers, or return None if it has none.

    Raises:
        InputError: If that population cannot be read, or does not fit the controllers.
    """
    if (controllers := world.controllers) is None:
        return None
    try:
        assignment = build_assignment(controllers.population, controllers)
    except InputError as error:
        rules = ", ".join(controllers.kind.baselines)
        raise InputError(
            f"{controllers.population!r} cannot act for each {controllers.kind.agent}: {error}. "
            f"The rule-based controllers are {rules}"
        ) from None
    return ControllerAssignment(controllers.spec, assignment)


def override_lcf(
    assignment: AgentAssignment, source: str, lcf_deg: float | None
) -> AgentAssignment:
    """Return `assignment` with every life's LCF fixed at `lcf_deg` degrees, unless that is None.

    Raises:
        InputError: If `lcf_deg` is set, and the population, whose name is `source`, has no LCF.
    """
    if lcf_deg is None:
        return assignment
    population = assignment.population
    if population.kind != "policy":
        raise InputError(f"{source} takes no LCF, so lcf_deg cannot be set for it")
    arrays = population.arrays | {"lcf_deg": np.array([lcf_deg, 0], np.float32)}
    return assignment._replace(population=dataclasses.replace(population, arrays=arrays))


def assign_groups(
    source: str, main_assignment: AgentAssignment, groups: dict[str, GroupSettings], world: World
) -> dict[str, AgentAssignment]:
    """Divide the seats among `groups`, and give the remainder to the main population.

    Args:
        source: The main population's path or name, for groups that name no population.
        main_assignment: The main population's assignment, whose seats are replaced.
        groups: Each group's settings, by name.
        world: The world whose seats are divided.

    Returns:
        Each group's assignment by name, starting with `MAIN_GROUP`.

    Raises:
        InputError: If the groups overlap or need too many seats, or a share rounds to no seat.
    """
    spec = world.spec
    if MAIN_GROUP in groups:
        raise InputError(f"the group name {MAIN_GROUP!r} is reserved for the remaining seats")
    fractions = [group.share or 0 for group in groups.values()]
    if sum(fractions) > 1 + 1e-9:
        raise InputError(f"the groups' shares add up to {sum(fractions):g}, which is more than 1")
    # Worlds fill low seats first, so a golden-ratio sequence spreads each group over the range.
    seat_order = np.argsort(np.arange(spec.seats) * _GOLDEN_RATIO_CONJUGATE % 1)
    team_seats = {
        name: _get_team_seats(group.team, spec) for name, group in groups.items() if group.team
    }
    reserved_seats = list(chain(*team_seats.values()))
    if len(set(reserved_seats)) < len(reserved_seats):
        raise InputError("two groups name the same team")
    seat_order = seat_order[~np.isin(seat_order, reserved_seats)]
    *group_seats, remaining_seats = np.split(
        seat_order, np.round(np.cumsum(fractions) * len(seat_order)).astype(int)
    )
    assignments = {MAIN_GROUP: main_assignment._replace(seats=tuple(remaining_seats.tolist()))}
    for (name, group), seats in zip(groups.items(), group_seats, strict=True):
        if group.share and not len(seats):
            raise InputError(
                f"groups.{name}.share = {group.share:g} rounds to no seat, of {len(seat_order)}"
            )
        agent_class = group.agent_class or (None if group.population else main_assignment.agent)
        assignment = build_assignment(group.population or source, world, agent_class)
        assignment = override_lcf(assignment, group.population or source, group.lcf_deg)
        assignments[name] = assignment._replace(seats=tuple(team_seats.get(name, seats.tolist())))
    return assignments


def build_training_assignments(
    main_assignment: AgentAssignment, groups: dict[str, GroupSettings], world: World
) -> list[AgentAssignment]:
    """Return the learning agents' assignment, followed by a frozen assignment for each group.

    Raises:
        InputError: If a group has no population, or the groups take every seat.
    """
    for name, group in groups.items():
        if group.population is None:
            raise InputError(f"in training a group is frozen, so groups.{name} needs a population")
    learner, *frozen = assign_groups("", main_assignment, groups, world).values()
    if not learner.seats:
        raise InputError("the frozen groups take every seat, which leaves no agent to train")
    return [learner, *(assignment._replace(frozen=True) for assignment in frozen)]


def _get_team_seats(name: str, spec: WorldSpec) -> list[int]:
    if not (seats := [seat for team in spec.teams if team.name == name for seat in team.seats]):
        raise build_unknown_name_error("team", name, {team.name for team in spec.teams})
    return seats
