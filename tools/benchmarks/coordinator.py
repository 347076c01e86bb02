"""Benchmarks the coordinator's host time, which limits training however fast the device is."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from jostle.learners.ppo import Critics, PpoLearner
from jostle.learners.ppo.critics import View
from jostle.learners.protocol import Batch
from jostle.runtime.training.batches import RolloutBatcher
from jostle.runtime.training.coordinator import Coordinator
from jostle.tools.config.methods import Copo
from jostle.tools.training.train import train

WORLD = "traffic:intersection"
STEPS = 1_000_000
# Four times the default batch, as in a long run on a GPU. The shipped driver keeps the seats full.
CONFIG = {
    "init_from": "intersection",
    "replicas": 384,
    "ppo": {"minibatch": 4096, "critic_warm_up": 0},
    "lcf": {"samples": 8192},
}


class _HostOnlyCritics(Critics):
    def predict_values(self, view: View, row_count: int) -> Tensor:
        return torch.zeros(row_count, 3)

    def fit_minibatch(
        self, inputs: Tensor, target: Tensor, weight: Tensor, coefficients: Tensor
    ) -> Tensor:
        return torch.zeros(())


class _HostOnlyLearner(PpoLearner):
    """Omits what a GPU would do: gathering the networks' inputs, and their arithmetic."""

    critics = _HostOnlyCritics

    def learn(self, batch: Batch, progress: float) -> dict[str, float]:
        inputs = np.zeros((len(batch["inputs"]), 1), np.float32)
        return super().learn(batch | {"inputs": inputs}, progress)

    def _step_policy(self, coefficients: Tensor, *columns: Tensor) -> Tensor:
        return torch.zeros(2, *columns[0].shape)

    def _compute_lcf_gradient(self, *sample_fields: Tensor) -> Tensor:
        return torch.zeros(3, sum(map(Tensor.numel, self._policy_optimizer.weights[-2:])))


class HostOnlyCopo(Copo):
    """CoPO that does all of its host work, but does not run its networks and so does not learn."""

    def learner_class(self) -> type[PpoLearner]:
        return _HostOnlyLearner


@contextmanager
def record_durations(
    owner: type, method_name: str, clock: Callable[[], float]
) -> Iterator[list[float]]:
    """Yield a list that gains the duration by `clock` of each call of a method of `owner`."""
    durations_s: list[float] = []
    method = getattr(owner, method_name)

    def call_timed(*arguments: Any) -> Any:
        started = clock()
        result = method(*arguments)
        durations_s.append(clock() - started)
        return result

    with patch.object(owner, method_name, call_timed):
        yield durations_s


def measure_host_time() -> dict[str, float]:
    """Measure the coordinator's CPU time for each agent-step, without the networks' arithmetic.

    Returns:
        The median nanoseconds in the thread that updates, which are serial; and in the thread that
        batches, which overlap the updates.
    """
    algo = f"python:{__name__}.HostOnlyCopo"
    with (
        tempfile.TemporaryDirectory() as scratch,
        record_durations(Coordinator, "_run_update", time.thread_time) as update_s,
        record_durations(RolloutBatcher, "batch", time.thread_time) as batching_s,
    ):
        run = train(
            WORLD, Path(scratch, "run"), algo=algo, steps=STEPS, config=CONFIG, device="cpu"
        )
    steps_per_update = run["agent_steps"] / run["updates"]
    return {
        "serial_ns_per_step": 1e9 * np.median(update_s) / steps_per_update,
        "batching_ns_per_step": 1e9 * np.median(batching_s) / steps_per_update,
    }
