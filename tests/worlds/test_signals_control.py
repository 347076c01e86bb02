"""The phases, detectors, timing rules and rule-based controllers of signal control."""

import io
import xml.etree.ElementTree as ET
from itertools import groupby

import numpy as np
import pytest
from roads_harness import format_signal_program, format_trip

from jostle.tools.benchmarks.network_fixtures import (
    build_arterial,
    iter_steps,
    make_shared_policy,
    write_scenario,
)
from jostle.tools.benchmarks.signals import run_controller
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Signal, WorldSetup
from jostle.worlds.registry import open_world
from jostle.worlds.signals.control.observation_layout import (
    OBSERVATION,
    PROFILE_FLOW,
    PROFILE_MOVING,
    PROFILE_UPSTREAM,
)
from jostle.worlds.signals.control.programs import build_signal
from jostle.worlds.signals.plan_writer import SignalPlanWriter

ROUTES = [
    ("east0", "east1"),
    ("west1", "west0"),
    ("from_south0", "to_north0"),
    ("from_north0", "to_south0"),
]
ARM_STATES = ["r" * 3 * arm + "GGG" + "r" * (9 - 3 * arm) for arm in range(4)]
FOUR_PHASES = format_signal_program("j1", *((state, 'duration="20"') for state in ARM_STATES))


def format_flows(vehicles_per_hour, routes=ROUTES):
    return "".join(
        f'<flow id="{start}" from="{start}" to="{goal}" vehsPerHour="{vehicles_per_hour}"/>'
        for start, goal in routes
    )


def open_crossroads(directory, demand, end_s=300, control="traffic_light", agents=None, **options):
    name = write_scenario(directory, build_arterial([control]), demand, end_s)
    return open_world(WorldSetup(name.replace("roads:", "signals:"), agents, options=options))


def record_plan(world, act):
    """Play an episode, and return the duration and state of each step of its exported program."""
    file = io.StringIO()
    writer = SignalPlanWriter(world, file)
    for _ in iter_steps(world, act):
        writer.add(None, world.take_records())
    writer.finish()
    phases = ET.fromstring(file.getvalue()).iter("phase")
    return [(int(phase.get("duration")), phase.get("state")) for phase in phases]


def test_clearance_intervals_and_repeated_phases_are_not_choices():
    steps = [("GGrG", 20), ("GGrG", 5), ("yyrG", 3), ("rrrG", 2), ("rrGG", 10), ("rryG", 3)]
    signal = build_signal("J", steps, 0, {link: link for link in range(4)})
    assert signal.phases == ["GGrG", "rrGG"]
    assert [phase for _, phase in signal.plan] == [0, 0, 1, 1, 1, 0]
    assert signal.format_state(0, 1) == "yyrG"


@pytest.mark.parametrize("seed", range(12))
def test_random_actions_cannot_break_the_timing_rules(tmp_path, seed):
    rng = np.random.default_rng(seed)
    min_green_s = int(rng.integers(3, 12))
    yellow_s = int(rng.integers(1, 6))
    max_red_s = int(rng.integers(60, 100))
    rules = {"min_green_s": min_green_s, "yellow_s": yellow_s, "max_red_s": max_red_s}
    world = open_crossroads(tmp_path, FOUR_PHASES + format_flows(1200), 900, **rules)
    switch_probability = [0, 0.02, 0.3, 1][seed % 4]
    plan = record_plan(
        world, lambda rows: rng.integers(4, size=1) * (rng.random() < switch_probability)
    )

    assert all(state in ARM_STATES for _, state in plan[::2])
    assert all(duration_s >= min_green_s for duration_s, _ in plan[:-1:2])
    assert plan[1::2] == [(yellow_s, state.replace("G", "y")) for _, state in plan[:-1:2]]
    # From the first minute on, every arm always has a queue.
    seconds = [state for duration_s, state in plan for _ in range(duration_s)][60:900]
    for lights in zip(*seconds, strict=True):
        assert max(len(list(run)) for light, run in groupby(lights) if light == "r") <= max_red_s


