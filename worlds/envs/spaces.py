"""Build a world's Gymnasium spaces, and validate actions from external trainers."""

import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSpec


def build_observation_space(spec: WorldSpec) -> spaces.Box:
    """Return the `Box` of one agent's observation."""
    return spaces.Box(spec.observation_low, spec.observation_high)


def build_action_space(spec: WorldSpec) -> spaces.Space:
    """Return one agent's action space: `Discrete`, or a `Box` from −1 to 1."""
    if spec.action_choices:
        return spaces.Discrete(spec.action_choices)
    return spaces.Box(-1.0, 1.0, (spec.action_size,))


def select_valid_actions(
    actions: Array, used_rows: Ints, spec: WorldSpec, get_agent_name: Callable[[int], str]
) -> Array:
    """Select and validate rows of `actions`, and convert them to the world's action format.

    Args:
        actions: Shape [rows, action_size]. Continuous values are clipped to [−1, 1].
        used_rows: The indices to select, in the world's order.
        get_agent_name: Maps a row index to the name used in an error message.

    Raises:
        InputError: A selected action is not finite, or is not a valid discrete choice.
    """
    selected, invalid_row = _select_and_clip(
        np.ascontiguousarray(actions, np.float32), used_rows, spec.action_choices
    )
    if invalid_row >= 0:
        raise _build_action_error(get_agent_name(invalid_row), actions[invalid_row], spec)
    return selected[:, 0].astype(np.int64) if spec.action_choices else selected


def stack_named_actions(actions: dict[str, ArrayLike | None], spec: WorldSpec) -> Array:
    """Stack and validate actions that are keyed by agent name, in the dictionary's order.

    Raises:
        InputError: An action is None, or is not in the action space.
    """
    stacked = np.empty((len(actions), spec.action_size), np.float32)
    for row, (name, action) in enumerate(actions.items()):
        if action is None:
            raise InputError(f"{name} must act in this step, but has no action")
        values = np.asarray(action)
        if values.size != spec.action_size or values.dtype.kind not in "biuf":
            raise _build_action_error(name, action, spec)
        stacked[row] = values.ravel()
    return select_valid_actions(stacked, np.arange(len(stacked)), spec, list(actions).__getitem__)


def _build_action_error(agent_name: str, action: object, spec: WorldSpec) -> InputError:
    return InputError(f"{agent_name}'s action {action} is not in {build_action_space(spec)}")


@jit_kernel
def _select_and_clip(actions: Floats, used_rows: Ints, choice_count: int) -> tuple[Floats, int]:
    """Return the selected, clipped actions, and the first invalid row's index or −1."""
    selected = np.empty((len(used_rows), actions.shape[1]), np.float32)
    for index, row in enumerate(used_rows):
        for axis in range(actions.shape[1]):
            value = actions[row, axis]
            if not math.isfinite(value) or (
                choice_count and not 0 <= value == int(value) < choice_count
            ):
                return selected, row
            selected[index, axis] = value if choice_count else min(max(value, -1), 1)
    return selected, -1
