"""What release 0.1.0 stored still opens, and what its docs showed still imports.

That release wrote each file in 0.1.0/, on Python 3.11. recorded.json holds its results for them.
"""

import json
import pkgutil
import shutil
from numbers import Real
from pathlib import Path

import numpy as np
import pytest

from jostle.agents import load
from jostle.tools import evaluate, replay, report, resume, sweep, train

STORED_DIRECTORY = Path(__file__).with_name("0.1.0")
RECORDED = json.loads((STORED_DIRECTORY / "recorded.json").read_text())
DOCUMENTED = {
    "agents": "Agent Percepts Population Seat load",
    "runtime.messages": "Ledger",
    "runtime.traces.files": "Trace",
    "tools": "evaluate replay report resume sweep train",
    "tools.fidelity": "__doc__",
    "tools.reports.charts": "draw_curves figure",
    "tools.reports.footage": "Footage",
    "tools.reports.maps": "draw_trails",
    "tools.reports.runs": "read_cohorts",
    "worlds": "InputError Outcome Rows Scenery Status World WorldSetup WorldSpec parallel_env",
    "worlds.arrays": "Array Bools",
    "worlds.inputs": "InputError",
    "worlds.protocol": "Outcome Rows Status World WorldSpec",
    "worlds.streams": "substream uniform",
    "worlds.testing": "check_world",
    "worlds.traffic.library": "__doc__",
}


def assert_recorded_scores(result, name):
    for key in RECORDED[name].keys() - {"seconds"}:
        expected = RECORDED[name][key]
        assert result[key] == (
            pytest.approx(expected, rel=0.02) if isinstance(expected, Real) else expected
        )


@pytest.mark.parametrize("module", DOCUMENTED)
def test_each_documented_name_imports(module):
    imported = pkgutil.resolve_name(f"jostle.{module}")
    assert [name for name in DOCUMENTED[module].split() if not hasattr(imported, name)] == []


def test_a_neural_population_acts_as_it_did():
    drivers = load("neural.safetensors", seed=1)
    observations = np.random.default_rng(0).random((5, 91), dtype=np.float32)
    actions = [drivers.act({"a": observation})["a"] for observation in observations]
    np.testing.assert_allclose(actions, RECORDED["actions"], atol=1e-4)


@pytest.mark.slow
def test_a_neural_population_is_fine_tuned():
    config = {"replicas": 4, "shards": 1}
    result = train(
        "traffic:intersection", "new", steps=2000, init_from="neural.safetensors", config=config
    )
    assert result["finished"]


@pytest.mark.slow
def test_tables_score_as_they_did():
    assert_recorded_scores(evaluate("tabular.safetensors", "grid:room", agents=20, seed=3), "grid")


@pytest.mark.slow
def test_an_exported_map_is_played_without_metadrive(installed, tmp_path, monkeypatch):
    installed["metadrive-simulator"] = None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (cache := tmp_path / "jostle" / "maps-1").mkdir(parents=True)
    shutil.copy(next(STORED_DIRECTORY.glob("intersection-*")), cache)
    config = {"agents": 3, "episodes": 1, "world": {"lane_num": 1}}
    assert_recorded_scores(
        evaluate("neural.safetensors", "traffic:intersection", config=config), "map"
    )


@pytest.mark.slow
def test_a_stopped_grid_run_ends_with_the_tables_that_it_would_have():
    result = resume("stopped-grid")
    expected = RECORDED["walkers_resumed"]
    assert (result["finished"], result["weights_sha256"]) == (True, expected["weights_sha256"])


@pytest.mark.slow
def test_a_stopped_driving_run_goes_on_from_its_checkpoint():
    before = Path("stopped-traffic/metrics.csv").read_text()
    result = resume("stopped-traffic")
    assert (result["finished"], result["faults"]) == (True, 0)
    assert result["seconds"] > RECORDED["drivers"]["seconds"]
    assert Path("stopped-traffic/metrics.csv").read_text().startswith(before)
    assert replay("stopped-traffic/trace.jsonl")["updates"] == result["updates"]
    assert report(["stopped-traffic", "stopped-grid"], "page.html")["runs"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["driving", "grid"])
def test_a_trace_is_replayed_drawn_and_reported(name):
    trace = f"{name}.jsonl.gz"
    result = replay(trace, gif="episode.gif", csv="rows.csv", ticks=range(20))
    assert (result["agent_steps"], result["cut_short"]) == (RECORDED[name]["agent_steps"], False)
    assert Path("episode.gif").read_bytes().startswith(b"GIF")
    report("stopped-traffic", "page.html", trace=trace)
    assert RECORDED[name]["world"] in Path("page.html").read_text()


@pytest.mark.slow
def test_a_grid_trace_is_verified():
    assert replay("grid.jsonl.gz", verify=True)["difference"] is None


@pytest.mark.slow
@pytest.mark.usefixtures("recording_cpu")
def test_a_driving_trace_is_verified():
    assert replay("driving.jsonl.gz", verify=True)["difference"] is None


@pytest.mark.slow
def test_a_finished_sweep_is_not_run_again_and_is_reported():
    before = json.loads(Path("doors/results.json").read_text())
    assert sweep("doors.toml", "doors")["jobs_run"] == 0
    assert json.loads(Path("doors/results.json").read_text()) == before | {"version": 2}
    assert "scores/world.door=1.json" in report("doors", "page.html")["episode"]
