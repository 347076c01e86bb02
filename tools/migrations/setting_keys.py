"""The setting keys that were renamed in run format 3 and sweep format 2.

Stored files are converted to the new keys. In user input an old key is an error that names the
new one.
"""

from collections.abc import Mapping
from typing import Any

from jostle.worlds.inputs import InputError

RENAMED_KEYS = {
    "patience_seconds": "timeout_seconds",
    "policy.acts_by": "policy.eval_action",
    "policy.hold_steps": "policy.action_repeat",
    "policy.senses": "policy.features",
    "ppo.cool_down": "ppo.lr_decay_fraction",
    "ppo.critic_sees": "ppo.critic_input",
    "ppo.passes": "ppo.epochs",
    "ppo.priority": "ppo.prioritized_fraction",
    "ppo.smoothing": "ppo.gae_lambda",
}
"""The new dotted key for each old one. No key has moved to another table."""


def rename_keys(
    settings: Mapping[str, Any], new_keys: Mapping[str, str] = RENAMED_KEYS, prefix: str = ""
) -> dict[str, Any]:
    """Return a copy of `settings` with its keys renamed, in the same order.

    Args:
        settings: Settings as nested tables, by dotted key, or a mixture of both.
        new_keys: The new dotted key for each key to rename.
        prefix: The dotted path of `settings` with a trailing dot, if it is a nested table.
    """
    renamed = {}
    for key, value in settings.items():
        path = prefix + key
        new_key = new_keys.get(path, path).removeprefix(prefix)
        is_table = isinstance(value, Mapping)
        renamed[new_key] = rename_keys(value, new_keys, f"{path}.") if is_table else value
    return renamed


def reject_renamed_keys(settings: Mapping[str, Any], source: str = "", prefix: str = "") -> None:
    """Raise `InputError` with the new key's name if `settings` contains an old key.

    Args:
        settings: Settings as nested tables, by dotted key, or a mixture of both.
        source: Where the settings come from, as the start of the error message.
        prefix: The dotted path of `settings` with a trailing dot, if it is a nested table.
    """
    for key, value in settings.items():
        path = f"{prefix}{key}".lower()
        if path in RENAMED_KEYS:
            message = f"the setting {path!r} has been renamed to {RENAMED_KEYS[path]!r}"
            raise InputError(f"{source}: {message}" if source else message)
        if isinstance(value, Mapping):
            reject_renamed_keys(value, source, f"{path}.")
