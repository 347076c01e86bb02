"""Validates a policy population, and its compatibility with a world."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from jostle.agents.neural import teams
from jostle.agents.neural.policy import Policy, layers
from jostle.agents.population import Population
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSpec


class PolicyTraits(BaseModel):
    """The traits of every policy population. A `Features` class may require more."""

    activation: Literal["relu", "tanh"]
    eval_action: Literal["mean", "sampling"]
    action_choices: int = Field(ge=0)
    action_repeat: int = Field(ge=1, le=10)


def validate_policy(population: Population) -> None:
    """Check that `population` is a policy with valid traits and consistent, finite arrays.

    The kernels do not check bounds, so a loaded population must pass this before it is run.

    Raises:
        InputError: If a check fails.
    """
    if population.kind != "policy":
        raise InputError(f"this population holds {population.kind}, not a policy that can drive")
    try:
        validate_options(PolicyTraits, population.traits)
        for member in teams.split_members(population):
            _check_arrays(member)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"this population is damaged: {error}") from None


def _check_arrays(member: Population) -> None:
    policy = Policy(member)
    policy_layers = layers(member.arrays, "policy")
    size = len(policy.scaling.centre)
    width = policy.scaling.input_size
    heads = policy.heads
    expected: dict[str, tuple[int, ...]] = {"lcf_deg": (2,)}
    expected["observation_centre"] = expected["observation_gain"] = (size,)
    expected["negative_scale"] = (1 if policy.action_choices else policy.action_size,)
    for depth, layer in enumerate(policy_layers):
        input_width = width
        width = layer.bias.shape[-1]
        expected[f"policy.{depth}.weight"] = (policy.policy_count, input_width, width)
        expected[f"policy.{depth}.bias"] = (policy.policy_count, 1, width)
    is_padded = teams.get_member_team(member) is not None
    if not (
        (width >= heads.logits.stop if is_padded else width == heads.logits.stop)
        and min(heads.axes + 1, *heads.choices, (heads.mask_start or 0) + 1) > 0
        and 0 < heads.axes + len(heads.choices) <= policy.action_size
        and (heads.mask is None or heads.mask.stop <= size)
    ):
        raise InputError(f"its network has {width} outputs, which do not make an action")
    for name, shape in expected.items():
        array = member.arrays[name]
        if array.shape != shape or array.dtype != np.float32 or not array.size:
            raise InputError(f"{name} is not float32 of shape {shape}")
        if not np.isfinite(array).all():
            raise InputError(f"{name} is not finite")


def check_policy_fits(population: Population, spec: WorldSpec) -> None:
    """Check that `population` is a valid policy with the observations and actions of `spec`.

    Raises:
        InputError: If a check fails.
    """
    validate_policy(population)
    policy = Policy(teams.split_members(population)[0])
    input_size = len(policy.scaling.centre)
    policy_actions = _format_action_space(policy.action_size, policy.action_choices)
    world_actions = _format_action_space(spec.action_size, spec.action_choices)
    if (input_size, policy_actions) != (spec.observation_size, world_actions):
        raise InputError(
            f"this population does not fit the world: it takes {input_size} observation values "
            f"and gives {policy_actions}, but the world gives {spec.observation_size} and takes "
            f"{world_actions}"
        )


def _format_action_space(size: int, choices: int) -> str:
    return f"one of {choices} moves" if choices else f"{size} action values"
