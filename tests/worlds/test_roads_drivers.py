"""Test what makes traffic cooperative and human: lane requests, lags, and long vehicles."""

import numpy as np
import pytest
from roads_harness import format_signal_program, format_trip, open_roads_world, run_episode

from jostle.agents.scripted.idm_roads import compute_idm_actions
from jostle.tools.benchmarks.manners.gap_acceptance import measure_gap_acceptance
from jostle.tools.benchmarks.manners.merging import measure_lane_entry, measure_ramp_flow
from jostle.tools.benchmarks.manners.recording import format_flow
from jostle.tools.benchmarks.manners.waves import measure_ring
from jostle.tools.benchmarks.network_fixtures import (
    URBAN_SPEED_M_S,
    build_arterial,
    build_motorway,
    iter_steps,
    write_scenario,
)
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.roads.network import lane_tables
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.sumo.binaries import run_sumo
from jostle.worlds.roads.task.observation import (
    CLOSING_UNIT,
    OBSERVATION,
    RIGHT,
    SPEED_UNIT,
)
from jostle.worlds.roads.world import RoadsWorld

pytestmark = pytest.mark.slow

STREET = build_motorway([1, 1], 300, URBAN_SPEED_M_S)
POPULATIONS = pytest.mark.parametrize("population", ["follower", "city"])


@pytest.fixture
def build_world(tmp_path):
    def open_scenario(network, demand, end=120, **options):
        return open_roads_world(write_scenario(tmp_path, network, demand, end), **options)

    return open_scenario


def convert_plain_network(directory, nodes, edges, connections=""):
    """Return the text of the network that netconvert builds from these XML elements."""
    for name, text in ("nodes", nodes), ("edges", edges), ("connections", connections):
        (directory / f"{name}.xml").write_text(f"<{name}>{text}</{name}>")
    inputs = "-n nodes.xml -e edges.xml -x connections.xml -o built.net.xml --xml-validation never"
    run_sumo(["netconvert", *inputs.split()], directory, "the plain network")
    return (directory / "built.net.xml").read_text()


def get_observations(rows):
    return rows.observation.view(OBSERVATION)[:, 0]


def decode_gap_m(value):
    return 10 * value / (1 - abs(value))


def act_as_follower(rows):
    return compute_idm_actions(rows.observation[rows.deciding])


def test_an_indicating_car_is_shown_past_others_to_the_first_that_can_let_it_in(build_world):
    # Lane 0 ends at 300 m. The second car's trip ends in it, so only the first indicates.
    cars = [("east1", 0, 285), ("east0", 0, 250), ("east1", 1, 240), ("east1", 1, 210)]
    demand = "".join(
        format_trip(index, "east0", goal, 0, f'departSpeed="0" departLane="{lane}" departPos="{x}"')
        for index, (goal, lane, x) in enumerate(cars)
    )
    rows = build_world(build_motorway([2, 1], 300, URBAN_SPEED_M_S), demand).reset()
    observations = get_observations(rows)[np.argsort(-rows.position[:, 0])][2:]
    assert observations["ahead_indicating"][:, RIGHT].tolist() == [1, 0]
    assert decode_gap_m(observations["ahead_gap"][:, RIGHT]) == pytest.approx([40, 35], abs=0.2)


def test_a_car_that_is_too_near_to_yield_sees_no_request(build_world):
    cars = [(0, 285), (1, 282), (1, 270)]
    demand = "".join(
        format_trip(
            index, "east0", "east1", 0, f'departSpeed="0" departLane="{lane}" departPos="{x}"'
        )
        for index, (lane, x) in enumerate(cars)
    )
    rows = build_world(build_motorway([2, 1], 300, URBAN_SPEED_M_S), demand).reset()
    observations = get_observations(rows)[np.argsort(-rows.position[:, 0])][1:]
    assert observations["ahead_indicating"][:, RIGHT].tolist() == [0, 1]


@pytest.mark.parametrize(("speed_limit", "is_lane_drop"), [(27.78, True), (URBAN_SPEED_M_S, False)])
def test_a_fast_lane_that_yields_to_its_neighbour_is_a_lane_drop(
    tmp_path, speed_limit, is_lane_drop
):
    nodes = "".join(f'<node id="{x}" x="{x}" y="0"/>' for x in (0, 150, 400))
    edges = f'<edge id="a" from="0" to="150" numLanes="2" speed="{speed_limit}"/>'
    edges += f'<edge id="b" from="150" to="400" numLanes="1" speed="{speed_limit}"/>'
    links = "".join(f'<connection from="a" to="b" fromLane="{i}" toLane="0"/>' for i in (0, 1))
    network = convert_plain_network(tmp_path, nodes, edges, links)
    world = open_roads_world(write_scenario(tmp_path, network, format_trip("car", "a", "b"), 60))
    first_leg = world.scenario.schedule_and_routes[1].rows[:2]
    assert (first_leg["link"] == NONE).sum() == is_lane_drop
    assert run_episode(world).scores["trips_completed"] == 1


