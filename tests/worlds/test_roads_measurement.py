"""Test results by approach, edge data and detectors, against SUMO and against floating car data."""

import importlib.metadata
import io
import os
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from lxml import etree
from roads_harness import format_signal_program, format_trip, open_roads_world, run_episode

from jostle.tools import Simulation
from jostle.tools.benchmarks.approaches import compare_with_fcd, compute_geh
from jostle.tools.benchmarks.network_fixtures import build_arterial, write_scenario
from jostle.worlds import InputError
from jostle.worlds.roads.measurement.approach_results import grade_delay
from jostle.worlds.roads.measurement.approaches import find_approaches
from jostle.worlds.roads.sumo.binaries import OFFLINE_ARGUMENTS, run_sumo
from jostle.worlds.roads.sumo.interval_writers import DetectorWriter, EdgeDataWriter
from jostle.worlds.roads.sumo.lane_positions import SumoPositions

SUMO_HOME = Path(importlib.metadata.distribution("eclipse-sumo").locate_file("sumo"))
EXAMPLES = Path(__file__).parents[2] / "examples" / "junction"
# A road of two lanes with a signal at C. The edge `tiny` is shorter than one step's distance.
NODES = """<nodes><node id="A" x="0" y="0"/>
<node id="B1" x="150" y="0"/><node id="B2" x="151" y="0"/>
<node id="C" x="200" y="0" type="traffic_light"/><node id="D" x="320" y="0"/>
<node id="N" x="200" y="120"/><node id="S" x="200" y="-120"/></nodes>"""
EDGES = """<edges><edge id="far" from="A" to="B1" numLanes="2"/>
<edge id="tiny" from="B1" to="B2" numLanes="2"/><edge id="near" from="B2" to="C" numLanes="2"/>
<edge id="out" from="C" to="D" numLanes="2"/><edge id="side" from="S" to="C"/>
<edge id="north" from="C" to="N"/></edges>"""
DEMAND = """<vType id="DEFAULT_VEHTYPE" speedDev="0"/><vType id="van" length="7" speedDev="0"/>
<flow id="through" from="far" to="out" end="150" period="4" departLane="random"/>
<flow id="left" from="far" to="north" end="150" period="13" type="van"/>
<flow id="cross" from="side" to="north" end="150" period="9"/>
<edgeData id="minutes" period="60" file="edges.xml"/>"""
LOOPS = """<inductionLoop id="line" lane="near_0" pos="-3" period="60" file="e1.xml"/>
<e1Detector id="start" lane="out_1" pos="0" freq="45" file="e1.xml"/>
<inductionLoop id="vans" lane="near_1" pos="5" length="4" vTypes="van" file="e1.xml"/>"""
AREAS = """<laneAreaDetector id="one" lane="side_0" pos="20" endPos="-1" period="50" file="e2.xml"/>
<laneAreaDetector id="three" lanes="far_1 tiny_1 near_1" pos="90" period="70" file="e2.xml"/>
<e2Detector id="back" lane="near_0" endPos="-0.5" length="80" period="70" file="e2.xml"/>"""


@pytest.fixture(scope="module")
def network_text(tmp_path_factory):
    directory = tmp_path_factory.mktemp("network")
    (directory / "nodes.xml").write_text(NODES)
    (directory / "edges.xml").write_text(EDGES)
    command = "netconvert -n nodes.xml -e edges.xml --tls.cycle.time 50 --xml-validation never"
    run_sumo(command.split(), directory, "the network")
    return (directory / "net.net.xml").read_text()