def test_a_red_light_stays_while_no_vehicle_waits(tmp_path):
    world = open_crossroads(tmp_path, FOUR_PHASES + format_flows(600, ROUTES[:1]), 600)
    assert len(record_plan(world, lambda rows: np.zeros(1, int))) == 1


def test_fixed_time_follows_the_files_durations_and_offset(tmp_path):
    steps = [("GGGrrr", 21), ("yyyrrr", 3), ("rrrGGG", 33), ("rrryyy", 3)]
    program = format_signal_program("j1", *((state, f'duration="{s}"') for state, s in steps))
    program = program.replace("programID", 'offset="11" programID')
    world = open_crossroads(tmp_path, program + format_flows(100))
    plan = record_plan(world, make_shared_policy("fixed-time", world))
    assert [duration_s for duration_s, _ in plan[:7]] == [8, 3, 21, 3, 33, 3, 21]


def test_a_nema_program_offers_each_pair_of_concurrent_phases(tmp_path):
    splits = {1: ("Grrrrr", 10), 2: ("rGrrrr", 30), 5: ("rrGrrr", 20), 6: ("rrrGrr", 20)}
    splits |= {4: ("rrrrGr", 14), 8: ("rrrrrG", 14)}
    phases = "".join(
        f'<phase name="{name}" state="{state * 2}" duration="99" minDur="5" '
        f'maxDur="{split_s - 5}" yellow="3" red="2"/>'
        for name, (state, split_s) in splits.items()
    )
    rings = {
        "ring1": "1,2,0,4",
        "ring2": "5,6,0,8",
        "barrierPhases": "4,8",
        "barrier2Phases": "2,6",
    }
    parameters = "".join(f'<param key="{key}" value="{value}"/>' for key, value in rings.items())
    program = f'<tlLogic id="j1" type="NEMA" programID="n">{phases}{parameters}</tlLogic>'
    (signal,) = open_crossroads(tmp_path, program + format_flows(100)).scenario.signals
    plan = [(signal.phases[phase][:6], duration_s) for duration_s, phase in signal.plan]
    assert plan == [("GrGrrr", 10), ("GrrGrr", 0), ("rGGrrr", 10), ("rGrGrr", 20), ("rrrrGG", 14)]


def test_a_signal_follows_its_plan_while_a_vehicle_is_starved(tmp_path):
    # The first vehicle stands at its green light for 400 s, and the action is always to keep it.
    stop = '<stop lane="east0_0" endPos="-1" duration="400"/>'
    trip = f'<trip id="car" depart="0" from="east0" to="east1">{stop}</trip>'
    world = open_crossroads(tmp_path, FOUR_PHASES + trip, 600, max_red_s=100)
    plan = record_plan(world, lambda rows: np.zeros(1, int))
    assert 150 < plan[0][0] < 220
    assert {state for _, state in plan[::2]} == set(ARM_STATES)


def test_a_vehicle_calls_a_red_signal_that_has_no_room_for_a_queue(tmp_path):
    network = build_arterial(["traffic_light"] * 2, block_m=17)
    phases = (
        [("G" * 12, 'duration="999"')],
        [(state, 'duration="999"') for state in ARM_STATES[::-1]],
    )
    programs = format_signal_program("j1", *phases[0]) + format_signal_program("j2", *phases[1])
    trip = '<trip id="car" depart="0" from="east0" to="east2"/>'
    name = write_scenario(tmp_path, network, programs + trip, 400)
    world = open_world(WorldSetup(name.replace("roads:", "signals:")))
    for _ in iter_steps(world, lambda rows: np.zeros(2, int)):  # both signals keep their phase
        pass
    records = world.take_records()
    assert records["episode.completed_count"] == 1
    assert 60 < records["episode.max_wait_s"] < 200


