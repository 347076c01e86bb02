"""Kernels that sort rows into groups. On small inputs they are ten times faster than numpy."""

import numpy as np

from jostle.worlds.arrays import Ints
from jostle.worlds.common.jit import jit_internal, jit_kernel, jit_no_refcount, release_gil
from jostle.worlds.protocol import Status


@release_gil
@jit_kernel
def sort_by_group(group: Ints) -> tuple[Ints, Ints]:
    """Sort row indices by `group` with a stable counting sort, omitting negative groups.

    Returns:
        `(members, starts)`, where the rows of group `g` are `members[starts[g] : starts[g + 1]]`.
    """
    starts = np.zeros(find_max(group) + 2, np.int64)
    for index in group:
        if index >= 0:
            starts[index + 1] += 1
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    members = np.empty(starts[-1], np.int64)
    next_free = starts.copy()
    for row, index in enumerate(group):
        if index >= 0:
            members[next_free[index]] = row
            next_free[index] += 1
    return members, starts


@jit_internal
def find_max(values: Ints) -> int:
    """Return the maximum of `values` and 0. numba takes most of a second to compile `np.max`."""
    maximum = 0
    for value in values:
        maximum = max(maximum, value)
    return maximum


@jit_kernel
def sort_by_seat(seat: Ints, status: Ints) -> tuple[Ints, Ints]:
    """Compute the permutations between a world's row order and the order by seat.

    Returns:
        The indices that sort the rows by seat, [rows]; and the indices that put the sorted rows'
        actions back in the world's order, [deciding rows].
    """
    order, _ = sort_by_group(seat)
    action_index = np.empty(len(seat), np.int64)
    action_count = 0
    write_index = 0
    for row in order:
        action_index[row] = action_count
        action_count += status[row] <= Status.ACTING.value
    for row in range(len(seat)):
        action_index[write_index] = action_index[row]
        write_index += status[row] <= Status.ACTING.value
    return order, action_index[:action_count]


def find_seat_spans(seat: Ints, status: Ints) -> Ints:
    """Find each seat's range among rows that are sorted by `seat`.

    Returns:
        An array of shape [4, seats present], holding each seat's index, its first row, its last row
        plus one, and its number of deciding rows.
    """
    spans = np.zeros((4, len(seat)), np.int64)  # returning an array from a kernel is slow
    return spans[:, : _fill_spans(seat, status, spans)]


@jit_no_refcount
def _fill_spans(seat: Ints, status: Ints, spans: Ints) -> int:
    """Fill the columns of `spans` for `find_seat_spans`, and return how many are used."""
    count = 0
    for row in range(len(seat)):
        if row == 0 or seat[row] != seat[row - 1]:
            spans[0, count] = seat[row]
            spans[1, count] = row
            count += 1
        spans[2, count - 1] = row + 1
        spans[3, count - 1] += status[row] <= Status.ACTING.value
    return count
