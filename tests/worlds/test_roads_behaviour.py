"""Test what a SUMO scenario does on the road: stops, lane rules, timed changes and outputs."""

import re

import numpy as np
import pytest
from roads_harness import format_signal_program, format_trip, open_roads_world, run_episode

from jostle.agents.scripted.idm_roads import compute_idm_actions
from jostle.tools.benchmarks.network_fixtures import (
    URBAN_SPEED_M_S,
    build_arterial,
    build_motorway,
    write_scenario,
)
from jostle.worlds.roads.network.generator import TownNode, TownStreet
from jostle.worlds.roads.sumo.network_writer import format_network

pytestmark = pytest.mark.slow

STREET = build_motorway([1, 1, 1], 200, URBAN_SPEED_M_S)
AVENUE = build_motorway([2, 2, 2], 200, URBAN_SPEED_M_S)


@pytest.fixture
def build_world(tmp_path):
    def open_scenario(network, demand, end=400, options=""):
        name = write_scenario(tmp_path, network, demand, end)
        path = tmp_path / "map.sumocfg"
        path.write_text(path.read_text().replace("<end ", f"{options}<end "))
        return open_roads_world(name, speed_factor=1, headway_s=1)

    return open_scenario


def format_through_trip(name, depart=0, attributes="", children=""):
    return format_trip(name, "east0", "east2", depart, f'departSpeed="max" {attributes}', children)


def format_flow(period, end, begin=0, attributes='from="east0" to="east2" departLane="best"'):
    times = f'begin="{begin}" end="{end}" period="{period}"'
    return f'<flow id="f" {times} departSpeed="max" {attributes}/>'


def set_lane_attribute(network, lanes, key, value):
    """Set an attribute of the `<lane>` elements whose ids match the pattern `lanes`."""

    def replace(match):
        return re.sub(f' {key}="[^"]*"', "", match[0]) + f' {key}="{value}"'

    return re.sub(f'<lane id="{lanes}"[^/>]*', replace, network)


def get_track(result, name, key):
    values = [car.get(key) for car in result.fcd.iter("vehicle") if car.get("id") == name]
    return np.array(values, str if key == "lane" else float)


def get_values(result, key):
    return {name: float(trip[key]) for name, trip in result.trips.items()}


def list_lanes_at(result, begin_s, end_s):
    steps = (step for step in result.fcd if begin_s <= float(step.get("time")) < end_s)
    return {car.get("lane") for step in steps for car in step}


def build_fork():
    """Return a network in which `entry` leads to `exit` by a short and by a long way."""
    nodes = [TownNode(position, "priority") for position in (-200, 0, 300, 250j, 600, 800)]
    ends = {"entry": (0, 1), "short1": (1, 2), "short2": (2, 4), "long1": (1, 3), "long2": (3, 4)}
    streets = []
    for name, indices in (ends | {"exit": (4, 5)}).items():
        start, end = (nodes[index] for index in indices)
        axis = np.linspace(start.position + 0j, end.position, 5)
        streets.append(TownStreet(start, end, axis, 1, 3.2, URBAN_SPEED_M_S, 0, name=name))
    return format_network(streets)


def test_a_parked_car_frees_its_lane_and_is_never_stuck(build_world):
    stop = '<stop lane="east1_0" endPos="100" duration="320" parking="true"/>'
    demand = format_through_trip("parker", children=stop) + format_flow(10, 90, begin=40)
    result = run_episode(build_world(STREET, demand))
    assert [result.scores[key] for key in ("trips_completed", "parked", "collisions")] == [6, 1, 0]
    assert float(result.trips["parker"]["stopTime"]) == pytest.approx(320, abs=0.3)
    assert (
        max(loss_s for name, loss_s in get_values(result, "timeLoss").items() if name != "parker")
        < 1
    )
    assert np.ptp(get_track(result, "parker", "y")) > 3


def test_a_full_parking_area_makes_the_next_car_wait(build_world):
    area = '<parkingArea id="p" lane="east1_0" startPos="80" endPos="100" roadsideCapacity="1"/>'
    stop = '<stop parkingArea="p" duration="60"/>'
    trips = format_through_trip("a", 0, children=stop) + format_through_trip("b", 5, children=stop)
    result = run_episode(build_world(STREET, area + trips))
    arrivals = get_values(result, "arrival")
    assert arrivals["b"] - arrivals["a"] == pytest.approx(60, abs=5)
    assert (result.scores["trips_completed"], result.scores["parked"]) == (2, 2)


