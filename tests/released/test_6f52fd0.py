"""What release 6f52fd0 stored still opens, and the programs that its docs showed still run.

That release wrote each file in 6f52fd0/. recorded.json holds its result for each evaluation, and
for each stopped run once resumed. programs/ holds its documented programs. Their only edits are
the changelog's upgrade step for `policy.hold_steps`, and `roads:town` for a network file.
"""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from short_budgets import shorten_budgets

from jostle.tools import evaluate, replay, report, resume, train
from jostle.tools.migrations.run import migrate_run
from jostle.worlds import InputError
from jostle.worlds.testing import check_world

pytestmark = pytest.mark.slow

STORED_DIRECTORY = Path(__file__).with_name("6f52fd0")
PROGRAMS_DIRECTORY = STORED_DIRECTORY / "programs"
RECORDED = json.loads((STORED_DIRECTORY / "recorded.json").read_text())
RUNS = ["stopped-traffic", "stopped-roads", "stopped-building", "stopped-grid"]
TRACES = ["roads", "building"]


@pytest.fixture(scope="module", params=RUNS)
def resumed_run(request, tmp_path_factory):
    """A stopped run's name, its directory once resumed, and the result of `resume`."""
    name = request.param
    directory = shutil.copytree(STORED_DIRECTORY / name, tmp_path_factory.mktemp("run") / name)
    return name, directory, resume(directory)


@pytest.fixture
def importable_programs(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS_DIRECTORY)


def test_a_stopped_run_resumes_from_its_checkpoint(resumed_run):
    name, directory, result = resumed_run
    assert (result["finished"], result["faults"]) == (True, 0)
    stored_metrics = (STORED_DIRECTORY / name / "metrics.csv").read_text()
    assert (directory / "metrics.csv").read_text().startswith(stored_metrics)
    assert replay(directory / "trace.jsonl")["updates"] == result["updates"]


@pytest.mark.usefixtures("recording_cpu")
def test_a_resumed_run_ends_with_the_weights_of_the_release(resumed_run):
    name, _, result = resumed_run
    is_same = {key: result[key] for key in RECORDED[name]} == RECORDED[name]
    # Roads and buildings have a new revision of their dynamics.
    assert is_same == (name not in ("stopped-roads", "stopped-building"))


def test_a_stopped_building_run_keeps_its_route_choice():
    document = json.loads(Path("stopped-building/settings.json").read_text())
    assert migrate_run(document)["settings"]["world"]["route_choice"] == "optimal"


def test_stopped_runs_are_reported():
    assert report(RUNS, "page.html", trace="roads.jsonl.gz")["runs"] == len(RUNS)


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_is_replayed_drawn_and_reported(name):
    trace = f"{name}.jsonl.gz"
    result = replay(trace, gif="episode.gif", csv="rows.csv", ticks=range(20))
    assert (result["agent_steps"], result["cut_short"]) == (RECORDED[name]["agent_steps"], False)
    assert Path("episode.gif").read_bytes().startswith(b"GIF")
    report(trace, "page.html")
    assert RECORDED[name]["world"] in Path("page.html").read_text()


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_is_not_verified_against_other_dynamics(name):
    with pytest.raises(InputError, match=rf"revision 1 of {name}.*can be shown, but not verified"):
        replay(f"{name}.jsonl.gz", verify=True)


def test_a_building_scenario_gives_the_same_times():
    result = evaluate("walkers", "building:scenario.toml", seed=3, episodes=1)
    expected = RECORDED["building"]
    assert result.keys() >= expected.keys()
    assert result["egress_s"] == pytest.approx(expected["egress_s"], rel=0.02)
    assert [group["people"] for group in result["by_group"]] == [6, 4]


@pytest.mark.filterwarnings("ignore:No artists with labels")  # so short a run has no curve yet
@pytest.mark.long
def test_the_programs_that_train_report_and_draw_run(monkeypatch):
    shorten_budgets(monkeypatch)
    runpy.run_path(PROGRAMS_DIRECTORY / "train_and_report.py")
    runpy.run_path(PROGRAMS_DIRECTORY / "draw_figure.py")
    assert "traffic:intersection" in Path("first.html").read_text()
    assert Path("first.png").read_bytes().startswith(b"\x89PNG")


def test_the_program_that_drives_a_parallel_env_runs():
    assert runpy.run_path(PROGRAMS_DIRECTORY / "drive.py")["env"].agents == []


def test_the_program_that_steps_an_ego_env_runs():
    variables = runpy.run_path(PROGRAMS_DIRECTORY / "ego.py")
    assert variables["observation"] in variables["env"].observation_space


def test_the_documented_world_passes_its_checks():
    check_world(runpy.run_path(PROGRAMS_DIRECTORY / "track.py")["Track"], examples=3)


@pytest.mark.usefixtures("importable_programs")
def test_the_documented_agent_reaches_its_goals():
    result = evaluate("python:own_agent.Skipper", "python:own_world.Pond", episodes=1)
    assert result["success_rate"] == 1


@pytest.mark.usefixtures("importable_programs")
@pytest.mark.parametrize(
    "method", ["rawls.Rawls", "own_mixing.InequityAverse", "own_network.Recurrent"]
)
def test_a_documented_method_trains(method):
    config = {"replicas": 4, "shards": 1}
    result = train(
        "python:own_world.Pond", "run", algo=f"python:{method}", steps=2000, config=config
    )
    assert (result["finished"], result["faults"]) == (True, 0)
    assert result["updates"] > 1
