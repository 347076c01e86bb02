import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from jostle.tools.benchmarks import driving, roads, suite
from jostle.tools.benchmarks.grid_baseline import train_baseline
from jostle.tools.benchmarks.usage import ResourceMonitor
from jostle.tools.text_output import format_result


def test_a_benchmark_prints_the_median_and_range_of_its_repeats(monkeypatch):
    rates = iter(np.array([0.5, 0.1, 0.2]))

    def measure_fake():
        """Three made-up runs."""
        return {"extra_time_rate": next(rates)}

    monkeypatch.setattr(driving, "measure_actor_overhead", measure_fake)
    *_, median, value_range = format_result(suite.bench("actors")).splitlines()
    assert median.endswith(" 20.0%")
    assert value_range.endswith(" 10.0% to 50.0%")


def test_baseline_q_learning_loop_converges():
    assert train_baseline(20_000).episode_steps > 15
    assert 7 < train_baseline(1_000_000).episode_steps < 10


def test_peak_memory_counts_child_processes():
    with ResourceMonitor() as baseline:
        pass
    allocating_command = [sys.executable, "-c", "held = b'x' * 200_000_000; input()"]
    with (
        subprocess.Popen(allocating_command, stdin=subprocess.PIPE) as child,
        ResourceMonitor() as usage,
    ):
        deadline = time.monotonic() + 30
        while usage.peak_mb < baseline.peak_mb + 190 and time.monotonic() < deadline:
            time.sleep(0.05)
        child.communicate(b"\n")
    assert usage.peak_mb >= baseline.peak_mb + 190


@pytest.mark.slow
def test_processor_time_counts_a_grandchild_that_is_killed():
    busy_script = (
        "import time\nwhile time.process_time() < 0.5: pass\nprint(flush=True); time.sleep(60)"
    )
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, busy_script]
    with (
        ResourceMonitor() as usage,
        subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as shell,
    ):
        shell.stdout.readline()
        time.sleep(1)
        os.killpg(shell.pid, signal.SIGKILL)
    assert usage.cpu_s > 0.45


@pytest.mark.slow
@pytest.mark.long
def test_city_benchmark_runs_both_sumo_and_jostle():
    metrics = roads.measure_grid_city({"vehicles_per_hour": 600, "end": 10})
    assert metrics["1_to_sublane_ratio"] > 0
    assert metrics["64_to_default_ratio"] > 0
