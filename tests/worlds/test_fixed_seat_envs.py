"""Test `vector_env`, and `parallel_env` with fixed seats."""

import copy
import warnings
from collections import Counter
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from commands import needs_metadrive
from gymnasium.error import ResetNeeded
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from jostle.worlds import InputError, Outcome, parallel_env, vector_env
from jostle.worlds.registry import open_world

# raised by PettingZoo's imports
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from pettingzoo.test import parallel_api_test, parallel_seed_test

INTERSECTION = "traffic:intersection"


def choose_actions(observations, choice_count=0):
    """Return pseudo-random actions that depend only on each observation, not on the row order."""
    noise = np.sin(1000 * np.asarray(observations, np.float64).sum(axis=-1))
    if choice_count:
        return (1000 * abs(noise)).astype(np.int64) % choice_count
    return np.stack([0.3 * noise, np.ones_like(noise)], axis=-1).astype(np.float32)


def summarize_life(first, last, total_reward, outcome):
    """Return a hashable summary of one life."""
    return first.tobytes(), last.tobytes(), round(float(total_reward), 2), int(outcome)


def collect_lives(world, steps):
    """Step `world` directly, and return a counter of the summaries of the lives that ended."""
    rows = world.reset()
    active_lives = {}
    lives = Counter()
    for step in count():
        for row, key in enumerate(zip(rows.replica, rows.life, strict=True)):
            first, total_reward = active_lives.get(key, (rows.observation[row], np.float32(0)))
            active_lives[key] = first, total_reward + rows.reward[row]
            if not rows.deciding[row]:
                lives[
                    summarize_life(
                        first, rows.observation[row], active_lives[key][1], rows.outcome[row]
                    )
                ] += 1
        if step == steps or world.over:
            break
        rows = world.step(
            choose_actions(rows.observation[rows.deciding], world.spec.action_choices)
        )
    return lives


@pytest.mark.parametrize(
    ("world", "options", "steps"),
    [
        (INTERSECTION, {"agents": 8}, 150),
        (INTERSECTION, {"agents": 8, "aids": True, "episode_steps": 20}, 60),  # all restart at once
        ("grid:room", {"agents": 6, "tick_limit": 5}, 150),  # most agents have no row
        ("pettingzoo:edge_case_env", {}, 20),
    ],
)
def test_a_vector_envs_episodes_are_the_worlds_lives(world, options, steps):
    env = vector_env(world, replicas=3, **options)
    observations, infos = env.reset(seed=1)
    expected = collect_lives(open_world(env.setup), steps)
    first_observations = observations.copy()
    total_reward = np.zeros(env.num_envs, np.float32)
    lives = Counter()
    for _ in range(steps):
        actions = choose_actions(observations, env._world.spec.action_choices)
        was_empty = infos["empty"]
        observations, rewards, terminated, truncated, infos = env.step(actions)
        assert observations in env.observation_space
        assert not rewards[was_empty].any()
        assert not (infos["acts"] & infos["empty"]).any()
        assert not (infos["new_life"] & ~(was_empty | terminated | truncated)).any()
        total_reward += rewards
        for seat in np.flatnonzero(terminated | truncated):
            last = infos["final_obs"][seat]
            outcome = infos["final_info"]["outcome"][seat]
            assert truncated[seat] == (outcome in (Outcome.TIMED_OUT, Outcome.INTERRUPTED))
            lives[summarize_life(first_observations[seat], last, total_reward[seat], outcome)] += 1
            total_reward[seat] = 0
        first_observations[infos["new_life"]] = observations[infos["new_life"]]
    assert lives == expected
    assert lives.total() > 10


def test_gymnasiums_wrappers_count_each_life_once():
    env = DictInfoToList(counted := RecordEpisodeStatistics(vector_env(INTERSECTION, replicas=2)))
    observations = env.reset(seed=0)[0]
    final_infos = []
    for _ in range(60):
        observations, *_, infos = env.step(choose_actions(observations))
        final_infos += [info for info in infos if "episode" in info]
    assert len(final_infos) == counted.episode_count > 10
    assert all(
        info["final_obs"].shape == (91,) and info["final_info"]["outcome"] for info in final_infos
    )


