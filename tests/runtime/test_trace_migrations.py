import json

import pytest

from jostle.runtime.traces.files import VERSION, Trace
from jostle.worlds.inputs import InputError

SETUP = {"name": "grid:room", "hold_steps": 2}
STEP = {"event": "step", "replica": 0, "tick": 7, "lives": [3, 4], "rewards": [0.0, -2.0]}


def open_old_trace(path, version, *events, **header_fields):
    header = {"event": "header", "format": "trace", "version": version, "world": SETUP}
    path.write_text(
        "".join(f"{json.dumps(event)}\n" for event in [header | header_fields, *events])
    )
    return Trace(path)


def test_a_format_1_grid_trace_gains_labels_and_crash_incidents(tmp_path):
    header, step, incident = open_old_trace(tmp_path / "trace.jsonl", 1, STEP)
    assert header["version"] == VERSION
    assert "crashed" in header["wording"]["incidents"]
    assert step == STEP
    assert incident == {
        "event": "incident",
        "replica": 0,
        "tick": 7,
        "what": "crashed",
        "lives": [4],
    }


def test_a_resumed_format_2_trace_has_current_setups_throughout(tmp_path):
    current = {"name": "grid:room", "action_repeat": 2}
    resets = [{"event": "world", "setup": setup, "scenery": {}} for setup in (SETUP, current)]
    trace = open_old_trace(tmp_path / "trace.jsonl", 2, *resets, STEP, wording={"agent": "boat"})
    header, before, after, step = trace
    assert [header["world"], before["setup"], after["setup"]] == [current] * 3
    assert (trace.header["wording"], step) == ({"agent": "boat"}, STEP)


def test_a_format_2_trace_gains_its_clock_and_closed_exits(tmp_path):
    roads = {"name": "roads:town", "options": {"begin": 57_600}}
    assert open_old_trace(tmp_path / "a.jsonl", 2, world=roads).header["start_time_s"] == 57_600
    building = {"name": "building:hall.toml", "options": {"closed": ["east"]}}
    doors = [[[x, 0], [x, 1], [x + 1, 1], [x + 1, 0]] for x in (0, 20)]
    scenery = {"areas": {"exit": doors}, "labels": {"east": [20, 0], "west": [0, 0]}}
    reset = {"event": "world", "setup": building, "scenery": scenery}
    header, reset, _, closure = open_old_trace(
        tmp_path / "b.jsonl", 2, reset, STEP | {"tick": 0}, world=building
    )
    assert header["wording"]["void_if"]["egress_s"] == "failures"
    assert reset["scenery"]["closable_areas"] == {"east": doors[1:], "west": doors[:1]}
    assert closure == {"event": "closed", "replica": 0, "tick": 0, "names": ["east"]}


def test_a_malformed_event_in_an_old_trace_is_reported_with_its_line(tmp_path):
    trace = open_old_trace(tmp_path / "trace.jsonl", 2, {"event": "world"})
    with pytest.raises(InputError, match="damaged at line 2"):
        list(trace)
