"""Compares GAE on the batcher's output with values derived in the comments, for γ = λ = 0.5."""

import numpy as np
import pytest

from jostle.learners.ppo.gae import compute_gae
from jostle.runtime.messages import Fragment
from jostle.runtime.training.batches import RolloutBatcher
from jostle.worlds.common.penalties import Penalties
from jostle.worlds.protocol import Ledger, Outcome, Status

NEW, ACTING, ENDED, CUT_OFF = Status


def make_fragment(*rows, reported=None):
    """Build one seat's fragment from (step, status, reward, value). The value is the only input."""
    step, status, reward, value = map(np.array, zip(*rows, strict=True))
    zeros = np.zeros(len(rows), np.int32)
    outcome = np.where(status == ENDED, Outcome.CRASHED, Outcome.NONE).astype(np.int8)
    ledger = Ledger(
        *(step.astype(np.int32), zeros, zeros, zeros, zeros, status.astype(np.int8), outcome),
        *(reward.astype(np.float32), np.zeros((len(rows), 2), np.float32), zeros),
    )
    report = {"inputs": value.astype(np.float32)[-(reported or len(rows)) :, None]}
    return Fragment(ledger, [report], [], [], 0, False)


def make_batcher(**penalties):
    return RolloutBatcher(Penalties(**penalties), 10.0, 0, 10.0, np.zeros(2, int))


def compute_advantages(batch):
    """Return the individual advantages of the rows that have a successor."""
    individual = np.ascontiguousarray(batch["reward"][:, :1])
    advantages = compute_gae(
        individual, batch["inputs"], batch["successor"], batch["ended"], 0.5, 0.5
    )
    return advantages[batch["successor"] >= 0, 0].tolist()


def test_a_terminated_life_is_not_bootstrapped():
    batch = make_batcher().batch(
        [make_fragment((0, NEW, 0, 4), (1, ACTING, 1, 2), (2, ENDED, -10, 99))], 0
    )
    # δ1 = -10 + 0 - 2 = -12;  δ0 = 1 + 0.5·2 - 4 = -2;  A0 = -2 + 0.25·-12
    assert compute_advantages(batch) == [-5, -12]


def test_a_truncated_life_is_bootstrapped_from_its_last_observation():
    batch = make_batcher().batch(
        [make_fragment((0, NEW, 0, 4), (1, ACTING, 1, 2), (2, CUT_OFF, 1, 6))], 0
    )
    # δ1 = 1 + 0.5·6 - 2 = 2;  A0 = -2 + 0.25·2
    assert compute_advantages(batch) == [-1.5, 2]


@pytest.mark.parametrize(("last", "expected"), [(ENDED, 6), (CUT_OFF, 10)])
def test_a_respawn_in_the_same_seat_and_step_starts_afresh(last, expected):
    rows = (0, NEW, 0, 4), (1, last, 10, 8), (1, NEW, 0, 20), (2, ACTING, 3, 30)
    # The first life: 10 - 4, and 0.5·8 more if cut off. The second: 3 + 0.5·30 - 20.
    assert compute_advantages(make_batcher().batch([make_fragment(*rows)], 0)) == [expected, -2]


def test_a_cut_bootstraps_from_the_next_observation_and_loses_no_decision():
    batcher = make_batcher()
    first = batcher.batch([make_fragment((0, NEW, 0, 4), (1, ACTING, 1, 2))], 0)
    second = batcher.batch([make_fragment((0, ACTING, 3, 8), (1, ENDED, 10, 99))], 0)
    assert compute_advantages(first) == [-2]
    # The carried decision: δ = 3 + 0.5·8 - 2 = 5, and A = 5 + 0.25·(10 - 8).
    assert compute_advantages(second) == [5.5, 2]


def test_a_replaced_world_does_not_continue_the_old_lives():
    batcher = make_batcher()
    batcher.batch([make_fragment((0, NEW, 0, 4))], 0)
    assert compute_advantages(
        batcher.batch([make_fragment((0, NEW, 0, 8), (1, ENDED, 10, 0))], 0)
    ) == [2]


def test_a_restarted_agent_is_not_linked_across_the_rows_that_it_lost():
    batcher = make_batcher()
    batcher.batch([make_fragment((0, NEW, 0, 4))], 0)
    rows = (0, ACTING, 1, 50), (1, ACTING, 1, 8), (2, ENDED, 10, 0)
    assert compute_advantages(batcher.batch([make_fragment(*rows, reported=2)], 0)) == [2]


@pytest.mark.parametrize(("progress", "expected"), [(0, -10), (0.25, -15), (0.9, -30)])
def test_the_failure_penalty_ramps_in(progress, expected):
    rows = make_fragment((0, NEW, 0, 0), (1, ENDED, -10, 0))
    assert compute_advantages(make_batcher(crashed=20, ramp=0.5).batch([rows], progress)) == [
        expected
    ]


def test_the_global_reward_has_the_whole_penalty_from_the_start():
    rows = make_fragment((0, NEW, 0, 0), (1, ACTING, 0, 0), (2, ENDED, 0, 0))
    individual, _, global_reward = (
        make_batcher(crashed=20, ramp=0.5).batch([rows], 0)["reward"][1:].T
    )
    assert (individual.tolist(), global_reward.tolist()) == ([0, 0], [10, -10])


def make_neighbour_batch(step_reward):
    """Build a batch of two neighbours with a constant reward. The first crashes, at a cost of 8."""
    first = make_fragment(
        (0, NEW, 0, 0), (1, ACTING, step_reward, 0), (2, ENDED, step_reward - 8, 0)
    )
    second = make_fragment((0, NEW, 0, 0), (1, ACTING, step_reward, 0), (2, ACTING, step_reward, 0))
    both = map(np.concatenate, zip(first.ledger, second.ledger, strict=True))
    ledger = Ledger._make(both)._replace(seat=np.repeat(np.int32([0, 1]), 3))
    joined = first._replace(ledger=ledger, reports=first.reports + second.reports)
    return make_batcher().batch([joined], 0)


@pytest.mark.parametrize("step_reward", [0, 5, -3])
def test_shared_rewards_do_not_depend_on_a_constant_step_reward(step_reward):
    batch = make_neighbour_batch(step_reward)
    individual, neighbourhood, global_reward = batch["reward"][[1, 2, 4, 5]].T
    assert individual.tolist() == [step_reward, step_reward - 8, step_reward, step_reward]
    assert global_reward.tolist() == [2, -6, 2, 2]
    assert neighbourhood.tolist() == [2, 2, 2, -6]
