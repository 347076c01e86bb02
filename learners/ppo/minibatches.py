"""Move a batch to the learner's device, and draw an update's samples from it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from jostle.learners.compilation import jit_loop
from jostle.learners.objectives import Samples
from jostle.learners.ppo.networks import select_hidden_dtype
from jostle.learners.ppo.sampling import sample_rows, select_rows
from jostle.learners.protocol import Array
from jostle.learners.rollouts import Rollouts
from jostle.learners.settings import PpoSettings


class DeviceBatch(NamedTuple):
    """A batch, with the derived arrays that several steps of an update need."""

    rollouts: Rollouts
    inputs: Tensor  # `rollouts.inputs` on the device, in the dtype of the hidden layers
    action: Tensor
    log_prob: Tensor
    rows: Array  # the trainable rows: those whose action's reward is known
    policy_index: Array  # the policy that each of `rows` belongs to
    policy_count: int

    def to_tensor(self, array: Array) -> Tensor:
        """Return `array` on the batch's device. On the CPU it shares memory."""
        return torch.as_tensor(array, device=self.inputs.device)


class Minibatches(NamedTuple):
    """An update's samples on the device. Both fields are [minibatches, policies, rows]."""

    rows: Tensor  # indices in the batch
    weight: Tensor  # importance weights


def prepare_batch(
    rollouts: Rollouts, policy_count: int, precision: str, device: torch.device
) -> DeviceBatch:
    """Copy `rollouts` to `device`, and find its trainable rows."""
    rows = np.flatnonzero(rollouts.successor >= 0)
    policy_by_seat = np.arange(rollouts.seat.max(initial=0) + 1) % policy_count
    dtype = select_hidden_dtype(precision, device)
    return DeviceBatch(
        rollouts,
        inputs=torch.as_tensor(rollouts.inputs, device=device).to(dtype),
        action=torch.as_tensor(rollouts.action, device=device),
        log_prob=torch.as_tensor(rollouts.log_prob, device=device),
        rows=rows,
        policy_index=policy_by_seat.take(rollouts.seat.take(rows)),
        policy_count=policy_count,
    )


def sample_minibatches(
    data: DeviceBatch, advantage: Array, ppo: PpoSettings, rng: np.random.Generator
) -> tuple[Minibatches, Array]:
    """Sample the minibatches of all epochs, prioritising rows by their absolute `advantage`.

    Returns:
        The minibatches, and a host array of all sampled rows.
    """
    row_count = len(data.rows)
    rows_per_policy = math.ceil(min(ppo.minibatch, row_count) / data.policy_count)
    minibatch_rows = rows_per_policy * data.policy_count
    minibatch_count = max(round(ppo.epochs * row_count / minibatch_rows), 1)
    priority = np.abs(advantage[data.rows])
    fraction = ppo.prioritized_fraction
    probability = 1 - fraction + fraction * priority / (priority.mean() + 1e-12)
    shape = data.policy_count, minibatch_count * rows_per_policy
    sampled = sample_rows(data.rows, data.policy_index, probability, shape, rng)
    split_shape = data.policy_count, minibatch_count, rows_per_policy
    minibatches = Minibatches._make(
        data.to_tensor(np.ascontiguousarray(column.reshape(split_shape).swapaxes(0, 1)))
        for column in sampled
    )
    return minibatches, sampled.rows


def sample_disjoint_sets(
    data: DeviceBatch, advantage: Array, max_sample_count: int, rng: np.random.Generator
) -> list[Samples]:
    """Draw two uniform sets of samples that share no row, with `advantage`, [rows, 3], centred."""
    mean_advantage = _compute_mean_row(advantage, data.rows)
    sample_count = min(max_sample_count, len(data.rows) // 2)
    shape = data.policy_count, math.ceil(sample_count / data.policy_count)
    sets = []
    for half in slice(0, None, 2), slice(1, None, 2):
        rows = data.rows[half]
        sampled = sample_rows(rows, data.policy_index[half], np.ones(len(rows)), shape, rng)
        row = data.to_tensor(sampled.rows)
        samples = Samples(
            row=row,
            inputs=select_rows(data.inputs, row),
            action=select_rows(data.action, row),
            log_prob=select_rows(data.log_prob, row),
            advantage=data.to_tensor(advantage.take(sampled.rows, 0) - mean_advantage),
            weight=data.to_tensor(sampled.weight),
        )
        sets.append(samples)
    return sets


@jit_loop
def _compute_mean_row(table: Array, rows: Array) -> Array:
    """Return `table[rows].mean(0)` as float32, which numpy computes slowly for few columns."""
    mean = np.zeros(table.shape[1], np.float32)
    for column in range(len(mean)):
        total = np.float32(0)
        for row in rows:
            total += table[row, column]
        mean[column] = total / len(rows)
    return mean
