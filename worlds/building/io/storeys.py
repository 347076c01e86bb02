"""Access to the storeys of a loaded scenario."""

import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.io.scenario import Storey, StoreyPlan
from jostle.worlds.building.io.shapes import to_geometry, to_solid
from jostle.worlds.inputs import InputError, build_unknown_name_error


def get_storey_index(storey_names: list[str], name: str | None) -> int:
    """Return the index of `name` in `storey_names`, or 0 for None.

    Raises:
        InputError: If no storey has that name.
    """
    if name is not None and name not in storey_names:
        raise build_unknown_name_error("storey", name, storey_names)
    return 0 if name is None else storey_names.index(name)


def get_plan(storey: Storey) -> StoreyPlan:
    """Return the plan of a storey that has been loaded."""
    assert isinstance(storey.plan, StoreyPlan)
    return storey.plan


def build_floor(storey: Storey) -> BaseGeometry:
    """Return a loaded storey's floor without its obstacles.

    Raises:
        InputError: If a shape is invalid, or less than one cell of floor remains.
    """
    plan = get_plan(storey)
    label = f"an obstacle of storey {storey.name}"
    obstacles = [to_solid(to_geometry(shape, label)) for shape in storey.obstacles]
    floor = to_geometry(plan.floor, plan.source)
    floor = floor.difference(shapely.union_all(obstacles)) if obstacles else floor
    if floor.area < 0.9 * CELL_M**2:
        raise InputError(
            f"{plan.source} has only {floor.area:.2g} m² of floor: are its units right?"
        )
    return floor
