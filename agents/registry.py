"""Selects and imports the agent class for a population."""

import shlex

from jostle.agents.function import FunctionAgent
from jostle.agents.population import Population
from jostle.agents.protocol import Agent
from jostle.worlds.common.plugins import import_object, import_subclass
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSpec

DEFAULT_AGENTS = {
    "policy": "jostle.agents.neural.agent:PolicyAgent",
    "tables": "jostle.agents.tabular.agent:TabularAgent",
}


def resolve_agent_path(
    population: Population, spec: WorldSpec, agent_class: str | None = None
) -> str:
    """Return the import path of a population's agent class, after checking it against `spec`.

    Args:
        population: The population to run.
        spec: The world to run it in.
        agent_class: The user's import path, which overrides the default for `population.kind`.

    Raises:
        InputError: If the population does not fit the world, or needs a custom class and
            `agent_class` is None.
    """
    paths = [path for path in (DEFAULT_AGENTS.get(population.kind), agent_class) if path]
    if agent_class is None and (not paths or "agent_class" in population.traits):
        # Never import the path stored in the file, which would let a file run arbitrary code.
        path = shlex.quote(str(population.traits.get("agent_class", "MODULE.CLASS")))
        raise InputError(
            "this population is of a user's own agents, and no file may run code by itself. "
            f"If you trust it, add --agent-class {path}"
        )
    for path in paths:
        import_agent_class(path).check_fits(population, spec)
    return paths[-1]


def import_agent_class(path: str) -> type[Agent]:
    """Import the `Agent` subclass at `path`. A function there is wrapped in a `FunctionAgent`.

    Raises:
        InputError: If `path` cannot be imported, or names anything else.
    """
    imported = import_object(path)
    if callable(imported) and not isinstance(imported, type):
        return type(path, (FunctionAgent,), {"function": staticmethod(imported)})
    return import_subclass(path, Agent)  # type: ignore[type-abstract]


def create_custom_population(spec: WorldSpec) -> Population:
    """Create the initial population for custom agents: no arrays, and the sizes from `spec`."""
    sizes = ("observation_size", "action_size", "action_choices")
    return Population("own", {}, {name: getattr(spec, name) for name in sizes})
