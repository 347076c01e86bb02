"""Tests that demand and options mean what they mean in SUMO, whose results give the values."""

from itertools import pairwise
from statistics import mean

import pytest
from roads_harness import format_signal_program, format_trip, open_roads_world, run_episode

from jostle.tools.benchmarks.network_fixtures import build_arterial, build_motorway
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand import shortest_paths
from jostle.worlds.roads.demand.routing import RouteQuery, Router
from jostle.worlds.roads.demand.vehicle_types import PASSENGER_MASK
from jostle.worlds.roads.sumo.network_writer import generate_town

LINE = build_motorway([1, 1, 1], 200, 14)
WIDE_LINE = build_motorway([3, 3], 200, 14)
ARTERIAL = build_arterial(["traffic_light", "priority"])
TOWN = generate_town(1, 3).content.decode()
ROUTE = 'from="east0" to="east1"'


@pytest.fixture
def open_scenario(tmp_path):
    def open_files(demand, network=LINE, options=None, **world_options):
        (tmp_path / "map.net.xml").write_text(network)
        (tmp_path / "map.rou.xml").write_text(f"<routes>\n{demand}\n</routes>")
        options = {"net-file": "map.net.xml", "route-files": "map.rou.xml"} | (options or {})
        text = "".join(f'<{name} value="{value}"/>' for name, value in options.items())
        (tmp_path / "map.sumocfg").write_text(f"<configuration>{text}</configuration>")
        return open_roads_world(f"roads:{tmp_path}/map.sumocfg", **world_options)

    return open_files


def list_routes(world):
    edges = world.scenario.network.edges
    return [[edges[edge].name for edge in trip.edges] for trip in world.scenario.trips]


def list_values(world, key):
    """Run `world`, and return one tripinfo attribute of each trip in order of departure."""
    trips = sorted(run_episode(world).trips.values(), key=lambda trip: float(trip["depart"]))
    return [trip[key] if key.endswith("Lane") else float(trip[key]) for trip in trips]


@pytest.mark.parametrize(
    ("attributes", "options", "expected"),
    [
        ('number="4"', {"end": 200}, [0, 50, 100, 150]),
        ('number="2"', {}, [0, 43_200]),
        ('begin="0" number="3" period="0"', {}, [0, 0, 0]),
        ('begin="7" end="7" number="2"', {}, [7, 7]),
        ('begin="0" end="1e10" vehsPerHour="120"', {"end": 70}, [0, 30, 60]),
        ('begin="0" end="60" period="30"', {"scale": 3}, [0, 10, 20, 30, 40, 50]),
        ('begin="0" number="5" period="10"', {"scale": 0.5}, [0, 20, 40]),
        ('begin="0" number="3" period="20"', {"begin": 30, "scale": 2}, [40, 50, 60, 70]),
        ('begin="0" end="3" probability="1"', {}, [0, 1, 2]),
    ],
)
def test_flow_departures(open_scenario, attributes, options, expected):
    trips = open_scenario(f'<flow id="f" {ROUTE} {attributes}/>', options=options).scenario.trips
    assert [trip.depart_s for trip in trips] == expected
    assert [trip.name for trip in trips] == [f"f.{index}" for index in range(len(expected))]


def test_scale_drops_and_copies_vehicles_in_sumos_pattern(open_scenario):
    demand = "".join(format_trip(name, "east0", "east1", 9) for name in "abcde")
    for scale, expected in ((0.3, "a e"), (1.5, "a a.1 b b.1 c d d.1 e")):
        trips = open_scenario(demand, scale=scale).scenario.trips
        assert [trip.name for trip in trips] == expected.split()


def test_types_inherit_scale_and_sample_speed_factors(open_scenario):
    demand = f"""<vType id="unused" length="60"/>
    <vType id="base" vClass="public_transport" speedFactor="normc(1,0.4,1.1,1.5)"/>
    <vType id="short" refId="base" length="9" scale="2"/>
    <vTypeDistribution id="mix"><vType refId="short"/></vTypeDistribution>
    <flow id="f" type="mix" {ROUTE} number="50" period="9"/>"""
    trips = open_scenario(demand).scenario.trips
    assert len(trips) == 100
    assert trips[0].vehicle_type[1:4] == ("bus", 9, 2.5)
    factors = [trip.speed_factor for trip in trips]
    assert 1.1 <= min(factors) < 1.15 < mean(factors) < 1.35 < max(factors) <= 1.5
    with pytest.raises(InputError, match="vType 'unused', whose length of 60 m"):
        open_scenario(demand.replace('type="mix"', 'type="unused"'))


