"""Sweeps and remote shards on a real cluster. The file's name excludes it from plain `pytest`."""

import json
import signal

import pytest
from commands import run_jostle, run_jostle_json, start_jostle, wait_until

SHARD = "jostle.runtime.shard"
JOB = "jostle.tools.sweeps.worker"
RUN = (
    *("train", "python:fake_worlds.DonationWorld", "--steps", 40_000, "--device", "cpu"),
    *("--set", "fragment_steps=32", "--set", "ppo.epochs=1"),
    *("--set", "shards=2", "--set", "replicas=4", "--set", "checkpoint_seconds=0.2"),
)
SWEEP = """
world = "grid:room"
seeds = [0, 1, 2]
[train]
steps = 1_500_000
replicas = 512
checkpoint_seconds = 0.2
"""


@pytest.fixture(scope="module")
def local_weights(tmp_path_factory):
    return run_jostle_json(*RUN, "--out", tmp_path_factory.mktemp("local"))["weights_sha256"]


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("file") / "sweep.toml"
    path.write_text(SWEEP)
    return path


@pytest.fixture(scope="module")
def local_rows(tmp_path_factory, sweep_file):
    run_jostle_json("sweep", sweep_file, "--out", directory := tmp_path_factory.mktemp("local"))
    return read_deterministic_rows(directory)


def read_deterministic_rows(directory):
    return [
        (row["name"], row["training"]["weights_sha256"], row["scores"] | {"seconds": None})
        for row in json.loads((directory / "results.json").read_text())["rows"]
    ]


def start_run(cluster, directory):
    """Start a run, and return its process once it has a checkpoint and a shard on each node."""
    process = start_jostle(
        *RUN, "--set", f"cluster='{cluster.address}'", "--out", directory, "--json"
    )
    wait_until(
        lambda: (directory / "checkpoint.safetensors").exists() or process.poll() is not None
    )
    assert process.poll() is None, process.communicate()
    assert [
        len(cluster.find_processes(node, SHARD)) for node in (cluster.head, cluster.second)
    ] == [1, 1]
    return process


def start_sweep(cluster, file, directory):
    """Start a sweep, and return its process once each node has a job with a checkpoint."""
    process = start_jostle(
        "sweep", file, "--out", directory, "--cluster", cluster.address, "--json"
    )
    wait_until(lambda: len(list(directory.glob("runs/*/checkpoint.*"))) == 2 or process.poll())
    assert process.poll() is None, process.communicate()
    assert [len(cluster.find_processes(node, JOB)) for node in (cluster.head, cluster.second)] == [
        1,
        1,
    ]
    return process


def wait_for_result(process, status=0):
    output, errors = process.communicate(timeout=600)
    assert (process.returncode, "Traceback" in errors) == (status, False), errors
    return json.loads(output)


def wait_until_idle(cluster):
    nodes = list(filter(None, (cluster.head, cluster.second)))
    wait_until(
        lambda: not any(cluster.find_processes(node, "jostle.") for node in nodes), timeout_s=60
    )


def test_remote_shards_give_the_weights_of_local_ones(cluster, local_weights):
    result = wait_for_result(start_run(cluster, cluster.head_only_directory / "run"))
    assert (result["weights_sha256"], result["faults"]) == (local_weights, 0)
    wait_until_idle(cluster)


def test_a_sweep_on_the_cluster_gives_the_local_results(cluster, sweep_file, local_rows, tmp_path):
    assert wait_for_result(start_sweep(cluster, sweep_file, tmp_path))["failed"] == []
    assert read_deterministic_rows(tmp_path) == local_rows
    wait_until_idle(cluster)


def test_directory_not_shared_by_a_node_is_rejected(cluster, sweep_file):
    directory = cluster.head_only_directory / "sweep"
    status, _, errors = run_jostle(
        "sweep", sweep_file, "--out", directory, "--cluster", cluster.address
    )
    assert (status, f"192.0.2.2 does not see {directory}" in errors) == (2, True)
    assert not (directory / "runs").exists()


def test_a_remote_agent_that_keeps_failing_stops_the_run_and_is_named(cluster, tmp_path):
    remote = (
        "--set",
        f"cluster='{cluster.address}'",
        "--agent-class",
        "fake_worlds.AlwaysRaisingAgent",
    )
    status, _, errors = run_jostle(
        "train", "python:fake_worlds.DonationWorld", "--algo", "own", *remote, "--out", tmp_path
    )
    assert (status, "out of ideas" in errors, "Traceback" in errors) == (1, True, False)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_job_on_any_node(cluster, sweep_file, tmp_path, signal_number):
    process = start_sweep(cluster, sweep_file, tmp_path)
    process.send_signal(signal_number)
    process.communicate(timeout=60)
    wait_until_idle(cluster)
    assert len(list(tmp_path.glob("runs/*"))) == 2  # the third was waiting, and never starts


def test_a_sweep_resumes_after_the_loss_of_a_node(cluster, sweep_file, local_rows, tmp_path):
    process = start_sweep(cluster, sweep_file, tmp_path)
    cluster.kill_second()
    assert len(wait_for_result(process, status=1)["failed"]) == 1
    resumed = run_jostle_json("sweep", sweep_file, "--out", tmp_path, "--cluster", cluster.address)
    assert (resumed["failed"], resumed["jobs_run"]) == ([], 2)
    assert read_deterministic_rows(tmp_path) == local_rows


def test_run_survives_a_disconnected_node(cluster, tmp_path):
    process = start_run(cluster, tmp_path)
    cluster.disconnect_second()
    result = wait_for_result(process)
    cluster.kill_second()
    assert (result["finished"], result["faults"]) == (True, 1)
    wait_until_idle(cluster)


def test_a_run_killed_along_with_a_node_resumes_on_the_other(cluster, tmp_path):
    process = start_run(cluster, tmp_path)
    process.kill()
    cluster.kill_second()
    process.communicate()
    wait_until_idle(cluster)
    # Its weights may differ: a shard sent to the node before Ray misses it counts as a fault.
    assert run_jostle_json("resume", tmp_path)["agent_steps"] >= 40_000
    assert '"resumed"' in (tmp_path / "trace.jsonl").read_text()
