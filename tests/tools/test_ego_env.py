"""Test `ego_env`, the Gymnasium environment for one car among a population."""

from contextlib import closing

import numpy as np
import pytest
from commands import needs_metadrive
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from jostle.agents import load
from jostle.tools import ego_env, local_runner
from jostle.worlds import InputError

INTERSECTION = "traffic:intersection"


def run_episode(env, act, seed=None):
    """Run one episode, and return its observations and its last `info`."""
    observation, info = env.reset(seed=seed)
    observations = [observation]
    done = False
    while not done:
        observation, _, terminated, truncated, info = env.step(act(observation))
        observations.append(observation)
        done = terminated or truncated
    return np.array(observations), info


def steer_in_circle(observations):
    return np.ones((*observations.shape[:-1], 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "traffic", "options"),
    [
        (INTERSECTION, "intersection", {"agents": 10}),
        ("roads:town", "follower", {"end": 90}),
        ("grid:room", "evacuation", {"agents": 10}),
        # MetaDrive is slow, so its traffic crashes early, which shortens each reset's warm-up.
        pytest.param(
            "metadrive:intersection",
            f"python:{__name__}.steer_in_circle",
            {"agents": 1},
            marks=needs_metadrive,
        ),
    ],
)
@pytest.mark.long
def test_gymnasium_check_env_passes(world, traffic, options):
    with closing(ego_env(world, traffic=traffic, **options)) as env:
        check_env(env, skip_render_check=True)


def test_the_ego_actions_determine_its_outcome():
    env = ego_env(INTERSECTION, traffic="intersection", agents=12)
    drivers = load("intersection")
    for life in range(3):
        observations, info = run_episode(
            env, lambda observations, life=life: drivers.act({life: observations})[life], seed=life
        )
        assert (info["outcome"], info["is_success"]) == ("arrived", True)
        assert len(env.others()["position"]) >= 8
        assert not run_episode(env, steer_in_circle)[1]["is_success"]
    assert all(observation in env.observation_space for observation in observations)
    with pytest.raises(ResetNeeded):
        env.step([0, 0])


def test_traffic_reacts_to_the_ego():
    def simulate_other_positions(throttle):
        env = ego_env(INTERSECTION, traffic="intersection")
        env.reset(seed=0)
        for _ in range(25):
            env.step([0, throttle])
        return env.others()["position"].tobytes()

    assert (
        simulate_other_positions(0) == simulate_other_positions(0) != simulate_other_positions(0.5)
    )


def test_lives_go_on_past_the_end_of_the_worlds_episode():
    env = ego_env(INTERSECTION, traffic="follower", agents=2)
    env.reset(seed=0)
    seeds = set()
    while len(seeds) < 2:
        assert len(run_episode(env, steer_in_circle)[0]) > 5
        seeds.add(env._world.setup.seed)


@pytest.mark.parametrize("traffic", ["intersection", "follower"])
def test_batched_traffic_matches_per_seat_traffic(traffic, monkeypatch):
    def run_mixed_episode():
        groups = {"rules": {"share": 0.3, "population": "follower"}}
        env = ego_env(INTERSECTION, traffic=traffic, agents=6, groups=groups)
        return run_episode(env, lambda _: [0, 0.3], seed=1)[0], env.others()

    batched_result = run_mixed_episode()
    monkeypatch.setattr(local_runner, "_can_batch_agents", lambda *_: False)
    np.testing.assert_equal(run_mixed_episode(), batched_result)


def test_invalid_input_raises_a_descriptive_error():
    with pytest.raises(InputError, match="does not fit the world"):
        ego_env(INTERSECTION, traffic="tollgate")
    with pytest.raises(InputError, match="guidance is an option of training"):
        ego_env(INTERSECTION, traffic="intersection", guidance=True)
    env = ego_env(INTERSECTION, traffic="intersection", agents=2)
    env.reset()
    for action in ([0, np.nan], [0], "left"):
        with pytest.raises(InputError, match="the ego's action"):
            env.step(action)
