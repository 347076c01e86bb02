"""Tests of the shipped `walkers` in buildings, against analytically derived values."""

import math

import numpy as np
import pytest
import shapely
from building_harness import WALKERS, InProcessRunner, run_evacuation
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity

from jostle.agents.population import Population
from jostle.tools.cases.experiments import measure_door_flows
from jostle.tools.cases.registry import CASES
from jostle.worlds.testing.buildings import generate_room_layouts

pytestmark = pytest.mark.slow  # the first test compiles the kernels

SLOW_CASES = {"rimea-4", "rimea-8", "rimea-9", "rimea-15", "doors", "bottlenecks"}


def build_rectangle(width, depth):
    return [(0, 0), (width, 0), (width, depth), (0, depth)]


@pytest.fixture
def runner(tmp_path):
    return InProcessRunner(tmp_path / "case.png")


@pytest.mark.parametrize("name", sorted(CASES.keys() - SLOW_CASES))
@pytest.mark.long
def test_a_standard_case_passes(name, runner):
    result = CASES[name].check(runner)
    assert result.passed, result


@pytest.mark.parametrize("flow", [1.3, 2.0])
def test_exits_and_inner_doors_pass_the_set_flow_at_any_angle(flow, runner):
    doors = [(0.8, 0, 37, 50), (0.85, 0.1, 45, 50), (1.3, 0.3, 12, 70), (3.9, 0.2, 63, 200)]
    widths = np.array(doors)[:, 0]
    assert measure_door_flows(runner, doors, flow) / widths == pytest.approx(flow, rel=0.1)


@pytest.mark.parametrize("angle", [0, 10, 22.5, 45])
def test_a_walk_takes_its_true_time_at_any_angle(angle):
    shapes = shapely.box(0, 0, 40, 6), shapely.LineString([(40, 0), (40, 6)])
    plan, door = (affinity.rotate(shape, angle, (0, 3)).wkt for shape in shapes)
    group = {"people": 1, "speed": 1.25, "area": shapely.Point(0, 3).buffer(0.6).wkt}
    scenario = {"plan": plan, "exits": [{"at": door}], "groups": [group]}
    assert run_evacuation(scenario=scenario)["egress_s"] == pytest.approx(39.7 / 1.25, rel=0.02)


def test_an_added_narrow_exit_helps_and_a_free_exit_beyond_a_queue_is_used():
    wide = {"at": [(4, 0), (6, 0)]}
    narrow = {"at": [(13, 8), (13.5, 8)]}
    group = {"people": 150, "area": build_rectangle(8, 8)}
    single_exit, two_exits = (
        run_evacuation(
            route_choice="optimal",
            episodes=3,
            scenario={"plan": build_rectangle(14, 8), "exits": exits, "groups": [group]},
        )
        for exits in ([wide], [wide, narrow])
    )
    assert single_exit["egress_s"] == pytest.approx(150 / (2 * 1.3), rel=0.05)
    assert two_exits["egress_s"] < 0.92 * single_exit["egress_s"]
    assert 15 < two_exits["exits"][1]["people"] < 35


def test_a_wide_corner_is_used_across_its_width(runner):
    scenario = {
        "plan": [(0, 0), (16, 0), (16, 14), (11, 14), (11, 5), (0, 5)],
        "exits": [{"at": [(11, 14), (16, 14)]}],
        "groups": [{"people": 200, "area": build_rectangle(10, 5)}],
    }
    x, y = runner.run_scenario(scenario, max_episodes=1).trajectories.transpose(2, 0, 1)
    corner_frames = (x - 11 > 5 - y).argmax(axis=1)  # when each passes the corner's bisector
    radii = np.hypot(x - 11, y - 5)[np.arange(200), corner_frames]
    assert (radii < 0.8).mean() < 0.4
    assert np.quantile(radii, 0.9) > 2.5


