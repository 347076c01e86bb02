"""A property test: seeded random scenarios give the departures, routes, stops and signals of SUMO.

`JOSTLE_TEST_SUMO_SEEDS=N` runs N scenarios instead of the quick default.
"""

import os
import random
import xml.etree.ElementTree as ET
from itertools import pairwise

import pytest
from roads_harness import open_roads_world, run_episode

from jostle.worlds.roads.network.signal_programs import STATE_BY_CHARACTER
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.sumo.binaries import OFFLINE_ARGUMENTS, run_sumo

SEED_COUNT = int(os.environ.get("JOSTLE_TEST_SUMO_SEEDS", "6"))
LIGHT = "B1"
TYPES = """<vType id="van" length="6" maxSpeed="11"/><vType id="long_van" refId="van" length="7"/>
<vType id="lorry" vClass="truck"/><vType id="frequent" scale="2"/>"""


def generate_network(directory, rng):
    """Write a distorted grid, on which routes seldom tie, and return its root element."""
    arguments = f"""netgenerate --grid --grid.number 3 --grid.length 160 --grid.attach-length 160
        --perturb-x 20 --perturb-y 20 --seed {rng.randrange(10**6)} --no-turnarounds
        --default.lanenumber {rng.choice([1, 2])} --tls.set {LIGHT} --xml-validation never
        -o map.net.xml"""
    run_sumo(arguments.split(), directory, "the grid")
    return ET.parse(directory / "map.net.xml").getroot()


def generate_signal_program(network, rng):
    """Return the light's own phases with random durations and offset."""
    logic = network.find("tlLogic")
    logic.attrib |= {"programID": "random", "offset": str(rng.randrange(-50, 90))}
    for phase in logic:
        phase.set("duration", str(4 if "y" in phase.get("state") else rng.randrange(8, 20)))
    return ET.tostring(logic, encoding="unicode")


def generate_demand(network, rng):
    """Return districts, and vehicles and flows in order of departure with one origin for each."""
    edges = [edge for edge in network.iter("edge") if "from" in edge.attrib]
    entries = [edge.get("id") for edge in edges if len(edge.get("from")) > 2]
    exits = [edge.get("id") for edge in edges if len(edge.get("to")) > 2]
    inner = [edge.get("id") for edge in edges if len(edge.get("id")) == 4]
    lane_count = len(edges[0].findall("lane"))
    rng.shuffle(entries)
    districts = ""
    demand = ""
    for index, begin_s in enumerate(sorted(rng.sample(range(120), 6))):
        origins = entries[2 * index : 2 * index + 2]
        goals = rng.sample(exits, 2)
        attributes = {"id": f"v{index}"}
        if rng.random() < 0.25:
            districts += f'<taz id="from{index}" edges="{" ".join(origins)}"/>'
            districts += f'<taz id="to{index}" edges="{" ".join(goals)}"/>'
            attributes |= {"fromTaz": f"from{index}", "toTaz": f"to{index}"}
        else:
            attributes |= {"from": origins[0], "to": goals[0]}
        choices = {
            "type": ["van", "long_van", "lorry"],
            "departLane": ["first", *range(lane_count)],
            "departPos": ["base", 0, 35, -90],
            "departSpeed": [0, 6, "max", "desired"],
            "arrivalPos": ["max", "center", 40, -30],
        }
        attributes |= {
            key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.5
        }
        stop = ""
        if rng.random() < 0.5:
            timing = rng.choice(['duration="8"', f'until="{begin_s + 150}"'])
            stop = f'<stop lane="{rng.choice(inner)}_0" endPos="-35" {timing} parking="true"/>'
        elif rng.random() < 0.3:
            attributes["via"] = rng.choice(inner)
        tag = "trip" if index % 3 == 0 else "flow"
        if tag == "trip":
            attributes["depart"] = begin_s
        else:
            attributes |= {"begin": begin_s} | rng.choice(
                [
                    {"end": begin_s + 100, "period": 45},
                    {"end": begin_s + 110, "number": 3},
                    {"number": 2, "vehsPerHour": 70},
                    {"number": 2, "period": 60, "type": "frequent"},
                ]
            )
        text = " ".join(f'{key}="{value}"' for key, value in attributes.items())
        demand += f"<{tag} {text}>{stop}</{tag}>\n"
    return districts, demand


def write_random_scenario(directory, seed):
    rng = random.Random(seed)
    network = generate_network(directory, rng)
    districts, demand = generate_demand(network, rng)
    recorder = f'<timedEvent type="SaveTLSStates" source="{LIGHT}" dest="signals.xml"/>'
    additional = TYPES + districts + generate_signal_program(network, rng) + recorder
    (directory / "map.add.xml").write_text(f"<additional>{additional}</additional>")
    (directory / "map.rou.xml").write_text(f"<routes>{demand}</routes>")
    options = {
        "net-file": "map.net.xml",
        "route-files": "map.rou.xml",
        "additional-files": "map.add.xml",
        "begin": rng.choice([0, 0, 30]),
        "scale": rng.choice([1, 1, 2]),
        "step-length": STEP_S,
        "default.speeddev": 0,
        "device.rerouting.adaptation-interval": 0,  # so that routes do not depend on the drivers
    }
    text = "".join(f'<{name} value="{value}"/>' for name, value in options.items())
    (directory / "map.sumocfg").write_text(f"<configuration>{text}</configuration>")


