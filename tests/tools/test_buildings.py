"""Tests of the `building` world through the commands and the Python API."""

import re
import shutil
from pathlib import Path

import numpy as np
import pedpy
import pytest
import shapely
from building_harness import run_evacuation
from commands import run_jostle, run_jostle_json
from PIL import Image
from shapely import affinity

from jostle.agents.population import read_population
from jostle.tools import evaluate, train
from jostle.worlds.inputs import InputError

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.long
def test_the_tutorial_gives_its_documented_time_and_valid_exports(tmp_path):
    directory = shutil.copytree(ROOT / "examples" / "school", tmp_path / "school")
    files = "--trajectories", "paths.txt", "--queues", "queues.png", "--trace", "trace.jsonl"
    world = "--world", "building:school.toml", "--episodes", 2
    result = run_jostle_json("eval", "walkers", *world, *files, cwd=directory)
    page = (ROOT / "docs" / "buildings.md").read_text(encoding="utf-8")
    documented_s = float(re.findall(r"egress s +([\d.]+)", page)[-1])
    assert result["egress_s"] == pytest.approx(documented_s, rel=0.1)
    with Image.open(directory / "queues.png") as image:
        assert image.width > 500
    paths = pedpy.load_trajectory(trajectory_file=directory / "paths.txt")
    assert (paths.frame_rate, paths.number_pedestrians) == (5, result["agents"])
    shutil.move(directory / "trace.jsonl", tmp_path)
    shutil.rmtree(directory)
    status, _, errors = run_jostle("replay", tmp_path / "trace.jsonl", "--verify")
    assert status == 0, errors


@pytest.mark.slow
@pytest.mark.parametrize("flow", [1.3, 1.9])
def test_pedpy_measures_the_flow_that_we_report(tmp_path, flow):
    path = tmp_path / "paths.txt"
    result = run_evacuation("imo-4", exports={"trajectories": path}, door_flow=flow)
    paths = pedpy.load_trajectory(trajectory_file=path)
    door = pedpy.MeasurementLine([(8, 2), (8, 3)])
    _, crossings = pedpy.compute_n_t(traj_data=paths, measurement_line=door)
    seconds = np.sort(crossings["frame"]) / paths.frame_rate
    assert len(seconds) == 100
    assert 79 / (seconds[89] - seconds[10]) == pytest.approx(flow, rel=0.02)
    assert result["exits"][0]["flow_per_s"] == pytest.approx(flow, rel=0.02)
    assert seconds[-1] == pytest.approx(result["egress_s"], abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("angle", [0, 17, 45])
def test_pedpy_counts_everyone_at_an_exit_and_finds_nobody_off_the_floor(tmp_path, angle):
    shapes = shapely.box(0, 0, 6, 6), shapely.LineString([(6, 2), (6, 3)])
    floor, door = (affinity.rotate(shape, angle, (0, 0)) for shape in shapes)
    scenario = {"plan": floor.wkt, "exits": [{"at": door.wkt}], "groups": [{"people": 40}]}
    run_evacuation(scenario=scenario, exports={"trajectories": tmp_path / "paths.txt"})
    paths = pedpy.load_trajectory(trajectory_file=tmp_path / "paths.txt")
    _, crossings = pedpy.compute_n_t(traj_data=paths, measurement_line=pedpy.MeasurementLine(door))
    assert len(crossings) == 40
    walkable = pedpy.WalkableArea(floor.union(door.buffer(0.005, cap_style="flat")))
    assert pedpy.is_trajectory_valid(traj_data=paths, walkable_area=walkable)


@pytest.mark.slow
@pytest.mark.long
def test_trained_tables_transfer_to_another_building(tmp_path):
    train("building:practice", tmp_path / "run", steps=1_500_000, agents=8)
    result = run_evacuation("rimea-13", population=read_population(str(tmp_path / "run")))
    assert result["egress_s"] == pytest.approx(run_evacuation("rimea-13")["egress_s"], rel=0.15)


@pytest.mark.parametrize(
    ("population", "world", "hint"),
    [("evacuation", "building:imo-4", "try `walkers`"), ("walkers", "grid:room", "`evacuation`")],
)
def test_tables_for_the_other_kind_of_world_are_refused(population, world, hint):
    with pytest.raises(InputError, match=hint):
        evaluate(population, world)
