"""Benchmarks of the grid world: tabular training speed, and throughput with many actors."""

import tempfile
import time
from pathlib import Path

import trio

from jostle.tools.benchmarks.grid_baseline import train_baseline
from jostle.tools.benchmarks.usage import ResourceMonitor
from jostle.tools.evaluation.evaluate import evaluate
from jostle.tools.training.train import train

WORLD_BY_AGENT_COUNT = {200: "grid:room", 2_000: "grid:room", 20_000: "grid:arena"}
ROUND_TRIP_COUNT = 100_000


def measure_tabular_training() -> dict[str, float]:
    """Time Q-learning through the actors and in a plain Python loop, for equal step counts."""
    with tempfile.TemporaryDirectory() as temp_directory:
        train("grid:room", Path(temp_directory, "compile"), steps=1)
        started = time.perf_counter()
        run = train("grid:room", Path(temp_directory, "run"))
        with_start_up_s = time.perf_counter() - started
    started = time.perf_counter()
    baseline = train_baseline(run["agent_steps"])
    baseline_s = time.perf_counter() - started
    return {
        "actors_s": run["seconds"],
        "actors_with_start_up_s": with_start_up_s,
        "plain_loop_s": baseline_s,
        "actors_steps_per_s": run["agent_steps"] / run["seconds"],
        "plain_loop_steps_per_s": baseline.agent_steps / baseline_s,
        "speed_ratio": baseline_s / run["seconds"],
    }


def measure_actor_throughput() -> dict[str, float]:
    """Measure agent-steps per second with 200, 2,000 and 20,000 actors, at one row per message."""
    evaluate("evacuation", "grid:room")  # compiles the kernels
    round_trips_per_s = trio.run(_measure_channel_round_trips)
    metrics = {"bare_round_trips_per_s": round_trips_per_s}
    for agents, world in WORLD_BY_AGENT_COUNT.items():
        with ResourceMonitor() as usage:
            result = evaluate("evacuation", world, agents=agents, episodes=1)
        metrics[f"{agents}_steps_per_s"] = result["agent_steps"] / result["seconds"]
        metrics[f"{agents}_to_bare_ratio"] = metrics[f"{agents}_steps_per_s"] / round_trips_per_s
        metrics[f"{agents}_peak_mb"] = usage.peak_mb
    batched_result = evaluate("evacuation", WORLD_BY_AGENT_COUNT[200], agents=200, episodes=10)
    metrics["200_in_10_episodes_steps_per_s"] = (
        batched_result["agent_steps"] / batched_result["seconds"]
    )
    metrics["20000_to_2000_ratio"] = metrics["20000_steps_per_s"] / metrics["2000_steps_per_s"]
    return metrics


async def _measure_channel_round_trips() -> float:
    """Return the round trips per second between two idle trio tasks, over memory channels."""
    request_sender, request_receiver = trio.open_memory_channel[int](1)
    reply_sender, reply_receiver = trio.open_memory_channel[int](1)

    async def echo_requests() -> None:
        async for number in request_receiver:
            reply_sender.send_nowait(number)

    async with trio.open_nursery() as nursery, request_sender:
        nursery.start_soon(echo_requests)
        started = time.perf_counter()
        for number in range(ROUND_TRIP_COUNT):
            request_sender.send_nowait(number)
            await reply_receiver.receive()
    return ROUND_TRIP_COUNT / (time.perf_counter() - started)
