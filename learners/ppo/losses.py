"""PPO's clipped surrogate objective, and CoPO's coordinated advantage."""

import numpy as np
import torch
from torch import Tensor

from jostle.learners.objectives import NEIGHBOURHOOD, OWN
from jostle.learners.protocol import Array


def compute_clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Return `min(ρ A, clip(ρ, 1 − ε, 1 + ε) A)` for each sample, where ε is `clip`."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def standardize_values(values: Array) -> Array:
    """Return `values` shifted and scaled to zero mean and unit standard deviation."""
    scaled: Array = (values - values.mean()) / (values.std() + np.float32(1e-8))
    return scaled


def compute_coordinated_advantage(advantage: Array, lcf: Array) -> Array:
    """Return `A_C = cos φ · A_I + sin φ · A_N`.

    Args:
        advantage: [rows, 3], indexed by `OWN`, `NEIGHBOURHOOD` and `GLOBAL`.
        lcf: φ in radians, [rows].
    """
    mixed: Array = np.cos(lcf) * advantage[..., OWN] + np.sin(lcf) * advantage[..., NEIGHBOURHOOD]
    return mixed
