"""Learns the mean LCF: the angle whose policy update most increases the global objective.

Let g_I, g_N and g_G be the policy gradients of the individual, neighbourhood and global returns. A
small update with the LCF φ raises the global objective by `g_G · (cos φ · g_I + sin φ · g_N)`,
which is greatest at `tan φ = (g_G · g_N) / (g_G · g_I)`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.learners.objectives import GLOBAL, NEIGHBOURHOOD, OWN
from jostle.learners.ppo.networks import Weights
from jostle.learners.protocol import Array

BLOCK_UPDATES = 10  # gradients are summed over this many updates before taking products
MEMORY_BLOCKS = 20  # time constant of the products' average, in fully reliable blocks
NOISE_DECAY = 0.99


def compute_gradients(log_ratio: Tensor, advantages: Tensor, weights: Weights) -> Tensor:
    """Compute the policy gradient of `mean(ρ A)` for each kind of advantage.

    Args:
        log_ratio: `log ρ`, [policies, rows], as a function of `weights`.
        advantages: [policies, rows, kinds].
        weights: The tensors to differentiate with respect to.

    Returns:
        Flattened gradients, [kinds, weight count].
    """
    objectives = (log_ratio.clamp(max=1).exp()[..., None] * advantages).mean((0, 1))
    gradients = (
        torch.autograd.grad(objective, list(weights), retain_graph=True) for objective in objectives
    )
    return torch.stack([torch.cat([part.flatten() for part in gradient]) for gradient in gradients])


def compute_gradient_alignment(split_gradients: Array) -> tuple[Array, float]:
    """Estimate `g_G · g_I` and `g_G · g_N`, and the reliability of that estimate.

    Each product takes g_G from the other sample set, since shared noise would bias it upwards.

    Args:
        split_gradients: `compute_gradients` for two disjoint sample sets, [2, 3, weight count].

    Returns:
        The two products, normalised like cosines; and a reliability from 0 to 1, which is the
        squared cosine between the two sets' g_I and g_N, or 0 if that cosine is negative.
    """
    step_gradients = np.hstack(list(split_gradients[:, :GLOBAL]))
    global_gradients = split_gradients[::-1, GLOBAL].ravel()
    norms = np.linalg.norm(step_gradients) * np.linalg.norm(global_gradients)
    products = step_gradients @ global_gradients / (norms + 1e-300)
    first, second = split_gradients[:, :GLOBAL].reshape(2, -1)
    agreement = first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300)
    return products, max(float(agreement), 0.0) ** 2


def compute_optimal_lcf_deg(products: Array) -> float:
    """Return the best LCF, from -90 to 90 degrees, for `products` = (g_G · g_I, g_G · g_N)."""
    return math.degrees(math.atan2(products[NEIGHBOURHOOD], max(products[OWN], 0.0)))


@dataclass
class LcfEstimator:
    """Moves the mean LCF towards the optimum, estimated from many updates' noisy gradients.

    The field names are checkpoint keys.
    """

    mean_deg: float
    updates: int = 0
    block: Any = 0.0  # the sum of the current block's gradients
    noise: Any = 0.0  # a decayed sum, proportional to each weight's gradient variance
    products: Any = 0.0
    reliability: float = 0.0

    def update_mean(self, split_gradients: Array, max_step_deg: float) -> None:
        """Accumulate one update's gradients, and move `mean_deg` by at most `max_step_deg`.

        Args:
            split_gradients: As for `compute_gradient_alignment`.
            max_step_deg: The step limit. It is reduced while the total reliability is below 1.
        """
        split_gradients = split_gradients.astype(np.float64)
        self.updates += 1
        self.block = self.block + split_gradients
        difference = split_gradients[0] - split_gradients[1]
        self.noise = NOISE_DECAY * self.noise + np.square(difference)[:GLOBAL].sum(0)
        if self.updates % BLOCK_UPDATES == 0:
            # Normalise each weight's gradient by its noise, as Adam does.
            scale = np.sqrt(self.noise + 1e-4 * self.noise.mean() + 1e-300)
            products, reliability = compute_gradient_alignment(self.block / scale)
            self.block = 0.0
            decay = 1 - reliability / MEMORY_BLOCKS
            self.products = decay * self.products + reliability * products
            self.reliability = decay * self.reliability + reliability
        if step_limit_deg := max_step_deg * min(self.reliability, 1):
            error_deg = compute_optimal_lcf_deg(self.products) - self.mean_deg
            self.mean_deg += min(max(error_deg, -step_limit_deg), step_limit_deg)
