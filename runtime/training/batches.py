"""Builds a learner's batch from the fragments that the shards collected."""

from typing import Any

import numpy as np

from jostle.runtime.buffers import BufferPool
from jostle.runtime.grouping import sort_by_group
from jostle.runtime.messages import Fragment
from jostle.runtime.training.rewards import compute_neighbourhood_reward
from jostle.runtime.training.rollouts import combine_keys, merge_parts, merge_reports, sort_by_slot
from jostle.worlds.arrays import Array, Arrays, Floats, Ints
from jostle.worlds.common.jit import jit_kernel, jit_no_refcount, release_gil
from jostle.worlds.common.penalties import Penalties
from jostle.worlds.protocol import Status


class Batcher:
    """Stacks the agents' reports by seat. Used for agents that do their own learning."""

    @property
    def is_pipelined(self) -> bool:
        """Whether `batch` takes merged rollouts, and may run during the previous update."""
        return False

    def batch(self, fragments: list[Fragment], progress: float) -> Arrays:
        """Build the batch for one update.

        Args:
            fragments: One fragment from each shard.
            progress: The completed fraction of training, from 0 to 1.

        Returns:
            Named arrays for `Learner.learn`. If the result is empty, the update is skipped.
        """
        reports = [report for fragment in fragments for report in fragment.reports]
        return {name: np.stack([report[name] for report in reports]) for name in reports[0]}

    def state(self) -> dict[str, Any]:
        """Return the state to store in a checkpoint, as arrays and plain data."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Restore the result of `state`."""


class RolloutBatcher(Batcher):
    """Joins the agents' rollouts with the worlds' ledgers, as the columns of a `Rollouts`.

    The reward for a life's last action in a fragment arrives in the next fragment, so that row is
    carried over into the next batch.
    """

    def __init__(
        self,
        penalties: Penalties,
        radius_m: float,
        neighbour_count: int,
        critic_radius_m: float,
        team_by_seat: Ints,
    ) -> None:
        """Configure the reward computation.

        Args:
            penalties: Extra penalties by outcome, subtracted from the world's rewards.
            radius_m: The radius of the neighbourhood reward.
            neighbour_count: The number of nearest neighbours to list for a centralised critic.
            critic_radius_m: The maximum distance of those neighbours.
            team_by_seat: Each seat's team index, [seats]. Rewards are shared only within a team.
        """
        self._team_by_seat = team_by_seat
        self._penalties = penalties
        self._radius_m = radius_m
        self._neighbour_count = neighbour_count
        self._critic_radius_m = critic_radius_m
        self._carried_rows: Arrays = {}
        self._pool = BufferPool()

    @property
    def is_pipelined(self) -> bool:
        # An override of `batch` may read the reports by seat, or the learner's state.
        return type(self).batch is RolloutBatcher.batch

    def batch(self, fragments: list[Fragment], progress: float) -> Arrays:
        rows = self._merge_rows(fragments, progress)
        if not rows:
            return {}
        successor, last_rows = link_lives(
            rows["replica"], rows["seat"], rows["status"], rows["broken"]
        )
        carried_rows = last_rows[rows["status"][last_rows] <= Status.ACTING]
        self._carried_rows = {
            name: self._copy_rows(column, carried_rows) for name, column in rows.items()
        }
        self._carried_rows["step"][:] = -1
        self._carried_rows["broken"][:] = False

        step, status, _ = map(rows.pop, ("step", "status", "broken"))
        # Ended lives get a separate group from any that start in the same step.
        is_last_row = status > Status.ACTING.value
        timestep_group = 2 * combine_keys(step + 1, rows["replica"]) + is_last_row
        neighbours = find_nearest_neighbours(
            rows["position"], timestep_group, self._neighbour_count, self._critic_radius_m
        )
        rows |= {"timestep_group": timestep_group, "neighbours": neighbours}
        return rows | {"successor": successor, "ended": status == Status.ENDED.value}

    def state(self) -> dict[str, Any]:
        return self._carried_rows

    def restore(self, state: dict[str, Any]) -> None:
        self._carried_rows = state

    def _copy_rows(self, column: Array, rows: Ints) -> Array:
        """Return `column[rows]`, in pooled memory."""
        copy = self._pool.allocate_array((len(rows), *column.shape[1:]), column.dtype)
        return column.take(rows, 0, copy, mode="clip")  # the default mode would buffer the output

    def _merge_rows(self, fragments: list[Fragment], progress: float) -> Arrays:
        """Return the carried rows and the fragments' reported rows, in the order of a batch."""
        ledger = {
            name: np.concatenate([getattr(fragment.ledger, name) for fragment in fragments])
            for name in ("step", "replica", "seat", "status", "position", "reward", "outcome")
        }
        ledger["reward"] = self._compute_rewards(ledger, progress)
        del ledger["outcome"]

        rollouts = []
        ledger_rows = []  # for each of `rollouts`, its rows' indices in `ledger`
        if carried := self._carried_rows:
            rollouts.append(carried)
            ledger_rows.append(len(ledger["seat"]) + np.arange(len(carried["seat"])))
            ledger = {name: np.concatenate([ledger[name], carried[name]]) for name in ledger}
        offset = 0
        for fragment in fragments:
            merged = fragment.rollout or merge_reports(
                fragment.ledger, fragment.reports, self._pool
            )
            if rollout := dict(merged):
                ledger_rows.append(offset + rollout.pop("ledger_row"))
                rollouts.append(rollout)
            offset += len(fragment.ledger.seat)
        if not sum(map(len, ledger_rows)):
            return {}

        ledger_row = np.concatenate(ledger_rows)
        order = sort_by_slot(ledger["replica"].take(ledger_row), ledger["seat"].take(ledger_row))
        ledger_row = ledger_row.take(order)
        rows = {name: column.take(ledger_row, 0) for name, column in ledger.items()}
        return rows | merge_parts(rollouts, order, self._pool)

    def _compute_rewards(self, ledger: Arrays, progress: float) -> Floats:
        """Return the individual, neighbourhood and global reward of each ledger row, [rows, 3]."""
        team = self._team_by_seat.take(ledger["seat"])
        reward, centred_reward = self._penalize_rewards(ledger, team, progress)
        # The global reward always uses the full penalties. With partial ones a crash can raise it,
        # and the LCF would be optimised towards crashing.
        is_ramping = progress < self._penalties.ramp
        global_reward = self._penalize_rewards(ledger, team, 1)[1] if is_ramping else centred_reward
        group = combine_keys(combine_keys(ledger["step"], ledger["replica"]), team)
        group[ledger["status"] == Status.NEW.value] = -1
        neighbourhood_reward = compute_neighbourhood_reward(
            centred_reward, ledger["position"], group, self._radius_m
        )
        return np.stack([reward, neighbourhood_reward, global_reward], axis=1)

    def _penalize_rewards(
        self, ledger: Arrays, team: Ints, progress: float
    ) -> tuple[Floats, Floats]:
        """Return each row's penalised reward, and the same minus its team's mean reward per step.

        The shared rewards are built from the centred values. Otherwise a positive mean would reward
        a life for merely lasting longer.
        """
        penalty = self._penalties.compute_by_outcome(progress)
        reward = ledger["reward"] - penalty.take(ledger["outcome"])
        # The sums are taken per replica first, so that rounding does not depend on the sharding.
        replica = ledger["replica"]
        totals, counts = np.zeros((2, replica.max(initial=0) + 1, self._team_by_seat.max() + 1))
        _sum_rewards(reward, replica, team, ledger["status"], totals, counts)
        mean_by_team = (totals.sum(0) / np.maximum(counts.sum(0), 1)).astype(np.float32)
        return reward, reward - mean_by_team.take(team)


