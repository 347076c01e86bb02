"""Benchmarks of the `metadrive` world: the speed of the fast step, and memory over resets."""

import time
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from jostle.worlds.arrays import Floats
from jostle.worlds.driving.constants import HORIZON_STEPS
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.metadrive.world import MetaDriveWorld
from jostle.worlds.protocol import Rows, WorldSetup

_OBSERVATION_TOLERANCE = 0.01  # larger differences in an observation value are counted


class TimedRollout(NamedTuple):
    """The rows and actions of a rollout, and its speed."""

    rows: Rows  # of all steps, concatenated
    actions: list[Floats]
    agent_steps_per_second: float  # of CPU time within `step`


def compute_lane_keeping_actions(scene: str, observations: Floats) -> Floats:
    """Return [cars, 2] actions of a lane keeper that brakes late, to reach most outcomes."""
    sensors = SCENES[scene].sensors
    layout = sensors.layout
    heading_error, speed = observations[:, layout.motion][:, :2].T
    steering = 6 * (heading_error - 0.5)
    if not sensors.lane_line_ray_count:
        steering += 1.5 * (observations[:, layout.lane.start] - 0.5)
    ahead_m = observations[:, layout.lidar.start] * sensors.lidar_range_m
    throttle = np.clip(8 * (np.minimum(0.3, 0.05 + ahead_m / 40) - speed), -0.3, 1)
    return np.stack([steering.clip(-1, 1), throttle], axis=1).astype(np.float32)


def run_rollout(setup: WorldSetup, steps: int, actions: list[Floats] | None = None) -> TimedRollout:
    """Play a `metadrive` world for at most `steps` steps, and time its `step` calls.

    Args:
        setup: The world to open.
        steps: The maximum number of steps.
        actions: The actions of each step. By default, those of a noisy lane keeper.
    """
    scene = setup.name.partition(":")[2]
    rng = np.random.default_rng(setup.seed)
    applied_actions: list[Floats] = []
    seconds = []
    with closing(MetaDriveWorld(setup)) as world, threadpool_limits(1):
        history = [world.reset()]
        while len(applied_actions) < steps and not world.over:
            if actions is None:
                scripted_actions = compute_lane_keeping_actions(
                    scene, history[-1].observation[history[-1].deciding]
                )
                applied_actions.append(
                    scripted_actions + rng.normal(0, 0.1, scripted_actions.shape).astype(np.float32)
                )
            else:
                applied_actions.append(actions[len(applied_actions)])
            started = time.thread_time()
            history.append(world.step(applied_actions[-1]))
            seconds.append(time.thread_time() - started)
    # The first step loads the ray kernels, and the last may close the engine.
    speed = sum(map(len, applied_actions[1:-1])) / sum(seconds[1:-1])
    return TimedRollout(Rows.joined(history), applied_actions, speed)


def run_stock_and_fast(
    setup: WorldSetup, steps: int = 2 * HORIZON_STEPS
) -> tuple[TimedRollout, TimedRollout]:
    """Play an episode with MetaDrive's own step, then replay its actions with the fast step."""
    stock = run_rollout(replace(setup, options=setup.options | {"fast": False}), steps)
    fast = run_rollout(replace(setup, options=setup.options | {"fast": True}), steps, stock.actions)
    return stock, fast


def measure_fast_step(scenes: tuple[str, ...] = ("intersection", "tollgate")) -> dict[str, float]:
    """Measure the fast step's speed and observation error against the stock step, per scene.

    Raises:
        AssertionError: The fast step changed anything other than an observation.
    """
    metrics: dict[str, float] = {}
    for scene in scenes:
        stock, fast = run_stock_and_fast(WorldSetup(f"metadrive:{scene}"))
        pairs = dict(zip(Rows._fields, zip(stock.rows, fast.rows, strict=True), strict=True))
        observations = pairs.pop("observation")
        if differing_fields := [name for name, pair in pairs.items() if not np.array_equal(*pair)]:
            raise AssertionError(f"the fast step changed {differing_fields} in {scene}")
        metrics |= {
            f"{scene}_stock_agent_steps_per_s": stock.agent_steps_per_second,
            f"{scene}_fast_agent_steps_per_s": fast.agent_steps_per_second,
            f"{scene}_ratio": fast.agent_steps_per_second / stock.agent_steps_per_second,
            f"{scene}_values_off": float(
                (abs(np.subtract(*observations)) > _OBSERVATION_TOLERANCE).mean()
            ),
        }
    return metrics


def measure_reset_memory(resets: int = 600) -> dict[str, float]:
    """Measure memory in MB over resets of `metadrive:tollgate`.

    The default goes past the 512th reset, at which stock MetaDrive fails.
    """
    megabytes = []
    with closing(MetaDriveWorld(WorldSetup("metadrive:tollgate", agents=4))) as world:
        for _ in range(resets):
            rows = world.reset()
            for _ in range(5):
                rows = world.step(
                    compute_lane_keeping_actions("tollgate", rows.observation[rows.deciding])
                )
            megabytes.append(psutil.Process().memory_info().rss / 2**20)
    return {"first_20_resets_mb": max(megabytes[:20]), "last_20_resets_mb": max(megabytes[-20:])}
