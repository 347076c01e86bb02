"""Benchmarks of signal control: the lane model's speed, and each controller's delay.

`python -m jostle.tools.benchmarks.signals FILE [KEY=VALUE ...]` compares the controllers on any
scenario. The keys are `episodes`, `seed` and those of `world`.
"""

import json
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from jostle.tools.benchmarks.network_fixtures import make_shared_policy
from jostle.tools.config.settings import read_config
from jostle.worlds.protocol import World, WorldSetup
from jostle.worlds.registry import open_world
from jostle.worlds.roads.network.signal_programs import ProgramKind
from jostle.worlds.roads.sumo.binaries import run_sumo
from jostle.worlds.roads.sumo.scenario_writer import write_scenario_files
from jostle.worlds.signals.episode import EPISODE
from jostle.worlds.signals.metrics import RESULT_FIELDS, summarize_episodes
from jostle.worlds.signals.model.world import LaneModelWorld
from jostle.worlds.signals.scenario import SignalScenario
from jostle.worlds.signals.tripinfo import add_trip_totals, list_run_arguments

RULES = tuple(LaneModelWorld.kind.baselines)
CONTROLLERS = (*RULES, "adaptive")
_GRID_SIZES = (4, 14)  # junctions on a side, each with a signal
_GRID_ARGUMENTS = (
    "--grid --grid.length 200 --grid.attach-length 200 --default.lanenumber 2 --no-turnarounds "
    "--default-junction-type traffic_light --tls.discard-simple"
)
_GRID_DEMAND = 700  # vehicles per hour, for each junction on a side
_GRID_DURATION_S = 600
_DEMAND_SCALES = (0.25, 0.5, 2)  # on the largest grid, in the lane model only
_ACTUATED_LIMITS = {"minDur": "7", "maxDur": "60"}


def run_controller(world: World, population: str) -> dict[str, Any]:
    """Play all episodes in this process. Return their metrics, and the world's `cpu_s` in each."""
    act = make_shared_policy(population, world)
    cpu_s = 0.0
    with closing(world):
        rows = world.reset()
        while not world.over:
            actions = act(rows)
            started = time.process_time()
            rows = world.step(actions)
            cpu_s += time.process_time() - started
        records = world.take_records()
    episodes = np.zeros(world.setup.replicas, EPISODE)
    for name in RESULT_FIELDS:
        episodes[name] = records[f"episode.{name}"]
    return summarize_episodes(episodes) | {"cpu_s": cpu_s / len(episodes)}


def run_programs(
    scenario: SignalScenario, seeds: Sequence[int], programs: str = ""
) -> dict[str, Any]:
    """Return the metrics of plain SUMO, which runs the signals itself.

    Args:
        programs: The text of an additional file whose programs replace the scenario's, if any.
    """
    episodes = np.zeros(len(seeds), EPISODE)
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        tripinfo_path = directory / "tripinfo.xml"
        inputs = write_scenario_files(scenario, directory, programs)
        for seed, episode in zip(seeds, episodes, strict=True):
            command = ["sumo", *inputs, *list_run_arguments(seed, tripinfo_path)]
            run_sumo(command, directory, scenario.network.files[0].name)
            add_trip_totals(tripinfo_path, episode)
    return summarize_episodes(episodes)


def format_actuated_programs(scenario: SignalScenario) -> str:
    """Return an additional file in which SUMO's actuated control times each program's greens."""
    root = ET.Element("additional")
    for program in scenario.network.programs:
        if program.kind == ProgramKind.NEMA:  # already actuated
            continue
        logic = ET.SubElement(
            root, "tlLogic", id=program.name, type="actuated", programID="actuated"
        )
        for phase in program.phases:
            attributes = {
                "state": phase.state,
                "duration": str(phase.duration_s),
                "next": str(phase.next_phase),
            }
            ET.SubElement(logic, "phase", attributes | (_ACTUATED_LIMITS if phase.is_green else {}))
    return ET.tostring(root, "unicode")


def compare_controllers(path: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return each controller's metrics in both worlds, and those of SUMO's own signal control."""
    episode_count = config.get("episodes", 5)
    seed = config.get("seed", 0)
    results: dict[str, Any] = {}
    for kind in ("signals", "sumo"):
        setup = WorldSetup(
            f"{kind}:{path}", None, seed, episode_count, options=config.get("world", {})
        )
        results[kind] = {name: run_controller(open_world(setup), name) for name in CONTROLLERS}
    scenario = LaneModelWorld(setup).scenario
    seeds = range(seed, seed + episode_count)
    results["plain sumo"] = {
        "own programs": run_programs(scenario, seeds),
        "actuated": run_programs(scenario, seeds, format_actuated_programs(scenario)),
    }
    return results


def measure_model_speed() -> dict[str, float]:
    """Compare the CPU time of the `signals` and `sumo` worlds, on grids of 16 and 196 signals.

    On the larger grid, also time the lane model with fewer and with more vehicles.
    """
    metrics = {}
    with tempfile.TemporaryDirectory() as temp_directory:
        for size in _GRID_SIZES:
            path = Path(temp_directory, f"grid{size}.net.xml")
            command = [
                "netgenerate",
                *_GRID_ARGUMENTS.split(),
                f"--grid.number={size}",
                "-o",
                str(path),
            ]
            run_sumo(command, path.parent, "the grid")
            options = {"vehicles_per_hour": _GRID_DEMAND * size, "end": _GRID_DURATION_S}
            cpu_s = {}
            for kind in ("signals", "sumo"):
                name = f"{kind}:{path}"
                if size == _GRID_SIZES[0]:  # compiles the kernels
                    run_controller(open_world(WorldSetup(name, options={"end": 2})), "greedy")
                world = open_world(WorldSetup(name, options=options))
                cpu_s[kind] = run_controller(world, "greedy")["cpu_s"]
                metrics[f"{world.spec.seats}_signals_{kind}_cpu_s"] = cpu_s[kind]
            metrics[f"{world.spec.seats}_signals_ratio"] = cpu_s["sumo"] / cpu_s["signals"]
        for scale in _DEMAND_SCALES:
            world = open_world(WorldSetup(f"signals:{path}", options=options | {"scale": scale}))
            metrics[f"demand_times_{scale}_cpu_s"] = run_controller(world, "greedy")["cpu_s"]
    return metrics


if __name__ == "__main__":
    print(json.dumps(compare_controllers(sys.argv[1], read_config(None, sys.argv[2:])), indent=1))
