"""Samples actions from a policy network's outputs, using pre-drawn noise."""

import math
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.protocol import Status

LOG_STD_RANGE = (-2.7, 0.5)  # the lower bound maintains exploration
MASKED_LOGIT = -1e9  # finite, so that a mask that excludes every option gives no NaN


class ActionHeads(NamedTuple):
    """The layout of a network's outputs: `axes` means, `axes` log deviations, then the logits."""

    axes: int
    choices: tuple[int, ...] = ()  # the option count of each discrete choice
    mask_start: int | None = None  # the first input of the action mask, where 1 allows an option

    @property
    def logits(self) -> slice:
        """The output columns that hold the logits of all choices."""
        return slice(2 * self.axes, 2 * self.axes + sum(self.choices))

    @property
    def mask(self) -> slice | None:
        """The input columns that hold the action mask, or None if there is no mask."""
        start = self.mask_start
        return None if start is None else slice(start, start + sum(self.choices))


class SampledActions(NamedTuple):
    """The actions for the world, and the raw samples that the learner needs."""

    actions: Array  # for the world: deciding rows only, scaled and clipped
    raw_actions: Floats  # unscaled samples, for every row
    log_prob: Floats  # of `raw_actions`, without the Gaussian's constant term


@jit_kernel
def sample_gaussian(
    output: Floats, noise: Floats, stochastic: bool, negative_scale: Floats, status: Ints
) -> SampledActions:
    """Sample continuous actions from a diagonal Gaussian.

    Args:
        output: Each axis's mean, then each axis's unclipped log standard deviation, [rows, at least
            2 * axes].
        noise: Standard normal noise, [rows, axes].
        stochastic: If false, the action is the mean.
        negative_scale: Each axis's multiplier for negative values, [axes].
        status: Each row's `Status`, [rows]. Only deciding rows get an action for the world.
    """
    row_count, axis_count = noise.shape
    actions = np.empty_like(noise)
    raw_actions = np.empty_like(noise)
    log_prob = np.zeros(row_count, np.float32)
    action_count = 0
    for row in range(row_count):
        for axis in range(axis_count):
            log_std = min(max(output[row, axis_count + axis], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
            deviation = noise[row, axis] if stochastic else 0.0
            value = raw_actions[row, axis] = output[row, axis] + math.exp(log_std) * deviation
            log_prob[row] -= 0.5 * deviation**2 + log_std
            if value < 0:
                value *= negative_scale[axis]
            # Not min and max, which would hide a NaN from the runtime's check.
            actions[action_count, axis] = math.copysign(1.0, value) if abs(value) > 1 else value
        action_count += status[row] <= Status.ACTING.value
    return SampledActions(actions[:action_count], raw_actions, log_prob)


@jit_kernel
def sample_categorical(
    logits: Floats, choices: Ints, noise: Floats, stochastic: bool
) -> tuple[Floats, Floats]:
    """Sample an option from each of several independent categorical distributions.

    Args:
        logits: The logits of all choices, concatenated, [rows, total options].
        choices: The number of options in each choice.
        noise: Standard normal noise, [rows, choices].
        stochastic: If false, the most probable option is selected.

    Returns:
        The option indices as floats, [rows, choices], which are NaN where the logits are; and the
        joint log-probabilities, [rows].
    """
    indices = np.empty_like(noise)
    log_prob = np.zeros(len(noise), np.float32)
    for row in range(len(noise)):
        start = 0
        for choice, option_count in enumerate(choices):
            choice_logits = logits[row, start : start + option_count]
            relative = choice_logits - choice_logits.max()
            cumulative = np.exp(relative).cumsum()
            uniform = 0.5 * math.erfc(-noise[row, choice] / math.sqrt(2))
            index = (
                (cumulative[:-1] < uniform * cumulative[-1]).sum()
                if stochastic
                else relative.argmax()
            )
            log_prob[row] += relative[index] - math.log(cumulative[-1])
            indices[row, choice] = math.nan if math.isnan(cumulative[-1]) else index
            start += option_count
    return indices, log_prob
