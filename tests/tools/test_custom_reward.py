"""A reward function, or a subclass of one of jostle's worlds, is really used or is refused."""

import json
import signal
from dataclasses import replace
from itertools import islice

import custom_rewards
import numpy as np
import pytest

from jostle.tools import replay, resume, train
from jostle.tools.evaluation.settings import read_evaluation_config
from jostle.tools.signal_handling import Interrupted
from jostle.tools.training.preparation import prepare_training
from jostle.worlds import InputError, Rows, Status, WorldSetup
from jostle.worlds.common.normalization import iter_random_steps
from jostle.worlds.registry import open_world


def collect_rows(name, step_count=12, **fields):
    world = open_world(WorldSetup(name, training=True, **fields))
    return Rows.joined(islice(iter_random_steps(world), step_count))


@pytest.mark.parametrize("name", ["grid:room", "building:practice", "traffic:intersection"])
def test_the_function_replaces_only_the_reward(name):
    original = collect_rows(name, 60)
    changed = collect_rows(name, 60, reward="custom_rewards.negate_reward")
    assert original.reward.any()
    for expected, actual in zip(original._replace(reward=-original.reward), changed, strict=True):
        assert np.array_equal(expected, actual)


@pytest.mark.parametrize(
    ("name", "reward"),
    [
        ("traffic:intersection", "custom_rewards.pay_one"),
        ("python:custom_rewards.PayingTraffic", None),
    ],
)
def test_each_repeat_of_an_action_gets_the_changed_reward(name, reward):
    setup = open_world(WorldSetup(name, reward=reward)).setup  # as a shard receives it
    rows = collect_rows(setup.name, 3, reward=setup.reward, action_repeat=3)
    assert set(rows.reward[rows.status == Status.ACTING].tolist()) == {3}
    assert set(rows.reward[rows.status == Status.NEW].tolist()) == {0}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("missing", "cannot import"),
        ("np", "is not a function"),
        ("return_scalar", "one number for each row"),
        ("return_nan", "finite rewards; got nan"),
        ("edit_observation", "read-only"),
    ],
)
def test_an_invalid_function_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        collect_rows("grid:room", reward=f"custom_rewards.{function}")


@pytest.mark.parametrize("name", ["UnnamedRoads", "UnnamedTraffic"])
def test_a_subclass_that_names_no_scenario_is_told_how_to(name):
    with pytest.raises(InputError, match=r"super\(\).__init__.*--reward MODULE.FUNCTION"):
        open_world(WorldSetup(f"python:custom_rewards.{name}"))


def test_incidents_come_from_the_original_reward():
    setup = WorldSetup("grid:room", training=True)
    incidents = []
    for reward in None, "custom_rewards.pay_one":
        world = open_world(replace(setup, reward=reward))
        steps = islice(iter_random_steps(world), 100)
        incidents.append([world.annotate(rows).incidents for rows in steps])
    assert any(incidents[0])
    assert incidents[0] == incidents[1]


def test_aids_that_add_to_the_reward_are_named():
    plan = prepare_training("traffic:intersection", {"reward": "custom_rewards.pay_one"})
    assert "penalties.crashed = 40" in plan.warnings[-1]


def test_evaluation_refuses_a_reward():
    with pytest.raises(InputError, match="reward is a setting of training"):
        read_evaluation_config(None, "evacuation", "grid:room", ["reward=custom_rewards.pay_one"])


@pytest.mark.slow
def test_a_run_resumes_to_the_same_weights_but_only_with_consent(tmp_path):
    config = {"replicas": 4, "steps": 3000, "trace_replicas": [0]}
    arguments = {"reward": custom_rewards.pay_one, "config": config}
    rewards = set()
    expected = train(
        "grid:room", tmp_path / "a", watch=lambda ledger: rewards.update(ledger.reward), **arguments
    )
    assert rewards == {0, 1}

    with pytest.raises(Interrupted):
        train(
            "grid:room",
            tmp_path / "b",
            watch=lambda _: signal.raise_signal(signal.SIGTERM),
            **arguments,
        )
    with pytest.raises(InputError, match=r"--import custom_rewards\.pay_one"):
        resume(tmp_path / "b")
    resumed = resume(tmp_path / "b", imports=["custom_rewards"])
    assert resumed["weights_sha256"] == expected["weights_sha256"]

    trace = tmp_path / "a" / "trace.jsonl"
    with pytest.raises(InputError, match=r"--import custom_rewards\.pay_one"):
        replay(trace, verify=True)
    assert replay(trace, verify=True, imports=["custom_rewards"])["verified"]
    header, events = trace.read_text().split("\n", 1)
    header = json.loads(header)
    header["world"]["reward"] = None
    trace.write_text(f"{json.dumps(header)}\n{events}")
    with pytest.raises(InputError, match="names another world or reward"):
        replay(trace, verify=True)