def test_two_stops_on_one_edge_are_served_apart_and_lose_no_time(build_world):
    stops = '<stop lane="east1_0" endPos="30" until="70"/>'
    stops += '<stop lane="east1_0" endPos="170" duration="20"/>'
    result = run_episode(build_world(STREET, format_through_trip("a", children=stops)))
    positions = get_track(result, "a", "pos")[get_track(result, "a", "speed") == 0]
    assert set(np.round(positions, -1)) == {30, 170}
    trip = result.trips["a"]
    assert float(trip["waitingTime"]) < 1
    assert trip["waitingCount"] == "0"
    assert float(trip["timeLoss"]) < 3


def test_buses_share_a_platform_in_the_lane_of_their_stop(build_world):
    platform = (
        '<vType id="bus" vClass="bus"/><busStop id="s" lane="east1_0" startPos="60" endPos="100"/>'
    )
    stop = '<stop busStop="s" duration="40"/>'
    trips = "".join(
        format_through_trip(name, depart, 'type="bus" departLane="1"', stop)
        for name, depart in (("a", 0), ("b", 4))
    )
    result = run_episode(build_world(AVENUE, platform + trips))
    arrivals = get_values(result, "arrival")
    assert 0 < arrivals["b"] - arrivals["a"] < 15
    assert set(get_track(result, "b", "lane")[get_track(result, "b", "speed") == 0]) == {"east1_0"}


@pytest.mark.parametrize(
    ("attribute", "speed"), [('speed="5"', 5), ('onDemand="true" duration="30"', 13.89)]
)
def test_a_waypoint_is_passed_at_its_speed(build_world, attribute, speed):
    stop = f'<stop lane="east1_0" startPos="60" endPos="120" {attribute}/>'
    result = run_episode(build_world(STREET, format_through_trip("a", children=stop)))
    assert get_track(result, "a", "speed").min() == pytest.approx(speed, abs=0.5)


def test_a_trip_arrives_in_its_lane_at_its_speed(build_world):
    trip = format_through_trip("a", attributes='departLane="0" arrivalLane="1" arrivalSpeed="4"')
    tripinfo = run_episode(build_world(AVENUE, trip)).trips["a"]
    assert tripinfo["arrivalLane"] == "east2_1"
    assert float(tripinfo["arrivalSpeed"]) == pytest.approx(4, abs=1)


@pytest.mark.parametrize("length_m", [80, 900])
def test_an_edge_is_as_long_as_its_given_length(build_world, length_m):
    network = set_lane_attribute(AVENUE, "east1_.", "length", length_m)
    slow = '<vType id="slow" maxSpeed="6"/>' + format_through_trip("slow", 100, 'type="slow"')
    result = run_episode(build_world(network, slow + format_flow(3, 150)))
    assert [result.scores[key] for key in ("trips_completed", "collisions", "off_road")] == [
        51,
        0,
        0,
    ]
    first = result.trips["f.0"]
    assert float(first["routeLength"]) == pytest.approx(length_m + 395, abs=12)
    assert float(first["duration"]) == pytest.approx((length_m + 395) / URBAN_SPEED_M_S, abs=1.5)


@pytest.mark.parametrize(("classes", "overtakes"), [("passenger", True), ("emergency", False)])
def test_a_solid_line_forbids_overtaking(build_world, classes, overtakes):
    network = set_lane_attribute(AVENUE, "east._0", "changeLeft", classes)
    demand = '<vType id="slow" maxSpeed="5"/>' + format_through_trip(
        "slow", 0, 'type="slow" departLane="0"'
    )
    result = run_episode(
        build_world(network, demand + format_through_trip("fast", 10, 'departLane="0"'))
    )
    arrivals = get_values(result, "arrival")
    assert (arrivals["fast"] < arrivals["slow"]) == overtakes
    assert result.scores["solid_lines_crossed"] == 0


def test_a_stop_offset_applies_to_its_classes(build_world):
    offset = '<stopOffset value="12" exceptions="bus"/>'
    network = re.sub(
        '(<edge id="(east0|west1)"[^>]*>)', rf"\1{offset}", build_arterial(["traffic_light"])
    )
    demand = format_signal_program("j1", ("r", 'duration="99"')) + '<vType id="bus" vClass="bus"/>'
    demand += format_trip("car", "east0", "east1") + format_trip(
        "bus", "west1", "west0", 0, 'type="bus"'
    )
    result = run_episode(build_world(network, demand, end=50))
    gap_m = get_track(result, "bus", "pos")[-1] - get_track(result, "car", "pos")[-1]
    assert gap_m == pytest.approx(12, abs=1)


