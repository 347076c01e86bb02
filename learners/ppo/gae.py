"""Generalised advantage estimation (Schulman et al., 2016) over linked rows."""

import numpy as np

from jostle.learners.compilation import jit_loop
from jostle.learners.protocol import Array


@jit_loop
def compute_gae(
    reward: Array, value: Array, successor: Array, ended: Array, discount: float, gae_lambda: float
) -> Array:
    """Compute GAE for several rewards at once.

    With `j = successor[i]`, `A[i] = δ + γ λ A[j]` and `δ = r[j] + γ V[j] − V[i]`.

    Args:
        reward: [rows, rewards]. Row `j` holds the reward for the action of row `i`.
        value: The critics' predictions, [rows, rewards].
        successor: The index of the same life's next row, which must be greater, or -1, [rows].
        ended: Whether the life terminated at this row, [rows]. If so its value counts as 0. After a
            truncation or at the end of a fragment, the return is bootstrapped from it.
        discount: γ.
        gae_lambda: λ.

    Returns:
        Advantages, [rows, rewards], which are 0 for rows without a successor.
    """
    advantage = np.zeros_like(value)
    for row in range(len(value) - 1, -1, -1):
        next_row = successor[row]
        if next_row < 0:
            continue
        for column in range(value.shape[1]):
            future = value[next_row, column] + gae_lambda * advantage[next_row, column]
            discounted = 0.0 if ended[next_row] else discount * future
            advantage[row, column] = reward[next_row, column] + discounted - value[row, column]
    return advantage
