"""Test the `roads` world: invariants in generated towns, traffic rules, metrics and state."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import shapely
from roads_harness import format_signal_program, format_trip, open_roads_world, run_episode

from jostle.agents.scripted.idm_roads import compute_idm_actions
from jostle.tools.benchmarks.network_fixtures import build_arterial, build_motorway, write_scenario
from jostle.worlds.protocol import Outcome, Status
from jostle.worlds.roads.network.generator import TownNode, TownStreet
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.sumo.network_writer import format_network
from jostle.worlds.roads.task.observation import OBSERVATION
from jostle.worlds.testing import check_world

pytestmark = pytest.mark.slow  # the first test compiles the world's kernels

CROSSING_TRIPS = format_trip("main", "east0", "east1") + format_trip(
    "minor", "from_south0", "to_north0"
)
IDENTICAL_DRIVERS = {"speed_factor": 1, "headway_s": 1}


@pytest.fixture
def build_world(tmp_path):
    def open_scenario(network, demand, end=200, **options):
        return open_roads_world(
            write_scenario(tmp_path, network, demand, end), **IDENTICAL_DRIVERS | options
        )

    return open_scenario


def ignore_traffic(rows, actions):
    """Override the throttle to hold about 12 m/s, regardless of signals and other cars."""
    actions[:, 1] = np.where(rows.observation.view(OBSERVATION)[:, 0]["speed"] < 1.2, 0.5, 0)


def iter_car_polygons(timestep):
    """Yield each car's id and outline from an FCD timestep, shrunk to exclude grazing contact."""
    for car in timestep:
        front = complex(float(car.get("x")), float(car.get("y")))
        ahead = 1j * np.exp(-1j * np.radians(float(car.get("angle"))))
        corners = front + ahead * np.array([-0.1 + 0.85j, -0.1 - 0.85j, -4.9 - 0.85j, -4.9 + 0.85j])
        yield car.get("id"), shapely.Polygon(zip(corners.real, corners.imag, strict=True))


def find_overlapping_pairs(fcd):
    pairs = (itertools.combinations(iter_car_polygons(timestep), 2) for timestep in fcd)
    return {
        (name, other_name)
        for (name, polygon), (other_name, other_polygon) in itertools.chain(*pairs)
        if polygon.intersects(other_polygon)
    }


def test_roads_conform():
    options = {"town_size": 2, "towns": 2, "end": 40, "vehicles_per_hour": 2000}
    check_world("roads:town", options=options, examples=2, steps=60)


@pytest.mark.parametrize("seed", range(4))
def test_a_generated_town_holds_the_invariants(seed):
    options = {"end": 100, "vehicles_per_hour": 2000}
    world = open_roads_world("roads:town", seed, **options)
    metrics, rows, fcd, trips = run_episode(world)

    outcome_keys = "trips_completed", "crashed", "lost", "removed", "under_way"
    assert (
        sum(metrics[key] for key in outcome_keys) == metrics["trips_begun"] == len(set(rows.life))
    )
    assert len(trips) == metrics["trips_begun"] - metrics["under_way"]
    assert metrics["trips_completed"] > 10

    lanes = world.scenario.network.lanes
    links = (lane for lane in lanes if lane.from_lane != NONE)
    turns = {(lanes[link.from_lane].edge, lanes[link.to_lane].edge) for link in links}
    assert all(set(itertools.pairwise(trip.edges)) <= turns for trip in world.scenario.trips)

    order = np.lexsort((rows.tick, rows.life))
    same_car = np.diff(rows.life[order]) == 0
    moved = np.hypot(*np.diff(rows.position[order], axis=0).T)[same_car]
    speed = 10 * rows.observation.view(OBSERVATION)[order, 0]["speed"][1:][same_car]
    assert moved == pytest.approx(speed * STEP_S, abs=0.05)

    first_ticks = np.unique(rows.tick[rows.status == Status.NEW])
    assert len(find_overlapping_pairs([fcd[tick] for tick in first_ticks])) <= metrics["collisions"]
    repeated_rows = run_episode(open_roads_world("roads:town", seed, **options)).rows
    assert all(map(np.array_equal, rows, repeated_rows, strict=True))


