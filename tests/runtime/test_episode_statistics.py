"""Tests that training's metrics are not biased towards the lives that end first."""

import numpy as np
import pytest

from jostle.runtime.training.episode_statistics import EpisodeStatisticsTracker
from jostle.worlds.metrics import Scores
from jostle.worlds.protocol import Ledger, Outcome, Status

SEATS = 4000
FRAGMENT_STEPS = 10


def generate_ledgers(crash_probabilities):
    """Yield ledgers where a life crashes at step 5 or arrives at step 60, earning 1 per step."""
    rng = np.random.default_rng(0)
    age = np.zeros(SEATS, int)
    seat = np.arange(SEATS)
    for probability in crash_probabilities:
        rows = []
        for step in range(FRAGMENT_STEPS):
            age += 1
            crashed = (age == 5) & (rng.random(SEATS) < probability)
            outcome = Outcome.CRASHED * crashed + Outcome.ARRIVED * (age == 60)
            status = np.where(outcome, Status.ENDED, Status.ACTING)
            new = seat[outcome > 0]
            age = np.where(outcome, 0, age)
            rows += [
                (step + 0 * seat, seat, status, outcome),
                (step + 0 * new, new, 0 * new, 0 * new),
            ]
        step, seats, status, outcome = map(np.concatenate, zip(*rows, strict=True))
        zeros = 0 * step
        reward = (status > 0).astype(np.float32)
        position = np.zeros((len(step), 2), np.float32)
        yield Ledger(step, zeros, seats, zeros, zeros, status, outcome, reward, position, reward)


def compute_curve(crash_probabilities):
    tracker = EpisodeStatisticsTracker(1, SEATS)
    statistics = [
        tracker.add_ledgers([ledger], FRAGMENT_STEPS)
        for ledger in generate_ledgers(crash_probabilities)
    ]
    return [
        Scores.compute_training_metrics(entry) if entry.outcome_counts.any() else None
        for entry in statistics
    ]


def test_an_unchanged_policy_has_a_flat_curve_that_starts_once_a_life_could_have_ended():
    curve = compute_curve([0.2] * 25)
    assert curve[:5] == [None] * 5
    for entry in curve[5:]:
        assert entry["success_rate"] == pytest.approx(0.8, abs=0.06)
        assert entry["life_return"] == pytest.approx(0.2 * 5 + 0.8 * 60, rel=0.06)
        assert entry["arrivals_per_1000_steps"] == pytest.approx(1000 * SEATS * 0.8 / 49, rel=0.02)


def test_the_curve_follows_a_policy_that_changes():
    assert compute_curve([0.5] * 10 + [0.05] * 15)[-1]["success_rate"] == pytest.approx(
        0.95, abs=0.03
    )