@pytest.mark.parametrize(("width", "angle"), [(0.5, 0), (0.9, 30), (2, 45)])
def test_counterflow_never_deadlocks(width, angle):
    west = shapely.box(-5, -3, 0, 3)
    east = shapely.box(4, -3, 9, 3)
    floor = shapely.union_all([west, east, shapely.box(0, -width / 2, 4, width / 2)])
    ends = [shapely.LineString([(x, -1), (x, 1)]) for x in (-5, 9)]
    floor, west, east, *ends = (
        affinity.rotate(shape, angle, (0, 0)).wkt for shape in (floor, west, east, *ends)
    )
    groups = [
        {"people": 40, "area": west, "exits": "2"},
        {"people": 40, "area": east, "exits": "1"},
    ]
    scenario = {"plan": floor, "exits": [{"at": end} for end in ends], "groups": groups}
    result = run_evacuation(episodes=3, scenario=scenario)
    assert result["failures"] == 0
    assert 80 / (1.3 * width) < 1.05 * result["egress_p95_s"] < 3 * 80 / (1.3 * width)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(generate_room_layouts(), st.integers(0, 2**32))
def test_random_layouts_empty_no_faster_than_the_exit_capacity(layout, seed):
    result = run_evacuation(seed=seed, scenario=layout.to_scenario(20))
    (exit_,) = result["exits"]
    assert (result["failures"], result["crashes"], exit_["people"]) == (0, 0, 20)
    assert result["egress_s"] > 19 / (1.3 * exit_["width_m"]) - 1


def test_occupants_behind_a_closed_exit_are_reported_as_trapped():
    result = run_evacuation(
        agents=9, episodes=2, scenario={"plan": "ESS#SSE\n#SS#S##\n#SS####"}, closed="2"
    )
    assert (result["trapped"], result["failures"]) == (3, 3)
    assert [exit_["people"] for exit_ in result["exits"]] == [6, 0]
    (region,) = result["trapped_at"]
    assert region["people"] == 3
    assert region["x"] > 1.6
    assert [row["egress_s"] for row in result["episode_rows"]] == [None, None]
    assert (result["egress_s"], result["egress_p95_s"]) == (None, None)


def test_a_building_that_has_not_emptied_has_no_egress_time():
    result = run_evacuation("imo-4", time_limit_s=20)
    assert (result["egress_s"], result["egress_p95_s"], result["trapped"]) == (None, None, 0)
    assert result["failures"] == pytest.approx(100 - 20 * 1.3, abs=2)


def test_occupants_with_pre_movement_do_not_start_in_a_doorway():
    late = {"name": "late", "people": 3, "delay": 100, "area": [(3, 0), (4, 0), (4, 3.2), (3, 3.2)]}
    scenario = {
        "plan": build_rectangle(4, 3.2),
        "exits": [{"at": [(4, 1.2), (4, 1.6)]}],
        "groups": [late, {"name": "early", "people": 1, "area": build_rectangle(1, 1)}],
    }
    assert run_evacuation(episodes=40, scenario=scenario)["by_group"][1]["last_s"] < 6


def test_congestion_is_located_at_the_door_for_the_duration_of_the_queue():
    result = run_evacuation("imo-4", episodes=2)
    (region,) = result["congestion"]
    assert math.dist((region["x"], region["y"]), (8, 2.5)) < 1.5
    assert 0.7 < region["for_s"] / result["egress_s"] < 1
    assert run_evacuation("imo-4", agents=5)["congestion"] == []


def test_q_tables_determine_the_actions():
    """No occupant leaves if the Q-tables prefer the wait action."""
    q = np.ones_like(WALKERS.arrays["q"])
    tries = np.full_like(WALKERS.arrays["tries"], 1000)
    q[..., -1] = 2
    waiting_population = Population(WALKERS.kind, {"q": q, "tries": tries}, WALKERS.traits)
    assert (
        run_evacuation("imo-4", agents=10, population=waiting_population, time_limit_s=30)[
            "failures"
        ]
        == 10
    )
