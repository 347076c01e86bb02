"""Tests of the driving side, turn arrows and bus lanes of converted maps."""

import xml.etree.ElementTree as ET

import pytest
from roads_harness import open_roads_world

from jostle.tools.benchmarks.network_fixtures import build_motorway
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.sumo.input_files import resolve_inputs

NAIROBI = (-1.29, 36.82)
LYON = (45.76, 4.84)


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def convert_text(text, lefthand=None):
        (tmp_path / "map.xml").write_text(text)
        return ET.fromstring(resolve_inputs(tmp_path / "map.xml", lefthand).network.content)

    return convert_text


def format_osm_fork(origin, **approach_tags):
    """Return a map in which one-way road 1 forks into 2, straight on, and 3, to the left."""
    offsets = {1: (0, -0.002), 2: (0, 0), 3: (0, 0.002), 4: (0.002, 0)}
    text = "".join(
        f'<node id="{node}" lat="{origin[0] + north}" lon="{origin[1] + east}"/>'
        for node, (north, east) in offsets.items()
    )
    for way, (start, end) in enumerate([(1, 2), (2, 3), (2, 4)], 1):
        tags = {"highway": "secondary", "oneway": "yes", "lanes": 3} | (
            approach_tags if way == 1 else {}
        )
        text += f'<way id="{way}"><nd ref="{start}"/><nd ref="{end}"/>'
        text += "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items()) + "</way>"
    return f'<osm version="0.6">{text}</osm>'


@pytest.mark.parametrize(
    ("origin", "lefthand", "expected"),
    [(NAIROBI, None, "true"), (LYON, None, None), (NAIROBI, False, None), (LYON, True, "true")],
)
def test_an_osm_map_drives_on_its_countrys_side_unless_overruled(
    convert, origin, lefthand, expected
):
    assert convert(format_osm_fork(origin), lefthand).get("lefthand") == expected


def test_turn_arrows_and_bus_lanes_are_kept(convert):
    tags = {"turn:lanes": "left|left|through", "bus:lanes": "||designated", "access:lanes": "||no"}
    network = convert(format_osm_fork(LYON, **tags))
    left_turns = network.findall("connection[@from='1'][@to='3']")
    assert {connection.get("fromLane") for connection in left_turns} == {"1", "2"}
    allowed = network.find("edge/lane[@id='1_0']").get("allow").split()
    assert "bus" in allowed
    assert "passenger" not in allowed


def test_opendrive_left_lanes_run_forwards_under_the_left_hand_rule(convert):
    def format_lanes(*lane_ids):
        width = '<width sOffset="0" a="4" b="0" c="0" d="0"/>'
        return "".join(f'<lane id="{lane}" type="driving">{width}</lane>' for lane in lane_ids)

    network = convert(f"""<OpenDRIVE><header revMajor="1" revMinor="6"/>
    <road length="90" id="7" junction="-1" rule="LHT"><planView>
      <geometry s="0" x="0" y="0" hdg="0" length="90"><line/></geometry></planView>
    <lanes><laneOffset s="0" a="1" b="0" c="0" d="0"/>
      <laneSection s="0"><left>{format_lanes(2, 1)}</left>
      <center><lane id="0" type="none"/></center>
      <right>{format_lanes(-1)}</right></laneSection></lanes></road></OpenDRIVE>""")
    assert network.get("lefthand") == "true"
    y_offset = float(network.find("location").get("netOffset").split(",")[1])
    is_eastbound_by_y = {}
    for lane in network.iterfind("edge[@from]/lane"):
        start, *_, end = ([*map(float, point.split(","))] for point in lane.get("shape").split())
        is_eastbound_by_y[round(start[1] - y_offset, 1)] = end[0] > start[0]
    assert is_eastbound_by_y == {7: True, 3: True, -1: False}


def test_lefthand_is_refused_where_it_cannot_apply(convert):
    with pytest.raises(InputError, match=r"world\.lefthand=true"):
        convert(build_motorway([1]), lefthand=True)
    with pytest.raises(InputError, match="not to roads:town"):
        open_roads_world("roads:town", lefthand=True)
