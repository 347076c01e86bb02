"""End-to-end tests of the `roads` world: evaluation, training and SUMO's programs."""

import importlib.metadata
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from collections import Counter
from pathlib import Path

import pytest
from roads_harness import open_roads_world, run_episode

from jostle.tools import evaluate, replay, train
from jostle.tools.benchmarks.manners.queues import (
    measure_junction_blocking,
    measure_saturation_flow,
    measure_yielding,
)
from jostle.tools.benchmarks.manners.waves import measure_motorway_flow
from jostle.tools.benchmarks.sumo_baseline import simulate_in_sumo
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.sumo import conversion
from jostle.worlds.roads.sumo.binaries import OFFLINE_ARGUMENTS, run_sumo

pytestmark = pytest.mark.slow

SHORT_RUN = {"end": 60, "vehicles_per_hour": 1500}
CROSSROADS = Path(__file__).parents[2] / "examples" / "crossroads"


def test_an_evaluation_is_the_same_with_pooled_actors_and_replays(tmp_path):
    files = {name: tmp_path / f"{name}.xml" for name in ("fcd", "tripinfo")}
    trace = tmp_path / "trace.jsonl"
    unpooled = evaluate("city", "roads:town", config={"world": SHORT_RUN}, trace=trace, **files)
    pooled = evaluate("city", "roads:town", config={"world": SHORT_RUN | {"cars_per_actor": 8}})
    assert unpooled | {"seconds": 0} == pooled | {"seconds": 0}
    assert len(ET.parse(files["tripinfo"]).getroot()) == unpooled["trips_completed"] > 0
    assert not replay(trace, verify=True).get("difference")

    tools = importlib.metadata.distribution("eclipse-sumo").locate_file("sumo/tools")
    for file in files.values():
        command = [sys.executable, tools / "xml" / "xml2csv.py", file]
        subprocess.run(command, check=True, capture_output=True)
    lines = (tmp_path / "tripinfo.csv").read_text().splitlines()
    assert len(lines) == 1 + unpooled["trips_completed"]
    assert "vehicle_angle" in (tmp_path / "fcd.csv").read_text()


def test_openstreetmap_and_opendrive_are_converted_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copy(CROSSROADS / "map.osm", tmp_path)
    arguments = ["netconvert", "--osm-files", "map.osm", "--opendrive-output", "map.xodr"]
    run_sumo([*arguments, *OFFLINE_ARGUMENTS.split()], tmp_path, "map.osm")
    names = [f"roads:{tmp_path / name}" for name in ("map.osm", "map.xodr")]
    for name in names:
        world = open_roads_world(name, end=120)
        jostle_metrics = run_episode(world).scores
        sumo_metrics = simulate_in_sumo(world.scenario)
        assert jostle_metrics["trips_due"] == sumo_metrics["trips_due"] == 20
        assert jostle_metrics["trips_completed"] == pytest.approx(
            sumo_metrics["trips_completed"], abs=3
        )
    monkeypatch.delattr(conversion, "run_sumo")
    assert all(open_roads_world(name).scenario.trips for name in names)


def test_the_example_demand_runs_on_the_converted_map(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scores = run_episode(open_roads_world(f"roads:{CROSSROADS}/morning.sumocfg"), "city").scores
    assert scores["trips_completed"] == scores["trips_due"] == 70


def test_a_map_with_no_roads_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "map.osm").write_text("<osm/>")
    with pytest.raises(InputError, match=r"netconvert failed on .*map\.osm"):
        open_roads_world(f"roads:{tmp_path}/map.osm")


@pytest.mark.long
def test_a_short_run_learns_to_drive_from_its_teacher(tmp_path):
    config = {"world": {"towns": 4}, "replicas": 64, "ppo": {"minibatch": 256, "epochs": 1}}
    train("roads:town", tmp_path / "run", steps=200_000, config=config)
    scores = run_episode(open_roads_world("roads:town", 1, end=200), str(tmp_path / "run")).scores
    assert scores["trips_completed"] > 0.5 * scores["trips_begun"] > 10


def test_city_drives_generated_towns():
    results = [
        run_episode(open_roads_world("roads:town", seed, end=300), "city").scores
        for seed in range(3)
    ]
    totals = sum(
        (
            Counter({key: value for key, value in result.items() if type(value) is int})
            for result in results
        ),
        Counter(),
    )
    assert totals["trips_completed"] > 0.7 * totals["trips_due"]
    assert totals["collisions"] + totals["red_runs"] + totals["lost"] + totals["removed"] <= 1
    assert max(result["jerk_rms"] for result in results) < 2.5


def test_city_flows_and_yielding_are_in_human_ranges():
    assert 1600 < measure_saturation_flow("city", 600)["queue_flow_per_h"] < 2100
    assert 1800 < measure_motorway_flow("city", 360)["motorway_flow_per_h"] < 2400
    assert measure_yielding("city", 400)["main_road_held_up"] < 0.15
    assert measure_junction_blocking("city", 400)["junction_blocked"] < 0.1
