"""Trains each method end to end in a small world, and checks what distinguishes it."""

import csv
import json

import numpy as np
import pytest

from jostle.agents import load
from jostle.agents.population import read_population
from jostle.tools import train

pytestmark = pytest.mark.long

WORLD = "python:fake_worlds.DonationWorld"
SMALL = {
    "replicas": 64,
    "fragment_steps": 8,
    "policy": {"hidden": [16], "eval_action": "mean"},
    "ppo": {"critic_hidden": [16], "reward_scale": 1, "learning_rate": 0.01, "epochs": 1},
}


def train_population(directory, benefit, algo="copo", steps=40_000, agents=2, **changes):
    config = SMALL | {"world": {"benefit": benefit}}
    config |= {key: config.get(key, {}) | table for key, table in changes.items()}
    train(WORLD, directory, algo=algo, agents=agents, steps=steps, device="cpu", config=config)
    return read_population(directory)


def sample_actions(directory, agents=20):
    return np.ravel(list(load(directory).act(dict.fromkeys(range(agents), (1.0,))).values()))


def test_the_lcf_rises_where_helping_pays_and_agents_learn_to_help(tmp_path):
    lcf = {"mean_deg": 0}
    population = train_population(tmp_path, benefit=4, steps=80_000, lcf=lcf)
    assert population.arrays["lcf_deg"][0] > 20
    assert sample_actions(tmp_path).mean() > 0.5


def test_the_lcf_falls_to_zero_where_helping_does_not_pay(tmp_path):
    lcf = {"mean_deg": 40}
    population = train_population(tmp_path, benefit=0, steps=80_000, lcf=lcf)
    assert abs(population.arrays["lcf_deg"][0]) < 10
    assert sample_actions(tmp_path).mean() < -0.5


def test_a_fixed_lcf_stays_and_is_acted_on(tmp_path):
    population = train_population(tmp_path, 4, lcf={"mean_deg": 45, "std_deg": 0, "learned": False})
    assert population.arrays["lcf_deg"].tolist() == [45, 0]
    assert sample_actions(tmp_path).min() > 0.5


@pytest.mark.parametrize(
    ("algo", "critic_inputs"), [("ippo", 3), ("mean-field", 7), ("concat", 19)]
)
def test_without_coordination_agents_learn_to_be_selfish(tmp_path, algo, critic_inputs):
    population = train_population(tmp_path, 4, algo, ppo={"critic_warm_up": 12, "minibatch": 128})
    assert population.arrays["lcf_deg"].tolist() == [0, 0]
    assert sample_actions(tmp_path).max() < -0.5
    assert population.arrays["critic.0.weight"].shape[1] == critic_inputs
    assert population.arrays["policy.0.weight"].shape[1] == 3

    # Most of the reward is the neighbour's gift, which only a centralised critic can see.
    with (tmp_path / "metrics.csv").open() as file:
        explained = max(float(row["explained_variance"]) for row in csv.DictReader(file))
    assert explained < 0.1 if algo == "ippo" else explained > 0.5


def test_the_curriculum_adds_a_quarter_of_the_agents_at_a_time(tmp_path):
    agent_counts = []
    train(
        WORLD,
        tmp_path,
        algo="curriculum",
        agents=8,
        steps=80_000,
        config=SMALL,
        watch=lambda ledger: agent_counts.append(ledger.seat.max() + 1),
    )
    assert agent_counts == sorted(agent_counts)
    assert set(agent_counts) == {2, 4, 6, 8}
    assert sample_actions(tmp_path).max() < -0.5


def test_agents_with_their_own_weights_each_learn(tmp_path):
    population = train_population(tmp_path, 0, "ippo", agents=3, policy={"own_weights": True})
    first, second, third = population.arrays["policy.0.weight"]
    assert not np.array_equal(first, second)
    assert not np.array_equal(second, third)
    assert sample_actions(tmp_path, agents=3).max() < -0.5


def test_the_reference_preset_learns_with_the_authors_settings_and_no_aids(tmp_path):
    train(WORLD, tmp_path, steps=20_000, config={"preset": "reference"})
    settings = json.loads((tmp_path / "settings.json").read_text())["settings"]
    assert settings["replicas"] * settings["fragment_steps"] == 2000
    assert settings["penalties"]["crashed"] == 0
    assert read_population(tmp_path).arrays["critic.1.weight"].shape == (3, 256, 256)
    assert sample_actions(tmp_path, agents=400).mean() < -0.2


def test_mappos_critic_sees_what_only_other_agents_observe(tmp_path):
    def measure_explained_variance(algo):
        train(
            "python:fake_worlds.HiddenRewardWorld",
            tmp_path / algo,
            algo=algo,
            steps=50_000,
            config=SMALL,
        )
        with (tmp_path / algo / "metrics.csv").open() as file:
            return float([*csv.DictReader(file)][-1]["explained_variance"])

    assert measure_explained_variance("ippo") < 0.1
    assert measure_explained_variance("mappo") > 0.8