@release_gil
@jit_no_refcount
def _sum_rewards(
    reward: Floats, replica: Ints, team: Ints, status: Ints, totals: Floats, counts: Floats
) -> None:
    """Add each row that follows an action to `totals` and `counts`, both [replicas, teams]."""
    for row in range(len(reward)):
        if status[row] != Status.NEW.value:
            totals[replica[row], team[row]] += reward[row]
            counts[replica[row], team[row]] += 1


def link_lives(replica: Ints, seat: Ints, status: Ints, broken: Ints) -> tuple[Ints, Ints]:
    """Link each row to the next row of the same life.

    All arguments are [rows], in order of replica, seat and time.

    Args:
        broken: Whether the row's agent was restarted during the fragment. Such a row is never the
            successor of an unbroken row, since the rows between them were lost.

    Returns:
        The index of each row's successor, or -1; and the index of the last row of each seat of each
        replica.
    """
    same_seat = (replica[1:] == replica[:-1]) & (seat[1:] == seat[:-1])
    continues = (status[:-1] <= Status.ACTING.value) & (status[1:] != Status.NEW.value)
    linked = np.append(same_seat & continues & (broken[:-1] | ~broken[1:]), False)
    successor = np.where(linked, np.arange(1, len(seat) + 1), -1)
    return successor, np.flatnonzero(np.append(~same_seat, True))


def find_nearest_neighbours(position: Floats, group: Ints, max_count: int, radius: float) -> Ints:
    """Find each row's nearest neighbours among the other rows of its group.

    Args:
        position: Positions, [rows, 2].
        group: Each row's group index, [rows]. Rows of a negative group have no neighbours.
        max_count: The maximum number of neighbours for a row.
        radius: The maximum distance, in the units of `position`.

    Returns:
        Row indices, [rows, max_count], nearest first and padded with -1.
    """
    neighbours = np.full((len(group), max_count), -1)
    if max_count:
        _fill_nearest_neighbours(position, group, *sort_by_group(group), radius, neighbours)
    return neighbours


@release_gil
@jit_kernel
def _fill_nearest_neighbours(
    position: Floats, group: Ints, members: Ints, starts: Ints, radius: float, neighbours: Ints
) -> None:
    """Fill each row of `neighbours` by insertion sort on the squared distance."""
    max_count = neighbours.shape[1]
    distances_sq = np.empty(max_count)
    for row in members:
        distances_sq[:] = radius**2
        for other in members[starts[group[row]] : starts[group[row] + 1]]:
            distance_sq = (position[other, 0] - position[row, 0]) ** 2
            distance_sq += (position[other, 1] - position[row, 1]) ** 2
            if other == row or distance_sq >= distances_sq[-1]:
                continue
            rank = max_count - 1
            while rank and distances_sq[rank - 1] > distance_sq:
                distances_sq[rank] = distances_sq[rank - 1]
                neighbours[row, rank] = neighbours[row, rank - 1]
                rank -= 1
            distances_sq[rank] = distance_sq
            neighbours[row, rank] = other
