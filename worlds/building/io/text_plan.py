"""Conversion of a text plan, in the grid world's notation, to geometry in metres."""

import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Bools
from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.io.scenario import (
    StoreyPlan,
)
from jostle.worlds.building.io.shapes import split_parts, to_wkt
from jostle.worlds.grid.plan import (
    CellType,
    merge_into_rectangles,
    parse_cell_types,
)
from jostle.worlds.inputs import InputError


def parse_text_plan(name: str, text: str) -> StoreyPlan:
    """Parse a text plan, with the origin at its bottom left. Adjacent exit cells form one exit."""
    plan = parse_cell_types(name, text)
    if not plan.floor.any():
        raise InputError(f"{name} has no floor: mark floor cells with . or S")
    exit_cells = _to_polygon(plan.cell_types == CellType.EXIT)
    exits = [exit_cells.intersection(hull) for hull in split_parts(exit_cells.buffer(CELL_M / 10))]
    exits.sort(key=lambda shape: (-round(shape.bounds[3], 3), shape.bounds[0]))  # reading order
    starts = _to_polygon(plan.cell_types == CellType.START)
    return StoreyPlan(
        source=name,
        floor=to_wkt(_to_polygon(plan.floor)),
        exits=list(map(to_wkt, exits)),
        starts=[] if starts.is_empty else [to_wkt(starts)],
        origin=(plan.first_line + len(plan.cell_types) - 1, plan.first_column),
        rows=len(plan.cell_types),
    )


def _to_polygon(cells: Bools) -> BaseGeometry:
    """Return the area in metres that a mask of cells covers. Row 0 of `cells` is the top."""
    area = shapely.union_all(
        shapely.polygons(merge_into_rectangles(cells[::-1]).astype(float) + 0.5)
    )
    return shapely.transform(area.simplify(0), lambda points: (points * CELL_M).round(6))
