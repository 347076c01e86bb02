"""Default settings and aids for training signal controllers."""

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.common.validation import SettingsLayer

_TRAINING_SEATS = 768  # in all replicas
_MIN_REPLICAS = 4
_LINEAR_LOSS_S = np.float32(40)  # in one step: that of 20 halted vehicles


def get_training_defaults(seat_count: int) -> SettingsLayer:
    """Return the settings layer that a world of `seat_count` signals gives a training run."""
    return {
        "replicas": max(_TRAINING_SEATS // seat_count, _MIN_REPLICAS),
        "fragment_steps": 16,
        "policy": {"hidden": [64, 64], "eval_action": "mean"},
        "ppo": {
            "discount": 0.95,
            "gae_lambda": 0.8,
            "reward_scale": 0.01,
            "epochs": 1,
            "prioritized_fraction": 0,
            "muon_rate": 0.025,
            "learning_rate": 0.002,
            "entropy_bonus": 0.04,
            "critic_hidden": [64, 64],
        },
        "lcf": {"mean_deg": 15, "std_deg": 0, "learned": False, "radius_m": 300},
    }


def compress_losses(losses_s: Floats) -> Floats:
    """Return each step's time loss on a scale that is logarithmic above `_LINEAR_LOSS_S`.

    The few jammed junctions would otherwise dominate the gradient.
    """
    compressed: Floats = _LINEAR_LOSS_S * np.log1p(losses_s / _LINEAR_LOSS_S)
    return compressed
