"""Convert a training checkpoint from format 1 or 2.

Format 3 renamed keys of the population's traits, the coordinator, the logger and the built-in
worlds' states.
"""

from typing import Any

from jostle.agents.migrations import migrate_traits
from jostle.tools.migrations.checkpoint_actors import migrate_coordinator_state
from jostle.worlds.arrays import Arrays
from jostle.worlds.migrations import migrate_world_state
from jostle.worlds.protocol import World

_ACTION_REPEAT_PREFIX = "held."  # of the keys that the action-repeat wrapper adds to a state


def migrate_checkpoint(checkpoint: dict[str, Any], world: World) -> dict[str, Any]:
    """Return `checkpoint`, the result of `read_checkpoint`, in the current format.

    Args:
        checkpoint: A checkpoint in any format.
        world: The run's world. States from another revision of it cannot be restored, so they are
            not converted.
    """
    if checkpoint["version"] >= 3:
        return checkpoint
    population = checkpoint["population"]
    traits = migrate_traits(population["kind"], population["traits"])
    coordinator = migrate_coordinator_state(checkpoint["coordinator"])
    if checkpoint["revision"] == world.revision:
        coordinator["shards"] = [_migrate_shard(shard, world) for shard in coordinator["shards"]]
    logger = dict(checkpoint["journal"])
    logger["last_action_bytes"] = logger.pop("causes")
    return {
        "version": 3,
        "population": population | {"traits": traits},
        "revision": checkpoint["revision"],
        "coordinator": coordinator,
        "logger": logger,
    }


def _migrate_shard(supervisor_state: dict[str, Any], world: World) -> dict[str, Any]:
    shard_state = supervisor_state["shard"]
    if shard_state is None or shard_state["world"] is None:
        return supervisor_state
    sorted_state = shard_state["world"]  # the world's state, beside the order of its actions
    world_state = sorted_state | {"world": _migrate_wrapped_world(sorted_state["world"], world)}
    return supervisor_state | {"shard": shard_state | {"world": world_state}}


def _migrate_wrapped_world(state: Arrays, world: World) -> Arrays:
    wrapper_state = {key: state[key] for key in state if key.startswith(_ACTION_REPEAT_PREFIX)}
    inner_state = {key: state[key] for key in state if key not in wrapper_state}
    return migrate_world_state(type(world), inner_state) | wrapper_state
