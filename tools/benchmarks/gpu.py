"""Benchmarks training on a GPU: agreement with the CPU, throughput, and time by stage."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from jostle.agents.population import Population, read_population
from jostle.learners.ppo import PpoLearner
from jostle.learners.protocol import Batch, Learner
from jostle.runtime.errors import RunFailedError
from jostle.runtime.training.batches import RolloutBatcher
from jostle.tools.benchmarks.coordinator import WORLD, record_durations
from jostle.tools.config.defaults import resolve_settings
from jostle.tools.training.train import resume, train
from jostle.worlds.arrays import Floats

STEPS_PER_DEVICE = 200_000  # agent-steps before each change of device
MAX_RELATIVE_ERROR = 0.05  # between two devices' updates, relative to the update's norm


def measure_gpu(device: str = "cuda", minutes: float = 0.5) -> dict[str, float]:
    """Run default training at the intersection on `device`, and compare it with the CPU.

    Args:
        device: The torch device to measure.
        minutes: The length of its timed run. The CPU's run is a third as long.

    Returns:
        The relative error of its updates, both throughputs, and milliseconds for each stage.

    Raises:
        RunFailedError: If the relative error exceeds `MAX_RELATIVE_ERROR`.
    """
    default = resolve_settings(WORLD, {"device": device})[0].settings
    batch_settings = default.model_dump(
        include={"replicas": True, "ppo": {"minibatch"}, "lcf": {"samples"}}
    )
    with tempfile.TemporaryDirectory() as scratch:
        resumed_run = Path(scratch, "resumed")
        with patch.object(
            PpoLearner, "learn", autospec=True, side_effect=PpoLearner.learn
        ) as learn:
            train(WORLD, resumed_run, steps=STEPS_PER_DEVICE, device=device)
        _, last_batch, _ = learn.call_args.args
        for resume_device in ("cpu", device):
            resume(resumed_run, device=resume_device, more_steps=STEPS_PER_DEVICE)
        metrics = {"update_gap": _compare_updates(resumed_run, last_batch, device)}

        on_cpu = train(WORLD, Path(scratch, "cpu"), minutes=minutes / 3, device="cpu")
        with (
            record_durations(RolloutBatcher, "batch", time.perf_counter) as batching_s,
            record_durations(PpoLearner, "learn", time.perf_counter) as learning_s,
        ):
            gpu_run = Path(scratch, "gpu")
            run = train(WORLD, gpu_run, device=device, minutes=minutes, config=batch_settings)
    speed, cpu_speed = (result["agent_steps"] / result["seconds"] for result in (run, on_cpu))
    metrics |= {"steps_per_s": speed, "cpu_steps_per_s": cpu_speed, "ratio": speed / cpu_speed}
    metrics |= {"replicas": default.replicas, "round_ms": 1e3 * run["seconds"] / run["updates"]}
    return metrics | {
        "batching_ms": 1e3 * np.median(batching_s),
        "learning_ms": 1e3 * np.median(learning_s),
    }


def _compare_updates(run: Path, batch: Batch, device: str) -> float:
    """Return the relative error against the CPU of two updates with a device change between."""

    def create_learner(learner_device: str, population: Population) -> Learner:
        overrides = {"device": learner_device, "replicas": 1, "ppo": {"precision": "float32"}}
        return resolve_settings(WORLD, overrides)[0].learner(population)

    def compute_update(first: str, second: str) -> Floats:
        (before := create_learner(first, start)).learn(batch, 0.5)
        (after := create_learner(second, before.population)).restore(before.state())
        after.learn(batch, 0.5)
        return _flatten_weights(after.population) - _flatten_weights(start)

    start = read_population(run)
    expected = compute_update("cpu", "cpu")
    errors = [compute_update(*route) - expected for route in [(device, "cpu"), ("cpu", device)]]
    relative_error = float(max(map(np.linalg.norm, errors)) / np.linalg.norm(expected))
    if not relative_error <= MAX_RELATIVE_ERROR:
        raise RunFailedError(
            f"an update on {device} differs from the CPU's by {relative_error:.1%}"
        )
    return relative_error


def _flatten_weights(population: Population) -> Floats:
    arrays = population.arrays
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if "." in name])
