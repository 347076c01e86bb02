"""Test `world.signal_controller`, in which a population of signals runs the lights of `roads`."""

from itertools import groupby

import numpy as np
import pytest
from roads_harness import open_roads_world, run_episode

from jostle.tools import Simulation, evaluate, replay
from jostle.tools.benchmarks.network_fixtures import build_arterial, write_scenario
from jostle.tools.reports.sample_episode import EpisodeSource, record_sample_episode
from jostle.worlds import InputError

DEMAND = """<flow id="east" from="east0" to="east2" end="80" period="5"/>
<flow id="north" from="from_south0" to="to_north0" end="80" period="20"/>"""


@pytest.fixture
def arterial(tmp_path):
    return write_scenario(tmp_path, build_arterial(["traffic_light"] * 2, 150), DEMAND, 150)


def always_switch(observations):
    assert len(observations) <= 2
    return np.ones(len(observations), int)


def compute_delay_s(world, **options):
    with Simulation(world, "follower", config={"world": options}) as simulation:
        simulation.step(150)
    return simulation.get_metrics()["mean_delay_s"]


@pytest.mark.parametrize("controller", ["adaptive", "max-pressure"])
def test_a_controller_beats_the_files_plan(controller, arterial):
    assert compute_delay_s(arterial, signal_controller=controller) < 0.7 * compute_delay_s(arterial)


def test_the_timing_rules_bind_a_controller(arterial):
    options = {"signal_controller": f"python:{__name__}.always_switch"}
    options |= {"min_green_s": 6, "yellow_s": 4}
    with Simulation(arterial, "follower", config={"world": options}) as simulation:
        states = []
        for _ in range(250):
            simulation.step()
            states.append(simulation.get_signal("j1")["state"])
        with pytest.raises(InputError, match=r"'j1' is set by world\.signal_controller"):
            simulation.set_signal_state("j1", "r" * 12)
    durations = [("y" in state, len(list(steps)) / 5) for state, steps in groupby(states)]
    assert durations[:6] == [(False, 6), (True, 4)] * 3


@pytest.mark.slow
def test_actors_give_the_same_episode_and_a_trace_that_verifies(arterial, tmp_path):
    config = {"world": {"signal_controller": "adaptive"}, "shards": 1}
    result = evaluate(
        "follower",
        arterial,
        episodes=2,
        config=config,
        trace=tmp_path / "t.jsonl",
        csv=tmp_path / "scores.csv",
    )
    first_row = (tmp_path / "scores.csv").read_text().splitlines()[1]
    assert str(compute_delay_s(arterial, signal_controller="adaptive")) in first_row
    assert (result["faults"], result["trips_completed"]) == (0, 40)
    assert replay(tmp_path / "t.jsonl", verify=True)["verified"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signal_controller": "city"}, "'city' cannot act for each signal"),
        ({"signal_controller": "gredy"}, "rule-based controllers are fixed-time, .*greedy"),
        ({"signal_controller": "greedy", "yellow_s": 0}, r"world\.yellow_s = 0"),
        ({"signal_controller": "greedy", "patches": True}, "signal_controller has no effect"),
        ({"yellow_s": 4}, r"it needs world\.signal_controller"),
    ],
)
def test_invalid_options_are_refused(options, message, arterial):
    with pytest.raises(InputError, match=message):
        evaluate("follower", arterial, config={"world": options})


def test_it_is_refused_with_no_signal_or_with_no_agents_for_them(arterial, tmp_path):
    with pytest.raises(InputError, match="no agents act for"):
        run_episode(open_roads_world(arterial, signal_controller="greedy"))
    name = write_scenario(tmp_path, build_arterial(["allway_stop"]), "", 10)
    with pytest.raises(InputError, match="has no traffic signal"):
        open_roads_world(name, signal_controller="greedy")


def test_a_report_does_not_import_a_controller_that_a_directory_names(arterial, tmp_path):
    settings = {"world": {"signal_controller": "python:absent_module.act"}}
    source = EpisodeSource("name", "follower", arterial, settings, "", {})
    with pytest.raises(InputError, match="does not import"):
        record_sample_episode(source, tmp_path / "trace.jsonl")