def test_a_small_roundabout_does_not_lock(tmp_path):
    ring = [18 * 1j ** (step / 8) for step in range(33)]
    nodes = edges = flows = ""
    for arm in range(4):
        for name, point in (f"ring{arm}", ring[8 * arm]), (f"end{arm}", 12 * ring[8 * arm]):
            nodes += f'<node id="{name}" x="{point.real:.2f}" y="{point.imag:.2f}"/>'
        shape = " ".join(f"{point.real:.2f},{point.imag:.2f}" for point in ring[8 * arm :][:9])
        edges += f"""<edge id="in{arm}" from="end{arm}" to="ring{arm}"/>
            <edge id="out{arm}" from="ring{arm}" to="end{arm}"/>
            <edge id="arc{arm}" from="ring{arm}" to="ring{(arm + 1) % 4}" shape="{shape}"
                speed="8.33" spreadType="center" width="5"/>"""
        flows += format_flow(
            f"flow{arm}", (f"in{arm}", f"out{(arm + 2) % 4}"), 450, is_poisson=True
        )
    edges += '<roundabout edges="arc0 arc1 arc2 arc3"/>'
    network = convert_plain_network(tmp_path, nodes, edges)
    world = open_roads_world(write_scenario(tmp_path, network, flows, 400))
    scores = run_episode(world, "city").scores
    assert scores["mean_delay_s"] < 20
    assert scores["collisions"] == 0


def test_a_turn_that_is_drawn_with_corners_is_driven_as_an_arc(build_world, monkeypatch):
    network = build_world(build_arterial(["priority"]), "").scenario.network
    lanes, _ = lane_tables.build_lane_tables(network)
    monkeypatch.setattr(lane_tables, "_CORNER_SMOOTHING_M", 0.01)
    drawn_lanes, _ = lane_tables.build_lane_tables(network)
    is_turn = drawn_lanes["free_flow_speed"] < 7
    gains = lanes["free_flow_speed"][is_turn] / drawn_lanes["free_flow_speed"][is_turn]
    assert 1.02 < gains.mean() < 1.3


@POPULATIONS
def test_no_car_waits_long_to_leave_a_lane(population):
    metrics = measure_lane_entry(population, 300)
    assert metrics["dense_lane_max_wait_s"] < 20
    assert metrics["breakdown_max_wait_s"] < 20
    assert metrics["dense_lane_crashes"] == metrics["breakdown_crashes"] == 0


@POPULATIONS
def test_a_ramp_gets_its_share_of_a_full_motorway(population):
    metrics = measure_ramp_flow(population, 420)
    # Five minutes of flow vary by a quarter. A starved ramp delivers under 200.
    assert metrics["ramp_flow_per_h"] > 600
    assert metrics["ramp_total_flow_per_h"] > 3600
    assert metrics["ramp_crashes"] == 0


@POPULATIONS
def test_a_dense_ring_stops_and_goes(population):
    metrics = measure_ring(population, 450)
    assert metrics["ring_standing"] > 0.05
    assert metrics["ring_speed_p95"] > 6
    assert 14 <= metrics["ring_wave_km_h"] <= 25


@pytest.mark.long
def test_a_roundabout_entry_carries_what_the_manual_says():
    metrics = measure_gap_acceptance("city", 900, movements=["roundabout"])
    assert metrics.pop("gap_acceptance_crashes") == 0
    assert list(metrics.values()) == pytest.approx([1] * 4, abs=0.3)


@pytest.mark.parametrize("reaction_s", [0, 1])
def test_a_driver_perceives_the_leaders_speed_with_a_lag(build_world, reaction_s):
    demand = format_trip("leader", "east0", "east1", 0, 'departSpeed="0" departPos="60"')
    demand += format_trip("ego", "east0", "east1", 0, 'departSpeed="0" departPos="40"')
    world = build_world(STREET, demand, reaction_s=reaction_s)
    rows = world.reset()
    for _ in range(25):  # the leader reaches a steady 2.6 m/s², while the ego stands
        rows = world.step(np.array([[0, 1 - life] for life in rows.life]))
    leader, ego = get_observations(rows)
    lag_s = (leader["speed"] * SPEED_UNIT + ego["leader_closing"] * CLOSING_UNIT) / 2.6
    assert lag_s == pytest.approx(reaction_s, abs=0.05)


