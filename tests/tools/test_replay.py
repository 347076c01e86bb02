import gzip
import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from commands import needs_metadrive, run_jostle, run_jostle_json
from PIL import Image

from jostle.tools import evaluate, replay
from jostle.tools.rendering.gifs import CAPTION_PX, _build_legend
from jostle.tools.rendering.palette import OUTCOMES
from jostle.tools.trace_replay import iter_agent_history
from jostle.worlds.common.display_labels import build_display_labels
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.registry import get_world_class

pytestmark = pytest.mark.slow


def read_events(trace):
    return [json.loads(line) for line in trace.read_text().splitlines()]


def write_events(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two episodes in `traffic`, and their scores."""
    trace = tmp_path_factory.mktemp("traces") / "traffic.jsonl"
    return trace, evaluate(
        "intersection", "traffic:intersection", agents=4, episodes=2, trace=trace
    )


def test_the_summary_agrees_with_the_scores(recorded):
    trace, scores = recorded
    summary = run_jostle_json("replay", trace, "--verify", cwd=trace.anchor)
    assert (summary["verified"], summary["cut_short"], summary["replicas"]) == (True, False, 2)
    assert summary["agent_steps"] == scores["agent_steps"]
    assert summary["outcomes"]["arrived"] / summary["lives"] == scores["success_rate"]


def test_a_grid_trace_verifies_without_its_plan(tmp_path):
    (plan := tmp_path / "plan.txt").write_text("##E##\n#...#\n#.#.#\n#...#\n#####\n")
    evaluate("evacuation", f"grid:{plan}", agents=5, episodes=3, trace=tmp_path / "t.jsonl.xz")
    plan.unlink()
    assert run_jostle_json("replay", tmp_path / "t.jsonl.xz", "--verify")["outcomes"] == {
        "arrived": 15
    }


@needs_metadrive
@pytest.mark.long
def test_a_metadrive_trace_verifies(tmp_path):
    trace = tmp_path / "t.jsonl.gz"
    config = {"shards": 1, "world": {"fast": True}}
    evaluate(
        "intersection", "metadrive:intersection", agents=2, episodes=2, trace=trace, config=config
    )
    assert run_jostle_json("replay", trace, "--verify", cwd=tmp_path)["verified"]


def test_one_altered_action_fails_at_the_tick_that_it_changes(recorded, tmp_path):
    events = read_events(recorded[0])
    step = next(
        event
        for event in events
        if event["event"] == "step" and (event["replica"], event["tick"]) == (1, 70)
    )
    step["actions"][0][0] += 0.01
    status, _, errors = run_jostle("replay", write_events(tmp_path / "t.jsonl", events), "--verify")
    assert status == 1
    assert "tick 71 of replica 1" in errors


@pytest.mark.parametrize(
    "alter",
    [
        lambda events, index: events[index].update(outcome="timed_out"),
        lambda events, index: events.pop(index),
    ],
)
def test_an_altered_end_event_fails_verification(recorded, tmp_path, alter):
    events = read_events(recorded[0])
    alter(events, next(index for index, event in enumerate(events) if event["event"] == "end"))
    assert not replay(write_events(tmp_path / "t.jsonl", events), verify=True)["verified"]


@pytest.mark.parametrize(("name", "pack"), [("t.jsonl", bytes), ("t.jsonl.gz", gzip.compress)])
def test_a_trace_cut_short_replays_as_far_as_it_goes_and_says_so(recorded, tmp_path, name, pack):
    content = pack(recorded[0].read_bytes())
    (truncated := tmp_path / name).write_bytes(content[: len(content) // 2])
    status, output, errors = run_jostle("replay", truncated, "--verify", "--json")
    assert (status, "cut short" in errors) == (0, True)
    assert 0.3 < json.loads(output)["agent_steps"] / recorded[1]["agent_steps"] < 0.7


@pytest.mark.parametrize("scene", SCENES)
def test_every_scene_of_traffic_verifies(scene, tmp_path):
    config = {"world": {"map_seeds": [0]} if scene == "pgmap" else {}}
    trace = tmp_path / "t.jsonl"
    evaluate(scene, f"traffic:{scene}", agents=5, episodes=1, trace=trace, config=config)
    assert replay(trace, verify=True)["verified"]


def test_another_revision_shows_and_draws_but_does_not_verify(recorded, tmp_path):
    events = read_events(recorded[0])
    events[0]["revision"] += 1
    trace = write_events(tmp_path / "t.jsonl", events)
    assert replay(trace, gif=tmp_path / "t.gif", ticks=range(40, 60))["lives"] > 0
    with Image.open(tmp_path / "t.gif") as animation:
        assert animation.n_frames == 20
        assert (np.asarray(animation.convert("RGB")) == OUTCOMES["arrived"]).all(axis=2).any()
    with pytest.raises(InputError, match="shown, but not verified"):
        replay(trace, verify=True)


def test_a_viewport_enlarges_cars_and_crops_the_rest(recorded, tmp_path):
    def count_car_pixels(view):
        replay(recorded[0], gif=(gif := tmp_path / f"{view}.gif"), ticks=range(90, 91), view=view)
        with Image.open(gif) as animation:
            road = np.asarray(animation.convert("RGB"))[CAPTION_PX:]
        return (road == OUTCOMES["arrived"]).all(axis=2).sum()

    assert count_car_pixels((70, 0, 70)) > 1.5 * count_car_pixels(None) > 0
    assert count_car_pixels((900, 900, 70)) == 0
    with pytest.raises(InputError, match="a width from 1"):
        count_car_pixels((0, 0, 0))


def test_agent_history_covers_one_life_from_spawn_to_end(recorded):
    first, *steps, last = iter_agent_history(recorded[0], "1:2")
    assert "life 2 begins" in first
    assert "lcf_deg" in first
    assert f"after {len(steps) - 1} steps" in last
    with pytest.raises(InputError, match="no life 9999"):
        list(iter_agent_history(recorded[0], "9999"))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda events: events[0].update(version=99), "trace format 99"),
        (lambda events: events.pop(0), "not a jostle trace"),
        (lambda events: events.insert(5, [1]), "line 6 is not a trace event"),
        (lambda events: events.insert(5, {"event": "step"}), "damaged at line 6"),
        (lambda events: events.insert(5, {"event": "x" * 2**20}), "longer than the limit"),
    ],
)
def test_a_corrupt_trace_is_rejected_with_the_cause(
    recorded, tmp_path, monkeypatch, corrupt, cause
):
    monkeypatch.setattr("jostle.runtime.traces.files.LINE_LIMIT_BYTES", 2**20)
    events = read_events(recorded[0])
    corrupt(events)
    with pytest.raises(InputError, match=cause):
        replay(write_events(tmp_path / "t.jsonl", events))


def test_a_trace_ten_times_as_long_replays_in_the_same_memory(recorded, tmp_path):
    events = read_events(recorded[0])
    peaks = []
    replay(recorded[0], verify=True)  # loads the kernels
    for length in (len(events) // 10, len(events)):
        trace = write_events(tmp_path / "t.jsonl", events[:length])
        tracemalloc.start()
        replay(trace)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_gif_legend_counts_outcomes_but_not_truncated_lives():
    labels = build_display_labels(get_world_class("roads:town").kind)
    legend = _build_legend("outcome", Counter(crashed=2), labels, {"crashed", "timed_out"})
    assert list(legend) == ["2 collisions", "under way at the end"]
