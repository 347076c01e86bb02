"""Runs are reproducible, survive signals and kills, and leave no process running."""

import json
import resource
import signal
import time
from functools import cache

import psutil
import pytest
from commands import needs_metadrive, run_jostle, run_jostle_json, start_jostle, wait_until

from jostle.agents.population import read_population
from jostle.runtime.training.checkpoints import read_checkpoint
from jostle.tools import replay, resume, train
from jostle.tools.config.defaults import resolve_settings
from jostle.tools.config.settings import read_config

pytestmark = pytest.mark.slow

GRID = "grid:room"
TRAFFIC = "traffic:intersection"
SETTINGS = {
    GRID: ["steps=400_000", "replicas=128"],
    TRAFFIC: ["steps=16_000", "device=cpu", "agents=10", "replicas=6", "trace_replicas=[4]"],
}
FREQUENT_CHECKPOINTS = ("--set", "checkpoint_seconds=0.1")


@pytest.fixture(scope="module")
def get_expected(tmp_path_factory):
    """A cached function from a world to the deterministic fields of an uninterrupted run."""

    @cache
    def train_uninterrupted(world):
        config = read_config(None, SETTINGS[world])
        return get_deterministic_fields(train(world, tmp_path_factory.mktemp("run"), config=config))

    return train_uninterrupted


def start_training(world, directory, *arguments):
    """Start `jostle train` with the world's `SETTINGS` and frequent checkpoints."""
    assignments = [f"--set={setting}" for setting in SETTINGS[world]]
    if world == TRAFFIC:
        assignments.append("--set=shards=2")
    return start_jostle(
        "train",
        world,
        *assignments,
        *FREQUENT_CHECKPOINTS,
        *arguments,
        "--out",
        directory,
        "--json",
    )


def stop_process(process, condition, signal_number):
    """Signal `process` once `condition` holds, wait for its whole tree, and return its stdout."""
    with process:
        wait_until(lambda: condition() or process.poll() is not None)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        if signal_number in (signal.SIGTERM, signal.SIGHUP):  # Slurm and systemd signal them all
            for member in [*descendants, process]:
                member.send_signal(signal_number)
        output, _ = process.communicate()
    wait_until(lambda: not any(map(is_alive, descendants)), timeout_s=10)
    return output


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def get_deterministic_fields(result):
    return {
        key: result[key]
        for key in ("agent_steps", "updates", "weights_sha256", "finished", "faults")
    }


@pytest.mark.parametrize(
    ("world", "signal_number"),
    [
        (GRID, signal.SIGTERM),
        (GRID, signal.SIGINT),
        (TRAFFIC, signal.SIGHUP),
        (TRAFFIC, signal.SIGKILL),
    ],
)
@pytest.mark.long
def test_resumed_run_matches_an_uninterrupted_run(tmp_path, get_expected, world, signal_number):
    process = start_training(world, tmp_path)
    output = stop_process(process, (tmp_path / "checkpoint.safetensors").exists, signal_number)
    assert not (tmp_path / "result.json").exists()
    if signal_number != signal.SIGKILL:
        assert process.returncode == 128 + signal_number
        assert not json.loads(output)["finished"]
        assert json.loads(output)["weights_sha256"] == read_population(tmp_path).sha256

    resumed = resume(tmp_path)
    assert get_deterministic_fields(resumed) == get_expected(world)
    assert read_population(tmp_path).sha256 == resumed["weights_sha256"]
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 1 + resumed["updates"]
    assert resume(tmp_path) == resumed
    if world == TRAFFIC:
        assert replay(tmp_path / "trace.jsonl", verify=True)["verified"]


@pytest.mark.long
def test_run_killed_before_its_first_checkpoint_resumes_from_its_start(tmp_path, get_expected):
    process = start_training(GRID, tmp_path)
    stop_process(process, (tmp_path / "settings.json").exists, signal.SIGKILL)
    assert not (tmp_path / "checkpoint.safetensors").exists()
    assert get_deterministic_fields(run_jostle_json("resume", tmp_path)) == get_expected(GRID)


@pytest.mark.long
def test_pause_is_neither_a_fault_nor_working_time(tmp_path, get_expected):
    checkpoint = tmp_path / "checkpoint.safetensors"
    with start_training(GRID, tmp_path, "--set", "timeout_seconds=3") as process:
        wait_until(checkpoint.exists)
        root = psutil.Process(process.pid)
        processes = [root, *root.children(recursive=True)]
        before_s = read_checkpoint(checkpoint)["coordinator"]["totals"]["seconds"]
        paused_at = time.monotonic()
        for member in processes:
            member.suspend()
        time.sleep(5)
        for member in processes:
            member.resume()
        result = json.loads(process.communicate()[0])
    assert result["seconds"] - before_s < time.monotonic() - paused_at - 3
    assert get_deterministic_fields(result) == get_expected(GRID)


