"""Tests of reading DXF, WKT and text plans and scenarios, and of their error messages."""

import re

import pytest
from building_plans import DOOR, HALL, WALLS, close_ring, measure_plan, open_world, write_dxf

from jostle.worlds.building.world import BuildingWorld
from jostle.worlds.inputs import InputError

HALL_WKT = "POLYGON ((0 0, 20 0, 20 10, 0 10, 0 0))"
TEXT_PLAN = "#####\n#SS.E\n#SS.E\n#####\n"
SCENARIO = 'plan = "hall.wkt"\n[[exits]]\nname = "main"\nat = [[20, 4], [20, 5.2]]\n'


@pytest.fixture(autouse=True)
def plan_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hall.wkt").write_text(HALL_WKT)
    return tmp_path


@pytest.mark.parametrize(("units", "scale"), [(6, 1), (4, 1000), (5, 100), (1, 1 / 0.0254)])
def test_a_drawings_units_are_read(units, scale):
    assert measure_plan(open_world(write_dxf(units, scale))) == (200, [1.2])


def test_units_are_never_guessed():
    with pytest.raises(InputError, match="does not say what its units are"):
        open_world(write_dxf(units=0))
    assert measure_plan(open_world("plan.dxf", units="mm")) == (200, [1.2])


def add_column_block(space):
    space.doc.blocks.new("column").add_lwpolyline([(0, 0), (1, 0), (1, 1), (0, 1)], close=True)
    space.add_blockref("column", (5000, 5000), dxfattribs=WALLS | {"xscale": -2000, "yscale": 1000})


def add_wide_polyline(space):
    space.add_lwpolyline([(9000, 0), (9000, 8000)], dxfattribs=WALLS | {"const_width": 500})


def add_multiline(space):
    space.add_mline([(9000, 0), (9000, 5000)], dxfattribs=WALLS | {"scale_factor": 200})


@pytest.mark.parametrize(
    ("drawing", "area"),
    [
        ({"walls": [close_ring(HALL), close_ring([(2, 2), (4, 2), (4, 4), (2, 4)])]}, 196),
        ({"walls": [close_ring(HALL), close_ring([(-1, -1), (21, -1), (21, 11), (-1, 11)])]}, 200),
        ({"walls": [HALL[:3]], "Exits": [close_ring([*DOOR, (21, 5.2), (21, 4)])]}, 200),
        ({"Floor": [HALL[:2], HALL[1:3], [*HALL[2:], HALL[0]]]}, 200),
        ({"more": add_column_block}, 198),
        ({"more": add_wide_polyline}, 196),
        ({"more": add_multiline}, 199),
    ],
)
def test_walls_are_read_however_they_are_drawn(drawing, area):
    assert measure_plan(open_world(write_dxf(**drawing))) == (area, [1.2])


def test_layer_names_can_be_set_and_unknown_layers_give_a_warning():
    plan = write_dxf(Floor=[], Slab=[close_ring(HALL)], Lighting=[HALL])
    assert open_world(plan, layers={"floor": "slab"}).warnings == (
        "plan.dxf: ignored the unknown layers lighting",
    )


@pytest.mark.parametrize(
    ("drawing", "message"),
    [
        ({"Floor": [HALL]}, "layer floor: an outline is open, between (0, 0) and (0, 10)"),
        ({"Exits": []}, "plan.dxf has no exit"),
        ({"Floor": [], "Slab": [close_ring(HALL)]}, "world.layers.floor=NAME; it has: exits, slab"),
        ({"obstacels": [HALL]}, "unknown layer 'obstacels'"),
        ({"Fire-Exit": [DOOR]}, "unknown layer 'fire-exit'"),
        ({"L12": [[(9, 0), (9, 8)]]}, "these layers have lines on its floor: l12"),
        ({"walls": [[(90, 0), (90, 8)]]}, "the obstacles, around (90, 4), all miss the floor"),
        ({"Exits": [[(22, 4), (22, 5)]]}, "exit 1, at (22, 4.5), is 1.98 m from the floor"),
        ({"more": lambda space: space.add_polymesh(dxfattribs=WALLS)}, "that is not flat lines"),
        (
            {
                "walls": [[(9, 0), (9, 10)]],
                "starts": [close_ring([(1, 1), (3, 1), (3, 3), (1, 3)])],
            },
            "plan.dxf, at (1.01, 2.61): these starts reach no exit",
        ),
        (
            {
                "walls": [close_ring([(1, 1), (9, 1), (1, 9)])],
                "starts": [close_ring([(2, 2), (5, 2), (2, 5)])],
            },
            "layer starts: the starts at (3, 3) reach no exit",
        ),
        ({"units": 6}, "measures 20,000 × 10,000 m"),
    ],
)
def test_dxf_errors_give_their_location(drawing, message):
    with pytest.raises(InputError, match=re.escape(message)):
        open_world(write_dxf(**drawing))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "E.S#SS\n...#SS", "a.txt, line 1, column 5: these starts reach no exit"),
        ("a.txt", "#...#", "a.txt has no exit"),
        ("a.wkt", "POLYGON ((0 0, 9 0, 9 9, 0 9))", "open, between (0, 0) and (0, 9)"),
        ("a.wkt", "POLYGON ((0 0, 4 4, 4 0, 0 4, 0 0))", "self-intersection at (2, 2)"),
        ("a.dxf", "0\nSECTION\n2\nENTITIES\n0\nLINE\n10\nx", "a.dxf is damaged"),
        ("a.ifc", "ISO-10303-21;", "a.ifc is an IFC model, which jostle does not read"),
        ("a.toml", f"{SCENARIO}[[groups]]\npeople = 1.000", "people = 1.000 is ambiguous"),
        ("a.toml", f"version = 2\n{SCENARIO}", "a.toml: version = 2"),
        ("a.toml", f"{SCENARIO}widht = 1", "did you mean 'exits.0.width'"),
        ("a.toml", f"{SCENARIO}[layers]\nflor = 'a'", "did you mean 'layers.floor'"),
        ("a.toml", f"{SCENARIO}storey = 'cellar'", "unknown storey 'cellar'"),
        ("a.toml", f"{SCENARIO}[[groups]]\npeople = 5\nexits = 'mian'", "did you mean 'main'"),
        ("a.toml", f"{SCENARIO}[[groups]]\npeople = 5000", "have room for 1,250"),
        ("a.toml", f"{SCENARIO}[[groups]]\npeople = 5\nspeed = 4.8", "within 0.1 to 2"),
        ("a.toml", f"{SCENARIO}[[groups]]\npeople = 5\nspeed.men = 1", "'groups.0.speed.mean'"),
    ],
)
def test_text_file_errors_give_their_location(plan_directory, name, text, message):
    (plan_directory / name).write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        open_world(name)


