"""Parsing of floor plans, and its error messages."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jostle.worlds.grid.plan import MAX_FILE_BYTES, MAX_SIDE, CellType, parse_plan, read_plan_text
from jostle.worlds.inputs import InputError

W = CellType.WALL
F = CellType.FLOOR
S = CellType.START
E = CellType.EXIT
TEXT_PLAN = "#####\n#S..#\n#.#.E\n#####\n"
TEXT_PLAN_CELLS = [[W] * 5, [W, S, F, F, W], [W, F, W, F, E], [W] * 5]
MOVING_AI = "type octile\nheight 2\nwidth 4\nmap\n@.GS\nOTW.\n"
MOVING_AI_CELLS = [[W, F, F, F], [W, W, W, E]]

TEXT_VARIANTS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "lower case": str.lower,
    "upper case": str.upper,
    "trailing spaces": lambda text: text.replace("\n", "  \t\n"),
    "blank lines": lambda text: f"\n \n{text}\n\t\n",
    "no last newline": str.rstrip,
    "indented": lambda text: re.sub("(?m)^", "    ", text),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize(
    ("text", "exits", "cell_types"),
    [(TEXT_PLAN, [], TEXT_PLAN_CELLS), (MOVING_AI, [(3, 1)], MOVING_AI_CELLS)],
)
def test_a_plan_reads_the_same_however_it_was_saved(tmp_path, variant, text, exits, cell_types):
    path = tmp_path / "plan"
    path.write_bytes(TEXT_VARIANTS[variant](text).encode())
    assert parse_plan("plan", read_plan_text(str(path)), exits).cell_types.tolist() == cell_types


def test_spaces_and_short_rows_may_shape_the_outline():
    plan = parse_plan("plan", "  ###\n###.#\nE...#\n#.###\n###")
    assert plan.cell_types[0].tolist() == plan.cell_types[4].tolist() == [W] * 5
    assert plan.cell_types[2].tolist() == [E, F, F, F, W]


@pytest.mark.parametrize(
    ("text", "exits", "message"),
    [
        (" \n\n", [], "plan is empty"),
        ("###\n#.#\n###", [], "has no exit"),
        (MOVING_AI, [], "has no exit: give one with --exit"),
        ("\r\n\r\n  #E#\r\n  #x#", [], "line 4, column 4: unknown character 'x'"),
        ("#E#\n#\u017f#", [], "line 2, column 2: unknown character"),
        ("#E#\n#\t#", [], r"line 2, column 2: unknown character '\t'"),
        ("#E##\n#. #\n####", [], "line 2, column 3: a space or a short row"),
        ("#E##\n#..#\n#.#\n####", [], "line 3, column 4: a space or a short row"),
        (
            TEXT_PLAN,
            [(2, 2)],
            "line 3, column 3: exit 2,2 is on a wall; the nearest floor is at 2,1",
        ),
        (MOVING_AI, [(0, 1)], "line 6, column 1: exit 0,1 is on a wall"),
        ("##", [(0, 0)], "exit 0,0 is on a wall"),
        (TEXT_PLAN, [(5, 0)], "exit 5,0 is outside plan: X runs from 0 to 4"),
        (TEXT_PLAN, [(1, -1)], "exit 1,-1 is outside"),
        (MOVING_AI.replace("G", "#"), [], "line 5, column 3: unknown character '#'"),
        (MOVING_AI.replace("height 2", "height 3"), [], "line 7: the header gives a height of 3"),
        (MOVING_AI.replace("W.", "W"), [], "line 6, column 4: the header gives a width of 4"),
        (MOVING_AI.replace("width 4", "width four"), [], "line 3: a MovingAI map starts with"),
        (MOVING_AI.replace("width 4\n", ""), [], "line 3: a MovingAI map starts with"),
        (MOVING_AI.replace("4", "999999"), [], "line 3: width 999999 is past the limit of 2,048"),
        pytest.param("E\n" + "." * (MAX_SIDE + 1), [], "line 2, column 2049", id="wide"),
        pytest.param("E\n" * (MAX_SIDE + 1), [], "line 2049: the plan has 2,049 rows", id="tall"),
    ],
)
def test_parse_errors_give_line_and_column(text, exits, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_plan("plan", text, exits)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(["", MOVING_AI[:-10]]), st.text("#.ESe@ \n\r\t\x0c\xa0", max_size=16))
def test_any_text_is_a_plan_with_an_exit_or_an_input_error(header, body):
    try:
        cell_types = parse_plan("plan", header + body, [(0, 0)] if header else []).cell_types
    except InputError:
        return
    assert E in cell_types
    assert np.isin(cell_types, [W, F, S, E]).all()


def test_files_that_are_not_plans_are_refused(tmp_path):
    path = tmp_path / "plan.txt"
    with pytest.raises(InputError, match=r"no plan .* shipped names \(room, arena"):
        read_plan_text(str(path))
    with pytest.raises(InputError, match="cannot read the plan"):
        read_plan_text(str(tmp_path))
    path.write_text(TEXT_PLAN, "utf-16")
    with pytest.raises(InputError, match="save the plan as plain UTF-8"):
        parse_plan("plan", read_plan_text(str(path)))
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="too large"):
        read_plan_text(str(path))