def test_a_vector_env_repeats_under_a_seed_and_has_aids_only_if_asked():
    env = vector_env(INTERSECTION, replicas=4)
    first, second, again = (env.reset(seed=seed)[0] for seed in (5, None, 5))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, second)
    assert not env.reset(seed=5)[1]["empty"].any()
    assert vector_env(INTERSECTION, replicas=16, aids=True).reset(seed=5)[1]["empty"].any()


def test_a_vector_env_rejects_invalid_input():
    with pytest.raises(InputError, match="give aids=True or aids=False"):
        vector_env(INTERSECTION, guidance=True)
    with pytest.raises(InputError, match="at least 1"):
        vector_env(INTERSECTION, replicas=0)
    with pytest.raises(InputError, match="lower replicas"):
        vector_env(INTERSECTION, replicas=10**6)
    with pytest.raises(InputError, match="replicas must be 1"):
        vector_env("pettingzoo:pettingzoo_fixtures.SharedStateEnv", replicas=2)
    env = vector_env(INTERSECTION, replicas=2, agents=3)
    actions = np.zeros((6, 2))
    with pytest.raises(ResetNeeded):
        env.step(actions)
    env.reset()
    with pytest.raises(InputError, match=r"shape \(6, 2\)"):
        env.step(actions[:3])
    actions[4, 1] = np.nan
    with pytest.raises(InputError, match="seat 4's action"):
        env.step(actions)


@pytest.mark.parametrize("fixed_seats", [False, True])
@pytest.mark.parametrize(
    ("world", "options"),
    [("grid:room", {"agents": 5, "tick_limit": 6}), (INTERSECTION, {"agents": 5})],
)
def test_pettingzoos_seed_test_passes(world, options, fixed_seats):
    parallel_seed_test(lambda: parallel_env(world, fixed_seats=fixed_seats, **options), 20)


@pytest.mark.parametrize(
    ("world", "options", "cycles"),
    [
        ("grid:room", {"agents": 12, "tick_limit": 15}, 1000),  # to the end
        (INTERSECTION, {"agents": 6}, 100),
        pytest.param(
            "metadrive:intersection", {"agents": 3}, 30, marks=[needs_metadrive, pytest.mark.slow]
        ),
    ],
)
def test_pettingzoos_api_test_passes_with_fixed_seats(world, options, cycles):
    with closing(parallel_env(world, fixed_seats=True, **options)) as env:
        parallel_api_test(env, cycles)


def test_fixed_seats_mark_each_life_of_a_whole_episode():
    env = parallel_env(INTERSECTION, fixed_seats=True, agents=3)
    observations, infos = env.reset(seed=2)
    expected = collect_lives(open_world(env._world.setup), 5000)
    seats = list(env.agents)
    first_observations = dict(observations)
    total_reward = dict.fromkeys(seats, np.float32(0))
    lives = Counter()
    while env.agents:
        assert env.agents == seats == list(observations) == ["seat_0", "seat_1", "seat_2"]
        actions = {
            seat: choose_actions(observations[seat]) for seat in seats if infos[seat]["acts"]
        }
        observations, rewards, terminations, truncations, infos = env.step(actions)
        assert {*terminations.values(), *truncations.values()} == {False, not env.agents}
        for seat, info in infos.items():
            assert info["empty"] == (not observations[seat].any())
            total_reward[seat] += np.float32(rewards[seat])
            if info["life_terminated"] or info["life_truncated"]:
                last = info["final_observation"]
                lives[
                    summarize_life(
                        first_observations[seat], last, total_reward[seat], info["outcome"]
                    )
                ] += 1
                total_reward[seat] = np.float32(0)
            if info["new_life"]:
                first_observations[seat] = observations[seat]
    assert lives == expected
    assert lives.total() > 20


def test_unseeded_copies_with_fixed_seats_play_other_episodes():
    env = parallel_env(INTERSECTION, fixed_seats=True)
    first_copy, other = (copy.deepcopy(env).reset()[0] for _ in range(2))
    assert not np.array_equal([*first_copy.values()], [*other.values()])
