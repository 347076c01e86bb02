"""The policy's forward pass in numpy. `learners.ppo.networks` is the torch equivalent."""

from itertools import count, takewhile
from operator import index
from typing import Any, NamedTuple

import numpy as np

from jostle.agents.neural import teams
from jostle.agents.neural.action_sampling import (
    MASKED_LOGIT,
    ActionHeads,
    SampledActions,
    sample_categorical,
    sample_gaussian,
)
from jostle.agents.neural.dense import apply_dense
from jostle.agents.neural.driving_features import DrivingFeatures
from jostle.agents.neural.features import Features
from jostle.agents.population import Population
from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.protocol import Status
from jostle.worlds.teams import Team, encode_choices


class InputScaling(NamedTuple):
    """The sizes and scales of a policy's inputs, and its LCF distribution."""

    centre: Floats
    gain: Floats
    limit: float
    input_size: int
    action_size: int
    lcf_mean: float  # radians
    lcf_std: float


class Layer(NamedTuple):
    """One dense layer, stacked over policies. There is one policy unless each seat has its own."""

    weight: Floats  # [policies, inputs, outputs]
    bias: Floats  # [policies, 1, outputs]


def layers(arrays: Arrays, network: str) -> list[Layer]:
    """Return the layers stored in `arrays` as `NETWORK.0.weight`, `NETWORK.0.bias`, and so on."""
    names = (f"{network}.{depth}" for depth in count())
    present = takewhile(lambda name: f"{name}.weight" in arrays, names)
    return [Layer(arrays[f"{name}.weight"], arrays[f"{name}.bias"]) for name in present]


def select_features_class(traits: dict[str, Any]) -> type[Features]:
    """Return the `Features` class that a population's `traits` call for."""
    is_driver = traits.get("lidar_rays") or traits.get("standing_below") is not None
    return DrivingFeatures if is_driver else Features


class Policy:
    """A single-team population prepared for inference. It is stateless, so agents may share it."""

    def __init__(self, population: Population, *, training: bool = False) -> None:
        arrays = population.arrays
        traits = population.traits
        centre = arrays["observation_centre"]
        gain = arrays["observation_gain"]
        self.features = features = select_features_class(traits)(traits, centre, gain, training)
        self.action_size = len(arrays["negative_scale"])
        sizes = len(centre) + features.extra_input_count + 1, self.action_size
        lcf = np.radians(arrays["lcf_deg"]).tolist()
        self.scaling = InputScaling(centre, gain, features.limit, *sizes, *lcf)
        self.layers = layers(arrays, "policy")
        self.uses_tanh = traits["activation"] == "tanh"
        self.stochastic = training or traits["eval_action"] == "sampling"
        self.negative_scale = arrays["negative_scale"]
        self.policy_count = len(self.layers[0].weight)
        self.action_choices: int = traits["action_choices"]
        self.heads = get_action_heads(
            teams.get_member_team(population), self.action_size, self.action_choices
        )
        if "mask_start" in traits:  # from `WorldSpec.features`, in a world without teams
            self.heads = self.heads._replace(mask_start=index(traits["mask_start"]))
        self.is_continuous = self.heads.axes == self.action_size

    def forward(self, inputs: Floats, policy_index: int) -> Floats:
        """Apply network `policy_index` to `inputs`, [rows, inputs], and return [rows, outputs]."""
        *hidden, last = self.layers
        for weight, bias in hidden:
            inputs = apply_dense(
                inputs, weight[policy_index], bias[policy_index, 0], not self.uses_tanh
            )
            if self.uses_tanh:
                np.tanh(inputs, out=inputs)
        return apply_dense(inputs, last.weight[policy_index], last.bias[policy_index, 0], False)

    def sample_actions(
        self, inputs: Floats, noise: Floats, status: Ints, policy_index: int
    ) -> SampledActions:
        """Run the network, and sample continuous, discrete or mixed actions.

        Args:
            inputs: The policy inputs, [rows, inputs].
            noise: Standard normal noise, [rows, action size].
            status: Each row's `Status`, [rows].
            policy_index: Which of the stacked networks to use.
        """
        output = self.forward(inputs, policy_index)
        if self.is_continuous:
            return sample_gaussian(output, noise, self.stochastic, self.negative_scale, status)

        heads = self.heads
        deciding = status <= Status.ACTING.value
        choices = np.array(heads.choices, np.int64)
        axes = slice(heads.axes)
        choice_columns = slice(heads.axes, heads.axes + len(choices))
        logits = output[:, heads.logits].copy()
        if heads.mask is not None:
            logits[inputs[:, heads.mask] == 0] = MASKED_LOGIT
        indices, log_prob = sample_categorical(
            logits, choices, noise[:, choice_columns].copy(), self.stochastic
        )
        if self.action_choices:  # NaN becomes −1, which the runtime reports as invalid
            discrete = indices[deciding, 0]
            return SampledActions(
                np.where(np.isnan(discrete), -1, discrete).astype(np.int64), indices, log_prob
            )

        continuous = sample_gaussian(
            output, noise[:, axes].copy(), self.stochastic, self.negative_scale, status
        )
        actions = np.zeros_like(noise[deciding])
        raw_actions = np.zeros_like(noise)
        actions[:, axes] = continuous.actions
        actions[:, choice_columns] = encode_choices(indices[deciding], choices)
        raw_actions[:, axes] = continuous.raw_actions
        raw_actions[:, choice_columns] = indices
        return SampledActions(actions, raw_actions, continuous.log_prob + log_prob)


def get_action_heads(team: Team | None, action_size: int, action_choices: int) -> ActionHeads:
    """Return the output layout for `team`, or for the given action space if `team` is None."""
    if team is not None:
        return ActionHeads(team.axes, tuple(team.choices), team.mask_start)
    return ActionHeads(0, (action_choices,)) if action_choices else ActionHeads(action_size)
