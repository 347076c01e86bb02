"""Test `Simulation`, which steps a `roads` world from Python."""

import json
import math
import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from roads_harness import open_roads_world, run_episode

from jostle.tools import Simulation, ego_env, replay
from jostle.tools.benchmarks.network_fixtures import build_arterial, build_motorway, write_scenario
from jostle.worlds import InputError

DEMAND = """<vType id="lorry" vClass="trailer"/>
<flow id="east" from="east0" to="east1" end="40" period="8"/>
<flow id="north" from="from_south0" to="to_north0" end="40" period="10"/>
<inductionLoop id="loop" lane="east0_0" pos="100" file="NUL"/>"""


@pytest.fixture
def crossroads(tmp_path):
    return write_scenario(tmp_path, build_arterial(["traffic_light"]), DEMAND, 120)


def run_to_end(simulation):
    while not simulation.done:
        simulation.step(5)


def test_with_no_commands_it_gives_the_scores_of_an_evaluation(crossroads):
    with Simulation(crossroads, "city", seed=3) as simulation:
        simulation.step(30)
        early = simulation.get_metrics()
        run_to_end(simulation)
    assert (early["simulated_s"], early["trips_due"], early["under_way"]) == (30, 8, 8)
    expected = run_episode(open_roads_world(crossroads, seed=3), "city").scores
    assert simulation.get_metrics().items() >= expected.items()
    assert simulation.time_s == 120


@pytest.mark.parametrize("is_lefthand", [False, True])
def test_vehicles_are_in_the_files_coordinates(is_lefthand, tmp_path):
    network = build_arterial(["traffic_light"]).replace("<net ", f'<net lefthand="{is_lefthand}" ')
    name = write_scenario(tmp_path, network, DEMAND, 120)
    with Simulation(name, "follower", fcd=tmp_path / "fcd.xml") as simulation:
        simulation.add_vehicle("long", "from_north0 to_south0", vehicle_type="lorry")
        simulation.step(15)
        vehicles = simulation.get_vehicles()
        path = simulation.get_path("long", 30)
        simulation.set_action("east.1", steering=0.5)
        simulation.step(0.6)
        assert simulation.get_vehicle("east.1")["heading"] > 0.05
    expected = ET.parse(tmp_path / "fcd.xml").find("timestep[@time='15.00']")
    assert len(expected) == len(vehicles["id"]) == 5
    for index, vehicle in enumerate(expected):
        assert (vehicles["id"][index], vehicles["lane"][index]) == (
            vehicle.get("id"),
            vehicle.get("lane"),
        )
        for name, key in {"x": "x", "y": "y", "speed": "speed", "lane_position": "pos"}.items():
            assert vehicles[name][index] == pytest.approx(float(vehicle.get(key)), abs=0.01)
        angle = math.radians(90 - float(vehicle.get("angle")))
        assert math.cos(vehicles["heading"][index] - angle) == pytest.approx(1)
    is_long = vehicles["id"] == "long"
    assert vehicles["length"].tolist() == np.where(is_long, 16.5, 5).tolist()
    assert path["y"] == pytest.approx(vehicles["y"][is_long] - path["distance_m"], abs=0.1)


def test_a_red_signal_makes_a_queue_that_lanes_and_detectors_report(crossroads):
    with Simulation(crossroads, "follower") as simulation:
        assert simulation.signal_ids == ("j1",)
        signal = simulation.get_signal("j1")
        assert signal["state"] in signal["phases"]
        state = "".join("r" if start == "east0_0" else "g" for start, _ in signal["links"])
        simulation.set_signal_state("j1", state)
        simulation.step(75)
        assert simulation.get_signal("j1")["state"] == state
        metrics = simulation.get_lane_metrics("east0_0")
        assert (metrics["vehicle_count"], metrics["halting_count"]) == (5, 5)
        assert 30 < metrics["queue_m"] < 45
        assert simulation.get_lane_metrics("east1_0")["mean_speed"] == pytest.approx(13.89)
        assert simulation.get_lanes()["vehicle_count"].sum() == len(simulation.get_vehicles()["id"])
        assert simulation.get_detector_count("loop") == 5
        assert simulation.get_detectors()["vehicle_count"].tolist() == [0]
        assert simulation.get_vehicle("east.0")["stop_line_m"] < 4
        simulation.release_signal("j1")
        run_to_end(simulation)
        assert simulation.get_lane_metrics("east0_0")["vehicle_count"] == 0


