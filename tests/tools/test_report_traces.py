"""Test what reports extract from traces: incidents, heatmaps and downsampled rows."""

import base64
import re
import tempfile
import zlib
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import scripted_world
from run_fixtures import make_run
from scripted_world import rewrite_trace

from jostle.runtime.traces.files import Trace
from jostle.tools import evaluate, replay, report
from jostle.tools.rendering import samples
from jostle.tools.rendering.frames import ReplicaFrames
from jostle.tools.rendering.trace_index import TraceIndex
from jostle.tools.reports import downsampling, heatmaps
from jostle.tools.reports.density import PeakDensity
from jostle.tools.reports.encoding import encode_columns
from jostle.worlds import InputError
from jostle.worlds.common.display_labels import build_display_labels
from jostle.worlds.protocol import Signal

pytestmark = pytest.mark.slow


@contextmanager
def open_index(path):
    with tempfile.TemporaryFile() as spool:
        yield TraceIndex(Trace(path), spool)


@pytest.fixture(scope="module")
def scripted_trace(tmp_path_factory):
    return scripted_world.record_trace(tmp_path_factory.mktemp("ferries") / "trace.jsonl")[0]


def test_a_custom_incident_replaces_the_failure_that_it_explains(scripted_trace):
    with open_index(scripted_trace) as index:
        incidents = [
            (
                incident.kind,
                incident.tick,
                incident.fatal,
                [index.lives[n].id for n in incident.lives],
            )
            for incident in index.incidents
        ]
    assert incidents == [
        item
        for episode in range(scripted_world.EPISODE_COUNT)
        for item in (
            ("hoot", scripted_world.HORN_TICK, False, [2, 0]),
            ("aground", scripted_world.GROUNDING_TICK + episode, True, [1]),
        )
    ]


def test_every_crash_of_every_episode_in_a_grid_is_listed(tmp_path):
    config = {"shards": 1, "world": {"simultaneous": True, "size": [15, 9]}}
    path = tmp_path / "trace.jsonl"
    scores = evaluate("evacuation", "grid:room", agents=40, episodes=2, trace=path, config=config)
    with open_index(path) as index:
        episodes = Counter(index.lives[incident.lives[0]].episode for incident in index.incidents)
    assert episodes.total() == scores["crashes"]
    assert set(episodes) == {0, 1}


def test_the_incidents_on_roads_are_those_that_are_scored(tmp_path):
    path = tmp_path / "trace.jsonl"
    config = {"world": {"end": 60, "vehicles_per_hour": 6000}}
    scores = evaluate(
        "python:scripted_world.FullThrottleAgent", "roads:town", trace=path, config=config
    )
    with open_index(path) as index:
        counts = Counter(incident.kind for incident in index.incidents)
        assert index.episodes[0].signals
    keys = {"crashed": "collisions", "red_run": "red_runs", "out_of_road": "lost"}
    assert {kind: counts[kind] for kind in keys} == {
        kind: scores[key] for kind, key in keys.items()
    }
    assert min(scores["lost"], scores["red_runs"], scores["under_way"]) > 0
    assert not counts["timed_out"]


def test_a_stuck_car_on_roads_has_its_onset_its_cause_and_the_scenarios_clock(tmp_path):
    path = tmp_path / "trace.jsonl"
    config = {"world": {"begin": 57_600, "end": 57_660, "vehicles_per_hour": 3000, "stuck_s": 4}}
    scores = evaluate("follower", "roads:town", trace=path, config=config)
    with open_index(path) as index:
        rows = np.concatenate(list(index.samples))
    assert index.start_time_s == 57_600
    stalls = [incident for incident in index.incidents if incident.kind == "stalled"]
    assert len(stalls) == scores["removed"] > 0
    assert any("red signal" in stall.cause and stall.cause_position for stall in stalls)
    for stall in stalls:
        own_rows = rows[rows["life"] == stall.lives[0]]
        is_after_onset = own_rows["tick"] > stall.tick - stall.elapsed_ticks
        assert stall.elapsed_ticks > 0
        assert own_rows["distance"][is_after_onset].sum() < 1


def test_a_crash_into_a_wreck_names_it_and_keeps_its_own_time(scripted_trace, tmp_path):
    def add_second_crash(events):
        """Make ferry 2 hit the wreck of ferry 1, two ticks after that crashed."""
        step_key = {"replica": 0, "tick": scripted_world.GROUNDING_TICK + 2}
        for event in events:
            if event["event"] == "step" and step_key.items() <= event.items():
                yield event
                yield {"event": "end", **step_key, "life": 2, "outcome": "crashed"}
                yield {"event": "incident", **step_key, "what": "crashed", "lives": [2, 1, 99]}
                return
            if event["event"] != "incident":
                yield event

    with open_index(
        rewrite_trace(scripted_trace, tmp_path / "rammed.jsonl", add_second_crash)
    ) as index:
        _, second = (
            incident for incident in index.incidents if index.lives[incident.lives[0]].episode == 0
        )
        assert [index.lives[life].id for life in second.lives] == [2, 1]  # 99 was never traced
        assert second.fatal
        assert second.tick == scripted_world.GROUNDING_TICK + 2


