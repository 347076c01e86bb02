"""Default training settings for MetaDrive's scenes."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any

from jostle.worlds.common.validation import SettingsLayer, merge_settings
from jostle.worlds.driving.options import DrivingOptions
from jostle.worlds.driving.scenario import Scenario
from jostle.worlds.inputs import InputError

_DEFAULT_MINUTES = 5
_NOMINAL_STEPS_PER_MINUTE = 10_000_000
_MAX_RAMP_FRACTION = 0.6
# Agent-steps before the linear learning-rate decay starts. Any later, and gradient noise harms the
# policy.
_CONSTANT_LR_STEPS = 7_000_000
_MIN_LR_DECAY_FRACTION = 0.3

_POLICY_DEFAULTS: SettingsLayer = {
    "initial_mean": [0, 0.35],
    "initial_std": [0.3, 0.6],
    "negative_scale": [1, 0.4],
}
# Small networks with frequent updates learn more per minute than large ones.
_DRIVING_DEFAULTS: SettingsLayer = {
    "fragment_steps": 8,
    "policy": _POLICY_DEFAULTS | {"hidden": [64, 64], "action_repeat": 2},
    "ppo": {
        "critic_hidden": [64, 64],
        "minibatch": 1024,
        "epochs": 0.6,
        "prioritized_fraction": 0.95,
        "learning_rate": 5e-4,
        "gae_lambda": 0.94,
        "entropy_bonus": 0.006,
        "precision": "auto",
    },
    "lcf": {"samples": 2048, "learning_rate": 0.02},
    "penalties": {
        "crashed": 40,
        "out_of_road": 30,
        "stalled": 100,
        "arrival_bonus": 60,
        "ramp": 0.25,
    },
}


def build_training_defaults(
    scenarios: Sequence[Scenario[Any]], overrides: Mapping[str, Any]
) -> SettingsLayer:
    """Return the mean of the scenes' training defaults, adapted to the run's budget.

    A short run ramps up its penalties over a larger fraction of its budget. Otherwise cars would
    stop attempting U-turns before they had learned them.

    Args:
        scenarios: The scenes that are trained on together.
        overrides: The settings that the user gave, shaped like a settings file.

    Raises:
        InputError: `overrides` has a world option that the other options make ineffective.
    """
    options = scenarios[0].options
    world_overrides = merge_settings(overrides.get("world", {}))
    if "training_maps" in world_overrides and world_overrides.get("map_seeds"):
        raise InputError("world.training_maps has no effect beside world.map_seeds")
    if overrides.get("preset") == "reference":
        return (
            {}
            if "aids" in world_overrides and options.aids
            else _build_unaided_defaults(options, world_overrides)
        )
    defaults: SettingsLayer = _average_settings(
        [merge_settings(_DRIVING_DEFAULTS, scenario.scene.recipe) for scenario in scenarios]
    )
    minutes = overrides.get("minutes") or _DEFAULT_MINUTES
    step_budget = overrides.get("steps") or _NOMINAL_STEPS_PER_MINUTE * minutes
    penalties = defaults["penalties"]
    exploring_steps = max(scenario.scene.exploring_steps for scenario in scenarios)
    ramp_fraction = max(penalties["ramp"], exploring_steps / step_budget)
    penalties["ramp"] = min(ramp_fraction, _MAX_RAMP_FRACTION)
    decay_fraction = 1 - _CONSTANT_LR_STEPS / step_budget
    defaults["ppo"]["lr_decay_fraction"] = max(decay_fraction, _MIN_LR_DECAY_FRACTION)
    if step_budget <= _CONSTANT_LR_STEPS:
        # So short a run ends with so much action noise that sampled actions would keep braking.
        defaults["policy"] = defaults["policy"] | {"eval_action": "mean"}
    if options.aids:
        return defaults
    return merge_settings(defaults, _build_unaided_defaults(options, world_overrides))


def _build_unaided_defaults(
    options: DrivingOptions, world_overrides: SettingsLayer
) -> SettingsLayer:
    """Return the settings that disable every training aid. Reject an aid that the user set."""
    for name, disabled_value in options.NO_AIDS.items():
        if name in world_overrides and getattr(options, name) != disabled_value:
            raise InputError(f"world.{name} is a training aid, and needs world.aids = true")
    return {
        "world": options.NO_AIDS | {"aids": False},
        "policy": {"action_repeat": 1},
        "penalties": dict.fromkeys(_DRIVING_DEFAULTS["penalties"], 0),
    }


def _average_settings(values: list[Any]) -> Any:
    """Average nested settings: dicts by key, over those that have it, and lists elementwise."""
    if all(value == values[0] for value in values):
        return values[0]
    if isinstance(values[0], dict):
        keys = merge_settings(*values)
        return {
            key: _average_settings([table[key] for table in values if key in table]) for key in keys
        }
    if isinstance(values[0], list):
        return [mean(axis) for axis in zip(*values, strict=True)]
    return mean(values)