def test_lanes_count_every_vehicle_where_a_junction_lacks_internal_lanes(tmp_path):
    network = re.sub(r'(from="east0"[^>]*) via="[^"]*"', r"\1", build_arterial(["priority"]))
    with Simulation(write_scenario(tmp_path, network, DEMAND, 40), "follower") as simulation:
        while not simulation.done:
            lanes = simulation.get_lanes()
            lane_ids = np.repeat(lanes["id"], lanes["vehicle_count"])
            assert sorted(lane_ids) == sorted(simulation.get_vehicles()["lane"])
            simulation.step()
    assert len(set(lanes["id"])) == len(lanes["id"])


def test_cars_avoid_a_closed_lane_and_obey_a_speed_limit(tmp_path):
    demand = '<flow id="f" from="east0" to="east2" end="60" period="5" departLane="0"/>'
    name = write_scenario(tmp_path, build_motorway([2, 2, 2], 300, 14), demand, 120)
    with Simulation(name, "follower") as simulation:
        simulation.close_lane("east1_0")
        simulation.set_speed_limit("east1_1", 8)
        simulation.step(50)
        assert simulation.get_lane_metrics("east1_0")["vehicle_count"] == 0
        assert 6 < simulation.get_lane_metrics("east1_1")["mean_speed"] < 9
        simulation.open_lane("east1_0")
        simulation.step(30)
        assert simulation.get_lane_metrics("east1_0")["vehicle_count"] > 0


def test_added_vehicles_depart_as_asked_even_on_an_empty_network(tmp_path):
    (tmp_path / "road.net.xml").write_text(build_motorway([2, 2, 2], 200, 14))
    config = {"world": {"scale": 0}}
    with Simulation(f"roads:{tmp_path}/road.net.xml", "follower", config=config) as simulation:
        simulation.step(10)
        assert simulation.done
        simulation.add_vehicle("ego", ["east0", "east2"], lane="east0_1", lane_position=90, speed=4)
        simulation.set_action("ego", steering=0, throttle=np.float32(0))
        for index in range(4):
            simulation.add_vehicle(f"car{index}", ["east0"], lane="east0_0")
        assert not simulation.done
        assert simulation.get_trip("ego") == {"status": "waiting"}
        simulation.step(2.2)
        ego = simulation.get_vehicle("ego")
        assert (ego["lane"], ego["speed"], round(ego["lane_position"])) == ("east0_1", 4, 98)
        simulation.add_vehicle("late", ["east1"])
        simulation.set_action("ego")
        run_to_end(simulation)
    departures_s = [simulation.get_trip(f"car{index}")["depart_s"] for index in range(4)]
    assert departures_s == sorted(set(departures_s))
    assert simulation.get_trip("ego")["distance_m"] == pytest.approx(510, abs=5)
    assert simulation.get_metrics()["trips_completed"] == 6


def test_a_vehicle_that_departs_at_position_0_is_on_its_own_lane(crossroads):
    with Simulation(crossroads, "follower") as simulation:
        simulation.add_vehicle("ego", ["west1"], lane_position=0, speed=0)
        simulation.step()
        assert simulation.get_vehicle("ego")["lane"] == "west1_0"


def test_a_trace_with_commands_verifies_and_one_without_them_does_not(crossroads, tmp_path):
    with Simulation(crossroads, "follower", trace=tmp_path / "trace.jsonl") as simulation:
        simulation.add_vehicle("ego", ["west1", "to_north0"], speed=np.float32(5))
        simulation.step(3)
        simulation.set_action("ego", steering=1.0)
        simulation.set_signal_state("j1", "r" * 12)
        simulation.close_lane("east0_0")
        simulation.step(25)
        assert simulation.get_trip("ego")["status"] in ("lost", "crashed")
        with pytest.raises(InputError, match="vehicle 'ego' has ended"):
            simulation.set_action("ego", throttle=1)
    summary = replay(tmp_path / "trace.jsonl", verify=True)
    assert (summary["verified"], summary["cut_short"], summary["last_tick"]) == (True, False, 140)
    lines = (tmp_path / "trace.jsonl").read_text().splitlines(keepends=True)
    for name in ("add_vehicle", "set_signal_state", "close_lane"):
        edited = [line for line in lines if json.loads(line).get("name") != name]
        (tmp_path / f"{name}.jsonl").write_text("".join(edited))
        assert not replay(tmp_path / f"{name}.jsonl", verify=True)["verified"]


