"""The action repeat wrapper."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from jostle.worlds.protocol import Status, WorldSetup
from jostle.worlds.registry import open_world

SETUP = WorldSetup("traffic:intersection", replicas=3, training=True)


def test_wrapper_matches_manual_repetition_and_sums_rewards():
    wrapped = open_world(replace(SETUP, action_repeat=3))
    unwrapped = open_world(SETUP)
    rows = wrapped.reset()
    inner = unwrapped.reset()
    rng = np.random.default_rng(0)
    terminal_count = 0
    spawn_count = 0
    for _ in range(60):
        actions = rng.uniform([-0.2, 0.3], [0.2, 1], (rows.deciding.sum(), 2)).astype(np.float32)
        action_by_life = dict(zip(get_life_keys(rows.select(rows.deciding)), actions, strict=True))
        reward_by_life = defaultdict(float)
        observation_by_life = {}
        for _ in range(3):
            repeated = [
                action_by_life.get(life, (0, 0))
                for life in get_life_keys(inner.select(inner.deciding))
            ]
            inner = unwrapped.step(np.float32(repeated))
            observation_by_life |= zip(get_life_keys(inner), inner.observation, strict=True)
            for life, reward in zip(get_life_keys(inner), inner.reward, strict=True):
                reward_by_life[life] += reward * (life in action_by_life)
        rows = wrapped.step(actions)

        assert get_life_keys(rows.select(rows.deciding)) == get_life_keys(
            inner.select(inner.deciding)
        )
        assert np.array_equal(
            rows.observation, [observation_by_life[life] for life in get_life_keys(rows)]
        )
        np.testing.assert_allclose(
            rows.reward, [reward_by_life[life] for life in get_life_keys(rows)], atol=1e-4
        )
        assert set(get_life_keys(rows.select(rows.status != Status.NEW))) == set(action_by_life)
        terminal_count += (~rows.deciding).sum()
        spawn_count += (rows.status == Status.NEW).sum()
    assert min(terminal_count, spawn_count) > 20


def get_life_keys(rows):
    return list(zip(rows.replica.tolist(), rows.life.tolist(), strict=True))