def compute_route_cost_s(network, edge_ids):
    """Return a route's cost at the speed limits by SUMO's rules, from the network file alone."""
    lanes = {lane.get("id"): lane for lane in network.iter("lane")}
    lane_ids = [f"{edge_id}_0" for edge_id in edge_ids]
    penalty_s = 0
    for start, goal in pairwise(edge_ids):
        while via := (link := network.find(f"connection[@from='{start}'][@to='{goal}']")).get(
            "via"
        ):
            penalty_s += 1.5 * (link.get("state").islower() and "tl" not in link.attrib)
            lane_ids.append(via)
            start = via.rpartition("_")[0]
    times_s = (
        float(lanes[name].get("length")) / float(lanes[name].get("speed")) for name in lane_ids
    )
    return sum(times_s) + penalty_s


def get_scheduled_s(tripinfo):
    return float(tripinfo["depart"]) - float(tripinfo["departDelay"])


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_a_random_scenario_means_what_it_means_in_sumo(tmp_path, seed):
    write_random_scenario(tmp_path, seed)
    command = f"""sumo -c map.sumocfg {OFFLINE_ARGUMENTS} --xml-validation.routes never
        --tripinfo-output trips.xml --vehroute-output routes.xml --vehroute-output.last-route
        --stop-output stops.xml"""
    run_sumo(command.split(), tmp_path, "the scenario")
    sumo_trips, sumo_routes, sumo_stops, sumo_signals = (
        ET.parse(tmp_path / f"{name}.xml").getroot()
        for name in ("trips", "routes", "stops", "signals")
    )

    world = open_roads_world(f"roads:{tmp_path}/map.sumocfg")
    signal_states = []

    def record_signals(*_):
        signal_states.append(world.state()["signal_states"][0, 0].tolist())

    result = run_episode(world, override_actions=record_signals)
    trips = {trip.name: trip for trip in world.scenario.trips}
    assert world.scenario.not_modelled == {}
    assert trips.keys() == result.trips.keys() == {trip.get("id") for trip in sumo_trips}
    # Whether a car gets through depends on its driver, and SUMO's cannot touch each other.
    arrived_ids = {name for name, trip in result.trips.items() if not trip["vaporized"]}
    assert len(arrived_ids) > 0.7 * len(trips)
    first_ids = {trip.edges[0]: trip.name for trip in reversed(trips.values())}.values()

    for expected in (trip.attrib for trip in sumo_trips):
        actual = result.trips[expected["id"]]
        trip = trips[expected["id"]]
        assert get_scheduled_s(actual) == pytest.approx(get_scheduled_s(expected), abs=0.02)
        assert actual["vType"] == expected["vType"]
        assert float(actual["departPos"]) == pytest.approx(float(expected["departPos"]), abs=0.2)
        if expected["id"] in arrived_ids:
            assert float(actual["arrivalPos"]) == pytest.approx(
                float(expected["arrivalPos"]), abs=3
            )
        if "departLane" in trip.element:
            assert actual["departLane"] == expected["departLane"]
        # Later speeds depend on the drivers ahead, and a start at a junction's line is from rest.
        if expected["id"] in first_ids and trip.start_fraction < 1:
            speeds = float(actual["departSpeed"]), float(expected["departSpeed"])
            assert speeds[0] == pytest.approx(speeds[1], abs=3 if speeds[1] > 6 else 0.1)

    network = ET.parse(tmp_path / "map.net.xml").getroot()
    for vehicle in sumo_routes:
        names = [world.scenario.network.edges[edge].name for edge in trips[vehicle.get("id")].edges]
        expected_names = vehicle.find("route").get("edges").split()
        if names != expected_names:  # only a near tie may fall the other way
            costs_s = [compute_route_cost_s(network, route) for route in (names, expected_names)]
            assert costs_s[0] == pytest.approx(costs_s[1], abs=0.4), (names, expected_names)

    assert len(sumo_stops) == sum(len(trip.stops) for trip in trips.values())
    for expected in sumo_stops:
        (stop,) = trips[expected.get("id")].stops
        stop_s = float(result.trips[expected.get("id")]["stopTime"])
        assert f"{world.scenario.network.edges[stop.edge].name}_0" == expected.get("lane")
        if expected.get("id") not in arrived_ids:
            continue
        if stop.duration_s:
            assert stop_s == pytest.approx(stop.duration_s, abs=5)
        elif float(expected.get("started")) < stop.until_s:
            assert stop.until_s == pytest.approx(float(expected.get("ended")), abs=8)
            assert float(result.trips[expected.get("id")]["arrival"]) > stop.until_s

    for states, expected in zip(signal_states, sumo_signals, strict=False):
        expected_states = [STATE_BY_CHARACTER[character] for character in expected.get("state")]
        assert states[: len(expected_states)] == expected_states, expected.get("time")