def read_sumo_poses(world, path):
    """Return SUMO's floating car data as the records of `world`."""
    scenario = world.scenario
    positions = SumoPositions(scenario.network, scenario.tables)
    trips = {trip.name: index for index, trip in enumerate(world.trips)}
    losses_s = {}
    rows = []
    for tick, step in enumerate(ET.parse(path).getroot()):
        for vehicle in (item.attrib for item in step):
            trip = trips[vehicle["id"]]
            part = positions.parts[positions.indices_by_id[vehicle["lane"]]]
            lane = scenario.tables.lanes[part["lane"]]
            scale = lane["length_m"] / lane["nominal_length_m"]
            front_m = (part["start_m"] + float(vehicle["pos"])) * scale
            speed = float(vehicle["speed"])
            loss_s = 0.2 * max(1 - speed / lane["speed_limit"], 0)
            losses_s[trip] = losses_s.get(trip, -loss_s) + loss_s
            half_m = world.trips[trip].vehicle_type.length_m / 2
            rows.append((tick, trip, trip, part["lane"], front_m, half_m, speed, losses_s[trip]))
    names = ["tick", "seat", "trip", "front_lane", "front_m", "half_length", "speed", "time_loss_s"]
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    columns["outcome"] = columns["is_parked"] = np.zeros(len(rows), np.int8)
    columns["rear_m"] = columns["half_length"]
    return {f"pose.{name}": column for name, column in columns.items()}


def write_in_fragments(writer_class, world, poses, last_tick):
    writer = writer_class(world, file := io.StringIO())
    for first_tick in range(0, last_tick, 77):
        is_included = (first_tick <= poses["pose.tick"]) & (poses["pose.tick"] < first_tick + 77)
        clock = {"clock.replica": [0], "clock.tick": [min(first_tick + 76, last_tick)]}
        writer.add(None, {key: column[is_included] for key, column in poses.items()} | clock)
    writer.finish()
    return ET.fromstring(file.getvalue())


def index_intervals(*roots):
    return {
        (item.get("id"), interval.get("begin"), interval.get("end")): item.attrib
        for root in roots
        for interval in root
        for item in interval.findall("edge") or [interval]
    }


def test_sumos_own_trajectories_give_its_edge_data_and_detector_outputs(network_text, tmp_path):
    world = open_roads_world(write_scenario(tmp_path, network_text, DEMAND + LOOPS + AREAS, 140))
    options = "--xml-validation.routes never --step-length 0.2 --fcd-output fcd.xml --precision 4"
    run_sumo(f"sumo -c map.sumocfg {options} {OFFLINE_ARGUMENTS}".split(), tmp_path, "the test")
    poses = read_sumo_poses(world, tmp_path / "fcd.xml")
    writers = EdgeDataWriter, DetectorWriter
    actual = index_intervals(*(write_in_fragments(item, world, poses, 700) for item in writers))
    roots = [ET.parse(tmp_path / f"{name}.xml").getroot() for name in ("edges", "e1", "e2")]
    for interval in (interval for root in roots for interval in root):
        interval.attrib |= {key: f"{float(interval.get(key)):.2f}" for key in ("begin", "end")}
    expected = index_intervals(*roots)
    assert actual.keys() == expected.keys()
    # The floating car data lacks each vehicle's last step, and the run's. SUMO forgets the halts of
    # a vehicle that changes lane, which it can do on the two longer detectors.
    compared = [
        (key, name, float(value), float(expected[key][name]))
        for key, attributes in actual.items()
        for name, value in attributes.items()
        if name not in ("id", "arrived")
        and (name, key[2]) != ("nVehLeft", "140.00")
        and not ("halt" in name.lower() and key[0] in ("three", "back"))
    ]
    assert len(compared) > 400
    assert not [row for row in compared if row[2] != pytest.approx(row[3], 0.03, 0.02)]


@pytest.fixture(scope="module")
def study(network_text, tmp_path_factory):
    """The scenario, the result and the directory of the output files of one episode."""
    directory = tmp_path_factory.mktemp("study")
    name = write_scenario(directory, network_text, DEMAND + LOOPS + AREAS, 180)
    keys = "fcd", "tripinfo", "edgedata", "detectors"
    with Simulation(name, "follower", **{key: directory / key for key in keys}) as simulation:
        simulation.step(180)
    return open_roads_world(name).scenario, simulation, directory


def test_delays_and_queues_agree_with_the_floating_car_data(study):
    scenario, simulation, directory = study
    result = simulation.get_metrics()
    assert {(row["junction"], row["edge"], row["control"]) for row in result["approaches"]} == {
        ("C", "near", "signal"),
        ("C", "side", "signal"),
    }
    assert min(row["queue_p95_m"] for row in result["approaches"]) > 10
    comparison = compare_with_fcd(result, scenario, directory / "fcd", directory / "tripinfo")
    assert comparison["median_difference_delay_s"] < 0.3
    assert comparison["median_difference_queue_m"] < 1.5