def test_a_restored_world_keeps_the_routes_added_by_rerouting():
    options = {"end": 300, "vehicles_per_hour": 5000}
    world = open_roads_world("roads:town", 2, **options)
    rows = world.reset()
    while not len(world.state()["added_routes.lane"]):
        assert not world.over
        observations = rows.observation[rows.deciding]
        observations.view(OBSERVATION)["shift"] = 0  # so that drivers miss their lane changes
        rows = world.step(compute_idm_actions(observations))

    restored_world = open_roads_world("roads:town", 2, **options)
    restored_world.restore(world.state())
    for _ in range(100):
        actions = compute_idm_actions(rows.observation[rows.deciding])
        rows = world.step(actions)
        np.testing.assert_equal(restored_world.step(actions), rows)
    np.testing.assert_equal(restored_world.state(), world.state())


def test_the_minor_road_gives_way(build_world):
    result = run_episode(build_world(build_arterial(["priority"]), CROSSING_TRIPS))
    assert result.scores["trips_completed"] == 2
    assert not find_overlapping_pairs(result.fcd)
    assert float(result.trips["minor"]["duration"]) > float(result.trips["main"]["duration"]) + 0.3


def test_the_car_from_the_right_goes_first(build_world):
    trips = run_episode(build_world(build_arterial(["right_before_left"]), CROSSING_TRIPS)).trips
    assert float(trips["main"]["duration"]) > float(trips["minor"]["duration"]) + 0.3


def test_a_forced_collision_is_counted_once_and_appears_in_both_exports(build_world):
    result = run_episode(
        build_world(build_arterial(["priority"]), CROSSING_TRIPS), override_actions=ignore_traffic
    )
    assert (result.scores["collisions"], result.scores["crashed"]) == (1, 2)
    assert len(find_overlapping_pairs(result.fcd)) == 1
    assert {tripinfo["vaporized"] for tripinfo in result.trips.values()} == {"collision"}


def test_cars_pass_over_each_other_on_a_bridge(build_world):
    def build_street(name, start, end):
        axis = np.linspace(start, end, 3)
        return TownStreet(TownNode(start), TownNode(end), axis, 1, 3.2, 14, 0, name=name)

    network = format_network(
        [build_street("over", -200 + 0j, 200 + 0j), build_street("under", -200j, 200j)]
    )
    result = run_episode(
        build_world(network, format_trip("a", "over", "over") + format_trip("b", "under", "under"))
    )
    assert find_overlapping_pairs(result.fcd)
    assert result.scores["trips_completed"] == 2


@pytest.mark.parametrize(("override_actions", "red_runs"), [(None, 0), (ignore_traffic, 1)])
def test_a_red_light_is_obeyed_or_counted(build_world, override_actions, red_runs):
    signal = format_signal_program("j1", ("r", 'duration="60"'), ("G", 'duration="60"'))
    world = build_world(
        build_arterial(["traffic_light"]), signal + format_trip("a", "east0", "east1")
    )
    result = run_episode(world, override_actions=override_actions)
    assert (result.scores["red_runs"], result.scores["signals_passed"]) == (red_runs, 1)
    assert (float(result.trips["a"]["arrival"]) > 75) == (override_actions is None)


def test_a_car_that_stands_over_a_line_runs_its_light_once(build_world):
    signal = format_signal_program("j1", ("r", 'duration="600"'))
    world = build_world(
        build_arterial(["traffic_light"]), signal + format_trip("a", "east0", "east1"), 250
    )

    def creep_over_and_stand(rows, actions):
        for car in (world._state.cars[0, seat] for seat in rows.seat):
            target_speed = 0 if car["red_runs"] else 8 if car["signal_link"] == NONE else 0.6
            actions[:, 1] = 0.3 if car["speed"] < target_speed else -1
            car["passed_link"] = NONE  # simulate a second stop line just beside the first

    metrics = run_episode(world, override_actions=creep_over_and_stand).scores
    assert (metrics["red_runs"], metrics["signals_passed"], metrics["trips_completed"]) == (1, 1, 0)


def test_a_car_that_steers_off_the_road_is_counted(build_world):
    def steer_off_road(rows, actions):
        actions[rows.tick > 50, 0] = -0.3

    result = run_episode(
        build_world(build_motorway([1]), format_trip("a", "east0", "east0")),
        override_actions=steer_off_road,
    )
    assert (result.scores["off_road"], result.scores["lost"]) == (1, 1)
    assert result.rows.outcome[-1] == Outcome.OUT_OF_ROAD


