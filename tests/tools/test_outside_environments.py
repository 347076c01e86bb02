"""Training and evaluation in PettingZoo environments."""

import csv

import numpy as np
import pettingzoo_fixtures
import pytest
from pettingzoo_fixtures import ROUND_COUNT

from jostle.agents import PolicyRunner, load
from jostle.agents.neural import teams
from jostle.agents.neural.creation import PolicySettings, create_policy
from jostle.agents.neural.validation import validate_policy
from jostle.runtime.errors import ChildError
from jostle.runtime.world_process import SeatSortedWorld
from jostle.tools import evaluate, replay, train
from jostle.tools.config.defaults import resolve_settings
from jostle.tools.config.settings import read_config
from jostle.tools.sweeps.plan import read_plan, to_nested_config
from jostle.worlds import InputError, WorldSetup
from jostle.worlds.common import normalization
from jostle.worlds.registry import open_world

ONE_SHARD = {"shards": 1}


def get_world_name(env_name):
    return f"pettingzoo:pettingzoo_fixtures.{env_name}"


def open_fixture(env_name, **setup):
    return open_world(WorldSetup(get_world_name(env_name), **setup))


def create_untrained_policy(env_name, **settings):
    return create_policy(open_fixture(env_name).spec, PolicySettings(**settings), seed=0)


def evaluate_in_fixture(population, env_name, **options):
    return evaluate(
        population, get_world_name(env_name), **{"episodes": 40, "config": ONE_SHARD} | options
    )


def compute_returns(runner, env):
    returns = dict.fromkeys(env.possible_agents, 0.0)
    observations, infos = env.reset(seed=5)
    while env.agents:
        observations, rewards, *_, infos = env.step(runner.act(observations, infos))
        returns = {agent: returns[agent] + rewards[agent] for agent in returns}
    return returns


@pytest.mark.slow
@pytest.mark.long
def test_mixed_spaces_train_and_the_loaded_policy_acts_without_the_runtime(tmp_path):
    train(get_world_name("MixedSpacesEnv"), tmp_path, steps=60_000, config=ONE_SHARD)
    optimal_returns = {
        "giant": 1e6 * ROUND_COUNT,
        "bits": ROUND_COUNT,
        "dial": ROUND_COUNT,
        "both": ROUND_COUNT,
    }
    result = evaluate_in_fixture(tmp_path, "MixedSpacesEnv")
    assert result["teams"] == pytest.approx(optimal_returns, rel=0.1)
    assert compute_returns(load(tmp_path), pettingzoo_fixtures.MixedSpacesEnv()) == pytest.approx(
        optimal_returns, rel=0.3
    )
    # Every life here terminates without `is_success`, so no success is reported.
    with (tmp_path / "metrics.csv").open() as metrics:
        assert not [name for name in [*result, *next(csv.reader(metrics))] if "success" in name]


@pytest.mark.slow
@pytest.mark.long
def test_opposed_teams_each_learn_their_own_part_and_one_can_be_frozen(tmp_path):
    train(get_world_name("ZeroSumEnv"), joint_run := tmp_path / "both", steps=40_000)
    assert evaluate_in_fixture(joint_run, "ZeroSumEnv")["teams"] == pytest.approx(
        {"up": ROUND_COUNT, "down": -ROUND_COUNT}, abs=0.8
    )
    larger_team_result = evaluate_in_fixture(
        joint_run, "ZeroSumEnv", config=ONE_SHARD | {"world": {"ups": 5}}
    )
    assert larger_team_result["teams"]["up"] == pytest.approx(ROUND_COUNT, abs=0.8)

    create_untrained_policy("ZeroSumEnv").save(untrained_path := tmp_path / "untrained.safetensors")
    config = ONE_SHARD | {
        "groups": {"opponent": {"team": "down", "population": str(untrained_path)}}
    }
    result = train(
        get_world_name("ZeroSumEnv"), frozen_run := tmp_path / "one", steps=16_384, config=config
    )
    assert result["agent_steps"] == 16_384  # 32 fragments of the two learners' steps
    with (frozen_run / "metrics.csv").open() as metrics:
        *_, last = csv.DictReader(metrics)
    assert float(last["life_return"]) > ROUND_COUNT  # the frozen team's lives are excluded
    frozen_result = evaluate_in_fixture(frozen_run, "ZeroSumEnv", config=config)
    assert frozen_result["teams"]["up"] == pytest.approx(ROUND_COUNT * (2 - 1 / 4), abs=1)


@pytest.mark.slow
def test_success_rate_comes_from_is_success_info(tmp_path):
    create_untrained_policy("SuccessInfoEnv").save(population := tmp_path / "new.safetensors")
    result = evaluate_in_fixture(population, "SuccessInfoEnv")
    assert (result["success_rate"], result["repeatable"]) == (0.5, True)


@pytest.mark.slow
@pytest.mark.long
def test_instances_with_shared_state_train_and_evaluate_correctly(tmp_path):
    train(get_world_name("SharedStateEnv"), tmp_path, steps=12_000, config=ONE_SHARD)
    assert evaluate_in_fixture(tmp_path, "SharedStateEnv")["mean_return"] > 0.9 * ROUND_COUNT


