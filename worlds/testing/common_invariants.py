"""Invariants of every world. Each check raises `BrokenInvariantError` on a violation."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from jostle.worlds.protocol import Outcome, Rows, Status
from jostle.worlds.testing.random_rollout import (
    RecordedRollout,
    WorldFactory,
    assert_invariant,
    find_differing_column,
    record_rollout,
)


def check_lives(rollout: RecordedRollout) -> None:
    """Check that each life starts once in a free seat, stays there, and has one terminal row."""
    conserved = "agents are conserved"
    life_by_seat: dict[tuple[int, int], int] = {}
    started: set[tuple[int, int]] = set()
    ended: set[tuple[int, int]] = set()
    for step, rows in enumerate(rollout.rows):
        step_lives: set[tuple[int, int]] = set()
        columns = np.stack([rows.replica, rows.seat, rows.life, rows.status, rows.outcome], axis=1)
        for replica, seat, life, status, outcome in columns.tolist():
            key = (replica, life)
            context = f"step {step}, replica {replica}, seat {seat}: life {life}"
            assert_invariant(
                key not in ended, "no acting after the end", f"{context} has already ended"
            )
            exists = replica in rollout.setup.replica_ids and 0 <= seat < rollout.spec.seats
            assert_invariant(
                exists, conserved, f"{context} is in a seat or replica that does not exist"
            )
            assert_invariant(key not in step_lives, conserved, f"{context} has two rows")
            step_lives.add(key)
            if status == Status.NEW:
                assert_invariant(key not in started, conserved, f"{context} begins twice")
                assert_invariant(
                    (replica, seat) not in life_by_seat,
                    conserved,
                    f"{context} took an occupied seat",
                )
                life_by_seat[replica, seat] = life
                started.add(key)
            assert_invariant(
                life_by_seat.get((replica, seat)) == life, conserved, f"{context} never began there"
            )
            if status >= Status.ENDED:
                assert_invariant(
                    outcome != Outcome.NONE, conserved, f"{context} ends with no outcome"
                )
                del life_by_seat[replica, seat]
                ended.add(key)
    if rollout.over:
        assert_invariant(
            not rollout.setup.training, conserved, "the world is over, although it is training"
        )
        assert_invariant(
            not life_by_seat,
            conserved,
            f"the world is over, and {len(life_by_seat)} lives never ended",
        )
        finished_replicas = {replica for replica, _ in ended}
        assert_invariant(
            finished_replicas == set(rollout.setup.replica_ids),
            conserved,
            "a replica was never played",
        )


def check_values(rollout: RecordedRollout) -> None:
    """Check that values are finite, observations are in bounds, and first rows have no reward."""
    invariant = "observations are finite and in bounds"
    rows = Rows.joined(rollout.rows)
    for name in ("observation", "reward", "position", "heading"):
        assert_invariant(
            np.isfinite(getattr(rows, name)).all(), invariant, f"{name} holds NaN or infinity"
        )
    low = rollout.spec.observation_low
    high = rollout.spec.observation_high
    outside = ((rows.observation < low) | (rows.observation > high)).any(axis=0)
    assert_invariant(
        not outside.any(), invariant, f"values {np.flatnonzero(outside)} leave their bounds"
    )
    has_initial_reward = rows.reward[rows.status == Status.NEW].any()
    assert_invariant(not has_initial_reward, "rows are well formed", "a new life has a reward")


def check_determinism(factory: WorldFactory, rollout: RecordedRollout, action_noise: float) -> None:
    """Check that a world built from `rollout.setup` repeats `rollout`, even after earlier use."""
    with closing(factory(rollout.setup)) as world:
        record_rollout(world, 3, action_noise=1.0)
        second_rollout = record_rollout(world, len(rollout.actions), action_noise)
    _require_equal(rollout.rows, second_rollout.rows, "same seed, same run", "a second run")


def check_restore(factory: WorldFactory, rollout: RecordedRollout) -> None:
    """Check that a new world, restored from a state saved halfway, finishes `rollout` exactly."""
    halfway = len(rollout.actions) // 2
    with closing(factory(rollout.setup)) as world:
        world.reset()
        for actions in rollout.actions[:halfway]:
            world.step(actions)
        state = world.state()
        for actions in rollout.actions[halfway:]:  # these steps must not modify the saved state
            world.step(actions)
    assert state is not None
    with closing(factory(rollout.setup)) as world:
        world.restore(state)
        # Compare after each step, since the recorded actions are invalid once the rows differ.
        for step, actions in enumerate(rollout.actions[halfway:], halfway + 1):
            column = find_differing_column(rollout.rows[step], world.step(actions))
            message = f"saved after step {halfway}, step {step} has another {column}"
            assert_invariant(not column, "save and restore", message)


def check_independence(
    factory: WorldFactory, rollout: RecordedRollout, action_noise: float
) -> None:
    """Check that the last replica of `rollout` gives the same rows when it runs alone."""
    replica = rollout.setup.replica_ids[-1]
    with closing(factory(replace(rollout.setup, first_replica=replica, replicas=1))) as world:
        solo_rollout = record_rollout(world, len(rollout.actions), action_noise)
    batched_steps = _select_replica_steps(rollout, replica)
    solo_steps = _select_replica_steps(solo_rollout, replica)
    if not rollout.over:
        solo_steps = solo_steps[: len(batched_steps)]
    _require_equal(
        batched_steps, solo_steps, "replicas are independent", f"replica {replica} alone"
    )


def _select_replica_steps(rollout: RecordedRollout, replica: int) -> list[Rows]:
    """Return the rows of `replica`, sorted by life id, for each step in which it has any."""
    steps = []
    for rows in rollout.rows:
        row_indices = np.flatnonzero(rows.replica == replica)
        if len(row_indices):
            steps.append(rows.select(row_indices[np.argsort(rows.life[row_indices])]))
    return steps


def _require_equal(
    expected: list[Rows], actual: list[Rows], invariant: str, description: str
) -> None:
    for step, pair in enumerate(zip(expected, actual, strict=False)):
        column = find_differing_column(*pair)
        assert_invariant(
            not column, invariant, f"{description} has another {column} at step {step}"
        )
    assert_invariant(
        len(expected) == len(actual),
        invariant,
        f"{description} takes {len(actual)} steps, not {len(expected)}",
    )
