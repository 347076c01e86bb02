"""Simulate a `roads` scenario in SUMO, as a baseline."""

import os
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path
from statistics import fmean

from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.sumo.binaries import OFFLINE_ARGUMENTS, run_sumo
from jostle.worlds.roads.sumo.scenario_writer import write_scenario_files

SUBLANE_ARGUMENTS = ("--lateral-resolution", "0.8")


def simulate_in_sumo(
    scenario: RoadScenario, *arguments: str, step_s: float = 0.1
) -> dict[str, float]:
    """Run a scenario with SUMO's driver models, and return its trip metrics and CPU time.

    Args:
        scenario: A whole network with its demand.
        arguments: Further command-line arguments for `sumo`.
        step_s: SUMO's step length.
    """
    step = f"--step-length {step_s}"
    outputs = "--tripinfo-output trips.xml --statistic-output totals.xml --no-step-log"
    command = [
        "sumo",
        *f"{step} {outputs} {OFFLINE_ARGUMENTS} --xml-validation.routes never".split(),
        *arguments,
    ]
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        command += write_scenario_files(scenario, directory)
        started = _get_children_cpu_s()
        run_sumo(command, directory, scenario.network.files[0].name)
        cpu_s = _get_children_cpu_s() - started
        trips = [trip.attrib for trip in ET.parse(directory / "trips.xml").iter("tripinfo")]
        totals = {part.tag: part.attrib for part in ET.parse(directory / "totals.xml").getroot()}
    durations = [float(trip["duration"]) for trip in trips if not trip["vaporized"]]
    return {
        "trips_due": int(totals["vehicles"]["inserted"]) + int(totals["vehicles"]["waiting"]),
        "trips_completed": len(durations),
        "mean_travel_s": fmean(durations or [0]),
        "teleports": int(totals["teleports"]["total"]),
        "cpu_s": cpu_s,
    }


def _get_children_cpu_s() -> float:
    return (times := os.times()).children_user + times.children_system
