"""Tests that a drawing's windows are not doors, and that no room with a glass side is left out."""

import pytest
import shapely
from building_plans import HALL, close_ring, measure_plan, open_world, write_dxf

from jostle.worlds.inputs import InputError

SHELL = shapely.box(-0.2, -0.2, 20.2, 10.2) - shapely.Polygon(HALL)
PARTITION = shapely.box(9, 0, 9.2, 10)
DOOR_GAP = shapely.box(8, 1, 10, 2)
WINDOW_GAP = shapely.box(8, 5, 10, 7)
EXIT_GAP = shapely.box(19, 4, 21, 5.2)
WINDOW = [[(x, 5), (x, 7)] for x in (9, 9.1, 9.2)]


@pytest.fixture(autouse=True)
def plan_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_walls(walls, *gaps, **layers):
    """Write the outlines of `walls` without `gaps` and the exit's doorway, and no floor."""
    parts = shapely.get_parts(walls - shapely.union_all([EXIT_GAP, *gaps]))
    outlines = [ring.coords for ring in shapely.get_rings(parts)]
    return write_dxf(6, 1, **{"Floor": [], "walls": outlines} | layers)


def write_two_rooms(**layers):
    return write_walls(SHELL | PARTITION, DOOR_GAP, WINDOW_GAP, **layers)


def is_passable(world, *points):
    return world.layout.sections[0].floor.covers(shapely.LineString(points))


def get_open_gaps(world):
    """Return whether the partition's door and its window can be walked through."""
    return [is_passable(world, (8, y), (10, y)) for y in (1.5, 6)]


def add_door_symbol(layer):
    def add_entities(space):
        attributes = {"layer": layer}
        space.add_lwpolyline([(9.1, 2), (9.1, 1), (10.1, 1)], dxfattribs=attributes)
        space.add_arc((9.1, 1), 1, 0, 90, dxfattribs=attributes)

    return add_entities


@pytest.mark.parametrize("floor", [[], [close_ring(HALL)]], ids=["derived", "outlined"])
@pytest.mark.parametrize(
    ("layer", "door_layer"),
    [("A-GLAZ", "A-DOOR"), ("Fenster", "0"), ("Doors_Windows", "Doors_Windows"), ("L7", "L7")],
)
def test_an_inner_window_is_closed_and_a_door_is_open(layer, door_layer, floor):
    plan = write_two_rooms(Floor=floor, more=add_door_symbol(door_layer), **{layer: WINDOW})
    world = open_world(plan)
    assert get_open_gaps(world) == [True, False]
    assert any(f"glass walls from the layers {layer.lower()}: 1" in text for text in world.warnings)


@pytest.mark.parametrize(
    "layers",
    [{"A-WALL-HEAD": WINDOW}, {"L7": [[(9.1, -1), (9.1, 11)]]}, {"L7": WINDOW[::2]}],
    ids=["lintel", "axis", "threshold"],
)
def test_other_lines_in_a_gap_leave_it_open(layers):
    world = open_world(write_two_rooms(**layers), layers={"obstacles": "walls"})
    assert get_open_gaps(world) == [True, True]


def test_the_windows_role_replaces_detection():
    plan = write_two_rooms(L7=WINDOW, Furniture=[[(9.1, 1), (9.1, 2)]])
    assert get_open_gaps(open_world(plan, layers={"windows": []})) == [True, True]
    assert get_open_gaps(open_world(plan, layers={"windows": "furniture"})) == [False, True]


def test_the_only_way_into_a_room_is_a_door_unless_it_is_named_as_glazing():
    for layer, is_open in (("L7", True), ("Windows", False)):
        plan = write_walls(SHELL | PARTITION, WINDOW_GAP, **{layer: WINDOW})
        assert get_open_gaps(open_world(plan)) == [False, is_open]


@pytest.mark.parametrize("layer", ["Glazing", "L7"])
def test_nobody_crosses_a_courtyard_by_its_windows(layer):
    courtyard = shapely.box(5, 2, 15, 8).exterior.buffer(0.1, join_style="mitre")
    windows = [[(x, 4), (x, 6)] for x in (5, 15)]
    world = open_world(write_walls(SHELL | courtyard, shapely.box(4, 4, 16, 6), **{layer: windows}))
    assert not is_passable(world, (4, 5), (6, 5))
    assert not is_passable(world, (14, 5), (16, 5))


def test_an_exit_opens_the_glazing_that_it_is_drawn_on():
    plan = write_walls(SHELL, Glazing=[[(x, 4), (x, 5.2)] for x in (19.95, 20.1)])
    assert measure_plan(open_world(plan)) == (pytest.approx(200, abs=0.3), [1.2])


def test_an_exit_over_a_door_and_its_side_light_is_as_wide_as_the_door():
    glazing = [[(20.1, 5.2), (20.1, 7)]]
    plan = write_walls(
        SHELL, shapely.box(19, 5, 21, 7), Glazing=glazing, Exits=[[(20.1, 4), (20.1, 7)]]
    )
    assert measure_plan(open_world(plan))[1] == [1.2]


WEST_SIDE = shapely.box(-1, -1, 0, 11)
WEST_CORNER = shapely.box(-1, -1, 9, 10)


@pytest.mark.parametrize("layer", ["A-GLAZ", "Doors_Windows", "L7"])
@pytest.mark.parametrize(
    ("gap", "glass"),
    [(WEST_SIDE, [(0, 10), (0, 0)]), (WEST_CORNER, [(0, 10), (0, 0), (9, 0)])],
    ids=["one side", "two sides"],
)
def test_a_room_with_sides_of_glass_is_floor(layer, gap, glass):
    plan = write_walls(SHELL | PARTITION, DOOR_GAP, gap, **{layer: [glass]})
    assert measure_plan(open_world(plan))[0] == pytest.approx(198, abs=1)


def test_a_room_whose_glass_side_is_not_drawn_is_refused():
    with pytest.raises(
        InputError, match=r"walls round 8\d m² at \(4\.\d+, 5\) leave one side open"
    ):
        open_world(write_walls(SHELL | PARTITION, DOOR_GAP, WEST_SIDE))


def test_a_floor_that_many_walls_do_not_border_is_refused():
    wing = shapely.box(-30, 10, 0, 10.2)
    with pytest.raises(
        InputError, match=r"3\d% of the walls, such as those at \(-15\.\d+, 10\.1\)"
    ):
        open_world(write_walls(SHELL | wing))


def test_a_recess_behind_an_exit_is_floor():
    plan = write_walls(SHELL | shapely.box(15, 0, 15.2, 10), shapely.box(-1, -1, 15.2, 11))
    assert measure_plan(open_world(plan))[0] == pytest.approx(47, abs=2)