@pytest.mark.parametrize("keeps_clear", [True, False])
def test_keep_clear_decides_whether_a_queue_enters_a_junction(build_world, keeps_clear):
    network = build_arterial(["priority"]).replace(
        "<connection ", f'<connection keepClear="{keeps_clear:d}" '
    )
    blocker = format_trip(
        "a", "east0", "east1", children='<stop lane="east1_0" endPos="13" duration="99"/>'
    )
    result = run_episode(
        build_world(network, blocker + format_flow(3, 15, 3, 'from="east0" to="east1"'), 60)
    )
    assert any(lane.startswith(":") for lane in list_lanes_at(result, 59, 60)) != keeps_clear


def test_a_lorry_has_its_own_acceleration_and_speed_limit(build_world):
    edge_type = '<type id="t"><restriction vClass="trailer" speed="9"/></type>'
    network = STREET.replace('<edge id="east', '<edge type="t" id="east').replace(
        "<edge ", f"{edge_type}<edge ", 1
    )
    demand = '<vType id="lorry" vClass="trailer"/>' + format_trip(
        "car", "east0", "east2", 0, 'departSpeed="0"'
    )
    demand += format_trip("lorry", "east0", "east2", 10, 'type="lorry" departSpeed="0"')
    result = run_episode(build_world(network, demand))
    car, lorry = (get_track(result, name, "speed") for name in ("car", "lorry"))
    assert (car.max(), lorry.max()) == pytest.approx((URBAN_SPEED_M_S, 9), abs=0.3)
    assert np.diff(lorry).max() / 0.2 == pytest.approx(1.1, abs=0.02)
    assert np.diff(car).max() / 0.2 > 2


@pytest.mark.parametrize(
    ("network", "is_delayed"),
    [
        (STREET, True),
        (
            set_lane_attribute(
                set_lane_attribute(AVENUE, "east._0", "allow", "bicycle"),
                "east._1",
                "disallow",
                "bicycle",
            ),
            False,
        ),
    ],
    ids=["shared", "bicycle lane"],
)
def test_a_bicycle_delays_cars_only_in_a_shared_lane(build_world, network, is_delayed):
    demand = format_through_trip("bicycle", 0, 'type="DEFAULT_BIKETYPE"') + format_through_trip(
        "car", 10
    )
    result = run_episode(build_world(network, demand))
    assert get_track(result, "bicycle", "speed").max() == pytest.approx(5.56, abs=0.2)
    assert (float(result.trips["car"]["timeLoss"]) > 30) == is_delayed


LANE_CLOSURE = (
    '<rerouter id="r" edges="east0"><interval begin="40" end="100">'
    '<closingLaneReroute id="east1_0"/></interval></rerouter>'
    '<variableSpeedSign id="s" lanes="east2_0 east2_1">'
    '<step time="30" speed="7"/><step time="120" speed="-1"/></variableSpeedSign>'
)


def test_a_closure_and_a_speed_sign_last_for_their_intervals(build_world):
    demand = LANE_CLOSURE + format_flow(5, 150, attributes='from="east0" to="east2" departLane="0"')
    result = run_episode(build_world(AVENUE, demand))
    assert (result.scores["trips_completed"], result.scores["collisions"]) == (30, 0)
    uses_lane = [
        "east1_0" in list_lanes_at(result, *span) for span in ((0, 40), (62, 100), (110, 200))
    ]
    assert uses_lane == [True, False, True]
    speeds = get_values(result, "arrivalSpeed")
    assert (speeds["f.5"], speeds["f.29"]) == pytest.approx((7, URBAN_SPEED_M_S), abs=0.5)


def test_cars_wait_before_a_closed_road_until_it_opens(build_world):
    result = run_episode(build_world(STREET, LANE_CLOSURE + format_through_trip("a", 45)))
    assert "east1_0" not in list_lanes_at(result, 0, 100)
    assert (result.scores["trips_completed"], result.scores["lost"]) == (1, 0)


def test_a_restored_world_keeps_its_closures_and_signs(build_world):
    worlds = [build_world(AVENUE, LANE_CLOSURE + format_flow(3, 150)) for _ in range(2)]
    rows = worlds[0].reset()
    for tick in range(700):
        if tick == 300:
            worlds[1].restore(worlds[0].state())
        actions = compute_idm_actions(rows.observation[rows.deciding])
        rows = worlds[0].step(actions)
        if tick >= 300:
            np.testing.assert_equal(worlds[1].step(actions), rows)


