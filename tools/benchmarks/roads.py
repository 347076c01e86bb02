"""Benchmarks of the `roads` world, and comparisons of `city` with SUMO.

`python -m jostle.tools.benchmarks.roads WORLD [KEY=VALUE ...]` compares the two on any network.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from jostle.tools.benchmarks.network_fixtures import make_shared_policy
from jostle.tools.benchmarks.sumo_baseline import SUBLANE_ARGUMENTS, simulate_in_sumo
from jostle.tools.benchmarks.usage import ResourceMonitor
from jostle.tools.config.settings import read_config
from jostle.tools.evaluation.evaluate import evaluate
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.sumo.binaries import run_sumo
from jostle.worlds.roads.world import RoadsWorld

VEHICLE_COUNTS = (500, 1500, 5000)
_TIMED_STEPS = 100
_GRID_ARGUMENTS = "--grid --grid.number 12 --grid.length 150 --default.lanenumber 2 --tls.guess"
_HALF_HOUR_OPTIONS = {"vehicles_per_hour": 5000, "end": 1800}


def measure_world_step() -> dict[str, float]:
    """Measure the `roads` step rate on one core, with observations, as a large town fills up."""
    RoadsWorld(WorldSetup("roads:town")).reset()  # compiles the kernels
    started = time.process_time()
    metrics = {}
    options = {"town_size": 36, "vehicles_per_hour": 200_000, "end": 600}
    world = RoadsWorld(WorldSetup("roads:town", options=options))
    metrics["lanes"] = float(sum(lane.edge != NONE for lane in world.scenario.network.lanes))
    rows = world.reset()
    act = make_shared_policy("follower", world)
    metrics["load_s"] = time.process_time() - started
    for vehicle_count in VEHICLE_COUNTS:
        while len(rows.seat) < vehicle_count and not world.over:
            rows = world.step(act(rows))
        vehicle_steps = seconds = 0.0
        for _ in range(_TIMED_STEPS * vehicle_count // VEHICLE_COUNTS[-1]):
            actions = act(rows)
            started = time.thread_time()
            rows = world.step(actions)
            vehicle_steps += len(rows.seat)
            seconds += time.thread_time() - started
        metrics[f"{vehicle_count}_cars_steps_per_s"] = vehicle_steps / seconds
    return metrics


def measure_grid_city(options: dict[str, Any] = _HALF_HOUR_OPTIONS) -> dict[str, float]:
    """Compare the CPU time of `city` and SUMO for half an hour of traffic on a street grid."""
    with tempfile.TemporaryDirectory() as temp_directory:
        run_sumo(
            ["netgenerate", *_GRID_ARGUMENTS.split(), "-o", "grid.net.xml"],
            Path(temp_directory),
            "the grid",
        )
        return compare_cpu_time(f"roads:{temp_directory}/grid.net.xml", options)


def compare_cpu_time(world: str, options: dict[str, Any]) -> dict[str, float]:
    """Return the CPU seconds that `city` and SUMO take to simulate `world`, and their ratios.

    One car per actor is compared with SUMO's sublane model, and 64 with its default model. SUMO's
    step is 0.1 s.
    """
    evaluate("city", "roads:town", config={"world": {"end": 1, "cars_per_actor": 64}})  # compiles
    scenario = RoadsWorld(WorldSetup(world, options=options)).scenario
    metrics: dict[str, float] = {}
    for name, cars_per_actor, arguments in (("sublane", 1, SUBLANE_ARGUMENTS), ("default", 64, ())):
        with ResourceMonitor() as usage:
            evaluate("city", world, config={"world": options | {"cars_per_actor": cars_per_actor}})
        jostle_cpu_s = usage.cpu_s
        sumo_cpu_s = simulate_in_sumo(scenario, *arguments)["cpu_s"]
        metrics |= {
            f"{cars_per_actor}_to_an_actor_cpu_s": jostle_cpu_s,
            f"sumo_{name}_cpu_s": sumo_cpu_s,
        }
        metrics[f"{cars_per_actor}_to_{name}_ratio"] = jostle_cpu_s / sumo_cpu_s
    return metrics


def compare_metrics(world: str, config: dict[str, Any], population: str = "city") -> dict[str, Any]:
    """Return the evaluation metrics, plus SUMO's for the same demand and seed.

    Those are under "sumo" for the same step, and under "sumo_default_step" for a step of 1 s.
    """
    seed = config.get("seed", 0)
    scenario = RoadsWorld(WorldSetup(world, seed=seed, options=config.get("world", {}))).scenario
    return evaluate(population, world, config=config) | {
        name: simulate_in_sumo(scenario, "--seed", str(seed), step_s=step_s)
        for name, step_s in (("sumo", STEP_S), ("sumo_default_step", 1.0))
    }


if __name__ == "__main__":
    print(json.dumps(compare_metrics(sys.argv[1], read_config(None, sys.argv[2:]))))
