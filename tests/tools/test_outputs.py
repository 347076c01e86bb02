"""Outputs never overwrite a file, and are never left partly written."""

import csv
import json
import os
import resource
import signal
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from commands import run_jostle

from jostle.runtime.traces.files import Trace, open_trace
from jostle.runtime.traces.writer import TraceWriter
from jostle.tools import evaluate, replay
from jostle.tools.csv_output import write_csv
from jostle.tools.evaluation import output_stream
from jostle.tools.output_errors import OutputError
from jostle.tools.outputs import reserve_outputs
from jostle.tools.signal_handling import Interrupted
from jostle.tools.training.preparation import prepare_training
from jostle.worlds import InputError, WorldSetup
from jostle.worlds.registry import open_world


def fail_on_ledger(_ledger):
    raise AssertionError("work began before the outputs were checked")


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "room.jsonl"
    evaluate("evacuation", "grid:room", agents=5, trace=path)
    return path


@pytest.mark.parametrize(
    ("outputs", "expected_message"),
    [
        ({"gif": "old.gif"}, "already exists"),
        ({"csv": "new.csv", "gif": "old.gif"}, "already exists"),
        ({"csv": "new.csv", "gif": "new.png"}, "does not end in .gif"),
        ({"csv": "same.gif", "gif": "link/same.gif"}, "both name"),
        ({"csv": "dangling.csv"}, "already exists"),
        ({"csv": "/proc/new.csv"}, "cannot be written"),
    ],
)
@pytest.mark.slow
def test_a_bad_output_is_refused_before_any_work(
    tmp_path, monkeypatch, trace, outputs, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.gif").write_text("keep me")
    (tmp_path / "link").symlink_to(".")
    (tmp_path / "dangling.csv").symlink_to("nowhere")
    with pytest.raises(InputError, match=expected_message):
        evaluate("evacuation", "grid:room", watch=fail_on_ledger, **outputs)
    with pytest.raises(InputError, match=expected_message):
        replay(trace, **outputs)
    assert {path.name for path in tmp_path.iterdir()} == {"old.gif", "link", "dangling.csv"}
    assert (tmp_path / "old.gif").read_text() == "keep me"


def test_file_created_during_the_command_is_not_overwritten(tmp_path):
    with reserve_outputs(csv=tmp_path / "a.csv") as outputs:
        outputs["csv"].temp_path.write_text("ours")
        (tmp_path / "a.csv").write_text("theirs")
        outputs["csv"].publish()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a.csv": "theirs",
        "2-a.csv": "ours",
    }


@pytest.mark.slow
def test_a_full_disk_names_the_file_and_leaves_none_of_it(tmp_path, trace):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    status, _, errors = run_jostle(
        "replay", trace, "--gif", tmp_path / "a.gif", preexec_fn=limit_file_size
    )
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert f"{tmp_path}/a.gif: File too large" in errors


@pytest.mark.slow
def test_tilde_is_expanded_in_every_path(tmp_path, monkeypatch):
    from jostle.tools import train

    monkeypatch.setenv("HOME", os.fspath(tmp_path))
    (tmp_path / "few.toml").write_text("agents = 2\nreplicas = 8\nsteps = 500")
    train("grid:room", "~/run", config="~/few.toml")
    evaluate("~/run", "grid:room", config="~/few.toml", trace="~/a.jsonl")
    replay("~/a.jsonl", csv="~/a.csv")
    assert json.loads((tmp_path / "run/settings.json").read_text())["settings"]["agents"] == 2
    assert (tmp_path / "a.csv").exists()


@pytest.mark.slow
def test_one_failed_output_is_named_and_loses_nothing_else(tmp_path, monkeypatch):
    def open_with_full_disk(path, mode):
        return open_trace(Path("/dev/full") if "fcd" in path.name else path, mode)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output_stream, "open_trace", open_with_full_disk)
    outputs = {"trace": "a.jsonl", "fcd": "fcd.xml", "tripinfo": "trips.xml", "csv": "a.csv"}
    with pytest.raises(OutputError, match=r"^fcd\.xml: No space left on device$") as raised:
        evaluate("city", "roads:town", config={"world": {"end": 90, "town_size": 2}}, **outputs)
    assert {path.name for path in tmp_path.iterdir()} == {"a.jsonl", "trips.xml", "a.csv"}
    assert len(ET.parse("trips.xml").getroot()) == raised.value.result["trips_completed"] > 0
    assert not replay("a.jsonl")["cut_short"]


@pytest.mark.slow
def test_a_signal_leaves_the_scores_so_far_and_a_readable_trace(tmp_path):
    def stop_after_three_minutes(ledger):
        if ledger.tick.max(initial=0) > 900:
            # This is the file that SIGKILL would leave.
            assert replay(tmp_path / "partial-a.jsonl.gz")["last_tick"] == ledger.tick.max()
            signal.raise_signal(signal.SIGTERM)

    config = {"world": {"end": 36_000, "town_size": 2}}
    trace = tmp_path / "a.jsonl.gz"
    with pytest.raises(Interrupted) as raised:
        evaluate("city", "roads:town", config=config, trace=trace, watch=stop_after_three_minutes)
    result = raised.value.result
    assert (result["episodes"], result["partial"]) == (0, True)
    assert 180 <= result["simulated_s"] < 36_000
    arrived_count = replay(tmp_path / "stopped-a.jsonl.gz")["outcomes"]["arrived"]
    assert result["trips_completed"] == result["outcomes"]["arrived"] == arrived_count


def test_the_file_of_a_killed_command_is_not_overwritten(tmp_path):
    (tmp_path / "partial-a.csv").write_text("earlier")
    with reserve_outputs(csv=tmp_path / "a.csv") as outputs:
        outputs["csv"].temp_path.write_text("later")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_trace_with_large_input_files_is_read(tmp_path):
    path = tmp_path / "large.jsonl"
    with open_trace(path, "wt") as file:
        TraceWriter(file).write_header(open_world(WorldSetup("grid:room")), data="x" * (40 << 20))
    assert len(Trace(path).header["data"]) == 40 << 20


def test_csv_cells_are_not_python_reprs(tmp_path):
    row = {"table": [{"name": "é", "open": True, "s": None}], "flag": False, "list": ["a", 1]}
    write_csv(tmp_path / "a.csv", list(row), [row])
    [cells] = csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert (json.loads(cells["table"]), cells["flag"]) == (row["table"], "false")
    assert cells["list"] == "a, 1"


def test_a_population_too_large_to_read_is_refused_before_training():
    critics = {"critic_hidden": [4096] * 8, "shared_trunk": False}
    with pytest.raises(InputError, match="the population would take"):
        prepare_training("traffic:intersection", {"ppo": critics})
