"""Validate a new run's settings, and read all of its inputs."""

from dataclasses import replace
from typing import NamedTuple

from jostle.agents.population import Population, pin_populations
from jostle.runtime.messages import AgentAssignment
from jostle.tools.config.defaults import PLACEHOLDER_SETTINGS, resolve_settings
from jostle.tools.config.methods import Method
from jostle.tools.config.settings import RunSettings
from jostle.tools.config.validation import check_population_size
from jostle.tools.evaluation.groups import build_training_assignments, read_population_files
from jostle.tools.training.evaluation_scenario import EvaluationScenario, load_evaluation_scenario
from jostle.tools.training.run_directory import get_unfinished_warnings
from jostle.worlds.common.validation import SettingsLayer, validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import World
from jostle.worlds.registry import find_unused_options, get_world_class, reject_unused_options


class TrainingPlan(NamedTuple):
    """A validated run that is ready to start, and reads no further input file.

    Attributes:
        method: The learning method, with the complete settings.
        world: The training world, with one replica.
        population: The initial population.
        input_populations: The populations of `init_from` and of the frozen groups, by source.
        evaluation: The scenario of the run's evaluations, or None if it is invalid and not needed.
        warnings: Messages about the input, to be printed once.
    """

    method: Method
    world: World
    population: Population
    input_populations: dict[str, Population]
    evaluation: EvaluationScenario | None
    warnings: list[str]


def prepare_training(
    world_name: str, overrides: SettingsLayer, evaluation: EvaluationScenario | None = None
) -> TrainingPlan:
    """Validate a run and build its plan, without starting any process or writing any file.

    Args:
        world_name: A name such as `traffic:intersection`.
        overrides: The user's settings, as nested tables.
        evaluation: The scenario of the run's evaluations, if it has been loaded already.

    Raises:
        InputError: If a setting is invalid or has no effect, or an input cannot be read.
    """
    requested = validate_options(RunSettings, PLACEHOLDER_SETTINGS | overrides)
    sources = [requested.init_from, *(group.population for group in requested.groups.values())]
    input_populations = read_population_files(sources, get_world_class(world_name).kind)
    with pin_populations(input_populations):
        method, world = resolve_settings(world_name, overrides)
        population = method.create_initial_population(world.spec)
        build_assignments(method, population, world)  # validates the groups
    check_population_size(sum(array.nbytes for array in population.arrays.values()), "lower agents")
    warnings = [*world.warnings, *get_unfinished_warnings(requested.init_from)]
    if evaluation_keys := _list_evaluation_only_keys(world, requested):
        warnings.append(
            f"only the run's evaluations and its report use {', '.join(evaluation_keys)}"
        )
    if requested.reward and (aids := _list_reward_aids(method.settings)):
        warnings.append(f"besides {requested.reward}, training uses {', '.join(aids)}")
    try:
        evaluation = evaluation or load_evaluation_scenario(world_name, requested)
    except InputError as error:
        if evaluation_keys or requested.scoring.every_steps:
            raise
        warnings.append(f"{world_name} can be trained in, but not evaluated in: {error}")
    return TrainingPlan(method, world, population, input_populations, evaluation, warnings)


def build_assignments(
    method: Method, population: Population, world: World
) -> list[AgentAssignment]:
    """Return the learning agents' seat assignment, followed by those of the frozen groups."""
    main_assignment = AgentAssignment(
        method.get_agent_path(population, world.spec), population, seats=()
    )
    return build_training_assignments(main_assignment, method.settings.groups, world)


def _list_evaluation_only_keys(world: World, requested: RunSettings) -> list[str]:
    """Return the user's world options that training does not use, but evaluation does.

    Raises:
        InputError: If neither uses an option.
    """
    setup = replace(world.setup, options=requested.world)
    unused = find_unused_options(setup)
    if not unused:
        return []
    unused_in_evaluation = find_unused_options(replace(setup, training=False))
    never_used = {*unused_in_evaluation, *world.kind.training_options}
    reject_unused_options({key: reason for key, reason in unused.items() if key in never_used})
    return [f"world.{key}" for key in unused]


def _list_reward_aids(settings: RunSettings) -> list[str]:
    """Return the enabled settings that also shape a policy, besides the reward function."""
    amounts = {f"penalties.{key}": value for key, value in settings.penalties if key != "ramp"}
    amounts["ppo.imitation"] = settings.ppo.imitation
    return [f"{key} = {amount:g}" for key, amount in amounts.items() if amount]