def test_flows_edge_data_and_detectors_count_the_same_vehicles(study):
    _, simulation, directory = study
    result = simulation.get_metrics()
    edges = list(ET.parse(directory / "edgedata").iter("edge"))

    def sum_attribute(name, *edge_ids):
        return sum(int(edge.get(name)) for edge in edges if edge.get("id") in edge_ids)

    for row in result["approaches"]:
        assert row["vehicles_per_hour"] / 20 == pytest.approx(
            sum_attribute("left", row["edge"]), abs=2
        )
    assert sum_attribute("departed", "far", "side") == result["trips_begun"]
    assert sum_attribute("arrived", "out", "north") == result["trips_completed"]
    assert sum_attribute("entered", "tiny") == sum_attribute("left", "far") > 40
    intervals = ET.parse(directory / "detectors").findall("interval[@id='line']")
    count = sum(int(interval.get("nVehEntered")) for interval in intervals)
    assert simulation.get_detector_count("line") == count > 10


def test_the_files_are_valid_by_sumos_schemas(study):
    def validate(schema_name, root):
        etree.XMLSchema(file=SUMO_HOME / f"data/xsd/{schema_name}_file.xsd").assertValid(root)

    directory = study[2]
    validate("meandata", etree.parse(directory / "edgedata"))
    for schema_name, other_key in (("det_e1", "sampledSeconds"), ("det_e2", "nVehContrib")):
        root = etree.parse(directory / "detectors").getroot()
        root[:] = [interval for interval in root if other_key not in interval.attrib]
        assert len(root) > 5
        validate(schema_name, root)


@pytest.mark.slow
def test_route_sampler_reads_the_edge_data(study):
    directory = study[2]
    routes = ["tiny near out", "tiny near north"]  # no vehicle enters `far`, where it departs
    text = "".join(f'<route id="r{n}" edges="{edges}"/>' for n, edges in enumerate(routes))
    (directory / "routes.xml").write_text(f"<routes>{text}</routes>")
    command = [sys.executable, SUMO_HOME / "tools/routeSampler.py", "-r", "routes.xml"]
    command += ["-d", "edgedata", "-o", "sampled.xml"]
    environment = os.environ | {"SUMO_HOME": str(SUMO_HOME)}
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
    assert len(ET.parse(directory / "sampled.xml").findall("vehicle")) > 30


def test_a_queue_past_a_side_street_and_the_border_counts_for_its_signal(tmp_path):
    demand = format_signal_program("j2", ("r", 'duration="999"'))
    demand += '<flow id="f" from="east0" to="east2" end="240" period="3"/>'
    name = write_scenario(tmp_path, build_arterial(["priority", "traffic_light"]), demand, 240)
    scores = run_episode(open_roads_world(name)).scores
    signal, side_street = scores["approaches"]
    assert (signal["edge"], signal["vehicles_per_hour"]) == ("east1", 0)
    assert (signal["level_of_service"], side_street["control"]) == ("F", "priority")
    assert 280 < signal["queue_p95_m"] < 305
    assert scores["trips_begun"] < scores["trips_due"] == 80
    assert side_street["mean_depart_delay_s"] > 5
    assert [row["junction"] for row in scores["junctions"]] == ["j2", "j1"]
    # Nobody gets through, so a trip loses all of the time that it has, less what it drove.
    driving_s = 1000 * scores["km"] / 13.89
    assert scores["mean_delay_s"] == pytest.approx((sum(range(3, 241, 3)) - driving_s) / 80, 0.02)