def test_a_profile_tracks_a_vehicle_from_the_signal_upstream_to_the_stop_line(tmp_path):
    network = build_arterial(["traffic_light"] * 2, block_m=150)
    programs = FOUR_PHASES + FOUR_PHASES.replace("j1", "j2")
    name = write_scenario(tmp_path, network, programs + format_trip("car", "east0", "east2", 0), 60)
    world = open_world(WorldSetup(name.replace("roads:", "signals:")))
    steps = iter_steps(world, lambda rows: np.zeros(2, int))
    records = np.array([rows.observation.view(OBSERVATION)[1, 0] for rows in steps])
    profiles = records["candidates"]["started"][:, 0]
    (upstream_steps,) = np.nonzero(profiles[:, PROFILE_UPSTREAM])
    bins = profiles[:, PROFILE_MOVING:PROFILE_UPSTREAM]
    (moving_steps,) = np.nonzero(bins.sum(axis=1))
    assert upstream_steps[-1] + 1 == moving_steps[0]
    nearest_bins = bins[moving_steps].argmax(axis=1).tolist()
    assert nearest_bins == sorted(nearest_bins, reverse=True)
    assert nearest_bins[0] >= 4
    assert nearest_bins[-1] <= 1


def test_the_flow_is_measured_and_locked_actions_are_masked(tmp_path):
    world = open_crossroads(tmp_path, FOUR_PHASES + format_flows(720, ROUTES[:1]), 900)
    steps = iter_steps(world, lambda rows: np.zeros(1, int))
    records = np.array([rows.observation.view(OBSERVATION)[0, 0] for rows in steps])
    flow = records["candidates"]["started"][-1, 0, PROFILE_FLOW]
    assert flow == pytest.approx(2 / np.sqrt(1 + 2), rel=0.15)  # 2 vehicles in 10 s
    assert records["junction"]["action_mask"][3:5].tolist() == [[1, 0, 0, 0], [1, 1, 1, 1]]


def test_detectors_count_a_queue_and_do_not_reveal_routes(tmp_path):
    observations = []
    for goal in ("to_north0", "east1"):
        trips = "".join(
            format_trip(f"car{index}", "from_south0", goal, 3 * index) for index in range(4)
        )
        world = open_crossroads(tmp_path, FOUR_PHASES + trips, 60)
        *_, rows = iter_steps(world, lambda rows: np.zeros(1, int))
        observations.append(rows.observation.view(OBSERVATION)[0, 0])
    assert observations[0]["candidates"]["halted"].tolist() == [0, 2, 0, 0]
    assert (
        observations[0]["candidates"]["halted"].tolist()
        == observations[1]["candidates"]["halted"].tolist()
    )
    assert (
        observations[0]["candidates"]["demand"].tolist()
        == observations[1]["candidates"]["demand"].tolist()
    )
    annotations = world.annotate(rows)
    assert annotations.series == {"Queue, vehicles": {"j1": 4}, "Phase": {"j1": "green 0"}}
    assert annotations.signals.tolist() == [Signal.GO] * 3 + [Signal.STOP] * 9


@pytest.mark.parametrize("population", ["actuated", "max-pressure", "greedy", "adaptive"])
def test_a_responsive_controller_beats_fixed_time(tmp_path, population):
    world = open_crossroads(tmp_path, FOUR_PHASES + format_flows(300, ROUTES[1:3]), 600)
    fixed_delay_s = run_controller(world, "fixed-time")["mean_delay_s"]
    assert run_controller(world, population)["mean_delay_s"] < 0.5 * fixed_delay_s


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"demand": "", "control": "priority"}, "has no traffic signal"),
        (
            {"demand": format_signal_program("j1", ("r", 'duration="9"'), ("y", 'duration="3"'))},
            "signal 'j1' has no green phase",
        ),
        ({"demand": FOUR_PHASES, "max_red_s": 20}, "max_red_s is 20, but signal 'j1' needs 35"),
        ({"demand": "", "agents": 2}, "agents must be 1"),
        ({"demand": "", "town_size": 2}, "town_size has no effect"),
        ({"demand": "", "yellow_s": 0}, "world.yellow_s = 0"),
    ],
)
def test_invalid_input_is_named(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        open_crossroads(tmp_path, **arguments)


@pytest.mark.parametrize("actions", [[4], [-1], [0.5], [0, 0]])
def test_invalid_actions_are_refused(tmp_path, actions):
    world = open_crossroads(tmp_path, format_flows(100))
    world.reset()
    with pytest.raises(InputError, match="actions must be 1 integers from 0 to 3"):
        world.step(np.array(actions))