def test_speed_factor_multiplies_the_limit_and_the_desired_speed(open_scenario):
    demand = '<vType id="slow" desiredMaxSpeed="5" speedFactor="1.2" speedDev="0"/>'
    demand += format_trip("a", "east0", "east0", 0, 'speedFactor="0.5"')
    demand += format_trip("b", "east0", "east0", 40, 'type="slow"')
    assert list_values(open_scenario(demand), "arrivalSpeed") == pytest.approx([7, 6], abs=0.2)


@pytest.mark.parametrize(
    ("attributes", "options", "key", "expected"),
    [
        ("", {}, "departSpeed", [14] * 3),
        ("", {"default.departspeed": 9}, "departSpeed", [9] * 3),
        ('departSpeed="17"', {}, "departSpeed", [17] * 3),
        ("", {}, "departPos", [5.1] * 3),
        ('departPos="0"', {}, "departPos", [0] * 3),
        ("", {}, "departLane", ["east0_0", "east0_1", "east0_2"]),
        ('departLane="first"', {}, "departLane", ["east0_0"] * 3),
        ("", {"default.departlane": 2}, "departLane", ["east0_2"] * 3),
        ('departEdge="1" departLane="1"', {}, "departLane", ["east1_1"] * 3),
    ],
)
def test_departure_attributes_and_their_defaults(open_scenario, attributes, options, key, expected):
    demand = f'<flow id="f" {ROUTE} number="3" period="4" {attributes}/>'
    world = open_scenario(demand, WIDE_LINE, options, speed_factor=1)
    assert list_values(world, key) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("rule", ["free", "random_free", "last"])
def test_several_cars_depart_in_one_step_at_free_positions(open_scenario, rule):
    world = open_scenario(f'<flow id="f" {ROUTE} number="4" period="0" departPos="{rule}"/>')
    assert list_values(world, "depart") == [0] * 4


def test_random_departures_vary(open_scenario):
    attributes = 'departLane="random" departPos="random" departSpeed="random"'
    demand = f'<flow id="f" {ROUTE} number="15" period="6" {attributes}/>'
    trips = run_episode(open_scenario(demand, WIDE_LINE)).trips.values()
    assert len({trip["departLane"] for trip in trips}) == 3
    assert len({trip["departPos"] for trip in trips}) == 15
    assert 4 < mean(float(trip["departSpeed"]) for trip in trips) < 10


def test_a_blocked_lane_does_not_delay_departures_in_another(open_scenario):
    demand = f'<flow id="f" {ROUTE} number="9" period="0" departLane="0"/>'
    demand += format_trip("other", "east0", "east1", 1, 'departLane="2"')
    assert run_episode(open_scenario(demand, WIDE_LINE)).trips["other"]["depart"] == "1.00"


def test_options_limit_waiting_and_running_vehicles(open_scenario):
    demand = f'<flow id="f" {ROUTE} end="20" period="0.5"/>'
    result = run_episode(open_scenario(demand, options={"max-depart-delay": 3}))
    assert 8 < result.scores["trips_completed"] < 16
    assert max(float(trip["departDelay"]) for trip in result.trips.values()) <= 3.2
    assert result.scores["simulated_s"] < 70

    demand = format_trip("a", "east1", "east1", 0) + format_trip("b", "east1", "east1", 1)
    demand += format_trip("c", "east0", "east0", 2)
    trips = run_episode(open_scenario(demand, options={"max-num-vehicles": 1})).trips
    assert list(trips) == ["a", "b", "c"]
    assert all(float(a["arrival"]) <= float(b["depart"]) for a, b in pairwise(trips.values()))


@pytest.mark.parametrize(("timeout_s", "removed_count"), [(15, 1), (-1, 0)])
def test_time_to_teleport_is_the_standstill_timeout(open_scenario, timeout_s, removed_count):
    demand = format_signal_program("j1", ("r", 'duration="400"'), ("G", 'duration="99"'))
    demand += format_trip("a", "east0", "east1")
    world = open_scenario(demand, ARTERIAL, {"time-to-teleport": timeout_s})
    assert run_episode(world).scores["removed"] == removed_count


def test_a_run_with_no_end_outlasts_its_stops(open_scenario):
    stop = '<stop lane="east1_0" duration="30000" parking="true"/>'
    assert open_scenario(format_trip("a", "east0", "east2", children=stop)).scenario.end_s > 30_100


