"""Resolve a world's name and options to a function that creates its PettingZoo environment."""

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jostle.worlds.common.plugins import import_object
from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.protocol import WorldSetup

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv


def resolve_env_factory(setup: WorldSetup) -> Callable[[], ParallelEnv]:
    """Return a function that creates the environment, with `setup.options` bound as arguments.

    `pettingzoo:MODULE` names the module's `parallel_env`, and `pettingzoo:MODULE.NAME` names a
    class or a function.

    Raises:
        InputError: The name cannot be imported or called, or an option is not one of its
            parameters.
    """
    name = setup.name.partition(":")[2]
    imported = import_object(name)
    factory = (
        getattr(imported, "parallel_env", None) if isinstance(imported, ModuleType) else imported
    )
    if not callable(factory):
        raise InputError(f"{name!r} has no parallel_env(), and is not a class or a function")
    # By PettingZoo's convention, `parallel_env(**options)` forwards its options to `raw_env`.
    callables = factory, getattr(imported, "raw_env", factory)
    return partial(factory, **_match_parameter_names(setup.options, callables))


def create_validated_env(factory: Callable[[], ParallelEnv], setup: WorldSetup) -> ParallelEnv:
    """Create an environment with `factory`, and check that it can serve as a world.

    Raises:
        InputError: It rejects the options, is turn-based, has no `possible_agents`, or has another
            number of agents than `setup.agents`.
    """
    try:
        env = factory()
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"{setup.name} refuses the options {setup.options}: {error}") from None
    if hasattr(type(env), "agent_iter"):
        raise InputError(
            f"the agents of {setup.name} take turns; give jostle a ParallelEnv, "
            "such as pettingzoo.utils.aec_to_parallel makes"
        )
    if not len(agents := getattr(env, "possible_agents", ())):
        raise InputError(f"{setup.name} lists no possible_agents, which are to be its seats")
    if setup.agents not in (None, len(agents)):
        raise InputError(
            f"{setup.name} has {len(agents)} agents, not {setup.agents}; "
            "only its own options, in the [world] table, can change that"
        )
    return env


def _match_parameter_names(
    options: dict[str, Any], callables: tuple[Callable[..., Any], ...]
) -> dict[str, Any]:
    """Rename each option whose key matches a declared parameter in all but letter case.

    Each of `callables` is assumed to forward its `**kwargs` to the next.
    """
    parameter_names: list[str] = []
    accepts_any_keyword = True
    for function in callables:
        if accepts_any_keyword:
            parameters = inspect.signature(function).parameters.values()
            parameter_names += [
                parameter.name
                for parameter in parameters
                if parameter.kind != parameter.VAR_KEYWORD
            ]
            accepts_any_keyword = any(
                parameter.kind == parameter.VAR_KEYWORD for parameter in parameters
            )
    name_by_lower_case = {name.lower(): name for name in parameter_names}
    arguments = {}
    for key, value in options.items():
        if not accepts_any_keyword and key.lower() not in name_by_lower_case:
            raise build_unknown_name_error(
                "setting", f"world.{key}", [f"world.{name}" for name in parameter_names]
            )
        arguments[key if key in parameter_names else name_by_lower_case.get(key.lower(), key)] = (
            value
        )
    return arguments
