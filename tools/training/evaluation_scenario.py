"""The scenario in which a run's periodic evaluations and its report play."""

from contextlib import closing
from typing import Any

from jostle.tools.config.settings import RunSettings
from jostle.worlds.common.validation import Options
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import get_world_kind, open_for_evaluation, select_evaluation_options


class EvaluationScenario(Options):
    """The evaluation settings that select what `jostle eval` would play, given a run's config.

    They differ from the run's own settings, which have the world's training defaults.
    """

    agents: int | None
    """The number of agents, or None for evaluation's default."""
    world: dict[str, Any]
    """The world's options."""


def derive_evaluation_scenario(world_name: str, settings: RunSettings) -> EvaluationScenario:
    """Return the scenario of `settings`, whose options may still refer to files."""
    agents = None if get_world_kind(world_name).seats_follow_demand else settings.agents
    return EvaluationScenario(agents=agents, world=settings.world)


def load_evaluation_scenario(world_name: str, requested: RunSettings) -> EvaluationScenario:
    """Return the scenario of the user's settings `requested`, with a copy of each input file.

    Raises:
        InputError: If an option or an input file is invalid.
    """
    scenario = derive_evaluation_scenario(world_name, requested)
    options = select_evaluation_options(world_name, scenario.world)
    setup = WorldSetup(world_name, scenario.agents, options=options)
    with closing(open_for_evaluation(setup)) as world:
        if world.kind.reads_files:
            options = select_evaluation_options(world_name, world.setup.options)
    return EvaluationScenario(agents=scenario.agents, world=options)
