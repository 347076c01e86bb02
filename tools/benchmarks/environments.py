"""Benchmarks of `vector_env`'s overhead, and of training speed against Stable-Baselines3."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from psutil import Process

from jostle.tools.benchmarks.usage import ResourceMonitor
from jostle.tools.evaluation.evaluate import evaluate
from jostle.tools.training.train import train
from jostle.worlds import vector_env
from jostle.worlds.arrays import Array
from jostle.worlds.common.optional_dependencies import require_library
from jostle.worlds.common.plugins import import_object
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import open_world

VECTOR_STEPS = 200
SPREAD_MODULE = "mpe2.simple_spread_v4"
BASELINE_STEPS = 200_000
BUDGET_MULTIPLIERS = (1 / 4, 1 / 2, 1, 2)  # of BASELINE_STEPS; each is a separate run
EVALUATION_EPISODES = 200


def measure_vector_overhead() -> dict[str, float]:
    """Measure the speed of `vector_env` relative to its unwrapped world, at several batch sizes."""
    cases = [("traffic:intersection", replicas) for replicas in (4, 64, 512)] + [("roads:town", 64)]
    return {
        f"{name.split(':')[0]}_{count}_speed_rate": measure_relative_speed(name, count)
        for name, count in cases
    }


def measure_relative_speed(name: str, replicas: int) -> float:
    """Return the median step time of the world `name` divided by that of its `vector_env`."""
    env = vector_env(name, replicas=replicas)
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    world = open_world(env.setup)
    rows = world.reset()
    durations = []
    for _ in range(VECTOR_STEPS):
        actions = rng.uniform((-0.2, 0), (0.2, 0.6), (env.num_envs, 2)).astype(np.float32)
        deciding_actions = actions[(rows.replica * env.seats + rows.seat)[rows.deciding]]
        started = time.thread_time()
        rows = world.step(deciding_actions)
        world_finished = time.thread_time()
        env.step(actions)
        durations.append((world_finished - started, time.thread_time() - world_finished))
    bare_s, wrapped_s = np.median(durations, axis=0)
    return float(bare_s / wrapped_s)


def compare_on_spread(baseline_steps: int = BASELINE_STEPS) -> dict[str, float]:
    """Measure how long default training takes to match Stable-Baselines3 on simple_spread.

    Args:
        baseline_steps: Stable-Baselines3's budget in agent-steps.

    Raises:
        InputError: Stable-Baselines3, SuperSuit or mpe2 is not installed.
    """
    for library in ("stable-baselines3", "supersuit", "mpe2"):
        require_library(library, "this benchmark", "pip install mpe2 and jostle's `trainers` extra")
    world = f"pettingzoo:{SPREAD_MODULE}"
    baseline_s, baseline_cpu_s, baseline_return = _train_stable_baselines(baseline_steps)
    with tempfile.TemporaryDirectory() as temp_directory:
        train(world, Path(temp_directory, "compile"), steps=2000)
        for steps in (round(multiplier * baseline_steps) for multiplier in BUDGET_MULTIPLIERS):
            started = time.perf_counter()
            with ResourceMonitor() as usage:
                train(world, run := Path(temp_directory, str(steps)), steps=steps)
            seconds = time.perf_counter() - started
            mean_return = evaluate(run, world, episodes=EVALUATION_EPISODES)["mean_return"]
            if mean_return >= baseline_return:
                break
    return {
        "peer_steps": baseline_steps,
        "peer_s": baseline_s,
        "peer_return": baseline_return,
        "steps": steps,
        "training_s": seconds,
        "return": mean_return,
        "ratio": baseline_s / seconds if mean_return >= baseline_return else 0,
        "cpu_ratio": baseline_cpu_s / usage.cpu_s if mean_return >= baseline_return else 0,
    }


def _train_stable_baselines(steps: int) -> tuple[float, float, float]:
    """Train its PPO, and return the wall time and CPU time in seconds, and the mean return.

    The return is the better of the sampled and the deterministic policy's. The environments run in
    two processes. Rollouts are shorter than the default, with which there would be only five
    updates.
    """
    import supersuit
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    vector_environment = supersuit.pettingzoo_env_to_vec_env_v1(
        import_object(SPREAD_MODULE).parallel_env()
    )
    with closing(
        supersuit.concat_vec_envs_v1(vector_environment, 8, 2, "stable_baselines3")
    ) as env:
        model = PPO("MlpPolicy", env, 1e-3, n_steps=128, batch_size=256, device="cpu")
        env.reset()  # waits for the worker processes to start
        started = time.perf_counter()
        started_cpu_s = sum(sum(child.cpu_times()[:2]) for child in Process().children(True))
        with ResourceMonitor() as usage:
            model.learn(steps)
        seconds = time.perf_counter() - started
    policies = (partial(model.predict, deterministic=greedy) for greedy in (False, True))
    return seconds, usage.cpu_s - started_cpu_s, max(map(_evaluate_policy, policies))


def _evaluate_policy(predict: Callable[[Array], tuple[Array, object]]) -> float:
    """Return the mean return of `predict`, over the same episodes that `evaluate` runs."""
    with closing(
        open_world(WorldSetup(f"pettingzoo:{SPREAD_MODULE}", replicas=EVALUATION_EPISODES))
    ) as world:
        rows = world.reset()
        total_reward = 0.0
        while not world.over:
            rows = world.step(predict(rows.observation[rows.deciding])[0])
            total_reward += float(rows.reward.sum())
    return total_reward / (EVALUATION_EPISODES * world.spec.seats)
