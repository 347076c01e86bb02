"""Convert Python objects such as a world or a population to names that other processes resolve."""

import os
from copy import deepcopy
from functools import partial
from types import ModuleType
from typing import Any

from jostle.tools.config.main_module_export import ensure_import_path
from jostle.worlds.common.plugins import import_object
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import World
from jostle.worlds.registry import get_user_import_path


def get_world_name(world: Any) -> str:
    """Return the name under which other processes can open `world`.

    Args:
        world: A name, a `World` subclass, or a PettingZoo environment as an instance, a class, a
            factory or a module.

    Raises:
        InputError: If `world` is none of these, or cannot be made importable.
    """
    if isinstance(world, str):
        return (
            world
            if (definition := _find_in_main_module(world)) is None
            else get_world_name(definition)
        )
    if isinstance(world, type) and issubclass(world, World):
        return f"python:{ensure_import_path(world)}"
    if isinstance(world, ModuleType):
        if world.__name__ != "__main__":
            return f"pettingzoo:{world.__name__}"
        if not hasattr(world, "parallel_env"):
            raise InputError("this script has no parallel_env()")
        world = world.parallel_env
    if not callable(world):
        if not hasattr(world, "possible_agents"):
            raise InputError(f"a world is a name, a class or a factory, not {world!r}")
        world = partial(deepcopy, world)
    return f"pettingzoo:{ensure_import_path(world)}"


def get_population_name(population: Any) -> str:
    """Return the path or the `python:` name under which other processes can load `population`.

    Args:
        population: A path, a name, an `Agent` subclass, or a function from observations to actions.
    """
    if isinstance(population, str):
        population = _find_in_main_module(population) or population
    return (
        f"python:{ensure_import_path(population)}"
        if callable(population)
        else os.fspath(population)
    )


def get_function_path(function: Any) -> str:
    """Return the path under which other processes can import `function`, a callable or a path."""
    if isinstance(function, str):
        function = _find_in_main_module(f"python:{function}") or function
    return function if isinstance(function, str) else ensure_import_path(function)


def _find_in_main_module(name: str) -> Any:
    """Return the object that a name such as `python:__main__.Mine` refers to, or else None.

    Other processes have a different `__main__`, so they cannot use such a name.
    """
    path = get_user_import_path(name) or ""
    return import_object(path) if path.replace(":", ".").split(".")[0] == "__main__" else None