@pytest.mark.parametrize(("headway_s", "drifts"), [((0.8, 1.4), True), (1.2, False)])
def test_a_desired_time_gap_drifts_within_its_range(build_world, headway_s, drifts):
    world = build_world(STREET, format_trip("a", "east0", "east1"), headway_s=headway_s)
    headways_s = get_observations(run_episode(world).rows)["headway"]
    assert (
        np.min(headway_s) - 1e-6 <= headways_s.min() <= headways_s.max() <= np.max(headway_s) + 1e-6
    )
    assert (np.ptp(headways_s) > 0.05) == drifts


def test_a_type_sets_its_gap_at_a_standstill(build_world):
    stop = '<stop lane="east0_0" endPos="200" duration="999"/>'
    gaps_m = []
    for min_gap_m in (2.5, 4.5):
        demand = f'<vType id="own" minGap="{min_gap_m}"/>'
        demand += format_trip("a", "east0", "east1", children=stop)
        demand += format_trip("b", "east0", "east1", 5, 'type="own"')
        cars = run_episode(build_world(STREET, demand, 60)).fcd[-2]
        gaps_m.append(np.ptp([float(car.get("x")) for car in cars]) - 5)
    assert 1 < gaps_m[0] < 2.2
    assert gaps_m[1] - gaps_m[0] == pytest.approx(2, abs=0.2)


@POPULATIONS
@pytest.mark.parametrize("length_m", [12, 18])
def test_a_bus_turns_past_cars_that_wait_at_a_signal(build_world, population, length_m):
    demand = format_signal_program("j1", ("GGGrrrrrrrrr", 'duration="999"'))
    demand += f'<vType id="bus" vClass="bus" length="{length_m}"/>'
    for index in range(3):
        demand += format_trip(f"car{index}", "from_south0", "to_north0", 3 * index)
    demand += format_trip("bus", "east0", "to_south0", 20, 'type="bus"')
    result = run_episode(build_world(build_arterial(["traffic_light"]), demand, 130), population)
    assert list(result.trips) == ["bus"]
    assert result.scores["collisions"] == 0
    assert float(result.trips["bus"]["waitingTime"]) < 10


def test_the_rear_section_of_an_articulated_vehicle_collides(build_world):
    demand = '<vType id="long" vClass="bus" length="18"/>'
    demand += format_trip("bus", "east0", "east1", 0, 'type="long" departSpeed="0" departPos="100"')
    demand += format_trip("car", "east0", "east1", 0, 'departSpeed="0" departPos="70"')

    def drive_into_bus(rows, actions):
        actions[:, 1] = np.where(rows.life == 0, -1, 0.3)

    result = run_episode(build_world(STREET, demand), override_actions=drive_into_bus)
    assert (result.scores["collisions"], result.scores["crashed"]) == (1, 2)
    assert float(result.trips["car"]["arrivalPos"]) == pytest.approx(82, abs=1)


def test_an_articulated_vehicle_is_written_as_a_line_from_its_front_to_its_tail(build_world):
    demand = '<vType id="long" vClass="bus" length="18"/>'
    demand += format_trip("bus", "east0", "to_north0", 0, 'type="long"')
    result = run_episode(build_world(build_arterial(["priority"]), demand))
    x, y, angle = np.array(
        [[float(car.get(key)) for key in ("x", "y", "angle")] for car in result.fcd.iter("vehicle")]
    ).T
    tail_y = y - 18 * np.cos(np.radians(angle))
    # While its front is under 8 m up the side road, its tail is still on the main road.
    assert abs(tail_y[y < 8] + 1.6).max() < 2.5
    assert x[-1] == pytest.approx(1.6, abs=0.3)


@pytest.mark.parametrize(("training", "aids"), [(True, True), (True, False), (False, True)])
def test_only_the_training_aids_disturb_cars(training, aids):
    options = {"towns": 2, "aids": aids} if training else {"towns": 2, "patches": True}
    world = RoadsWorld(WorldSetup("roads:town", replicas=16, training=training, options=options))
    offsets_m = {}
    jump_count = 0
    for rows, _ in zip(iter_steps(world, act_as_follower), range(500), strict=False):
        keys = zip(rows.replica.tolist(), rows.life.tolist(), strict=True)
        for key, offset_m in zip(keys, get_observations(rows)["offset"].tolist(), strict=True):
            previous_m = offsets_m.get(key, offset_m)
            jump_count += abs(previous_m) < 0.3 and abs(offset_m) > 1.2
            offsets_m[key] = offset_m
    assert (jump_count > 0) == (training and aids)
