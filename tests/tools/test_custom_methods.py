"""The example custom methods can be trained, resumed and evaluated like built-in ones."""

import os
import signal
from pathlib import Path

import pytest

from jostle.agents import load
from jostle.tools import evaluate, resume, sweep, train
from jostle.tools.signal_handling import Interrupted
from jostle.worlds.inputs import InputError

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).parents[2] / "examples"
RECURRENT = "python:own_network.Recurrent"
AGENT = "own_network.RecurrentAgent"
POND = "python:own_world.Pond"
MEMORY_WORLD = "python:fake_worlds.DelayedCueWorld"
SMALL_CONFIG = {
    "replicas": 64,
    "fragment_steps": 9,
    "policy": {"hidden": [16]},
    "ppo": {"critic_hidden": [16], "reward_scale": 1, "learning_rate": 0.01, "epochs": 1},
}


@pytest.fixture(autouse=True)
def importable_examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.mark.parametrize("algo", [RECURRENT, "python:own_mixing.InequityAverse"])
def test_resumed_custom_method_gives_the_same_weights(tmp_path, algo):
    config = SMALL_CONFIG | {"replicas": 16, "fragment_steps": 8}
    options = {"algo": algo, "steps": 12_000, "config": config}
    uninterrupted = train(POND, tmp_path / "uninterrupted", **options)
    ledgers = []

    def stop_midway(ledger):
        ledgers.append(ledger)
        if len(ledgers) == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Interrupted):
        train(POND, tmp_path / "stopped", watch=stop_midway, **options)
    with pytest.raises(InputError, match=f"--import {algo.removeprefix('python:')}"):
        resume(tmp_path / "stopped", imports=["own_world"])
    resumed = resume(tmp_path / "stopped", imports=["own_world", "own_network", "own_mixing"])
    assert resumed["weights_sha256"] == uninterrupted["weights_sha256"]
    copo_result = train(POND, tmp_path / "copo", **options | {"algo": "copo"})
    assert copo_result["weights_sha256"] != uninterrupted["weights_sha256"]


def test_recurrent_policy_learns_a_memory_task_and_requires_its_agent_class(tmp_path):
    train(
        MEMORY_WORLD,
        tmp_path,
        algo=RECURRENT,
        steps=60_000,
        config=SMALL_CONFIG,
    )
    scores = evaluate(tmp_path, MEMORY_WORLD, episodes=2, agent_class=AGENT)
    assert scores["mean_return"] > 0.5  # with no memory it would be 0
    with pytest.raises(InputError, match=f"add --agent-class {AGENT}"):
        evaluate(tmp_path, MEMORY_WORLD)
    with pytest.raises(InputError, match="own agent class"):
        load(tmp_path)


def test_sweep_evaluates_a_custom_method_with_its_agent_class(tmp_path):
    (tmp_path / "s.toml").write_text(
        f'world = "{MEMORY_WORLD}"\ntrain = {{ algo = "{RECURRENT}", steps = 2000 }}\n'
        "eval = { episodes = 1 }\n"
    )
    assert not sweep(tmp_path / "s.toml", tmp_path / "sweep")["failed"]
    assert "mean_return" in (tmp_path / "sweep" / "results.csv").read_text()
