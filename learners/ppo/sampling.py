"""Samples the rows of minibatches, with priorities and importance weights."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from jostle.learners.compilation import jit_loop
from jostle.learners.protocol import Array


class SampledRows(NamedTuple):
    """Row indices in a batch and their importance weights, both [policies, samples]."""

    rows: Array
    weight: Array


def sample_systematic(probability: Array, count: int, rng: np.random.Generator) -> Array:
    """Sample `count` indices by systematic resampling, and return them in random order.

    Each index occurs within 1 of its expected count. `probability` need not be normalised.
    """
    indices = _resample_in_order(probability, count, rng.uniform(1e-6, 1 - 1e-6))
    rng.shuffle(indices)
    return indices


@jit_loop
def _resample_in_order(probability: Array, count: int, offset: float) -> Array:
    """Return the index at each of `count` evenly spaced points of the cumulative distribution."""
    total = 0.0
    for value in probability:
        total += value
    # Count the indices that end before each point. A loop over each one's points would branch.
    indices = np.zeros(count + 1, np.int64)
    scale = count / total
    cumulative = 0.0
    for value in probability[:-1]:
        cumulative += value
        indices[min(max(int(cumulative * scale + offset), 0), count)] += 1
    for point in range(1, count):
        indices[point] += indices[point - 1]
    return indices[:count]


def sample_rows(
    rows: Array,
    policy_index: Array,
    probability: Array,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> SampledRows:
    """Sample rows for each policy, from that policy's own candidates.

    Args:
        rows: The candidates' indices in the batch, [candidates].
        policy_index: The policy that each candidate belongs to, [candidates].
        probability: Each candidate's unnormalised sampling probability, [candidates].
        shape: The number of policies, and the number of samples for each.
        rng: Spawns an independent generator for each policy.

    Returns:
        The samples. The weights are 0 for a policy that has no candidates.
    """
    policy_count, sample_count = shape
    sampled = SampledRows(np.zeros(shape, np.int64), np.zeros(shape, np.float32))
    for index, policy_rng in enumerate(rng.spawn(policy_count)):
        candidates = policy_index == index if policy_count > 1 else slice(None)
        if len(policy_probability := probability[candidates]):
            indices = sample_systematic(policy_probability, sample_count, policy_rng)
            sampled.rows[index] = rows[candidates][indices]
            sampled.weight[index] = policy_probability.mean() / policy_probability[indices]
    return sampled


def select_rows(table: Tensor, rows: Tensor | slice) -> Tensor:
    """Return `table[rows]`, using the faster `index_select` for a tensor of indices."""
    if isinstance(rows, slice):
        return table[rows]
    return table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])
