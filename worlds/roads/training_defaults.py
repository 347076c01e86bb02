"""Default settings for training in the `roads` world."""

from collections.abc import Mapping
from typing import Any

from jostle.worlds.common.validation import SettingsLayer, merge_settings

TRAINING_ROWS = 7680  # seats in all replicas, of which about a third hold a car

_DEFAULTS: SettingsLayer = {
    "world": {"speed_factor": [0.75, 1.25], "headway_s": [0.5, 2.0]},
    "policy": {
        "eval_action": "mean",
        "initial_mean": [0, 0.4],
        "initial_std": [0.1, 0.25],
        "negative_scale": [1, 0.6],
    },
    "ppo": {
        "muon_rate": 0.01,
        "learning_rate": 5e-4,
        "epochs": 0.5,
        "discount": 0.985,
        "gae_lambda": 0.92,
        "entropy_bonus": 0.002,
        "precision": "auto",
    },
    "lcf": {"std_deg": 12, "learned": False, "radius_m": 40},
}
_PENALTIES = {"crashed": 100, "out_of_road": 80, "stalled": 80, "ramp": 0}
_FINE_TUNING_PPO = {"muon_rate": 5e-4, "minibatch": 4096}  # the general rate barely changes `city`
# A short run sees few crashes. With a lower penalty, it would risk more of them to avoid the kerb.
_FINE_TUNING_PENALTIES = {"crashed": 1500, "out_of_road": 150, "stalled": 150}


def get_training_defaults(overrides: Mapping[str, Any], aids: bool) -> SettingsLayer:
    """Return the settings layer that the world contributes to a training run.

    Args:
        overrides: The user's settings, of which `preset` and `init_from` are read.
        aids: Whether to add imitation of the teacher and the terminal penalties.
    """
    if overrides.get("preset") == "reference":
        return {"world": {"aids": False}}
    teacher = {"imitation": 0 if overrides.get("init_from") else 1}
    fine_tuning = {"ppo": _FINE_TUNING_PPO, "penalties": _FINE_TUNING_PENALTIES if aids else {}}
    aid_settings = {"ppo": teacher, "penalties": _PENALTIES} if aids else {}
    return merge_settings(_DEFAULTS, aid_settings, {"fine_tuning": fine_tuning})
