"""Tests of route choice, closures, stairs, door flows and distributions in buildings."""

import numpy as np
import pytest
import shapely
from building_harness import run_evacuation

from jostle.worlds.building.world import BuildingWorld
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup

pytestmark = pytest.mark.slow

ROUTE_CHOICES = ["local", "nearest", "optimal"]
WEST = {"name": "west", "at": [(0, 3), (0, 4)]}
EAST = {"name": "east", "at": [(12, 3), (12, 4)]}
WEST_END = shapely.box(0, 0, 5, 8).wkt


def build_room(*exits, **group):
    return {"plan": shapely.box(0, 0, 12, 8).wkt, "exits": list(exits), "groups": [group]}


def build_tower(people=40, **stair):
    """Return three storeys of 12 × 8 m with a stair at each end, and an exit in the middle."""
    names = ["ground", "first", "second"]
    common = {"storeys": names, "width": 1.2, "length": 8}
    return {
        "storeys": [{"name": name, "plan": shapely.box(0, 0, 12, 8).wkt} for name in names],
        "stairs": [
            common | {"name": "west", "door": WEST["at"]} | stair,
            common | {"name": "east", "door": EAST["at"]},
        ],
        "exits": [{"at": [(4, 0), (8, 0)]}],
        "groups": [{"storey": name, "area": WEST_END, "people": people} for name in names[1:]],
    }


def open_world(scenario, agents=None, **options):
    options["scenario"] = scenario
    return BuildingWorld(WorldSetup("building:test", agents, options=options))


def run_with_trajectories(path, scenario, **options):
    """Return the result, and the trajectories' ids, frames and coordinates."""
    result = run_evacuation(scenario=scenario, exports={"trajectories": path}, **options)
    return result, *np.loadtxt(path).T


def get_exit_counts(result):
    return [exit_["people"] for exit_ in result["exits"]]


def test_only_optimal_routes_use_an_exit_that_is_not_visible():
    scenario = build_room(WEST, {"at": [(12, 6.5), (12, 7.5)]}, people=90, area=WEST_END)
    scenario["obstacles"] = [[(9, 1.5), (9, 8)]]
    assert get_exit_counts(run_evacuation(scenario=scenario)) == [90, 0]
    assert get_exit_counts(run_evacuation(scenario=scenario, route_choice="optimal"))[1] > 20


def build_two_passages(jam_count):
    """Return a room with two doors into separate passages, which lead to one wide exit.

    The lower passage is nearer. Its far door is round a corner, where `jam_count` others start.
    """
    walls = [
        [(6, 0), (6, 0.5)],
        [(6, 1.5), (6, 8.5)],
        [(6, 9.5), (6, 10)],
        [(6, 5), (16, 5)],
        [(9, 0), (9, 3)],
        [(16, 0), (16, 0.5)],
        [(16, 1.5), (16, 8.5)],
        [(16, 9.5), (16, 10)],
    ]
    groups = [
        {"people": 20, "area": shapely.box(0, 0, 3, 3).wkt},
        {"people": jam_count, "area": shapely.box(10, 0, 16, 5).wkt},
    ]
    exits = [{"at": [(20, 0), (20, 4)]}]
    return {
        "plan": shapely.box(0, 0, 20, 10).wkt,
        "obstacles": walls,
        "exits": exits,
        "groups": groups,
    }


@pytest.mark.parametrize(("route_choice", "detours"), [("local", False), ("optimal", True)])
def test_only_optimal_routes_avoid_an_inner_queue_out_of_sight(route_choice, detours, tmp_path):
    scenario = build_two_passages(80)
    scenario["groups"][0]["delay"] = 15
    _, occupant, _, x, y = run_with_trajectories(
        tmp_path / "paths.txt", scenario, route_choice=route_choice
    )
    detour_count = len(set(occupant[(x > 7) & (x < 15) & (y > 5)]))
    assert detour_count > 10 if detours else detour_count == 0


def test_a_free_inner_door_in_sight_is_used(tmp_path):
    scenario = build_room({"at": [(12, 0), (12, 4)]}, people=70, area=shapely.box(0, 0, 6, 3).wkt)
    scenario["obstacles"] = [[(6, low), (6, high)] for low, high in ((0, 1), (2, 6), (7, 8))]
    _, occupant, _, x, y = run_with_trajectories(tmp_path / "paths.txt", scenario)
    assert len(set(occupant[(abs(x - 6) < 0.4) & (y > 5.5)])) > 15


def test_a_visible_free_exit_is_used_except_with_nearest():
    scenario = build_room(WEST, EAST, people=100, area=WEST_END)
    near_count, far_count = get_exit_counts(run_evacuation(scenario=scenario, episodes=2))
    assert near_count > 1.1 * far_count > 30
    assert get_exit_counts(run_evacuation(scenario=scenario, route_choice="nearest")) == [100, 0]


