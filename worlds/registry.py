"""Look up and open worlds by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jostle.worlds.common.custom_reward import RewardWrapper
from jostle.worlds.common.plugins import import_subclass
from jostle.worlds.common.validation import merge_settings
from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import World, WorldSetup

# Classes are named by import path, so that a process loads only the world that it runs.
KINDS = {
    "building": "jostle.worlds.building.world:BuildingWorld",
    "grid": "jostle.worlds.grid.world:GridWorld",
    "metadrive": "jostle.worlds.metadrive.world:MetaDriveWorld",
    "pettingzoo": "jostle.worlds.pettingzoo.world:PettingZooWorld",
    "roads": "jostle.worlds.roads.world:RoadsWorld",
    "signals": "jostle.worlds.signals.model.world:LaneModelWorld",
    "sumo": "jostle.worlds.signals.sumo_world:SumoWorld",
    "traffic": "jostle.worlds.traffic.world:TrafficWorld",
}


def get_world_class(name: str) -> type[World]:
    """Import the class of the world named `KIND:VARIANT` or `python:MODULE.CLASS`.

    Raises:
        InputError: The kind is unknown, or the path is not a concrete subclass of `World`.
    """
    kind, _, variant = name.partition(":")
    if kind not in (*KINDS, "python"):
        raise build_unknown_name_error(
            "world", name, [f"{kind}:{variant or '...'}" for kind in KINDS]
        )
    return import_subclass(KINDS.get(kind, variant), World)  # type: ignore[type-abstract]


def open_world(setup: WorldSetup) -> World:
    """Build the world that `setup` describes, including any custom reward and action repeat.

    Raises:
        InputError: The name, an option or the reward function is invalid.
    """
    world = _construct_world(setup)
    if setup.reward is not None:
        world = RewardWrapper(world, setup.reward)
    if setup.action_repeat == 1:
        return world
    from jostle.worlds.common.action_repeat import ActionRepeatWrapper

    return ActionRepeatWrapper(world)


def _construct_world(setup: WorldSetup) -> World:
    """Construct the class that `setup` names, with a `setup` that names that class again."""
    world_type = get_world_class(setup.name)
    kind, _, variant = setup.name.partition(":")
    try:
        world = world_type(_normalize_options(setup))
    except InputError as error:
        base_kind, _, base_variant = world_type.kind.example.partition(":")
        if kind != "python" or base_kind not in KINDS or variant not in str(error):
            raise
        raise InputError(
            f"{variant} is a subclass of the {base_kind} world, which takes its scenario from the "
            "world's name. In __init__, call super().__init__(dataclasses.replace(setup, "
            f'name="{base_kind}:{base_variant or "MODULE"}")). To change only the reward, train '
            f"in {base_kind} itself with --reward MODULE.FUNCTION"
        ) from None
    # A subclass may give its base class another name, but other processes must open the subclass.
    world.setup = replace(world.setup, name=setup.name)
    return world


def _normalize_options(setup: WorldSetup) -> WorldSetup:
    if get_world_class(setup.name).kind.case_sensitive_options:
        return setup
    return replace(setup, options=merge_settings(setup.options))


def open_for_evaluation(setup: WorldSetup) -> World:
    """Build a world as `open_world` does, but refuse options that evaluation does not use.

    Raises:
        InputError: The name or an option is invalid, or an option has no effect.
    """
    for key in setup.options:
        if key.lower() in get_world_class(setup.name).kind.training_options:
            raise InputError(
                f"{key} is an option of training, and this plays by evaluation's rules"
            )
    reject_unused_options(find_unused_options(setup))
    return open_world(setup)


def find_unused_options(setup: WorldSetup) -> dict[str, str]:
    """Return the reason why each option of `setup` that has no effect has none, by its key."""
    return get_world_class(setup.name).find_unused_options(_normalize_options(setup))


def reject_unused_options(reasons: Mapping[str, str]) -> None:
    """Raise `InputError` for the first entry of `reasons`, a result of `find_unused_options`."""
    for key, reason in reasons.items():
        raise InputError(f"world.{key} has no effect: {reason}")


def select_evaluation_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return those of `options` that have an effect in an evaluation of the world `name`."""
    training_keys = get_world_class(name).kind.training_options
    unused_keys = find_unused_options(WorldSetup(name, options=options))
    return {
        key: value
        for key, value in options.items()
        if not {key, key.lower()} & {*training_keys, *unused_keys}
    }


def get_world_kind(name: str) -> WorldKind:
    """Return the metadata of the world called `name`, without importing user code.

    It is safe for a name read from a file. A `python:` world gets the default `World.kind`.
    """
    return (get_world_class(name) if name.partition(":")[0] in KINDS else World).kind


def list_option_imports(options: Mapping[str, Any]) -> list[str]:
    """Return the import paths of the user code that a world's `options` name as `python:PATH`."""
    texts = (value for value in options.values() if isinstance(value, str))
    return [text.removeprefix("python:") for text in texts if text.startswith("python:")]


def get_user_import_path(name: str) -> str | None:
    """Return the import path of the user code that the world `name` runs, or None if built in."""
    kind, _, variant = name.partition(":")
    return variant if kind in ("python", "pettingzoo") else None
