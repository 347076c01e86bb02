"""Estimates episode statistics, such as outcome rates and returns, from training ledgers."""

from typing import Any

import numpy as np

from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.common.jit import jit_kernel, release_gil
from jostle.worlds.metrics import EpisodeStatistics
from jostle.worlds.protocol import Ledger, Outcome, Status

WINDOW_LIVES = 1000  # time constant of the exponential decay, in lives at each age
MIN_ENDED_FRACTION = 0.95  # of lives with a known outcome, before any estimate is reported
_STEPS, _DISTANCE, _REWARD, _OUTCOMES = range(4)  # columns of the life table


def count_agent_steps(ledger: Ledger) -> int:
    """Return the number of rows in `ledger` that required an action."""
    return int(np.count_nonzero(ledger.status <= Status.ACTING.value))


def create_life_table() -> Floats:
    """Return an empty life table, [1, columns]. It grows to one row for each age in steps."""
    return np.zeros((1, _OUTCOMES + len(Outcome)))


class EpisodeStatisticsTracker:
    """Estimates the expected outcome, length and return of a life under the current policy.

    Averaging over completed lives would be biased, since the shortest end first. This keeps a life
    table instead: the rate of each outcome at each age, among the lives that reached that age. The
    estimates include the effect of training aids.
    """

    def __init__(self, replica_count: int, seat_count: int) -> None:
        self._state: Arrays = {
            "last_position": np.zeros((replica_count, seat_count, 2), np.float32),
            "age": np.zeros((replica_count, seat_count), np.int64),
            "by_age": create_life_table(),
        }

    def add_ledgers(self, ledgers: list[Ledger], replica_steps: int) -> EpisodeStatistics:
        """Add one round's ledgers, and return the updated estimates.

        Args:
            ledgers: One ledger from each shard.
            replica_steps: The world steps that they cover, summed over replicas.

        Returns:
            The expected values for one life. The outcome probabilities are all 0 until they sum to
            at least `MIN_ENDED_FRACTION`.
        """
        state = self._state
        table = self._state["by_age"]
        age_count = state["age"].max() + max(ledger.step.max(initial=0) for ledger in ledgers) + 2
        table = np.pad(table, ((0, max(age_count - len(table), 0)), (0, 0)))
        increments = np.zeros_like(table)
        for ledger in ledgers:
            _accumulate_by_age(ledger, state["last_position"], state["age"], increments)
        table = state["by_age"] = table * np.exp(-increments[:, :1] / WINDOW_LIVES) + increments

        per_step = table / np.maximum(table[:, :1], 1e-300)
        survival = np.cumprod(1 - per_step[:, _OUTCOMES:].sum(axis=1))
        expected = np.concatenate([[1], survival[:-1]]) @ per_step
        outcomes = expected[_OUTCOMES:]
        totals = expected[:_OUTCOMES]
        mean_agent_count = max(increments[:, _STEPS].sum(), 1) / replica_steps
        is_known = outcomes.sum() >= MIN_ENDED_FRACTION
        return EpisodeStatistics(
            outcomes * is_known, totals, max(totals[_STEPS], 1) / mean_agent_count
        )

    def get_state(self) -> dict[str, Any]:
        """Return the tracker's arrays, for a checkpoint."""
        return self._state

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a copy of the result of `get_state`."""
        self._state = {name: state[name].copy() for name in self._state}


@release_gil
@jit_kernel
def _accumulate_by_age(ledger: Ledger, last_position: Floats, ages: Ints, by_age: Floats) -> None:
    """Add each row to the life table `by_age`, and update `last_position` and `ages`."""
    for row in range(len(ledger.seat)):
        replica = ledger.replica[row]
        seat = ledger.seat[row]
        x = ledger.position[row, 0]
        y = ledger.position[row, 1]
        dx = x - last_position[replica, seat, 0]
        dy = y - last_position[replica, seat, 1]
        last_position[replica, seat, 0] = x
        last_position[replica, seat, 1] = y
        if ledger.status[row] == Status.NEW.value:
            ages[replica, seat] = 0
            continue
        age = ages[replica, seat]
        ages[replica, seat] += 1
        by_age[age, _STEPS] += 1
        by_age[age, _DISTANCE] += np.sqrt(dx * dx + dy * dy)
        by_age[age, _REWARD] += ledger.reward[row]
        outcome = ledger.outcome[row]
        if ledger.status[row] > Status.ACTING.value and outcome != Outcome.INTERRUPTED.value:
            by_age[age, _OUTCOMES + outcome] += 1