@pytest.mark.parametrize(
    ("action", "last_edge"),
    [
        ('<closingReroute id="short2"/>', "exit"),
        ('<destProbReroute id="long2"/>', "long2"),
        ('<routeProbReroute id="detour"/>', "exit"),
    ],
)
def test_a_rerouter_diverts_the_cars_that_pass_it(build_world, action, last_edge):
    demand = '<route id="detour" edges="entry long1 long2 exit"/><rerouter id="r" edges="entry">'
    demand += f'<interval begin="30" end="99">{action}</interval></rerouter>'
    demand += format_trip("early", "entry", "exit") + format_trip("late", "entry", "exit", 40)
    result = run_episode(build_world(build_fork(), demand))
    assert "short2_0" in get_track(result, "early", "lane")
    assert "long2_0" in get_track(result, "late", "lane")
    assert result.trips["late"]["arrivalLane"] == f"{last_edge}_0"


@pytest.mark.parametrize(
    ("way", "options", "avoids_jam"),
    [
        ('route="direct"', "", False),
        (
            'route="direct"',
            '<device.rerouting.probability value="1"/><device.rerouting.period value="5"/>',
            True,
        ),
        ('from="entry" to="exit"', "", True),
    ],
)
def test_trips_and_equipped_vehicles_avoid_a_jam(build_world, way, options, avoids_jam):
    demand = '<route id="direct" edges="entry short1 short2 exit"/>'
    demand += format_trip(
        "jam", "short2", "short2", children='<stop lane="short2_0" endPos="50" duration="999"/>'
    )
    result = run_episode(
        build_world(build_fork(), demand + format_flow(9, 155, 150, way), 290, options)
    )
    assert ("f.0" in result.trips) == avoids_jam


@pytest.mark.parametrize(("period", "removed_count"), [(20, 0), (4, 10)])
def test_a_calibrator_adds_or_removes_cars_to_reach_its_flow(build_world, period, removed_count):
    calibrator = '<route id="r" edges="east1 east2"/><calibrator id="c" edge="east1" pos="10">'
    calibrator += '<flow begin="0" end="150" route="r" vehsPerHour="480" speed="10"/></calibrator>'
    result = run_episode(build_world(AVENUE, calibrator + format_flow(period, 120)))
    metrics = result.scores
    assert metrics["trips_completed"] == pytest.approx(20, abs=1)
    assert (
        metrics["removed"]
        == metrics["removed_by_calibrators"]
        == pytest.approx(removed_count, abs=3)
    )
    assert metrics["trips_due"] == metrics["trips_begun"]


def test_fcd_positions_lie_on_the_lanes_that_they_name(build_world):
    network = build_arterial(["priority"])
    result = run_episode(build_world(network, format_trip("a", "east0", "to_north0")))
    lengths_m = dict(re.findall('<lane id="([^"]*)"[^>]* length="([^"]*)"', network))
    lanes = get_track(result, "a", "lane")
    positions_m = get_track(result, "a", "pos")
    assert len({lane for lane in lanes if lane.startswith(":")}) == 2
    assert all(positions_m <= [float(lengths_m[lane]) for lane in lanes])
    total_m = sum(float(lengths_m[lane]) for lane in set(lanes))
    assert float(result.trips["a"]["routeLength"]) == pytest.approx(
        total_m - positions_m[0], abs=0.1
    )


def test_fcd_has_the_elevation_and_slope_of_a_hill(build_world):
    def raise_point(match):
        return f"{match[0]},{float(match[1]) / 20}"

    network = re.sub(r"(-?[\d.]+),-?[\d.]+(?=[ \"])", raise_point, STREET)
    result = run_episode(build_world(network, format_through_trip("a")))
    assert get_track(result, "a", "z") == pytest.approx(get_track(result, "a", "x") / 20, abs=0.02)
    assert np.median(get_track(result, "a", "slope")) == pytest.approx(2.86, abs=0.02)


def test_a_trip_departs_beside_its_first_lane_while_that_is_closed(build_world):
    demand = LANE_CLOSURE + format_trip("a", "east1", "east2", 50, 'departLane="first"')
    trip = run_episode(build_world(AVENUE, demand)).trips["a"]
    assert (trip["departLane"], trip["departDelay"]) == ("east1_1", "0.00")
