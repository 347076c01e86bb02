"""Run SUMO so that it records every trip that was due, and read the totals of those trips."""

import xml.etree.ElementTree as ET
from pathlib import Path
from typing import Any

from jostle.worlds.roads.sumo.binaries import OFFLINE_ARGUMENTS

_ARGUMENTS = (
    f"{OFFLINE_ARGUMENTS} --xml-validation.routes never --no-step-log --time-to-teleport -1 "
    "--tripinfo-output.write-unfinished --tripinfo-output.write-undeparted"
)


def list_run_arguments(seed: int, tripinfo_path: Path) -> list[str]:
    """Return SUMO's arguments for a run without teleporting that writes `tripinfo_path`."""
    return [*_ARGUMENTS.split(), "--seed", str(seed), "--tripinfo-output", str(tripinfo_path)]


def add_trip_totals(tripinfo_path: Path, episode: Any) -> None:
    """Add the trips in a tripinfo file to `episode`, which is an `EPISODE` record."""
    for _, trip in ET.iterparse(tripinfo_path):
        if trip.tag == "tripinfo":
            values = trip.attrib
            episode["due_count"] += 1
            episode["completed_count"] += float(values["arrival"]) >= 0
            episode["delay_s"] += float(values["timeLoss"]) + float(values["departDelay"])
            episode["max_wait_s"] = max(episode["max_wait_s"], float(values["waitingTime"]))
            trip.clear()