@pytest.mark.parametrize(
    ("route_choice", "distance_m"), [("local", 15), ("nearest", 15), ("optimal", 7)]
)
def test_a_closed_exit_is_known_only_once_it_is_visible(route_choice, distance_m):
    """The closed exit is round a corner, 4 m from the start, and the open one is 7 m back."""
    scenario = {
        "plan": [(0, 0), (12, 0), (12, 2.8), (11.2, 2.8), (11.2, 0.8), (0, 0.8)],
        "exits": [{"at": [(0, 0), (0, 0.8)]}, {"at": [(11.2, 2.8), (12, 2.8)]}],
        "groups": [{"people": 1, "speed": 1, "area": shapely.box(6.8, 0, 7.2, 0.8).wkt}],
    }
    result = run_evacuation(scenario=scenario, closed="2", route_choice=route_choice)
    assert result["egress_s"] == pytest.approx(distance_m, abs=1.5)


@pytest.mark.parametrize("route_choice", ROUTE_CHOICES)
def test_a_group_whose_exit_closes_turns_to_an_open_one(route_choice):
    scenario = build_room(WEST | {"closes_at_s": 20}, EAST, people=80, exits="west")
    result = run_evacuation(scenario=scenario, route_choice=route_choice)
    assert result["exits"][0]["people"] == pytest.approx(20 * 1.3, abs=2)
    assert result["exits"][0]["last_s"] <= 20
    assert result["egress_s"] == pytest.approx(80 / 1.3 + 4, abs=4)


@pytest.mark.parametrize("route_choice", ROUTE_CHOICES)
def test_those_left_when_the_only_exit_closes_are_trapped(route_choice):
    scenario = build_room(WEST | {"closes_at_s": 10}, people=40)
    result = run_evacuation(scenario=scenario, route_choice=route_choice, episodes=2)
    assert result["trapped"] == result["failures"] == pytest.approx(40 - 13, abs=2)
    assert [result["egress_s"], result["egress_p95_s"], result["storeys"][0]["clear_s"]] == [
        None
    ] * 3


@pytest.mark.parametrize("route_choice", ["local", "optimal"])
def test_flights_hold_a_real_density_and_nobody_leaves_one_early(route_choice, tmp_path):
    scenario = build_tower(70)
    result, occupant, frame, x, y = run_with_trajectories(
        tmp_path / "paths.txt", scenario, route_choice=route_choice
    )
    west = result["sheet"][3]
    is_on_stair = x >= west["shift_x"]
    assert (is_on_stair[frame == 0].sum(), result["failures"]) == (0, 0)
    assert max((np.diff(is_on_stair[occupant == i] * 1) == 1).sum() for i in range(1, 141)) == 1
    is_on_flight = is_on_stair & (x < west["shift_x"] + 1.2) & (abs(y - 14.4) < 4)
    assert 2 < np.bincount(frame[is_on_flight].astype(int)).max() / (8 * 1.2) < 4


@pytest.mark.parametrize("route_choice", ROUTE_CHOICES)
def test_a_closed_stair_is_not_entered_but_empties(route_choice, tmp_path):
    result, occupant, frame, x, _ = run_with_trajectories(
        tmp_path / "paths.txt", build_tower(20, closes_at_s=8), route_choice=route_choice
    )
    is_on_west_stair = abs(x - result["sheet"][3]["shift_x"] - 0.6) < 0.6
    entry_frames = [
        frame[is_on_west_stair & (occupant == i)].min(initial=999) for i in range(1, 41)
    ]
    assert result["failures"] == 0
    assert 5 < sum(entry < 999 for entry in entry_frames) < 30
    assert not any(8 * 5 + 2 < entry < 999 for entry in entry_frames)


def test_closing_every_stair_traps_the_upper_storeys():
    result = run_evacuation(scenario=build_tower(5), closed=["west", "east"])
    assert (result["trapped"], result["egress_s"]) == (10, None)
    assert [storey["clear_s"] for storey in result["storeys"]] == [0, None, None]


def test_each_flight_takes_its_own_time_and_each_storey_has_a_clearance_time():
    scenario = build_tower(length=[14, 7])
    scenario["groups"] = [{"storey": "second", "people": 1, "speed": 1.34, "area": WEST_END}]
    del scenario["stairs"][1]
    result = run_evacuation(scenario=scenario)
    ground, first, second = result["storeys"]
    assert [storey["people"] for storey in result["storeys"]] == [0, 0, 1]
    assert (ground["clear_s"], first["clear_s"]) == (result["egress_s"], 0)
    assert 0 < second["clear_s"] < 5
    level_m = 5 + 2.4  # to the exit, and over the landings
    assert result["egress_s"] - second["clear_s"] == pytest.approx(21 / 0.7 + level_m / 1.34, abs=2)


