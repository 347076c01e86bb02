"""Computes actions from observations in a single kernel call, for evaluation.

With one row in each message, the calls between a policy's stages cost more than its arithmetic.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jostle.agents.neural.action_sampling import sample_gaussian
from jostle.agents.neural.dense import apply_dense
from jostle.agents.neural.features import Features
from jostle.agents.neural.perception import LifeState, ObservationPreprocessor, preprocess_rows
from jostle.agents.neural.policy import InputScaling, Policy
from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.common.numba_struct import StructRef, create_struct_ref


class _FusedPolicyState(NamedTuple):
    """The arrays and constants that `_compute_actions` needs."""

    scaling: InputScaling
    lives: LifeState
    stream_keys: tuple[int, int, int]
    layers: tuple[tuple[Floats, Floats], ...]
    stochastic: bool
    negative_scale: Floats


def build_fused_policy(
    policy: Policy, preprocessor: ObservationPreprocessor, seat: int
) -> Callable[..., Array] | None:
    """Return a function from (replica, life, status, observation) to the actions of `seat`.

    The function updates the life state of `preprocessor`. The result is None unless the policy has
    default features, ReLU activations and only continuous actions.
    """
    if type(policy.features) is not Features or policy.uses_tanh or not policy.is_continuous:
        return None
    policy_index = seat % policy.policy_count
    layers = tuple((weight[policy_index], bias[policy_index, 0]) for weight, bias in policy.layers)
    preprocessing = policy.scaling, preprocessor.lives, preprocessor.stream_keys
    return partial(
        _compute_actions,
        create_struct_ref(
            _FusedPolicyState(*preprocessing, layers, policy.stochastic, policy.negative_scale)
        ),
    )


@jit_kernel
def _compute_actions(
    state: StructRef[_FusedPolicyState],
    replica: Ints,
    life: Ints,
    status: Ints,
    observation: Floats,
) -> Array:
    scaling, lives, (seed, first_replica, seats_per_actor), layers, stochastic, negative_scale = (
        state.content
    )
    policy_inputs = preprocess_rows(
        scaling,
        lives,
        seed,
        first_replica,
        seats_per_actor,
        replica - first_replica,
        life,
        status,
        observation,
    )
    values = policy_inputs.inputs
    for depth, (weight, bias) in enumerate(layers):
        values = apply_dense(values, weight, bias, depth + 1 < len(layers))
    return sample_gaussian(
        values, policy_inputs.action_noise, stochastic, negative_scale, status
    ).actions
