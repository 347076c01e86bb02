"""Upgrades populations that were stored in an earlier format.

Format 2 may omit the traits of features that a policy does not use, so format 1 is valid as format
2. Format 3 renames two traits of a policy, to match the settings that they come from.
"""

from typing import Any

_RENAMED_POLICY_TRAITS = {"acts_by": "eval_action", "hold_steps": "action_repeat"}


def migrate_traits(kind: str, traits: dict[str, Any]) -> dict[str, Any]:
    """Return the `traits` of a population of this `kind`, from any format, in the current one."""
    if kind != "policy":
        return traits
    return {_RENAMED_POLICY_TRAITS.get(name, name): value for name, value in traits.items()}
