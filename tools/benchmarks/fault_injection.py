"""A soak test that sends SIGKILL to a training run at random times."""

import json
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from jostle.runtime.training.checkpoints import read_checkpoint
from jostle.tools.benchmarks.command_latency import COMMAND
from jostle.tools.training.run_directory import RunDirectory

KILL_COUNT = 50
CHECKPOINT_S = 1.0
MAX_WAIT_S = 2.5
STEPS = 500_000


def measure_kill_recovery() -> dict[str, float]:
    """Kill the main process or a world process 50 times, and measure lost time and orphans.

    Raises:
        AssertionError: A `train` or `resume` command exited with an error.
    """
    rng = random.Random(0)
    metrics = dict.fromkeys(["main_kills", "world_kills", "runs", "most_lost_s", "orphans"], 0.0)
    with tempfile.TemporaryDirectory() as temp_directory:
        while metrics["main_kills"] + metrics["world_kills"] < KILL_COUNT:
            metrics["runs"] += 1
            run = RunDirectory(Path(temp_directory, f"{metrics['runs']:g}"))
            while not run.result_path.exists():
                _run_until_killed(run, rng, metrics)
    return metrics


def _run_until_killed(run: RunDirectory, rng: random.Random, metrics: dict[str, float]) -> None:
    """Start or resume `run`, and inject kills until its main process dies or finishes."""
    settings = "--set", "replicas=16", "--set", f"checkpoint_seconds={CHECKPOINT_S}"
    train_arguments = "train", "traffic:intersection", "--steps", str(STEPS), *settings, "--out"
    command = [
        *COMMAND,
        *(["resume"] if run.settings_path.exists() else train_arguments),
        str(run.path),
    ]
    descendants: set[psutil.Process] = set()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as main:
        while metrics["main_kills"] + metrics["world_kills"] < KILL_COUNT:
            time.sleep(rng.uniform(0, MAX_WAIT_S))
            if main.poll() is not None:
                break
            with suppress(psutil.NoSuchProcess):
                descendants |= set(main.children(recursive=True))
                worlds = [world for shard in main.children() for world in shard.children()]
                if worlds and rng.random() < 0.5:
                    rng.choice(worlds).kill()
                    metrics["world_kills"] += 1
                elif worlds or rng.random() < 0.2:  # rarely during start-up
                    main.kill()
                    metrics["main_kills"] += 1
                    break
    if main.returncode > 0:
        raise AssertionError(f"`{' '.join(command)}` failed with status {main.returncode}")
    _, survivors = psutil.wait_procs(descendants, timeout=2)
    metrics["orphans"] += sum(process.status() != psutil.STATUS_ZOMBIE for process in survivors)
    if not run.result_path.exists():
        metrics["most_lost_s"] = max(metrics["most_lost_s"], _compute_lost_seconds(run))


def _compute_lost_seconds(run: RunDirectory) -> float:
    """Return the training time between the run's last checkpoint and its last update."""
    lines = run.trace_path.read_text().split("\n")[:-1] if run.trace_path.exists() else []
    trained_s = max((json.loads(line).get("seconds", 0.0) for line in lines), default=0.0)
    if run.checkpoint_path.exists():
        trained_s -= read_checkpoint(run.checkpoint_path)["coordinator"]["totals"]["seconds"]
    return float(trained_s)
