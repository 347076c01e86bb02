"""Adam, with Muon's orthogonalised updates for the weight matrices of hidden layers.

`torch.optim` has both, but its Muon handles one matrix at a time in bfloat16, which most CPUs
emulate slowly. Importing its optimizers also adds seconds to start-up.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.learners.protocol import Array
from jostle.learners.settings import PpoSettings

MOMENTUM = 0.9
VARIANCE_DECAY = 0.999
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Jordan et al., "Muon", 2024
NEWTON_SCHULZ_STEPS = 4
LR_DECAY_UPDATES = 150  # after this many updates, the learning rates have fallen by a factor of √2
MIN_LINEAR_DECAY = 0.02


def compute_lr_scale(settings: PpoSettings, progress: float, update_count: int) -> float:
    """Return the learning-rate multiplier, which is 1 unless `settings.anneal` is set.

    It decays with the inverse square root of `update_count`, and linearly over the last
    `settings.lr_decay_fraction` of the run. `progress` is the completed fraction of the run.
    """
    if not settings.anneal:
        return 1.0
    linear_decay = min((1 - progress) / settings.lr_decay_fraction, 1)
    return max(linear_decay, MIN_LINEAR_DECAY) / math.sqrt(1 + update_count / LR_DECAY_UPDATES)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix to about 1, with a Newton-Schulz iteration."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalize_matrices(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Optimizer:
    """Owns and updates the weights of a stack of networks.

    Attributes:
        flat: All weights, [networks, weight count], so that an update takes few operations.
        weights: Views of `flat` with the original shapes, which require gradients.
        state_tensors: The tensors that a step modifies: `flat` and its two moments.
    """

    def __init__(
        self, arrays: dict[str, Array], settings: PpoSettings, device: torch.device
    ) -> None:
        """Copy `arrays` to `device`. They are weight, bias, weight, ..., each [networks, ...]."""
        self._settings = settings
        self._shapes = {name: arrays[name].shape for name in arrays}
        self._sizes = [math.prod(shape[1:]) for shape in self._shapes.values()]
        self._muon_indices = range(0, len(arrays) - 2, 2) if settings.optimiser == "muon" else ()
        self.flat = torch.tensor(_flatten_arrays(list(arrays.values())), device=device)
        self.weights = [part.detach().requires_grad_() for part in self._split_weights(self.flat)]
        self._momentum = torch.zeros_like(self.flat)
        self._variance = torch.zeros_like(self.flat)
        self.state_tensors = self.flat, self._momentum, self._variance
        self._step_count = 0

    def schedule_steps(self, count: int, lr_scale: float) -> Tensor:
        """Advance the step count by `count`, and return those steps' coefficients, [count, 3].

        They are Adam's bias corrections and `lr_scale`, the learning-rate multiplier. They are on
        the device, so that a captured graph can read each step's own.
        """
        steps = range(self._step_count + 1, self._step_count + count + 1)
        self._step_count += count
        learning_rate = self._settings.learning_rate
        coefficients = [
            [1 - VARIANCE_DECAY**step, learning_rate / (1 - MOMENTUM**step), lr_scale]
            for step in steps
        ]
        return torch.as_tensor(np.array(coefficients, np.float32), device=self.flat.device)

    def apply_gradients(self, loss: Tensor, coefficients: Tensor) -> None:
        """Take one step that reduces `loss`. Each network's gradient is clipped separately.

        Args:
            loss: A scalar function of `weights`.
            coefficients: This step's row of `schedule_steps`.
        """
        settings = self._settings
        variance_correction, adam_rate, lr_scale = coefficients.unbind()
        gradient = torch.cat(
            [part.flatten(1) for part in torch.autograd.grad(loss, self.weights)], 1
        )
        if max_norm := settings.gradient_clip:
            gradient /= (gradient.norm(dim=1, keepdim=True) / max_norm).clamp(min=1)
        self._momentum.lerp_(gradient, 1 - MOMENTUM)
        self._variance.lerp_(gradient.square(), 1 - VARIANCE_DECAY)

        scale = (self._variance / variance_correction).sqrt_().add_(1e-8)
        step = (self._momentum / scale).mul_(adam_rate)
        steps = self._split_weights(step)
        directions = self._split_weights(gradient.lerp_(self._momentum, MOMENTUM))
        for index in self._muon_indices:
            steps[index].copy_(orthogonalize_matrices(directions[index]) * settings.muon_rate)
        self.flat.addcmul_(step, lr_scale, value=-1)

    def to_named_arrays(self, flat: Array) -> dict[str, Array]:
        """Split a host copy of `self.flat` into arrays with their original names and shapes."""
        parts = np.split(flat.reshape(self.flat.shape), np.cumsum(self._sizes[:-1]), axis=1)
        shaped = zip(self._shapes.items(), parts, strict=True)
        return {name: part.reshape(shape).copy() for (name, shape), part in shaped}

    def get_state(self) -> dict[str, Any]:
        """Return the step count and the first and second moments, for a checkpoint."""
        moments = (
            self.to_named_arrays(moment.numpy(force=True))
            for moment in (self._momentum, self._variance)
        )
        return {
            "steps": self._step_count,
            "moments": [array for moment in moments for array in moment.values()],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`, which may come from another device."""
        self._step_count = state["steps"]
        moments = state["moments"]
        array_count = len(self._shapes)
        self._momentum.copy_(torch.tensor(_flatten_arrays(moments[:array_count])))
        self._variance.copy_(torch.tensor(_flatten_arrays(moments[array_count:])))

    def _split_weights(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split_with_sizes(self._sizes, dim=1)
        return [part.view(shape) for part, shape in zip(parts, self._shapes.values(), strict=True)]


def _flatten_arrays(arrays: list[Array]) -> Array:
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)
