"""Tests of the SUMO file readers: SUMO's semantics, and errors that name the file and element."""

import gzip
import random
import re
import time

import pytest
from roads_harness import format_signal_program, format_trip, open_roads_world, run_episode

from jostle.tools.benchmarks.network_fixtures import build_arterial, write_scenario
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.sumo import input_files

NETWORK = build_arterial(["traffic_light", "priority"])
DEMAND = """
<vType id="van" length="6.5" probability="3"/>
<vType id="bus" vClass="bus" probability="1"/>
<vTypeDistribution id="mixed" vTypes="van bus"/>
<route id="through" edges="east0 east1 east2"/>
<route id="turning" edges="east0 to_north0"/>
<routeDistribution id="either">
  <route refId="through" probability="1"/><route refId="turning" probability="1"/>
</routeDistribution>
<busStop id="halt" lane="east2_0" endPos="100"/>
<vehicle id="first" depart="1" route="through"><stop busStop="halt" duration="5"/></vehicle>
<flow id="many" begin="0" end="400" number="400" type="mixed" route="either"/>
<flow id="timed" begin="0:00:10" end="0:01:50" period="20" from="west2" to="west0" via="west1"/>
"""


@pytest.fixture
def scenario(tmp_path):
    return lambda demand, network=NETWORK, end=600: write_scenario(tmp_path, network, demand, end)


def get_edge_names(world, trip):
    return [world.scenario.network.edges[edge].name for edge in trip.edges]


def test_flows_distributions_and_stops_are_read(scenario):
    world = open_roads_world(scenario(DEMAND))
    trips = {trip.name: trip for trip in world.scenario.trips}
    assert len(trips) == 1 + 400 + 5
    assert [trips[f"timed.{n}"].depart_s for n in range(5)] == [10, 30, 50, 70, 90]
    assert get_edge_names(world, trips["timed.0"]) == ["west2", "west1", "west0"]
    flow = [trips[f"many.{index}"] for index in range(400)]
    assert sum(trip.vehicle_type.length_m == 12 for trip in flow) == pytest.approx(100, abs=25)
    assert sum(len(trip.edges) == 2 for trip in flow) == pytest.approx(200, abs=30)
    assert [stop.duration_s for stop in trips["first"].stops] == [5]


def test_begin_end_and_scale_select_the_trips(scenario):
    name = scenario('<flow id="f" begin="0" end="100" period="1" from="east0" to="east2"/>')
    assert len(open_roads_world(name, begin=20, end=50).scenario.trips) == 30
    assert len(open_roads_world(name, scale=0.5).scenario.trips) == 50


def test_what_is_not_modelled_is_named_with_its_count(scenario):
    others = """<vType id="tram" vClass="tram"/><person id="p" depart="0"/>
    <flow id="t" type="tram" begin="0" end="30" period="10" from="nowhere" to="else"/>"""
    world = open_roads_world(scenario(others + format_trip("car", "east0", "east2")))
    assert world.scenario.not_modelled == {"tram": 3, "person": 1}
    assert "not modelled: person (1), tram (3)" in world.warnings


def test_a_network_alone_gets_random_demand(scenario, tmp_path):
    scenario("")
    world = open_roads_world(f"roads:{tmp_path}/map.net.xml", vehicles_per_hour=720, end=100)
    assert len(world.scenario.trips) == 20
    assert "720 random cars" in world.warnings[0]


@pytest.mark.parametrize(
    "encode",
    [
        gzip.compress,
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n"),
        lambda content: content.decode().encode("utf-16"),
    ],
)
def test_gzip_bom_crlf_and_utf16_files_give_the_same_trips(scenario, tmp_path, encode):
    name = scenario(DEMAND)
    clean = [trip._replace(element=None) for trip in open_roads_world(name).scenario.trips]
    for path in tmp_path.iterdir():
        path.write_bytes(encode(path.read_bytes()))
    assert [trip._replace(element=None) for trip in open_roads_world(name).scenario.trips] == clean


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        (
            format_trip("a", "east0", "east9"),
            r"map.add.xml, line 2: <trip id=\"a\"> .*edge 'east9'",
        ),
        (
            format_trip("a", "east2", "east0"),
            "<trip id=\"a\"> has no way from edge 'east2' to 'east0'",
        ),
        ('<vehicle id="a" depart="0"><route edges="east0 east2"/></vehicle>', "no way from"),
        (format_trip("a", "east0", "east2", "soon"), 'depart="soon", which is not a time'),
        (
            format_trip("a", "east0", "east2", attributes='type="x"'),
            "the vType 'x', which no given file",
        ),
        (format_trip("a", "east0", "east2") * 2, "has the id of another vehicle"),
        (
            format_signal_program("j9", ("G", 'duration="5"')),
            "is for a signal that .* does not have",
        ),
        ('<flow id="f" from="east0" to="east2" period="0.001" end="1e7"/>', "past the limit"),
        ("<trip", "map.add.xml is not well-formed XML: .*line 3"),
    ],
)
def test_an_input_error_names_its_file_and_element(scenario, demand, message):
    with pytest.raises(InputError, match=message):
        open_roads_world(scenario(demand, end=86_400))


def test_a_missing_file_is_named(scenario, tmp_path):
    name = scenario("")
    (tmp_path / "map.add.xml").unlink()
    with pytest.raises(InputError, match=r"<additional-files> names .*map\.add\.xml"):
        open_roads_world(name)


def test_entities_deep_nesting_and_oversized_files_are_rejected(scenario, monkeypatch):
    with pytest.raises(InputError, match="declares the entity 'a'"):
        open_roads_world(
            scenario("", '<!DOCTYPE net [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><net>&b;</net>')
        )
    with pytest.raises(InputError, match="nested more than"):
        open_roads_world(scenario("<a>" * 100 + "</a>" * 100))
    monkeypatch.setattr(input_files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="too large"):
        open_roads_world(scenario(""))


def corrupt_xml(text, rng):
    values = [*re.finditer(r'="([^"]*)"', text)]
    start, end = rng.choice(values).span(1)
    match rng.randrange(4):
        case 0:
            lines = text.splitlines()
            del lines[rng.randrange(len(lines))]
            return "\n".join(lines)
        case 1:
            return text[:start] + rng.choice(values)[1] + text[end:]
    invalid_values = [
        "",
        "0",
        "-1",
        "1e9",
        "1e300",
        "nan",
        "x",
        "0,0",
        "0,0 0,0",
        "0,0 9e5,0",
        "²",
        "0.5",
    ]
    return text[:start] + rng.choice(invalid_values) + text[end:]


@pytest.mark.slow
def test_corrupted_files_run_or_raise_input_error(scenario):
    rng = random.Random(0)
    rejected_count = 0
    case_count = 150
    demand = DEMAND + format_signal_program("j1", ("G", 'duration="4"'), ("r", 'duration="4"'))
    run_episode(open_roads_world(scenario(demand, end=4)))  # compiles
    for case in range(case_count):
        files = (
            (corrupt_xml(demand, rng), NETWORK) if case % 2 else (demand, corrupt_xml(NETWORK, rng))
        )
        started = time.process_time()
        try:
            assert run_episode(open_roads_world(scenario(*files, end=4))).scores["trips_begun"] >= 0
        except InputError:
            rejected_count += 1
        assert time.process_time() - started < 60
    assert case_count / 10 < rejected_count < case_count * 0.9
