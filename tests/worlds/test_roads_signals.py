"""Test the traffic lights of the `roads` world, against SUMO itself where no driver matters."""

import random
import xml.etree.ElementTree as ET
from itertools import groupby

import numpy as np
import pytest
from roads_harness import format_signal_program, format_trip, open_roads_world, run_episode

from jostle.agents.scripted.idm_roads import compute_idm_actions
from jostle.tools.benchmarks.network_fixtures import build_arterial, iter_steps, write_scenario
from jostle.worlds import InputError
from jostle.worlds.roads.network.signal_programs import STATE_BY_CHARACTER
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.sumo.binaries import OFFLINE_ARGUMENTS, run_sumo

pytestmark = pytest.mark.slow

NETWORK = build_arterial(["traffic_light"])
MAIN_FLOW = '<flow id="f" from="east0" to="east1" period="2" end="150" departSpeed="max"/>'
SIDE_TRIP = format_trip("side", "from_south0", "to_north0", attributes='departSpeed="max"')
# A trip that keeps the run going, and never reaches the light.
IDLE_TRIP = format_trip("idle", "east1", "east1", children='<stop lane="east1_0" duration="999"/>')


@pytest.fixture(scope="module")
def sumo_network(tmp_path_factory):
    """A crossroads with the ids of `NETWORK`, from `netconvert`, so that SUMO can load it."""
    pytest.importorskip("sumo")
    directory = tmp_path_factory.mktemp("network")
    arms = {
        (-200, 0): ("east0", "west0"),
        (200, 0): ("west1", "east1"),
        (0, -200): ("from_south0", "to_south0"),
        (0, 200): ("from_north0", "to_north0"),
    }
    nodes = '<node id="j1" x="0" y="0" type="traffic_light"/>'
    edges = ""
    for (x, y), (incoming, outgoing) in arms.items():
        nodes += f'<node id="{incoming}" x="{x}" y="{y}"/>'
        edges += f'<edge id="{incoming}" from="{incoming}" to="j1"/>'
        edges += f'<edge id="{outgoing}" from="j1" to="{incoming}"/>'
    (directory / "nodes.xml").write_text(f"<nodes>{nodes}</nodes>")
    (directory / "edges.xml").write_text(f"<edges>{edges}</edges>")
    command = (
        f"netconvert -n nodes.xml -e edges.xml -o net.xml --no-turnarounds {OFFLINE_ARGUMENTS}"
    )
    run_sumo(command.split(), directory, "the test network", 60)
    return (directory / "net.xml").read_text()


def format_state(character, edge, network=NETWORK):
    """Return a state that shows `character` to the links from `edge`, and red to the others."""
    links = [link for link in ET.fromstring(network).iter("connection") if link.get("tl")]
    links.sort(key=lambda link: int(link.get("linkIndex")))
    return "".join(character if link.get("from") == edge else "r" for link in links)


def format_two_stages(main_attributes, kind="actuated", parameters=None):
    """Return a program that serves the main road, and then the side road for 15 s."""
    program = format_signal_program(
        "j1",
        (format_state("G", "east0"), main_attributes),
        (format_state("y", "east0"), 'duration="3"'),
        (format_state("G", "from_south0"), 'duration="15" minDur="15" maxDur="16"'),
        (format_state("y", "from_south0"), 'duration="3"'),
        kind=kind,
    )
    return program.replace("</tlLogic>", f"{format_parameters(parameters or {})}</tlLogic>")


def format_parameters(parameters):
    return "".join(f'<param key="{key}" value="{value}"/>' for key, value in parameters.items())


def format_nema_program(network, offset=0, **parameters):
    edges = {2: "east0", 6: "west1", 4: "from_south0", 8: "from_north0"}
    phases = "".join(
        f'<phase name="{name}" state="{format_state("G", edge, network)}" duration="99" '
        f'minDur="6" maxDur="{30 if name in (2, 6) else 20}" vehext="2" yellow="3" red="2"/>'
        for name, edge in edges.items()
    )
    rings = {"ring1": "0,2,0,4", "ring2": "0,6,0,8", "barrierPhases": "4,8"}
    text = format_parameters(rings | {"barrier2Phases": "2,6"} | parameters)
    return f'<tlLogic id="j1" type="NEMA" programID="n" offset="{offset}">{phases}{text}</tlLogic>'


def record_states(name):
    """Return the states of the light's links at each step, shape [steps, 12]."""
    world = open_roads_world(name, speed_factor=1, headway_s=1)
    steps = iter_steps(world, lambda rows: compute_idm_actions(rows.observation[rows.deciding]))
    return np.array([world._state.signal_states[0, 0].copy() for _ in steps])


def record_sumo_states(directory):
    event = '<timedEvent type="SaveTLSStates" source="j1" dest="states.xml"/>'
    (directory / "event.xml").write_text(f"<additional>{event}</additional>")
    arguments = f"{OFFLINE_ARGUMENTS} --xml-validation.routes never --step-length {STEP_S}"
    command = f"sumo -c map.sumocfg -a map.add.xml,event.xml {arguments}"
    run_sumo(command.split(), directory, "the test scenario", 60)
    elements = ET.parse(directory / "states.xml").iter("tlsState")
    return np.array([[STATE_BY_CHARACTER[key] for key in step.get("state")] for step in elements])


def list_changes(states):
    """Return the duration in seconds and the states of each run of equal states."""
    texts = ("".join(map(str, row)) for row in states)
    return [(round(STEP_S * len(list(run))), text) for text, run in groupby(texts)]