def test_training_continues_after_stderr_is_closed(tmp_path, get_expected):
    with start_training(GRID, tmp_path) as process:
        process.stderr.close()
        result = json.loads(process.stdout.read())
    assert process.returncode == 0
    assert get_deterministic_fields(result) == get_expected(GRID)


def test_a_second_ctrl_c_does_not_wait_for_the_update(tmp_path):
    blocking = "--algo", "python:blocking_method.BlockingMethod", "--set", "replicas=4"
    with start_jostle("train", GRID, *blocking, "--out", "run", cwd=tmp_path) as process:
        wait_until((tmp_path / "learning").exists)
        wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll(), timeout_s=60)
    assert process.returncode in (130, -signal.SIGINT)


def test_a_stopped_evaluation_gives_its_finished_episodes_and_can_be_run_again(tmp_path):
    eval_arguments = (
        "python:fake_worlds.ConstantAgent",
        "--world",
        "python:fake_worlds.SequentialWorld",
        "--set",
        "world.waiting=waiting",
    )
    outputs = "--trace", "t.jsonl", "--csv", "s.csv", "--set", "shards=1", "--json"
    process = start_jostle("eval", *eval_arguments, *outputs, cwd=tmp_path)
    wait_until((tmp_path / "waiting").exists)
    wait_until(lambda: '"replica":2' in (tmp_path / "partial-t.jsonl").read_text())
    result = json.loads(stop_process(process, lambda: True, signal.SIGINT))
    assert (process.returncode, result["episodes"], result["arrivals_per_episode"]) == (130, 2, 200)
    assert {path.name for path in tmp_path.iterdir()} == {
        "waiting",
        "stopped-t.jsonl",
        "stopped-s.csv",
    }


def test_another_seed_gives_other_weights(tmp_path):
    first, second = (
        train(GRID, tmp_path / str(seed), seed=seed, steps=5000, config={"replicas": 8})
        for seed in (0, 1)
    )
    assert first["weights_sha256"] != second["weights_sha256"]


@pytest.mark.long
def test_run_directory_is_locked_and_checkpoint_survives_a_full_disk(tmp_path):
    checkpoint = tmp_path / "checkpoint.safetensors"
    process = start_jostle(
        "train",
        GRID,
        "--minutes",
        5,
        "--set",
        "replicas=128",
        *FREQUENT_CHECKPOINTS,
        "--out",
        tmp_path,
    )
    wait_until(checkpoint.exists)
    rejections = run_jostle("resume", tmp_path), run_jostle("train", "grid:room", "--out", tmp_path)
    stop_process(process, checkpoint.exists, signal.SIGINT)
    assert [status for status, _, _ in rejections] == [2, 2]
    assert "in use by another jostle command" in rejections[0][2]

    before = checkpoint.read_bytes()
    size_limit = (len(before) // 2,) * 2
    status, _, errors = run_jostle(
        "resume", tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, size_limit)
    )
    assert (status, "Traceback" in errors) == (1, False)
    assert checkpoint.read_bytes() == before
    assert read_checkpoint(checkpoint)["coordinator"]["totals"]["agent_steps"] > 0


@needs_metadrive
@pytest.mark.long
def test_a_metadrive_run_resumes_with_fresh_episodes(tmp_path):
    small = ("--agents", 4, "--steps", 2000, "--set", "shards=1", "--set", "fragment_steps=50")
    traced = ("--set", "trace_replicas=[0]", *FREQUENT_CHECKPOINTS)
    process = start_jostle("train", "metadrive:intersection", *small, *traced, "--out", tmp_path)
    stop_process(process, (tmp_path / "checkpoint.safetensors").exists, signal.SIGINT)
    assert resume(tmp_path)["agent_steps"] >= 2000
    events = map(json.loads, (tmp_path / "trace.jsonl").read_text().splitlines())
    first, second = (event["setup"]["seed"] for event in events if event["event"] == "world")
    assert first != second
    assert replay(tmp_path / "trace.jsonl", verify=True)["verified"]


@pytest.mark.parametrize(
    ("budget", "ramp"),
    [({"minutes": 1}, 0.6), ({"steps": 15_000_000}, 0.4), ({}, 0.25)],
)
def test_penalty_ramp_is_longer_in_a_short_run(budget, ramp):
    settings = resolve_settings("traffic:intersection", budget | {"device": "cpu"})[0].settings
    assert settings.penalties.ramp == pytest.approx(ramp)


@pytest.mark.parametrize(("millions", "lr_decay_fraction"), [(5, 0.3), (14, 0.5), (70, 0.9)])
def test_lr_decay_starts_after_seven_million_steps(millions, lr_decay_fraction):
    settings = resolve_settings("traffic:intersection", {"steps": millions * 1_000_000})[0].settings
    assert settings.ppo.lr_decay_fraction == pytest.approx(lr_decay_fraction)
