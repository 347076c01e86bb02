"""Upgrade what earlier releases stored of the built-in worlds. Each world has one module here."""

from importlib import import_module

from jostle.worlds.arrays import Arrays
from jostle.worlds.protocol import World

_STATEFUL_KINDS = ("grid", "traffic")  # whose old states can still be restored


def migrate_world_state(world_class: type[World], state: Arrays) -> Arrays:
    """Convert a world's state from checkpoint format 1 or 2 to the current format.

    A subclass of a built-in world is migrated as that world. Any other world's state is its own,
    and is returned unchanged.
    """
    modules = {base.__module__ for base in world_class.__mro__}
    for kind in _STATEFUL_KINDS:
        if f"jostle.worlds.{kind}.world" in modules:
            return dict(import_module(f"{__name__}.{kind}").migrate_state(state))
    return state
