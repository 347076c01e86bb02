"""Tests the learner's GPU code path on a fake device."""

import json
import subprocess
import sys

import pytest
from commands import ENVIRONMENT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def device_results():
    command = [sys.executable, "-P", "-m", "device_checks"]
    return json.loads(subprocess.check_output(command, env=ENVIRONMENT))


def test_the_device_learns_as_the_cpu_does_and_each_resumes_the_other(device_results):
    assert len(device_results["errors"]) == 12
    assert max(device_results["errors"].values()) < 1e-5


def test_the_fake_device_detects_placement_mutations_that_pass_on_the_cpu(device_results):
    missed = [
        name for name, detected in device_results["detected"].items() if not detected["device"]
    ]
    assert len(device_results["detected"]) >= 6
    assert len(missed) <= 1, missed  # CUDA accepts indices on the host, so one mutation is harmless
    assert (
        sum(detected["cpu"] for detected in device_results["detected"].values())
        < len(device_results["detected"]) / 2
    )


def test_replayed_steps_follow_the_schedules_and_launch_few_operations(device_results):
    result = device_results["PpoLearner"]
    assert (result["warnings"], result["reads"]) == ([], 2)
    assert result["error"] < 1e-5
    assert result["operations"] < 200  # for four minibatches, each of about 200 without graphs


@pytest.mark.parametrize(
    ("learner", "reason"),
    [("ReadingLearner", "a read from the device"), ("CountingLearner", "first replay differs")],
)
def test_a_planted_fault_is_reported_and_the_step_runs_directly(device_results, learner, reason):
    result = device_results[learner]
    (warning,) = result["warnings"]
    assert reason in warning
    assert result["error"] < 1e-5


def test_an_overridden_objective_is_not_frozen_in_a_graph(device_results):
    result = device_results["ScheduledLearner"]
    assert result["warnings"] == []
    assert result["error"] < 1e-5
