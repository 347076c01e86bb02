"""Tests of reading DXF drawings as CAD programs save them."""

import re
from pathlib import Path

import numpy as np
import pytest
import shapely
from building_plans import DOOR, HALL, WALLS, close_ring, measure_plan, open_world, write_dxf
from ezdxf.xclip import XClip
from shapely import affinity

from jostle.worlds.inputs import InputError

COLUMN = [(2, 2), (4, 2), (4, 4), (2, 4)]


@pytest.fixture(autouse=True)
def plan_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def open_drawing(edit, **options):
    return open_world(write_dxf(6, 1, edit), **options)


def insert_columns(space, layer="walls", block_layer="0", **attributes):
    """Insert a block with two columns of 4 m², which are 5 m apart."""
    block = space.doc.blocks.new("columns")
    for shift in (0, 5):
        points = [(x + shift, y) for x, y in COLUMN]
        block.add_lwpolyline(points, close=True, dxfattribs={"layer": block_layer})
    return space.add_blockref("columns", (1, 1), dxfattribs={"layer": layer, **attributes})


def insert_invisible(space):
    insert_columns(space, invisible=1)


def insert_on_frozen_layer(space):
    space.doc.layers.add("demolished").freeze()
    insert_columns(space, "demolished", "walls")


def insert_on_layer_that_is_off(space):
    space.doc.layers.add("furniture").off()  # this hides only the block's entities on layer 0
    insert_columns(space, "furniture", "walls")


def insert_on_frozen_walls(space):
    space.doc.layers.add("walls").freeze()
    insert_columns(space)


def insert_on_frozen_old_walls(space):
    space.doc.layers.add("old-walls").freeze()
    insert_columns(space, "old-walls")


def insert_clipped(space):
    XClip(insert_columns(space)).set_block_clipping_path([(0, 0), (8, 9)])


def insert_inverted_clip(space):
    clip = XClip(insert_columns(space))
    clip.set_block_clipping_path([(1, 1), (8, 5)])
    clip.invert_clipping_path(ignore_acad_compatibility=True)


def insert_array(space):
    insert_columns(space).grid((2, 1), (4, 0))


def insert_stretched_polyline(space):
    block = space.doc.blocks.new("wall")
    block.add_lwpolyline([(0, 0), (1, 0)], dxfattribs={"const_width": 0.5})
    space.add_blockref("wall", (5, 5), dxfattribs=WALLS | {"xscale": -4, "yscale": 2})


def add_varying_polyline(space):
    space.add_lwpolyline([(2, 5, 1, 1), (5, 5, 0.2, 0.2), (15, 5, 0, 0)], "xyse", dxfattribs=WALLS)


def add_partition_layer(space):
    insert_columns(space, "site$0$A-PARTITION")


@pytest.mark.parametrize(
    ("edit", "area"),
    [
        (insert_invisible, 200),
        (insert_on_frozen_layer, 200),
        (insert_on_layer_that_is_off, 192),
        (insert_on_frozen_walls, 192),
        (insert_on_frozen_old_walls, 200),
        (insert_clipped, 194),
        (insert_inverted_clip, 198),
        (insert_array, 184),
        (insert_stretched_polyline, 196),
        (add_varying_polyline, 195),
        (add_partition_layer, 192),
    ],
)
def test_the_floor_is_what_the_drawing_shows(edit, area):
    assert measure_plan(open_drawing(edit)) == (area, [1.2])


def test_an_invisible_door_leaf_does_not_widen_an_exit():
    def add_leaf(space):
        space.add_line(DOOR[1], (20, 7), dxfattribs={"layer": "exits", "invisible": 1})

    assert measure_plan(open_drawing(add_leaf)) == (200, [1.2])


def test_survey_feet_are_read():
    assert measure_plan(open_world(write_dxf(21, 3937 / 1200))) == (200, [1.2])


@pytest.mark.parametrize("pattern", ["A-Partition", "*part*", "site$0$a-partition"])
def test_a_layer_is_named_without_its_prefix_or_by_a_glob(pattern):
    assert measure_plan(open_drawing(add_partition_layer, layers={"obstacles": pattern}))[0] == 192


def test_a_layer_option_keeps_the_other_roles_of_the_scenario():
    plan = write_dxf(Core=[close_ring(COLUMN)], Rooms=[close_ring(HALL)])
    scenario = {"plan": plan, "layers": {"obstacles": "core"}}
    assert measure_plan(open_world("", scenario=scenario, layers={"starts": "rooms"}))[0] == 196


def test_an_external_reference_is_refused_unless_its_layer_is_ignored():
    def add_reference(space):
        space.doc.add_xref_def("core.dwg", "core")
        space.add_blockref("core", (0, 0), dxfattribs={"layer": "links"})

    with pytest.raises(InputError, match="layer links: the external reference 'core'"):
        open_drawing(add_reference)
    assert measure_plan(open_world("plan.dxf", layers={"ignored": "links"})) == (200, [1.2])


