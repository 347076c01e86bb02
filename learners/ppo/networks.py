"""The policy and critic networks in torch, as pure functions of their weights."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from jostle.agents.neural.action_sampling import LOG_STD_RANGE, MASKED_LOGIT, ActionHeads
from jostle.agents.neural.policy import layers
from jostle.learners.protocol import Array

BFLOAT16_ROW_STEP = 128  # pad row counts, since oneDNN caches megabytes for each shape

Weights = Sequence[Tensor]  # weight, bias, weight, bias, ...; each is [networks, ...]


def select_hidden_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype of the hidden layers for the setting `ppo.precision`.

    "auto" selects bfloat16 on a CPU with native support, where it multiplies four times as fast.
    """
    has_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    use_bfloat16 = has_bfloat16 if precision == "auto" else precision == "bfloat16"
    return torch.bfloat16 if use_bfloat16 else torch.float32


def get_network_arrays(arrays: dict[str, Array], *networks: str) -> dict[str, Array]:
    """Return the weights and biases of the named `networks`, in the order of `Weights`."""
    return {
        f"{network}.{depth}.{part}": array
        for network in networks
        for depth, layer in enumerate(layers(arrays, network))
        for part, array in layer._asdict().items()
    }


def apply_mlp(weights: Weights, inputs: Tensor, activation: str) -> Tensor:
    """Apply a stack of independent multi-layer perceptrons, each to its own rows.

    Args:
        weights: The layers' weights and biases.
        inputs: [networks, rows, inputs]. The hidden layers compute in this tensor's dtype.
        activation: "relu" or "tanh".

    Returns:
        Outputs, [networks, rows, outputs], in the dtype of the weights.
    """
    activate = torch.tanh_ if activation == "tanh" else torch.relu_
    *hidden, (last_weight, last_bias) = zip(weights[::2], weights[1::2], strict=True)
    row_count = inputs.shape[1]
    if inputs.dtype == torch.bfloat16 and (padding := -row_count % BFLOAT16_ROW_STEP):
        inputs = torch.nn.functional.pad(inputs, (0, 0, 0, padding))
    for weight, bias in hidden:
        inputs = activate(torch.baddbmm(bias.to(inputs.dtype), inputs, weight.to(inputs.dtype)))
    return torch.baddbmm(last_bias, inputs[:, :row_count].to(last_weight.dtype), last_weight)


class Gaussian(NamedTuple):
    """A diagonal Gaussian distribution over the last axis."""

    mean: Tensor
    log_std: Tensor

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log-density of `action` without the constant term, as agents record it."""
        deviation = (action - self.mean) * (-self.log_std).exp()
        return -(0.5 * deviation.square() + self.log_std).sum(-1)

    def entropy(self) -> Tensor:
        """Return the entropy, without the constant term."""
        return self.log_std.sum(-1)


class Categorical(NamedTuple):
    """A categorical distribution over the last axis."""

    log_probs: Tensor

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log-probability of `action`, which holds option indices as [..., 1]."""
        return self.log_probs.gather(-1, action.long()).squeeze(-1)

    def entropy(self) -> Tensor:
        """Return the entropy in nats."""
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


class FactoredDistribution(NamedTuple):
    """A product of a Gaussian over the continuous axes and independent categorical choices.

    An action holds the continuous axes, then one index for each choice, then any padding.
    """

    axes: Gaussian
    choices: list[Categorical]

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the joint log-probability of `action`, without the Gaussian's constant term."""
        axis_count = self.axes.mean.shape[-1]
        pairs = zip(self.choices, action[..., axis_count:].split(1, dim=-1), strict=False)  # type: ignore[no-untyped-call]
        gaussian_log_prob = self.axes.log_prob(action[..., :axis_count])
        return sum((choice.log_prob(index) for choice, index in pairs), gaussian_log_prob)

    def entropy(self) -> Tensor:
        """Return the sum of the factors' entropies."""
        return sum((choice.entropy() for choice in self.choices), self.axes.entropy())


class PolicyNetwork(NamedTuple):
    """The policy's architecture, which maps weights and inputs to an action distribution."""

    activation: str
    heads: ActionHeads

    def __call__(self, weights: Weights, inputs: Tensor) -> FactoredDistribution:
        """Return the action distribution for `inputs`, [policies, rows, inputs]."""
        output = apply_mlp(weights, inputs, self.activation)
        heads = self.heads
        mean = output[..., : heads.axes]
        log_std = output[..., heads.axes : 2 * heads.axes]
        axes = Gaussian(mean, log_std.clamp(*LOG_STD_RANGE))
        logits = output[..., heads.logits]
        if heads.mask is not None:
            logits = logits.masked_fill(inputs[..., heads.mask] == 0, MASKED_LOGIT)
        split = logits.split_with_sizes(heads.choices, dim=-1) if heads.choices else ()
        return FactoredDistribution(
            axes, [Categorical(choice_logits.log_softmax(-1)) for choice_logits in split]
        )