@pytest.mark.slow
def test_an_environment_that_ignores_its_seed_is_named_as_not_repeatable(tmp_path, capfd):
    create_untrained_policy("UnseededEnv").save(population := tmp_path / "new.safetensors")
    result = evaluate_in_fixture(
        population, "UnseededEnv", episodes=2, trace=tmp_path / "trace.jsonl"
    )
    assert result["repeatable"] is False
    assert "not repeatable" in capfd.readouterr().err
    with pytest.raises(InputError, match="ignores its seed, so it is not repeatable"):
        replay(tmp_path / "trace.jsonl", verify=True, imports=["pettingzoo_fixtures"])


@pytest.mark.parametrize(
    ("env_name", "expected"),
    [("CardEnv", (True, True)), ("SharedStateEnv", (False, True)), ("UnseededEnv", (False, False))],
)
def test_only_independent_instances_share_a_process(env_name, expected):
    world = open_fixture(env_name)
    assert (world.batched, world.repeatable) == expected


@pytest.mark.parametrize("env_name", ["ObservationMaskEnv", "InfoMaskEnv"])
def test_an_untrained_policy_draws_evenly_from_the_options_that_a_mask_allows(env_name):
    env = getattr(pettingzoo_fixtures, env_name)()
    observations, infos = env.reset(seed=0)
    runner = PolicyRunner(create_untrained_policy(env_name))
    actions = [runner.act(observations, infos)["left"] for _ in range(900)]
    assert np.bincount(actions, minlength=4) / 900 == pytest.approx(
        env.get_mask("left") / 3, abs=0.05
    )


def test_a_population_that_needs_the_masks_in_infos_asks_for_them():
    with pytest.raises(InputError, match="masks in `infos`"):
        PolicyRunner(create_untrained_policy("InfoMaskEnv")).act({"left": 0})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("reward", "reward = nan to seat 1 of replica 0, at tick 4"),
        ("observation", r"observation\[1\] = inf to seat 1 of replica 0, at tick 3"),
    ],
)
def test_a_value_that_is_not_finite_is_a_fault_that_names_it(value, message):
    inner = open_fixture("NonFiniteEnv", options={"value": value})
    measured = normalization.measure_normalization(inner.setup, discount=0.9)
    assert np.isfinite([measured.reward_scale, *measured.spec.observation_spread.flat]).all()
    world = SeatSortedWorld(inner)
    world.reset()
    with pytest.raises(ChildError, match=message):
        [world.step(np.zeros(2, np.int64)) for _ in range(ROUND_COUNT)]


def test_a_reward_may_be_an_array_of_one_value():
    world = open_fixture("ArrayRewardEnv")
    world.reset()
    assert world.step(np.zeros(2, np.int64)).reward.tolist() == [3, 3]


def count_rounds(options):
    world = open_fixture("create_configured_env", options=options)
    rounds = 0
    world.reset()
    while not world.over:
        rounds = world.step(np.zeros(2, np.int64)).tick[0]
    return rounds


@pytest.mark.parametrize("key", ["maxRounds", "Rules.maxRounds", "rules.maxRounds"])
def test_an_environments_keys_keep_their_case(key, tmp_path):
    (settings := tmp_path / "settings.toml").write_text(f"[World]\n{key} = 3\n[PPO]\nClip = 0.1")
    for overrides in (read_config(None, [f"WORLD.{key}=3"]), read_config(settings)):
        _, world = resolve_settings(get_world_name("create_configured_env"), overrides)
        assert count_rounds(world.setup.options) == 3
    assert overrides["ppo"] == {"clip": 0.1}

    (sweep := tmp_path / "sweep.toml").write_text(
        f'[train.vary]\n"World.{key}" = [3, 5]\n[eval.world]\n{key} = 4'
    )
    plan = read_plan(sweep)
    points = [*plan.trainings, *plan.evaluations]
    round_counts = [count_rounds(to_nested_config(point.settings)["world"]) for point in points]
    assert round_counts == [3, 5, 4]


def test_built_in_worlds_read_their_keys_in_any_case():
    mixed_case, lower_case, different = (
        open_world(WorldSetup("grid:room", options=options)).setup
        for options in ({"Door": 3}, {"door": 3}, {"door": 2})
    )
    assert mixed_case == lower_case != different


def test_own_weights_give_each_agent_a_copy_of_its_teams_policy():
    population = create_untrained_policy("ZeroSumEnv", own_weights=True)
    assert [team.agents for team in teams.get_teams(population)] == [["up_0"], ["up_1"], ["down_0"]]
    assert teams.join_members(teams.split_members(population)).sha256 == population.sha256


def test_a_population_is_refused_where_a_team_has_no_policy():
    with pytest.raises(InputError, match="no policy for the team 'left'"):
        teams.assign_seats(create_untrained_policy("ZeroSumEnv"), open_fixture("CardEnv").spec)


@pytest.mark.parametrize(
    "corruption", [{"choices": [9]}, {"mask_start": 3}, {"axes": -1}, {"seats": 1}]
)
def test_a_damaged_team_is_refused_before_any_kernel_sees_it(corruption):
    population = create_untrained_policy("ZeroSumEnv")
    population.traits["teams"][0] |= corruption
    with pytest.raises(InputError, match="damaged"):
        validate_policy(population)
