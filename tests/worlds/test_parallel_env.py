"""Test `parallel_env` with an agent for each life."""

import subprocess
import sys
import warnings
from contextlib import closing

import numpy as np
import pytest
from commands import needs_metadrive
from gymnasium.error import ResetNeeded

from jostle.worlds import InputError, WorldSetup, parallel_env
from jostle.worlds.registry import open_world

# raised by PettingZoo's imports
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from pettingzoo.test import parallel_api_test


def run_episode(env, step_count, seed=None):
    """Return each step's results under seeded random actions, for up to `step_count` steps."""
    history = [env.reset(seed=seed)]
    rng = np.random.default_rng(0)
    while env.agents and len(history) <= step_count:
        choice_count = getattr(env.action_space("agent0"), "n", 0)
        actions = {
            agent: rng.integers(choice_count) if choice_count else rng.uniform((-1, 0), 1)
            for agent in env.agents
            if history[-1][-1][agent]["acts"]
        }
        history.append(env.step(actions))
    return history


@pytest.mark.parametrize(
    ("world", "options", "cycles"),
    [
        ("grid:room", {"agents": 12, "tick_limit": 15}, 1000),  # to the end
        ("traffic:intersection", {}, 150),
        pytest.param("metadrive:intersection", {"agents": 4}, 60, marks=needs_metadrive),
    ],
)
def test_pettingzoo_api_test_passes(world, options, cycles):
    with closing(parallel_env(world, **options)) as env:
        parallel_api_test(env, cycles)


@pytest.mark.parametrize("world", ["grid:room", "traffic:intersection"])
def test_a_seed_repeats_its_episodes_and_each_episode_is_new(world):
    env = parallel_env(world, agents=10)
    first = run_episode(env, 60, seed=3)
    second = run_episode(env, 60)
    other = run_episode(env, 60, seed=4)
    np.testing.assert_equal([run_episode(env, 60, seed=3), run_episode(env, 60)], [first, second])
    assert len({str(history[-1]) for history in (first, second, other)}) == 3


def test_a_lone_car_is_followed_by_new_ids_until_the_horizon():
    env = parallel_env("traffic:intersection", agents=1)
    history = run_episode(env, 5000, seed=0)
    assert not env.agents
    ended = [agent for step in history[1:] for agent in step[2] if step[2][agent] or step[3][agent]]
    assert len(ended) > 5
    assert ended == env.possible_agents[: len(ended)]
    assert all(
        env.observation_space(agent).contains(observation)
        for step in history
        for agent, observation in step[0].items()
    )
    with pytest.raises(ResetNeeded):
        env.step({})


def test_on_the_grid_all_are_present_and_each_acts_once_in_a_tick():
    env = parallel_env("grid:room")
    history = run_episode(env, 8, seed=5)
    assert list(history[0][0]) == env.possible_agents
    turns = [(agent, info) for step in history for agent, info in step[-1].items() if info["acts"]]
    assert sorted(agent for agent, _ in turns) == sorted(env.possible_agents)
    # The reset reported the true position of agents that had not acted yet.
    assert all(history[0][-1][agent]["position"] == info["position"] for agent, info in turns)


def test_observations_and_rewards_match_the_world():
    env = parallel_env("traffic:roundabout")
    world = open_world(WorldSetup("traffic:roundabout"))
    env.reset()
    world.reset()
    for _ in range(5):
        observations, rewards, *_ = env.step(dict.fromkeys(env.agents, (0.1, 1.0)))
        rows = world.step(np.tile(np.float32([0.1, 1]), (40, 1)))
    np.testing.assert_array_equal(list(observations.values()), rows.observation)
    np.testing.assert_array_equal(list(rewards.values()), rows.reward)


@pytest.mark.parametrize(
    ("world", "action"),
    [("grid:room", 99), ("grid:room", 0.5), ("traffic:intersection", [0, np.nan])],
)
def test_a_bad_or_missing_action_names_its_agent(world, action):
    env = parallel_env(world, agents=1)
    env.reset()
    with pytest.raises(InputError, match="agent0's action"):
        env.step({"agent0": action})
    with pytest.raises(InputError, match="agent0 must act"):
        env.step({})


def test_more_lives_than_possible_agents_raises():
    with pytest.raises(InputError, match="higher `lives`"):
        run_episode(parallel_env("traffic:intersection", agents=2, lives=3), 500)


@pytest.mark.parametrize("option", ["aids", "stall_steps", "Guidance"])
def test_an_option_of_training_is_refused(option):
    with pytest.raises(InputError, match=f"{option} is an option of training"):
        parallel_env("traffic:intersection", **{option: 1})


def test_importing_the_worlds_loads_neither_pettingzoo_nor_numba():
    check = "import sys, jostle.worlds; sys.exit(bool({'numba', 'pettingzoo'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0