def test_ignoring_a_reference_keeps_the_walls_on_its_layer():
    def add_reference(space):
        space.doc.add_xref_def("logo.dwg", "logo")
        space.add_blockref("logo", (0, 0), dxfattribs=WALLS)
        insert_columns(space)

    assert measure_plan(open_drawing(add_reference, layers={"ignored": "walls"}))[0] == 192


def test_a_custom_object_is_refused():
    path = Path(write_dxf())
    entity = "ENTITIES\n0\nAEC_WALL\n5\nFFF\n100\nAcDbEntity\n8\nmodel\n100\nAecDbWall\n"
    path.write_text(path.read_text().replace("ENTITIES\n", entity, 1))
    with pytest.raises(InputError, match="layer model: the custom object AEC_WALL"):
        open_world("plan.dxf", layers={"obstacles": []})


def test_unsound_outlines_are_repaired_and_counted():
    bow_tie = close_ring([(2, 2), (4, 4), (4, 2), (2, 4)])
    nearly_closed = [(6, 2), (8, 2), (8, 4), (6, 4), (6, 2.02)]
    collapsed = [(12, 0), (12, 5), (12, 0)]
    world = open_world(write_dxf(walls=[bow_tie, nearly_closed, collapsed]))
    assert measure_plan(world)[0] == 200 - 2 - 4 - 0.2
    assert re.search("repaired outlines .*: 3, the first at", world.warnings[0])


# Two wings round a yard, with a porch. The west wing has a corridor that ends in a window.
OUTLINE = [(0, 0), (8, 0), (8, 2), (11, 2), (11, 0), (20, 0), (20, 8), (8, 8), (8, 16), (0, 16)]
GAPS = [(2, -1, 6, 1), (14, 7, 17, 9), (7, 11, 9, 13), (19, 2, 21, 4), (0.15, 15, 1.65, 17)]
ENTRANCE = (9, 1, 10.2, 3)


@pytest.mark.parametrize("style", ["outlines", "separate lines", "uncapped lines"])
@pytest.mark.parametrize(("angle", "origin"), [(0, 0), (27, 5_645_000)])
def test_the_floor_is_derived_from_walls_with_gaps(style, angle, origin):
    def rotate_and_shift(shape):
        return affinity.translate(affinity.rotate(shape, angle, (0, 0)), origin / 10, origin)

    outline = shapely.Polygon(OUTLINE)
    walls = outline.exterior.buffer(0.15, join_style="mitre") | shapely.box(1.65, 8, 1.85, 16)
    gaps = shapely.union_all([shapely.box(*gap) for gap in (*GAPS, ENTRANCE)])
    edges = walls.boundary - gaps if style == "uncapped lines" else (walls - gaps).boundary
    lines = [list(line.coords) for line in rotate_and_shift(edges).geoms]
    if style == "separate lines":
        lines = [line[index : index + 2] for line in lines for index in range(len(line) - 1)]
    entrance = np.ravel(rotate_and_shift(shapely.LineString([(9, 2), (10.2, 2)])).coords).tolist()

    world = open_world(write_dxf(6, 1, Floor=[], Exits=[], walls=lines), exits=[entrance])
    floor = world.layout.sections[0].floor
    assert floor.covers(rotate_and_shift(outline - walls).buffer(-0.03))
    assert rotate_and_shift(outline).buffer(0.2, join_style="mitre").covers(floor)
    assert measure_plan(world)[1] == [1.2]
    assert not any("reaches no exit" in warning for warning in world.warnings)


@pytest.mark.parametrize("x", [20, 20.1, 20.2], ids=["inner face", "centre", "outer face"])
def test_an_exit_that_overshoots_its_jambs_is_as_wide_as_the_gap(x):
    walls = shapely.box(-0.2, -0.2, 20.2, 10.2) - shapely.Polygon(HALL) - shapely.box(19, 4, 21, 5)
    plan = write_dxf(Floor=[], Exits=[[(x, 3.5), (x, 5.5)]], walls=[walls.exterior.coords])
    assert measure_plan(open_world(plan))[1] == [1.0]


@pytest.mark.parametrize("thickness", [0.1, 0.36, 0.5])
@pytest.mark.parametrize("floor", [[], [close_ring(HALL)]], ids=["derived", "outlined"])
def test_walls_without_end_caps_are_solid(thickness, floor):
    hall = shapely.Polygon(HALL)
    walls = (hall.buffer(thickness, join_style="mitre") - hall) | shapely.box(
        9, 0, 9 + thickness, 10
    )
    gaps = shapely.box(19, 4, 21, 5) | shapely.box(8, 2, 10, 3)
    lines = [line.coords for line in (walls.boundary - gaps).geoms]
    plan = write_dxf(Floor=floor, Exits=[[(20, 3.7), (20, 5.3)]], walls=lines)
    area_m2, widths_m = measure_plan(open_world(plan))
    assert area_m2 == pytest.approx(200 - 9 * thickness, abs=0.7)
    assert widths_m == [pytest.approx(1, abs=0.04 * bool(floor))]


