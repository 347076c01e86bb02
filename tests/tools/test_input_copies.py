"""Runs, sweeps and reports play evaluation's scenario, from their own copies of the inputs."""

import csv
from itertools import permutations
from pathlib import Path

import pytest

from jostle.agents.population import read_population
from jostle.runtime.traces.files import Trace
from jostle.tools import sweep, train
from jostle.tools.benchmarks.network_fixtures import build_arterial, write_scenario
from jostle.tools.evaluation.settings import read_evaluation_config
from jostle.tools.reports import sample_episode
from jostle.tools.reports.runs import read_cohorts
from jostle.tools.reports.sweep_results import SweepResults
from jostle.tools.sweeps.results import read_results
from jostle.tools.sweeps.sweep import _SweepRunner
from jostle.tools.training.preparation import prepare_training
from jostle.tools.training.session import TrainingSession
from jostle.worlds import InputError

CAR_COUNT = 40  # more than a training patch holds


@pytest.fixture
def world_name(tmp_path, monkeypatch):
    """A scenario, in inputs/, whose cars all depart before it ends."""
    monkeypatch.chdir(tmp_path)
    Path("inputs").mkdir()
    flows = (
        f'<flow id="{start}{index}" from="from_{start}{index}" to="to_{goal}{index}" end="10" '
        'period="5"/>'
        for index in range(CAR_COUNT // 4)
        for start, goal in permutations(["south", "north"])
    )
    network = build_arterial(["priority"] * (CAR_COUNT // 4))
    read_population("city").save(Path("inputs/drivers.safetensors"))
    return write_scenario(Path("inputs"), network, "".join(flows), 12)


def delete_inputs_before(monkeypatch, owner, method_name):
    method = getattr(owner, method_name)

    def delete_and_call(*arguments):
        Path("inputs").rename("deleted")
        return method(*arguments)

    monkeypatch.setattr(owner, method_name, delete_and_call)


def play_sample_episode(source):
    sample_episode.record_sample_episode(source, Path("sample.jsonl"))
    return list(Trace(Path("sample.jsonl")))[-1]


@pytest.mark.slow
@pytest.mark.long
def test_a_run_scores_and_reports_all_traffic_from_its_own_copies(world_name, monkeypatch):
    delete_inputs_before(monkeypatch, TrainingSession, "run_to_end")
    group = {"share": 0.1, "population": "inputs/drivers.safetensors"}
    config = {"replicas": 2, "scoring": {"every_steps": 10**6}, "groups": {"frozen": group}}
    train(world_name, "run", init_from="city", steps=1, config=config)
    rows = list(csv.DictReader(Path("run/scores.csv").read_text().splitlines()))
    assert [int(row["trips_begun"]) for row in rows] == [CAR_COUNT * 9 // 10] * 2

    [cohort] = read_cohorts([Path("run")])
    result = play_sample_episode(sample_episode.get_run_source(cohort.runs[0]))
    assert result["trips_begun"] == CAR_COUNT


@pytest.mark.slow
@pytest.mark.long
def test_a_sweep_and_its_report_use_its_own_copies(world_name, monkeypatch, capsys):
    delete_inputs_before(monkeypatch, _SweepRunner, "run_trials")
    text = f'world = "{world_name}"\neval.population = "inputs/drivers.safetensors"'
    Path("study.toml").write_text(text)
    assert sweep("study.toml", "out")["failed"] == []
    [row] = read_results("out")["rows"]
    assert row["scores"]["trips_due"] == CAR_COUNT
    headline = capsys.readouterr().err
    assert f"trips due {CAR_COUNT}" in headline
    assert "success" not in headline

    result = play_sample_episode(sample_episode.get_sweep_sources(SweepResults(Path("out")))[""])
    assert result["km"] == row["scores"]["km"]


def test_evaluation_scenario_has_none_of_the_training_defaults(world_name):
    scenario = prepare_training(world_name, {"agents": 8, "world": {"scale": 2}}).evaluation
    assert scenario.agents is None
    assert (scenario.world["scale"], scenario.world["headway_s"]) == (2, [0.6, 1.6])
    assert prepare_training("traffic:intersection", {"agents": 8}).evaluation.agents == 8
    plan = prepare_training("grid:room", {})
    assert len(plan.evaluation.world["plan"]) > len(plan.method.settings.world["plan"])


def test_training_refuses_a_missing_route_file(world_name):
    with pytest.raises(InputError, match=r"missing\.rou\.xml"):
        prepare_training(world_name, {"world": {"routes": "missing.rou.xml"}})


def test_evaluation_drops_only_the_options_of_a_file_that_training_alone_uses(tmp_path):
    (file := tmp_path / "run.toml").write_text("[world]\ntowns = 5\nend = 60")
    assert read_evaluation_config(file, "city", "roads:town") == {"world": {"end": 60}}
    with_patches = read_evaluation_config(file, "city", "roads:town", ["world.patches=true"])
    assert with_patches["world"]["towns"] == 5
    with pytest.raises(InputError, match=r"world\.towns is a setting of training"):
        read_evaluation_config(None, "city", "roads:town", ["world.towns=5"])
