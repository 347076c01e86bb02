"""Derivation of a group's size from the floor area on which it starts."""

import math

import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.io.scenario import MAX_PEOPLE, BuildingScenario, OccupantGroup
from jostle.worlds.building.io.shapes import to_area
from jostle.worlds.building.io.storeys import build_floor, get_plan, get_storey_index
from jostle.worlds.inputs import InputError


def apply_occupant_loads(scenario: BuildingScenario) -> BuildingScenario:
    """Return the loaded `scenario` with `people` in place of each group's `area_per_person_m2`.

    Raises:
        InputError: If a group's area is off the floor, or holds more than `MAX_PEOPLE`.
    """
    if all(group.people is not None for group in scenario.groups):
        return scenario
    floors = list(map(build_floor, scenario.storeys))
    groups = list(scenario.groups)
    for index, group in enumerate(groups):
        if group.area_per_person_m2 is None:
            continue
        label = f"the area of group {group.name or index + 1}"
        area_m2 = _measure_start_area(scenario, floors, group, label)
        people = math.ceil(round(area_m2 / group.area_per_person_m2, 6))
        if not 1 <= people <= MAX_PEOPLE:
            raise InputError(
                f"{label} covers {area_m2:,.1f} m² of floor, which gives {people:,} people; a "
                f"group with area_per_person_m2 must have 1 to {MAX_PEOPLE:,}"
            )
        groups[index] = group.model_copy(update={"people": people, "area_per_person_m2": None})
    return scenario.model_copy(update={"groups": groups})


def _measure_start_area(
    scenario: BuildingScenario, floors: list[BaseGeometry], group: OccupantGroup, label: str
) -> float:
    """Return the area in m² of the floor on which `group` may start."""
    storey_index = get_storey_index([storey.name for storey in scenario.storeys], group.storey)
    if group.area is not None:
        return float(floors[storey_index].intersection(to_area(group.area, label)).area)
    indices = range(len(floors)) if group.storey is None else [storey_index]
    starts = {index: get_plan(scenario.storeys[index]).starts for index in indices}
    if not any(starts.values()):
        return sum(floors[index].area for index in indices)
    return sum(
        floors[index].intersection(shapely.union_all(shapely.from_wkt(areas))).area
        for index, areas in starts.items()
    )