@pytest.mark.parametrize("width", [0.5, 1.2])
def test_counterflow_is_slower_than_the_same_people_going_one_way(width):
    rooms = [shapely.box(0, 0, 6, 6), shapely.box(12, 0, 18, 6)]
    floor = shapely.union_all([*rooms, shapely.box(6, 2, 12, 2 + width)])
    scenario = {"plan": floor.wkt, "exits": [{"at": [(x, 0), (x, 6)]} for x in (18, 0)]}
    eastward, westward = (
        {"people": 30, "area": room.wkt, "exits": name}
        for room, name in zip(rooms, "12", strict=True)
    )
    one_way, opposed = (
        run_evacuation(scenario=scenario | {"groups": [eastward, other]}, episodes=2)["egress_s"]
        for other in (eastward, westward)
    )
    assert opposed > one_way


@pytest.mark.parametrize(("flow", "layer"), [(0.4, 0), (0.4, 0.15), (1.0, 0.15)])
def test_a_door_with_its_own_flow_passes_that_flow(flow, layer):
    scenario = build_room({"at": [(12, 0), (12, 8)]}, people=50, area=WEST_END)
    scenario["obstacles"] = [shapely.box(6, y, 7.2, y + 3.7).wkt for y in (0, 4.3)]
    scenario["doors"] = [{"at": [(6.6, 3.7), (6.6, 4.3)], "flow_per_s": flow}]
    result = run_evacuation(scenario=scenario, boundary_layer_m=layer)
    assert result["exits"][0]["flow_per_s"] == pytest.approx(flow, rel=0.1)


def test_a_door_drawn_on_an_exit_sets_its_flow():
    scenario = build_room(WEST, people=30) | {"doors": [{"at": WEST["at"], "flow_per_s": 0.5}]}
    assert run_evacuation(scenario=scenario)["exits"][0]["flow_per_s"] == pytest.approx(0.5, 0.05)


@pytest.mark.parametrize(
    ("delay", "statistics"),
    [
        ({"p1": 40, "p99": 200}, {"p1": 40, "p99": 200}),
        ({"mean": 60, "sd": 45}, {"mean": 60, "sd": 45}),
    ],
)
def test_a_lognormal_delay_is_drawn_as_given(delay, statistics):
    scenario = build_room(WEST, people=500, delay=delay | {"distribution": "lognormal"})
    world = BuildingWorld(WorldSetup("building:test", replicas=40, options={"scenario": scenario}))
    world.reset()
    delays = world.state()["occupants.ready_at"]
    p1, p99 = np.quantile(delays, [0.01, 0.99])
    measured = {"p1": p1, "p99": p99, "mean": delays.mean(), "sd": delays.std()}
    assert {key: measured[key] for key in statistics} == pytest.approx(statistics, rel=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": 30}, "less than one person in group slow, which has 1 of 50; give at least 50"),
        ({"closed": "wets"}, "did you mean 'west'"),
        ({"boundary_layer_m": 0.5}, "exit west is 1 m wide, and boundary_layer_m = 0.5"),
    ],
)
def test_an_option_that_cannot_be_applied_is_refused(options, message):
    scenario = build_room(WEST, people=49)
    scenario["groups"].append({"name": "slow", "people": 1})
    with pytest.raises(InputError, match=message):
        open_world(scenario, **options)


def test_survey_coordinates_keep_their_resolution(tmp_path):
    x, y = 412_345, 5_987_654
    scenario = {
        "plan": shapely.box(x, y, x + 6, y + 6).wkt,
        "exits": [{"at": [(x, y + 2), (x, y + 5)]}],
        "groups": [{"people": 150}],
    }
    world = open_world(scenario)
    positions = world.reset().position
    assert len(np.unique(positions, axis=0)) == 150
    floor = world.scenery().areas["floor"].reshape(-1, 2)
    assert ((positions > floor.min(axis=0)) & (positions < floor.max(axis=0))).all()
    result, _, frame, *paths = run_with_trajectories(tmp_path / "paths.txt", scenario)
    starts = np.transpose(paths)[frame == 0]
    np.testing.assert_allclose(positions + np.array(result["origin"]), starts, rtol=0, atol=2e-3)


def test_annotations_give_closures_and_true_speeds():
    scenario = build_tower(10, closes_at_s=5)
    scenario["groups"][0]["speed"] = scenario["groups"][1]["speed"] = 0.9
    annotations = []
    run_evacuation(
        scenario=scenario, watch=lambda world, rows: annotations.append(world.annotate(rows))
    )
    assert (annotations[0].closed, annotations[-1].closed) == ([], ["Stair west"])
    assert np.concatenate([entry.speeds for entry in annotations]).max() == pytest.approx(0.9, 0.01)
    world = open_world(scenario)
    assert list(world.scenery().closable_areas) == ["Stair west"]
    assert world.describe_inputs()["Stair west"].endswith("closes at 5 s")
