"""Check an evaluation's `approaches` against SUMO's flows, and against its own floating car data.

`python -m jostle.tools.benchmarks.approaches WORLD [KEY=VALUE ...]` runs both checks on any
network. The keys are those of `jostle eval --set`.
"""

import json
import math
import statistics
import sys
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import Any

from jostle.tools.benchmarks.fcd_approaches import Vehicle, compute_approach_results
from jostle.tools.benchmarks.sumo_baseline import simulate_in_sumo
from jostle.tools.config.settings import read_config
from jostle.tools.simulation import Simulation
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.roads.measurement.approaches import find_approaches
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.world import RoadsWorld

MAX_GEH = 5.0
# A value agrees with the one from floating car data if it is within 10% of that, or within these.
_TOLERANCES = {"delay_s": 1.0, "queue_m": 3.0}
_RELATIVE_TOLERANCE = 0.1


def check_approaches(
    world: str, config: dict[str, Any], population: str = "city"
) -> dict[str, Any]:
    """Run one episode, and return its comparisons with SUMO and with its floating car data."""
    setup = WorldSetup(world, seed=config.get("seed", 0), options=config.get("world", {}))
    scenario = RoadsWorld(setup).scenario
    with tempfile.TemporaryDirectory() as temp_directory:
        fcd_path, trips_path = (Path(temp_directory, name) for name in ("fcd.xml", "trips.xml"))
        with Simulation(
            world, population, config=config, fcd=fcd_path, tripinfo=trips_path
        ) as simulation:
            while not simulation.done:
                simulation.step(1.0)
        result = simulation.get_metrics()
        return {
            "trips_completed": result["trips_completed"],
            "sumo": compare_flows(result, scenario),
            "fcd": compare_with_fcd(result, scenario, fcd_path, trips_path),
        }


def compute_geh(flow: float, expected_flow: float) -> float:
    """Return the GEH statistic of two hourly flows, of which one is positive."""
    return math.sqrt(2 * (flow - expected_flow) ** 2 / (flow + expected_flow))


def compare_flows(result: dict[str, Any], scenario: RoadScenario) -> dict[str, float]:
    """Run `scenario` in SUMO, and compare the flows of the approaches that either one uses."""
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "edges.xml")
        totals = simulate_in_sumo(scenario, "--edgedata-output", str(path), step_s=STEP_S)
        counts = {edge.get("id"): int(edge.attrib["left"]) for edge in ET.parse(path).iter("edge")}
    flows = {row["edge"]: row["vehicles_per_hour"] for row in result["approaches"]}
    network = scenario.network
    edge_ids = (network.edges[approach.edge].name for approach in find_approaches(network))
    hours = result["simulated_s"] / 3600
    pairs = [(flows.get(name, 0.0), counts.get(name, 0) / hours) for name in edge_ids]
    values = [compute_geh(*pair) for pair in pairs if any(pair)]
    return {
        "trips_completed": totals["trips_completed"],
        "approaches": len(values),
        "within_geh_5_rate": statistics.fmean(value < MAX_GEH for value in values),
        "median_geh": statistics.median(values),
    }


def compare_with_fcd(
    result: dict[str, Any], scenario: RoadScenario, fcd_path: Path, tripinfo_path: Path
) -> dict[str, float]:
    """Compare each approach's time loss per vehicle, and its queue, with those of `fcd_path`."""
    trips = (trip.attrib for trip in ET.parse(tripinfo_path).iter("tripinfo"))
    factors = {trip["id"]: float(trip["speedFactor"]) for trip in trips}
    vehicles = {
        trip.name: Vehicle(
            trip.vehicle_type.length_m,
            factors.get(trip.name, trip.speed_factor or trip.vehicle_type.speed_factor),
            min(trip.vehicle_type.max_speed, trip.vehicle_type.desired_max_speed),
        )
        for trip in scenario.trips
    }
    expected = compute_approach_results(scenario.documents[0][1].content, fcd_path, vehicles)
    pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in _TOLERANCES}
    for row in result["approaches"]:
        values = expected.get(row["edge"], {"time_loss_s": 0, "vehicle_count": 1, "queue_p95_m": 0})
        time_loss_s = row["mean_delay_s"] - row["mean_depart_delay_s"]
        pairs["delay_s"].append((time_loss_s, values["time_loss_s"] / values["vehicle_count"]))
        pairs["queue_m"].append((row["queue_p95_m"], values["queue_p95_m"]))
    comparison: dict[str, float] = {"approaches": len(result["approaches"])}
    for name, tolerance in _TOLERANCES.items():
        comparison[f"median_difference_{name}"] = statistics.median(
            abs(actual - reference) for actual, reference in pairs[name]
        )
        comparison[f"{name.partition('_')[0]}_agreement_rate"] = statistics.fmean(
            math.isclose(*pair, rel_tol=_RELATIVE_TOLERANCE, abs_tol=tolerance)
            for pair in pairs[name]
        )
    return comparison


if __name__ == "__main__":
    print(json.dumps(check_approaches(sys.argv[1], read_config(None, sys.argv[2:]))))