INVALID_CALLS = [
    ("get_lane_metrics", ["east0_7"], "unknown lane 'east0_7'; did you mean 'east0_0'"),
    ("get_lane_metrics", [3], "unknown lane 3"),
    ("close_lane", ["nowhere"], "unknown lane 'nowhere'"),
    ("close_lane", [":j1_0_0"], "':j1_0_0' is inside a junction"),
    ("open_lane", [None], "lane_id = None"),
    ("set_speed_limit", ["east0_0", -1], "speed = -1"),
    ("get_detector_count", ["x"], "unknown detector 'x'; the scenario has 'loop'"),
    ("get_signal", ["J9"], "unknown signal 'J9'"),
    ("set_signal_state", ["J9", "G"], "unknown signal 'J9'"),
    ("set_signal_state", ["j1", "GGrr"], "signal 'j1' needs 12 characters.*'GGrr'"),
    ("set_signal_state", ["j1", "x" * 12], "from rygGsuoO"),
    ("add_vehicle", ["east.0", ["east0"]], "'east.0' is already in use"),
    ("add_vehicle", ["a b", ["east0"]], "vehicle_id = 'a b'"),
    ("add_vehicle", ["a", ["east0", "east9"]], "unknown edge 'east9'"),
    ("add_vehicle", ["a", ["east1", "east0"]], "no way from edge 'east1' to 'east0'"),
    ("add_vehicle", ["a", []], "at least one edge"),
    ("set_action", ["ghost", 0, 0], "unknown vehicle 'ghost'"),
    ("set_action", ["east.0", math.nan], "steering=nan"),
    ("get_vehicle", ["east.4"], "'east.4' is not on the road; its status is waiting"),
    ("step", [-1], "seconds=-1"),
]


def test_an_invalid_call_names_its_cause_and_changes_nothing(crossroads, tmp_path):
    with Simulation(crossroads, "follower", trace=tmp_path / "trace.jsonl") as simulation:
        for method, arguments, message in INVALID_CALLS:
            with pytest.raises(InputError, match=message):
                getattr(simulation, method)(*arguments)
            simulation.step()
        for keyword, value in {
            "vehicle_type": "x",
            "lane": "east1_0",
            "lane_position": 999,
        }.items():
            with pytest.raises(InputError, match=str(value)):
                simulation.add_vehicle("a", ["east0"], **{keyword: value})
        simulation.step(500)
        with pytest.raises(InputError, match="ended at 120 s"):
            simulation.step()
    expected = run_episode(open_roads_world(crossroads)).scores
    assert simulation.get_metrics().items() >= expected.items()
    assert (tmp_path / "trace.jsonl").read_text().count('"event":"command"') == 1


@pytest.mark.parametrize(
    ("world", "arguments", "message"),
    [
        ("grid:room", {}, "expected a world such as roads:"),
        ("roads:town", {"config": {"episodes": 2}}, "episodes=2"),
        ("roads:town", {"config": {"world": {"patches": True}}}, "whole network"),
        ("roads:town", {"queues": "q.png"}, "has no queues file"),
    ],
)
def test_an_invalid_simulation_is_refused(world, arguments, message):
    with pytest.raises(InputError, match=message):
        Simulation(world, "follower", **arguments)


def test_the_ego_of_an_environment_drives_its_route_and_sees_its_neighbours(crossroads):
    env = ego_env(crossroads, traffic="follower", route=["west1", "to_south0"])
    for seed in (0, None):
        _, info = env.reset(seed=seed)
        assert (info["lane"], info["length"]) == ("west1_0", 5)
        _, _, _, _, later_info = env.step([0, -1])
        assert later_info["speed"] < info["speed"]
        others = env.others()
        assert info["id"] not in others["id"]
        assert len(others["life"]) > 0
        assert {len(others[key]) for key in ("speed", "width", "lane")} == {len(others["life"])}
    with pytest.raises(InputError, match="unknown edge 'x'"):
        ego_env(crossroads, traffic="follower", route=["x"]).reset()
    with pytest.raises(InputError, match="route needs a network file"):
        ego_env("roads:town", traffic="follower", route=["e0"])
