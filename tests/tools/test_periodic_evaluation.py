"""A run evaluates itself, saves its best population, and can be extended."""

import csv
import json

import pytest

from jostle.agents.population import read_population
from jostle.tools import evaluate, resume, train
from jostle.worlds.inputs import InputError

pytestmark = pytest.mark.slow

WORLD = "python:fake_worlds.DonationWorld"
SMALL_CONFIG = {
    "replicas": 64,
    "fragment_steps": 8,
    "world": {"ticks": 20},
    "policy": {"hidden": [16], "eval_action": "mean"},
    "ppo": {"critic_hidden": [16], "learning_rate": 0.01},
}


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.long
def test_best_population_is_saved_and_training_is_unaffected(tmp_path):
    scoring = {"every_steps": 6000, "episodes": 1, "by": "-mean_return"}  # untrained is best
    scored = train(WORLD, tmp_path / "a", steps=10_000, config=SMALL_CONFIG | {"scoring": scoring})
    unscored = train(WORLD, tmp_path / "b", steps=10_000, config=SMALL_CONFIG)
    assert scored["weights_sha256"] == unscored["weights_sha256"]

    rows = read_csv(tmp_path / "a" / "scores.csv")
    returns = [float(row["mean_return"]) for row in rows]
    assert [int(row["agent_steps"]) for row in rows] == [0, 6144, 10_240]
    assert returns == sorted(set(returns))
    assert scored["best"] == {"agent_steps": 0, "mean_return": returns[0]}
    best_scores = evaluate(tmp_path / "a" / "best.safetensors", WORLD, episodes=1)
    assert best_scores["mean_return"] == pytest.approx(returns[0], abs=0.01)


def test_unknown_score_is_rejected_before_training(tmp_path):
    scoring = {"every_steps": 6000, "episodes": 1, "by": "mean_retrun"}
    with pytest.raises(InputError, match="mean_return"):
        train(WORLD, tmp_path / "run", config=SMALL_CONFIG | {"scoring": scoring})
    assert not (tmp_path / "run").exists()


def test_extended_run_saves_its_previous_final_population(tmp_path):
    first = train(WORLD, tmp_path, steps=4096, config=SMALL_CONFIG)
    with pytest.raises(InputError, match="cannot be extended by -5"):
        resume(tmp_path, imports=["fake_worlds"], more_steps=-5)
    extended = resume(tmp_path, imports=["fake_worlds"], more_steps=6144)

    assert (extended["finished"], extended["agent_steps"], extended["updates"]) == (
        True,
        10_240,
        10,
    )
    assert json.loads((tmp_path / "settings.json").read_text())["settings"]["steps"] == 10_240
    assert [int(row["version"]) for row in read_csv(tmp_path / "metrics.csv")] == [*range(1, 11)]
    previous_final = read_population(tmp_path / "population-4096-steps.safetensors")
    assert previous_final.sha256 == first["weights_sha256"] != read_population(tmp_path).sha256
