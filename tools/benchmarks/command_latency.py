"""Benchmark the wall time of commands and interfaces other than long training."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jostle.agents import load
from jostle.tools.ego import EgoEnv, ego_env
from jostle.tools.evaluation.evaluate import evaluate
from jostle.tools.signal_handling import Interrupted
from jostle.tools.training.run_directory import RunDirectory
from jostle.tools.training.train import train

COMMAND = [sys.executable, "-P", "-m", "jostle.tools"]
TOWN_SIZES = (4, 13)


def time_command(*arguments: object, **environment: str) -> float:
    """Run `jostle` with extra `environment` variables, and return its wall time in seconds.

    Raises:
        subprocess.CalledProcessError: The command failed.
    """
    command = [*COMMAND, *map(str, arguments)]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - started


def measure_start_up() -> dict[str, float]:
    """Time `--help` and a one-update training run, with a cold and a warm kernel cache."""
    with tempfile.TemporaryDirectory() as temp_directory:
        train_arguments = "train", "traffic:intersection", "--steps", 1, "--out"
        cold_s, warm_s = (
            time_command(
                *train_arguments,
                Path(temp_directory, run),
                NUMBA_CACHE_DIR=f"{temp_directory}/kernels",
            )
            for run in ("cold", "warm")
        )
    metrics = {"help_s": time_command("--help"), "train_one_update_s": warm_s}
    return metrics | {"compiling_s": cold_s - warm_s}


def measure_interfaces() -> dict[str, float]:
    """Time eval, replay, resume and inference at a typical size, and at ten times that size."""
    metrics = {}
    with tempfile.TemporaryDirectory() as temp_directory:
        eval_arguments = "eval", "intersection", "--world", "traffic:intersection"
        time_command(*eval_arguments)  # compiles the kernels
        for episodes in (10, 100):
            metrics[f"eval_{episodes}_episodes_s"] = time_command(
                *eval_arguments, "--episodes", episodes
            )
        for episodes in (1, 10):
            trace = Path(temp_directory, f"{episodes}.jsonl.gz")
            gif = Path(temp_directory, f"{episodes}.gif")
            commands = {
                "eval_and_trace": (*eval_arguments, "--episodes", episodes, "--trace", trace),
                "replay": ("replay", trace),
                "verify": ("replay", trace, "--verify"),
                "gif": ("replay", trace, "--gif", gif),
            }
            for name, arguments in commands.items():
                metrics[f"{name}_{episodes}_episodes_s"] = time_command(*arguments)
        for replicas in (96, 960):
            _create_interrupted_run(run := Path(temp_directory, f"{replicas}"), replicas)
            metrics[f"resume_{replicas}_replicas_s"] = time_command("resume", run)
    for car_count in (30, 300):
        observations = dict(enumerate(np.random.default_rng(0).random((car_count, 91), np.float32)))
        act = partial(load("intersection").act, observations)
        metrics[f"act_{car_count}_cars_us"] = 1e4 * min(timeit.repeat(act, number=100))
    return metrics


def measure_road_files() -> dict[str, float]:
    """Time five simulated minutes of `city` and its outputs, in a small and a large town."""
    metrics = {}
    time_command("eval", "city", "--world", "roads:town", "--set", "world.end=1")  # compiles
    for size in TOWN_SIZES:
        town: dict[str, Any] = {"town_size": size, "vehicles_per_hour": 60 * size**2, "end": 300}
        eval_arguments = ["eval", "city", "--world", "roads:town"]
        eval_arguments += [f"--set=world.{key}={value}" for key, value in town.items()]
        with tempfile.TemporaryDirectory() as temp_directory:
            trace = Path(temp_directory, "trace.jsonl.gz")
            page = Path(temp_directory, "page.html")
            commands = {
                "load": (*eval_arguments, "--set", "world.end=1"),
                "eval": eval_arguments,
                "eval_and_fcd": (*eval_arguments, "--fcd", Path(temp_directory, "fcd.xml")),
                "eval_and_trace": (*eval_arguments, "--trace", trace),
                "report": ("report", trace, "--out", page),
            }
            for name, arguments in commands.items():
                metrics[f"{name}_{size}_streets_s"] = time_command(*arguments)
        with closing(ego_env("roads:town", traffic="city", **town)) as env:
            metrics[f"ego_step_{size}_streets_ms"] = 1e3 * _time_ego_step(env)
    return metrics


def _time_ego_step(env: EgoEnv) -> float:
    """Return the median time in seconds of a step in which the ego vehicle brakes."""
    env.reset(seed=0)
    durations = []
    for _ in range(200):
        started = time.perf_counter()
        _, _, terminated, truncated, _ = env.step([0, -1])
        durations.append(time.perf_counter() - started)
        if terminated or truncated:
            env.reset()
    return float(np.median(durations))


def _create_interrupted_run(run: Path, replicas: int) -> None:
    """Leave a checkpoint in `run` with one update to go.

    The budget takes two fragments, and a signal sent after the first is handled after the second.
    """
    pending_signals = [signal.SIGINT]

    def send_interrupt(_: object) -> None:
        if pending_signals:
            signal.raise_signal(pending_signals.pop())

    config = {"agents": 30, "replicas": replicas, "fragment_steps": 8}
    with suppress(Interrupted):
        steps = math.prod(config.values()) + 1
        train("traffic:intersection", run, steps=steps, config=config, watch=send_interrupt)
    assert RunDirectory(run).checkpoint_path.exists()


def measure_tracing() -> dict[str, float]:
    """Time an evaluation in MetaDrive with and without a compressed trace."""
    run_evaluation = partial(evaluate, "intersection", "metadrive:intersection", episodes=2)
    with tempfile.TemporaryDirectory() as temp_directory:
        plain = run_evaluation()
        traced = run_evaluation(trace=Path(temp_directory, "trace.jsonl.gz"))
    return {
        "plain_s": plain["seconds"],
        "traced_s": traced["seconds"],
        "extra_time_rate": traced["seconds"] / plain["seconds"] - 1,
    }
