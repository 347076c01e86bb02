"""Upgrades the coordinator's part of a checkpoint from format 1 or 2."""

from typing import Any

import numpy as np

from jostle.runtime.training.episode_statistics import create_life_table
from jostle.worlds.arrays import Arrays


def migrate_coordinator_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return a `Coordinator`'s state in the current format. The shards' states are not changed."""
    migrated = dict(state)
    migrated["episode_statistics"] = _migrate_episode_statistics(migrated.pop("tally"))
    migrated["pending_fragments"] = migrated.pop("lagged")
    migrated["pending_batch"] = None
    if "optimisers" in state["learner"]:  # a `PpoLearner`, which had no LCF estimator in format 1
        migrated["learner"] = {"lcf_search": {}} | state["learner"]
    return migrated


def _migrate_episode_statistics(state: Arrays) -> Arrays:
    if "so_far" in state:  # format 1 had running totals for each life, and no life table
        state = state | {"age": state["so_far"][..., 0].astype(np.int64)}
    return {
        "last_position": state["whereabouts"],
        "age": state["age"],
        "by_age": state.get("by_age", create_life_table()),
    }