def test_the_mean_delay_is_that_of_the_trip_information(tmp_path):
    demand = "".join(format_trip(f"t{n}", "from_south0", "east1") for n in range(6))
    name = write_scenario(tmp_path, build_arterial(["allway_stop"]), demand, 200)
    episode = run_episode(open_roads_world(name))
    delays_s = [float(t["timeLoss"]) + float(t["departDelay"]) for t in episode.trips.values()]
    assert episode.scores["mean_delay_s"] == pytest.approx(np.mean(delays_s), abs=0.01)
    [approach] = episode.scores["approaches"]
    assert (approach["control"], approach["vehicles_per_hour"]) == ("stop", 6 * 18)
    assert 0.8 < approach["mean_delay_s"] / episode.scores["mean_delay_s"] <= 1


def test_a_roundabout_is_one_junction_whose_ring_is_no_approach():
    network = open_roads_world(f"roads:{EXAMPLES}/roundabout.net.xml", scale=0).scenario.network
    assert {
        (network.edges[item.edge].name, item.junction_id, item.group_id, item.control)
        for item in find_approaches(network)
    } == {
        (f"from_{arm}", arm[0].upper(), "E N S W", "roundabout")
        for arm in ("east", "north", "south", "west")
    }


def test_time_lost_in_a_roundabout_counts_for_the_entry(tmp_path):
    network = (EXAMPLES / "roundabout.net.xml").read_text()
    name = write_scenario(tmp_path, network, format_trip("car", "from_west", "to_north"), 120)
    with Simulation(name, "follower") as simulation:
        while not simulation.get_vehicle("car")["lane"].startswith("ring_south"):
            simulation.step()
        simulation.set_action("car", throttle=-1)
        simulation.step(30)
        [approach] = simulation.get_metrics()["approaches"]
    assert (approach["edge"], approach["queue_p95_m"]) == ("from_west", 0)
    assert approach["mean_delay_s"] == pytest.approx(simulation.get_trip("car")["time_loss_s"])


def test_levels_of_service_and_geh_have_their_textbook_values():
    delays_s = 10, 10.1, 20, 25.1, 35.1, 50.1, 55.1, 80.1
    assert "".join(grade_delay(delay_s, True) for delay_s in delays_s) == "ABBCDDEF"
    assert "".join(grade_delay(delay_s, False) for delay_s in delays_s) == "ABCDEFFF"
    assert compute_geh(1100, 900) == pytest.approx(6.325, abs=1e-3)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ("", "has no <inductionLoop>"),
        ('<inductionLoop id="a" lane="near_2" pos="1"/>', "the lane 'near_2', which is not in"),
        ('<inductionLoop id="a" lane="near_0"/>', "has no pos"),
        ('<inductionLoop id="a" lane="near_0" pos="999"/>', 'pos="999", but its lane is'),
        ('<inductionLoop id="a" lane="near_0" pos="1" period="0"/>', 'period="0"'),
        ('<e2Detector id="a" lanes="far_0 out_0"/>', "'out_0', which does not follow 'far_0'"),
        ('<e2Detector id="a" lane="far_0" pos="9" endPos="3"/>', "must end after its start"),
        ('<e2Detector id="a" lane="far_0"/>' * 2, "the id of another detector"),
    ],
)
def test_an_invalid_detector_is_refused(element, message, network_text, tmp_path):
    world = open_roads_world(write_scenario(tmp_path, network_text, element, 10))
    with pytest.raises(InputError, match=message):
        DetectorWriter(world, io.StringIO())


def test_edge_data_follows_its_definition_and_names_what_it_ignores(network_text, tmp_path, caplog):
    request = '<edgeData id="e" begin="10" end="35" period="20" edges="far side" vTypes="van" '
    demand = request + 'excludeEmpty="true" withInternal="true"/>' + DEMAND
    name = write_scenario(tmp_path, network_text, demand, 50)
    with Simulation(name, "follower", edgedata=tmp_path / "out.xml") as simulation:
        simulation.step(50)
    assert [
        (interval.get("begin"), interval.get("end"), edge.get("id"), edge.get("departed"))
        for interval in ET.parse(tmp_path / "out.xml").getroot()
        for edge in interval
    ] == [("10.00", "30.00", "far", "2"), ("30.00", "35.00", "far", "0")]
    assert "is measured without its withInternal" in caplog.text
    assert '<edgeData id="minutes"> is not written' in caplog.text
