"""Benchmarks of training speed, the `traffic` step and actor overhead in the driving scenes."""

import itertools
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from jostle.agents import load
from jostle.agents.neural.perception import ObservationPreprocessor
from jostle.agents.neural.policy import Policy
from jostle.agents.population import read_population
from jostle.runtime.messages import CollectFragment, OpenShard
from jostle.runtime.processes import supervisor
from jostle.runtime.processes.supervisor import Supervisor
from jostle.runtime.training.episode_statistics import count_agent_steps
from jostle.tools.benchmarks.command_latency import time_command
from jostle.tools.benchmarks.usage import ResourceMonitor
from jostle.tools.evaluation.evaluate import evaluate
from jostle.tools.evaluation.groups import build_assignment
from jostle.tools.evaluation.rollout import compute_fragment_steps
from jostle.tools.training.train import train
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import open_world

REPLICAS = 96  # as in default training at the intersection
WARM_UP_STEPS = 20
STEPS = 500
STOCK_STEPS = 200
SHORT_TRAINING_MINUTES = 0.43  # half a minute, less four seconds for starting and saving
_SHORT_TRAINING_SEEDS = itertools.count(10)  # a new seed per repeat; none was used in tuning


def measure_training() -> dict[str, float]:
    """Measure default CoPO training at the intersection against stock MetaDrive's bare step."""
    with tempfile.TemporaryDirectory() as scratch:
        train("traffic:intersection", Path(scratch, "compile"), steps=1)
        with ResourceMonitor() as usage:
            run = train("traffic:intersection", Path(scratch, "run"), minutes=0.25)
    steps_per_s = run["agent_steps"] / run["seconds"]
    stock_steps_per_s = measure_stock_speed("intersection")
    return {
        "training_steps_per_s": steps_per_s,
        "stock_steps_per_s": stock_steps_per_s,
        "ratio": steps_per_s / stock_steps_per_s,
        "peak_mb": usage.peak_mb,
    }


def measure_short_training() -> dict[str, float]:
    """Run `jostle train` for half a minute in total, and evaluate the result in MetaDrive."""
    with tempfile.TemporaryDirectory() as scratch:
        train("traffic:intersection", Path(scratch, "compile"), steps=1)
        run = Path(scratch, "run")
        seed = next(_SHORT_TRAINING_SEEDS)
        budget = "--minutes", SHORT_TRAINING_MINUTES, "--seed", seed
        seconds = time_command("train", "traffic:intersection", *budget, "--out", run)
        fast = {"world": {"fast": True}}
        scores = evaluate(run, "metadrive:intersection", episodes=6, seed=707, config=fast)
    metrics = {name: scores[name] for name in ("success_rate", "arrivals_per_episode")}
    return metrics | {
        "command_s": seconds,
        "stock_steps": seconds * measure_stock_speed("intersection"),
    }


def measure_traffic_step() -> dict[str, float]:
    """Measure the `traffic` step on one core against stock MetaDrive's, in every scene."""
    metrics: dict[str, float] = {}
    for scene in SCENES:
        steps_per_s = _measure_plain_loop(scene)[0]
        stock_steps_per_s = measure_stock_speed(scene)
        metrics |= {
            f"{scene}_steps_per_s": steps_per_s,
            f"{scene}_stock_steps_per_s": stock_steps_per_s,
            f"{scene}_ratio": steps_per_s / stock_steps_per_s,
        }
    return metrics


def measure_actor_overhead() -> dict[str, float]:
    """Measure the cost of actors, messages and a world process over the same kernels in a loop."""
    metrics: dict[str, float] = {}
    for replicas in (REPLICAS, 4 * REPLICAS):
        actor_steps_per_s = _measure_actor_speed(replicas)
        plain_steps_per_s = _measure_plain_loop("intersection", replicas)[1]
        metrics |= {
            f"{replicas}_replicas_steps_per_s": actor_steps_per_s,
            f"{replicas}_replicas_plain_steps_per_s": plain_steps_per_s,
            f"{replicas}_replicas_extra_time_rate": plain_steps_per_s / actor_steps_per_s - 1,
        }
    return metrics


def _measure_actor_speed(replicas: int) -> float:
    """Return the agent-steps per second of one shard, with an evaluation's fragment length."""
    world = open_world(WorldSetup("traffic:intersection", replicas=replicas))
    open_request = OpenShard(world.setup, world.spec, [build_assignment("intersection", world)])
    request = CollectFragment(compute_fragment_steps(world))

    async def run_fragments() -> float:
        with closing(Supervisor(open_request)) as shard:
            await shard.collect_fragment(CollectFragment(WARM_UP_STEPS))
            started = time.perf_counter()
            agent_steps = 0
            for _ in range(STEPS // request.steps):
                agent_steps += count_agent_steps((await shard.collect_fragment(request)).ledger)
            return agent_steps / (time.perf_counter() - started)

    return supervisor.run_async(run_fragments)


def measure_stock_speed(scene: str) -> float:
    """Return the agent-steps per CPU-second of MetaDrive's `step`, with the shipped population."""
    setup = open_world(WorldSetup(f"metadrive:{scene}")).setup  # raises if MetaDrive is absent
    from jostle.worlds.metadrive.patches import start_env

    scenario = parse_scenario(setup)
    drivers = load(scene)
    env, observations = start_env(scenario, map_seed=scenario.get_map_seed(0))
    agent_steps = 0
    seconds = 0.0
    with closing(env), threadpool_limits(1):  # idle BLAS threads would spin and distort the timing
        for _ in range(STOCK_STEPS):
            actions = drivers.act({name: observations[name] for name in env.agents})
            started = time.thread_time()
            observations, *_ = env.step(actions)
            seconds += time.thread_time() - started
            agent_steps += len(actions)
    return agent_steps / seconds


def _measure_plain_loop(scene: str, replicas: int = REPLICAS) -> tuple[float, float]:
    """Return the agent-steps per second without actors: of `step` alone, and with the policy."""
    world = open_world(WorldSetup(f"traffic:{scene}", replicas=replicas))
    policy = Policy(read_population(scene))
    seats = world.spec.seats
    preprocessor = ObservationPreprocessor(policy, range(replicas * seats), 0)
    rows = world.reset()
    samples = []
    with threadpool_limits(1):
        for _ in range(WARM_UP_STEPS + STEPS):
            started = time.perf_counter()
            lives = rows.replica * seats + rows.seat, rows.life, rows.status, rows.observation
            policy_inputs = preprocessor.compute_inputs(policy, *lives)
            actions = policy.sample_actions(
                policy_inputs.inputs, policy_inputs.action_noise, rows.status, 0
            ).actions
            decided = time.perf_counter()
            rows = world.step(actions)
            stepped = time.perf_counter()
            samples.append((len(actions), stepped - decided, stepped - started))
    agent_steps, stepping_s, total_s = np.sum(samples[WARM_UP_STEPS:], axis=0)
    return agent_steps / stepping_s, agent_steps / total_s
