"""An evaluation with several groups gives consistent scores and CSV files."""

import csv
import shutil
from collections import Counter
from contextlib import chdir
from types import SimpleNamespace

import pytest

from jostle.agents.population import FILE_NAME, SHIPPED_DIRECTORY
from jostle.runtime.traces.files import Trace
from jostle.tools import evaluate, replay
from jostle.worlds import InputError

pytestmark = pytest.mark.slow

GROUPS = {
    "selfish": {"share": 0.25, "lcf_deg": -10},
    "rules": {"share": 0.25, "population": "follower"},
}


@pytest.fixture(scope="module")
def mixed_evaluation(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed")
    (directory / "=1+1").mkdir()
    shutil.copy(SHIPPED_DIRECTORY / "intersection.safetensors", directory / "=1+1" / FILE_NAME)
    with chdir(directory):
        scores = evaluate(
            "=1+1",
            "traffic:intersection",
            agents=8,
            episodes=2,
            trace="trace.jsonl",
            csv="episodes.csv",
            config={"groups": GROUPS, "shards": 1},
        )
    trace = Trace(directory / "trace.jsonl")
    group_by_seat = {seat: name for name, seats in trace.header["groups"].items() for seat in seats}
    spawns = {
        (event["replica"], event["life"]): event for event in trace if event["event"] == "spawn"
    }
    lives = [
        SimpleNamespace(
            group=group_by_seat[spawn["seat"]], outcome=end["outcome"], **spawn["agent"]
        )
        for end in trace
        if end["event"] == "end"
        for spawn in [spawns[end["replica"], end["life"]]]
    ]
    return SimpleNamespace(directory=directory, scores=scores, lives=lives)


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_group_scores_match_the_trace_and_pool_to_the_totals(mixed_evaluation):
    groups = mixed_evaluation.scores["groups"]
    counts = Counter(life.group for life in mixed_evaluation.lives)
    assert {name: group_scores["agents"] for name, group_scores in groups.items()} == {
        "main": 4,
        "selfish": 2,
        "rules": 2,
    }
    for name, group_scores in groups.items():
        arrived = sum(
            life.group == name and life.outcome == "arrived" for life in mixed_evaluation.lives
        )
        assert group_scores["success_rate"] == arrived / counts[name] > 0
    for score in ("success_rate", "crash_rate", "mean_return"):
        pooled = sum(
            counts[name] * group_scores[score] for name, group_scores in groups.items()
        ) / len(mixed_evaluation.lives)
        assert pooled == pytest.approx(mixed_evaluation.scores[score])
    arrivals = sum(group_scores["arrivals_per_episode"] for group_scores in groups.values())
    assert arrivals == mixed_evaluation.scores["arrivals_per_episode"]


def test_fixed_lcf_applies_only_to_its_group(mixed_evaluation):
    def get_lcfs(group):
        return {
            getattr(life, "lcf_deg", None) for life in mixed_evaluation.lives if life.group == group
        }

    assert get_lcfs("selfish") == {-10}
    assert get_lcfs("rules") == {None}
    assert len(get_lcfs("main")) > 5


@pytest.mark.parametrize(
    ("groups", "expected_message"),
    [
        ({"a": {"share": 0.6}, "b": {"share": 0.6}}, "more than 1"),
        ({"a": {"share": 0.5, "population": "follower", "lcf_deg": 0}}, "takes no LCF"),
        ({"a": {"share": 0.5, "lfc_deg": 0}}, "did you mean 'groups.a.lcf_deg'"),
    ],
)
def test_invalid_groups_are_rejected(groups, expected_message):
    with pytest.raises(InputError, match=expected_message):
        evaluate("intersection", "traffic:intersection", config={"groups": groups})


def test_episode_csv_has_a_row_per_episode_and_escapes_formulas(mixed_evaluation):
    rows = read_csv(mixed_evaluation.directory / "episodes.csv")
    assert [(row["population"], row["episode"]) for row in rows] == [("'=1+1", "0"), ("'=1+1", "1")]
    assert (
        sum(int(row["arrived"]) for row in rows)
        == 2 * mixed_evaluation.scores["arrivals_per_episode"]
    )


def test_trajectory_csv_has_every_action_reward_and_outcome(mixed_evaluation):
    replay(
        mixed_evaluation.directory / "trace.jsonl",
        csv=mixed_evaluation.directory / "trajectories.csv",
    )
    rows = read_csv(mixed_evaluation.directory / "trajectories.csv")
    assert sum(bool(row["action_1"]) for row in rows) == mixed_evaluation.scores["agent_steps"]
    outcomes = Counter(row["outcome"] for row in rows if row["outcome"])
    assert outcomes == Counter(life.outcome for life in mixed_evaluation.lives)
    total_reward = sum(float(row["reward"]) for row in rows)
    assert total_reward / len(mixed_evaluation.lives) == pytest.approx(
        mixed_evaluation.scores["mean_return"], rel=1e-4
    )
