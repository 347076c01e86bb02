"""Upgrades the events of a trace that was written in format 1 or 2.

Format 2 added the header's display labels, the annotation events, and the scenery's signals, views
and labels. Format 3 renamed `hold_steps` to `action_repeat` in a world's setup, and added the
header's clock and inputs, and closed areas.

A resumed run appends current events under its trace's old header, so each upgrade leaves a current
event unchanged.
"""

from collections.abc import Iterator
from typing import Any

from jostle.runtime.traces.events import Event
from jostle.worlds.common.display_labels import build_display_labels
from jostle.worlds.migrations.traces import find_exit_areas, get_closed_exits, get_start_time_s
from jostle.worlds.registry import get_world_kind


def migrate_events(events: Iterator[Event]) -> Iterator[Event]:
    """Yield `events`, of which the first is the header, in format 3."""
    header = next(events)
    world_name = header["world"]["name"]
    lacks_crash_events = header["version"] == 1 and world_name.startswith("grid:")
    closed_exits = get_closed_exits(header["world"])
    yield _migrate_header(header)

    for event in events:
        if event["event"] == "world":
            event["setup"] = _migrate_setup(event["setup"])
            event["scenery"] = {"signals": [], "views": {}, "labels": {}} | event["scenery"]
            if closed_exits:
                event["scenery"].setdefault("closable_areas", find_exit_areas(event["scenery"]))
        yield event
        if closed_exits and event["event"] == "step" and event["tick"] == 0:
            yield {"event": "closed", "replica": event["replica"], "tick": 0, "names": closed_exits}
        if lacks_crash_events and event["event"] == "step":
            yield from _iter_grid_crashes(event)


def _migrate_header(header: Event) -> Event:
    world_name = header["world"]["name"]
    if "wording" not in header:
        header["wording"] = build_display_labels(get_world_kind(world_name)).model_dump()
    if world_name.startswith("building:"):  # these times left out whoever did not get out
        header["wording"]["void_if"] = {"egress_s": "failures", "egress_p95_s": "failures"}
    return header | {
        "version": 3,
        "world": _migrate_setup(header["world"]),
        "start_time_s": get_start_time_s(header["world"]),
        "inputs": {},
    }


def _migrate_setup(setup: dict[str, Any]) -> dict[str, Any]:
    return {"action_repeat" if key == "hold_steps" else key: setup[key] for key in setup}


def _iter_grid_crashes(step: Event) -> Iterator[Event]:
    """Yield an incident for each negative reward in `step`, which in a grid means a crash."""
    common_fields = {"replica": step["replica"], "tick": step["tick"]}
    for life, reward in zip(step["lives"], step["rewards"], strict=True):
        if reward < 0:
            yield {"event": "incident", **common_fields, "what": "crashed", "lives": [life]}
