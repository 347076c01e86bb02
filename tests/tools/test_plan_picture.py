"""Tests of `jostle plan`."""

import json
import re

import pytest
from building_plans import write_dxf
from click.testing import CliRunner

from jostle.tools import draw_plan
from jostle.tools.cli import jostle
from jostle.worlds.inputs import InputError


@pytest.fixture(autouse=True)
def drawing(tmp_path, monkeypatch):
    """Write a hall with no exit, an inner door of 0.9 m, and a closed room."""
    monkeypatch.chdir(tmp_path)
    write_dxf(Exits=[], walls=[[(9, 0), (9, 4)], [(9, 4.9), (9, 10)], [(3, 0), (3, 10)]])


def test_the_picture_shows_each_opening_with_its_width(tmp_path):
    arguments = "plan building:plan.dxf --out plan.svg --exit 20,4,20,5.2 --json"
    result = json.loads(CliRunner().invoke(jostle, arguments, catch_exceptions=False).stdout)
    assert result["openings"] == [{"name": "exit 1", "storey": "ground", "width_m": 1.2}]
    assert result["storeys"][0]["unreachable_m2"] == 29.8
    labels = re.findall("<!-- (.*) -->", (tmp_path / "plan.svg").read_text())
    assert {"exit 1: 1.20", "no way out"} <= set(labels)
    assert labels.count("0.90") == 1


def test_a_plan_is_drawn_before_it_has_an_exit():
    assert "no exit yet" in draw_plan("building:plan.dxf", "plan.svg")["warnings"][-1]


def test_a_refused_exit_is_drawn_before_the_error(tmp_path):
    with pytest.raises(InputError, match=r"1\.98 m from the floor \(the plan is drawn in plan.svg"):
        draw_plan("building:plan.dxf", "plan.svg", exits=[(22, 4, 22, 5)])
    assert "exit 1: refused" in (tmp_path / "plan.svg").read_text()


def test_a_wall_that_misses_the_floor_is_drawn_before_the_error_and_so_is_glazing(tmp_path):
    write_dxf(walls=[[(9, 0), (9, 4)], [(40, 0), (40, 6)]], windows=[[(9, 4), (9, 7)]])
    with pytest.raises(InputError, match=r"miss the floor .* \(the plan is drawn in plan.svg"):
        draw_plan("building:plan.dxf", "plan.svg")
    assert "<!-- glazing -->" in (tmp_path / "plan.svg").read_text()


def test_an_exit_flag_does_not_discard_changes_to_exits():
    config = {"world": {"exits": {"1": {"closes_at_s": 9}}}}
    with pytest.raises(InputError, match="--exit cannot be combined"):
        draw_plan("building:plan.dxf", "plan.svg", exits=[(20, 4)], config=config)