def test_rows_of_single_lines_stay_passable():
    rows = [[(x, 1), (x, 4)] for x in (5, 5.5, 6, 6.5)] + [
        [(x, 5), (x, 8)] for x in (5, 5.5, 6, 6.5)
    ]
    assert measure_plan(open_world(write_dxf(walls=rows)))[0] == 199


def test_an_exit_in_front_of_its_doorway_is_as_wide_as_the_gap():
    walls = shapely.box(-0.2, -0.2, 20.2, 10.2) - shapely.Polygon(HALL) - shapely.box(19, 4, 21, 5)
    plan = write_dxf(Floor=[], Exits=[[(19.7, 3), (19.7, 6)]], walls=[walls.exterior.coords])
    assert measure_plan(open_world(plan))[1] == [1.0]


@pytest.mark.parametrize("point", [(20.25, 4.4), (20.1, 4.1), (20.5, 4.7), (19.95, 4.4)])
@pytest.mark.parametrize("source", ["walls", "outline", "wkt"])
def test_a_point_in_a_doorway_gives_an_exit_from_jamb_to_jamb(point, source):
    doorway = shapely.box(20, 4, 20.5, 4.8)
    floor = shapely.Polygon(HALL) | doorway
    walls = (shapely.box(-0.5, -0.5, 20.5, 10.5) - floor).exterior.coords
    outline = [floor.exterior.coords] if source == "outline" else []
    plan = floor.wkt if source == "wkt" else write_dxf(Floor=outline, Exits=[], walls=[walls])
    opening = open_world("", scenario={"plan": plan}, exits=[point]).layout.exits[0].opening
    left, bottom, right, top = opening.shape.bounds
    assert (opening.width, right - left, bottom, top) == pytest.approx(
        (0.8, 0.04, 4, 4.8), abs=2e-3
    )


def test_a_named_layer_must_have_something_to_read():
    with pytest.raises(InputError, match="unknown layer 'wals'; did you mean 'walls'"):
        open_world(write_dxf(walls=[COLUMN]), layers={"obstacles": ["walls", "wals"]})
    with pytest.raises(InputError, match="layer walls has only invisible entities"):
        open_drawing(insert_invisible, layers={"obstacles": "walls"})
    with pytest.raises(InputError, match="layers has no effect"):
        open_world("", scenario={"plan": HALL, "layers": {"obstacles": "walls"}})


def test_a_partition_on_an_unknown_layer_is_refused_unless_the_walls_are_named():
    plan = write_dxf(walls=[close_ring(COLUMN)], L12=[[(9, 0), (9, 8)]])
    with pytest.raises(InputError, match="the layers l12 have lines that look like walls"):
        open_world(plan)
    assert "look like walls" in open_world(plan, layers={"obstacles": "walls"}).warnings[-1]
    assert not open_world(plan, layers={"ignored": "l12"}).warnings


@pytest.mark.parametrize("floor", [[], [close_ring(HALL)]], ids=["derived", "outlined"])
def test_a_wall_that_misses_the_floor_is_refused_unless_it_is_outside_the_region(floor):
    plan = write_dxf(Floor=floor, walls=[close_ring(HALL), [(40, 0), (40, 6)]])
    with pytest.raises(InputError, match=r"m of walls at \(40, 3\) miss the floor by 19.9"):
        open_world(plan)
    storey = {"name": "ground", "plan": plan, "region": shapely.box(-1, -1, 21, 11).wkt}
    assert measure_plan(open_world("", scenario={"storeys": [storey]}))[1] == [1.2]


def test_single_lines_enclose_a_floor():
    plan = write_dxf(Floor=[], walls=[close_ring(HALL), close_ring(COLUMN)])
    assert measure_plan(open_world(plan)) == (pytest.approx(196, abs=1.3), [1.2])


def test_walls_that_enclose_no_floor_are_refused_with_their_size():
    with pytest.raises(InputError, match=r"span 0\.02 × 0\.01 m, enclose no floor"):
        open_world(write_dxf(scale=1, Floor=[], Exits=[], walls=[close_ring(HALL)]))


def test_regions_select_storeys_that_lie_side_by_side():
    upper = [(30, 0), (40, 0), (40, 10), (30, 10)]
    plan = write_dxf(Floor=[close_ring(HALL), close_ring(upper)])
    scenario = {
        "storeys": [
            {"name": 0, "plan": plan, "region": [(-1, -1), (25, -1), (25, 11), (-1, 11)]},
            {"name": 1, "plan": plan, "region": upper},
        ],
        "stairs": [
            {
                "storeys": [0, 1],
                "doors": [[(0, 4), (0, 5)], [(30, 4), (30, 5)]],
                "width": 1,
                "length": 8,
            }
        ],
    }
    layout = open_world("", scenario=scenario).layout
    assert [section.floor.area for section in layout.sections[:2]] == [200, 100]
    assert len(layout.exits) == 1
