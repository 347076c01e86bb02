"""CoPO's neighbourhood reward."""

from typing import Any

import numpy as np

from jostle.runtime.grouping import sort_by_group
from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.common.jit import jit_no_refcount, release_gil


def compute_neighbourhood_reward(
    reward: Floats, position: Floats, group: Ints, radius: float
) -> Floats:
    """Return the mean reward of each row's neighbours, or 0 for a row that has none.

    Args:
        reward: Rewards, [rows].
        position: Positions, [rows, 2].
        group: Each row's group, [rows], typically identifying its replica and step. Only rows of
            the same group are neighbours. A negative group excludes the row, as for a life that has
            not acted yet.
        radius: The neighbourhood's radius, in the units of `position`.
    """
    members, starts = sort_by_group(group)
    mean = np.zeros(len(reward), np.float32)
    x = position[:, 0].take(members)
    y = position[:, 1].take(members)
    _average_neighbour_rewards(
        x, y, reward.take(members), members, starts, np.float32(radius**2), mean
    )
    return mean


@release_gil
@jit_no_refcount
def _average_neighbour_rewards(
    x: Floats, y: Floats, reward: Floats, members: Ints, starts: Ints, radius_sq: Any, mean: Floats
) -> None:
    """Write the neighbours' mean reward to `mean`. `x`, `y` and `reward` are sorted by group."""
    for index in range(len(starts) - 1):
        start = np.uint64(starts[index])
        end = np.uint64(starts[index + 1])
        for row in range(start, end):
            total = np.float32(0)
            count = 0
            for other in range(start, end):
                distance_sq = (x[other] - x[row]) ** 2 + (y[other] - y[row]) ** 2
                is_near = (distance_sq <= radius_sq) & (other != row)
                total += reward[other] * np.float32(is_near)
                count += is_near
            mean[members[row]] = total / max(count, 1)