def test_districts_and_junctions_give_their_fastest_pair_of_edges(open_scenario):
    demand = """<taz id="west" edges="west0 east0 east1"/>
    <taz id="east"><tazSink id="east2" weight="1"/><tazSink id="to_north1" weight="0"/></taz>
    <trip id="a" depart="0" fromTaz="west" to="east2"/>
    <trip id="b" depart="1" from="from_south1" toTaz="east"/>
    <trip id="c" depart="2" fromJunction="j1" toJunction="j2"/>"""
    routes = list_routes(open_scenario(demand, ARTERIAL))
    assert routes[0] == ["east1", "east2"]
    assert routes[1] in (["from_south1", "east2"], ["from_south1", "to_north1"])
    assert routes[2] == ["east1"]


def test_a_trip_loops_to_a_position_behind_it(open_scenario):
    scenario = open_scenario("", TOWN).scenario
    routes = scenario.router.find_routes(
        [RouteQuery((edge,), (edge,), PASSENGER_MASK, must_leave=True) for edge in range(20)]
    )
    name = scenario.network.edges[next(filter(None, routes))[0]].name
    demand = format_trip("a", name, name, 0, 'departPos="-2" arrivalPos="2"')
    demand += format_trip("b", name, name, 1, 'departPos="2" arrivalPos="-2"')
    loop, direct = list_routes(open_scenario(demand, TOWN))
    assert direct == [name] == loop[:1] == loop[-1:] != loop


def test_route_errors_are_ignored_only_on_request(open_scenario):
    demand = format_trip("good", "east0", "east2") + format_trip("backwards", "east2", "east0")
    demand += format_trip("no_lane", "east0", "east2", attributes='departLane="3"')
    demand += '<vehicle id="gap" depart="5"><route edges="east0 east2"/></vehicle>'
    with pytest.raises(InputError, match=r"world\.ignore_route_errors"):
        open_scenario(demand)
    with pytest.raises(InputError, match="no way from"):
        open_scenario(demand, options={"ignore-route-errors": "true"}, ignore_route_errors=False)
    world = open_scenario(demand, options={"ignore-route-errors": "true"})
    assert list_routes(world) == [["east0", "east1", "east2"]] * 2
    assert world.scenario.changed_trips == {"discarded": 2, "repaired": 1}


def test_rerouting_devices_follow_options_and_parameters(open_scenario):
    demand = """<route id="r" edges="east0"/>
    <vType id="own"><param key="has.rerouting.device" value="false"/></vType>
    <flow id="f" route="r" number="4" period="1"/>
    <vehicle id="v" route="r" depart="9" type="own"/>"""
    options = {"probability": 0.5, "deterministic": "true", "period": 30}
    options = {f"device.rerouting.{name}": value for name, value in options.items()}
    trips = open_scenario(demand, options=options).scenario.trips
    assert [trip.rerouting_period_s for trip in trips] == [30, 0, 30, 0, 0]


def test_configurations_and_includes_are_read_in_all_of_sumos_forms(tmp_path, monkeypatch):
    monkeypatch.setenv("MAPS", str(tmp_path))
    (tmp_path / "old town.xml").write_text(LINE)
    (tmp_path / "a.xml").write_text('<routes><include href="b.xml"/></routes>')
    (tmp_path / "b.xml").write_text(f"<routes>{format_trip('a', 'east0', 'east1')}</routes>")
    (tmp_path / "c.sumocfg").write_text(
        '<configuration><n v="${MAPS}/old%20town.xml"/><input><routes>a.xml</routes></input>'
        "</configuration>"
    )
    assert list_routes(open_roads_world(f"roads:{tmp_path}/c.sumocfg")) == [["east0", "east1"]]
    (tmp_path / "b.xml").write_text('<routes><include href="a.xml"/></routes>')
    with pytest.raises(InputError, match="already included"):
        open_roads_world(f"roads:{tmp_path}/c.sumocfg")


def test_a_railway_opens_with_no_trips(open_scenario):
    railway = LINE.replace("<lane ", '<lane allow="rail" ')
    demand = format_trip("a", "east0", "east1", attributes='type="DEFAULT_RAILTYPE"')
    scores = run_episode(open_scenario(demand, railway)).scores
    assert (scores["trips_due"], scores["not_modelled"]) == (0, {"rail": 1})


def test_a_batch_finds_the_routes_of_single_searches_and_is_cached(
    open_scenario, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(shortest_paths, "_MIN_CACHED_QUERY_COUNT", 100)
    network = open_scenario("", TOWN).scenario.network
    pairs = [(start, goal) for goal in range(len(network.edges)) for start in range(12)]
    queries = [RouteQuery((start,), (goal,), PASSENGER_MASK) for start, goal in pairs]
    expected = [Router(network).find_route(*pair, PASSENGER_MASK) for pair in pairs[::7]]
    assert Router(network).find_routes(queries)[::7] == expected
    monkeypatch.delattr(shortest_paths, "search_routes")
    assert Router(network).find_routes(queries)[::7] == expected
