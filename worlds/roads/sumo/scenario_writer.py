"""Write a loaded scenario as files for SUMO."""

import xml.etree.ElementTree as ET
from pathlib import Path

from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.sumo.coverage import list_modelled_arguments

_INPUT_FLAGS = {"network": "-n", "additional": "-a", "routes": "-r"}
# The attributes by which an element names an output file, or a file that is already included.
_FILE_ATTRIBUTES = {"file", "dest", "output", "href"}


def write_scenario_files(
    scenario: RoadScenario, directory: Path, additional: str = ""
) -> list[str]:
    """Write the scenario's files and any random trips, and return the arguments that load them.

    Elements that would write output files, such as detectors, are left out.

    Args:
        additional: The text of a further additional file, which SUMO loads last, if any.
    """
    roots = [
        (purpose, ET.fromstring(file.content))
        for purpose, file in scenario.documents
        if purpose in _INPUT_FLAGS
    ]
    if additional:
        roots.append(("additional", ET.fromstring(additional)))
    if scenario.random_vehicles_per_hour:
        roots.append(("routes", routes := ET.Element("routes")))
        for trip in scenario.trips:
            start = {"depart": f"{trip.depart_s:.2f}", "departLane": "best", "departSpeed": "max"}
            edges = " ".join(scenario.network.edges[edge].name for edge in trip.edges)
            ET.SubElement(
                ET.SubElement(routes, "vehicle", start, id=trip.name), "route", edges=edges
            )
    paths: dict[str, list[str]] = {}
    for index, (purpose, root) in enumerate(roots):
        root[:] = [child for child in root if not _FILE_ATTRIBUTES & child.attrib.keys()]
        ET.ElementTree(root).write(path := directory / f"{index}.xml")
        paths.setdefault(_INPUT_FLAGS[purpose], []).append(str(path))
    scale = 1 if scenario.random_vehicles_per_hour else scenario.scale
    arguments = f"--begin {scenario.begin_s} --end {scenario.end_s} --scale {scale}".split()
    for flag, names in paths.items():
        arguments += [flag, ",".join(names)]
    return arguments + list_modelled_arguments(scenario.configuration)
