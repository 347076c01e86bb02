"""Benchmarks of the `building` world. Times are CPU seconds, summed over all processes."""

import importlib
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from ezdxf.filemanagement import new

from jostle.tools.benchmarks.usage import ResourceMonitor
from jostle.tools.cases.runner import ScenarioData, read_builtin_scenario
from jostle.tools.evaluation.evaluate import evaluate
from jostle.worlds.building.constants import DEFAULT_SPEED
from jostle.worlds.building.world import BuildingWorld
from jostle.worlds.common.optional_dependencies import require_library
from jostle.worlds.protocol import WorldSetup

EPISODE_COUNT = 50
STOREY_COUNT = 10
OCCUPANT_COUNT = 20_000
ROOM_M = 5
CORRIDOR_M = 2.4
_MAX_RUN_S = 600  # JuPedSim can deadlock at a door


def compare_with_jupedsim() -> dict[str, float]:
    """Time fifty episodes of RiMEA 9 on one shard, and one run of it in JuPedSim."""
    require_library("jupedsim", "this benchmark", "pip install jupedsim")
    _compile_kernels()
    result, usage = _measure_evaluation(
        "building:rimea-9", episodes=EPISODE_COUNT, config={"shards": 1}
    )
    started = time.process_time()
    jupedsim_egress_s, remaining_count = _run_jupedsim(read_builtin_scenario("rimea-9"))
    jupedsim_cpu_s = time.process_time() - started
    return {
        "fifty_runs_cpu_s": usage.cpu_s,
        "egress_s": result["egress_s"],
        "jupedsim_one_run_cpu_s": jupedsim_cpu_s,
        "jupedsim_egress_s": jupedsim_egress_s,
        "jupedsim_left_inside": remaining_count,
        "cpu_ratio": usage.cpu_s / jupedsim_cpu_s,
    }


def measure_tower() -> dict[str, float]:
    """Measure the time and memory to evacuate 20,000 occupants from ten storeys by eight stairs."""
    _compile_kernels()
    result, usage = _measure_evaluation(
        "building:tower", episodes=1, config={"world": _build_tower_options()}
    )
    metrics = {name: result[name] for name in ("egress_s", "failures", "agent_steps")}
    return metrics | {"cpu_s": usage.cpu_s, "peak_mb": usage.peak_mb}


def measure_dxf_plans() -> dict[str, float]:
    """Time loading, evaluation and trajectory export for DXF plans of 50 and 500 rooms."""
    _compile_kernels()
    metrics = {}
    with tempfile.TemporaryDirectory() as directory:
        for corridor_count in (1, 10):
            room_count = 50 * corridor_count
            path = Path(directory, f"{corridor_count}.dxf")
            _write_office_plan(path, corridor_count, rooms_per_side=25)
            started = time.process_time()
            BuildingWorld(WorldSetup(f"building:{path}"))
            metrics[f"open_{room_count}_rooms_s"] = time.process_time() - started
            options: dict[str, Any] = {"agents": 6 * room_count, "episodes": 1}
            _, plain_usage = _measure_evaluation(f"building:{path}", **options)
            trajectory_path = path.with_suffix(".txt")
            _, export_usage = _measure_evaluation(
                f"building:{path}", trajectories=trajectory_path, **options
            )
            metrics[f"eval_{room_count}_rooms_s"] = plain_usage.cpu_s
            metrics[f"eval_with_trajectories_{room_count}_rooms_s"] = export_usage.cpu_s
            metrics[f"trajectories_{room_count}_rooms_mb"] = trajectory_path.stat().st_size / 1e6
    return metrics


def _compile_kernels() -> None:
    evaluate("walkers", "building:imo-4", episodes=1)


def _measure_evaluation(world: str, **options: Any) -> tuple[dict[str, Any], ResourceMonitor]:
    with ResourceMonitor() as usage:
        result = evaluate("walkers", world, **options)
    return result, usage


def _run_jupedsim(scenario: ScenarioData) -> tuple[float, int]:
    """Return the egress time and the number still inside, from a run in JuPedSim.

    It uses the default model and time step, with no output. Each occupant takes the nearest exit.
    """
    jupedsim = importlib.import_module("jupedsim")
    hall = shapely.Polygon(scenario["plan"])
    doors = [shapely.LineString(exit_["at"]) for exit_ in scenario["exits"]]
    exit_areas = shapely.buffer(doors, 1.0, cap_style="flat")
    simulation = jupedsim.Simulation(
        model=jupedsim.CollisionFreeSpeedModel(), geometry=shapely.union_all([hall, *exit_areas])
    )
    stages = [simulation.add_exit_stage(exit_area - hall.buffer(0.5)) for exit_area in exit_areas]
    journeys = [simulation.add_journey(jupedsim.JourneyDescription([stage])) for stage in stages]
    for position in jupedsim.distribute_by_number(
        polygon=hall,
        number_of_agents=scenario["groups"][0]["people"],
        distance_to_agents=0.45,
        distance_to_polygon=0.25,
        seed=0,
    ):
        nearest = shapely.distance(doors, shapely.Point(position)).argmin()
        simulation.add_agent(
            jupedsim.CollisionFreeSpeedModelAgentParameters(
                position=position,
                desired_speed=DEFAULT_SPEED,
                journey_id=journeys[nearest],
                stage_id=stages[nearest],
            )
        )
    while simulation.agent_count() and simulation.elapsed_time() < _MAX_RUN_S:
        simulation.iterate()
    return simulation.elapsed_time(), simulation.agent_count()


def _build_tower_options() -> dict[str, Any]:
    names = [str(storey) for storey in range(STOREY_COUNT)]
    stair_positions = list(itertools.product((8, 28, 48, 68), (0, 50)))
    scenario = {
        "storeys": [{"name": name, "plan": shapely.box(0, 0, 80, 50).wkt} for name in names],
        "stairs": [
            {"storeys": names, "door": [(x, y), (x + 2, y)], "width": 2, "length": 9}
            for x, y in stair_positions
        ],
        "exits": [{"at": [(x + 4, y), (x + 7, y)]} for x, y in stair_positions],
        "groups": [{"people": OCCUPANT_COUNT}],
    }
    return {"scenario": scenario}


def _write_office_plan(path: Path, corridor_count: int, rooms_per_side: int) -> None:
    """Write a rotated DXF plan of corridors, with rooms on both sides and an exit at each end."""
    document = new(units=6)  # metres
    rotation = np.exp(0.3j)

    def draw_polyline(layer: str, *points: complex) -> None:
        corners = [((point * rotation).real, (point * rotation).imag) for point in points]
        document.modelspace().add_lwpolyline(corners, dxfattribs={"layer": layer})

    right = rooms_per_side * ROOM_M
    depth = 2 * ROOM_M + CORRIDOR_M
    draw_polyline(
        "floor", 0, right, right + 1j * depth * corridor_count, 1j * depth * corridor_count, 0
    )
    for corridor in range(corridor_count):
        low = 1j * (depth * corridor + ROOM_M)
        high = low + 1j * CORRIDOR_M
        draw_polyline("walls", low - 1j * ROOM_M, low - 1j * ROOM_M + right)
        for x in (0, right):
            draw_polyline("exits", x + low + 0.4j, x + high - 0.4j)
        for x in range(0, right, ROOM_M):
            for front, back in ((low, low - 1j * ROOM_M), (high, high + 1j * ROOM_M)):
                draw_polyline("walls", x + back, x + front, x + front + ROOM_M - 0.9)
    document.saveas(path)