def generate_static_plan(rng):
    """Return random static programs with offsets and `next`, and a WAUT that switches them."""
    text = ""
    for name in "abc":
        phases = "".join(
            f'<phase duration="{rng.randint(2, 20)}" state="{"".join(rng.choices("Ggry", k=12))}"'
            + f' next="{rng.choice([0, 1, 3])}"' * (index == 2 and rng.random() < 0.5)
            + "/>"
            for index in range(4)
        )
        offset = rng.choice([0, "begin", rng.randint(-50, 90)])
        text += f'<tlLogic id="j1" type="static" programID="{name}" offset="{offset}">'
        text += f"{phases}</tlLogic>"
    times = sorted(rng.sample(range(5, 70), 2))
    switches = "".join(
        f'<wautSwitch time="{time}" to="{name}"/>' for time, name in zip(times, "bc", strict=True)
    )
    period = rng.choice(["", 'period="80"'])
    plan = f'<WAUT id="w" refTime="0" startProg="a" {period}>{switches}</WAUT>'
    return text + f'{plan}<wautJunction wautID="w" junctionID="j1"/>' * (rng.random() < 0.7)


@pytest.mark.parametrize("seed", range(6))
def test_static_programs_and_plans_show_the_states_of_sumo(tmp_path, sumo_network, seed):
    rng = random.Random(seed)
    begin_s = rng.choice([0, rng.randint(1, 60)])
    trip = IDLE_TRIP.replace('depart="0"', f'depart="{begin_s}"')
    name = write_scenario(tmp_path, sumo_network, generate_static_plan(rng) + trip, 180)
    path = tmp_path / "map.sumocfg"
    path.write_text(path.read_text().replace('<begin value="0"', f'<begin value="{begin_s}"'))
    np.testing.assert_equal(record_states(name)[:-1], record_sumo_states(tmp_path))


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"maxRecall": "2,6"},
        {"minRecall": "2,6"},
        {"coordinate-mode": "true", "total-cycle-length": 60, "offset": 10},
    ],
)
def test_a_nema_controller_shows_the_states_of_sumo(tmp_path, sumo_network, parameters):
    program = format_nema_program(sumo_network, **parameters)
    name = write_scenario(tmp_path, sumo_network, program + IDLE_TRIP, 200)
    assert list_changes(record_states(name)[:-1]) == list_changes(record_sumo_states(tmp_path))


def test_a_vehicle_calls_a_nema_phase(tmp_path):
    demand = format_nema_program(NETWORK, minRecall="2,6") + SIDE_TRIP
    result = run_episode(open_roads_world(write_scenario(tmp_path, NETWORK, demand, 60)))
    assert (result.scores["trips_completed"], result.scores["red_runs"]) == (1, 0)
    assert 0 < float(result.trips["side"]["timeLoss"]) < 15


@pytest.mark.parametrize(
    ("attributes", "parameters", "expected_s"),
    [
        ('duration="30" minDur="25" maxDur="60"', {}, (60, 60)),
        ('duration="25" maxDur="60"', {}, (60, 60)),
        ('duration="30" minDur="25"', {}, (165, 180)),  # until the flow ends
        ('duration="30" minDur="25" maxDur="60"', {"max-gap": 0.3}, (25, 28)),
        ('duration="30" minDur="25" maxDur="60"', {"east0_0": "NO_DETECTOR"}, (25, 25)),
    ],
)
def test_traffic_extends_an_actuated_green(tmp_path, attributes, parameters, expected_s):
    demand = format_two_stages(attributes, parameters=parameters) + MAIN_FLOW
    states = record_states(write_scenario(tmp_path, NETWORK, demand, 190))
    assert expected_s[0] <= list_changes(states)[0][0] <= expected_s[1]


@pytest.mark.parametrize(
    ("kind", "attributes"), [("actuated", 'next="0 1"'), ("delay_based", "")], ids=["next", "delay"]
)
def test_a_green_rests_until_the_side_road_has_traffic(tmp_path, kind, attributes):
    program = format_two_stages(f'duration="9" minDur="5" maxDur="500" {attributes}', kind)
    states = record_states(write_scenario(tmp_path, NETWORK, program + SIDE_TRIP, 60))
    assert 12 < list_changes(states)[0][0] < 24


def test_all_signals_can_be_switched_off(tmp_path):
    demand = format_signal_program("j1", ("r", 'duration="500"')) + SIDE_TRIP
    name = write_scenario(tmp_path, NETWORK, demand, 60)
    path = tmp_path / "map.sumocfg"
    path.write_text(path.read_text().replace("<end ", '<tls.all-off value="true"/><end '))
    metrics = run_episode(open_roads_world(name)).scores
    assert (metrics["trips_completed"], metrics["signals_passed"]) == (1, 0)


def test_a_manual_state_holds_until_it_is_released(tmp_path):
    demand = format_signal_program("j1", ("G", 'duration="7"'), ("g", 'duration="7"')) + SIDE_TRIP
    world = open_roads_world(write_scenario(tmp_path, NETWORK, demand, 120))

    def hold_red(rows, actions):
        if len(rows.tick) and rows.tick[0] == 0:
            with pytest.raises(InputError, match="needs 12 characters"):
                world.controls.set_signal_state(0, 0, "r")
            world.controls.set_signal_state(0, 0, "r" * 12)
        if len(rows.tick) and rows.tick[0] == 60 / STEP_S:
            world.controls.release_signal(0, 0)

    result = run_episode(world, override_actions=hold_red)
    assert result.scores["red_runs"] == 0
    assert float(result.trips["side"]["waitingTime"]) == pytest.approx(35, abs=5)