def build_two_storeys(upper_plan, has_stair=True):
    stair = {"storeys": ["ground", "upper"], "door": [(0, 4), (0, 5)], "width": 1, "length": 8}
    storeys = [{"name": "ground", "plan": "plan.dxf"}, {"name": "upper", "plan": upper_plan}]
    return {"storeys": storeys, "stairs": [stair] * has_stair}


def test_an_upper_storey_cannot_inherit_the_exits_of_the_ground_floor():
    with pytest.raises(InputError, match=r"ground and upper both mark an exit at \(20, 4.6\)"):
        open_world("", scenario=build_two_storeys(write_dxf()))


def test_a_storey_is_never_left_empty_unnoticed():
    write_dxf()
    with pytest.raises(InputError, match=r"\(storey upper\).* reach no exit \(199.9 m²"):
        open_world("", scenario=build_two_storeys("hall.wkt", has_stair=False))
    write_dxf(starts=[close_ring(HALL)])
    (warning,) = open_world("", scenario=build_two_storeys("hall.wkt")).warnings
    assert warning.startswith("storey upper marks no start area")


def test_an_unknown_option_gets_a_suggestion():
    with pytest.raises(InputError, match=r"did you mean 'world\.layers\.floor'"):
        open_world("hall.wkt", layers={"flor": "a"})


@pytest.mark.parametrize(("name", "text"), [("A.TXT", TEXT_PLAN), ("A.TOML", SCENARIO)])
def test_bom_and_crlf_are_accepted(plan_directory, name, text):
    (plan_directory / f"clean-{name}").write_text(text)
    (plan_directory / name).write_text(f"\n{text}\n", encoding="utf-8-sig", newline="\r\n")
    assert measure_plan(open_world(name)) == measure_plan(open_world(f"clean-{name}"))


def test_paths_expand_tilde_and_are_relative_to_the_scenario(plan_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(plan_directory))
    (plan_directory / "a.toml").write_text(SCENARIO)
    (plan_directory / "b.toml").write_text(SCENARIO.replace("hall", "~/hall"))
    write_dxf()
    monkeypatch.chdir(plan_directory.parent)
    for name in ("~/a.toml", "~/b.toml", "~/plan.dxf"):
        assert measure_plan(open_world(name)) == (200, [1.2])


def test_a_world_is_rebuilt_from_its_setup_without_the_files(plan_directory):
    world = open_world(write_dxf(walls=[[(9, 0), (9, 5)]]))
    (plan_directory / "plan.dxf").unlink()
    assert (BuildingWorld(world.setup).layout.graph.neighbour == world.layout.graph.neighbour).all()


@pytest.mark.parametrize(
    ("exit_", "width"), [([20, 4, 20, 5.5], 1.5), ([20.3, 4], 1.0), ([15, -3, 15, 14], 10.0)]
)
def test_an_exit_is_as_wide_as_its_part_on_the_floor(exit_, width):
    assert measure_plan(open_world("hall.wkt", exits=[exit_])) == (200, [width])


def test_typed_exits_have_their_true_width_in_a_wall_in_the_open_and_at_a_slant():
    plan = "#EEE######\n.........E\n..E.....E#\n.......E##\n......E###\n.....#####"
    assert measure_plan(open_world("typed", scenario={"plan": plan}))[1] == pytest.approx(
        [1.2, 2, 0.4], 0.02
    )
