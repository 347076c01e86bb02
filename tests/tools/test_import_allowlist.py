"""A stored file cannot import a module that the user has not allowed."""

import json
import shutil
from pathlib import Path

import pytest
from commands import run_jostle, run_jostle_json

from jostle.tools import evaluate, replay, resume
from jostle.tools.config.defaults import resolve_settings
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds import InputError

MARKER_MODULE = "open('imported', 'w')\nfrom fake_worlds import *"


@pytest.fixture(autouse=True)
def directory_with_marker_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("marker.py").write_text(MARKER_MODULE)


@pytest.mark.slow
def test_verifying_a_trace_requires_importing_its_world():
    config = {"world": {"ticks": 3}}
    evaluate(
        "python:fake_worlds.ConstantAgent",
        "python:fake_worlds.DonationWorld",
        episodes=1,
        trace="original",
        config=config,
    )
    header, rest = Path("original").read_text().split("\n", 1)
    Path("mismatched").write_text(
        f"{header}\n{rest.replace('fake_worlds.DonationWorld', 'marker.DonationWorld')}"
    )
    Path("received").write_text(
        Path("original").read_text().replace("fake_worlds.DonationWorld", "marker.DonationWorld")
    )
    with pytest.raises(InputError, match="names another world"):
        replay("mismatched", verify=True, imports=["fake_worlds"])
    status, _, errors = run_jostle("replay", "received", "--verify", "--import", "mark")
    assert (status, Path("imported").exists()) == (2, False)
    assert "--import marker.DonationWorld" in errors
    assert run_jostle_json("replay", "received", "--verify", "--import", "marker")["verified"]


@pytest.mark.parametrize(
    "change",
    [
        {"world": "python:marker.DonationWorld"},
        {"world": "pettingzoo:marker"},
        {"agent_class": "marker.ConstantAgent"},
        {"algo": "python:marker.Method"},
        {"groups": {"a": {"share": 0.5, "population": "python:marker.ConstantAgent"}}},
    ],
)
def test_resuming_a_run_requires_importing_its_code(change):
    method, world = resolve_settings("traffic:intersection", {"device": "cpu"})
    (run := RunDirectory("run")).path.mkdir()
    run.write_settings(world, method.settings)
    stored = json.loads(run.settings_path.read_text())
    (stored if "world" in change else stored["settings"]).update(change)
    run.settings_path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="--import marker"):
        resume("run")
    assert not Path("imported").exists()


@pytest.mark.slow
def test_optional_library_imports_skip_the_working_directory():
    for optional in ("yaml", "cffi", "colorama"):
        shutil.copy("marker.py", f"{optional}.py")
    result = run_jostle_json("eval", "evacuation", "--world", "grid:room", "--agents", 2)
    assert result["failures"] == 0
    assert not Path("imported").exists()
