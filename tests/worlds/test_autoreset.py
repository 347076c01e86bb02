"""Test `vector_env` in Gymnasium's `NEXT_STEP` mode, and the `options` of each `reset`."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import NormalizeObservation, RecordEpisodeStatistics

from jostle.tools import ego_env
from jostle.worlds import InputError, parallel_env, vector_env


@pytest.mark.parametrize(
    "name", ["traffic:intersection", "grid:room", "python:fake_worlds.DonationWorld"]
)
def test_next_step_mode_shows_the_final_observation_and_then_resets(name):
    same_step = vector_env(name, replicas=2)
    next_step = vector_env(name, replicas=2, autoreset_mode=AutoresetMode.NEXT_STEP)
    same_step.reset(seed=0)
    next_step.reset(seed=0)
    next_step.action_space.seed(0)
    is_resetting = np.zeros(next_step.num_envs, bool)
    end_count = 0
    for _ in range(500):
        actions = np.abs(next_step.action_space.sample())
        observation, reward, terminated, truncated, info = next_step.step(actions)
        actions[is_resetting] = 0
        expected, expected_reward, *expected_ends, expected_info = same_step.step(actions)
        has_ended = terminated | truncated
        for seat in np.flatnonzero(has_ended):
            expected[seat] = expected_info["final_obs"][seat]
        assert np.array_equal(observation, expected)
        assert np.array_equal(reward, expected_reward * ~is_resetting)
        assert np.array_equal([terminated, truncated], expected_ends & ~is_resetting)
        assert np.array_equal(info["new_life"][is_resetting], ~info["empty"][is_resetting])
        assert not (info["acts"] | info["new_life"])[has_ended].any()
        is_resetting = has_ended
        end_count += has_ended.sum()
    assert end_count > next_step.num_envs / 2


def test_gymnasium_normalizes_observations_in_next_step_mode():
    env = vector_env("traffic:intersection", autoreset_mode=AutoresetMode.NEXT_STEP)
    env = RecordEpisodeStatistics(NormalizeObservation(env))
    env.reset(seed=0)
    for _ in range(60):
        observation, *_ = env.step(np.ones(env.action_space.shape))
    assert observation.min() < 0  # the raw ones are all from 0 to 1
    assert env.episode_count > 0


def test_an_unsupported_autoreset_mode_is_refused():
    with pytest.raises(InputError, match="autoreset_mode must be"):
        vector_env("grid:room", autoreset_mode=AutoresetMode.DISABLED)


def test_reset_options_are_not_ignored(caplog):
    for env in vector_env("grid:room"), ego_env("traffic:intersection", traffic="follower"):
        with pytest.raises(InputError, match="reset takes no options"):
            env.reset(options={"door": 1})
    parallel_env("grid:room").reset(options={"door": 1})
    assert "reset takes no options" in caplog.text
