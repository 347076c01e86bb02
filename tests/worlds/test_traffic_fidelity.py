"""Tests that `traffic` matches MetaDrive in every scene, and that the comparison can fail."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from commands import needs_metadrive

from jostle.tools.fidelity.__main__ import main
from jostle.tools.fidelity.comparison import compare_with_recording
from jostle.tools.fidelity.drivers import load_driver, score_driver
from jostle.tools.fidelity.recording import _FORMAT, read_recording
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.migrations.traffic import _RENAMED_KEYS
from jostle.worlds.protocol import Outcome, WorldSetup
from jostle.worlds.traffic import library

pytestmark = [pytest.mark.long, needs_metadrive]


@functools.cache
def record_scene(scene):
    """Return a scenario and a recording of it, in which some cars swerve off the road."""
    from jostle.tools.fidelity.recorder import record_episode

    scenario = parse_scenario(WorldSetup(f"metadrive:{scene}", agents=8, seed=0))
    scripted = load_driver("scripted", scene, seed=1)

    def compute_swerving_actions(names, observations):
        swerve = [(1.5 * name.endswith(("2", "5")), 0) for name in names]
        return scripted(names, observations) + np.reshape(swerve, (-1, 2))

    return scenario, record_episode(scenario, compute_swerving_actions, max_steps=170)


@pytest.mark.parametrize("scene", SCENES)
def test_traffic_matches_metadrive(scene):
    metrics = compare_with_recording(*record_scene(scene))
    # In `parking` this driver crashes in over 1% of steps, and `traffic` has no collision response.
    assert min(metrics["features"].values()) >= (0.97 if scene == "parking" else 0.99)
    assert min(metrics["rays"].values()) >= 0.99
    assert metrics["rewards"] >= 0.99
    assert metrics["endings_counted"] >= 3
    assert metrics["endings"] >= 0.95
    assert max(band["median_m"] for band in metrics["open_loop"].values()) < 0.01


def test_dynamics_match_metadrive_up_to_top_speed(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "user_cache_path", lambda name: tmp_path / name)
    arguments = ["pgmap", "racing", "--agents=6", "--steps=300", "--episodes=0", "--json"]
    result = CliRunner().invoke(main, [*arguments, '--set=blocks="SSSS"'])
    bands = json.loads(result.output)["open_loop"]
    assert "20-25 m/s" in bands
    assert max(band["median_m"] for band in bands.values()) < 0.1


def test_the_comparison_detects_an_altered_recording():
    scenario, recording = record_scene("intersection")
    altered_recording = recording._replace(
        action=recording.action * (1, 0.8),
        observation=recording.observation - 0.03 * (np.arange(91) >= 19),
        outcome=np.where(recording.outcome, Outcome.TIMED_OUT, 0),
    )
    metrics = compare_with_recording(scenario, altered_recording)
    assert metrics["features"]["last throttle"] < 0.9
    assert metrics["rays"]["lidar"] < 0.1
    assert metrics["endings"] == 0
    assert metrics["open_loop"]["0-5 m/s"]["median_m"] > 0.1


def test_the_command_reuses_a_saved_recording(tmp_path):
    arguments = ["parking", "scripted", "--steps=25", "--episodes=0", f"--keep={tmp_path}"]
    first = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).output)
    (recording_path,) = tmp_path.iterdir()
    modified_ns = recording_path.stat().st_mtime_ns
    assert f"of {first['agent_steps']} agent-steps" in CliRunner().invoke(main, arguments).output
    assert recording_path.stat().st_mtime_ns == modified_ns


def test_a_recording_in_format_1_is_migrated(tmp_path):
    _, recording = record_scene("intersection")
    path = tmp_path / "recording.safetensors"
    recording.save(path)
    old_keys = {new_key: old_key for old_key, new_key in _RENAMED_KEYS.items()}
    arrays = {old_keys.get(key, key): column for key, column in _FORMAT.read(path)[0].items()}
    assert "bodies.seen_x" in arrays
    replace(_FORMAT, version=1).write(path, arrays, {})
    for actual, expected in zip(read_recording(path), recording, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_coin_file_is_played_and_a_broken_one_is_named(tmp_path):
    sizes = [91, 8, 8, 8, 2]
    layers = {f"w{layer}": np.zeros((sizes[layer + 1], sizes[layer])) for layer in range(4)}
    layers |= {f"b{layer}": np.ones(sizes[layer + 1]) for layer in range(4)}
    np.savez(tmp_path / "circles.npz", **layers)
    driver = load_driver(str(tmp_path / "circles.npz"), "intersection", seed=0)
    assert score_driver(WorldSetup("traffic:intersection", 1), driver)["out_of_road_rate"] == 1

    (tmp_path / "broken.npz").write_text("no")
    result = CliRunner().invoke(main, ["intersection", str(tmp_path / "broken.npz")])
    assert result.exit_code == 2
    assert "is not a COIN policy" in result.output