def test_a_collision_reported_for_each_party_is_listed_once(scripted_trace, tmp_path):
    def add_collision(events):
        step_key = {"replica": 0, "tick": 5}
        for event in events:
            yield event
            if event["event"] == "step" and step_key.items() <= event.items():
                for life in (0, 2):
                    yield {"event": "end", **step_key, "life": life, "outcome": "crashed"}
                for lives in ([0, 2], [2, 0]):
                    yield {"event": "incident", **step_key, "what": "crashed", "lives": lives}
                return

    with open_index(rewrite_trace(scripted_trace, tmp_path / "t.jsonl", add_collision)) as index:
        incidents = [(incident.lives, incident.fatal) for incident in index.incidents]
    assert incidents == [([0, 2], True)]
    report(tmp_path / "t.jsonl", tmp_path / "page.html")
    assert "There was 1 crash (which stopped 2 ferries)." in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("chunk_rows", [7, samples.CHUNK_ROWS])
@pytest.mark.parametrize(("max_frames", "stride"), [(None, 1), (9, 7)])
def test_frames_hold_the_first_replicas_poses_signals_and_outcomes(
    scripted_trace, monkeypatch, chunk_rows, max_frames, stride
):
    monkeypatch.setattr(samples, "CHUNK_ROWS", chunk_rows)
    *frames, final_frame = ReplicaFrames(Trace(scripted_trace), max_frames=max_frames)
    crash_tick = scripted_world.GROUNDING_TICK
    removal_tick = crash_tick + scripted_world.ScriptedWorld.kind.linger_ticks
    assert [frame.tick for frame in frames] == [*range(0, scripted_world.LAST_TICK + 1, stride)]
    for tick, lives, poses, signals, outcome_counts, closed in frames:
        assert closed == ["lock"] * (tick >= scripted_world.CLOSING_TICK)
        assert lives.tolist() == ([0, 1, 2] if tick < removal_tick else [0, 2])
        moving_ticks = np.where(lives == 1, min(tick, crash_tick), tick)
        assert poses[:, 0] == pytest.approx((lives + 1) * scripted_world.SPEED * moving_ticks / 2)
        assert signals == {0: Signal.GO if tick < scripted_world.STOP_TICK else Signal.STOP}
        assert outcome_counts["crashed"] == (tick >= crash_tick)
    assert final_frame.lives.size == 0
    assert final_frame.outcome_counts == {"arrived": 2, "crashed": 1}


@pytest.mark.parametrize("chunk_rows", [7, samples.CHUNK_ROWS])
def test_the_map_of_speed_has_each_ferry_in_its_band(scripted_trace, monkeypatch, chunk_rows):
    monkeypatch.setattr(samples, "CHUNK_ROWS", chunk_rows)
    with open_index(scripted_trace) as index:
        speed, _ = heatmaps.compute_heatmaps([index])[0, 0]
    for ferry in range(3):
        row = speed.bands[int((10 * ferry + 5 - speed.box[1]) / 10)]
        [band] = set(row.tolist()) - {0}
        low, _, high = list(speed.legend)[band - 1].rstrip("+").partition("–")
        assert float(low) <= (ferry + 1) * scripted_world.SPEED < float(high or "inf")


@pytest.mark.parametrize("last_tick", [60, 6000])
def test_a_queues_density_does_not_depend_on_the_episodes_length(last_tick):
    density = PeakDensity((1, 9), build_display_labels(scripted_world.ScriptedWorld.kind))
    # In episode 0, three cells are full for 20 s. In episode 1, one is. A straggler waits in both.
    episodes = np.array([0, 0, 0, 0, 1, 1])
    cells = np.array([0, 1, 2, 7, 1, 7])
    stops = np.where(cells == 7, last_tick, 45)
    density.add_visits(episodes, cells, np.full(6, 5), stops)
    [peaks] = density.sum_episode_peaks(np.ones((1, 9), bool), cells_across=3)
    assert peaks[[0, 1, 4, 7]] == pytest.approx([1 + 1 / 2, 1 + 1 / 3, 0, 2 / 3])


