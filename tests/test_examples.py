"""The short examples work as their docstrings say."""

import csv
import io
import re
import runpy
import struct
import subprocess
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import pytest
from commands import run_jostle_json
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

from jostle.tools import evaluate, sweep
from jostle.tools.sweeps.inputs import InputStore
from jostle.tools.sweeps.jobs import build_trials
from jostle.tools.sweeps.plan import read_plan
from jostle.worlds.testing import check_world

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(name, *arguments):
    """Run a script in this process, which has its libraries loaded. Return its standard output."""
    with pytest.MonkeyPatch.context() as monkeypatch, redirect_stdout(io.StringIO()) as output:
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.syspath_prepend(EXAMPLES)
        try:
            runpy.run_path(EXAMPLES / name, run_name="__main__")
        except SystemExit as exit_request:
            if exit_request.code:
                raise
    return output.getvalue()


@pytest.fixture(scope="module")
def launch_result(tmp_path_factory):
    """The output directory and the standard output of launch.py."""
    directory = tmp_path_factory.mktemp("launch")
    return directory, run_example("launch.py", directory)


def test_the_own_world_conforms_to_the_protocol():
    check_world(runpy.run_path(EXAMPLES / "own_world.py")["Pond"], examples=2, steps=40)


@pytest.mark.parametrize(("agent", "all_arrive"), [("Skipper", True), ("Dice", False)])
def test_an_own_agent_is_named_on_the_command_line(agent, all_arrive):
    world = "python:own_world.Pond"
    scores = run_jostle_json(
        "eval", f"python:own_agent.{agent}", "--world", world, "--episodes", 1, cwd=EXAMPLES
    )
    assert (scores["success_rate"] == 1) == all_arrive


def test_the_script_trains_the_own_world_and_reports(launch_result):
    directory, output = launch_result
    assert int(output.partition("success ")[2].partition("%")[0]) >= 90
    assert '<canvas id="foreground"' in (directory / "report.html").read_text()


def test_tensorboard_holds_the_values_of_the_metrics_file(launch_result):
    run = launch_result[0] / "run"
    plotted = {}
    [events] = (run / "tensorboard").iterdir()
    with events.open("rb") as file:
        while header := file.read(12):  # a length and its checksum, then the event and its own
            event = Event.FromString(file.read(struct.unpack("<QI", header)[0] + 4)[:-4])
            for value in event.summary.value:
                plotted.setdefault(event.step, {})[value.tag] = value.simple_value
    with (run / "metrics.csv").open() as file:
        rows = {int(row["agent_steps"]): row for row in csv.DictReader(file)}
    assert {min(rows), max(rows)} <= plotted.keys()
    for step, metrics in plotted.items():
        written = {name: float(cell) for name, cell in rows[step].items() if cell}
        assert metrics == pytest.approx(written, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.toml")), ids=lambda file: file.stem)
def test_a_study_passes_the_checks_that_come_before_its_first_job(file):
    trials = build_trials(read_plan(file), InputStore())
    assert sum(len(trial.evaluations) for trial in trials) >= 5


def test_each_manoeuvre_is_found_in_an_episode_of_the_shipped_population(tmp_path):
    evaluate("intersection", "traffic:intersection", episodes=1, trace=tmp_path / "t.jsonl")
    run_example("driving_clips.py", tmp_path / "t.jsonl", tmp_path / "clips")
    for name in ("queueing", "yielding", "cutting-in"):
        with Image.open(tmp_path / "clips" / f"{name}.gif") as clip:
            assert clip.n_frames > 40


def test_the_driving_figures_are_drawn_from_a_sweep(tmp_path):
    (tmp_path / "s.toml").write_text(
        'world = "traffic:intersection"\n'
        "train = { steps = 20_000, agents = 4, replicas = 32, snapshots = [0.5] }\n"
        "eval = { episodes = 1, agents = 1 }\n"
    )
    sweep(tmp_path / "s.toml", tmp_path / "sweep")
    [run] = (tmp_path / "sweep" / "runs").iterdir()
    for figure, source in (("curves", tmp_path / "sweep"), ("stages", run)):
        run_example("driving_figures.py", figure, source, tmp_path / f"{figure}.png")
        with Image.open(tmp_path / f"{figure}.png") as picture:
            assert len(set(picture.convert("RGB").tobytes())) > 50


@pytest.mark.skipif(not find_spec("supersuit"), reason="enable with `pip install '.[trainers]'`")
@pytest.mark.parametrize("example", ["sb3_seats", "torchrl_seats"])
def test_an_outside_trainer_makes_an_update(example):
    command = [sys.executable, EXAMPLES / "trainers" / f"{example}.py", "--steps", "1"]
    process = subprocess.run(command, capture_output=True, text=True)
    returns = re.search(r"went from (-?[\d.]+) to (-?[\d.]+)$", process.stdout)
    assert returns, process.stderr
    before, after = map(float, returns.groups())
    assert before > 0  # so the cars drove
    assert process.returncode in {0 if after >= before else 3, 0 if after > before else 3}