def test_a_stuck_car_is_removed_and_counted(build_world):
    def brake_first_car(rows, actions):
        actions[rows.life == 0, 1] = -1

    demand = format_trip("a", "east0", "east0", attributes='departPos="100"') + format_trip(
        "b", "east0", "east0", 1
    )
    result = run_episode(
        build_world(build_motorway([1]), demand, stuck_s=20), override_actions=brake_first_car
    )
    assert (result.scores["removed"], result.scores["trips_completed"]) == (1, 1)
    assert result.trips["a"]["vaporized"] == "teleport"


def test_only_the_head_of_a_stuck_queue_is_removed(build_world):
    def brake_first_car(rows, actions):
        actions[rows.life == 0, 1] = -1

    depart_positions = {"a": 100, "b": 92.5, "c": 85}
    demand = "".join(
        format_trip(name, "east0", "east0", attributes=f'departPos="{position_m}"')
        for name, position_m in depart_positions.items()
    )
    metrics = run_episode(
        build_world(build_motorway([1]), demand, stuck_s=60), override_actions=brake_first_car
    ).scores
    assert (metrics["removed"], metrics["trips_completed"]) == (1, 2)


@pytest.mark.parametrize(("speed", "min_wait_s"), [(7, 25), (14, 105)])
def test_a_minor_road_car_gets_priority_after_the_yield_timeout(build_world, speed, min_wait_s):
    stream = f'<vType id="main" maxSpeed="{speed}"/>'
    stream += '<flow id="f" type="main" from="east0" to="east1" period="2.4" departSpeed="max"/>'
    demand = stream + format_trip("minor", "from_south0", "to_north0", 35)
    result = run_episode(build_world(build_arterial(["priority"]), demand))
    assert min_wait_s - 5 < float(result.trips["minor"]["waitingTime"]) < min_wait_s + 20
    assert result.scores["collisions"] == 0


def test_a_bus_serves_its_stop(build_world):
    stop = '<stop lane="east0_0" endPos="500" duration="30"/>'
    demand = '<vType id="bus" vClass="bus"/>' + format_trip(
        "a", "east0", "east1", 0, 'type="bus"', stop
    )
    result = run_episode(build_world(build_motorway([1, 1]), demand))
    assert float(result.trips["a"]["stopTime"]) == pytest.approx(30, abs=1)
    standing = [car for car in result.fcd.iter("vehicle") if float(car.get("speed")) == 0][-1]
    assert float(standing.get("pos")) == pytest.approx(500, abs=4)


def test_cars_keep_out_of_a_bus_lane_and_leave_a_lane_that_ends(build_world):
    network = build_motorway([3, 2], 400).replace('"east1_0" ', '"east1_0" allow="bus" ')
    result = run_episode(
        build_world(
            network, '<flow id="f" from="east0" to="east1" period="3" end="60" departLane="0"/>'
        )
    )
    assert (result.scores["trips_completed"], result.scores["collisions"]) == (20, 0)
    lanes = {car.get("lane") for car in result.fcd.iter("vehicle")}
    assert {"east0_0", "east1_1"} <= lanes
    assert "east1_0" not in lanes


def test_a_left_hand_network_is_driven_as_its_mirror_image(build_world):
    right = build_arterial(["priority"])
    left = right.replace(",-", ",+").replace(",", ",-").replace(",-+", ",")
    trajectories = []
    for network in (right, left.replace("<net ", '<net lefthand="true" ')):
        trajectories.append(trajectory := defaultdict(list))
        for car in run_episode(build_world(network, CROSSING_TRIPS)).fcd.iter("vehicle"):
            trajectory[car.get("id")].append(complex(float(car.get("x")), float(car.get("y"))))
    for name, positions in trajectories[0].items():
        assert np.conj(trajectories[1][name]) == pytest.approx(positions, abs=0.01)


def test_a_lateral_offset_in_a_fast_road_is_smoothed(build_world):
    def build_street(name, start, end, median_m):
        axis = np.linspace(start.position, end.position, 3)
        return TownStreet(start, end, axis, 1, 3.2, 20, 0, median_m, name)

    nodes = [TownNode(x) for x in (0j, 300 + 0j, 600 + 0j)]
    network = format_network([build_street("a", *nodes[:2], 0), build_street("b", *nodes[1:], 0.8)])
    result = run_episode(
        build_world(network, format_trip("car", "a", "b", attributes='departSpeed="max"'))
    )
    assert min(float(car.get("speed")) for car in result.fcd.iter("vehicle")) > 13
    assert result.scores["off_road"] == 0