def test_only_changes_of_closures_and_series_are_stored(scripted_trace):
    with open_index(scripted_trace) as index:
        for episode in index.episodes:
            assert episode.closures == [(scripted_world.CLOSING_TICK, ["lock"])]
            assert episode.series == {
                "Queue": {"lock": [(0, 0), (20, 1), (40, 2), (60, 3)]},
                "Phase": {"lock": [(0, "GO"), (scripted_world.STOP_TICK, "STOP")]},
            }


def test_traces_with_other_units_are_not_compared(scripted_trace, tmp_path):
    def change_unit(events):
        events[0]["wording"]["unit"] = "cell"
        return events

    other = rewrite_trace(scripted_trace, tmp_path / "cells.jsonl", change_unit)
    with pytest.raises(InputError, match="unit='m' and unit='cell'"):
        report([scripted_trace, other], tmp_path / "page.html")


def test_delta_encoding_is_exact_for_small_and_large_deltas():
    values = np.cumsum([0, 1, -127, 127, 128, -128, 100_000, -3])
    small, large = (zlib.decompress(base64.b64decode(item)) for item in encode_columns([values]))
    assert np.frombuffer(small, np.int8).tolist() == [0, 1, -127, 127, -128, -128, -128, -3]
    assert np.frombuffer(large, "<i4").tolist() == [128, -128, 100_000]


def test_downsampling_keeps_every_incident_and_is_reported(scripted_trace, monkeypatch):
    with open_index(scripted_trace) as index:
        complete = downsampling.select_samples(index)
        assert downsampling.describe_downsampling(index, complete) == []
        monkeypatch.setattr(downsampling, "MAX_VALUES", 7 * 60)
        downsampled = downsampling.select_samples(index)
        [note] = downsampling.describe_downsampling(index, downsampled)
    assert len(downsampled.rows) < len(complete.rows) / 4
    retained = set(
        zip(downsampled.rows["life"].tolist(), downsampled.rows["tick"].tolist(), strict=True)
    )
    assert {(life, item.tick) for item in index.incidents for life in item.lives} <= retained
    assert f"one in {downsampled.stride} of each ferry's steps" in note


def test_a_trace_that_is_cut_anywhere_is_reported_as_cut_short(scripted_trace, tmp_path):
    content = scripted_trace.read_bytes()
    for size in np.linspace(0.1, 0.95, 3) * len(content):
        (tmp_path / "cut.jsonl").write_bytes(content[: int(size)])
        report(tmp_path / "cut.jsonl", tmp_path / "page.html")
        assert "The trace was cut short" in (tmp_path / "page.html").read_text()


def test_another_populations_trace_is_not_shown_as_the_runs_own(scripted_trace, tmp_path):
    run = make_run(tmp_path / "run", updates=0)
    report(run, tmp_path / "page.html", trace=scripted_trace)
    assert "not of the final weights of any run" in (tmp_path / "page.html").read_text()
    run_trace = tmp_path / "own.jsonl"
    config = {"lcf_deg": 0}  # which does not make them other weights
    evaluate(run, "traffic:intersection", agents=2, episodes=1, trace=run_trace, config=config)
    assert report([run, run_trace], tmp_path / "page.html")["episode"].startswith(
        "Evaluation of run "
    )
    assert "not of the final weights" not in (tmp_path / "page.html").read_text()


def test_a_metadrive_run_is_sampled_in_traffic_with_a_note(tmp_path):
    description = report(make_run(tmp_path / "run", updates=0), tmp_path / "page.html")["episode"]
    assert "traffic:intersection, which stands in for metadrive" in description


def test_a_table_of_plain_numbers_shows_just_those(scripted_trace, tmp_path):
    def add_teams(events):
        return [*events[:-1], events[-1] | {"teams": {"red": -33.4}}]

    report(
        rewrite_trace(scripted_trace, tmp_path / "teams.jsonl", add_teams), tmp_path / "page.html"
    )
    cell = re.search(r'data-key="">(.*?)</td>', (tmp_path / "page.html").read_text(), re.DOTALL)
    assert cell[1].strip() == "<b>-33.4</b>"


def test_a_world_without_positions_has_no_canvas_or_gif(scripted_trace, tmp_path):
    def remove_positions(events):
        for event in events:
            if "poses" in event:
                event["poses"] = [[0, 0, 0]] * len(event["poses"])
            if "scenery" in event:
                event["scenery"] |= {"areas": {}, "signals": [], "views": {}}
            yield event

    trace = rewrite_trace(scripted_trace, tmp_path / "placeless.jsonl", remove_positions)
    report(trace, tmp_path / "page.html")
    assert "<canvas" not in (tmp_path / "page.html").read_text()
    with pytest.raises(InputError, match="gives no positions"):
        replay(trace, gif=tmp_path / "square.gif")
