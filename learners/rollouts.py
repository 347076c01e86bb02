"""The batch of experience that a policy learns from."""

from typing import NamedTuple

from jostle.learners.protocol import Array, Batch


class Rollouts(NamedTuple):
    """A batch with one row for each step of each life. A life's rows are in time order."""

    replica: Array
    seat: Array
    timestep_group: Array  # an id shared by the rows of one step of one replica
    position: Array
    successor: Array  # the next row of the same life, or −1
    ended: Array  # the life terminated at this row; false for a truncation
    reward: Array  # [rows, 3]: individual, neighbourhood and global, for the previous action
    neighbours: Array  # [rows, neighbours]: the nearest rows at the same step, padded with −1
    inputs: Array
    lcf: Array  # the life's LCF φ, in radians
    action: Array
    log_prob: Array

    @classmethod
    def from_batch(cls, batch: Batch) -> Rollouts:
        """Select this class's fields from `batch`, ignoring any columns that custom agents add."""
        return cls._make(batch[name] for name in cls._fields)
