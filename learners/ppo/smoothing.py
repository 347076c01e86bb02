"""A loss on the change of action between an agent's consecutive decisions.

It trains the policy itself to act smoothly, so nothing filters the actions afterwards. Its gradient
is exact, where that of a penalty in the reward would be as noisy as the return.
"""

import numpy as np
from torch import Tensor

from jostle.learners.ppo.networks import Gaussian
from jostle.learners.protocol import Array
from jostle.learners.rollouts import Rollouts

_RAMP_FRACTION = 0.7  # of the run


def compute_smoothing_scale(progress: float) -> float:
    """Return the multiplier of the loss. It rises from 0, so that exploration comes first."""
    return min(progress / _RAMP_FRACTION, 1) ** 2


def get_previous_actions(rollouts: Rollouts, negative_scale: Array) -> Array:
    """Return the action before each row's, [rows, axes], or NaN if it is not in the batch.

    The actions are unscaled, like the policy's means, and clipped to the range that has an effect.
    """
    rows = np.flatnonzero(rollouts.successor >= 0)
    previous = np.full_like(rollouts.action, np.nan)
    previous[rollouts.successor.take(rows)] = rollouts.action.take(rows, 0)
    clipped: Array = previous.clip(-1 / negative_scale, 1)
    return clipped


def compute_smoothing_loss(policy: Gaussian, previous_actions: Tensor, weights: Tensor) -> Tensor:
    """Return each sample's expected squared change of action, summed by `weights`.

    Args:
        policy: The distribution of the continuous axes, [policies, rows, axes].
        previous_actions: The same samples' rows of `get_previous_actions`.
        weights: The weight of each axis, [axes], or one for all.
    """
    axes = slice(policy.mean.shape[-1])  # discrete choices follow them
    change = (policy.mean - previous_actions[..., axes]).nan_to_num()
    return (weights[axes] * (change.square() + (2 * policy.log_std).exp())).sum(-1)
