"""Define an evaluation's settings, and separate them from training-only settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import Field

from jostle.tools.config.hardware import SHARD_BYTES, count_cores, get_memory_bytes
from jostle.tools.config.settings import Config, GroupSettings, RunSettings, Seed, read_config
from jostle.tools.training.run_directory import find_containing_run
from jostle.worlds.common.validation import Options, SettingsLayer, merge_settings, validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import find_unused_options, get_world_class


def _compute_default_shards() -> int:
    return max(min(count_cores(), get_memory_bytes() // (4 * SHARD_BYTES), 256), 1)


class EvaluationSettings(Options):
    """All settings of `jostle eval`."""

    agents: int | None = None
    """The number of agents present at one time. The world sets the default."""
    episodes: int = Field(ge=1, le=10_000)
    """The number of episodes. The world sets the default: 10 when driving, and 1 on the grid."""
    seed: Seed = 0
    """The seed that selects the episodes."""
    shards: int = Field(default_factory=_compute_default_shards, ge=1, le=256)
    """The number of world processes. It affects only speed. Defaults to the core count, limited by
    memory.
    """
    timeout_seconds: float = Field(30.0, gt=0)
    """An agent, world or shard that does not reply within this many seconds is restarted."""
    agent_class: str | None = None
    """The import path, `MODULE.CLASS`, of the agent class that acts for the main population."""
    lcf_deg: float | None = Field(None, ge=-90, le=90)
    """A fixed LCF for the main population, in degrees. By default each life samples one."""
    groups: dict[str, GroupSettings] = Field(default_factory=dict)
    """Groups, by name: seats that another population or a fixed LCF controls."""
    world: dict[str, Any] = Field(default_factory=dict)
    """The world's options, apart from its training aids."""


_TRAINING_ONLY_KEYS = RunSettings.model_fields.keys() - EvaluationSettings.model_fields.keys()


def read_evaluation_config(
    config: Config, population: str, world: str, assignments: Iterable[str] = ()
) -> SettingsLayer:
    """Read `config` and `assignments`, and return their settings without the training-only ones.

    A file may contain any training setting. A mapping may contain a training-only table only if it
    matches the settings that `population` was trained with; otherwise the caller probably expects
    it to change the scores.

    Args:
        config: A TOML file, a mapping or None.
        population: The path or name of the population to evaluate.
        world: The world's name.
        assignments: The values of `--set`, which override `config`.

    Raises:
        InputError: If an assignment is training-only, or a mapping has a training-only table that
            does not match.
    """
    assigned = read_config(None, assignments)
    overrides = merge_settings(read_config(config), assigned)
    training_keys = _list_training_options(overrides.get("world"), world)
    _reject_settings(_split_settings(assigned, training_keys)[1])
    used, unused = _split_settings(overrides, training_keys)
    if isinstance(config, Mapping):
        run = find_containing_run(population)
        tables = {key: table for key, table in unused.items() if isinstance(table, dict)}
        if run is None or not _matches_training(run.read_settings()[1], tables):
            _reject_settings(tables)
    return used


def _list_training_options(options: object, world: str) -> set[str]:
    """Return the keys of the `[world]` table that only training would use, given `options`."""
    if not isinstance(options, dict):
        return set()
    keys = set(get_world_class(world).kind.training_options)
    if unused := find_unused_options(WorldSetup(world, options=options)):
        training_setup = WorldSetup(world, training=True, options=options)
        keys |= unused.keys() - find_unused_options(training_setup).keys()
    return keys


def _reject_settings(training_settings: SettingsLayer) -> None:
    for key, value in sorted(training_settings.items()):
        name = f"{key}.{min(value)}" if isinstance(value, dict) and value else key
        hint = "; to fix the LCF, set lcf_deg" if key == "lcf" else ""
        raise InputError(f"{name} is a setting of training, and would not change a score{hint}")


def _split_settings(
    overrides: SettingsLayer, training_keys: set[str]
) -> tuple[SettingsLayer, SettingsLayer]:
    """Split `overrides` into evaluation's and training's, whose options are `training_keys`."""
    used = {key: value for key, value in overrides.items() if key not in _TRAINING_ONLY_KEYS}
    unused = {key: overrides[key] for key in overrides.keys() - used.keys()}
    if isinstance(options := overrides.get("world"), dict):
        used["world"] = {key: options[key] for key in options if key.lower() not in training_keys}
        if training_values := {
            key.lower(): options[key] for key in options.keys() - used["world"].keys()
        }:
            unused["world"] = training_values
    return used, unused


def _matches_training(trained: RunSettings, tables: SettingsLayer) -> bool:
    """Return whether applying `tables` would leave the settings `trained` unchanged."""
    return validate_options(RunSettings, merge_settings(trained.model_dump(), tables)) == trained
